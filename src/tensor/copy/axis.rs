//! The axes of a strided copy.

/// Byte offsets into the source and the target.
#[derive(Clone, Copy)]
pub struct Offsets {
    pub source: usize,
    pub target: usize,
}

/// One axis of a copy. The strides count bytes.
#[derive(Clone, Copy)]
pub struct Axis {
    pub size: usize,
    pub source_stride: isize,
    pub target_stride: usize,
}

impl Axis {
    pub const UNIT: Axis = Axis { size: 1, source_stride: 0, target_stride: 0 };

    /// Returns the offsets that are `count` elements along this axis from `start`.
    #[inline(always)]
    pub fn advance(self, start: Offsets, count: usize) -> Offsets {
        Offsets {
            source: start.source.wrapping_add_signed(self.source_stride.wrapping_mul(count as isize)),
            target: start.target + self.target_stride * count,
        }
    }
}

/// Calls `visit` with the offsets of every index into `axes`. The first axis varies fastest.
pub fn for_each_offset(axes: &[Axis], start: Offsets, visit: &mut dyn FnMut(Offsets)) {
    match axes.split_last() {
        None => visit(start),
        Some((outer, inner)) => {
            (0..outer.size).for_each(|index| for_each_offset(inner, outer.advance(start, index), visit))
        }
    }
}
