//! An embedding table that is too large to load, and whose rows are read from the model's source as tokens need them.

use std::rc::Rc;

use super::network::Matrix;
use crate::Result;
use crate::graph::WeightFormat;
use crate::runtime::{Host, RangeReader};
use crate::tensor::{CastOptions, DType, cast};

/// The maximum size of the encoded rows that are kept for later steps.
const MAX_CACHE_BYTES: u64 = 16 << 20;

/// A table, and a direct-mapped cache of its encoded rows.
pub struct RowTable {
    matrix: Matrix,
    locations: Rc<[String]>,
    /// Entry `token % cache.len()` holds a token and its row, or no bytes.
    cache: Vec<(u32, Vec<u8>)>,
    /// The decoded rows of the latest [`Self::read_rows`].
    values: Vec<f32>,
}

fn decode_row(format: WeightFormat, bytes: &[u8], values: &mut [f32]) -> Result<()> {
    let count = values.len();
    match format {
        WeightFormat::Blocks(block_type) => block_type.dequantize(bytes, values),
        WeightFormat::Float(dtype) => {
            cast(dtype, bytes, DType::F32, bytemuck::cast_slice_mut(values), count, CastOptions::default())
        }
        WeightFormat::Affine(_) => unreachable!("no GGUF tensor has an affine format"),
    }
}

impl RowTable {
    /// `matrix` is stored in the files at `locations`.
    pub fn new(matrix: Matrix, locations: Rc<[String]>) -> Self {
        let entry_count = (MAX_CACHE_BYTES / matrix.slice_rows(0, 1).range.length).clamp(1, matrix.row_count);
        RowTable { matrix, locations, cache: vec![(0, Vec::new()); entry_count as usize], values: Vec::new() }
    }

    /// The number of elements in a row.
    pub fn width(&self) -> usize {
        self.matrix.column_count as usize
    }

    /// The rows of the latest [`Self::read_rows`].
    pub fn values(&self) -> &[f32] {
        &self.values
    }

    /// Decodes the row of each of `tokens`. The rows that are not cached are requested together.
    pub async fn read_rows(&mut self, host: &impl Host, tokens: &[u32]) -> Result<()> {
        let width = self.width();
        let RowTable { matrix, locations, cache, values } = self;
        let entry_count = cache.len();
        values.resize(tokens.len() * width, 0.0);
        let mut missing_tokens = Vec::new();
        let mut ranges = Vec::new();
        for (&token, row) in tokens.iter().zip(values.chunks_mut(width)) {
            let (cached_token, bytes) = &cache[token as usize % entry_count];
            if *cached_token == token && !bytes.is_empty() {
                decode_row(matrix.format, bytes, row)?;
            } else if !missing_tokens.contains(&token) {
                missing_tokens.push(token);
                ranges.push(matrix.slice_rows(token.into(), 1).range);
            }
        }
        if ranges.is_empty() {
            return Ok(());
        }
        let mut reader = host.read_ranges(locations, &ranges, true);
        for _ in 0..ranges.len() {
            let index = reader.wait_for_range().await?;
            let (token, bytes) = &mut cache[missing_tokens[index] as usize % entry_count];
            *token = missing_tokens[index];
            bytes.resize(ranges[index].length as usize, 0);
            reader.copy_range(index, bytes);
            reader.release_range(index);
            for (_, row) in tokens.iter().zip(values.chunks_mut(width)).filter(|(other, _)| *other == token) {
                decode_row(matrix.format, bytes, row)?;
            }
        }
        Ok(())
    }
}
