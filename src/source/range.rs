//! Byte ranges, and their coalescing into requests.

/// A contiguous range of bytes in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
pub struct ByteRange {
    /// The offset of the first byte.
    pub offset: u64,
    /// The number of bytes.
    pub length: u64,
}

impl ByteRange {
    /// The offset after the last byte.
    pub fn end(self) -> u64 {
        self.offset.saturating_add(self.length)
    }

    /// Returns this range, extended at its end to at least `min_length` bytes.
    pub fn with_min_length(self, min_length: u64) -> Self {
        Self { length: self.length.max(min_length), ..self }
    }

    /// Returns the part of `file` that lies in this range, which is shorter than `length` at the end of the file.
    pub fn slice_clamped(self, file: &[u8]) -> &[u8] {
        let [start, end] = [self.offset, self.end()].map(|offset| offset.min(file.len() as u64) as usize);
        &file[start..end]
    }
}

/// Partitions `ranges`, which must be sorted by offset, into groups that one request can serve. Returns the exclusive
/// end index of each group.
///
/// The ranges of a group do not overlap and are at most `max_gap` bytes apart. A group of several ranges spans at most
/// `max_span` bytes.
pub fn coalesce_ranges(ranges: impl IntoIterator<Item = ByteRange>, max_gap: u64, max_span: u64) -> Vec<u32> {
    let mut end_indices: Vec<u32> = Vec::new();
    let mut group_start = 0;
    let mut group_end = 0;
    for (end_index, range) in (1..).zip(ranges) {
        let is_near = range.offset.checked_sub(group_end).is_some_and(|gap| gap <= max_gap);
        match end_indices.last_mut() {
            Some(last) if is_near && range.end() - group_start <= max_span => *last = end_index,
            _ => {
                end_indices.push(end_index);
                group_start = range.offset;
            }
        }
        group_end = range.end();
    }
    end_indices
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_ends_at_a_gap_an_overlap_or_the_max_span() {
        let coalesce = |ranges: &[(u64, u64)], max_gap| {
            coalesce_ranges(ranges.iter().map(|&(offset, length)| ByteRange { offset, length }), max_gap, 100)
        };
        assert_eq!(coalesce(&[], 4), [0u32; 0]);
        assert_eq!(coalesce(&[(0, 10), (10, 10), (24, 6), (35, 1)], 4), [3, 4]);
        assert_eq!(coalesce(&[(0, 10), (5, 10), (15, 1)], 4), [1, 3]);
        assert_eq!(coalesce(&[(0, 60), (60, 40), (100, 500), (600, 1)], 4), [2, 3, 4]);
        assert_eq!(coalesce(&[(5 << 30, 8), ((5 << 30) + 8, 8)], 0), [2]);
    }
}
