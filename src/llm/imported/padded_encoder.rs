//! Runs texts through an imported encoder, in padded batches of texts with similar lengths.

use std::cell::Cell;
use std::cmp::Reverse;
use std::rc::Rc;

use super::encoder_source::{EncoderSource, ResultInfo};
use super::session_decoder::convert_integers;
use crate::graph::EvaluateFn;
use crate::llm::encoder_planner::Pooling;
use crate::llm::encoder_text::EncoderText;
use crate::llm::model_file::Config;
use crate::runtime::{Backend, CompileOptions, GraphSource, Host, Input, Model, RunOptions, SourceGraph};
use crate::sorting::sort_by_key;
use crate::tensor::AlignedBytes;
use crate::{Result, bail, ensure};

/// The number of consecutive texts that are sorted by length together.
const MAX_SORTED_TEXTS: usize = 1024;
/// At most one in this many tokens of a text is padding, unless the model has a fixed length.
const MIN_TOKENS_PER_PADDING: usize = 8;
/// Bounds the inputs of a model with fixed shapes, which are allocated in full for any text.
const MAX_FIXED_TOKENS: usize = 1 << 16;

/// What an input of the model receives.
#[derive(PartialEq)]
enum InputRole {
    TokenIds,
    AttentionMask,
    TokenTypeIds,
    PositionIds,
    /// The initial state of a decoder: zeros of this shape, in which `None` is the batch size.
    PastState(Vec<Option<usize>>),
}

/// The inputs of an encoder, and the sizes that they fix.
pub struct EncoderInputs {
    roles: Vec<InputRole>,
    fixed_batch_size: Option<usize>,
    /// The number of tokens that each text is padded to.
    pub fixed_length: Option<usize>,
}

impl EncoderInputs {
    /// Checks that a run can supply every input of `source`.
    pub fn find(source: &SourceGraph) -> Result<Self> {
        let mut inputs = EncoderInputs { roles: Vec::new(), fixed_batch_size: None, fixed_length: None };
        for (index, port) in source.graph.inputs.iter().enumerate() {
            let ty = &source.graph.nodes[port.node].ty;
            let slot = source.decoder.iter().flat_map(|decoder| &decoder.cache).find(|slot| slot.input == index);
            let past_shape = slot.and_then(|slot| slot.initial_shape.clone());
            let role = match (port.name.as_str(), ty.shape.len(), past_shape) {
                (_, _, Some(shape)) => InputRole::PastState(shape),
                ("input_ids", 2, _) => InputRole::TokenIds,
                ("attention_mask" | "input_mask", 2, _) => InputRole::AttentionMask,
                ("token_type_ids" | "segment_ids", 2, _) => InputRole::TokenTypeIds,
                ("position_ids", 2, _) => InputRole::PositionIds,
                (name, ..) => bail!(
                    Unsupported,
                    "cannot supply the input {name:?} of type {ty}: expected an encoder that needs only input_ids, \
                     attention_mask, token_type_ids and position_ids"
                ),
            };
            if role == InputRole::TokenIds {
                [inputs.fixed_batch_size, inputs.fixed_length] =
                    [0, 1].map(|axis| ty.shape[axis].as_constant().map(|size| size.max(1) as usize));
            }
            inputs.roles.push(role);
        }
        let fixed_count = inputs.fixed_batch_size.unwrap_or(1).saturating_mul(inputs.fixed_length.unwrap_or(1));
        ensure!(
            fixed_count <= MAX_FIXED_TOKENS,
            LimitExceeded,
            "expected input_ids with a fixed size of at most {MAX_FIXED_TOKENS} tokens, got {fixed_count}"
        );
        ensure!(inputs.roles.contains(&InputRole::TokenIds), Unsupported, "expected an input \"input_ids\"");
        ensure!(
            inputs.fixed_length.is_none() || inputs.roles.contains(&InputRole::AttentionMask),
            Unsupported,
            "expected an input \"attention_mask\", since input_ids has a fixed length"
        );
        Ok(inputs)
    }
}

/// A compiled encoder. Its runs are independent, so dropping one's future leaves it usable.
pub struct PaddedEncoder {
    model: Model<Box<dyn GraphSource>>,
    inputs: EncoderInputs,
    result_info: Rc<Cell<Option<ResultInfo>>>,
    pooling: Pooling,
    padding_id: u32,
    /// The number of tokens that a run of several texts has at most, with their padding.
    batch_tokens: usize,
}

impl PaddedEncoder {
    /// Compiles `source`, whose graph for the default key is `first_graph`, and loads its weights.
    #[allow(clippy::too_many_arguments, reason = "the parts of a model, and its configuration")]
    pub async fn load(
        host: &impl Host,
        backend: Box<dyn Backend>,
        evaluate: EvaluateFn,
        source: Box<dyn GraphSource>,
        first_graph: SourceGraph,
        inputs: EncoderInputs,
        config: Config<'_>,
        batch_tokens: usize,
    ) -> Result<Self> {
        let pooling = match config.find_count("pooling_type")? {
            Some(2) => Pooling::First,
            Some(3) => Pooling::Last,
            // Only the last token of a causal model has attended to the whole text.
            None if first_graph.decoder.is_some() => Pooling::Last,
            _ => Pooling::Mean,
        };
        let padding_id = config.find_count("padding_token_id")?.unwrap_or(0) as u32;
        let result_info = Rc::new(Cell::new(None));
        let source: Box<dyn GraphSource> = Box::new(EncoderSource {
            inner: source,
            evaluate,
            first_graph: Some(first_graph),
            unsupported_pooling: config.find_text("unsupported_pooling").map(String::from),
            result_info: result_info.clone(),
        });
        let model = Model::load(host, source, backend, CompileOptions { fuse: true, weight_budget: None }).await?;
        let mut encoder = PaddedEncoder { model, inputs, result_info, pooling, padding_id, batch_tokens };
        if encoder.result_info.get().is_none() {
            // The first graph is a probe. A run compiles the graph that has the result.
            encoder.run_padded(host, &[&EncoderText { token_ids: vec![0], first_segment_length: 1 }]).await?;
        }
        Ok(encoder)
    }

    /// What the model computes.
    pub fn get_result_info(&self) -> ResultInfo {
        self.result_info.get().expect("loading builds a graph that has a result")
    }

    /// Frees the working memory.
    pub fn release_memory(&mut self) {
        self.model.release_working_memory();
    }

    /// Returns how many of the first `texts`, which are in descending order of length, share a run.
    fn choose_batch_size(&self, texts: &[&EncoderText]) -> usize {
        let EncoderInputs { ref roles, fixed_batch_size, fixed_length } = self.inputs;
        let length = fixed_length.unwrap_or(texts[0].token_ids.len());
        let max_padding = match fixed_length {
            Some(length) => length,
            None if roles.contains(&InputRole::AttentionMask) => length / MIN_TOKENS_PER_PADDING,
            None => 0,
        };
        let max_count = match self.get_result_info().has_integer_matmul {
            true => 1,
            false => fixed_batch_size.unwrap_or((self.batch_tokens / length).max(1)),
        };
        texts.iter().take(max_count).take_while(|text| text.token_ids.len() + max_padding >= length).count()
    }

    /// Runs `texts`, of which the first is the longest, and returns at least a row for each.
    async fn run_padded<H: Host>(&mut self, host: &H, texts: &[&EncoderText]) -> Result<Vec<f32>> {
        let batch_size = self.inputs.fixed_batch_size.unwrap_or(texts.len());
        let length = self.inputs.fixed_length.unwrap_or(texts[0].token_ids.len());
        // A fixed batch is filled with copies.
        let rows = texts.iter().cycle().take(batch_size);
        let mut inputs = Vec::new();
        for (role, &(_, dtype)) in self.inputs.roles.iter().zip(self.model.input_types()) {
            if let InputRole::PastState(past_shape) = role {
                let shape: Vec<usize> = past_shape.iter().map(|size| size.unwrap_or(batch_size)).collect();
                let byte_count =
                    shape.iter().fold(dtype.bits() as u64 / 8, |count, &size| count.saturating_mul(size as u64));
                inputs.push((shape, AlignedBytes::zeroed(byte_count)?));
                continue;
            }
            let mut values = Vec::new();
            for EncoderText { token_ids, first_segment_length } in rows.clone() {
                values.extend((0..length).map(|position| match role {
                    InputRole::TokenIds => token_ids.get(position).copied().unwrap_or(self.padding_id),
                    InputRole::AttentionMask => u32::from(position < token_ids.len()),
                    InputRole::TokenTypeIds => u32::from((*first_segment_length..token_ids.len()).contains(&position)),
                    _ => position as u32,
                }));
            }
            inputs.push((vec![batch_size, length], AlignedBytes::from_slice(&convert_integers(&values, dtype)?)?));
        }
        let mut pooling_weights = vec![0.0; batch_size * length];
        for (text, weights) in rows.zip(pooling_weights.chunks_mut(length)) {
            self.pooling.fill_weights(&mut weights[..text.token_ids.len()]);
        }
        inputs.push((vec![batch_size, length], AlignedBytes::from_slice(bytemuck::cast_slice(&pooling_weights))?));

        let get_input = |index: usize| Some(Input::Bytes(&inputs[index].0, &inputs[index].1));
        let mut outputs = Vec::new();
        self.model.run(host, &get_input, None, RunOptions::default(), &mut outputs).await?;
        let output = outputs[0].as_ref().expect("no session keeps the output");
        let mut results = vec![0.0; batch_size * self.get_result_info().width];
        host.read_tensor(output, bytemuck::cast_slice_mut(&mut results)).await?;
        Ok(results)
    }

    /// Like [`crate::llm::encoder::Encoder::run_batch`], but in several runs.
    pub async fn run_batch(&mut self, host: &impl Host, texts: &[EncoderText], results: &mut Vec<f32>) -> Result<()> {
        let width = self.get_result_info().width;
        let mut order: Vec<usize> = (0..texts.len().min(MAX_SORTED_TEXTS)).collect();
        sort_by_key(&mut order, |&index| Reverse(texts[index].token_ids.len()));
        let sorted: Vec<&EncoderText> = order.iter().map(|&index| &texts[index]).collect();
        results.resize(order.len() * width, 0.0);
        let mut start = 0;
        while start < order.len() {
            let end = start + self.choose_batch_size(&sorted[start..]);
            let rows = self.run_padded(host, &sorted[start..end]).await?;
            for (index, row) in order[start..end].iter().zip(rows.chunks(width)) {
                results[index * width..][..width].copy_from_slice(row);
            }
            start = end;
        }
        Ok(())
    }
}
