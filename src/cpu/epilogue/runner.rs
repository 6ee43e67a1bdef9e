//! Applies the stages of an epilogue to regions of a kernel's output.
#![allow(unsafe_code)]

use std::ops::Range;

use wide::f32x4;

use super::inline::InlineStage;
use super::stages::Epilogue;
use crate::Result;
use crate::cpu::buffers::BufferTable;
use crate::cpu::interpreter::{Interpreter, OperandView};
use crate::cpu::scratch::{Scratch, scratch_size_of};
use crate::cpu::shared_slice::SharedSlice;
use crate::cpu::tasks::TaskRunner;
use crate::graph::plan::{Call, Operand};

/// A task of [`BoundEpilogue::run_tasks`]. It receives its index, scratch memory and an epilogue runner.
pub type EpilogueTask<'a> = dyn Fn(usize, Scratch<'_>, &mut EpilogueRunner<'_>) + Sync + 'a;

/// An epilogue with the operands of one call.
#[derive(Clone, Copy)]
pub struct BoundEpilogue<'a> {
    epilogue: &'a Epilogue,
    call: &'a Call,
    buffers: BufferTable<'a>,
}

impl Epilogue {
    pub fn bind<'a>(&'a self, call: &'a Call, buffers: BufferTable<'a>) -> BoundEpilogue<'a> {
        BoundEpilogue { epilogue: self, call, buffers }
    }
}

impl<'a> BoundEpilogue<'a> {
    /// Whether an integer kernel must convert its results to float32 before the inline stage.
    pub fn converts_to_float(self) -> bool {
        self.epilogue.converts_to_float
    }

    /// Whether any instructions remain after the inline stage.
    pub fn has_interpreted_stage(self) -> bool {
        self.epilogue.interpreted_stage.is_some()
    }

    /// The scratch bytes that [`Self::create_runner`] takes.
    pub fn scratch_size(self) -> u64 {
        self.epilogue.interpreted_stage.as_ref().map_or(0, |program| {
            program.get_scratch_size(self.call.outputs[0].numel())
                + scratch_size_of::<OperandView>(self.call.extras.len() as u64)
        })
    }

    pub fn create_runner<'r, 's: 'r>(self, scratch: &mut Scratch<'s>) -> EpilogueRunner<'r>
    where
        'a: 'r,
    {
        let BoundEpilogue { epilogue, call, buffers } = self;
        let element_count = call.outputs[0].numel();
        let column_count = call.outputs[0].shape.last().copied().unwrap_or(1);
        let get_elements = |extra: &Operand| &buffers.elements::<f32>(extra)[extra.offset..];
        let get_extra = |index: usize| get_elements(&call.extras[index]);
        let interpreted_stage = epilogue.interpreted_stage.as_ref().map(|program| {
            let views = scratch.take_filled(call.extras.len(), OperandView::NULL);
            for (view, extra) in views.iter_mut().zip(&call.extras) {
                let data = get_elements(extra).as_ptr().cast();
                *view = OperandView { data, column_stride: extra.strides[1], row_stride: extra.strides[0] };
            }
            (program.create_interpreter(element_count, scratch), &*views)
        });
        EpilogueRunner {
            inline_stage: InlineStage {
                scale: epilogue.scale.map(get_extra),
                bias: epilogue.bias.map(get_extra),
                residual: epilogue.residual.map(get_extra),
                row_stride: column_count,
                min: epilogue.min.map(f32x4::splat),
                max: epilogue.max.map(f32x4::splat),
            },
            row_count: element_count / column_count.max(1),
            column_count,
            interpreted_stage,
        }
    }

    /// Like [`TaskRunner::run`], and gives each task a runner.
    pub fn run_tasks(
        self,
        tasks: &mut TaskRunner,
        task_count: usize,
        scratch_size: u64,
        task: &EpilogueTask<'_>,
    ) -> Result<()> {
        tasks.run(task_count, scratch_size + self.scratch_size(), &|task_index, mut scratch| {
            let mut runner = self.create_runner(&mut scratch);
            task(task_index, scratch, &mut runner);
        })
    }
}

/// Applies an epilogue within one task. Rows and columns are indices into the whole output. The default does nothing.
#[derive(Default)]
pub struct EpilogueRunner<'a> {
    pub inline_stage: InlineStage<'a>,
    row_count: usize,
    column_count: usize,
    /// The interpreter, and a view of each extra that covers the whole output.
    interpreted_stage: Option<(Interpreter<'a>, &'a [OperandView])>,
}

impl EpilogueRunner<'_> {
    /// Applies the inline stage to a stored region of `output`.
    ///
    /// # Safety
    /// The caller must have exclusive access to the region.
    pub unsafe fn apply_inline(&self, output: SharedSlice<'_, f32>, rows: Range<usize>, columns: Range<usize>) {
        // SAFETY: guaranteed by the caller.
        unsafe { self.apply_inline_at(self.get_region_start(output, &rows, &columns), rows, columns) };
    }

    /// Applies the interpreted stage to a region of `output` to which the inline stage has been applied.
    ///
    /// # Safety
    /// The caller must have exclusive access to the region.
    pub unsafe fn apply_interpreted(
        &mut self,
        output: SharedSlice<'_, f32>,
        rows: Range<usize>,
        columns: Range<usize>,
    ) {
        // SAFETY: guaranteed by the caller.
        unsafe { self.apply_interpreted_at(self.get_region_start(output, &rows, &columns), rows, columns) };
    }

    /// Applies the interpreted stage to `results`, which are whole rows from `first_row` on.
    pub fn apply_interpreted_to_rows(&mut self, results: &mut [f32], first_row: usize) {
        let rows = first_row..first_row + results.len() / self.column_count;
        // SAFETY: `results` is borrowed exclusively.
        unsafe { self.apply_interpreted_at(results.as_mut_ptr(), rows, 0..self.column_count) };
    }

    /// Applies both stages to `results`, which are whole rows from `first_row` on.
    pub fn apply_to_rows(&mut self, results: &mut [f32], first_row: usize) {
        let rows = first_row..first_row + results.len() / self.column_count;
        // SAFETY: `results` is borrowed exclusively.
        unsafe { self.apply_inline_at(results.as_mut_ptr(), rows, 0..self.column_count) };
        self.apply_interpreted_to_rows(results, first_row);
    }

    /// Returns the address of a region's first result. Panics unless it is in bounds. `rows` must not be empty.
    fn get_region_start(&self, output: SharedSlice<'_, f32>, rows: &Range<usize>, columns: &Range<usize>) -> *mut f32 {
        output.get_pointer(
            rows.start * self.column_count + columns.start..(rows.end - 1) * self.column_count + columns.end,
        )
    }

    /// # Safety
    /// `start` must be the address of the region's first result, and the caller must have exclusive access to it.
    #[inline(never)]
    unsafe fn apply_inline_at(&self, start: *mut f32, rows: Range<usize>, columns: Range<usize>) {
        if self.inline_stage.is_empty() || rows.is_empty() {
            return;
        }
        self.inline_stage.check_bounds(rows.end, columns.end);
        for (row_offset, row) in rows.enumerate() {
            // SAFETY: guaranteed by the caller, and checked above for the operands.
            unsafe {
                let results = start.add(row_offset * self.column_count);
                self.inline_stage.apply_to_row(results, results, [row, columns.start, columns.len()]);
            }
        }
    }

    /// # Safety
    /// As for [`Self::apply_inline_at`].
    unsafe fn apply_interpreted_at(&mut self, start: *mut f32, rows: Range<usize>, columns: Range<usize>) {
        let Some((interpreter, extras)) = &mut self.interpreted_stage else { return };
        assert!(rows.end <= self.row_count && columns.end <= self.column_count);
        let output = OperandView { data: start.cast(), column_stride: 1, row_stride: self.column_count as isize };
        let get_operand = |operand_index: usize| match operand_index.checked_sub(1) {
            None => output,
            Some(extra_index) => extras[extra_index].offset_by(rows.start, columns.start, size_of::<f32>()),
        };
        // SAFETY: each extra covers the whole output, and operand 0 coincides with the output element for element.
        unsafe { interpreter.run(get_operand, start.cast(), self.column_count, [rows.len(), columns.len()]) };
    }
}
