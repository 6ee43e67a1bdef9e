//! Runs the steps of an imported decoder in a [`Session`], which owns its KV cache and its recurrent state.

use std::any::Any;
use std::cell::Cell;
use std::rc::Rc;

use super::decoder_source::{DecoderSource, LogitsInfo, SAMPLING_INPUT_COUNT};
use crate::graph::{EvaluateFn, SampleSettings};
use crate::llm::network::CacheSize;
use crate::runtime::{
    Backend, CacheKind, CompileOptions, DecoderSignature, Device, GraphSource, Host, Input, Model, RunOptions, Session,
    SourceGraph,
};
use crate::tensor::{CastOptions, DType, cast};
use crate::{Result, ensure, error};

/// The names of the scalar input with which some exports select their last positions.
const KEPT_LOGITS_NAMES: [&str; 2] = ["num_logits_to_keep", "logits_to_keep"];

/// The inputs of a decoder that its session does not supply.
#[derive(Clone, Copy)]
struct StepInputs {
    token_ids: usize,
    /// The index and the rank of one of [`KEPT_LOGITS_NAMES`].
    kept_logits: Option<(usize, usize)>,
}

fn get_signature(source: &SourceGraph) -> Result<&DecoderSignature> {
    source.decoder.as_ref().filter(|decoder| decoder.logits.is_some()).ok_or_else(|| {
        error!(Unsupported, "expected a decoder with past_… inputs, present… outputs and an output named \"logits\"")
    })
}

/// Checks that a step can supply every input of `source`.
fn find_step_inputs(source: &SourceGraph) -> Result<StepInputs> {
    let signature = get_signature(source)?;
    let generated =
        [signature.attention_mask, signature.position_ids, signature.cache_position, signature.use_cache_branch];
    let mut token_ids = None;
    let mut kept_logits = None;
    for (index, port) in source.graph.inputs.iter().enumerate() {
        let ty = &source.graph.nodes[port.node].ty;
        if port.name == "input_ids" {
            token_ids = Some(index);
        } else if KEPT_LOGITS_NAMES.contains(&port.name.as_str()) {
            kept_logits = Some((index, ty.shape.len().min(1)));
        } else {
            let is_initialized = signature.cache.iter().any(|slot| slot.input == index && slot.initial_shape.is_some());
            ensure!(
                is_initialized || generated.contains(&Some(index)),
                Unsupported,
                "cannot supply the input {:?} of type {ty}: expected a decoder that needs only input_ids, \
                 attention_mask, position_ids and its own past state",
                port.name
            );
        }
    }
    let token_ids = token_ids.ok_or_else(|| error!(Unsupported, "expected a decoder with an input \"input_ids\""))?;
    Ok(StepInputs { token_ids, kept_logits })
}

/// Returns `values` as packed elements of `dtype`.
pub(super) fn convert_integers(values: &[u32], dtype: DType) -> Result<Vec<u8>> {
    let mut bytes = vec![0; (values.len() * dtype.bits()).div_ceil(8)];
    cast(DType::U32, bytemuck::cast_slice(values), dtype, &mut bytes, values.len(), CastOptions::default())?;
    Ok(bytes)
}

/// A compiled decoder and its one session.
pub struct SessionDecoder {
    model: Model<Box<dyn GraphSource>>,
    /// A [`Session`] of the host's tensor type, unless it has not been created yet.
    session: Option<Box<dyn Any>>,
    /// Whether the next step must replace the session, whose buffers a device error may have invalidated.
    is_session_stale: bool,
    device: Device,
    inputs: StepInputs,
    logits_info: Rc<Cell<Option<LogitsInfo>>>,
    /// The number of tokens that the session has been fed.
    fed_count: usize,
    /// False if the model has recurrent state, or has evicted tokens from its cache.
    is_rewindable: bool,
}

impl SessionDecoder {
    /// Returns the size of each growing cache of the decoder `source`.
    pub fn list_caches(source: &SourceGraph) -> Result<Vec<CacheSize>> {
        let slots = get_signature(source)?.cache.iter().filter(|slot| slot.kind == CacheKind::Growing);
        let sizes = slots.map(|slot| {
            let dtype = source.graph.nodes[source.graph.inputs[slot.input].node].ty.dtype;
            let dimensions = slot.initial_shape.iter().flatten().flatten();
            let token_bytes = dimensions.fold(dtype.bits() / 8, |bytes, &size| bytes.saturating_mul(size.max(1)));
            CacheSize { token_bytes, ring: None }
        });
        Ok(sizes.collect())
    }

    /// Compiles `source`, whose graph for the default key is `first_graph`, and loads its weights.
    pub async fn load(
        host: &impl Host,
        backend: Box<dyn Backend>,
        evaluate: EvaluateFn,
        source: Box<dyn GraphSource>,
        first_graph: SourceGraph,
    ) -> Result<Self> {
        let inputs = find_step_inputs(&first_graph)?;
        let is_rewindable = get_signature(&first_graph)?.cache.iter().all(|slot| slot.kind != CacheKind::Fixed);
        let device = backend.device();
        let logits_info = Rc::new(Cell::new(None));
        let source: Box<dyn GraphSource> = Box::new(DecoderSource {
            inner: source,
            evaluate,
            first_graph: Some(first_graph),
            logits_info: logits_info.clone(),
        });
        let model = Model::load(host, source, backend, CompileOptions { fuse: true, weight_budget: None }).await?;
        let mut decoder = SessionDecoder {
            model,
            session: None,
            is_session_stale: false,
            device,
            inputs,
            logits_info,
            fed_count: 0,
            is_rewindable,
        };
        if decoder.logits_info.get().is_none() {
            // The first graph is a probe, as in a merged decoder. A step compiles the graph that has the logits.
            decoder.run_step(host, 0, &[0], &[], &[], 0, [&mut [], &mut []]).await?;
        }
        Ok(decoder)
    }

    /// The device that holds the weights.
    pub fn device(&self) -> Device {
        self.device
    }

    fn get_logits_info(&self) -> LogitsInfo {
        self.logits_info.get().expect("loading builds a graph that has logits")
    }

    /// The number of logits for each token.
    pub fn vocabulary_size(&self) -> usize {
        self.get_logits_info().vocabulary_size
    }

    /// Whether a step can compute results for its last token alone.
    pub fn is_last_position_only(&self) -> bool {
        self.get_logits_info().is_last_position_only
    }

    /// Whether a step can start at any position that the session has reached.
    pub fn is_rewindable(&self) -> bool {
        self.is_rewindable
    }

    /// Whether a step can start at `position`, which the session has reached.
    pub fn can_resume_at(&self, position: usize) -> bool {
        self.is_rewindable || position == self.fed_count
    }

    /// Frees the working memory. The next step must start at position 0.
    pub fn release_memory(&mut self) {
        self.is_session_stale = true;
        self.model.release_working_memory();
    }

    /// Feeds `tokens` from `position` on. `targets` receive the int32 tokens that `settings` select, and the float32
    /// logits of the last `logit_rows` tokens.
    #[allow(clippy::too_many_arguments, reason = "these are the inputs and the outputs of the graph")]
    pub async fn run_step<H: Host>(
        &mut self,
        host: &H,
        position: usize,
        tokens: &[u32],
        settings: &[[f32; SampleSettings::WIDTH]],
        adjustments: &[[f32; 2]],
        logit_rows: usize,
        targets: [&mut [u8]; 2],
    ) -> Result<()> {
        const SAME_HOST: &str = "a model runs on the kind of host that loaded it";
        if std::mem::take(&mut self.is_session_stale)
            && let Some(session) = self.session.take()
        {
            self.model.release_session::<H::Tensor>(*session.downcast().expect(SAME_HOST));
        }
        if self.session.is_none() {
            self.session = Some(Box::new(self.model.create_session::<H::Tensor>()?));
        }
        let session: &mut Session<H::Tensor> =
            self.session.as_mut().and_then(|session| session.downcast_mut()).expect(SAME_HOST);
        if position != self.fed_count {
            session.truncate(position)?;
            self.fed_count = position;
        }

        let StepInputs { token_ids, kept_logits } = self.inputs;
        let input_types = self.model.input_types();
        let first_sampling_input = input_types.len() - SAMPLING_INPUT_COUNT;
        let token_bytes = convert_integers(tokens, input_types[token_ids].1)?;
        let kept_count = settings.len().max(logit_rows).max(1) as u32;
        let kept_bytes =
            convert_integers(&[kept_count], kept_logits.map_or(DType::U8, |(index, _)| input_types[index].1))?;
        let shapes =
            [[1, tokens.len()], [settings.len(), SampleSettings::WIDTH], [adjustments.len(), 2], [logit_rows, 0]];
        let get_input = |index: usize| match (index.checked_sub(first_sampling_input), kept_logits) {
            (Some(0), _) => Some(Input::Bytes(&shapes[1], bytemuck::cast_slice(settings))),
            (Some(1), _) => Some(Input::Bytes(&shapes[2], bytemuck::cast_slice(adjustments))),
            (Some(_), _) => Some(Input::Bytes(&shapes[3], &[])),
            (_, Some((kept_index, rank))) if index == kept_index => Some(Input::Bytes(&[1][..rank], &kept_bytes)),
            _ => (index == token_ids).then_some(Input::Bytes(&shapes[0], &token_bytes)),
        };
        let mut outputs = Vec::new();
        self.model.run(host, &get_input, Some(&mut *session), RunOptions::default(), &mut outputs).await?;
        self.fed_count += tokens.len();
        self.is_rewindable &= session.token_count() == self.fed_count;

        for (output, target) in [outputs.len() - 1, self.get_logits_info().output].into_iter().zip(targets) {
            host.read_tensor(outputs[output].as_ref().expect("the session keeps only its cache"), target).await?;
        }
        Ok(())
    }
}
