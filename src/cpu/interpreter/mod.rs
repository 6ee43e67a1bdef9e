//! The interpreter of fused elementwise programs, shared by the elementwise kernel and by epilogues.

mod fusion;
mod program;
mod routines;

pub use fusion::get_non_nan_literal;
pub use program::{CompiledProgram, Interpreter, OperandView};
