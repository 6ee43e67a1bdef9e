//! `MatMulQuantized` and `GatherQuantized` against dequantized weights.

use fastrand::Rng;
use half::{bf16, f16};

use super::array::Array;
use super::harness::{compile_model, run_executor, run_model};
use crate::cpu::ThreadPool;
use crate::graph::{AffineFormat, EncodedMatrix, GateActivation, RmsNorm, WeightFormat};
use crate::tensor::{BlockType, DType};

/// Returns rows whose bytes come from `get_byte`, except that all floats and scales are finite and small.
pub fn create_encoded_rows(
    format: WeightFormat,
    row_count: usize,
    k: usize,
    get_byte: &mut dyn FnMut() -> u8,
) -> Vec<u8> {
    let block_type = match format {
        WeightFormat::Blocks(block_type) => block_type,
        WeightFormat::Affine(format) => {
            let mut bytes = Vec::new();
            for _ in 0..row_count * k / format.block_size {
                bytes.extend(((f32::from(get_byte()) - 99.5) / 8191.0).to_le_bytes());
                if format.has_zero_points {
                    bytes.extend((f32::from((get_byte() ^ 0x55) >> (8 - format.bits)) + 0.25).to_le_bytes());
                }
                bytes.extend((0..format.block_size * format.bits / 8).map(|_| get_byte()));
            }
            return bytes;
        }
        WeightFormat::Float(dtype) => {
            // The fifth power makes some float16 values subnormal.
            let values = (0..row_count * k).map(|_| (f32::from(get_byte() as i8) / 128.0).powi(5));
            let encode = |value: f32| match dtype {
                DType::F16 => f16::from_f32(value).to_le_bytes().to_vec(),
                DType::BF16 => bf16::from_f32(value).to_le_bytes().to_vec(),
                _ => value.to_le_bytes().to_vec(),
            };
            return values.flat_map(encode).collect();
        }
    };
    let mut bytes: Vec<u8> =
        (0..row_count * k / block_type.elements() * block_type.bytes()).map(|_| get_byte()).collect();
    for block in bytes.chunks_mut(block_type.bytes()) {
        use BlockType::*;
        let half_offsets: &[usize] = match block_type {
            Q4_1 | Q5_1 | Q4K | Q5K => &[0, 2],
            Q2K => &[80, 82],
            Q3K | Q6K | Tq1_0 | Tq2_0 | Iq1M => &[block.len() - 2],
            Mxfp4 | Nvfp4 | Q8K => &[],
            _ => &[0],
        };
        // An exponent field from 0 to 3 includes subnormals. The scales of one block in two are 256 times larger.
        half_offsets.iter().for_each(|offset| block[offset + 1] &= 0xaf);
        match block_type {
            Mxfp4 => block[0] = 116 + block[0] % 8,
            Q8K => block[3] = 0x3b,
            _ => {}
        }
    }
    bytes
}

/// Dequantizes whole rows of `k` elements.
pub fn decode_rows(format: WeightFormat, bytes: &[u8], k: usize) -> Vec<f32> {
    let mut values = vec![0.0; bytes.len() / format.get_row_bytes(k as u64).unwrap() as usize * k];
    let halves = bytes.as_chunks::<2>().0.iter();
    match format {
        WeightFormat::Blocks(block_type) => block_type.dequantize(bytes, &mut values).unwrap(),
        WeightFormat::Affine(format) => {
            let decode_block = |block: &[u8]| -> Vec<f32> {
                let read_float = |offset: usize| bytemuck::pod_read_unaligned::<f32>(&block[offset..offset + 4]);
                let zero_point =
                    if format.has_zero_points { read_float(4) } else { 2_f32.powi(format.bits as i32 - 1) };
                let split_byte = |&byte: &u8| if format.bits == 4 { vec![byte % 16, byte / 16] } else { vec![byte] };
                let quants = block[format.header_bytes()..].iter().flat_map(split_byte);
                quants.map(|quant| (f32::from(quant) - zero_point) * read_float(0)).collect()
            };
            values = bytes.chunks(format.block_bytes()).flat_map(decode_block).collect();
        }
        WeightFormat::Float(DType::F16) => values = halves.map(|&half| f16::from_le_bytes(half).into()).collect(),
        WeightFormat::Float(DType::BF16) => values = halves.map(|&half| bf16::from_le_bytes(half).into()).collect(),
        WeightFormat::Float(_) => values = bytes.chunks(4).map(bytemuck::pod_read_unaligned).collect(),
    }
    values
}

struct Weights {
    format: WeightFormat,
    bytes: Array,
    values: Vec<f32>,
    k: usize,
}

impl Weights {
    fn from_bytes(format: WeightFormat, bytes: &[u8], k: usize) -> Weights {
        let values = decode_rows(format, bytes, k);
        let row_count = values.len() / k;
        Weights { format, bytes: Array::from_bytes(DType::U8, &[row_count, bytes.len() / row_count], bytes), values, k }
    }

    fn random(random: &mut Rng, format: WeightFormat, row_count: usize, k: usize) -> Weights {
        Weights::from_bytes(format, &create_encoded_rows(format, row_count, k, &mut || random.u8(..)), k)
    }

    /// Returns the dot product of `row` and each stored row.
    fn multiply(&self, row: &[f64]) -> Vec<f64> {
        self.values
            .chunks(self.k)
            .map(|weights| row.iter().zip(weights).map(|(x, &weight)| x * f64::from(weight)).sum())
            .collect()
    }
}

/// Every format of the CPU, with affine blocks that are shorter than, equal to and longer than a chunk.
pub fn list_formats() -> impl Iterator<Item = WeightFormat> {
    let affine = [(4, 16, true), (8, 16, false), (4, 32, false), (8, 32, true), (4, 128, true), (8, 256, false)].map(
        |(bits, block_size, has_zero_points)| WeightFormat::Affine(AffineFormat { bits, block_size, has_zero_points }),
    );
    let floats = [DType::F32, DType::F16, DType::BF16].map(WeightFormat::Float);
    floats.into_iter().chain(BlockType::ALL.iter().copied().map(WeightFormat::Blocks)).chain(affine)
}

fn map_rows(x: &Array, compute_row: impl Fn(&[f64]) -> Vec<f64>) -> Array {
    let values: Vec<f64> = x.values.chunks(x.shape[1]).flat_map(compute_row).collect();
    Array { dtype: DType::F32, shape: vec![x.shape[0], values.len() / x.shape[0]], values }
}

#[test]
fn matmul_and_gather_share_a_matrix_of_every_format() {
    let mut random = Rng::with_seed(1);
    for format in list_formats() {
        let block_len = (1..).find(|&k| format.get_row_bytes(k as u64).is_some()).unwrap();
        for (row_count, min_k) in [(1, 1025), (6, 70), (21, 1)] {
            let k = random.usize(min_k..min_k + 64).next_multiple_of(block_len);
            let column_count = random.usize(1..45);
            let weights = Weights::random(&mut random, format, column_count, k);
            let x = Array::random(&mut random, &[row_count, k]);
            let indices = Array::random_integers(&mut random, &[row_count], 0..column_count as i64 + 4, DType::I32);
            let actual = run_model(&[&x, &indices, &weights.bytes], 1, |_, values| {
                let matrix = EncodedMatrix { bytes: values[2], format };
                values[0].add(matrix.gather_rows(values[1], k as i64, 2)?)?.matmul_quantized(&[matrix], None, None)
            });
            let get_gathered = |index: &[usize]| {
                let row = (indices.values[index[0]] as usize).checked_sub(2);
                row.and_then(|row| weights.values.get(row * k + index[1])).map_or(0.0, |&weight| weight.into())
            };
            let lhs = Array::from_fn(&x.shape, |index| x.at(index) + get_gathered(index));
            actual.assert_near(
                &map_rows(&lhs, |row| weights.multiply(row)),
                1e-4,
                (format, row_count, k, column_count),
            );
        }
    }
}

#[test]
fn norm_concatenation_gate_and_epilogue_match_their_definitions() {
    let mut random = Rng::with_seed(2);
    let k = 256;
    let formats =
        [WeightFormat::Blocks(BlockType::Q4K), WeightFormat::Float(DType::F16), WeightFormat::Blocks(BlockType::Q6K)];
    let gates = [None, Some(GateActivation::Silu), Some(GateActivation::GeluTanh)];
    for (gate, row_count) in gates.into_iter().flat_map(|gate| [(gate, 1), (gate, 7)]).chain([(None, 197)]) {
        let heights = if gate.is_some() { vec![43, 43] } else { vec![13, 3, 21] };
        let weights: Vec<_> = heights
            .iter()
            .zip(formats)
            .map(|(&height, format)| Weights::random(&mut random, format, height, k))
            .collect();
        let x = Array::random(&mut random, &[row_count, k]);
        let norm_weight = Array::random(&mut random, &[k]);
        let mut expected = map_rows(&x, |row| {
            let scale = (row.iter().map(|x| x * x).sum::<f64>() / k as f64 + 0.25).sqrt().recip();
            let row: Vec<f64> = row.iter().zip(&norm_weight.values).map(|(x, weight)| x * scale * weight).collect();
            let results: Vec<Vec<f64>> = weights.iter().map(|weights| weights.multiply(&row)).collect();
            let activate = |x: f64| match gate {
                Some(GateActivation::Silu) => x / (1.0 + (-x).exp()),
                _ => 0.5 * x * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044_715 * x.powi(3))).tanh()),
            };
            match gate {
                None => results.concat(),
                Some(_) => results[0].iter().zip(&results[1]).map(|(&gate, up)| activate(gate) * up).collect(),
            }
        });
        let residual = Array::random(&mut random, &expected.shape);
        expected
            .values
            .iter_mut()
            .zip(&residual.values)
            .for_each(|(value, residual)| *value = (*value + residual) * residual);
        let arrays: Vec<&Array> =
            [&x, &residual, &norm_weight].into_iter().chain(weights.iter().map(|weights| &weights.bytes)).collect();
        let actual = run_model(&arrays, arrays.len() - 2, |_, values| {
            let matrices: Vec<_> = weights
                .iter()
                .zip(&values[3..])
                .map(|(weights, &bytes)| EncodedMatrix { bytes, format: weights.format })
                .collect();
            let norm = RmsNorm { weight: values[2], epsilon: 0.25 };
            values[0].matmul_quantized(&matrices, Some(norm), gate)?.add(values[1])?.mul(values[1])
        });
        actual.assert_near(&expected, 1e-4, (gate, row_count));
    }
}

#[test]
fn each_row_multiplies_its_selected_expert() {
    let mut random = Rng::with_seed(5);
    let [k, expert_rows, expert_count, selected_count, first_expert] = [64, 32, 3, 2, 1];
    let formats = [WeightFormat::Blocks(BlockType::Q4_0), WeightFormat::Float(DType::F32)];
    for (token_count, input_count, gate) in [(1, 1, Some(GateActivation::Silu)), (23, 1, None), (23, 2, None)] {
        let weights = formats.map(|format| Weights::random(&mut random, format, expert_count * expert_rows, k));
        let x = Array::random(&mut random, &[token_count, input_count, k]);
        // The first ID and the last ID are outside the stack.
        let ids = Array::random_integers(&mut random, &[token_count, selected_count], 0..5, DType::I32);
        let actual = run_model(&[&x, &ids, &weights[0].bytes, &weights[1].bytes], 2, |_, values| {
            let matrices = [0, 1].map(|index| EncodedMatrix { bytes: values[2 + index], format: formats[index] });
            let matrices = &matrices[..1 + usize::from(gate.is_some())];
            values[0].matmul_experts(matrices, values[1], expert_rows, first_expert, gate)
        });
        let expected = Array::from_fn(&[token_count, selected_count, expert_rows], |index| {
            let row = &x.values[(index[0] * input_count + index[1] % input_count) * k..][..k];
            let expert = (ids.at(&index[..2]) as usize).checked_sub(first_expert);
            let Some(expert) = expert.filter(|&expert| expert < expert_count) else { return 0.0 };
            let [first, second] = [0, 1].map(|matrix| weights[matrix].multiply(row)[expert * expert_rows + index[2]]);
            if gate.is_some() { first / (1.0 + (-first).exp()) * second } else { first }
        });
        actual.assert_near(&expected, 1e-4, (token_count, input_count, gate));
    }
}

#[test]
fn results_do_not_depend_on_the_thread_count_or_the_row_count() {
    let mut random = Rng::with_seed(3);
    let weights = Weights::random(&mut random, WeightFormat::Blocks(BlockType::Q5K), 100, 256);
    let mut executor = compile_model(&[(DType::F32, vec!["n", "256"])], |builder, x| {
        x[0].matmul_quantized(
            &[EncodedMatrix { bytes: weights.bytes.constant(builder)?, format: weights.format }],
            None,
            None,
        )
    })
    .unwrap();
    let x = Array::random(&mut random, &[22, 256]);
    let batched = run_executor(&mut executor, &[&x]).unwrap().remove(0);
    executor.set_thread_pool(ThreadPool::default());
    for (row, expected) in x.values.chunks(256).zip(batched.values.chunks(100)) {
        let row = Array { dtype: DType::F32, shape: vec![1, 256], values: row.to_vec() };
        assert_eq!(run_executor(&mut executor, &[&row]).unwrap()[0].values, expected);
    }
}

#[test]
fn non_finite_activations_and_scales_give_non_finite_results() {
    let mut random = Rng::with_seed(4);
    let k = 256;
    let multiply = |x: &Array, weights: &Weights| {
        run_model(&[x, &weights.bytes], 1, |_, values| {
            values[0].matmul_quantized(&[EncodedMatrix { bytes: values[1], format: weights.format }], None, None)
        })
    };
    for format in list_formats() {
        let mut x = Array::random(&mut random, &[6, k]);
        for (row, value) in [(1, f64::NAN), (2, f64::NEG_INFINITY), (5, f64::INFINITY)] {
            x.values[row * k + random.usize(..k)] = value;
        }
        for (row, results) in multiply(&x, &Weights::random(&mut random, format, 3, k)).values.chunks(3).enumerate() {
            assert!(
                results.iter().all(|result| result.is_finite() == [0, 3, 4].contains(&row)),
                "{format:?}, row {row}: {results:?}"
            );
        }
    }
    let block_formats = [BlockType::Q4_0, BlockType::Q4_1, BlockType::Q4K].map(WeightFormat::Blocks);
    for format in block_formats.into_iter().chain([WeightFormat::Float(DType::F16)]) {
        let mut bytes = create_encoded_rows(format, 2, k, &mut || random.u8(..));
        bytes[..2].copy_from_slice(&f16::NAN.to_le_bytes());
        let actual = multiply(&Array::random(&mut random, &[5, k]), &Weights::from_bytes(format, &bytes, k));
        assert!(actual.values.chunks(2).all(|results| !results[0].is_finite() && results[1].is_finite()), "{format:?}");
    }
}
