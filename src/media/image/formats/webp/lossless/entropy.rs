//! Decodes an entropy-coded image: literals, backward references and color cache indices (RFC 9649, sections 3.6 and
//! 3.7).

use bytemuck::{cast_slice, pod_read_unaligned};
use wide::u32x4;

use super::bit_reader::{BitReader, peek_bits};
use super::prefix_code::PrefixCode;
use crate::media::decode_error::create_corrupt_error;
use crate::{Result, error};

const LITERAL_COUNT: u32 = 256;
/// The green alphabet has the literals, then the length prefixes, and then the cache indices.
const FIRST_CACHE_SYMBOL: u32 = LITERAL_COUNT + 24;
const DISTANCE_PREFIX_COUNT: usize = 40;
const MAX_CACHE_BITS: usize = 11;
const CACHE_HASH_MULTIPLIER: u32 = 0x1e35_a7bd;
/// Upper bounds of a backward reference, in pixels.
const MAX_DISTANCE: usize = 1 << 20;
const MAX_LENGTH: usize = 4096;
/// The number of pixels that a copy moves at a time. It may write that many past its end.
const COPY_PIXELS: usize = 4;
/// Once this many pixels precede the current row, the window drops those that no reference can reach.
const WINDOW_PIXELS: usize = 3 * MAX_DISTANCE;

/// The columns to the left and the rows up that each of the first 120 distance codes stands for.
#[rustfmt::skip]
static NEIGHBOR_OFFSETS: [(i8, u8); 120] = [
    (0, 1), (1, 0), (1, 1), (-1, 1), (0, 2), (2, 0), (1, 2), (-1, 2), (2, 1), (-2, 1), (2, 2), (-2, 2),
    (0, 3), (3, 0), (1, 3), (-1, 3), (3, 1), (-3, 1), (2, 3), (-2, 3), (3, 2), (-3, 2), (0, 4), (4, 0),
    (1, 4), (-1, 4), (4, 1), (-4, 1), (3, 3), (-3, 3), (2, 4), (-2, 4), (4, 2), (-4, 2), (0, 5), (3, 4),
    (-3, 4), (4, 3), (-4, 3), (5, 0), (1, 5), (-1, 5), (5, 1), (-5, 1), (2, 5), (-2, 5), (5, 2), (-5, 2),
    (4, 4), (-4, 4), (3, 5), (-3, 5), (5, 3), (-5, 3), (0, 6), (6, 0), (1, 6), (-1, 6), (6, 1), (-6, 1),
    (2, 6), (-2, 6), (6, 2), (-6, 2), (4, 5), (-4, 5), (5, 4), (-5, 4), (3, 6), (-3, 6), (6, 3), (-6, 3),
    (0, 7), (7, 0), (1, 7), (-1, 7), (5, 5), (-5, 5), (7, 1), (-7, 1), (4, 6), (-4, 6), (6, 4), (-6, 4),
    (2, 7), (-2, 7), (7, 2), (-7, 2), (3, 7), (-3, 7), (7, 3), (-7, 3), (5, 6), (-5, 6), (6, 5), (-6, 5),
    (8, 0), (4, 7), (-4, 7), (7, 4), (-7, 4), (8, 1), (8, 2), (6, 6), (-6, 6), (8, 3), (5, 7), (-5, 7),
    (7, 5), (-7, 5), (8, 4), (6, 7), (-6, 7), (7, 6), (-7, 6), (8, 5), (7, 7), (-7, 7), (8, 6), (8, 7),
];

/// An image with one pixel for each square tile of another image.
pub struct TileImage {
    /// The base-2 logarithm of the side of a tile, which is at least 2.
    pub size_bits: usize,
    column_count: usize,
    pixels: Vec<u32>,
}

impl TileImage {
    /// Reads the tiles of an image of `width`×`height`.
    pub fn read(reader: &mut BitReader, width: usize, height: usize) -> Result<Self> {
        let size_bits = 2 + reader.read_bits(3);
        let column_count = width.div_ceil(1 << size_bits);
        let pixels = decode_image(reader, column_count, height.div_ceil(1 << size_bits))?;
        Ok(Self { size_bits, column_count, pixels })
    }

    /// Returns the tiles that row `y` of the full image crosses.
    pub fn get_row(&self, y: usize) -> &[u32] {
        &self.pixels[(y >> self.size_bits) * self.column_count..][..self.column_count]
    }
}

/// Decodes all of a palette or tile image.
pub fn decode_image(reader: &mut BitReader, width: usize, height: usize) -> Result<Vec<u32>> {
    let mut decoder = EntropyDecoder::new(reader, width, height, false)?;
    let mut pixels = allocate_elements(width * height)?;
    for _ in 0..height {
        pixels.extend_from_slice(decoder.decode_row(reader)?);
    }
    Ok(pixels)
}

fn allocate_elements<T>(count: usize) -> Result<Vec<T>> {
    let mut elements = Vec::new();
    let byte_count = count as u64 * size_of::<T>() as u64;
    elements.try_reserve_exact(count).map_err(|_| error!(OutOfMemory, "cannot allocate {byte_count} bytes"))?;
    Ok(elements)
}

struct CodeGroup {
    /// The codes of green, red, blue, alpha and distance.
    codes: [PrefixCode; 5],
    /// Alpha in its position in a pixel, if its code has one symbol.
    constant_alpha: Option<u32>,
    /// Red and blue in their positions in a pixel, if their codes have one symbol each.
    constant_red_blue: Option<u32>,
}

impl CodeGroup {
    const EMPTY: Self = Self { codes: [const { PrefixCode::new() }; 5], constant_alpha: None, constant_red_blue: None };

    fn read(&mut self, reader: &mut BitReader, cache_size: usize) -> Result<()> {
        let alphabet_sizes = [FIRST_CACHE_SYMBOL as usize + cache_size, 256, 256, 256, DISTANCE_PREFIX_COUNT];
        for (code, &alphabet_size) in self.codes.iter_mut().zip(&alphabet_sizes) {
            code.read(reader, alphabet_size)?;
        }
        let [_, red, blue, alpha, _] = &self.codes;
        self.constant_alpha = alpha.get_only_symbol().map(|alpha| alpha << 24);
        self.constant_red_blue =
            red.get_only_symbol().zip(blue.get_only_symbol()).map(|(red, blue)| (red << 16) | blue);
        Ok(())
    }
}

/// Reads the code groups, and replaces each pixel of `tiles` with the index of its group in the result. A group that no
/// tile uses is not stored, so that memory is proportional to the image.
fn read_groups(reader: &mut BitReader, tiles: &mut [u32], cache_size: usize) -> Result<Vec<CodeGroup>> {
    let mut indices: Vec<Option<u32>> = Vec::new();
    let mut used_count = 0;
    for tile in tiles {
        let coded_index = usize::from((*tile >> 8) as u16);
        if coded_index >= indices.len() {
            indices.resize(coded_index + 1, None);
        }
        *tile = *indices[coded_index].get_or_insert(used_count);
        used_count = used_count.max(*tile + 1);
    }
    // The additional group receives the codes that are not used.
    let mut groups = allocate_elements(used_count as usize + 1)?;
    groups.resize_with(used_count as usize + 1, || CodeGroup::EMPTY);
    for index in indices {
        groups[index.unwrap_or(used_count) as usize].read(reader, cache_size)?;
    }
    Ok(groups)
}

struct ColorCache {
    colors: [u32; 1 << MAX_CACHE_BITS],
    /// The shift from a hash to an index, or 0 if the image has no cache.
    hash_shift: u32,
}

impl ColorCache {
    #[inline(always)]
    fn insert(&mut self, color: u32) {
        self.colors[(color.wrapping_mul(CACHE_HASH_MULTIPLIER) >> self.hash_shift) as usize % (1 << MAX_CACHE_BITS)] =
            color;
    }
}

pub struct EntropyDecoder {
    width: usize,
    height: usize,
    /// The index in `groups` for each tile.
    tiles: TileImage,
    groups: Vec<CodeGroup>,
    cache: Box<ColorCache>,
    /// The most recent pixels.
    window: Vec<u32>,
    /// The number of pixels in `window` that are decoded. A reference can carry it past the end of a row.
    decoded_length: usize,
    /// The index in `window` of the next row.
    row_start: usize,
    row_index: usize,
}

impl EntropyDecoder {
    /// Reads the codes of an image. Only the main image can have more than one group of them.
    pub fn new(reader: &mut BitReader, width: usize, height: usize, is_main_image: bool) -> Result<Self> {
        let mut cache = Box::new(ColorCache { colors: [0; _], hash_shift: 0 });
        let mut cache_size = 0;
        if reader.read_flag() {
            let cache_bits = reader.read_bits(4);
            if !(1..=MAX_CACHE_BITS).contains(&cache_bits) {
                return Err(create_corrupt_error(format_args!(
                    "expected 1 to {MAX_CACHE_BITS} color cache bits, got {cache_bits}"
                )));
            }
            cache_size = 1 << cache_bits;
            cache.hash_shift = 32 - cache_bits as u32;
        }
        let mut tiles = match is_main_image && reader.read_flag() {
            true => TileImage::read(reader, width, height)?,
            // No image is larger than this tile.
            false => TileImage { size_bits: 14, column_count: 1, pixels: vec![0] },
        };
        let groups = read_groups(reader, &mut tiles.pixels, cache_size)?;
        let window_length = (width * height).min(WINDOW_PIXELS + width + MAX_LENGTH) + COPY_PIXELS;
        let mut window = allocate_elements(window_length)?;
        window.resize(window_length, 0);
        Ok(Self { width, height, tiles, groups, cache, window, decoded_length: 0, row_start: 0, row_index: 0 })
    }

    pub fn decode_row(&mut self, reader: &mut BitReader) -> Result<&[u32]> {
        if self.row_start > WINDOW_PIXELS {
            let dropped_count = self.row_start - MAX_DISTANCE;
            self.window.copy_within(dropped_count..self.decoded_length, 0);
            self.row_start -= dropped_count;
            self.decoded_length -= dropped_count;
        }
        let Self { width, row_start, .. } = *self;
        let size_bits = self.tiles.size_bits;
        let tiles = self.tiles.get_row(self.row_index);
        let image_end = row_start + (self.height - self.row_index) * width;
        let mut output = PixelWriter { window: &mut self.window, cache: &mut self.cache, width, image_end };
        let mut index = self.decoded_length;
        while index < row_start + width {
            let column = (index - row_start) >> size_bits;
            let end = row_start + width.min((column + 1) << size_bits);
            let Some(next_index) = output.decode_span(reader, &self.groups[tiles[column] as usize], index, end) else {
                reader.check_position()?;
                return Err(create_corrupt_error(format_args!(
                    "a backward reference in row {} is outside the image",
                    self.row_index
                )));
            };
            index = next_index;
        }
        reader.check_position()?;
        self.decoded_length = index;
        self.row_start += width;
        self.row_index += 1;
        Ok(&self.window[row_start..row_start + width])
    }
}

struct PixelWriter<'a> {
    window: &'a mut [u32],
    cache: &'a mut ColorCache,
    width: usize,
    /// The index that the end of the image would have in `window`.
    image_end: usize,
}

impl PixelWriter<'_> {
    /// Decodes pixels from `index` to at least `end`. Returns the index after them, or `None` for an invalid reference.
    #[inline(never)]
    fn decode_span(
        &mut self,
        reader: &mut BitReader,
        group: &CodeGroup,
        mut index: usize,
        end: usize,
    ) -> Option<usize> {
        let [green_code, red_code, blue_code, alpha_code, distance_code] = &group.codes;
        let bytes = &reader.bytes[..];
        let mut position = reader.position;
        while index < end {
            let mut bits = peek_bits(bytes, position);
            let (symbol, length) = green_code.decode(bits);
            bits >>= length;
            position += length;
            let color;
            if symbol < LITERAL_COUNT {
                let red_blue = if let Some(red_blue) = group.constant_red_blue {
                    red_blue
                } else {
                    let (red, red_length) = red_code.decode(bits);
                    let (blue, blue_length) = blue_code.decode(bits >> red_length);
                    position += red_length + blue_length;
                    (red << 16) | blue
                };
                let alpha = if let Some(alpha) = group.constant_alpha {
                    alpha
                } else {
                    let (alpha, length) = alpha_code.decode(peek_bits(bytes, position));
                    position += length;
                    alpha << 24
                };
                color = alpha | red_blue | (symbol << 8);
            } else if symbol >= FIRST_CACHE_SYMBOL {
                color = self.cache.colors[(symbol - FIRST_CACHE_SYMBOL) as usize % (1 << MAX_CACHE_BITS)];
            } else {
                let (copy_length, extra_bit_count) = decode_prefixed_value(symbol - LITERAL_COUNT, bits);
                position += extra_bit_count;
                let bits = peek_bits(bytes, position);
                let (prefix, length) = distance_code.decode(bits);
                let (coded_distance, extra_bit_count) = decode_prefixed_value(prefix, bits >> length);
                position += length + extra_bit_count;
                let distance = match NEIGHBOR_OFFSETS.get(coded_distance - 1) {
                    Some(&(left, up)) => (isize::from(left) + (usize::from(up) * self.width) as isize).max(1) as usize,
                    None => coded_distance - NEIGHBOR_OFFSETS.len(),
                };
                if distance > index || index + copy_length > self.image_end {
                    reader.position = position;
                    return None;
                }
                self.copy_pixels(index, distance, copy_length);
                index += copy_length;
                continue;
            }
            self.window[index] = color;
            if self.cache.hash_shift != 0 {
                self.cache.insert(color);
            }
            index += 1;
        }
        reader.position = position;
        Some(index)
    }

    #[inline(always)]
    fn copy_pixels(&mut self, start: usize, distance: usize, length: usize) {
        let window = &mut *self.window;
        let end = start + length;
        if distance == 1 {
            let run = [window[start - 1]; COPY_PIXELS];
            for chunk in window[start..end + COPY_PIXELS - 1].as_chunks_mut().0 {
                *chunk = run;
            }
        } else if distance < COPY_PIXELS {
            for index in start..end {
                window[index] = window[index - distance];
            }
        } else {
            let mut index = start;
            while index < end {
                let source = index - distance;
                let chunk: u32x4 = pod_read_unaligned(cast_slice(&window[source..source + COPY_PIXELS]));
                window[index..index + COPY_PIXELS].copy_from_slice(chunk.as_array());
                index += COPY_PIXELS;
            }
        }
        if self.cache.hash_shift != 0 {
            // The copy repeats with a period of `distance`, so its last period determines the cache.
            for &color in &window[end - length.min(distance)..end] {
                self.cache.insert(color);
            }
        }
    }
}

/// Returns the length or distance code that `prefix` and its extra `bits` stand for, and the number of extra bits.
#[inline(always)]
fn decode_prefixed_value(prefix: u32, bits: u64) -> (usize, u64) {
    if prefix < 4 {
        return (prefix as usize + 1, 0);
    }
    let extra_bit_count = (prefix - 2) >> 1;
    let offset = (2 + (prefix & 1)) << extra_bit_count;
    ((offset + (bits as u32 & ((1 << extra_bit_count) - 1)) + 1) as usize, extra_bit_count.into())
}
