//! The state that the layers of one graph share: its inputs, its weights and its configuration.

use std::cell::{Cell, RefCell};

use super::matrix::{Matrix, project};
use super::packing::Packing;
use super::weights::Weights;
use crate::graph::nn::{add_bias, apply_rms_norm, apply_softcap};
use crate::graph::plan::RunParameter;
use crate::graph::{Builder, FakeTensor, KvCacheType, RmsNorm, SymInt, Value};
use crate::llm::model_file::{Config, ModelFile};
use crate::tensor::DType;
use crate::{Result, ensure};

const EMBEDDING_NAME: &str = "token_embd.weight";
const MAX_PREDICTION_BLOCKS: usize = 16;

/// The choices that a graph is built for.
#[derive(Clone, Copy)]
pub struct NetworkOptions {
    /// The context length, if the caller chose one.
    pub context_length: Option<usize>,
    /// The precision of the KV caches.
    pub cache_type: KvCacheType,
    /// The maximum number of tokens in one run.
    pub max_step_tokens: usize,
    /// The maximum size of one weight buffer.
    pub max_part_bytes: u64,
}

/// The memory of one layer's KV cache.
#[derive(Clone, Copy, Debug)]
pub struct CacheSize {
    /// The size of one token.
    pub token_bytes: usize,
    /// For a sliding-window layer: the window's size, and the number of tokens that its ring holds.
    pub ring: Option<(usize, usize)>,
}

/// A language model's graph under construction. Its activations are `[token_count, width]`.
pub struct Network<'g> {
    /// The builder.
    pub graph: &'g Builder,
    /// The architecture's metadata.
    pub config: Config<'g>,
    /// The model's tensors.
    pub weights: Weights<'g>,
    /// The choices that the graph is built for.
    pub options: NetworkOptions,
    /// The size of a token's hidden state.
    pub width: usize,
    /// The number of layers.
    pub layer_count: usize,
    /// Input 0: int32 `[token_count]`.
    pub token_ids: Value<'g>,
    /// Input 1: the int32 position of each token in its text.
    pub positions: Value<'g>,
    /// The number of tokens that the caches hold before the run.
    pub cached_count: SymInt,
    /// The number of the run's last tokens whose logits are computed. If each packed text pools one token, it is the
    /// number of texts.
    pub output_count: SymInt,
    /// The number of first layers that include every layer with a cache or a state. The others need only the output rows.
    pub stateful_layer_count: Cell<usize>,
    /// For a model that embeds or ranks texts, the inputs that separate them.
    pub packing: Option<Packing<'g>>,
    /// The slot of the recurrent states that the run reads, and the slot that it writes.
    pub state_slots: [SymInt; 2],
    /// The size of the recurrent states that the layers have created.
    pub state_bytes: Cell<u64>,
    /// The table of [`Self::add_row_table`].
    pub row_table: Cell<Option<Matrix>>,
    /// The caches that the layers have created.
    pub caches: RefCell<Vec<CacheSize>>,
    /// The longest context that suits the graph, if that is less than the model's own.
    pub max_context_length: Cell<Option<usize>>,
}

impl<'g> Network<'g> {
    /// Adds the inputs that every architecture has. The caller adds any others, and then sets `output_count`.
    pub fn new(graph: &'g Builder, file: &'g ModelFile, options: NetworkOptions) -> Result<Self> {
        let config = file.get_config(file.get_architecture()?);
        ensure!(
            file.get_config("prism").find_numbers("hadamard.version").is_none(),
            Unsupported,
            "weights with the Hadamard transform that the metadata keys prism.hadamard describe are not supported"
        );
        let token_count = graph.add_input_dim("tokens", 0);
        let add_input = |name: &str| graph.add_input(name, FakeTensor::new(DType::I32, [token_count.clone()]));
        let weights = Weights::new(graph, &file.tensors, options.max_part_bytes);
        // The last blocks may predict further tokens, for a kind of speculative decoding that is not implemented.
        let block_count = config.get_count("block_count")?;
        let layer_count = block_count.saturating_sub(config.find_count("nextn_predict_layers")?.unwrap_or(0));
        ensure!(
            layer_count > 0 && block_count - layer_count <= MAX_PREDICTION_BLOCKS,
            CorruptFile,
            "expected nextn_predict_layers to be at most {MAX_PREDICTION_BLOCKS} and below the block_count {block_count}"
        );
        (layer_count..block_count).for_each(|index| weights.skip_tensors(&format!("blk.{index}.")));
        Ok(Network {
            graph,
            config,
            weights,
            options,
            width: config.get_count("embedding_length")?,
            layer_count,
            token_ids: add_input("token_ids")?,
            positions: add_input("positions")?,
            cached_count: graph.add_run_parameter(RunParameter::Position.to_index(), "position"),
            output_count: token_count.clone(),
            stateful_layer_count: Cell::new(layer_count),
            packing: None,
            state_slots: [RunParameter::SourceSlot, RunParameter::TargetSlot]
                .map(|parameter| graph.add_run_parameter(parameter.to_index(), "slot")),
            state_bytes: Cell::new(0),
            row_table: Cell::new(None),
            caches: RefCell::default(),
            max_context_length: Cell::default(),
        })
    }

    /// Returns the RMS norm whose weight is the tensor `{name}.weight` of `size` elements.
    pub fn get_rms_norm(&self, name: &str, size: usize) -> Result<RmsNorm<'g>> {
        let epsilon = self.config.get_number("attention.layer_norm_rms_epsilon")? as f32;
        Ok(RmsNorm { weight: self.weights.get_tensor(&format!("{name}.weight"), &[size])?, epsilon })
    }

    /// Returns the longest context that the model and the graph suit.
    pub fn get_max_context_length(&self) -> Result<usize> {
        Ok(self.config.get_count("context_length")?.min(self.max_context_length.get().unwrap_or(usize::MAX)))
    }

    /// Returns the table of token embeddings.
    pub fn get_embeddings(&self) -> Result<Matrix> {
        self.weights.get_matrix(EMBEDDING_NAME, None, self.width)
    }

    /// Returns the embedding of each token.
    pub fn embed_tokens(&self) -> Result<Value<'g>> {
        self.graph.set_origin("token_embd");
        self.get_embeddings()?.gather_rows(self.token_ids)
    }

    /// Adds a last input with each token's row of the table `name`, which has `width` columns and is not loaded.
    pub fn add_row_table(&self, name: &str, width: usize) -> Result<Value<'g>> {
        ensure!(
            self.packing.is_none(),
            Unsupported,
            "embeddings from a model with the tensor {name:?} are not supported"
        );
        self.weights.skip_tensors(name);
        let vocabulary_size = self.get_embeddings()?.row_count as usize;
        self.row_table.set(Some(self.weights.get_matrix(name, Some(vocabulary_size), width)?));
        self.graph.add_input(name, FakeTensor::new(DType::F32, [self.token_ids.dim(0)?, (width as i64).into()]))
    }

    /// Applies the linear layer `name`, which belongs to no layer, to `x`. Its bias is added if the file has one.
    pub fn project(&self, x: Value<'g>, name: &str, output_size: Option<usize>) -> Result<Value<'g>> {
        self.graph.set_origin(name);
        let column_count = self.graph.specialize_size(&x.dim(-1)?)? as usize;
        let matrix = self.weights.get_matrix(&format!("{name}.weight"), output_size, column_count)?;
        let bias = self.weights.find_vector(&format!("{name}.bias"), matrix.row_count as usize)?;
        add_bias(project(x, &[matrix], None)?, bias)
    }

    /// Returns the [`Self::output_count`] rows of `x` that reach the output. Selecting them again has no effect.
    pub fn select_output_rows(&self, x: Value<'g>) -> Result<Value<'g>> {
        let row_count = x.dim(0)?;
        if row_count == self.output_count {
            return Ok(x);
        }
        match self.packing {
            Some(packing) => packing.pooling_weights.matmul(x),
            None => x.narrow(0, row_count - &self.output_count, &self.output_count),
        }
    }

    /// Applies the final norm `norm_name`. Unless the network has packed texts, it then applies the output projection,
    /// which may be tied to the embeddings, and any softcap.
    pub fn compute_outputs(&self, x: Value<'g>, norm_name: &str) -> Result<Value<'g>> {
        self.graph.set_origin("output");
        let norm = self.get_rms_norm(norm_name, self.width)?;
        if self.packing.is_some() {
            self.weights.skip_tensors("output.weight");
            return apply_rms_norm(x, norm.weight, -1, norm.epsilon);
        }
        let vocabulary_size = self.get_embeddings()?.row_count as usize;
        let name = if self.weights.contains("output.weight") { "output.weight" } else { EMBEDDING_NAME };
        let matrix = self.weights.get_matrix(name, Some(vocabulary_size), self.width)?;
        let logits = project(self.select_output_rows(x)?, &[matrix], Some(norm))?;
        self.config.find_positive("final_logit_softcapping")?.map_or(Ok(logits), |cap| apply_softcap(logits, cap))
    }
}
