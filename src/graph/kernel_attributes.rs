//! The compile-time attributes of kernels.

use std::fmt;

/// A grouped convolution, or one with fewer input channels than this, accumulates its products directly, so integer
/// values give exact sums. A backend may compute any other convolution with a transform such as Winograd's.
pub const MIN_TRANSFORMED_CHANNELS: i64 = 16;

/// The operator of a reduce kernel. An empty reduction returns the identity element. `Min` and `Max` propagate NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the standard functions of these names")]
pub enum Reduction {
    Sum,
    Mean,
    Product,
    Min,
    Max,
    /// The int64 index of the first minimum.
    ArgMin,
    /// The int64 index of the first maximum.
    ArgMax,
}

/// The function that a normalize kernel applies to each row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Norm {
    /// `exp(x) / sum(exp(x))`.
    Softmax,
    /// `(x - mean) / sqrt(variance + epsilon)`. The field is `epsilon`.
    Layer(FloatBits),
    /// `x / sqrt(mean(x²) + epsilon)`. The field is `epsilon`.
    Rms(FloatBits),
}

/// How a pool kernel reduces the elements of a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PoolKind {
    /// The maximum, or negative infinity for an empty window.
    Max,
    /// The sum.
    Sum,
}

/// A sliding window. Along each spatial axis, output index `i` and kernel offset `k` address the input index
/// `i * stride + k * dilation - padding`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    /// The kernel size along each axis.
    pub kernel: Vec<usize>,
    /// The input distance between adjacent outputs.
    pub strides: Vec<usize>,
    /// The input distance between adjacent kernel offsets.
    pub dilations: Vec<usize>,
}

/// The attributes of the fused attention kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AttentionOptions {
    /// The factor of each `q·k`.
    pub scale: FloatBits,
    /// Whether query `i` attends only to the keys up to index `i + params[0]`.
    pub is_causal: bool,
    /// The policy for a softmax row that is NaN.
    pub nan_policy: NanPolicy,
}

/// How attention treats a query whose softmax is NaN, which happens if a score is NaN or positive infinity, or if all
/// scores are negative infinity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NanPolicy {
    /// The result is NaN, as for a plain softmax.
    Propagate,
    /// The result is zero if all scores are negative infinity, and NaN otherwise.
    ZeroIfFullyMasked,
    /// The probabilities become zero, as in `select(is_nan(softmax), 0, softmax)`. They are still multiplied by the
    /// values, so a non-finite value gives NaN.
    ZeroProbabilities,
}

/// A float32 that is compared and hashed by its bit pattern.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FloatBits(u32);

impl FloatBits {
    /// Returns the value.
    pub fn get(self) -> f32 {
        f32::from_bits(self.0)
    }
}

impl From<f32> for FloatBits {
    fn from(value: f32) -> Self {
        FloatBits(value.to_bits())
    }
}

impl fmt::Debug for FloatBits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}

/// The number of columns in a panel of the weights of [`super::Kernel::GatedCell`].
pub const GATED_CELL_PANEL_WIDTH: usize = 8;

/// A recurrent cell whose gates use the sigmoid, and whose other activations are tanh.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GatedCell {
    /// Its gates are input, output, forget and cell.
    Lstm,
    /// Its gates are update, reset and candidate.
    Gru {
        /// Whether the reset gate multiplies the projected hidden state, instead of the hidden state.
        is_linear_before_reset: bool,
    },
}

impl GatedCell {
    /// The number of gates.
    pub fn gate_count(self) -> usize {
        2 + self.state_count()
    }

    /// The number of state tensors.
    pub fn state_count(self) -> usize {
        if self == GatedCell::Lstm { 2 } else { 1 }
    }
}

/// The attributes of [`super::Kernel::GatedCell`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GatedCellOptions {
    /// The kind of cell.
    pub cell: GatedCell,
    /// Whether the first direction runs backward in time. A second direction always does.
    pub starts_reversed: bool,
    /// The maximum number of time steps in one call.
    pub max_step_count: u64,
}
