//! WGSL expressions for scalar operations, with the same results as the CPU kernels.

use crate::graph::{Binary, ScalarOp, Unary};
use crate::tensor::DType;

/// The type in which a shader computes with an element.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ScalarType {
    /// Also holds 16-bit floats.
    F32,
    /// Also holds bools and narrower integers.
    I32,
    U32,
    /// Emulated as `vec2u(low, high)`.
    I64,
}

impl ScalarType {
    /// Returns `None` for a dtype that WGSL cannot represent exactly.
    pub fn from_dtype(dtype: DType) -> Option<ScalarType> {
        use DType::*;
        match dtype {
            F16 | BF16 | F32 => Some(ScalarType::F32),
            Bool | I8 | I16 | I32 | U8 | U16 => Some(ScalarType::I32),
            U32 => Some(ScalarType::U32),
            I64 => Some(ScalarType::I64),
            _ => None,
        }
    }

    /// The WGSL type of one element.
    pub fn name(self) -> &'static str {
        ["f32", "i32", "u32", "vec2u"][self as usize]
    }

    /// The WGSL type of four elements.
    pub fn vec4_name(self) -> &'static str {
        ["vec4f", "vec4i", "vec4u", "array<vec2u, 4>"][self as usize]
    }

    /// Formats a call to the library function for `op` on this type, such as `f32_exp(x)`.
    fn format_call(self, op: impl std::fmt::Debug, arguments: &[&str]) -> String {
        let prefix = ["f32", "i32", "u32", "i64"][self as usize];
        format!("{prefix}_{}({})", format!("{op:?}").to_lowercase(), arguments.join(", "))
    }
}

/// Formats the value of the `dtype` element that is in the low bits of the `u32` expression `word`.
pub fn format_unpack(dtype: DType, word: &str) -> String {
    match dtype {
        DType::Bool => format!("i32((({word}) & 0xffu) != 0u)"),
        DType::U8 => format!("i32(({word}) & 0xffu)"),
        DType::U16 => format!("i32(({word}) & 0xffffu)"),
        DType::I8 => format!("(i32(({word}) << 24u) >> 24u)"),
        DType::I16 => format!("(i32(({word}) << 16u) >> 16u)"),
        DType::F16 => format!("f32_from_bits(cast_f16_to_f32({word}))"),
        DType::BF16 => format!("f32_from_bits(cast_bf16_to_f32({word}))"),
        DType::F32 => format!("f32_from_bits({word})"),
        DType::I32 => format!("bitcast<i32>({word})"),
        _ => word.to_owned(),
    }
}

/// The inverse of [`format_unpack`] for a `dtype` narrower than 32 bits. The high bits of the result are zero.
pub fn format_pack(dtype: DType, value: &str) -> String {
    match dtype {
        DType::F16 => format!("cast_f32_to_f16(bitcast<u32>({value}))"),
        DType::BF16 => format!("cast_f32_to_bf16(bitcast<u32>({value}))"),
        _ => format!("(u32({value}) & {}u)", (1u32 << dtype.bits()) - 1),
    }
}

fn format_unary(op: Unary, dtype: DType, operand: &str) -> Option<String> {
    let scalar_type = ScalarType::from_dtype(dtype)?;
    Some(match (op, scalar_type) {
        (Unary::Not, _) if dtype == DType::Bool => format!("{operand} ^ 1i"),
        (Unary::Not, _) => format!("~{operand}"),
        (Unary::Sign, ScalarType::I64) => format!("i64_max(i64_min({operand}, vec2u(1u, 0u)), vec2u(0xffffffffu))"),
        (Unary::Sign, ScalarType::I32) => format!("sign({operand})"),
        (Unary::Sign, ScalarType::U32) => format!("min({operand}, 1u)"),
        (_, ScalarType::I64) => scalar_type.format_call(op, &[operand]),
        (Unary::Neg, ScalarType::U32) => format!("0u - {operand}"),
        (Unary::Neg, _) => format!("-{operand}"),
        (Unary::Abs | Unary::Floor | Unary::Ceil | Unary::Round, _) => format!("{op:?}({operand})").to_lowercase(),
        _ => scalar_type.format_call(op, &[operand]),
    })
}

fn format_binary(op: Binary, scalar_type: ScalarType, lhs: &str, rhs: &str) -> Option<String> {
    let format_infix = |operator: &str| format!("{lhs} {operator} {rhs}");
    let format_comparison = |operator: &str| match scalar_type {
        ScalarType::F32 => format!("i32(are_ordered({lhs}, {rhs}) && ({}))", format_infix(operator)),
        _ => format!("i32({})", format_infix(operator)),
    };
    Some(match (op, scalar_type) {
        (Binary::And, _) => format_infix("&"),
        (Binary::Or, _) => format_infix("|"),
        (Binary::Xor, _) => format_infix("^"),
        (Binary::Equal, ScalarType::I64) => format!("i32(all({lhs} == {rhs}))"),
        (Binary::Less, ScalarType::I64) => format!("i32(i64_less({lhs}, {rhs}))"),
        (Binary::LessOrEqual, ScalarType::I64) => format!("i32(!i64_less({rhs}, {lhs}))"),
        (Binary::Add | Binary::Sub | Binary::Mul | Binary::Min | Binary::Max, ScalarType::I64) => {
            scalar_type.format_call(op, &[lhs, rhs])
        }
        (_, ScalarType::I64) => return None,
        (Binary::Equal, _) => format_comparison("=="),
        (Binary::Less, _) => format_comparison("<"),
        (Binary::LessOrEqual, _) => format_comparison("<="),
        (Binary::Add, _) => format_infix("+"),
        (Binary::Sub, _) => format_infix("-"),
        (Binary::Mul, _) => format_infix("*"),
        (Binary::Min, ScalarType::I32 | ScalarType::U32) => format!("min({lhs}, {rhs})"),
        (Binary::Max, ScalarType::I32 | ScalarType::U32) => format!("max({lhs}, {rhs})"),
        _ => scalar_type.format_call(op, &[lhs, rhs]),
    })
}

fn format_cast(source_dtype: DType, target_dtype: DType, operand: &str) -> Option<String> {
    use ScalarType::*;
    let source_type = ScalarType::from_dtype(source_dtype)?;
    Some(match (source_type, ScalarType::from_dtype(target_dtype)?) {
        (F32, _) if target_dtype == DType::Bool => format!("i32(abs_bits({operand}) != 0u)"),
        _ if target_dtype == DType::Bool => format!("i32(any({operand} != {}()))", source_type.name()),
        (_, target_type) if source_type == target_type => operand.to_owned(),
        (F32, I32) => format!("cast_f32_to_i32(bitcast<u32>({operand}))"),
        (F32, U32) => format!("cast_f32_to_i64(bitcast<u32>({operand})).x"),
        (F32, I64) => format!("cast_f32_to_i64(bitcast<u32>({operand}))"),
        (I32, F32) if source_dtype == DType::I32 => format!("f32_from_bits(cast_i32_to_f32({operand}))"),
        (I32, I64) => format!("vec2u(u32({operand}), u32({operand} >> 31u))"),
        (U32, F32) => format!("f32_from_bits(cast_u32_to_f32({operand}))"),
        (U32, I64) => format!("vec2u({operand}, 0u)"),
        (I64, F32) => format!("i64_to_f32({operand})"),
        (I64, target_type) => format!("{}({operand}.x)", target_type.name()),
        (_, target_type) => format!("{}({operand})", target_type.name()),
    })
}

/// Formats `op` applied to the variables `operands`, the last of which has `operand_dtype`. Returns `None` if WGSL
/// cannot compute it exactly.
pub fn format_operation(op: ScalarOp, operands: &[&str], operand_dtype: DType, result_dtype: DType) -> Option<String> {
    let scalar_type = ScalarType::from_dtype(operand_dtype)?;
    let value = match op {
        ScalarOp::Select => return Some(format!("select({}, {}, {} != 0i)", operands[2], operands[1], operands[0])),
        ScalarOp::Unary(op) => format_unary(op, operand_dtype, operands[0])?,
        ScalarOp::Binary(op) => format_binary(op, scalar_type, operands[0], operands[1])?,
        ScalarOp::Cast => format_cast(operand_dtype, result_dtype, operands[0])?,
    };
    Some(match (op, result_dtype) {
        (ScalarOp::Binary(Binary::Add | Binary::Sub), DType::Bool) => format!("i32(({value}) != 0i)"),
        (ScalarOp::Cast, DType::F16 | DType::BF16) | (_, DType::I8 | DType::U8 | DType::I16 | DType::U16) => {
            format_unpack(result_dtype, &format_pack(result_dtype, &value))
        }
        _ => value,
    })
}
