//! Fuses adjacent cheap float32 instructions into one routine, which saves passes over the registers.
//! Each fused operation still rounds as it would alone.
#![allow(unsafe_code)]

use wide::f32x4;

use super::routines::{ComputeFn, scalar_routine, vector_routine};
use crate::cpu::math::VectorMath;
use crate::graph::{Binary, Instruction, Program, ScalarOp, Unary};
use crate::tensor::DType;
use crate::tensor::simd::F32x4Ext;

/// The fusion decision for one instruction.
#[derive(Clone, Copy)]
pub enum Fusion {
    Unfused,
    /// The routine of its only consumer computes it.
    Absorbed,
    /// It ends a fused pattern, which this routine computes from the results of these instructions.
    Root(ComputeFn, [usize; 3]),
}

#[derive(Clone, Copy)]
enum FusibleOp {
    Add,
    Sub,
    Mul,
    Div,
    /// `Max` with a literal that is not NaN.
    LowerBound,
    /// `Min` with a literal that is not NaN.
    UpperBound,
    Round,
    Sigmoid,
}

/// A matched pattern. `absorbed` and `arguments` are instruction indices.
struct PatternMatch {
    routine: ComputeFn,
    absorbed: Vec<usize>,
    arguments: [usize; 3],
}

type Matcher = fn(&Program, usize) -> Option<PatternMatch>;

/// Returns the value of a float32 literal, unless it is NaN.
pub fn get_non_nan_literal(instruction: &(Instruction, DType)) -> Option<f32> {
    let (Instruction::Literal(bytes), DType::F32) = instruction else { return None };
    Some(bytemuck::pod_read_unaligned::<f32>(&bytes[..4])).filter(|value| !value.is_nan())
}

/// Returns the operation of instruction `index` with its first and last argument, if it is fusible.
fn get_fusible_op(program: &Program, index: usize) -> Option<(FusibleOp, [usize; 2])> {
    let (Instruction::Apply(op, arguments), DType::F32) = &program.instructions[index] else { return None };
    let last_argument = arguments[arguments.len() - 1];
    let has_literal_bound = get_non_nan_literal(&program.instructions[last_argument]).is_some();
    let op = match op {
        ScalarOp::Binary(Binary::Add) => FusibleOp::Add,
        ScalarOp::Binary(Binary::Sub) => FusibleOp::Sub,
        ScalarOp::Binary(Binary::Mul) => FusibleOp::Mul,
        ScalarOp::Binary(Binary::Div) => FusibleOp::Div,
        ScalarOp::Binary(Binary::Max) if has_literal_bound => FusibleOp::LowerBound,
        ScalarOp::Binary(Binary::Min) if has_literal_bound => FusibleOp::UpperBound,
        ScalarOp::Unary(Unary::Round) => FusibleOp::Round,
        ScalarOp::Unary(Unary::Sigmoid) => FusibleOp::Sigmoid,
        _ => return None,
    };
    Some((op, [arguments[0], last_argument]))
}

/// Returns the routine for `second(first(a, b), c)`, for the pairs that are common in neural networks.
fn get_pair_routine(first: FusibleOp, second: FusibleOp) -> Option<ComputeFn> {
    use FusibleOp::*;
    Some(match (first, second) {
        (Add, Add) => vector_routine!(|a, b, c| a + b + c),
        (Add, Mul) => vector_routine!(|a, b, c| (a + b) * c),
        (Add, LowerBound) => vector_routine!(|a, b, c| (a + b).pmax(c)),
        (Sub, Mul) => vector_routine!(|a, b, c| (a - b) * c),
        (Mul, Add) => vector_routine!(|a, b, c| a * b + c),
        (Mul, Mul) => vector_routine!(|a, b, c| a * b * c),
        (Div, Round) => vector_routine!(|a, b| (a / b).round_ties_even()),
        (LowerBound, UpperBound) => vector_routine!(|a, b, c| a.pmax(b).pmin(c)),
        (UpperBound, Mul) => vector_routine!(|a, b, c| a.pmin(b) * c),
        (Sigmoid, Mul) => vector_routine!(math, |a, _unused, c| math.sigmoid(a) * c),
        _ => return None,
    })
}

/// Returns the arguments of instruction `index`, if it applies `expected_op`.
fn get_arguments(program: &Program, index: usize, expected_op: ScalarOp) -> Option<&[usize]> {
    match &program.instructions[index].0 {
        Instruction::Apply(op, arguments) if *op == expected_op => Some(arguments),
        _ => None,
    }
}

/// Matches `x < threshold ? x * slope : x`.
fn match_leaky_relu(program: &Program, index: usize) -> Option<PatternMatch> {
    let &[condition, scaled, x] = get_arguments(program, index, ScalarOp::Select)? else { return None };
    let &[compared, threshold] = get_arguments(program, condition, ScalarOp::Binary(Binary::Less))? else {
        return None;
    };
    let (FusibleOp::Mul, [factor, slope]) = get_fusible_op(program, scaled)? else { return None };
    let routine = vector_routine!(|x, slope, threshold| x.simd_lt(threshold).select(x * slope, x));
    (compared == x && factor == x).then(|| PatternMatch {
        routine,
        absorbed: vec![condition, scaled],
        arguments: [x, slope, threshold],
    })
}

/// Matches `round(x / scale) + zero_point`, saturated to int8 or uint8.
fn match_quantize(program: &Program, index: usize) -> Option<PatternMatch> {
    let &[clamped] = get_arguments(program, index, ScalarOp::Cast)? else { return None };
    let (FusibleOp::UpperBound, [lower_bounded, max]) = get_fusible_op(program, clamped)? else { return None };
    let (FusibleOp::LowerBound, [sum, min]) = get_fusible_op(program, lower_bounded)? else { return None };
    let (FusibleOp::Add, [rounded, zero_point]) = get_fusible_op(program, sum)? else { return None };
    let (FusibleOp::Round, [quotient, _]) = get_fusible_op(program, rounded)? else { return None };
    let (FusibleOp::Div, [x, scale]) = get_fusible_op(program, quotient)? else { return None };
    macro_rules! quantize_routine {
        ($min:literal, $max:literal) => {
            scalar_routine!(|x: f32, scale: f32, zero_point: f32| -> i32 {
                ((x / scale).round_ties_even() + zero_point).clamp($min, $max) as i32
            })
        };
    }
    let routine = match (
        program.instructions[index].1,
        [min, max].map(|bound| get_non_nan_literal(&program.instructions[bound])),
    ) {
        (DType::U8, [Some(0.0), Some(255.0)]) => quantize_routine!(0.0, 255.0),
        (DType::I8, [Some(-128.0), Some(127.0)]) => quantize_routine!(-128.0, 127.0),
        _ => return None,
    };
    Some(PatternMatch {
        routine,
        absorbed: vec![clamped, lower_bounded, sum, rounded, quotient],
        arguments: [x, scale, zero_point],
    })
}

/// Matches instruction `index` together with the producer of its argument number `ARGUMENT`.
fn match_pair<const ARGUMENT: usize>(program: &Program, index: usize) -> Option<PatternMatch> {
    let (second, arguments) = get_fusible_op(program, index)?;
    let is_commutative = matches!(second, FusibleOp::Add | FusibleOp::Mul);
    let (first, [a, b]) = get_fusible_op(program, arguments[ARGUMENT]).filter(|_| ARGUMENT == 0 || is_commutative)?;
    let routine = get_pair_routine(first, second)?;
    Some(PatternMatch { routine, absorbed: vec![arguments[ARGUMENT]], arguments: [a, b, arguments[1 - ARGUMENT]] })
}

/// Returns a decision for each instruction of `program`. Longer patterns take precedence over pairs.
pub fn fuse_instructions(program: &Program) -> Vec<Fusion> {
    let mut use_counts = vec![0; program.instructions.len()];
    for (instruction, _) in &program.instructions {
        if let Instruction::Apply(_, arguments) = instruction {
            arguments.iter().for_each(|&argument| use_counts[argument] += 1);
        }
    }
    let mut fusions = vec![Fusion::Unfused; program.instructions.len()];
    let passes: [[Matcher; 2]; 2] = [[match_quantize, match_leaky_relu], [match_pair::<0>, match_pair::<1>]];
    for matchers in passes {
        for index in 0..program.instructions.len() {
            let is_unfused = |index: usize| matches!(fusions[index], Fusion::Unfused);
            let can_absorb = |pattern: &PatternMatch| {
                pattern.absorbed.iter().all(|&index| use_counts[index] == 1 && is_unfused(index))
            };
            if is_unfused(index)
                && let Some(pattern) = matchers.iter().find_map(|matcher| matcher(program, index).filter(can_absorb))
            {
                pattern.absorbed.into_iter().for_each(|absorbed| fusions[absorbed] = Fusion::Absorbed);
                fusions[index] = Fusion::Root(pattern.routine, pattern.arguments);
            }
        }
    }
    fusions
}
