//! Divides the rows of a projection into groups that multiply the same columns.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::integer_kernels::TILE_ROWS;
use crate::cpu::scratch::{Scratch, scratch_size_of};
use crate::cpu::tasks::get_even_chunk_size;

/// Bounds the activations and the sums of a task, which should stay in the L2 cache.
pub const MAX_GROUP_ROWS: usize = 192;

/// The expert that each output row multiplies.
#[derive(Clone, Copy)]
pub struct ExpertRouting<'a> {
    pub ids: &'a [i32],
    /// The ID of the first expert in the matrices.
    pub first_id: i64,
    pub expert_count: usize,
}

/// Consecutive rows of the sorted order.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RowGroup {
    start: usize,
    end: usize,
    /// The index of the expert. It is the expert count for rows whose expert is not in the matrices.
    pub expert_index: usize,
}

impl RowGroup {
    pub fn get_rows(self) -> Range<usize> {
        self.start..self.end
    }
}

/// The output rows, sorted by expert. Without experts, all rows have expert 0.
#[derive(Clone, Copy)]
pub struct RowGroups<'a> {
    /// The output row at each index of the sorted order.
    pub output_rows: &'a [usize],
    pub groups: &'a [RowGroup],
}

impl<'a> RowGroups<'a> {
    fn get_max_group_count(row_count: usize, expert_count: usize) -> usize {
        row_count / MAX_GROUP_ROWS + row_count.min(expert_count + 1)
    }

    pub fn get_scratch_size(row_count: usize, routing: Option<ExpertRouting<'_>>) -> u64 {
        let expert_count = routing.map_or(1, |routing| routing.expert_count);
        scratch_size_of::<usize>(row_count as u64)
            + scratch_size_of::<usize>(expert_count as u64 + 1)
            + scratch_size_of::<RowGroup>(Self::get_max_group_count(row_count, expert_count) as u64)
    }

    /// Sorts the rows with a counting sort, which is stable.
    pub fn new(row_count: usize, routing: Option<ExpertRouting<'_>>, scratch: &mut Scratch<'a>) -> Self {
        let expert_count = routing.map_or(1, |routing| routing.expert_count);
        let get_expert_index = |row: usize| {
            let index = routing.map_or(0, |routing| i64::from(routing.ids[row]) - routing.first_id);
            usize::try_from(index).map_or(expert_count, |index| index.min(expert_count))
        };
        let output_rows = scratch.take(row_count);
        let cursors = scratch.take::<usize>(expert_count + 1);
        let groups = scratch.take(Self::get_max_group_count(row_count, expert_count));
        cursors.fill(0);
        (0..row_count).for_each(|row| cursors[get_expert_index(row)] += 1);
        let mut group_count = 0;
        let mut expert_start = 0;
        for (expert_index, cursor) in cursors.iter_mut().enumerate() {
            let expert_end = expert_start + *cursor;
            let group_rows = get_even_chunk_size(*cursor, MAX_GROUP_ROWS, TILE_ROWS);
            for start in (expert_start..expert_end).step_by(group_rows) {
                groups[group_count] = RowGroup { start, end: expert_end.min(start + group_rows), expert_index };
                group_count += 1;
            }
            *cursor = expert_start;
            expert_start = expert_end;
        }
        for row in 0..row_count {
            let cursor = &mut cursors[get_expert_index(row)];
            output_rows[*cursor] = row;
            *cursor += 1;
        }
        RowGroups { output_rows, groups: &groups[..group_count] }
    }

    /// Returns the tile that holds the sorted row `row`, or only that row if it follows the last whole tile of its group.
    pub fn find_tile(self, row: usize) -> Range<usize> {
        let group = self.groups[self.groups.partition_point(|group| group.end <= row)];
        let tile_start = row - (row - group.start) % TILE_ROWS;
        if tile_start + TILE_ROWS <= group.end { tile_start..tile_start + TILE_ROWS } else { row..row + 1 }
    }
}
