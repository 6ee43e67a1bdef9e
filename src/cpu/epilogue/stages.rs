//! Splits an epilogue into its inline and interpreted stages.

use crate::cpu::interpreter::{CompiledProgram, get_non_nan_literal};
use crate::graph::plan::Step;
use crate::graph::{Binary, Instruction, Program, ScalarOp, SymInt};
use crate::tensor::DType;

/// A step's epilogue. `scale`, `bias` and `residual` are indices into the step's `extras`.
#[derive(Default)]
pub struct Epilogue {
    /// Whether an integer kernel must convert its results to float32 before the inline stage.
    pub(super) converts_to_float: bool,
    pub(super) scale: Option<usize>,
    pub(super) bias: Option<usize>,
    pub(super) residual: Option<usize>,
    pub(super) min: Option<f32>,
    pub(super) max: Option<f32>,
    pub(super) interpreted_stage: Option<CompiledProgram>,
}

impl Epilogue {
    pub fn new(step: &Step) -> Epilogue {
        let Some(program) = &step.epilogue else { return Epilogue::default() };
        // Matches an extra with contiguous columns: a whole matrix, or else one row that is broadcast.
        let match_extra = |is_matrix: bool| {
            move |(instruction, _): &(Instruction, DType)| {
                let Instruction::Input(operand_index @ 1..) = *instruction else { return None };
                let strides = &step.extras[operand_index - 1].strides;
                (strides[1].equals_constant(1) && strides[0].equals_constant(0) != is_matrix)
                    .then_some(operand_index - 1)
            }
        };
        let mut prefix = PrefixMatcher { program, result_index: 0 };
        let converts_to_float = prefix.consume_cast();
        // The inline stage has only scalar code for rows shorter than a vector, and the interpreter spans several rows.
        if step.outputs[0].shape.last().and_then(SymInt::as_constant).is_some_and(|width| width < 4) {
            let interpreted_stage = prefix.get_remainder().as_ref().map(CompiledProgram::new);
            return Epilogue { converts_to_float, interpreted_stage, ..Epilogue::default() };
        }
        let scale = prefix.consume_binary(Binary::Mul, match_extra(false));
        let bias = prefix.consume_binary(Binary::Add, match_extra(false));
        let residual = prefix.consume_binary(Binary::Add, match_extra(true));
        let min = prefix.consume_binary(Binary::Max, get_non_nan_literal);
        let max = prefix.consume_binary(Binary::Min, get_non_nan_literal);
        let interpreted_stage = prefix.get_remainder().as_ref().map(CompiledProgram::new);
        Epilogue { converts_to_float, scale, bias, residual, min, max, interpreted_stage }
    }
}

/// Consumes instructions from the start of a program, as long as each is the only consumer of the previous one.
struct PrefixMatcher<'a> {
    program: &'a Program,
    /// The instruction that produces the result of the consumed prefix.
    result_index: usize,
}

impl PrefixMatcher<'_> {
    /// Returns the index, operation and arguments of the prefix's only consumer, if its result is float32.
    fn find_only_consumer(&self) -> Option<(usize, ScalarOp, &[usize])> {
        let mut consumers =
            self.program.instructions.iter().enumerate().filter_map(|(index, instruction)| match instruction {
                (Instruction::Apply(op, arguments), dtype) if arguments.contains(&self.result_index) => {
                    Some((index, *op, &arguments[..], *dtype))
                }
                _ => None,
            });
        let (index, op, arguments, dtype) = consumers.next()?;
        (dtype == DType::F32 && consumers.next().is_none()).then_some((index, op, arguments))
    }

    /// Consumes a cast from int32 to float32, and returns whether there was one.
    fn consume_cast(&mut self) -> bool {
        let Some((index, ScalarOp::Cast, _)) = self.find_only_consumer() else { return false };
        self.result_index = index;
        true
    }

    /// Consumes `expected_op`, if `match_operand` accepts its other operand.
    fn consume_binary<T>(
        &mut self,
        expected_op: Binary,
        match_operand: impl Fn(&(Instruction, DType)) -> Option<T>,
    ) -> Option<T> {
        let (index, op, arguments) = self.find_only_consumer()?;
        let other_index = arguments.iter().find(|&&argument| argument != self.result_index)?;
        let operand =
            match_operand(&self.program.instructions[*other_index]).filter(|_| op == ScalarOp::Binary(expected_op))?;
        self.result_index = index;
        Some(operand)
    }

    /// Returns the unconsumed instructions as a program whose operand 0 is the result of the prefix.
    fn get_remainder(&self) -> Option<Program> {
        let mut instructions = self.program.instructions.clone();
        instructions[self.result_index].0 = Instruction::Input(0);
        let mut is_live = vec![false; instructions.len()];
        is_live[instructions.len() - 1] = true;
        for (index, (instruction, _)) in instructions.iter().enumerate().rev() {
            if is_live[index]
                && let Instruction::Apply(_, arguments) = instruction
            {
                arguments.iter().for_each(|&argument| is_live[argument] = true);
            }
        }
        for (instruction, _) in &mut instructions {
            if let Instruction::Apply(_, arguments) = instruction {
                for argument in arguments {
                    *argument = is_live[..*argument].iter().filter(|&&is_live| is_live).count();
                }
            }
        }
        let live_instructions: Vec<_> = instructions
            .into_iter()
            .zip(is_live)
            .filter_map(|(instruction, is_live)| is_live.then_some(instruction))
            .collect();
        (live_instructions.len() > 1).then_some(Program { instructions: live_instructions })
    }
}
