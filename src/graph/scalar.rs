//! Scalar operations, and the straight-line programs that elementwise fusion builds from them.

use crate::tensor::DType;

/// A function of one element. The result has the operand's dtype.
/// `Abs`, `Neg` and `Sign` accept any number, `Not` accepts bools and integers (bitwise), and all others accept floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the standard functions of these names")]
pub enum Unary {
    Abs,
    Neg,
    Sign,
    Not,
    Floor,
    Ceil,
    /// Rounds to the nearest integer, with ties to even.
    Round,
    Sqrt,
    Exp,
    Expm1,
    Log,
    Log1p,
    Erf,
    Sigmoid,
    /// `x / 2 * (1 + erf(x / sqrt(2)))`.
    Gelu,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
}

/// A function of two elements of one dtype. A comparison returns a bool, and all others return the operands' dtype.
/// Integer arithmetic wraps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the standard functions of these names")]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Integer division truncates toward zero, and returns 0 for a zero divisor.
    Div,
    /// The remainder with the dividend's sign, as C's `fmod`. For integers, a zero divisor returns 0.
    Rem,
    Pow,
    /// Propagates NaN.
    Min,
    /// Propagates NaN.
    Max,
    And,
    Or,
    Xor,
    /// A shift amount that is negative, or at least the dtype's bit width, shifts out every bit.
    ShiftLeft,
    /// An arithmetic shift for signed dtypes. The shift amount is treated as in `ShiftLeft`.
    ShiftRight,
    Equal,
    Less,
    LessOrEqual,
}

impl Binary {
    /// Whether the operation is a comparison, whose result is a bool.
    pub fn is_comparison(self) -> bool {
        matches!(self, Binary::Equal | Binary::Less | Binary::LessOrEqual)
    }
}

/// One elementwise operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ScalarOp {
    /// A function of one operand.
    Unary(Unary),
    /// A function of two operands.
    Binary(Binary),
    /// `[condition, if_true, if_false]`.
    Select,
    /// Converts to the result's dtype. A float is truncated to an integer, and a narrowed integer wraps.
    Cast,
}

impl ScalarOp {
    /// Whether programs support `dtype`. Tensors of other dtypes can only be stored, copied and converted.
    pub fn supports_dtype(dtype: DType) -> bool {
        use DType::*;
        matches!(dtype, Bool | I8 | I16 | I32 | I64 | U8 | U16 | U32 | U64 | F16 | BF16 | F32 | F64)
    }
}

/// One instruction of a [`Program`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Instruction {
    /// Loads the current element of the operand with this index.
    Input(usize),
    /// A constant, as its little-endian bytes padded with zeros.
    Literal([u8; 8]),
    /// Applies an operation to the results of the earlier instructions with these indices.
    Apply(ScalarOp, Vec<usize>),
}

/// Computes one output element from one element of each operand. The last instruction produces the result.
/// An executor may hold a 16-bit float in float32 between instructions, but a `Cast` always rounds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Program {
    /// Each instruction, with the dtype of its result.
    pub instructions: Vec<(Instruction, DType)>,
}
