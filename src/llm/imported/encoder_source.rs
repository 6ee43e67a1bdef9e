//! Reduces the outputs of an imported encoder to one row for each text, so that a run reads back no hidden states.

use std::cell::Cell;
use std::rc::Rc;

use crate::graph::{Builder, EvaluateFn, FakeTensor, Graph, Kernel, Op};
use crate::llm::planner::ModelTask;
use crate::runtime::{GraphSource, SourceGraph, SpecializationKey};
use crate::tensor::DType;
use crate::{Result, bail, error};

/// The name of the input that [`EncoderSource`] appends.
const POOLING_WEIGHTS_NAME: &str = "pooling_weights";
/// The names of the output that a result comes from, in order of preference.
const OUTPUT_NAMES: [&str; 6] =
    ["sentence_embedding", "text_embeds", "logits", "last_hidden_state", "token_embeddings", "hidden_states"];

/// The properties of an encoder's result.
#[derive(Clone, Copy)]
pub struct ResultInfo {
    pub task: ModelTask,
    /// The number of elements for each text.
    pub width: usize,
    /// Whether the graph has an integer matmul. Dynamic quantization gives all the texts of a run one scale, so that
    /// their results depend on each other.
    pub has_integer_matmul: bool,
}

/// Appends the input `pooling_weights: [batch_size, length]` to each graph, and replaces its outputs with the float32
/// `[batch_size, width]`.
pub struct EncoderSource {
    pub inner: Box<dyn GraphSource>,
    pub evaluate: EvaluateFn,
    /// The graph of `inner` for the default key, which the first call takes instead of building it again.
    pub first_graph: Option<SourceGraph>,
    /// Describes a configured stage after the hidden states that is not implemented.
    pub unsupported_pooling: Option<String>,
    /// It is set by each graph that is not a probe.
    pub result_info: Rc<Cell<Option<ResultInfo>>>,
}

/// Returns the index of the output that is named in [`OUTPUT_NAMES`], or else of the only one.
fn find_result_output(graph: &Graph) -> Result<usize> {
    let names: Vec<&str> = graph.outputs.iter().map(|port| port.name.as_str()).collect();
    let index = OUTPUT_NAMES.iter().find_map(|expected| names.iter().position(|name| name == expected));
    index
        .or((names.len() == 1).then_some(0))
        .ok_or_else(|| error!(Unsupported, "expected one of the outputs {OUTPUT_NAMES:?}, got {names:?}"))
}

impl GraphSource for EncoderSource {
    fn build_graph(&mut self, key: &SpecializationKey) -> Result<SourceGraph> {
        let mut source = self.first_graph.take().map_or_else(|| self.inner.build_graph(key), Ok)?;
        // No run continues another one, so a past state is an ordinary input.
        source.decoder = None;
        source.graph.cached_inputs.clear();
        let has_integer_matmul = source.graph.nodes.iter().any(|node| node.op == Op::Kernel(Kernel::MatMulInteger));
        let index = if source.is_probe { 0 } else { find_result_output(&source.graph)? };
        source.graph.outputs = vec![source.graph.outputs.swap_remove(index)];
        let is_logits = source.graph.outputs[0].name == "logits";

        let builder = Builder::resume(source.graph, self.evaluate);
        builder.set_origin("pooling");
        let weights_shape = [0, 1].map(|axis| builder.add_input_dim(POOLING_WEIGHTS_NAME, axis));
        let weights = builder.add_input(POOLING_WEIGHTS_NAME, FakeTensor::new(DType::F32, weights_shape))?;
        let mut result = builder.get_output(0);
        if !source.is_probe {
            let (task, width) = match (is_logits, result.rank(), result.dim(-1)?.as_constant()) {
                (true, 2, Some(1)) => (ModelTask::Rerank, 1),
                (false, 2 | 3, Some(width @ 1..)) => (ModelTask::Embed, width as usize),
                _ => bail!(
                    Unsupported,
                    "expected a decoder with past_… inputs, an encoder with a fixed width, or a reranker with one \
                     logit for each text, got a model whose output is {}",
                    result.ty()
                ),
            };
            result = result.cast(DType::F32)?;
            if result.rank() == 3 {
                if let Some(stage) = &self.unsupported_pooling {
                    bail!(Unsupported, "cannot compute {stage}. Export the model with the output sentence_embedding");
                }
                let weights = weights.reshape(&result.shape()[..2])?.unsqueeze(-1)?;
                // The hidden states of padding may be NaN.
                result = weights.greater(0)?.select(result.mul(weights)?, 0)?.sum(&[1])?.squeeze(1)?;
            }
            builder.require_equal(&weights.dim(0)?, &result.dim(0)?, "expected results for {} texts, got {}")?;
            self.result_info.set(Some(ResultInfo { task, width, has_integer_matmul }));
        }
        let result_node = result.node_id();
        source.graph = builder.finish();
        source.graph.outputs[0].node = result_node;
        Ok(source)
    }
}
