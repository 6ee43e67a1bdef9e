//! Loads an imported model, after checking from its graph that it is supported and fits its device.

use super::padded_encoder::{EncoderInputs, PaddedEncoder};
use super::session_decoder::SessionDecoder;
use crate::graph::{Data, EvaluateFn, Graph, KvCacheType, Op};
use crate::llm::decoder::Decoder;
use crate::llm::encoder_planner::{MAX_DEFAULT_CONTEXT_LENGTH, get_batch_tokens};
use crate::llm::model_file::ModelFile;
use crate::llm::planner::{DeviceLimits, LanguageModelInfo, LoadOptions, ModelTask};
use crate::runtime::{Backend, GraphSource, Host, SourceGraph, SpecializationKey};
use crate::{Result, ensure};

/// The context length of a decoder whose configuration has none.
const DEFAULT_CONTEXT_LENGTH: usize = 2048;
/// The context length of such an encoder, which is BERT's.
const DEFAULT_ENCODER_LENGTH: usize = 512;

/// A loaded model of either kind.
#[allow(clippy::large_enum_variant, reason = "a model has one")]
pub enum ImportedModel {
    Decoder(Decoder),
    Encoder(PaddedEncoder),
}

fn count_weight_bytes(graph: &Graph) -> u64 {
    let get_length = |op: &Op| if let Op::Constant(Data::Stored(range)) = op { range.length } else { 0 };
    graph.nodes.iter().map(|node| get_length(&node.op)).fold(0, u64::saturating_add)
}

/// What the graph of a model determines.
pub struct ImportPlan {
    graph: SourceGraph,
    pub context_length: usize,
    /// It is `None` for a decoder.
    pub encoder_inputs: Option<EncoderInputs>,
}

/// Builds the first graph of `source`, and checks that it is supported and fits the device. It reads no weights.
pub fn plan_import(
    backend: &dyn Backend,
    source: &mut dyn GraphSource,
    config: &ModelFile,
    options: LoadOptions,
) -> Result<ImportPlan> {
    options.validate()?;
    ensure!(
        options.kv_cache_type == KvCacheType::default(),
        Unsupported,
        "kvCacheType requires a GGUF model, since this model's graph determines the type of its KV cache"
    );
    let max_length = config.get_config(config.get_architecture()?).find_count("context_length")?;
    let graph = source.build_graph(&SpecializationKey::default())?;
    let limits = DeviceLimits::new(backend, options);
    let weight_bytes = count_weight_bytes(&graph.graph);
    if graph.decoder.as_ref().is_some_and(|decoder| decoder.logits.is_some()) {
        let caches = SessionDecoder::list_caches(&graph)?;
        let context_length = (limits.create_budget(weight_bytes, &caches))
            .choose_context_length(options.context_length, max_length.unwrap_or(DEFAULT_CONTEXT_LENGTH))?;
        return Ok(ImportPlan { graph, context_length, encoder_inputs: None });
    }

    let inputs = EncoderInputs::find(&graph)?;
    let max_length = inputs.fixed_length.or(max_length);
    if let Some((requested, max_length)) = options.context_length.zip(max_length) {
        ensure!(
            requested <= max_length,
            InvalidArgument,
            "contextLength must be at most the model's {max_length}, got {requested}"
        );
    }
    let default_length = max_length.unwrap_or(DEFAULT_ENCODER_LENGTH).min(MAX_DEFAULT_CONTEXT_LENGTH);
    let context_length =
        limits.create_budget(weight_bytes, &[]).choose_context_length(options.context_length, default_length)?;
    Ok(ImportPlan { graph, context_length, encoder_inputs: Some(inputs) })
}

/// See [`crate::llm::LanguageModel::import`]. `token_count` is the size of the tokenizer's vocabulary.
pub async fn load_model(
    host: &impl Host,
    backend: Box<dyn Backend>,
    evaluate: EvaluateFn,
    mut source: Box<dyn GraphSource>,
    config: &ModelFile,
    token_count: usize,
    options: LoadOptions,
) -> Result<(ImportedModel, LanguageModelInfo)> {
    let ImportPlan { graph, context_length, encoder_inputs } = plan_import(&*backend, &mut *source, config, options)?;
    let architecture = config.get_architecture()?;
    let limits = DeviceLimits::new(&*backend, options);
    let Some(inputs) = encoder_inputs else {
        let session = SessionDecoder::load(host, backend, evaluate, source, graph).await?;
        let info = LanguageModelInfo::describe_decoder(architecture, context_length, session.vocabulary_size());
        return Ok((ImportedModel::Decoder(Decoder::from_session(session, limits.max_step_tokens)), info));
    };
    let config = config.get_config(architecture);
    let batch_tokens = get_batch_tokens(&*backend, limits);
    let encoder = PaddedEncoder::load(host, backend, evaluate, source, graph, inputs, config, batch_tokens).await?;
    let result = encoder.get_result_info();
    let info = LanguageModelInfo {
        task: result.task,
        embedding_size: (result.task == ModelTask::Embed).then_some(result.width),
        ..LanguageModelInfo::describe_decoder(architecture, context_length, token_count)
    };
    Ok((ImportedModel::Encoder(encoder), info))
}
