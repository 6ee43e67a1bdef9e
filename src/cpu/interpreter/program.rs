//! Compiles an elementwise program, and runs it one instruction at a time over chunks that fit the L1 cache.
#![allow(unsafe_code)]

use super::fusion::{self, Fusion, get_non_nan_literal};
use super::routines::{self, ComputeFn, LoadFn};
use crate::cpu::scratch::{NoPadding, Scratch, scratch_size_of};
use crate::graph::{Instruction, Program};
use crate::tensor::DType;

/// The maximum number of elements in a register.
const MAX_CHUNK_LEN: usize = 256;

enum CompiledInstruction {
    Input {
        operand_index: usize,
        element_size: usize,
        lane_size: usize,
        load: LoadFn,
        /// Whether contiguous elements can be read in place, without conversion.
        is_lane_type: bool,
    },
    Literal {
        bytes: [u8; 8],
        load: LoadFn,
    },
    Compute {
        compute: ComputeFn,
        /// Indices of earlier compiled instructions.
        arguments: [usize; 3],
    },
}

/// A program with a routine selected for each instruction. Instruction `i` writes register `i`.
pub struct CompiledProgram {
    instructions: Vec<CompiledInstruction>,
    result_size: usize,
    /// The size in bytes of the widest lane type.
    max_lane_size: usize,
}

impl CompiledProgram {
    pub fn new(program: &Program) -> CompiledProgram {
        /// Appends `routine`, applied to the result of the last instruction.
        fn append_unary(instructions: &mut Vec<CompiledInstruction>, routine: Option<ComputeFn>) {
            let arguments = [instructions.len() - 1; 3];
            instructions.extend(routine.map(|compute| CompiledInstruction::Compute { compute, arguments }));
        }
        let mut instructions = Vec::new();
        // For each source instruction, the register that holds its result.
        let mut registers: Vec<usize> = Vec::new();
        for ((instruction, dtype), fusion) in program.instructions.iter().zip(fusion::fuse_instructions(program)) {
            let load = routines::get_load_routine(*dtype);
            match (instruction, fusion) {
                (_, Fusion::Absorbed) => {}
                (_, Fusion::Root(compute, arguments)) => {
                    let arguments = arguments.map(|argument| registers[argument]);
                    instructions.push(CompiledInstruction::Compute { compute, arguments });
                }
                (&Instruction::Input(operand_index), _) => instructions.push(CompiledInstruction::Input {
                    operand_index,
                    element_size: dtype.bits() / 8,
                    lane_size: routines::get_lane_size(*dtype),
                    load,
                    is_lane_type: routines::get_store_routine(*dtype).is_none(),
                }),
                (Instruction::Literal(bytes), _) => {
                    instructions.push(CompiledInstruction::Literal { bytes: *bytes, load })
                }
                (Instruction::Apply(op, arguments), _) => {
                    let last_argument = &program.instructions[arguments[arguments.len() - 1]];
                    let has_literal_bound = get_non_nan_literal(last_argument).is_some();
                    let compute = routines::get_compute_routine(*op, last_argument.1, *dtype, has_literal_bound);
                    let arguments = std::array::from_fn(|index| registers[arguments[index.min(arguments.len() - 1)]]);
                    instructions.push(CompiledInstruction::Compute { compute, arguments });
                    // The store routine already narrows the final result.
                    let is_final = registers.len() + 1 == program.instructions.len() && *dtype != DType::Bool;
                    append_unary(&mut instructions, routines::get_narrow_routine(*op, *dtype).filter(|_| !is_final));
                }
            }
            registers.push(instructions.len() - 1);
        }
        let result_dtype = program.instructions.last().expect("a program has at least one instruction").1;
        append_unary(&mut instructions, routines::get_store_routine(result_dtype));
        let max_lane_size =
            program.instructions.iter().map(|(_, dtype)| routines::get_lane_size(*dtype)).max().unwrap_or(4);
        CompiledProgram { instructions, result_size: result_dtype.bits() / 8, max_lane_size }
    }

    /// The size in bytes of one result element.
    pub fn result_size(&self) -> usize {
        self.result_size
    }

    /// Returns the scratch bytes that [`Self::create_interpreter`] takes for the same `element_count`.
    pub fn get_scratch_size(&self, element_count: usize) -> u64 {
        let register_count = self.instructions.len() as u64;
        let register_size = (get_chunk_len(element_count) * self.max_lane_size) as u64;
        scratch_size_of::<u8>(register_count * register_size) + scratch_size_of::<RegisterState>(register_count)
    }

    /// `element_count` is the size of the step's output. It only limits the size of the registers.
    pub fn create_interpreter<'a, 's: 'a>(
        &'a self,
        element_count: usize,
        scratch: &mut Scratch<'s>,
    ) -> Interpreter<'a> {
        let chunk_len = get_chunk_len(element_count);
        let register_size = chunk_len * self.max_lane_size;
        let registers = scratch.take::<u8>(self.instructions.len() * register_size);
        for (instruction, register) in self.instructions.iter().zip(registers.chunks_mut(register_size)) {
            if let CompiledInstruction::Literal { bytes, load } = instruction {
                // SAFETY: `bytes` holds one element, and the aligned register holds `chunk_len` of the widest lane type.
                unsafe { load(register.as_mut_ptr(), bytes.as_ptr(), 0, chunk_len) };
            }
        }
        let initial_state =
            RegisterState { values: std::ptr::null(), loaded_view: OperandView::NULL, loaded_shape: [0; 2] };
        Interpreter {
            program: self,
            registers,
            states: scratch.take_filled(self.instructions.len(), initial_state),
            chunk_len,
        }
    }
}

fn get_chunk_len(element_count: usize) -> usize {
    element_count.clamp(1, MAX_CHUNK_LEN).next_multiple_of(4)
}

/// A two-dimensional view of an operand. The strides count elements.
#[derive(Clone, Copy, PartialEq)]
pub struct OperandView {
    /// The address of the first element.
    pub data: *const u8,
    pub column_stride: isize,
    pub row_stride: isize,
}

impl OperandView {
    pub const NULL: OperandView = OperandView { data: std::ptr::null(), column_stride: 0, row_stride: 0 };

    /// Returns the view that starts at `row` and `column`.
    #[inline(always)]
    pub fn offset_by(self, row: usize, column: usize, element_size: usize) -> OperandView {
        let offset = row as isize * self.row_stride + column as isize * self.column_stride;
        OperandView { data: self.data.wrapping_offset(offset * element_size as isize), ..self }
    }
}

#[derive(Clone, Copy)]
struct RegisterState {
    /// The instruction's result for the current chunk: its register, or an operand that is read in place.
    values: *const u8,
    /// The current contents of an input's register, so that a broadcast operand is loaded only once.
    loaded_view: OperandView,
    loaded_shape: [usize; 2],
}

// SAFETY: every field is pointer-sized.
unsafe impl NoPadding for OperandView {}
// SAFETY: every field consists of pointer-sized values.
unsafe impl NoPadding for RegisterState {}

/// The state with which one task runs a [`CompiledProgram`].
pub struct Interpreter<'a> {
    program: &'a CompiledProgram,
    registers: &'a mut [u8],
    states: &'a mut [RegisterState],
    chunk_len: usize,
}

impl Interpreter<'_> {
    /// Computes `row_count` rows of `column_count` contiguous results. The rows of `output` are `row_stride` elements
    /// apart. `get_operand` returns the view of the operand with a given index.
    ///
    /// # Safety
    /// That region of each operand must be readable and that region of `output` writable, all aligned and of the
    /// program's types. `output` may overlap an operand only if they coincide element for element.
    pub unsafe fn run(
        &mut self,
        get_operand: impl Fn(usize) -> OperandView,
        output: *mut u8,
        row_stride: usize,
        [row_count, column_count]: [usize; 2],
    ) {
        // A chunk spans several short rows, which amortizes the interpreter's overhead.
        let rows_per_chunk = if row_stride == column_count { (self.chunk_len / column_count.max(1)).max(1) } else { 1 };
        for row in (0..row_count).step_by(rows_per_chunk) {
            for column in (0..column_count).step_by(self.chunk_len) {
                let shape = [rows_per_chunk.min(row_count - row), self.chunk_len.min(column_count - column)];
                let output = output.wrapping_add((row * row_stride + column) * self.program.result_size);
                let get_chunk = |index, element_size| get_operand(index).offset_by(row, column, element_size);
                // SAFETY: guaranteed by the caller. The chunk's results are contiguous and fit a register.
                unsafe { self.run_chunk(get_chunk, output, shape) };
            }
        }
    }

    #[inline(always)]
    unsafe fn run_chunk(
        &mut self,
        get_chunk: impl Fn(usize, usize) -> OperandView,
        output: *mut u8,
        shape: [usize; 2],
    ) {
        let CompiledProgram { instructions, max_lane_size, .. } = self.program;
        let [row_count, column_count] = shape;
        let registers = self.registers.as_mut_ptr();
        let states = &mut *self.states;
        for (index, instruction) in instructions.iter().enumerate() {
            // SAFETY: each register holds `chunk_len` of the widest lane type. `CompiledProgram::new` selected each
            // routine for the types of its arguments, and the caller guarantees the operands and `output`.
            states[index].values = unsafe {
                let register = registers.add(index * self.chunk_len * max_lane_size);
                match *instruction {
                    CompiledInstruction::Literal { .. } => register,
                    CompiledInstruction::Input { operand_index, element_size, lane_size, load, is_lane_type } => {
                        let view = get_chunk(operand_index, element_size);
                        let state = &mut states[index];
                        let has_single_stride = row_count == 1
                            || column_count == 1
                            || view.row_stride == view.column_stride * column_count as isize;
                        let stride = if column_count == 1 { view.row_stride } else { view.column_stride };
                        if is_lane_type && stride == 1 && has_single_stride {
                            view.data
                        } else if state.loaded_view == view && state.loaded_shape == shape {
                            register
                        } else {
                            state.loaded_view = view;
                            state.loaded_shape = shape;
                            if has_single_stride {
                                load(register, view.data, stride, row_count * column_count);
                            } else {
                                for row in 0..row_count {
                                    let lanes = register.add(row * column_count * lane_size);
                                    load(lanes, view.offset_by(row, 0, element_size).data, stride, column_count);
                                }
                            }
                            register
                        }
                    }
                    CompiledInstruction::Compute { compute, arguments: [a, b, c] } => {
                        let target = if index + 1 == instructions.len() { output } else { register };
                        compute(
                            target,
                            &[states[a].values, states[b].values, states[c].values],
                            row_count * column_count,
                        );
                        target
                    }
                }
            };
        }
    }
}
