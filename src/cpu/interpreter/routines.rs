//! The routine for each kind of instruction.
//!
//! Registers hold values in one of five lane types: f32 (also for 16-bit floats), f64, i32 (also for bools and narrower
//! integers), i64 (also for uint32) and u64. The pointers passed to a routine must be valid for `count` elements.
#![allow(unsafe_code)]

use half::{bf16, f16};
use wide::f32x4;

use crate::cpu::math::VectorMath;
use crate::graph::{Binary, ScalarOp, Unary};
use crate::tensor::DType;
use crate::tensor::simd::F32x4Ext;

/// Computes lanes from up to three arguments: `(target, arguments, count)`.
pub type ComputeFn = unsafe fn(*mut u8, &[*const u8; 3], usize);
/// Converts stored elements to lanes: `(target, source, source_stride, count)`. The stride counts elements.
pub type LoadFn = unsafe fn(*mut u8, *const u8, isize, usize);

/// Creates a [`ComputeFn`] from an expression over single lanes.
macro_rules! scalar_routine {
    (|$($name:ident: $lane:ty),+| -> $result:ty $body:block) => {
        (|target: *mut u8, arguments: &[*const u8; 3], count: usize| {
            let &[$($name),+, ..] = arguments;
            for index in 0..count {
                // SAFETY: the contract of `ComputeFn`.
                $(let $name = unsafe { $name.cast::<$lane>().add(index).read() };)+
                let result: $result = $body;
                // SAFETY: the contract of `ComputeFn`.
                unsafe { target.cast::<$result>().add(index).write(result) };
            }
        }) as ComputeFn
    };
}

/// Creates a [`ComputeFn`] for f32 lanes from an expression over vectors. `$math` names a [`VectorMath`].
macro_rules! vector_routine {
    ($($math:ident,)? |$($name:ident),+| $body:expr) => {
        (|target: *mut u8, arguments: &[*const u8; 3], count: usize| {
            $(let $math = VectorMath::new();)?
            let &[$($name),+, ..] = arguments;
            let target = target.cast::<f32>();
            for index in (0..count / 4).map(|vector| vector * 4) {
                // SAFETY: the contract of `ComputeFn`.
                $(let $name = unsafe { f32x4::load_unchecked($name.cast::<f32>().add(index)) };)+
                let result: f32x4 = $body;
                // SAFETY: the contract of `ComputeFn`.
                unsafe { result.store_unchecked(target.add(index)) };
            }
            for index in count / 4 * 4..count {
                // SAFETY: the contract of `ComputeFn`.
                $(let $name = f32x4::splat(unsafe { $name.cast::<f32>().add(index).read() });)+
                let result: f32x4 = $body;
                // SAFETY: the contract of `ComputeFn`.
                unsafe { target.add(index).write(result.first_lane()) };
            }
        }) as ComputeFn
    };
}

/// Evaluates `$body` with `$lane` as the lane type of `$dtype`.
macro_rules! with_lane_type {
    ($dtype:expr, $lane:ident => $body:expr) => {
        match $dtype {
            DType::F16 | DType::BF16 | DType::F32 => with_lane_type!(@ $lane f32 $body),
            DType::F64 => with_lane_type!(@ $lane f64 $body),
            DType::U32 | DType::I64 => with_lane_type!(@ $lane i64 $body),
            DType::U64 => with_lane_type!(@ $lane u64 $body),
            _ => with_lane_type!(@ $lane i32 $body),
        }
    };
    (@ $lane:ident $type:ident $body:expr) => {{
        type $lane = $type;
        $body
    }};
}

pub(super) use {scalar_routine, vector_routine};

pub fn get_lane_size(dtype: DType) -> usize {
    with_lane_type!(dtype, L => size_of::<L>())
}

pub fn get_load_routine(dtype: DType) -> LoadFn {
    macro_rules! load_routine {
        ($stored:ty, $lane:ty, $convert:expr) => {
            (|target: *mut u8, source: *const u8, stride: isize, count: usize| {
                let target = target.cast::<$lane>();
                let source = source.cast::<$stored>();
                let convert = $convert;
                // SAFETY: the contract of `LoadFn`; the target is a register, which overlaps no operand.
                unsafe {
                    let lanes = std::slice::from_raw_parts_mut(target, count).iter_mut().enumerate();
                    match stride {
                        0 => lanes.for_each(|(_, lane)| *lane = convert(source.read_unaligned())),
                        1 => lanes.for_each(|(index, lane)| *lane = convert(source.add(index).read())),
                        _ => lanes.for_each(|(index, lane)| {
                            *lane = convert(source.offset(index as isize * stride).read());
                        }),
                    }
                }
            }) as LoadFn
        };
    }
    match dtype {
        DType::Bool => load_routine!(u8, i32, |flag| i32::from(flag != 0)),
        DType::I8 => load_routine!(i8, i32, i32::from),
        DType::U8 => load_routine!(u8, i32, i32::from),
        DType::I16 => load_routine!(i16, i32, i32::from),
        DType::U16 => load_routine!(u16, i32, i32::from),
        DType::U32 => load_routine!(u32, i64, i64::from),
        DType::F16 => load_routine!(f16, f32, f32::from),
        DType::BF16 => load_routine!(bf16, f32, f32::from),
        DType::F32 | DType::I32 => load_routine!(u32, u32, |bits| bits),
        _ => load_routine!(u64, u64, |bits| bits),
    }
}

/// Returns the routine that converts lanes to stored elements, unless `dtype` is a lane type.
pub fn get_store_routine(dtype: DType) -> Option<ComputeFn> {
    Some(match dtype {
        DType::Bool | DType::I8 | DType::U8 => scalar_routine!(|a: i32| -> u8 { a as u8 }),
        DType::I16 | DType::U16 => scalar_routine!(|a: i32| -> u16 { a as u16 }),
        DType::U32 => scalar_routine!(|a: i64| -> u32 { a as u32 }),
        DType::F16 => scalar_routine!(|a: f32| -> f16 { f16::from_f32(a) }),
        DType::BF16 => scalar_routine!(|a: f32| -> bf16 { bf16::from_f32(a) }),
        _ => return None,
    })
}

/// Returns the routine that wraps or rounds the results of `op` to `dtype`, if they may be outside its value set.
pub fn get_narrow_routine(op: ScalarOp, dtype: DType) -> Option<ComputeFn> {
    Some(match (op, dtype) {
        (ScalarOp::Select, _) => return None,
        (ScalarOp::Binary(Binary::Add | Binary::Sub), DType::Bool) => {
            scalar_routine!(|a: i32| -> i32 { i32::from(a != 0) })
        }
        (ScalarOp::Cast, DType::F16) => scalar_routine!(|a: f32| -> f32 { f16::from_f32(a).into() }),
        (ScalarOp::Cast, DType::BF16) => scalar_routine!(|a: f32| -> f32 { bf16::from_f32(a).into() }),
        (_, DType::I8) => scalar_routine!(|a: i32| -> i32 { (a as i8).into() }),
        (_, DType::U8) => scalar_routine!(|a: i32| -> i32 { a & 0xff }),
        (_, DType::I16) => scalar_routine!(|a: i32| -> i32 { (a as i16).into() }),
        (_, DType::U16) => scalar_routine!(|a: i32| -> i32 { a & 0xffff }),
        (_, DType::U32) => scalar_routine!(|a: i64| -> i64 { a & 0xffff_ffff }),
        _ => return None,
    })
}

/// `argument` is the dtype of the last argument. `has_literal_bound` is whether that argument is a float32 literal
/// other than NaN, for which `pmin` and `pmax` are exact.
#[allow(clippy::unnecessary_cast, clippy::float_cmp, reason = "the macros expand for every lane type")]
pub fn get_compute_routine(op: ScalarOp, argument: DType, result: DType, has_literal_bound: bool) -> ComputeFn {
    let has_f32_lanes = matches!(argument, DType::F16 | DType::BF16 | DType::F32);
    match op {
        ScalarOp::Select => {
            with_lane_type!(result, L => scalar_routine!(|condition: i32, a: L, b: L| -> L { if condition != 0 { a } else { b } }))
        }
        ScalarOp::Cast if result == DType::Bool => {
            with_lane_type!(argument, L => scalar_routine!(|a: L| -> i32 { (a != 0 as L).into() }))
        }
        ScalarOp::Cast => {
            with_lane_type!(argument, A => with_lane_type!(result, R => scalar_routine!(|a: A| -> R { a as R })))
        }
        ScalarOp::Binary(Binary::Equal) => {
            with_lane_type!(argument, L => scalar_routine!(|a: L, b: L| -> i32 { (a == b).into() }))
        }
        ScalarOp::Binary(Binary::Less) => {
            with_lane_type!(argument, L => scalar_routine!(|a: L, b: L| -> i32 { (a < b).into() }))
        }
        ScalarOp::Binary(Binary::LessOrEqual) => {
            with_lane_type!(argument, L => scalar_routine!(|a: L, b: L| -> i32 { (a <= b).into() }))
        }
        ScalarOp::Unary(Unary::Not) if result == DType::Bool => scalar_routine!(|a: i32| -> i32 { a ^ 1 }),
        ScalarOp::Binary(Binary::Min) if has_literal_bound => vector_routine!(|a, b| a.pmin(b)),
        ScalarOp::Binary(Binary::Max) if has_literal_bound => vector_routine!(|a, b| a.pmax(b)),
        ScalarOp::Unary(op) if has_f32_lanes => get_f32_unary_routine(op),
        ScalarOp::Binary(op) if has_f32_lanes => get_f32_binary_routine(op),
        ScalarOp::Unary(op) if argument == DType::F64 => get_f64_unary_routine(op),
        ScalarOp::Binary(op) if argument == DType::F64 => get_f64_binary_routine(op),
        _ => match argument {
            DType::U32 | DType::I64 => integer::get_i64_routine(op),
            DType::U64 => integer::get_u64_routine(op),
            _ => integer::get_i32_routine(op),
        },
    }
}

/// Returns the routine that calls the standard library's function for `$op` on each lane of type `$lane`.
macro_rules! std_routine {
    ($op:expr, $lane:ty) => {
        std_routine!($op, $lane, Exp exp Expm1 exp_m1 Log ln Log1p ln_1p Sin sin Cos cos Tan tan Asin asin Acos acos
            Atan atan Sinh sinh Cosh cosh Tanh tanh Asinh asinh Acosh acosh Atanh atanh
            Abs abs Floor floor Ceil ceil Round round_ties_even Sqrt sqrt)
    };
    ($op:expr, $lane:ty, $($variant:ident $method:ident)+) => {
        match $op {
            $(Unary::$variant => scalar_routine!(|a: $lane| -> $lane { a.$method() }),)+
            Unary::Neg => scalar_routine!(|a: $lane| -> $lane { -a }),
            Unary::Sign => scalar_routine!(|a: $lane| -> $lane { if a == 0.0 { a } else { a.signum() } }),
            other => unreachable!("{other:?} has no scalar float routine"),
        }
    };
}

fn get_f32_unary_routine(op: Unary) -> ComputeFn {
    match op {
        Unary::Abs => vector_routine!(|a| a.abs()),
        Unary::Floor => vector_routine!(|a| a.floor()),
        Unary::Ceil => vector_routine!(|a| a.ceil()),
        Unary::Round => vector_routine!(|a| a.round_ties_even()),
        Unary::Sqrt => vector_routine!(|a| a.sqrt()),
        Unary::Exp => vector_routine!(math, |a| math.exp(a)),
        Unary::Expm1 => vector_routine!(math, |a| math.expm1(a)),
        Unary::Log1p => vector_routine!(math, |a| math.log1p(a)),
        Unary::Sin => vector_routine!(math, |a| math.sin(a)),
        Unary::Erf => vector_routine!(math, |a| math.erf(a)),
        Unary::Gelu => vector_routine!(math, |a| math.gelu(a)),
        Unary::Sigmoid => vector_routine!(math, |a| math.sigmoid(a)),
        Unary::Tanh => vector_routine!(math, |a| math.tanh(a)),
        _ => std_routine!(op, f32),
    }
}

fn get_f64_unary_routine(op: Unary) -> ComputeFn {
    match op {
        Unary::Erf => scalar_routine!(|a: f64| -> f64 { libm::erf(a) }),
        Unary::Gelu => scalar_routine!(|a: f64| -> f64 { 0.5 * a * libm::erfc(-a * std::f64::consts::FRAC_1_SQRT_2) }),
        Unary::Sigmoid => scalar_routine!(|a: f64| -> f64 { 1.0 / (1.0 + (-a).exp()) }),
        _ => std_routine!(op, f64),
    }
}

fn get_f32_binary_routine(op: Binary) -> ComputeFn {
    match op {
        Binary::Add => vector_routine!(|a, b| a + b),
        Binary::Sub => vector_routine!(|a, b| a - b),
        Binary::Mul => vector_routine!(|a, b| a * b),
        Binary::Div => vector_routine!(|a, b| a / b),
        Binary::Min => vector_routine!(|a, b| a.minimum(b)),
        Binary::Max => vector_routine!(|a, b| a.maximum(b)),
        Binary::Rem => scalar_routine!(|a: f32, b: f32| -> f32 { a % b }),
        Binary::Pow => scalar_routine!(|a: f32, b: f32| -> f32 { a.powf(b) }),
        other => unreachable!("the graph builder rejects {other:?} for floats"),
    }
}

fn get_f64_binary_routine(op: Binary) -> ComputeFn {
    match op {
        Binary::Add => scalar_routine!(|a: f64, b: f64| -> f64 { a + b }),
        Binary::Sub => scalar_routine!(|a: f64, b: f64| -> f64 { a - b }),
        Binary::Mul => scalar_routine!(|a: f64, b: f64| -> f64 { a * b }),
        Binary::Div => scalar_routine!(|a: f64, b: f64| -> f64 { a / b }),
        Binary::Min => scalar_routine!(|a: f64, b: f64| -> f64 { if a.is_nan() || a < b { a } else { b } }),
        Binary::Max => scalar_routine!(|a: f64, b: f64| -> f64 { if a.is_nan() || a > b { a } else { b } }),
        Binary::Rem => scalar_routine!(|a: f64, b: f64| -> f64 { a % b }),
        Binary::Pow => scalar_routine!(|a: f64, b: f64| -> f64 { a.powf(b) }),
        other => unreachable!("the graph builder rejects {other:?} for floats"),
    }
}

#[allow(unused_comparisons, clippy::absurd_extreme_comparisons, reason = "one macro serves signed and unsigned lanes")]
mod integer {
    use super::*;

    macro_rules! define_integer_routines {
        ($($name:ident $lane:ty,)+) => {$(
            pub fn $name(op: ScalarOp) -> ComputeFn {
                type L = $lane;
                fn to_shift(bits: L) -> u32 {
                    u32::try_from(bits).unwrap_or(u32::MAX)
                }
                fn pow(base: L, exponent: L) -> L {
                    // Past 2^32 only the parity matters for 0 and ±1, and any other base has overflowed.
                    let reduced = u32::try_from(exponent).unwrap_or(u32::MAX - u32::from(exponent & 1 == 0));
                    if exponent < 0 && base.abs_diff(0) != 1 { 0 } else { base.wrapping_pow(reduced) }
                }
                match op {
                    ScalarOp::Unary(Unary::Abs) => scalar_routine!(|a: L| -> L { if a < 0 { a.wrapping_neg() } else { a } }),
                    ScalarOp::Unary(Unary::Neg) => scalar_routine!(|a: L| -> L { a.wrapping_neg() }),
                    ScalarOp::Unary(Unary::Sign) => scalar_routine!(|a: L| -> L { L::from(a > 0) - L::from(a < 0) }),
                    ScalarOp::Unary(Unary::Not) => scalar_routine!(|a: L| -> L { !a }),
                    ScalarOp::Binary(op) => match op {
                        Binary::Add => scalar_routine!(|a: L, b: L| -> L { a.wrapping_add(b) }),
                        Binary::Sub => scalar_routine!(|a: L, b: L| -> L { a.wrapping_sub(b) }),
                        Binary::Mul => scalar_routine!(|a: L, b: L| -> L { a.wrapping_mul(b) }),
                        Binary::Div => scalar_routine!(|a: L, b: L| -> L { if b == 0 { 0 } else { a.wrapping_div(b) } }),
                        Binary::Rem => scalar_routine!(|a: L, b: L| -> L { a.checked_rem(b).unwrap_or(0) }),
                        Binary::Pow => scalar_routine!(|a: L, b: L| -> L { pow(a, b) }),
                        Binary::Min => scalar_routine!(|a: L, b: L| -> L { a.min(b) }),
                        Binary::Max => scalar_routine!(|a: L, b: L| -> L { a.max(b) }),
                        Binary::And => scalar_routine!(|a: L, b: L| -> L { a & b }),
                        Binary::Or => scalar_routine!(|a: L, b: L| -> L { a | b }),
                        Binary::Xor => scalar_routine!(|a: L, b: L| -> L { a ^ b }),
                        Binary::ShiftLeft => scalar_routine!(|a: L, b: L| -> L { a.unbounded_shl(to_shift(b)) }),
                        Binary::ShiftRight => scalar_routine!(|a: L, b: L| -> L { a.unbounded_shr(to_shift(b)) }),
                        _ => unreachable!("`get_compute_routine` handles comparisons"),
                    },
                    other => unreachable!("the graph builder rejects {other:?} for integers"),
                }
            }
        )+};
    }

    define_integer_routines! { get_i32_routine i32, get_i64_routine i64, get_u64_routine u64, }
}
