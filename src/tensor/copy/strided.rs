//! Validates a strided copy, simplifies its axes and selects its kernel.

use super::axis::{Axis, Offsets};
use super::planes::{Buffers, PlaneCopy};
use super::repack::PixelRepack;
use crate::{Result, ensure};

/// The maximum number of axes of size 2 or more. A copy with more would have over 2^64 elements.
const MAX_AXES: usize = 64;

/// Copies every element of `shape` from `source` to `target`, without allocating. All strides and offsets count bytes.
///
/// The element at index zero is at `source_offset` in `source`, and at the start of `target`. A source stride may be
/// negative (a flip) or zero (a broadcast). Nothing needs alignment, and bytes between target elements are unchanged.
///
/// # Errors
/// `InvalidArgument` if the ranks differ or an element lies outside its slice. Nothing is written in that case.
pub fn copy_strided(
    element_size: usize,
    shape: &[usize],
    source: &[u8],
    source_offset: usize,
    source_strides: &[isize],
    target: &mut [u8],
    target_strides: &[usize],
) -> Result<()> {
    ensure!(
        shape.len() == source_strides.len() && shape.len() == target_strides.len(),
        InvalidArgument,
        "a strided copy of rank {} requires as many strides, got {} for the source and {} for the target",
        shape.len(),
        source_strides.len(),
        target_strides.len()
    );
    if element_size == 0 || shape.contains(&0) {
        return Ok(());
    }
    let mut storage = [Axis::UNIT; MAX_AXES];
    let axis_count = shape.iter().filter(|&&size| size > 1).count();
    for (axis, index) in storage.iter_mut().zip((0..shape.len()).filter(|&index| shape[index] > 1)) {
        *axis = Axis { size: shape[index], source_stride: source_strides[index], target_stride: target_strides[index] };
    }
    let is_in_bounds = |axes| check_bounds(axes, element_size, source_offset, source.len(), target.len()) == Some(true);
    ensure!(
        storage.get(..axis_count).is_some_and(is_in_bounds),
        InvalidArgument,
        "a strided copy of shape {shape:?} is out of bounds for a source of {} bytes and a target of {} bytes",
        source.len(),
        target.len()
    );

    let mut axes = merge_axes(&mut storage[..axis_count]);
    // An axis that is contiguous on both sides is copied as one wide element.
    let mut size = element_size;
    if axes.first().is_some_and(|axis| axis.source_stride == size as isize && axis.target_stride == size) {
        size *= remove_axis(&mut axes, 0).size;
    }

    let origin = Offsets { source: source_offset, target: 0 };
    if let Some((repack, outer_axes)) = PixelRepack::match_axes(size, axes) {
        repack.run(source, target, outer_axes, origin);
        return Ok(());
    }
    let columns = remove_axis(&mut axes, 0);
    let contiguous_source_axis = axes.iter().position(|axis| axis.source_stride == size as isize);
    let rows = remove_axis(&mut axes, contiguous_source_axis.unwrap_or(0));
    let copy = PlaneCopy { buffers: Buffers { source, target }, rows, columns, outer_axes: axes, origin };
    match size {
        1 => copy.run::<1, 16>(),
        2 => copy.run::<2, 8>(),
        4 => copy.run::<4, 4>(),
        8 => copy.run::<8, 2>(),
        3 => copy.copy_elements::<[u8; 3]>(),
        12 => copy.copy_elements::<[u8; 12]>(),
        16 => copy.copy_elements::<wide::u8x16>(),
        _ => copy.copy_byte_spans(size),
    }
    Ok(())
}

/// Returns whether every element is inside its buffer and no target stride is zero, or `None` on overflow.
fn check_bounds(
    axes: &[Axis],
    element_size: usize,
    source_offset: usize,
    source_len: usize,
    target_len: usize,
) -> Option<bool> {
    let mut source_start = source_offset;
    let mut source_end = source_offset.checked_add(element_size)?;
    let mut target_end = element_size;
    for axis in axes {
        let source_extent = axis.source_stride.unsigned_abs().checked_mul(axis.size - 1)?;
        if axis.source_stride < 0 {
            source_start = source_start.checked_sub(source_extent)?;
        } else {
            source_end = source_end.checked_add(source_extent)?;
        }
        target_end = target_end.checked_add(axis.target_stride.checked_mul(axis.size - 1)?)?;
    }
    Some(source_end <= source_len && target_end <= target_len && axes.iter().all(|axis| axis.target_stride > 0))
}

/// Sorts `axes` by target stride, and merges the adjacent ones that are evenly spaced on both sides.
fn merge_axes(axes: &mut [Axis]) -> &mut [Axis] {
    axes.sort_unstable_by_key(|axis| axis.target_stride);
    let mut merged_count = axes.len().min(1);
    for index in 1..axes.len() {
        let outer = axes[index];
        let inner = &mut axes[merged_count - 1];
        if inner.source_stride.checked_mul(inner.size as isize) == Some(outer.source_stride)
            && inner.target_stride.checked_mul(inner.size) == Some(outer.target_stride)
        {
            inner.size *= outer.size;
        } else {
            axes[merged_count] = outer;
            merged_count += 1;
        }
    }
    &mut axes[..merged_count]
}

/// Removes and returns the axis at `index`, or returns [`Axis::UNIT`] if `axes` is empty.
fn remove_axis(axes: &mut &mut [Axis], index: usize) -> Axis {
    if let Some(prefix) = axes.get_mut(..=index) {
        prefix.rotate_right(1);
    }
    axes.split_off_first_mut().map_or(Axis::UNIT, |axis| *axis)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the strides of a random axis order with occasional padding, and the buffer length that they require.
    fn create_random_layout(random: &mut fastrand::Rng, shape: &[usize], element_size: usize) -> (Vec<usize>, usize) {
        let mut order: Vec<usize> = (0..shape.len()).collect();
        random.shuffle(&mut order);
        let mut strides = vec![0; shape.len()];
        let mut len = element_size;
        for axis in order {
            strides[axis] = len + if random.u8(..8) == 0 { random.usize(..5) } else { 0 };
            len = strides[axis] * shape[axis].max(1);
        }
        (strides, len)
    }

    #[test]
    fn matches_an_element_by_element_copy() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let size = *random.choice(&[1, 1, 2, 3, 4, 4, 8, 12, 16]).unwrap();
            let shape: Vec<usize> =
                (0..random.usize(0..4)).map(|_| *random.choice(&[0, 1, 2, 2, 3, 3, 4, 4, 17, 70]).unwrap()).collect();
            if shape.iter().product::<usize>() > 20_000 {
                continue;
            }
            let (magnitudes, source_len) = create_random_layout(&mut random, &shape, size);
            let (target_strides, target_len) = create_random_layout(&mut random, &shape, size);
            let signs: Vec<isize> = shape.iter().map(|_| *random.choice(&[1, 1, 1, 1, 1, -1, 0]).unwrap()).collect();
            let strides: Vec<isize> =
                magnitudes.iter().zip(&signs).map(|(&stride, sign)| stride as isize * sign).collect();
            let flipped_axes = (0..shape.len()).filter(|&axis| signs[axis] < 0);
            let offset = flipped_axes.map(|axis| magnitudes[axis] * shape[axis].saturating_sub(1)).sum();
            let source: Vec<u8> = (0..source_len).map(|_| random.u8(..)).collect();

            let mut expected = vec![7; target_len];
            for mut index in 0..shape.iter().product() {
                let mut source_offset = offset as isize;
                let mut target_offset = 0;
                for axis in 0..shape.len() {
                    source_offset += (index % shape[axis]) as isize * strides[axis];
                    target_offset += index % shape[axis] * target_strides[axis];
                    index /= shape[axis];
                }
                expected[target_offset..][..size].copy_from_slice(&source[source_offset as usize..][..size]);
            }
            let mut actual = vec![7; target_len];
            copy_strided(size, &shape, &source, offset, &strides, &mut actual, &target_strides).unwrap();
            assert!(actual == expected, "{size} {shape:?} {strides:?} {target_strides:?}");
        }
    }

    #[test]
    fn rejects_out_of_bounds_copies() {
        for (offset, source_stride, target_stride) in [(1, 1, 1), (2, -1, 1), (0, 1, 2), (0, isize::MAX, 1), (0, 1, 0)]
        {
            let mut target = [0; 4];
            assert!(copy_strided(1, &[4], &[1; 4], offset, &[source_stride], &mut target, &[target_stride]).is_err());
            assert_eq!(target, [0; 4]);
        }
        assert!(copy_strided(1, &[2; 65], &[1], 0, &[0; 65], &mut [0; 66], &[1; 65]).is_err());
    }
}
