//! Floor type 1: a spectral envelope that is piecewise linear in decibels (section 7).

use std::sync::LazyLock;

use super::bit_reader::{BitReader, count_significant_bits, create_header_error};
use super::codebook::Codebook;
use crate::Result;

const MAX_POINTS: usize = 65;

/// The amplitude of each level. The levels divide 140 dB into equal steps.
static AMPLITUDES: LazyLock<[f32; 256]> =
    LazyLock::new(|| std::array::from_fn(|level| ((level as f64 - 255.0) * 140.0 / 256.0 * 0.115_129_25).exp() as f32));

#[derive(Clone, Copy)]
struct PartitionClass {
    point_count: usize,
    subclass_bits: u32,
    /// The codebook of the subclasses, if there are several.
    master_book: Option<usize>,
    subclass_books: [Option<u8>; 8],
}

impl PartitionClass {
    fn parse(reader: &mut BitReader, book_count: usize) -> Result<Self> {
        let point_count = reader.read_field(3)? + 1;
        let subclass_bits = reader.read_field(2)? as u32;
        let master_book =
            (subclass_bits > 0).then(|| reader.read_index(8, book_count, "codebook index")).transpose()?;
        let mut subclass_books = [None; 8];
        for book in &mut subclass_books[..1 << subclass_bits] {
            *book = (reader.read_index(8, book_count + 1, "codebook number")? as u8).checked_sub(1);
        }
        Ok(Self { point_count, subclass_bits, master_book, subclass_books })
    }
}

pub struct Floor1 {
    partitions: Vec<PartitionClass>,
    multiplier: i32,
    /// The frequency index of each point, in packet order. All are distinct.
    x_values: Vec<i32>,
    /// For each point after the first two, the earlier points that are nearest on its left and on its right.
    neighbors: Vec<[usize; 2]>,
    /// The indices of the points, from left to right.
    sorted_points: Vec<usize>,
}

impl Floor1 {
    pub fn parse(reader: &mut BitReader, book_count: usize) -> Result<Self> {
        let class_indices: Vec<_> = (0..reader.read_field(5)?).map(|_| reader.read_field(4)).collect::<Result<_>>()?;
        let class_count = class_indices.iter().max().map_or(0, |index| index + 1);
        let classes: Vec<_> =
            (0..class_count).map(|_| PartitionClass::parse(reader, book_count)).collect::<Result<_>>()?;
        let partitions: Vec<_> = class_indices.iter().map(|&index| classes[index]).collect();
        let multiplier = reader.read_field(2)? as i32 + 1;
        let x_bits = reader.read_field(4)? as u32;
        let mut x_values = vec![0, 1 << x_bits];
        let mut sorted_points = vec![0, 1];
        let mut neighbors = Vec::new();
        for point in 2..2 + partitions.iter().map(|class| class.point_count).sum::<usize>() {
            let x = reader.read_field(x_bits)? as i32;
            let (Err(rank), ..MAX_POINTS) = (sorted_points.binary_search_by_key(&x, |&point| x_values[point]), point)
            else {
                return Err(create_header_error(format_args!("expected at most {MAX_POINTS} distinct floor points")));
            };
            neighbors.push([sorted_points[rank - 1], sorted_points[rank]]);
            sorted_points.insert(rank, point);
            x_values.push(x);
        }
        Ok(Self { partitions, multiplier, x_values, neighbors, sorted_points })
    }

    /// Writes the envelope to `curve`. Returns `None` if the channel is silent in this packet.
    pub fn read_curve(&self, reader: &mut BitReader, codebooks: &[Codebook], curve: &mut [f32]) -> Option<()> {
        reader.read(1).filter(|&is_used| is_used == 1)?;
        let y_range = [256, 128, 86, 64][self.multiplier as usize - 1];
        let mut y_values = self.read_coded_values(reader, codebooks, y_range)?;
        let mut is_vertex = [false; MAX_POINTS];
        is_vertex[1] = true;
        for (point, &[left, right]) in (2..).zip(&self.neighbors) {
            let [x, left_x, right_x] = [point, left, right].map(|point| self.x_values[point]);
            let predicted = y_values[left] + (y_values[right] - y_values[left]) * (x - left_x) / (right_x - left_x);
            let coded = y_values[point];
            is_vertex[point] = coded != 0;
            is_vertex[left] |= coded != 0;
            is_vertex[right] |= coded != 0;
            let y = match coded {
                0 => predicted,
                // Small values alternate in sign. Larger ones continue on the side that has more range left.
                _ if coded < 2 * predicted.min(y_range - predicted) => predicted + ((coded >> 1) ^ -(coded & 1)),
                _ if y_range - predicted > predicted => coded,
                _ => y_range - 1 - coded,
            };
            y_values[point] = y.clamp(0, y_range - 1);
        }

        let amplitudes = &*AMPLITUDES;
        let get_vertex = |point: usize| (self.x_values[point] as usize, (y_values[point] * self.multiplier).min(255));
        let (mut x, mut level) = get_vertex(0);
        for &point in self.sorted_points[1..].iter().filter(|&&point| is_vertex[point]) {
            let (next_x, next_level) = get_vertex(point);
            let visible = x.min(curve.len())..next_x.min(curve.len());
            render_line(level, next_level, next_x - x, amplitudes, &mut curve[visible]);
            (x, level) = (next_x, next_level);
        }
        curve.get_mut(x..).unwrap_or_default().fill(amplitudes[level as usize]);
        Some(())
    }

    /// Returns the values of the two end points, and the coded prediction errors of the other points.
    fn read_coded_values(
        &self,
        reader: &mut BitReader,
        codebooks: &[Codebook],
        y_range: i32,
    ) -> Option<[i32; MAX_POINTS]> {
        let mut values = [0; MAX_POINTS];
        let mut remaining = values.iter_mut();
        for value in remaining.by_ref().take(2) {
            *value = reader.read(count_significant_bits(y_range as usize - 1))? as i32;
        }
        for class in &self.partitions {
            let mut subclasses = class.master_book.map_or(Some(0), |book| codebooks[book].read_entry(reader))?;
            for value in remaining.by_ref().take(class.point_count) {
                if let Some(book) = class.subclass_books[subclasses % (1 << class.subclass_bits)] {
                    *value = codebooks[usize::from(book)].read_entry(reader)? as i32;
                }
                subclasses >>= class.subclass_bits;
            }
        }
        Some(values)
    }
}

/// Writes the start of a line that goes from `start_level` to `end_level` in `width` steps, at most 2^15.
///
/// Each level is rounded towards `start_level`. A slope with 32 fraction bits, rounded up, is exact at these widths.
#[inline(always)]
fn render_line(start_level: i32, end_level: i32, width: usize, amplitudes: &[f32; 256], curve: &mut [f32]) {
    let slope = (u64::from(start_level.abs_diff(end_level)) << 32).div_ceil(width as u64) as i64;
    let start = i64::from(start_level) << 32;
    let (mut level, slope) = if end_level < start_level { (start | 0xFFFF_FFFF, -slope) } else { (start, slope) };
    for amplitude in curve {
        *amplitude = amplitudes[usize::from((level >> 32) as u8)];
        level += slope;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_matches_integer_division() {
        let mut random = fastrand::Rng::with_seed(2);
        let identity = std::array::from_fn(|level| level as f32);
        for round in 0..320 {
            let [start, end] = [(); 2].map(|()| random.i32(0..256));
            let width = random.usize(1..=1 << (round % 16));
            let mut curve = vec![0.0; width];
            render_line(start, end, width, &identity, &mut curve);
            let expected = (0..width as i32).map(|x| (start + (end - start) * x / width as i32) as f32);
            assert!(curve.into_iter().eq(expected), "from {start} to {end} in {width} steps");
        }
    }
}
