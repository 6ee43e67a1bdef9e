//! Iteration that the compiler can vectorize.

/// Each sum has this many independent accumulators.
pub const LANES: usize = 4;

/// Calls `visit(lane, values)` for each index of `slices`, with the accumulator lane of that index.
#[inline(always)]
pub fn for_each_in_lanes<const N: usize>(slices: [&[f64]; N], mut visit: impl FnMut(usize, [f64; N])) {
    let len = slices.iter().map(|slice| slice.len()).min().unwrap_or(0);
    let chunked = slices.map(|slice| slice[..len].as_chunks::<LANES>());
    for group_index in 0..len / LANES {
        let groups = chunked.map(|(groups, _)| groups[group_index]);
        for lane in 0..LANES {
            visit(lane, groups.map(|group| group[lane]));
        }
    }
    for lane in 0..len % LANES {
        visit(lane, chunked.map(|(_, remainder)| remainder[lane]));
    }
}
