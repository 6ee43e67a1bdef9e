//! The kernels of a strided copy. Each processes the plane of the two innermost axes.
#![allow(unsafe_code)]

use bytemuck::Pod;
use wide::u8x16;

use super::axis::{Axis, Offsets, for_each_offset};
use crate::tensor::shuffle::Shuffle;
use crate::tensor::simd::{create_array, interleave};

/// The source and the target, accessed without bounds checks.
pub struct Buffers<'a> {
    pub source: &'a [u8],
    pub target: &'a mut [u8],
}

impl Buffers<'_> {
    /// # Safety
    /// `offset..offset + size_of::<T>()` must be inside the source.
    #[inline(always)]
    unsafe fn read<T: Pod>(&self, offset: usize) -> T {
        debug_assert!(offset + size_of::<T>() <= self.source.len());
        // SAFETY: the caller guarantees the bounds, and any bytes are a valid `T`.
        unsafe { self.source.as_ptr().add(offset).cast::<T>().read_unaligned() }
    }

    /// # Safety
    /// `offset..offset + size_of::<T>()` must be inside the target.
    #[inline(always)]
    unsafe fn write<T: Pod>(&mut self, offset: usize, value: T) {
        debug_assert!(offset + size_of::<T>() <= self.target.len());
        // SAFETY: the caller guarantees the bounds, and `T` has no uninitialized bytes.
        unsafe { self.target.as_mut_ptr().add(offset).cast::<T>().write_unaligned(value) }
    }
}

/// Copies a plane of `rows` by `columns` for each index into `outer_axes`. `columns` has the smallest target stride.
///
/// The kernels rely on `copy_strided` having checked that every element is inside `buffers`.
pub struct PlaneCopy<'a> {
    pub buffers: Buffers<'a>,
    pub rows: Axis,
    pub columns: Axis,
    pub outer_axes: &'a [Axis],
    pub origin: Offsets,
}

impl PlaneCopy<'_> {
    /// Each call gets a copy of the closure `copy_plane`, so that its captures can stay in registers.
    fn for_each_plane(self, copy_plane: impl FnOnce(Buffers, Offsets) + Copy) {
        let Buffers { source, target } = self.buffers;
        for_each_offset(self.outer_axes, self.origin, &mut |origin| {
            let local_copy = copy_plane;
            local_copy(Buffers { source, target }, origin);
        });
    }

    /// Selects and runs a kernel for elements of `SIZE` bytes, of which a vector holds `LANES`.
    pub fn run<const SIZE: usize, const LANES: usize>(self) {
        let PlaneCopy { rows, columns, .. } = self;
        let is_transpose = columns.target_stride == SIZE && rows.source_stride == SIZE as isize;
        let is_deinterleave =
            is_transpose && columns.source_stride == (rows.size * SIZE) as isize && columns.size >= 64;
        let is_interleave = is_transpose && rows.target_stride == columns.size * SIZE && rows.size >= 64;
        match (is_deinterleave.then_some(rows.size), is_interleave.then_some(columns.size)) {
            (Some(2), _) if LANES > 2 => self.deinterleave_channels::<SIZE, 2>(),
            (Some(3), _) if LANES > 3 => self.deinterleave_channels::<SIZE, 3>(),
            (Some(4), _) if LANES > 4 => self.deinterleave_channels::<SIZE, 4>(),
            (_, Some(2)) if LANES > 2 => self.interleave_channels::<SIZE, 2>(),
            (_, Some(3)) if LANES > 3 => self.interleave_channels::<SIZE, 3>(),
            (_, Some(4)) if LANES > 4 => self.interleave_channels::<SIZE, 4>(),
            _ if is_transpose && rows.size.min(columns.size) >= LANES => self.transpose_tiles::<SIZE, LANES>(),
            _ if columns.source_stride == 0 && columns.target_stride == SIZE => self.broadcast_rows::<SIZE>(),
            _ => self.copy_elements::<[u8; SIZE]>(),
        }
    }

    /// `T` must have the size of an element.
    pub fn copy_elements<T: Pod>(self) {
        let PlaneCopy { rows, columns, .. } = self;
        self.for_each_plane(move |mut buffers, origin| {
            for row in 0..rows.size {
                let row_start = rows.advance(origin, row);
                for column in 0..columns.size {
                    let offsets = columns.advance(row_start, column);
                    // SAFETY: these are the offsets of an element.
                    unsafe { buffers.write(offsets.target, buffers.read::<T>(offsets.source)) };
                }
            }
        });
    }

    /// Copies elements of any `element_size`.
    pub fn copy_byte_spans(self, element_size: usize) {
        let PlaneCopy { rows, columns, .. } = self;
        self.for_each_plane(move |Buffers { source, target }, origin| {
            for row in 0..rows.size {
                for column in 0..columns.size {
                    let offsets = columns.advance(rows.advance(origin, row), column);
                    target[offsets.target..][..element_size].copy_from_slice(&source[offsets.source..][..element_size]);
                }
            }
        });
    }

    /// Fills each row with one source element.
    fn broadcast_rows<const SIZE: usize>(self) {
        let PlaneCopy { rows, columns, .. } = self;
        self.for_each_plane(move |Buffers { source, target }, origin| {
            for row in 0..rows.size {
                let offsets = rows.advance(origin, row);
                let element = source[offsets.source..].as_chunks::<SIZE>().0[0];
                target[offsets.target..].as_chunks_mut().0[..columns.size].fill(element);
            }
        });
    }

    /// Transposes square tiles of `LANES`, in blocks that fit the cache. The last tile of an axis overlaps the previous.
    fn transpose_tiles<const SIZE: usize, const LANES: usize>(self) {
        const BLOCK_WIDTH: usize = 128;
        let PlaneCopy { rows, columns, .. } = self;
        self.for_each_plane(move |mut buffers, origin| {
            for first_column in (0..columns.size).step_by(BLOCK_WIDTH) {
                let tile_count = (columns.size - first_column).min(BLOCK_WIDTH).div_ceil(LANES);
                for row in (0..rows.size).step_by(LANES) {
                    let row_start = rows.advance(origin, row.min(rows.size - LANES));
                    for tile_index in 0..tile_count {
                        let tile_start =
                            columns.advance(row_start, (first_column + tile_index * LANES).min(columns.size - LANES));
                        // SAFETY: the tile is inside the plane. Its columns are contiguous in the source, and its rows
                        // are contiguous in the target.
                        unsafe {
                            let tile = create_array(|lane| buffers.read(columns.advance(tile_start, lane).source));
                            for (lane, vector) in transpose_tile::<SIZE, LANES>(tile).into_iter().enumerate() {
                                buffers.write(tile_start.target + lane * rows.target_stride, vector);
                            }
                        }
                    }
                }
            }
        });
    }

    /// Converts pixels of `N` channels to `N` planes.
    fn deinterleave_channels<const SIZE: usize, const N: usize>(self) {
        let PlaneCopy { rows: channels, columns: pixels, .. } = self;
        let shuffle = Shuffle::<N>::deinterleave(SIZE);
        self.for_each_plane(move |mut buffers, origin| {
            for group in 0..pixels.size.div_ceil(16 / SIZE) {
                let start = pixels.advance(origin, (group * (16 / SIZE)).min(pixels.size - 16 / SIZE));
                // SAFETY: the group's pixels are inside the plane. They are contiguous in the source, and each of their
                // channels is contiguous in the target.
                unsafe {
                    let interleaved = create_array(|index| buffers.read(start.source + 16 * index));
                    for (channel, vector) in shuffle.apply::<u8x16>(interleaved).into_iter().enumerate() {
                        buffers.write(start.target + channel * channels.target_stride, vector);
                    }
                }
            }
        });
    }

    /// Converts `N` planes to pixels of `N` channels.
    fn interleave_channels<const SIZE: usize, const N: usize>(self) {
        let PlaneCopy { rows: pixels, columns: channels, .. } = self;
        let shuffle = Shuffle::<N>::interleave(SIZE);
        self.for_each_plane(move |mut buffers, origin| {
            for group in 0..pixels.size.div_ceil(16 / SIZE) {
                let start = pixels.advance(origin, (group * (16 / SIZE)).min(pixels.size - 16 / SIZE));
                // SAFETY: as in `deinterleave_channels`, with the source and the target swapped.
                unsafe {
                    let planar = create_array(|channel| buffers.read(channels.advance(start, channel).source));
                    for (index, vector) in shuffle.apply::<u8x16>(planar).into_iter().enumerate() {
                        buffers.write(start.target + 16 * index, vector);
                    }
                }
            }
        });
    }
}

/// log2(`LANES`) perfect shuffles transpose a tile. They are unrolled by hand, because the compiler keeps a loop.
#[inline(always)]
fn transpose_tile<const SIZE: usize, const LANES: usize>(tile: [u8x16; LANES]) -> [u8x16; LANES] {
    let tile = apply_perfect_shuffle::<SIZE, LANES>(tile);
    let tile = if LANES >= 4 { apply_perfect_shuffle::<SIZE, LANES>(tile) } else { tile };
    let tile = if LANES >= 8 { apply_perfect_shuffle::<SIZE, LANES>(tile) } else { tile };
    if LANES >= 16 { apply_perfect_shuffle::<SIZE, LANES>(tile) } else { tile }
}

#[inline(always)]
fn apply_perfect_shuffle<const SIZE: usize, const LANES: usize>(tile: [u8x16; LANES]) -> [u8x16; LANES] {
    let mut shuffled = tile;
    for pair in 0..LANES / 2 {
        [shuffled[2 * pair], shuffled[2 * pair + 1]] = interleave::<SIZE, _>(tile[pair], tile[pair + LANES / 2]);
    }
    shuffled
}
