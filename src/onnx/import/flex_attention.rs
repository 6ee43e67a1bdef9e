//! `FlexAttention`, whose subgraphs modify the scores and the probabilities.

use super::invocation::{Invocation, SubgraphImporter};
use super::scope::Item;
use crate::graph::Value;
use crate::graph::nn::{AttentionInputs, compute_attention_scores, get_default_scale};
use crate::{Result, ensure};

/// The domain of ONNX's experimental operators.
pub(super) const PREVIEW_DOMAIN: &str = "ai.onnx.preview";

pub(super) fn lower_flex_attention<'d, 'g>(
    importer: &mut dyn SubgraphImporter<'d, 'g>,
    node: &Invocation<'d, 'g>,
) -> Result<Vec<Item<'g>>> {
    let op = &node.op;
    let query = op.input(0)?;
    let scale =
        op.get_float("scale")?.map_or_else(|| get_default_scale(op.graph, &query.dim(3)?), |it| Ok(it.into()))?;
    let inputs = AttentionInputs::new(query, op.input(1)?, op.input(2)?, scale);
    let scores = compute_attention_scores(&inputs)?.scaled;
    let mut apply_subgraph = |name: &str, operand: Value<'g>| {
        let Ok(graph) = node.get_subgraph(name) else { return Ok(operand) };
        let results = importer.lower_subgraph(graph, vec![Item::Tensor(operand)])?;
        ensure!(results.len() == 1, InvalidArgument, "{name} must have 1 output, got {}", results.len());
        results[0].tensor()?.expand(&operand.shape())
    };
    let softmax_dtype = op.get_dtype("softmax_precision")?.unwrap_or(scores.dtype());
    let probabilities = apply_subgraph("score_mod", scores.cast(softmax_dtype)?)?.softmax(-1)?;
    let probabilities = apply_subgraph("prob_mod", probabilities)?.cast(scores.dtype())?;
    Ok(vec![Item::Tensor(probabilities.matmul(inputs.repeat_kv_heads(inputs.value)?)?.cast(query.dtype())?)])
}
