//! Plans a model that embeds or ranks texts: its layers, its pooling, and the linear layers after that.

use super::arch::Architecture;
use super::model_file::ModelFile;
use super::network::{Network, Packing};
use super::planner::{DeviceLimits, LanguageModelInfo, LoadOptions, ModelTask};
use crate::graph::nn::Activation;
use crate::graph::plan::{Plan, PlanOptions};
use crate::graph::{Builder, EvaluateFn, Value};
use crate::runtime::{Backend, Device};
use crate::{Result, bail, ensure};

/// One run holds the activations of a whole text, so a longer context must be requested.
pub const MAX_DEFAULT_CONTEXT_LENGTH: usize = 8192;
/// A GPU needs this many times the tokens of a prefill step to be busy with a small model.
const GPU_BATCH_FACTOR: usize = 4;

/// The hidden states of a text that make up its result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pooling {
    Mean,
    First,
    Last,
}

impl Pooling {
    /// Sets the weight of each token of a text. `weights` is not empty, and starts as zeros.
    pub fn fill_weights(self, weights: &mut [f32]) {
        match self {
            Pooling::Mean => weights.fill((weights.len() as f32).recip()),
            Pooling::First => weights[0] = 1.0,
            Pooling::Last => weights[weights.len() - 1] = 1.0,
        }
    }
}

/// Returns the number of tokens that a run of several texts has at most.
pub fn get_batch_tokens(backend: &dyn Backend, limits: DeviceLimits) -> usize {
    limits.max_step_tokens * if backend.device() == Device::Gpu { GPU_BATCH_FACTOR } else { 1 }
}

/// A plan with these inputs: `token_ids: [T]`, `positions: [T]`, and those of [`Packing`]. Its output has an
/// embedding or a score for each text.
pub struct EncoderPlan {
    pub plan: Plan,
    pub info: LanguageModelInfo,
    pub pooling: Pooling,
    /// The number of tokens that a run of several texts has at most.
    pub batch_tokens: usize,
}

/// Returns what the model computes and how it pools, or `None` if it generates text.
pub fn read_pooling(file: &ModelFile, architecture: &Architecture) -> Result<Option<(ModelTask, Pooling)>> {
    let config = file.get_config(file.get_architecture()?);
    let is_bidirectional = architecture.is_bidirectional || config.find_count("attention.causal")? == Some(0);
    // The converter omits the pooling type of a classifier.
    let has_classifier = file.tensors.iter().any(|tensor| tensor.name.starts_with("cls."));
    ensure!(
        config.find_count("classifier.pooling_type")? != Some(1),
        Unsupported,
        "expected a classifier of one token, got the classifier.pooling_type 1 (mean)"
    );
    Ok(Some(match config.find_count("pooling_type")?.unwrap_or(0) {
        0..=4 if has_classifier && is_bidirectional => (ModelTask::Rerank, Pooling::First),
        0 if !is_bidirectional => return Ok(None),
        1 => (ModelTask::Embed, Pooling::Mean),
        2 => (ModelTask::Embed, Pooling::First),
        3 => (ModelTask::Embed, Pooling::Last),
        4 if has_classifier => (ModelTask::Rerank, Pooling::Last),
        other => bail!(
            Unsupported,
            "expected the pooling_type 1 (mean), 2 (first token), 3 (last token) or 4 with a classifier, got {other}. \
             Convert the model with its sentence-transformers configuration"
        ),
    }))
}

/// Returns a score for each row of `pooled`.
fn apply_classifier<'g>(network: &Network<'g>, mut pooled: Value<'g>) -> Result<Value<'g>> {
    if network.weights.contains("cls.weight") {
        let name = network.config.find_text("classifier.activation").unwrap_or("tanh");
        ensure!(name == "tanh", Unsupported, "expected the classifier activation tanh, got {name:?}");
        pooled = Activation::Tanh.apply(network.project(pooled, "cls", None)?)?;
    }
    let logits = network.project(pooled, "cls.output", None)?;
    match logits.dim(1)?.as_constant() {
        Some(1) => Ok(logits),
        // A decoder is asked whether the document is relevant, and these are the logits of "yes" and "no".
        Some(2) if !network.weights.contains("position_embd.weight") => logits.softmax(1)?.narrow(1, 0, 1),
        _ => bail!(Unsupported, "expected a classifier with one score, got one with {} labels", logits.dim(1)?),
    }
}

pub fn plan_encoder(
    file: &ModelFile,
    architecture: &Architecture,
    (task, pooling): (ModelTask, Pooling),
    options: LoadOptions,
    backend: &dyn Backend,
    evaluate: EvaluateFn,
) -> Result<EncoderPlan> {
    let limits = DeviceLimits::new(backend, options);
    let graph = Builder::new(evaluate, true, []);
    let mut network = Network::new(&graph, file, limits.create_network_options(options))?;
    let is_bidirectional = architecture.is_bidirectional || network.config.find_count("attention.causal")? == Some(0);
    let packing = Packing::new(network.positions, is_bidirectional)?;
    network.packing = Some(packing);
    let text_count = packing.pooling_weights.dim(0)?;
    if pooling != Pooling::Mean {
        // The last layer then skips the other tokens after its attention.
        network.output_count = text_count.clone();
    }

    let hidden_states = (architecture.build_outputs)(&network)?;
    graph.set_origin("pooling");
    network.output_count = text_count;
    let mut result = network.select_output_rows(hidden_states)?;
    for name in ["dense_2", "dense_3"] {
        if network.weights.contains(&format!("{name}.weight")) {
            result = network.project(result, name, None)?;
        }
    }
    if task == ModelTask::Rerank {
        result = apply_classifier(&network, result)?;
    }
    graph.add_output("result", result);

    let max_length = network.get_max_context_length()?;
    ensure!(
        options.context_length.is_none_or(|length| length <= max_length),
        InvalidArgument,
        "contextLength must be at most the model's {max_length}, got {}",
        options.context_length.unwrap_or(0)
    );
    let info = LanguageModelInfo {
        task,
        embedding_size: (task == ModelTask::Embed).then_some(graph.specialize_size(&result.dim(1)?)? as usize),
        ..limits.describe_model(file, &network, max_length.min(MAX_DEFAULT_CONTEXT_LENGTH))?
    };
    drop(network);
    let plan = Plan::new(&graph.finish(), PlanOptions { fuse: true, fold: true });
    Ok(EncoderPlan { plan, info, pooling, batch_tokens: get_batch_tokens(backend, limits) })
}
