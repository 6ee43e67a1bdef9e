//! Assigns buffers offsets in one allocation, reusing the space of those that are no longer live.

use std::ops::Range;

/// A best-fit allocator of offsets. It allocates no memory itself.
#[derive(Clone, Debug, Default)]
pub struct Arena {
    /// Sorted, and never adjacent.
    gaps: Vec<Range<u64>>,
    size: u64,
}

impl Arena {
    /// Offsets and sizes are multiples of a cache line, so that threads share none.
    pub const ALIGNMENT: u64 = 64;

    /// The size of the allocation that holds every range so far.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Reserves `bytes` bytes, and returns their offset.
    pub fn allocate(&mut self, bytes: u64) -> u64 {
        let bytes = bytes.next_multiple_of(Self::ALIGNMENT);
        let fitting = self.gaps.iter().enumerate().filter(|(_, gap)| gap.end - gap.start >= bytes);
        if let Some((index, gap)) = fitting.min_by_key(|(_, gap)| gap.end - gap.start) {
            let offset = gap.start;
            self.gaps[index].start += bytes;
            if self.gaps[index].is_empty() {
                self.gaps.remove(index);
            }
            return offset;
        }
        let offset = self.gaps.pop_if(|gap| gap.end == self.size).map_or(self.size, |gap| gap.start);
        self.size = offset + bytes;
        offset
    }

    /// Frees the range for which `allocate(bytes)` returned `offset`.
    pub fn release(&mut self, offset: u64, bytes: u64) {
        let mut gap = offset..offset + bytes.next_multiple_of(Self::ALIGNMENT);
        if gap.is_empty() {
            return;
        }
        let mut index = self.gaps.partition_point(|other| other.start < offset);
        if self.gaps.get(index).is_some_and(|next| next.start == gap.end) {
            gap.end = self.gaps.remove(index).end;
        }
        if index > 0 && self.gaps[index - 1].end == gap.start {
            index -= 1;
            gap.start = self.gaps.remove(index).start;
        }
        self.gaps.insert(index, gap);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn live_blocks_never_overlap_and_all_space_returns() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut arena = Arena::default();
        let mut live = Vec::<(u64, u64)>::new();
        for _ in 0..2000 {
            if live.len() > random.usize(..20) {
                let (offset, bytes) = live.swap_remove(random.usize(..live.len()));
                arena.release(offset, bytes);
            } else {
                let bytes = random.u64(1..1000);
                let offset = arena.allocate(bytes);
                assert!(offset + bytes <= arena.size());
                assert!(live.iter().all(|&(start, length)| start + length <= offset || offset + bytes <= start));
                live.push((offset, bytes));
            }
        }
        live.into_iter().for_each(|(offset, bytes)| arena.release(offset, bytes));
        assert_eq!(arena.allocate(arena.size()), 0);
    }
}
