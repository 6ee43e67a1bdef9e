//! Strided copies that only rearrange bytes within and between adjacent pixels.

use std::array::from_fn;

use wide::u8x16;

use super::axis::{Axis, Offsets, for_each_offset};

const MAX_PIXEL_SIZE: usize = 8;

/// Copies a long row of small pixels that are contiguous in the target, several pixels per shuffle. Examples are
/// dropping alpha, swapping red and blue, repeating gray, and taking every second element.
pub struct PixelRepack {
    pixels: Axis,
    /// For each byte of a target pixel, its offset from the lowest byte of the source pixel.
    source_byte_offsets: [usize; MAX_PIXEL_SIZE],
    /// The offset of a source pixel's first channel from its lowest byte. It is nonzero if the channels are flipped.
    first_channel_offset: usize,
    pixels_per_vector: usize,
}

impl PixelRepack {
    /// If the first one or two of `axes` form such a row, returns its kernel and the remaining axes.
    pub fn match_axes(element_size: usize, axes: &[Axis]) -> Option<(Self, &[Axis])> {
        let (channels, pixels, outer_axes) = match *axes {
            [channels @ Axis { size: ..=4, .. }, pixels, ref outer_axes @ ..]
                if channels.target_stride == element_size =>
            {
                (channels, pixels, outer_axes)
            }
            // If an outer axis is contiguous in the source, the copy is a transpose.
            [pixels, ref outer_axes @ ..]
                if outer_axes.iter().all(|axis| axis.source_stride != element_size as isize) =>
            {
                (Axis::UNIT, pixels, outer_axes)
            }
            _ => return None,
        };
        let channel_extent = channels.source_stride.unsigned_abs() * (channels.size - 1);
        let is_target_contiguous = pixels.target_stride == element_size * channels.size;
        if !is_target_contiguous
            || pixels.target_stride > MAX_PIXEL_SIZE
            || pixels.size < 64
            || pixels.source_stride <= 0
            || (channel_extent + element_size).saturating_add_signed(pixels.source_stride) > 16
        {
            return None;
        }
        let first_channel_offset = if channels.source_stride < 0 { channel_extent } else { 0 };
        let first_channel = Offsets { source: first_channel_offset, target: 0 };
        let mut source_byte_offsets = [0; MAX_PIXEL_SIZE];
        for (byte, offset) in source_byte_offsets[..pixels.target_stride].iter_mut().enumerate() {
            *offset = channels.advance(first_channel, byte / element_size).source + byte % element_size;
        }
        let source_pixels_per_vector = 1 + (16 - channel_extent - element_size) / pixels.source_stride as usize;
        let pixels_per_vector = source_pixels_per_vector.min(16 / pixels.target_stride);
        Some((Self { pixels, source_byte_offsets, first_channel_offset, pixels_per_vector }, outer_axes))
    }

    pub fn run(&self, source: &[u8], target: &mut [u8], outer_axes: &[Axis], origin: Offsets) {
        let Axis { size: pixel_count, source_stride, target_stride } = self.pixels;
        let source_stride = source_stride as usize;
        let get_source_index =
            |byte: usize| byte / target_stride * source_stride + self.source_byte_offsets[byte % target_stride];
        let indices = bytemuck::cast::<[u8; 16], _>(from_fn(|byte| get_source_index(byte).min(0x80) as u8));
        for_each_offset(outer_axes, origin, &mut |row_start| {
            let source = &source[row_start.source - self.first_channel_offset..];
            let target = &mut target[row_start.target..][..pixel_count * target_stride];
            let source_step = self.pixels_per_vector * source_stride;
            let target_step = self.pixels_per_vector * target_stride;
            #[allow(clippy::redundant_locals, reason = "a local copy stays in a register")]
            let indices = indices;
            let mut source_offset = 0;
            let mut target_offset = 0;
            // The excess bytes of each vector are overwritten by the next.
            while let Some(input) = source.get(source_offset..source_offset + 16)
                && let Some(output) = target.get_mut(target_offset..target_offset + 16)
            {
                let shuffled = bytemuck::pod_read_unaligned::<u8x16>(input).shuffle_zeroing(indices);
                output.copy_from_slice(bytemuck::bytes_of(&shuffled));
                source_offset += source_step;
                target_offset += target_step;
            }
            for (byte, output) in target.iter_mut().enumerate().skip(target_offset) {
                *output = source[get_source_index(byte)];
            }
        });
    }
}
