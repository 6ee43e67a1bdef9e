//! Arithmetic that is generic over the element types of reductions and scatters.

use bytemuck::Pod;

use crate::graph::Binary;

/// Integer arithmetic wraps, and `Min` and `Max` propagate NaN.
pub trait Number: Pod + PartialOrd + Send + Sync {
    const ZERO: Self;
    const ONE: Self;
    /// The identity of `Max`.
    const LOWEST: Self;
    /// The identity of `Min`.
    const HIGHEST: Self;
    fn add(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    fn div_by_count(self, count: usize) -> Self;

    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    /// `op` must be `Add`, `Mul`, `Min` or `Max`.
    #[inline(always)]
    fn combine(self, op: Binary, other: Self) -> Self {
        match op {
            Binary::Add => self.add(other),
            Binary::Mul => self.mul(other),
            Binary::Min if self.is_nan() || self < other => self,
            Binary::Max if self.is_nan() || self > other => self,
            _ => other,
        }
    }
}

macro_rules! implement_number {
    ($($type:ty)+: $lowest:ident $highest:ident, |$a:ident, $b:ident| $add:expr, $mul:expr, $div:expr) => {$(
        impl Number for $type {
            const ZERO: Self = 0 as Self;
            const ONE: Self = 1 as Self;
            const LOWEST: Self = Self::$lowest;
            const HIGHEST: Self = Self::$highest;
            fn add(self, $b: Self) -> Self {
                let $a = self;
                $add
            }
            fn mul(self, $b: Self) -> Self {
                let $a = self;
                $mul
            }
            fn div_by_count(self, $b: usize) -> Self {
                let $a = self;
                $div
            }
        }
    )+};
}

implement_number!(f32 f64: NEG_INFINITY INFINITY, |a, b| a + b, a * b, a / b as Self);
implement_number!(
    i8 i16 i32 i64 u8 u16 u32 u64: MIN MAX,
    |a, b| a.wrapping_add(b), a.wrapping_mul(b), (a as i128 / b.max(1) as i128) as Self
);

/// Calls the generic `$function` with the Rust type of `$dtype`. Bools are `u8`.
macro_rules! dispatch_dtype {
    ($dtype:expr, $function:ident $arguments:tt) => {
        match $dtype {
            DType::F32 => $function::<f32> $arguments,
            DType::F64 => $function::<f64> $arguments,
            DType::I8 => $function::<i8> $arguments,
            DType::I16 => $function::<i16> $arguments,
            DType::I32 => $function::<i32> $arguments,
            DType::I64 => $function::<i64> $arguments,
            DType::U16 => $function::<u16> $arguments,
            DType::U32 => $function::<u32> $arguments,
            DType::U64 => $function::<u64> $arguments,
            _ => $function::<u8> $arguments,
        }
    };
}
pub(super) use dispatch_dtype;
