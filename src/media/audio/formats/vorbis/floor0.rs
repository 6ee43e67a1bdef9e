//! Floor type 0: a spectral envelope in line spectral pairs (section 6). Current encoders do not write it.

use std::f64::consts::PI;

use super::bit_reader::{BitReader, count_significant_bits, create_header_error};
use super::codebook::{Codebook, read_vector_book};
use crate::Result;

pub struct Floor0 {
    order: usize,
    sample_rate: usize,
    bark_map_size: usize,
    amplitude_bits: u32,
    amplitude_offset: f64,
    books: Vec<usize>,
    /// The Bark index of each frequency, for short and for long blocks. Each is computed on first use.
    bark_maps: [std::cell::OnceCell<Vec<u16>>; 2],
}

fn convert_to_bark(hertz: f64) -> f64 {
    13.1 * (0.00074 * hertz).atan() + 2.24 * (1.85e-8 * hertz * hertz).atan() + 1e-4 * hertz
}

impl Floor0 {
    pub fn parse(reader: &mut BitReader, codebooks: &[Codebook]) -> Result<Self> {
        let floor = Self {
            order: reader.read_field(8)?,
            sample_rate: reader.read_field(16)?,
            bark_map_size: reader.read_field(16)?,
            amplitude_bits: reader.read_field(6)? as u32,
            amplitude_offset: reader.read_field(8)? as f64,
            books: reader.read_list(4, |reader| read_vector_book(reader, codebooks))?,
            bark_maps: Default::default(),
        };
        if [floor.order, floor.sample_rate, floor.bark_map_size].contains(&0) || floor.amplitude_bits > 32 {
            return Err(create_header_error("a floor has an order, rate or map size of 0, or over 32 amplitude bits"));
        }
        Ok(floor)
    }

    /// Writes the envelope to `curve`. Returns `None` if the channel is silent in this packet.
    pub fn read_curve(
        &self,
        reader: &mut BitReader,
        codebooks: &[Codebook],
        is_long: bool,
        curve: &mut [f32],
    ) -> Option<()> {
        let amplitude = reader.read(self.amplitude_bits).filter(|&amplitude| amplitude > 0)?;
        let gain = f64::from(amplitude) * self.amplitude_offset / ((1u64 << self.amplitude_bits) - 1) as f64;
        let book = *self.books.get(reader.read(count_significant_bits(self.books.len()))? as usize)?;
        let mut angles: Vec<f32> = Vec::new();
        while angles.len() < self.order {
            let last = angles.last().copied().unwrap_or(0.0);
            angles.extend(codebooks[book].read_vector(reader)?.iter().map(|angle| angle + last));
        }
        let cosines: Vec<f64> = angles[..self.order].iter().map(|&angle| f64::from(angle).cos()).collect();

        let bark_map = self.bark_maps[usize::from(is_long)].get_or_init(|| self.build_bark_map(curve.len()));
        let mut start = 0;
        for run in bark_map.chunk_by(PartialEq::eq) {
            let cosine = (PI * f64::from(run[0]) / self.bark_map_size as f64).cos();
            // The factors of the even coefficients, and of the odd ones.
            let mut products = match self.order % 2 {
                0 => [(1.0 + cosine) / 2.0, (1.0 - cosine) / 2.0],
                _ => [0.25, 1.0 - cosine * cosine],
            };
            for (index, coefficient) in cosines.iter().enumerate() {
                products[index % 2] *= 4.0 * (coefficient - cosine).powi(2);
            }
            let decibels = gain / (products[0] + products[1]).sqrt() - self.amplitude_offset;
            curve[start..start + run.len()].fill((0.115_129_25 * decibels).exp() as f32);
            start += run.len();
        }
        Some(())
    }

    fn build_bark_map(&self, length: usize) -> Vec<u16> {
        let nyquist = self.sample_rate as f64 / 2.0;
        let scale = self.bark_map_size as f64 / convert_to_bark(nyquist);
        let map_index = |index| (convert_to_bark(nyquist * index as f64 / length as f64) * scale) as usize;
        (0..length).map(|index| map_index(index).min(self.bark_map_size - 1) as u16).collect()
    }
}
