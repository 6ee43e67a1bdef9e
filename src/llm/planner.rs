//! Turns a model's header into a plan and a description of the model. It reads no weights.

use super::arch::Architecture;
use super::memory::MemoryBudget;
use super::model_file::ModelFile;
use super::network::{CacheSize, Matrix, Network, NetworkOptions};
use crate::graph::plan::{Plan, PlanOptions, RunParameter};
use crate::graph::{Builder, EvaluateFn, FakeTensor, KvCacheType, SampleSettings, SymInt};
use crate::runtime::{Backend, Device};
use crate::tensor::DType;
use crate::{Result, ensure};

/// The CPU repacks one weight buffer at a time, so this bounds the memory that loading needs beyond the weights.
const MAX_CPU_PART_BYTES: u64 = 32 << 20;
/// The same bound for the GPU, and for the JavaScript memory that a weight passes through.
const MAX_GPU_PART_BYTES: u64 = 256 << 20;

/// The options of [`super::LanguageModel::load`].
#[derive(Clone, Copy, Debug, Default, serde::Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(default, rename_all = "camelCase")]
pub struct LoadOptions {
    /// The maximum number of tokens in a prompt and its completion. The default is the model's own, if that fits.
    pub context_length: Option<usize>,
    /// The precision of the KV cache.
    pub kv_cache_type: KvCacheType,
    /// The memory that the weights and the KV cache may use on the device. The default is what the device can address.
    pub max_memory_bytes: Option<u64>,
}

impl LoadOptions {
    pub(super) fn validate(self) -> Result<()> {
        ensure!(
            self.context_length.is_none_or(|length| (1..=SymInt::MAX_DIM as usize).contains(&length)),
            InvalidArgument,
            "contextLength must be from 1 to {}, got {}",
            SymInt::MAX_DIM,
            self.context_length.unwrap_or(0)
        );
        Ok(())
    }
}

/// The sizes that one device and the load options allow.
#[derive(Clone, Copy)]
pub struct DeviceLimits {
    /// The maximum number of tokens in one step.
    pub max_step_tokens: usize,
    max_part_bytes: u64,
    max_buffer_bytes: u64,
    available_bytes: u64,
}

impl DeviceLimits {
    pub fn new(backend: &dyn Backend, options: LoadOptions) -> Self {
        let max_buffer_bytes = backend.get_max_buffer_bytes();
        let (max_step_tokens, max_part_bytes) = match backend.device() {
            Device::Cpu => (256, MAX_CPU_PART_BYTES),
            // Repacking enlarges a matrix by up to 3%, and pads its rows.
            Device::Gpu => (512, MAX_GPU_PART_BYTES.min(max_buffer_bytes / 16 * 15)),
        };
        let addressable_bytes = if backend.device() == Device::Cpu { usize::MAX as u64 } else { u64::MAX };
        let available_bytes = options.max_memory_bytes.unwrap_or(addressable_bytes);
        DeviceLimits { max_step_tokens, max_part_bytes, max_buffer_bytes, available_bytes }
    }

    /// Returns the choices that a graph is built for.
    pub fn create_network_options(self, options: LoadOptions) -> NetworkOptions {
        let DeviceLimits { max_step_tokens, max_part_bytes, .. } = self;
        let LoadOptions { context_length, kv_cache_type: cache_type, .. } = options;
        NetworkOptions { context_length, cache_type, max_step_tokens, max_part_bytes }
    }

    /// Checks that the finished `network` uses all of `file` and fits the device, and describes it as a generative model.
    /// Its default context has at most `max_length` tokens.
    pub fn describe_model(self, file: &ModelFile, network: &Network, max_length: usize) -> Result<LanguageModelInfo> {
        network.weights.check_all_used()?;
        let fixed_bytes = network.weights.get_loaded_bytes().saturating_add(network.state_bytes.get());
        let caches = network.caches.borrow();
        let budget = self.create_budget(fixed_bytes, &caches);
        Ok(LanguageModelInfo::describe_decoder(
            file.get_architecture()?,
            budget.choose_context_length(network.options.context_length, max_length)?,
            network.get_embeddings()?.row_count as usize,
        ))
    }

    /// Returns the budget of a model with these weights and `caches`.
    pub fn create_budget(self, weight_bytes: u64, caches: &[CacheSize]) -> MemoryBudget<'_> {
        let DeviceLimits { available_bytes, max_buffer_bytes, .. } = self;
        MemoryBudget { weight_bytes, caches, available_bytes, max_buffer_bytes }
    }
}

/// What a model computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub enum ModelTask {
    /// The next token of a text.
    Generate,
    /// A vector for a text.
    Embed,
    /// The relevance of a document to a query.
    Rerank,
}

/// The properties of a loaded model.
#[derive(Clone, Debug, serde::Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub struct LanguageModelInfo {
    /// The value of `general.architecture`.
    pub architecture: String,
    /// The maximum number of tokens in a prompt and its completion.
    pub context_length: usize,
    /// The number of logits for each token, which may exceed the tokenizer's vocabulary.
    pub vocabulary_size: usize,
    /// What the model computes.
    pub task: ModelTask,
    /// The number of elements in an embedding, if the task is [`ModelTask::Embed`].
    pub embedding_size: Option<usize>,
    /// Why the model does not use the GPU's fastest kernels, if one of them failed its check.
    pub fallback_reason: Option<String>,
}

impl LanguageModelInfo {
    pub(super) fn describe_decoder(architecture: &str, context_length: usize, vocabulary_size: usize) -> Self {
        let architecture = architecture.into();
        Self {
            architecture,
            context_length,
            vocabulary_size,
            task: ModelTask::Generate,
            embedding_size: None,
            fallback_reason: None,
        }
    }

    /// Fails unless the model computes `task`.
    pub fn require_task(&self, task: ModelTask) -> Result<()> {
        let describe = |task| match task {
            ModelTask::Generate => "a generative model, which has no pooling type and supports `generate`",
            ModelTask::Embed => "an embedding model, which supports `embed`",
            ModelTask::Rerank => "a reranking model, which supports `rerank`",
        };
        ensure!(self.task == task, Unsupported, "expected {}; got {}", describe(task), describe(self.task));
        Ok(())
    }
}

/// A plan with these inputs: `token_ids: [T]`, `positions: [T]`, and the `settings: [R, 5]` and `adjustments` of
/// [`crate::graph::Kernel::Sample`]. Its outputs are the tokens that are sampled after the last `R` tokens, and the
/// logits of the last [`RunParameter::LogitRows`] tokens. Where both counts are nonzero, they must be equal.
pub struct DecoderPlan {
    pub plan: Plan,
    pub info: LanguageModelInfo,
    pub caches: Vec<CacheSize>,
    /// The maximum `T`.
    pub max_step_tokens: usize,
    /// Whether the plan has recurrent states; see [`super::state_slots`].
    pub is_recurrent: bool,
    /// The table of which a last input has each token's row.
    pub row_table: Option<Matrix>,
}

pub fn plan_decoder(
    file: &ModelFile,
    architecture: &Architecture,
    options: LoadOptions,
    backend: &dyn Backend,
    evaluate: EvaluateFn,
) -> Result<DecoderPlan> {
    let limits = DeviceLimits::new(backend, options);
    let graph = Builder::new(evaluate, true, []);
    let mut network = Network::new(&graph, file, limits.create_network_options(options))?;
    let add_table_input = |name: &str, width: usize| {
        graph.add_input(name, FakeTensor::new(DType::F32, [graph.add_input_dim(name, 0), (width as i64).into()]))
    };
    let settings = add_table_input("settings", SampleSettings::WIDTH)?;
    let adjustments = add_table_input("adjustments", 2)?;
    let sample_count = settings.dim(0)?;
    let logit_count = graph.add_run_parameter(RunParameter::LogitRows.to_index(), "logit_rows");
    network.output_count = sample_count.maximum(&logit_count);

    let logits = (architecture.build_outputs)(&network)?;
    graph.set_origin("sample");
    graph.add_output("token_ids", logits.narrow(0, 0, sample_count)?.sample(settings, adjustments)?);
    graph.add_output("logits", logits.narrow(0, 0, logit_count)?);

    let info = limits.describe_model(file, &network, network.get_max_context_length()?)?;
    let caches = network.caches.take();
    let is_recurrent = network.state_bytes.get() > 0;
    let row_table = network.row_table.get();
    drop(network);
    let plan = Plan::new(&graph.finish(), PlanOptions { fuse: true, fold: true });
    Ok(DecoderPlan { plan, info, caches, max_step_tokens: limits.max_step_tokens, is_recurrent, row_table })
}
