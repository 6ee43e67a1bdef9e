//! Translates elementwise programs to WGSL functions.

use super::builder::{ShaderBuilder, join_components, wgsl};
use super::scalar::{ScalarType, format_operation, format_unpack};
use crate::graph::{Instruction, Program};
use crate::tensor::DType;

/// Formats the parameter list `x0: TYPE, x1: TYPE`, where `get_type_name` gives each type.
fn format_parameters(input_dtypes: &[DType], get_type_name: fn(ScalarType) -> &'static str) -> Option<String> {
    let parameters = input_dtypes
        .iter()
        .enumerate()
        .map(|(index, &dtype)| Some(format!("x{index}: {}", get_type_name(ScalarType::from_dtype(dtype)?))));
    Some(parameters.collect::<Option<Vec<_>>>()?.join(", "))
}

impl ShaderBuilder<'_> {
    /// Defines `evaluate_program`, which takes four elements of each input. Returns `None` if WGSL cannot compute
    /// `program` exactly.
    pub fn define_program(&mut self, program: &Program, input_dtypes: &[DType]) -> Option<()> {
        let result_type = ScalarType::from_dtype(program.instructions.last()?.1)?;
        self.define_scalar_program(program, input_dtypes, result_type)?;
        let parameters = format_parameters(input_dtypes, ScalarType::vec4_name)?;
        let results = join_components(|component| {
            let arguments: Vec<_> = (0..input_dtypes.len()).map(|index| format!("x{index}[{component}]")).collect();
            format!("evaluate_scalar({})", arguments.join(", "))
        });
        let vec4_type = result_type.vec4_name();
        wgsl!(self, "fn evaluate_program({parameters}) -> {vec4_type} {{ return {vec4_type}({results}); }}");
        Some(())
    }

    /// Defines `evaluate_scalar`, which takes one element of each input.
    fn define_scalar_program(
        &mut self,
        program: &Program,
        input_dtypes: &[DType],
        result_type: ScalarType,
    ) -> Option<()> {
        let instructions = &program.instructions;
        let parameters = format_parameters(input_dtypes, ScalarType::name)?;
        wgsl!(self, "fn evaluate_scalar({parameters}) -> {} {{", result_type.name());
        for (index, (instruction, dtype)) in instructions.iter().enumerate() {
            let scalar_type = ScalarType::from_dtype(*dtype)?;
            let value = match instruction {
                Instruction::Input(input_index) => format!("x{input_index}"),
                Instruction::Literal(bytes) => match bytemuck::cast::<_, [u32; 2]>(*bytes) {
                    [low, high] if scalar_type == ScalarType::I64 => format!("vec2u({low}u, {high}u)"),
                    [low, _] => {
                        // A constant expression that overflows or is not finite would be a compile error.
                        wgsl!(self, "var bits{index} = {low}u;");
                        format_unpack(*dtype, &format!("bits{index}"))
                    }
                },
                Instruction::Apply(op, operand_indices) => {
                    let operands: Vec<String> = operand_indices.iter().map(|operand| format!("v{operand}")).collect();
                    let operands: Vec<&str> = operands.iter().map(String::as_str).collect();
                    format_operation(*op, &operands, instructions[*operand_indices.last()?].1, *dtype)?
                }
            };
            wgsl!(self, "let v{index} = {value};");
        }
        wgsl!(self, "return v{}; }}", instructions.len() - 1);
        self.instruction_count = instructions.len();
        Some(())
    }
}
