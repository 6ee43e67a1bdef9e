//! Upsamples the rows of a subsampled component, with the filters and the rounding of libjpeg.

use bytemuck::{cast, cast_slice, pod_read_unaligned};
use wide::i16x8;

/// Rows are read and written in whole vectors, so each must be followed by this many bytes of padding.
pub const ROW_PADDING: usize = 48;

pub struct Upsampler {
    /// The horizontal and the vertical factor.
    factors: [usize; 2],
    /// The columns and rows of the input.
    size: [usize; 2],
    /// Whether samples are interpolated linearly, and not repeated.
    interpolates: bool,
    /// The vertically interpolated row, times 4, with one replicated sample at each end.
    blended: Vec<i16>,
    output: Vec<u8>,
}

impl Upsampler {
    pub fn new(factors: [usize; 2], size: [usize; 2], may_interpolate: bool) -> Self {
        let interpolates = may_interpolate && matches!((factors, size[0]), ([1, 2], _) | ([2, 1 | 2], 3..));
        let output = vec![0; size[0] * factors[0] + ROW_PADDING];
        Self { factors, size, interpolates, blended: vec![0; size[0] + ROW_PADDING], output }
    }

    /// Returns output row `y`. `get_row` returns an input row, which is the nearest one or a neighbor of it.
    pub fn upsample_row<'a>(&'a mut self, y: usize, get_row: &dyn Fn(usize) -> &'a [u8]) -> &'a [u8] {
        let [width, height] = self.size;
        let nearest_index = y / self.factors[1];
        let nearest = get_row(nearest_index);
        if !self.interpolates {
            if self.factors[0] == 1 {
                return nearest;
            }
            self.output.chunks_exact_mut(self.factors[0]).zip(nearest).for_each(|(run, &sample)| run.fill(sample));
            return &self.output;
        }
        let second = get_row(match (self.factors[1], y % 2) {
            (1, _) => nearest_index,
            (_, 0) => nearest_index.saturating_sub(1),
            _ => (nearest_index + 1).min(height - 1),
        });
        for ((sum, &nearest), &second) in
            self.blended[1..=width.next_multiple_of(8)].iter_mut().zip(nearest).zip(second)
        {
            *sum = 3 * i16::from(nearest) + i16::from(second);
        }
        // The rounding constants alternate to avoid bias.
        if self.factors[0] == 1 {
            let pairs = self.output.iter_mut().zip(&self.blended[1..]);
            pairs.for_each(|(sample, sum)| *sample = ((sum + 1 + (y % 2) as i16) >> 2) as u8);
        } else {
            self.blended[0] = self.blended[1];
            self.blended[width + 1] = self.blended[width];
            let roundings = if self.factors[1] == 2 { [8, 7] } else { [4, 8] };
            interpolate_columns(&self.blended, roundings, &mut self.output[..2 * width.next_multiple_of(8)]);
        }
        &self.output
    }
}

#[inline(never)]
fn interpolate_columns(blended: &[i16], roundings: [i16; 2], output: &mut [u8]) {
    let [even_rounding, odd_rounding] = roundings.map(i16x8::splat);
    for (index, samples) in output.as_chunks_mut::<16>().0.iter_mut().enumerate() {
        let neighborhood = &blended[8 * index..][..10];
        let load_sums = |start: usize| pod_read_unaligned::<i16x8>(cast_slice(&neighborhood[start..start + 8]));
        let center = load_sums(1) + load_sums(1) + load_sums(1);
        let even = (center + load_sums(0) + even_rounding) >> 4;
        let odd = (center + load_sums(2) + odd_rounding) >> 4;
        *samples = cast::<i16x8, _>(even | odd << 8);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interpolation_matches_libjpeg_formulas() {
        let mut random = fastrand::Rng::with_seed(6);
        for (width, factors) in (3..40).zip([[1, 2], [2, 1], [2, 2]].into_iter().cycle()) {
            let rows = [(); 3].map(|()| (0..width + ROW_PADDING).map(|_| random.u8(..)).collect::<Vec<_>>());
            let mut upsampler = Upsampler::new(factors, [width, 3], true);
            let find_neighbor =
                |index: usize, length: usize| (index / 2 + 2 * (index % 2)).saturating_sub(1).min(length - 1);
            for y in 0..3 * factors[1] {
                let actual = upsampler.upsample_row(y, &|index| &rows[index]);
                let blend = |x: usize| 3 * usize::from(rows[y / 2][x]) + usize::from(rows[find_neighbor(y, 3)][x]);
                for x in 0..width * factors[0] {
                    let neighbor = find_neighbor(x, width);
                    let expected = match factors {
                        [1, _] => (blend(x) + 1 + y % 2) >> 2,
                        [_, 1] => (3 * usize::from(rows[y][x / 2]) + usize::from(rows[y][neighbor]) + 1 + x % 2) >> 2,
                        _ => (3 * blend(x / 2) + blend(neighbor) + 8 - x % 2) >> 4,
                    };
                    assert_eq!(usize::from(actual[x]), expected, "{factors:?} at ({x}, {y}) of {width}");
                }
            }
        }
    }
}
