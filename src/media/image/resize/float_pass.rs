//! The resize passes for `uint16` and `float32` samples, which accumulate in `f64`.

use super::filter::FilterTaps;
use crate::Result;
use crate::media::image::pixels::{Raster, RowSink, Sample};
use crate::tensor::copy_strided;

/// The length of a row that [`sum_rows`] takes is a multiple of this many bytes.
const VECTOR_BYTES: usize = 16;

/// A streaming resize along one axis.
pub struct FloatPass {
    taps: Vec<FilterTaps>,
    input: Raster,
    received_rows: usize,
    /// The most recent input rows.
    buffer: Vec<u8>,
    direction: Direction,
}

enum Direction {
    Vertical {
        emitted_rows: usize,
        output_row: Vec<u8>,
    },
    /// Transposes one vector's worth of rows at a time, so that the vertical kernel applies.
    Horizontal {
        transposed_input: Vec<u8>,
        transposed_output: Vec<u8>,
    },
}

impl FloatPass {
    /// Returns a pass along `axis` (0 is vertical).
    pub fn new(axis: usize, taps: Vec<FilterTaps>, input: Raster) -> Self {
        let direction = if axis == 0 {
            let output_row = vec![0; input.row_bytes().next_multiple_of(VECTOR_BYTES)];
            Direction::Vertical { emitted_rows: 0, output_row }
        } else {
            let transposed_input = vec![0; input.width * input.channels * VECTOR_BYTES];
            let transposed_output = vec![0; taps.len() * input.channels * VECTOR_BYTES];
            Direction::Horizontal { transposed_input, transposed_output }
        };
        Self { taps, input, received_rows: 0, buffer: Vec::new(), direction }
    }

    /// Consumes the next input `row`, and passes each output row that it completes to `sink`.
    pub fn push_row(&mut self, row: &[u8], sink: RowSink) -> Result<()> {
        let Self { taps, input, received_rows, buffer, direction } = self;
        buffer.extend_from_slice(row);
        *received_rows += 1;
        let received_rows = *received_rows;
        match direction {
            Direction::Vertical { emitted_rows, output_row } => {
                let stride = output_row.len();
                buffer.resize(buffer.len().next_multiple_of(VECTOR_BYTES), 0);
                let first_buffered = received_rows - buffer.len() / stride;
                while let Some(taps) = taps.get(*emitted_rows)
                    && taps.end() <= received_rows
                {
                    let rows = &buffer[(taps.start - first_buffered) * stride..][..taps.weights.len() * stride];
                    sum_rows(&taps.weights, input.dtype, rows, output_row);
                    sink(&output_row[..row.len()])?;
                    *emitted_rows += 1;
                }
                let first_needed = taps.get(*emitted_rows).map_or(received_rows, |next| next.start.min(received_rows));
                // Draining only when half of the rows are obsolete amortizes the copy.
                if first_needed - first_buffered >= received_rows - first_needed {
                    buffer.drain(..(first_needed - first_buffered) * stride);
                }
            }
            Direction::Horizontal { transposed_input, transposed_output } => {
                let sample_bytes = input.dtype.byte_size();
                let row_count = buffer.len() / row.len();
                if row_count * sample_bytes < VECTOR_BYTES && received_rows < input.height {
                    return Ok(());
                }
                let shape = [row_count, row.len() / sample_bytes];
                let strides = [row.len() as isize, sample_bytes as isize];
                copy_strided(
                    sample_bytes,
                    &shape,
                    buffer,
                    0,
                    &strides,
                    transposed_input,
                    &[sample_bytes, VECTOR_BYTES],
                )?;
                let stride = input.channels * VECTOR_BYTES;
                for (taps, output) in taps.iter().zip(transposed_output.chunks_exact_mut(stride)) {
                    let columns = &transposed_input[taps.start * stride..taps.end() * stride];
                    sum_rows(&taps.weights, input.dtype, columns, output);
                }
                let shape = [row_count, transposed_output.len() / VECTOR_BYTES];
                let strides = [sample_bytes as isize, VECTOR_BYTES as isize];
                let row_bytes = shape[1] * sample_bytes;
                buffer.resize(row_count * row_bytes, 0);
                copy_strided(sample_bytes, &shape, transposed_output, 0, &strides, buffer, &[row_bytes, sample_bytes])?;
                buffer.chunks_exact(row_bytes).try_for_each(sink)?;
                buffer.clear();
            }
        }
        Ok(())
    }
}

/// Writes the weighted sum of `rows` to `output`. Each row has the length of `output`.
#[inline(never)]
fn sum_rows(weights: &[f64], dtype: Sample, rows: &[u8], output: &mut [u8]) {
    match dtype {
        Sample::Uint16 => sum_typed_rows(weights, Sample::Uint16, rows, output),
        _ => sum_typed_rows(weights, Sample::Float32, rows, output),
    }
}

#[inline(always)]
fn sum_typed_rows(weights: &[f64], dtype: Sample, rows: &[u8], output: &mut [u8]) {
    let stride = output.len();
    let lane_count = VECTOR_BYTES / dtype.byte_size();
    for (column, output) in output.as_chunks_mut::<VECTOR_BYTES>().0.iter_mut().enumerate() {
        let mut sums = [0.0; VECTOR_BYTES / 2];
        for (row, weight) in weights.iter().enumerate() {
            let samples = &rows[row * stride + column * VECTOR_BYTES..][..VECTOR_BYTES];
            (0..lane_count).for_each(|lane| sums[lane] += f64::from(dtype.load(samples, lane)) * weight);
        }
        (0..lane_count).for_each(|lane| dtype.store(output, lane, sums[lane]));
    }
}
