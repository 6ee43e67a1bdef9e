//! Divides the rows of an image into tasks.

use std::ops::Range;

use crate::cpu::tasks::{get_chunk, get_even_chunk_size};

/// Each task has several whole rows, or part of one long row, so its pixels are consecutive. Rows are numbered across
/// the whole batch.
#[derive(Clone, Copy)]
pub struct RowTasks {
    row_count: usize,
    width: usize,
    rows_per_task: usize,
    /// The maximum number of pixels of one row in a task.
    pub task_width: usize,
}

impl RowTasks {
    /// A task has about `pixels_per_task` pixels, and starts at a column that is a multiple of `alignment`.
    pub fn new(pixel_count: usize, width: usize, pixels_per_task: usize, alignment: usize) -> RowTasks {
        let task_width = get_even_chunk_size(width, pixels_per_task, alignment);
        let rows_per_task = (pixels_per_task / width).max(1);
        RowTasks { row_count: pixel_count / width, width, rows_per_task, task_width }
    }

    pub fn task_count(self) -> usize {
        self.row_count.div_ceil(self.rows_per_task) * self.width.div_ceil(self.task_width)
    }

    /// Returns the rows, the columns and the pixels of a task.
    pub fn get_task(self, task_index: usize) -> [Range<usize>; 3] {
        let tasks_per_row = self.width.div_ceil(self.task_width);
        let rows = get_chunk(task_index / tasks_per_row, self.rows_per_task, self.row_count);
        let columns = get_chunk(task_index % tasks_per_row, self.task_width, self.width);
        let pixels = rows.start * self.width + columns.start..(rows.end - 1) * self.width + columns.end;
        [rows, columns, pixels]
    }
}
