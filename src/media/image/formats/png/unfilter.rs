//! Reverses the filter of a row. Each pixel depends on the one before it, so a vector holds the bytes of one pixel.

use std::hint::black_box;

use bytemuck::{cast, pod_read_unaligned};
use wide::{i16x8, u8x16};

use crate::Result;
use crate::media::decode_error::create_corrupt_error;

/// Pixels are read and written as 16 bytes, so each row must be followed by this many bytes of padding.
pub const ROW_PADDING: usize = 15;

/// Writes the unfiltered row to `output`. The three rows have the same length, which includes [`ROW_PADDING`].
///
/// `pixel_bytes` is from 1 to 8, and `above` is the previous unfiltered row.
pub fn unfilter_row(filter: u8, pixel_bytes: usize, filtered: &[u8], above: &[u8], output: &mut [u8]) -> Result<()> {
    let rows = [filtered, above];
    match filter {
        0 => output.copy_from_slice(filtered),
        1 => add_predictions(pixel_bytes, rows, output, |filtered, left, _, _| add_bytes(filtered, left)),
        2 => (output.iter_mut().zip(filtered).zip(above))
            .for_each(|((output, filtered), above)| *output = filtered.wrapping_add(*above)),
        3 => add_predictions(pixel_bytes, rows, output, |filtered, left, above, _| {
            add_bytes(filtered, (left + above) >> 1)
        }),
        4 => {
            // V8 would rebuild a literal for each pixel.
            let one = black_box(i16x8::ONE);
            add_predictions(
                pixel_bytes,
                rows,
                output,
                #[inline(always)]
                move |filtered, left, above, corner| add_paeth(filtered, left, above, corner, one),
            );
        }
        _ => return Err(create_corrupt_error(format_args!("expected a PNG filter type from 0 to 4, got {filter}"))),
    }
    Ok(())
}

/// Adds modulo 256.
#[inline(always)]
fn add_bytes(lhs: i16x8, rhs: i16x8) -> i16x8 {
    cast(cast::<_, u8x16>(lhs) + cast::<_, u8x16>(rhs))
}

/// Adds the neighbor that is nearest to `left + above - corner`, in 5 dependent instructions after `left`.
///
/// Nothing saturates here. The saturating operations only keep LLVM from reordering that chain into a longer one.
#[inline(always)]
fn add_paeth(filtered: i16x8, left: i16x8, above: i16x8, corner: i16x8, one: i16x8) -> i16x8 {
    let threshold = (corner + corner).saturating_add(corner - above);
    let low = left.min(above);
    let high = left.max(above);
    let selects_low = (threshold + one).saturating_sub(left).simd_gt(high);
    let selects_high = low.simd_gt((threshold - one).saturating_sub(left));
    let subtract_corner = |value: i16x8| cast::<_, i16x8>(cast::<_, u8x16>(value) - cast::<_, u8x16>(corner));
    let corner_sum = (filtered + corner) & ((one << 8) - one);
    add_bytes(corner_sum, (selects_low & subtract_corner(low)) | (selects_high & subtract_corner(high)))
}

#[inline(always)]
fn load_pixel(bytes: &[u8]) -> i16x8 {
    i16x8::from_u8x16_low(pod_read_unaligned(&bytes[..16]))
}

/// The lanes after a pixel hold wrong values, which the store of the next pixel overwrites.
#[inline(never)]
fn add_predictions(
    pixel_bytes: usize,
    [filtered, above]: [&[u8]; 2],
    output: &mut [u8],
    add_prediction: impl Fn(i16x8, i16x8, i16x8, i16x8) -> i16x8,
) {
    let filtered = &filtered[..output.len()];
    let above = &above[..output.len()];
    // V8 would rebuild a literal for each pixel.
    let low_bytes = black_box(u8x16::from_array([0, 2, 4, 6, 8, 10, 12, 14, 0, 0, 0, 0, 0, 0, 0, 0]));
    let mut left = i16x8::ZERO;
    let mut corner = i16x8::ZERO;
    let Some(last_offset) = output.len().checked_sub(16) else { return };
    let mut offset = 0;
    while offset <= last_offset {
        let above = load_pixel(&above[offset..]);
        left = add_prediction(load_pixel(&filtered[offset..]), left, above, corner);
        output[offset..][..16].copy_from_slice(cast::<_, u8x16>(left).shuffle_zeroing(low_bytes).as_array());
        corner = above;
        offset += pixel_bytes;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn predict_naively(filter: u8, [left, above, corner]: [i16; 3]) -> i16 {
        let distance = |neighbor: &i16| (left + above - corner - neighbor).abs();
        [0, left, above, (left + above) / 2, [left, above, corner].into_iter().min_by_key(distance).unwrap()]
            [usize::from(filter)]
    }

    #[test]
    fn every_filter_matches_its_definition() {
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..400 {
            let filter = (round % 5) as u8;
            let pixel_bytes = round / 5 % 8 + 1;
            let length = pixel_bytes * random.usize(1..60);
            // A small range of values makes ties between neighbors frequent.
            let max_value = [3, 20, 255][round % 3];
            let [expected, above] =
                [(); 2].map(|()| (0..length + ROW_PADDING).map(|_| random.u8(..=max_value)).collect::<Vec<_>>());
            let filter_byte = |index: usize| {
                let get_left = |row: &[u8]| index.checked_sub(pixel_bytes).map_or(0, |index| row[index]);
                let neighbors = [get_left(&expected), above[index], get_left(&above)].map(i16::from);
                expected[index].wrapping_sub(predict_naively(filter, neighbors) as u8)
            };
            let filtered: Vec<_> = (0..expected.len()).map(filter_byte).collect();
            let mut output = vec![0; expected.len()];
            unfilter_row(filter, pixel_bytes, &filtered, &above, &mut output).unwrap();
            assert_eq!(output[..length], expected[..length], "filter {filter} with {pixel_bytes} bytes per pixel");
        }
    }
}
