//! Reads and inverts the transforms of a lossless image (RFC 9649, section 3.5).

use bytemuck::cast;
use wide::{i16x8, u8x16, u16x8, u32x4};

use super::bit_reader::BitReader;
use super::entropy::{TileImage, decode_image};
use super::predictor::Predictor;
use crate::Result;
use crate::media::decode_error::create_corrupt_error;

pub enum Transform {
    Predictor(Predictor),
    Color(TileImage),
    SubtractGreen,
    ColorIndexing(Palette),
}

impl Transform {
    /// Returns the transforms in the order of the encoder, and the width of the image that remains after them.
    pub fn read_all(reader: &mut BitReader, mut width: usize, height: usize) -> Result<(Vec<Self>, usize)> {
        let mut transforms = Vec::new();
        let mut is_used = [false; 4];
        while reader.read_flag() {
            let kind = reader.read_bits(2);
            if std::mem::replace(&mut is_used[kind], true) {
                return Err(create_corrupt_error(format_args!("VP8L transform {kind} occurs twice")));
            }
            transforms.push(match kind {
                0 => Self::Predictor(Predictor::new(TileImage::read(reader, width, height)?, width)),
                1 => Self::Color(TileImage::read(reader, width, height)?),
                2 => Self::SubtractGreen,
                _ => {
                    let palette = Palette::read(reader, width)?;
                    width = palette.coded_width;
                    Self::ColorIndexing(palette)
                }
            });
        }
        Ok((transforms, width))
    }

    /// Inverts row `y` in place. `row` has the width of the final image, padded to a multiple of 8.
    pub fn invert_row(&mut self, y: usize, row: &mut [u32]) {
        match self {
            Self::Predictor(predictor) => predictor.invert_row(y, row),
            Self::Color(tiles) => invert_color_transform(tiles.get_row(y), tiles.size_bits, row),
            Self::SubtractGreen => add_green(row),
            Self::ColorIndexing(palette) => palette.expand_row(row),
        }
    }
}

/// Returns the green of each pixel in the high bytes of both of its 16-bit halves.
#[inline(always)]
fn broadcast_green(pixels: u32x4) -> u32x4 {
    let green = (pixels >> 8) << 24;
    green | (green >> 16)
}

#[inline(never)]
fn add_green(row: &mut [u32]) {
    for pixels in row.as_chunks_mut::<4>().0 {
        let green: u8x16 = cast(broadcast_green(u32x4::from_array(*pixels)) >> 8);
        *pixels = cast(cast::<_, u8x16>(*pixels) + green);
    }
}

/// Each of `tiles` holds the multipliers of red in blue, green in blue and green in red, as its red, green and blue.
#[inline(never)]
fn invert_color_transform(tiles: &[u32], size_bits: usize, row: &mut [u32]) {
    for (span, tile) in row.as_chunks_mut::<4>().0.chunks_mut(1 << (size_bits - 2)).zip(tiles) {
        let [green_to_red, green_to_blue, red_to_blue, _] = tile.to_le_bytes();
        let sign_extend = |multiplier: u8| u32::from(multiplier as i8 as u16);
        // The low half of a pixel has blue in its low byte, and the high half has red.
        let green_multipliers: i16x8 =
            cast(u32x4::splat(sign_extend(green_to_blue) | (sign_extend(green_to_red) << 16)));
        let red_multipliers: i16x8 = cast(u32x4::splat(sign_extend(red_to_blue) << 16));
        for pixels in span {
            let green = cast::<_, i16x8>(broadcast_green(u32x4::from_array(*pixels))) >> 8;
            let partial = cast::<_, u8x16>(*pixels) + cast::<_, u8x16>(compute_color_deltas(green, green_multipliers));
            let red = (cast::<_, i16x8>(partial) << 8) >> 8;
            *pixels = cast(partial + cast::<_, u8x16>(compute_color_deltas(red, red_multipliers) >> 16));
        }
    }
}

/// Returns the low byte of `colors * multipliers >> 5` in each 16-bit lane.
#[inline(always)]
fn compute_color_deltas(colors: i16x8, multipliers: i16x8) -> u32x4 {
    cast(cast::<_, u16x8>((colors * multipliers) << 3) >> 8)
}

pub struct Palette {
    /// For each value of a coded green, the `1 << packing_bits` colors that it stands for.
    expansions: Vec<u32>,
    packing_bits: usize,
    coded_width: usize,
}

impl Palette {
    fn read(reader: &mut BitReader, width: usize) -> Result<Self> {
        let color_count = 1 + reader.read_bits(8);
        let mut colors = decode_image(reader, color_count, 1)?;
        let mut sum = u8x16::ZERO;
        for color in &mut colors {
            sum += cast::<_, u8x16>([*color; 4]);
            *color = cast::<_, [u32; 4]>(sum)[0];
        }
        let packing_bits = match color_count {
            ..=2 => 3,
            3..=4 => 2,
            5..=16 => 1,
            _ => 0,
        };
        let index_bits = 8 >> packing_bits;
        let expand = |entry: usize| {
            let index = (entry >> packing_bits >> (entry % (1 << packing_bits) * index_bits)) % (1 << index_bits);
            // An index outside the palette is transparent black.
            colors.get(index).copied().unwrap_or(0)
        };
        let expansions = (0..256 << packing_bits).map(expand).collect();
        Ok(Self { expansions, packing_bits, coded_width: width.div_ceil(1 << packing_bits) })
    }

    #[inline(never)]
    fn expand_row(&self, row: &mut [u32]) {
        match self.packing_bits {
            0 => self.expand_packed::<1>(row),
            1 => self.expand_packed::<2>(row),
            2 => self.expand_packed::<4>(row),
            _ => self.expand_packed::<8>(row),
        }
    }

    /// Works from right to left, so that no coded pixel is overwritten before it is read.
    #[inline(always)]
    fn expand_packed<const N: usize>(&self, row: &mut [u32]) {
        let expansions = &self.expansions.as_chunks::<N>().0[..256];
        let row = &mut row[..self.coded_width * N];
        for index in (0..self.coded_width).rev() {
            row.as_chunks_mut().0[index] = expansions[usize::from((row[index] >> 8) as u8)];
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn color_kernels_match_scalar_formulas() {
        let mut random = fastrand::Rng::with_seed(8);
        for size_bits in 2..10 {
            let row: [u32; 520] = std::array::from_fn(|_| random.u32(..));
            let tiles: Vec<u32> = row.chunks(1 << size_bits).map(|_| random.u32(..)).collect();
            let mut with_green = row;
            add_green(&mut with_green);
            let mut with_deltas = row;
            invert_color_transform(&tiles, size_bits, &mut with_deltas);
            let compute_delta =
                |multiplier: u8, color: u8| ((i32::from(multiplier as i8) * i32::from(color as i8)) >> 5) as u8;
            for (x, pixel) in row.into_iter().enumerate() {
                let [blue, green, red, alpha] = pixel.to_le_bytes();
                assert_eq!(
                    with_green[x].to_le_bytes(),
                    [blue.wrapping_add(green), green, red.wrapping_add(green), alpha]
                );
                let [green_to_red, green_to_blue, red_to_blue, _] = tiles[x >> size_bits].to_le_bytes();
                let red = red.wrapping_add(compute_delta(green_to_red, green));
                let blue = blue
                    .wrapping_add(compute_delta(green_to_blue, green))
                    .wrapping_add(compute_delta(red_to_blue, red));
                assert_eq!(with_deltas[x].to_le_bytes(), [blue, green, red, alpha]);
            }
        }
    }
}
