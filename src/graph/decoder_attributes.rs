//! The compile-time attributes of the kernels that language models use.

use super::kernel_attributes::FloatBits;
use crate::tensor::{BlockType, DType};

/// The number of tokens that a KV cache's capacity is a multiple of.
pub const TOKEN_CAPACITY_STEP: usize = 256;

/// The maximum number of matrices in one [`Projection`].
pub const MAX_PROJECTION_MATRICES: usize = 3;

/// The number that an expert's row count is a multiple of, so that no kernel's tile spans two experts.
pub const EXPERT_ROW_MULTIPLE: usize = 32;

/// How each row of a weight matrix is encoded. The matrix is a uint8 tensor of shape `[row_count, row_bytes]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WeightFormat {
    /// Elements of float32, float16 or bfloat16.
    Float(DType),
    /// ggml's blocks.
    Blocks(BlockType),
    /// Blocks of unsigned quants with float32 parameters, which hold the weights of ONNX's `MatMulNBits`.
    Affine(AffineFormat),
}

/// A block is a float32 scale, a float32 zero point if `has_zero_points`, and then the quants, starting at the low bits of
/// each byte. A weight is `(quant - zero_point) * scale`. The length of a row is a multiple of [`Self::ROW_MULTIPLE`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AffineFormat {
    /// The bits of each quant: 4 or 8.
    pub bits: usize,
    /// The number of quants in a block: a power of two in [`Self::BLOCK_SIZES`].
    pub block_size: usize,
    /// If false, every zero point is [`Self::default_zero_point`].
    pub has_zero_points: bool,
}

impl AffineFormat {
    /// The range of `block_size`.
    pub const BLOCK_SIZES: std::ops::RangeInclusive<usize> = 16..=256;
    /// The number of elements that the kernels process at a time.
    pub const ROW_MULTIPLE: usize = 32;

    /// The middle of the range of the quants.
    pub fn default_zero_point(self) -> i32 {
        1 << (self.bits - 1)
    }

    /// The size of the parameters of a block.
    pub fn header_bytes(self) -> usize {
        size_of::<f32>() * (1 + usize::from(self.has_zero_points))
    }

    /// The size of a block.
    pub fn block_bytes(self) -> usize {
        self.header_bytes() + self.block_size * self.bits / 8
    }
}

impl WeightFormat {
    /// Returns the size of a row of `element_count` elements, or `None` if that is not a whole number of blocks.
    pub fn get_row_bytes(self, element_count: u64) -> Option<u64> {
        let (block_elements, block_bytes) = match self {
            WeightFormat::Float(dtype) => (1, dtype.bits() as u64 / 8),
            WeightFormat::Blocks(format) => (format.elements() as u64, format.bytes() as u64),
            WeightFormat::Affine(_) if !element_count.is_multiple_of(AffineFormat::ROW_MULTIPLE as u64) => return None,
            WeightFormat::Affine(format) => (format.block_size as u64, format.block_bytes() as u64),
        };
        element_count.is_multiple_of(block_elements).then(|| element_count / block_elements * block_bytes)
    }
}

/// The activation of a gated linear unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GateActivation {
    /// `x * sigmoid(x)`.
    Silu,
    /// The tanh approximation of GELU.
    GeluTanh,
}

/// The lowest precision to which a kernel may round the activations that it multiplies by quants. Each block of 16 to 256
/// activations has its own scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ActivationPrecision {
    /// As in llama.cpp, and at ONNX Runtime's `accuracy_level` 4.
    Int8,
    /// The error is about 2e-5 of the largest activation in the block.
    Int16,
}

impl ActivationPrecision {
    /// The default for matrices of `format`: that of llama.cpp for its formats, and that of ONNX otherwise.
    pub fn from_format(format: WeightFormat) -> Self {
        if matches!(format, WeightFormat::Affine(_)) { Self::Int16 } else { Self::Int8 }
    }
}

/// The attributes of [`super::Kernel::MatMulQuantized`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Projection {
    /// The format of each matrix: from 1 to [`MAX_PROJECTION_MATRICES`] of them, which may differ.
    pub formats: Vec<WeightFormat>,
    /// If present, each row of `x` first becomes `x / sqrt(mean(x²) + epsilon) * norm_weight`.
    pub norm_epsilon: Option<FloatBits>,
    /// If present, there are two matrices of equal height, and the result is `activation(first) * second`. Otherwise the
    /// results of the matrices are concatenated along the last axis.
    pub gate: Option<GateActivation>,
    /// If present, each matrix is a stack of experts with this many rows each: a multiple of [`EXPERT_ROW_MULTIPLE`].
    /// There is then no norm, and there is one matrix or a gate. The last operand is `expert_ids: int32 [T, S]`, `x` is
    /// `[T, 1 or S, K]`, and the result is `[T, S, expert_rows]`. Result `[t, s]` uses the expert with index
    /// `expert_ids[t, s] - params[0]`. An index outside the stack gives sums of 0, so the results for the parts of a
    /// split stack can be added.
    pub expert_rows: Option<usize>,
    /// The rounding that is permitted for `x`, after the norm.
    pub precision: ActivationPrecision,
}

/// The attributes of [`super::Kernel::CausalConv`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CausalConvOptions {
    /// The distance between the tokens that adjacent weights multiply.
    pub dilation: usize,
    /// Whether SiLU is applied to each sum.
    pub has_silu: bool,
    /// Whether two more operands with the shape of `x` multiply the inputs and the results.
    pub is_gated: bool,
}

/// The attributes of [`super::Kernel::DeltaRule`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DeltaRuleOptions {
    /// The factor of each result.
    pub scale: FloatBits,
    /// If present, each query and each key first becomes `x / sqrt(sum(x²) + epsilon)`.
    pub norm_epsilon: Option<FloatBits>,
    /// Whether value head `h` of `H` reads head `h % G` of `G` query or key heads, instead of head `h / (H / G)`.
    pub tiles_heads: bool,
}

/// Which elements of a head form the pairs that RoPE rotates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RopeLayout {
    /// Pair `i` is elements `2 * i` and `2 * i + 1`, as in GPT-J and GGUF's `llama`.
    Interleaved,
    /// Pair `i` is elements `i` and `i + pair_count`, as in GPT-NeoX.
    SplitHalves,
}

/// What a kernel applies to each head of its queries or keys, in the order of these fields. Each field that is present
/// adds one operand, in the same order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct HeadTransform {
    /// An RMS norm with this epsilon. Its operand is `norm_weight: [head_size]`.
    pub norm_epsilon: Option<FloatBits>,
    /// RoPE on the first `2 * pair_count` elements. Its operand is `rotations: [T, 2 * pair_count]`: for each token, the
    /// cosine of each pair's angle and then the sine of each. The pair `(a, b)` becomes `(a cos - b sin, b cos + a sin)`.
    pub rope: Option<RopeLayout>,
}

/// The precision of a KV cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
pub enum KvCacheType {
    /// 16 bits for each element: float16 on the GPU, and int16 with a scale for each head on the CPU. A finite value
    /// never becomes infinite.
    #[default]
    #[serde(rename = "f16")]
    F16,
    /// 8 bits for each element, and a scale for each 32 elements of a head.
    #[serde(rename = "q8_0")]
    Q8_0,
}

/// The geometry of one layer's KV cache: a uint8 state buffer of shape `[capacity, token_bytes]`.
///
/// The token at position `p` occupies slot `p % capacity`. `capacity` is a multiple of [`TOKEN_CAPACITY_STEP`], and only
/// changes while no position has reached it. The executor defines the order of the bytes within each group of
/// [`TOKEN_CAPACITY_STEP`] slots. Slots that no query attends to may hold any bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KvCacheLayout {
    /// The precision.
    pub cache_type: KvCacheType,
    /// The number of key heads, and of value heads.
    pub head_count: usize,
    /// The number of elements in a key head or a value head: a multiple of 8.
    pub head_size: usize,
}

impl KvCacheLayout {
    /// The size of one key head or value head with its scales, in the larger of the executors' layouts.
    pub fn head_bytes(self) -> usize {
        match self.cache_type {
            KvCacheType::F16 => 2 * self.head_size + 4,
            KvCacheType::Q8_0 => self.head_size + 4 * self.head_size.div_ceil(32).max(2),
        }
    }

    /// The size of one token's keys and values.
    pub fn token_bytes(self) -> usize {
        2 * self.head_count * self.head_bytes()
    }
}

/// The keys that each query of [`super::Kernel::CachedAttention`] attends to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum KeyMask {
    /// The query at position `p` attends to the keys up to `p`.
    Causal,
    /// The query at position `p` attends to this many keys, of which the last is at `p`.
    SlidingWindow(usize),
    /// A last operand, `key_ranges: int32 [T, 2]`, holds the first position and the end position of each query's keys.
    /// A kernel clamps them to the cached positions. This packs several texts into one run.
    Ranges,
}

/// The attributes of [`super::Kernel::CachedAttention`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CachedAttentionOptions {
    /// The geometry of the cache.
    pub layout: KvCacheLayout,
    /// The transform of the queries.
    pub transform: HeadTransform,
    /// The factor of each `q·k`.
    pub scale: FloatBits,
    /// If present, each scaled score `s` becomes `softcap * tanh(s / softcap)`.
    pub softcap: Option<FloatBits>,
    /// The keys that each query attends to.
    pub mask: KeyMask,
}

/// One row of the `settings` operand of [`super::Kernel::Sample`].
///
/// The filters apply in the order of these fields, each to the tokens that remain, as in llama.cpp. A token that ties
/// with the last one that a filter keeps is kept too.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SampleSettings {
    /// Keeps this many tokens with the largest logits. 0 keeps all.
    pub top_k: f32,
    /// Keeps the most probable tokens until their probabilities, at temperature 1, sum to at least this.
    pub top_p: f32,
    /// Keeps the tokens whose probability, at temperature 1, is at least this fraction of the largest.
    pub min_p: f32,
    /// Divides the remaining logits. 0 selects the first token with the largest logit.
    pub temperature: f32,
    /// A random number in `[0, 1)`. It selects the first token, in order of ID, whose cumulative probability exceeds it.
    pub uniform: f32,
}

impl SampleSettings {
    /// The number of elements in a row.
    pub const WIDTH: usize = 5;

    /// Returns the fields in the order of their declaration.
    pub fn to_row(self) -> [f32; Self::WIDTH] {
        [self.top_k, self.top_p, self.min_p, self.temperature, self.uniform]
    }

    /// The inverse of [`Self::to_row`].
    pub fn from_row([top_k, top_p, min_p, temperature, uniform]: [f32; Self::WIDTH]) -> Self {
        SampleSettings { top_k, top_p, min_p, temperature, uniform }
    }
}
