//! Tests the kernels of each processor type. Native builds emulate their instructions.

use fastrand::Rng;

use super::integer_kernels::TILE_ROWS;
use super::integer_panels::{ByteDot, LhsRows};
use super::matrix::{Matrix, MatrixBuffers, MatrixLayout, pack_matrix};
use super::repack::IntegerFormat;
use super::scales::StreamFloats;
use crate::cpu::scratch::ScratchBuffer;
use crate::cpu::tests::{create_encoded_rows, decode_rows, list_formats};
use crate::tensor::{AlignedBytes, DType};

const COLUMN_COUNT: usize = 24;
/// One tile, and then its first row again, which the row kernel multiplies.
const ROW_COUNT: usize = TILE_ROWS + 1;

fn multiply(layout: MatrixLayout, rows: &[u8], byte_dot: ByteDot, lhs: &[f32]) -> Vec<[f32; 32]> {
    let mut data = AlignedBytes::from_slice(rows).unwrap();
    assert!(pack_matrix(layout, &mut data).unwrap());
    let matrix = Matrix::new(layout, &data, true, Some(byte_dot));
    let format = matrix.get_activation_format().unwrap();
    let row_words = format.get_row_words(layout.k);
    let mut words = vec![0; ROW_COUNT * row_words];
    lhs.chunks(layout.k).enumerate().for_each(|(lane, row)| format.quantize_row(row, &mut words, lane, TILE_ROWS));
    format.quantize_row(&lhs[..layout.k], &mut words[TILE_ROWS * row_words..], 0, 1);
    let mut scratch = ScratchBuffer::default();
    let mut buffers = MatrixBuffers::new(&mut scratch.reserve(MatrixBuffers::get_scratch_size()).unwrap());
    let mut totals = [StreamFloats::default(); ROW_COUNT];
    matrix.multiply_panels(&[0, 1, 2], LhsRows { words: &words, row_words }, &mut buffers, &mut totals);
    totals.map(bytemuck::cast).to_vec()
}

#[test]
fn every_instruction_set_is_exact_for_extreme_quants() {
    let mut random = Rng::with_seed(1);
    for format in list_formats().filter(|&format| IntegerFormat::new(format).is_some()) {
        let layout = MatrixLayout { format, k: 1280, column_count: COLUMN_COUNT };
        // Each byte of the first 4 columns selects the smallest or the largest quants.
        let fills = [0x00, 0xff, 0x7f, 0x80];
        let rows: Vec<u8> = (0..COLUMN_COUNT)
            .flat_map(|column| {
                let fill = fills.get(column).copied();
                create_encoded_rows(layout.format, 1, layout.k, &mut || fill.unwrap_or_else(|| random.u8(..)))
            })
            .collect();
        let weights = decode_rows(layout.format, &rows, layout.k);
        // Each block of 16 has a magnitude of 127, so rounding to int8 is exact.
        let lhs: Vec<f32> = (0..TILE_ROWS * layout.k)
            .map(|index| match index / layout.k {
                1 => -127.0,
                row if row == 2 || index % 16 == 5 => 127.0,
                _ => random.i8(-127..).into(),
            })
            .collect();
        for byte_dot in [ByteDot::Unavailable, ByteDot::Pairs, ByteDot::Quads(DType::I8)] {
            let case = (format, byte_dot);
            let actual = multiply(layout, &rows, byte_dot, &lhs);
            assert_eq!(
                actual[0][..COLUMN_COUNT],
                actual[TILE_ROWS][..COLUMN_COUNT],
                "the tile and row kernels differ for {case:?}"
            );
            for (row, actual) in lhs.chunks(layout.k).zip(actual) {
                for (column, actual) in weights.chunks(layout.k).zip(actual) {
                    let products = || row.iter().zip(column).map(|(&x, &weight)| f64::from(x) * f64::from(weight));
                    let expected: f64 = products().sum();
                    let tolerance = 3e-5 * products().map(f64::abs).sum::<f64>() + 1e-3;
                    assert!(
                        (f64::from(actual) - expected).abs() <= tolerance,
                        "{case:?}: expected {expected}, got {actual}"
                    );
                }
            }
        }
    }
}
