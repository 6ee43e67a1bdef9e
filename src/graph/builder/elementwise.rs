//! Elementwise primitives, with NumPy's broadcasting rules.

use super::state::{Builder, Value};
use super::value::IntoValue;
use super::views::{find_common_permutation, invert_permutation};
use crate::graph::fake::FakeTensor;
use crate::graph::ir::{Kernel, Op};
use crate::graph::scalar::{Binary, ScalarOp, Unary};
use crate::tensor::{DType, DTypeKind};
use crate::{Result, ensure};

impl Builder {
    /// Adds `op` on the broadcast `inputs`, with a result of `dtype`.
    fn add_scalar_op<'g>(&'g self, op: ScalarOp, inputs: &[Value<'g>], dtype: DType) -> Result<Value<'g>> {
        // A comparison uses rounded operands, because a value must equal a stored copy of itself, such as a threshold
        // that was gathered from it.
        let needs_rounded_inputs =
            op == ScalarOp::Cast || matches!(op, ScalarOp::Binary(op) if op.is_comparison() && inputs[0] != inputs[1]);
        for input in inputs {
            input.require_arithmetic_dtype()?;
            if !needs_rounded_inputs && input.try_elide_cast()?.is_some() {
                let widened_inputs: Vec<_> = inputs.iter().map(|input| input.upcast_to_f32()).collect::<Result<_>>()?;
                let widened_dtype = if dtype == DType::Bool { dtype } else { DType::F32 };
                return self.add_scalar_op(op, &widened_inputs, widened_dtype)?.cast(dtype);
            }
        }
        let shape = self.broadcast_shape(&inputs.iter().map(Value::shape).collect::<Vec<_>>());
        inputs.iter().try_for_each(|input| self.require_broadcast(&input.shape(), &shape))?;
        if let Some(order) = find_common_permutation(inputs.iter().copied().filter(|input| *input.shape() == shape)) {
            let undo_permutation = |input: &Value<'g>| match input.ty().static_numel() {
                Some(1) if input.is_constant() => input.reshape(&[]),
                _ => input.expand_rank(shape.len(), false)?.permute(&invert_permutation(&order)),
            };
            let sources: Vec<_> = inputs.iter().map(undo_permutation).collect::<Result<_>>()?;
            return self.add_scalar_op(op, &sources, dtype)?.expand_rank(shape.len(), false)?.permute(&order);
        }
        self.add_node(Op::Scalar(op), inputs, Vec::new(), FakeTensor::new(dtype, shape))
    }
}

macro_rules! define_elementwise_methods {
    (unary: $($unary:ident $unary_op:ident)+, binary: $($binary:ident $binary_op:ident)+) => {
        $(
            #[doc = concat!("Applies [`Unary::", stringify!($unary_op), "`] to each element.")]
            pub fn $unary(self) -> Result<Value<'g>> {
                self.unary(Unary::$unary_op)
            }
        )+
        $(
            #[doc = concat!("Applies [`Binary::", stringify!($binary_op), "`] to each pair of elements.")]
            pub fn $binary(self, other: impl IntoValue<'g>) -> Result<Value<'g>> {
                self.binary(Binary::$binary_op, other)
            }
        )+
    };
}

#[allow(clippy::should_implement_trait, reason = "these methods are fallible, so they cannot be operators")]
impl<'g> Value<'g> {
    define_elementwise_methods! {
        unary: abs Abs neg Neg not Not floor Floor ceil Ceil round Round sqrt Sqrt exp Exp log Log sigmoid Sigmoid tanh Tanh,
        binary: add Add sub Sub mul Mul div Div rem Rem pow Pow min Min max Max and And or Or
            equal Equal less Less less_or_equal LessOrEqual
    }

    /// Whether the dtype is a floating-point type.
    pub fn is_float(&self) -> bool {
        self.dtype().kind() == DTypeKind::Float
    }

    /// Applies `op` to each element. A float function of an integer is computed in float64 and truncated.
    pub fn unary(self, op: Unary) -> Result<Value<'g>> {
        let dtype = self.dtype();
        match op {
            _ if self.is_float() => {
                ensure!(op != Unary::Not, DtypeMismatch, "Not expected a bool or integer operand, got {dtype}");
            }
            Unary::Not | Unary::Abs | Unary::Neg | Unary::Sign => {}
            Unary::Floor | Unary::Ceil | Unary::Round => return Ok(self),
            _ => return self.cast(DType::F64)?.unary(op)?.cast(dtype),
        }
        self.builder.add_scalar_op(ScalarOp::Unary(op), &[self], dtype)
    }

    /// Applies `op` to each pair of elements of `self` and `other`, which must have the same dtype.
    pub fn binary(self, op: Binary, other: impl IntoValue<'g>) -> Result<Value<'g>> {
        let dtype = self.dtype();
        let other = other.into_value(self.builder, dtype)?;
        ensure!(
            dtype == other.dtype(),
            DtypeMismatch,
            "{op:?} expected operands of the same dtype, got {dtype} and {}",
            other.dtype()
        );
        let is_bitwise = matches!(op, Binary::And | Binary::Or | Binary::Xor | Binary::ShiftLeft | Binary::ShiftRight);
        ensure!(
            !(is_bitwise && self.is_float()),
            DtypeMismatch,
            "{op:?} expected bool or integer operands, got {dtype}"
        );
        let result_dtype = if op.is_comparison() { DType::Bool } else { dtype };
        self.builder.add_scalar_op(ScalarOp::Binary(op), &[self, other], result_dtype)
    }

    /// Computes `self > other`.
    pub fn greater(self, other: impl IntoValue<'g>) -> Result<Value<'g>> {
        other.into_value(self.builder, self.dtype())?.less(self)
    }

    /// Computes `self >= other`.
    pub fn greater_or_equal(self, other: impl IntoValue<'g>) -> Result<Value<'g>> {
        other.into_value(self.builder, self.dtype())?.less_or_equal(self)
    }

    /// Computes `other - self`.
    pub fn sub_from(self, other: impl IntoValue<'g>) -> Result<Value<'g>> {
        other.into_value(self.builder, self.dtype())?.sub(self)
    }

    /// Computes `1 / self`.
    pub fn reciprocal(self) -> Result<Value<'g>> {
        1.0.into_value(self.builder, self.dtype())?.div(self)
    }

    /// Clamps each element to the inclusive range from `min` to `max`.
    pub fn clamp(self, min: impl IntoValue<'g>, max: impl IntoValue<'g>) -> Result<Value<'g>> {
        self.max(min)?.min(max)
    }

    /// Selects `if_true` where this bool tensor is true, and `if_false` elsewhere.
    pub fn select(self, if_true: Value<'g>, if_false: impl IntoValue<'g>) -> Result<Value<'g>> {
        let dtype = if_true.dtype();
        let if_false = if_false.into_value(self.builder, dtype)?;
        ensure!(self.dtype() == DType::Bool, DtypeMismatch, "expected a bool condition, got {}", self.dtype());
        ensure!(
            dtype == if_false.dtype(),
            DtypeMismatch,
            "expected both branches of a selection to have the same dtype, got {dtype} and {}",
            if_false.dtype()
        );
        self.builder.add_scalar_op(ScalarOp::Select, &[self, if_true, if_false], dtype)
    }

    /// Converts to `dtype` implicitly: later arithmetic may skip a rounding to a 16-bit float. Values outside a
    /// float8's range saturate.
    pub fn cast(self, dtype: DType) -> Result<Value<'g>> {
        let converted = self.convert(dtype, true)?;
        if converted != self {
            converted.mark_cast_elidable();
        }
        Ok(converted)
    }

    /// Converts to `dtype` explicitly. If `saturate` is false, values outside a float8's range become infinity or NaN.
    pub fn convert(self, dtype: DType, saturate: bool) -> Result<Value<'g>> {
        let source_dtype = self.dtype();
        if source_dtype == dtype {
            Ok(self)
        } else if let Some(unrounded) = self.try_elide_cast()?.filter(|_| dtype == DType::F32) {
            Ok(unrounded)
        } else if ScalarOp::supports_dtype(source_dtype) && ScalarOp::supports_dtype(dtype) {
            self.builder.add_scalar_op(ScalarOp::Cast, &[self], dtype)
        } else {
            let is_complex = source_dtype.kind() == DTypeKind::Complex || dtype.kind() == DTypeKind::Complex;
            ensure!(!is_complex, Unsupported, "a cast from {source_dtype} to {dtype} is not supported");
            self.builder.add_kernel(Kernel::Convert { saturate }, &[self], Vec::new(), dtype, self.shape())
        }
    }

    /// Casts a float of fewer than 32 bits to float32. A tensor of any other dtype is returned unchanged.
    pub fn upcast_to_f32(self) -> Result<Value<'g>> {
        if self.is_float() && self.dtype().bits() < 32 { self.cast(DType::F32) } else { Ok(self) }
    }

    pub(super) fn require_arithmetic_dtype(self) -> Result<()> {
        let dtype = self.dtype();
        ensure!(ScalarOp::supports_dtype(dtype), Unsupported, "arithmetic on {dtype} is not supported; cast it first");
        Ok(())
    }
}
