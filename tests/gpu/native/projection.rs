//! Compares `MatMulQuantized` and `GatherQuantized` with float64 arithmetic on the CPU dequantizer's weights.

use tensorspan::gpu::{Gpu, Limits, TILING_COUNT};
use tensorspan::graph::{Builder, EncodedMatrix, FakeTensor, GateActivation, RmsNorm, Value, WeightFormat};
use tensorspan::runtime::compare_elements;
use tensorspan::tensor::{BlockType, CastOptions, DType, cast};

use crate::support::{ExecutorPair, Tensor, open_feature_variants, open_gpu, open_gpu_with, random_floats};

register_tests![
    gather_decodes_every_format,
    matmul_decodes_every_format,
    norm_concatenation_gate_and_epilogue_are_one_dispatch,
    all_tilings_give_identical_results,
    float_rows_may_have_any_length,
    matrices_may_exceed_one_binding,
    rows_do_not_share_non_finite_values,
    each_row_uses_its_selected_expert,
];

const EPSILON: f32 = 1e-3;
const FLOAT_FORMATS: [WeightFormat; 3] =
    [WeightFormat::Float(DType::F32), WeightFormat::Float(DType::F16), WeightFormat::Float(DType::BF16)];

fn list_formats() -> impl Iterator<Item = WeightFormat> {
    BlockType::ALL.iter().map(|&block_type| WeightFormat::Blocks(block_type)).chain(FLOAT_FORMATS)
}

struct Matrix {
    format: WeightFormat,
    bytes: Tensor,
    /// The decoded rows.
    rows: Vec<Vec<f32>>,
}

/// Returns random bytes of one block whose values are at most 2 in magnitude, and appends those values to `values`.
fn generate_block(block_type: BlockType, values: &mut Vec<f32>) -> Vec<u8> {
    let mut block = vec![0; block_type.bytes()];
    let mut decoded = vec![0.0; block_type.elements()];
    loop {
        fastrand::fill(&mut block);
        if block_type == BlockType::Nvfp4 {
            block[..4].fill_with(|| fastrand::u8(..0x28));
        }
        block_type.dequantize(&block, &mut decoded).unwrap();
        if decoded.iter().all(|value| value.abs() <= 2.0) && decoded.iter().any(|value| value.abs() > 1e-5) {
            values.extend(decoded);
            return block;
        }
    }
}

impl Matrix {
    fn random(format: WeightFormat, row_count: usize, k: usize) -> Matrix {
        let mut values = Vec::new();
        let bytes: Vec<u8> = match format {
            WeightFormat::Blocks(block_type) => (0..row_count * k / block_type.elements())
                .flat_map(|_| generate_block(block_type, &mut values))
                .collect(),
            WeightFormat::Affine(_) => unreachable!("layers.rs tests the affine formats"),
            WeightFormat::Float(dtype) => {
                let bytes = Tensor::random(dtype, &[row_count, k]).bytes;
                values.resize(row_count * k, 0.0);
                let target = bytemuck::cast_slice_mut(&mut values);
                cast(dtype, &bytes, DType::F32, target, row_count * k, CastOptions::default()).unwrap();
                bytes
            }
        };
        let bytes = Tensor { dtype: DType::U8, shape: vec![row_count, bytes.len() / row_count], bytes };
        Matrix { format, bytes, rows: values.chunks(k).map(<[f32]>::to_vec).collect() }
    }

    fn to_constant<'g>(&self, builder: &'g Builder) -> EncodedMatrix<'g> {
        EncodedMatrix { bytes: self.bytes.to_constant(builder).unwrap(), format: self.format }
    }

    fn multiply(&self, x: &[f64]) -> Vec<f64> {
        self.rows.iter().map(|row| row.iter().zip(x).map(|(&weight, x)| f64::from(weight) * x).sum()).collect()
    }
}

fn to_values(tensor: &Tensor) -> Vec<f64> {
    tensor.bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes).into()).collect()
}

/// Adds a float32 input with any number of rows of `width` elements.
fn add_rows_input(builder: &Builder, width: usize) -> Value<'_> {
    let shape = vec![builder.get_or_add_input_dim("rows", 0), (width as i64).into()];
    builder.add_input("", FakeTensor::new(DType::F32, shape)).unwrap()
}

#[track_caller]
fn assert_close(actual: &[u8], expected: &[f64], tolerance: f64, context: &str) {
    let expected = Tensor::new(DType::F32, &[expected.len()], expected).bytes;
    assert_eq!(actual.len(), expected.len(), "{context}");
    let mismatch = compare_elements(DType::F32, &expected, actual).unwrap();
    assert!(mismatch.is_none_or(|mismatch| mismatch.relative_error < tolerance), "{context}: {mismatch:?}");
}

#[derive(Default)]
struct ProjectionCase {
    matrices: Vec<Matrix>,
    norm_weight: Option<Tensor>,
    gate: Option<GateActivation>,
    has_residual: bool,
}

impl ProjectionCase {
    fn compute_row(&self, x: &[f64]) -> Vec<f64> {
        let mut x = x.to_vec();
        if let Some(weight) = &self.norm_weight {
            let rms = (x.iter().map(|value| value * value).sum::<f64>() / x.len() as f64 + f64::from(EPSILON)).sqrt();
            x.iter_mut().zip(to_values(weight)).for_each(|(value, weight)| *value *= weight / rms);
        }
        let results: Vec<_> = self.matrices.iter().map(|matrix| matrix.multiply(&x)).collect();
        let activate = |gate: f64| match self.gate {
            Some(GateActivation::GeluTanh) => {
                0.5 * gate * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (gate + 0.044715 * gate.powi(3))).tanh())
            }
            _ => gate / (1.0 + (-gate).exp()),
        };
        match self.gate {
            Some(_) => results[0].iter().zip(&results[1]).map(|(&gate, up)| activate(gate) * up).collect(),
            None => results.concat(),
        }
    }

    fn load(&self, gpu: &Gpu) -> ExecutorPair {
        let pair = ExecutorPair::new(gpu, |builder| {
            let x = add_rows_input(builder, self.matrices[0].rows[0].len());
            let matrices: Vec<_> = self.matrices.iter().map(|matrix| matrix.to_constant(builder)).collect();
            let weight = self.norm_weight.as_ref().map(|weight| weight.to_constant(builder)).transpose()?;
            let y =
                x.matmul_quantized(&matrices, weight.map(|weight| RmsNorm { weight, epsilon: EPSILON }), self.gate)?;
            Ok(vec![if self.has_residual { y.add(builder.add_input("", y.ty())?)? } else { y }])
        });
        assert_eq!((pair.cpu.plan().steps.len(), pair.list_host_steps()), (1, vec![]));
        pair
    }

    /// Runs one plan with each of `row_counts`. The rows repeat, so that the reference stays cheap. Returns the output of
    /// each run.
    #[track_caller]
    fn check(&self, gpu: &Gpu, row_counts: &[usize]) -> Vec<Vec<u8>> {
        let mut pair = self.load(gpu);
        let k = self.matrices[0].rows[0].len();
        let distinct_rows = to_values(&random_floats(&[11, k]));
        let distinct_results: Vec<_> = distinct_rows.chunks(k).flat_map(|row| self.compute_row(row)).collect();
        let width = distinct_results.len() / 11;
        let mut outputs = Vec::new();
        for &row_count in row_counts {
            let x: Vec<_> = distinct_rows.iter().copied().cycle().take(row_count * k).collect();
            let mut expected: Vec<_> = distinct_results.iter().copied().cycle().take(row_count * width).collect();
            let mut inputs = vec![Tensor::new(DType::F32, &[row_count, k], &x)];
            if self.has_residual {
                inputs.push(random_floats(&[row_count, width]));
                expected.iter_mut().zip(to_values(&inputs[1])).for_each(|(value, residual)| *value += residual);
            }
            let formats: Vec<_> = self.matrices.iter().map(|matrix| matrix.format).collect();
            let context = format!("{formats:?}, {row_count} rows, k = {k}, {:?}", gpu.features());
            let output = pair.run_on_gpu(&inputs).unwrap().remove(0).1;
            assert_close(&output, &expected, 1e-5, &context);
            outputs.push(output);
        }
        outputs
    }
}

#[track_caller]
fn check_gather(gpu: &Gpu, matrix: &Matrix) {
    const FIRST_INDEX: usize = 5;
    let k = matrix.rows[0].len();
    let indices: Vec<usize> = (0..matrix.rows.len() + 2 * FIRST_INDEX).rev().collect();
    let input =
        Tensor::new(DType::I32, &[indices.len()], &indices.iter().map(|&index| index as f64).collect::<Vec<_>>());
    let mut pair = ExecutorPair::with_fixed_shapes(gpu, std::slice::from_ref(&input), |inputs| {
        Ok(vec![matrix.to_constant(inputs[0].builder()).gather_rows(inputs[0], k as i64, FIRST_INDEX as i64)?])
    });
    assert_eq!(pair.list_host_steps(), [""; 0]);
    let output = pair.run_on_gpu(&[input]).unwrap().remove(0).1;
    let zeros = vec![0.0; k];
    for (index, actual) in indices.into_iter().zip(output.chunks(4 * k)) {
        let expected = matrix.rows.get(index.wrapping_sub(FIRST_INDEX)).unwrap_or(&zeros);
        // Each group has its own tolerance, so that a block with a subnormal scale counts as much as any other.
        for (actual, expected) in actual.chunks(4 * 32).zip(expected.chunks(32)) {
            let expected: Vec<f64> = expected.iter().map(|&value| value.into()).collect();
            assert_close(actual, &expected, 1e-6, &format!("{:?}, index {index}", matrix.format));
        }
    }
}

fn gather_decodes_every_format() {
    for gpu in open_feature_variants() {
        list_formats().for_each(|format| check_gather(&gpu, &Matrix::random(format, 18, 512)));
    }
}

fn matmul_decodes_every_format() {
    let gpu = open_gpu_with(None);
    for formats in list_formats().collect::<Vec<_>>().chunks(3) {
        let matrices = formats.iter().map(|&format| Matrix::random(format, 21, 512)).collect();
        ProjectionCase { matrices, ..Default::default() }.check(&gpu, &[2, 19]);
    }
}

fn norm_concatenation_gate_and_epilogue_are_one_dispatch() {
    use BlockType::*;
    let generate = |matrices: &[(BlockType, usize)], k: usize| {
        matrices
            .iter()
            .map(|&(block_type, height)| Matrix::random(WeightFormat::Blocks(block_type), height, k))
            .collect()
    };
    let with_norm = |matrices: &[(BlockType, usize)], k: usize, gate: Option<GateActivation>| ProjectionCase {
        matrices: generate(matrices, k),
        norm_weight: Some(random_floats(&[k])),
        gate,
        has_residual: false,
    };
    let cases = [
        with_norm(&[(Q5_0, 72), (Q5_0, 16), (Q8_0, 20)], 96, None),
        ProjectionCase { has_residual: true, ..with_norm(&[(Q4K, 67), (Q3K, 1), (Q6K, 30)], 256, None) },
        with_norm(&[(Q4_0, 100), (Q4_0, 100)], 160, Some(GateActivation::Silu)),
        ProjectionCase {
            matrices: generate(&[(Iq4Nl, 99), (Q5_1, 99)], 64),
            gate: Some(GateActivation::GeluTanh),
            ..Default::default()
        },
    ];
    let long_rows =
        ProjectionCase { matrices: generate(&[(Q4_0, 20)], 32 * 131), has_residual: true, ..Default::default() };
    for gpu in open_feature_variants() {
        // These row counts select the matvec, the small tile and the large tile.
        for case in &cases {
            case.check(&gpu, &[0, 1, 8, 9, 70, 4100]);
        }
        long_rows.check(&gpu, &[1, 9]);
    }
}

fn all_tilings_give_identical_results() {
    let gpu = open_gpu();
    let case = ProjectionCase {
        matrices: (0..2).map(|_| Matrix::random(WeightFormat::Blocks(BlockType::Q8_0), 99, 96)).collect(),
        norm_weight: Some(random_floats(&[96])),
        gate: Some(GateActivation::Silu),
        has_residual: false,
    };
    let mut default_outputs = None;
    for tiling_index in 0..TILING_COUNT {
        fastrand::seed(1);
        // These row counts select the small and the large tiles.
        let outputs = case.check(&gpu.with_fixed_tiling(tiling_index), &[41, 2100]);
        assert!(
            *default_outputs.get_or_insert(outputs.clone()) == outputs,
            "tiling {tiling_index} changes the results"
        );
    }
}

fn float_rows_may_have_any_length() {
    let gpu = open_gpu();
    for k in [1, 45, 76] {
        let matrices: Vec<_> = FLOAT_FORMATS.into_iter().map(|format| Matrix::random(format, 19, k)).collect();
        matrices.iter().for_each(|matrix| check_gather(&gpu, matrix));
        let case = ProjectionCase { matrices, norm_weight: Some(random_floats(&[k])), ..Default::default() };
        case.check(&gpu, &[3, 33, 2800]);
    }
}

fn matrices_may_exceed_one_binding() {
    let gpu = open_gpu_with(Some(Limits { max_binding_bytes: 1 << 16, max_submit_cost: 1 << 18, ..Limits::DEFAULT }));
    // The grid of the IQ1 matrix straddles two bindings.
    for (block_type, row_count) in [(BlockType::Q6K, 700), (BlockType::Iq1S, 1200)] {
        let matrices = vec![Matrix::random(WeightFormat::Blocks(block_type), row_count, 256)];
        ProjectionCase { matrices, ..Default::default() }.check(&gpu, &[1, 10]);
    }
}

fn rows_do_not_share_non_finite_values() {
    let matrices = vec![Matrix::random(WeightFormat::Float(DType::F16), 8, 37)];
    let case = ProjectionCase { matrices, norm_weight: Some(random_floats(&[37])), ..Default::default() };
    let mut pair = case.load(&open_gpu());
    for row_count in [2, 20] {
        let mut x = to_values(&random_floats(&[row_count, 37]));
        x[37..].fill(f64::NAN);
        let output = pair.run_on_gpu(&[Tensor::new(DType::F32, &[row_count, 37], &x)]).unwrap().remove(0).1;
        assert_close(&output[..4 * 8], &case.compute_row(&x[..37]), 1e-5, "the finite row");
    }
}

fn each_row_uses_its_selected_expert() {
    const EXPERT_ROWS: usize = 96;
    const SELECTED_COUNT: usize = 3;
    const K: usize = 256;
    /// The stack has 4 of the experts, whose IDs are from 0 to 5.
    const STACK_IDS: std::ops::Range<usize> = 1..5;
    for (gpu, block_types, gate, x_row_count) in [
        (open_gpu(), &[BlockType::Q4K, BlockType::Q4K][..], Some(GateActivation::Silu), 1),
        (open_gpu_with(None), &[BlockType::Q3K], None, SELECTED_COUNT),
    ] {
        let generate = |&block_type| Matrix::random(WeightFormat::Blocks(block_type), STACK_IDS.len() * EXPERT_ROWS, K);
        let case = ProjectionCase { matrices: block_types.iter().map(generate).collect(), gate, ..Default::default() };
        let mut pair = ExecutorPair::new(&gpu, |builder| {
            let x = add_rows_input(builder, x_row_count * K);
            let token_count = x.dim(0)?;
            let id_type = FakeTensor::new(DType::I32, [token_count.clone(), (SELECTED_COUNT as i64).into()]);
            let expert_ids = builder.add_input("", id_type)?;
            let matrices: Vec<_> = case.matrices.iter().map(|matrix| matrix.to_constant(builder)).collect();
            let x = x.reshape(&[token_count, (x_row_count as i64).into(), (K as i64).into()])?;
            Ok(vec![x.matmul_experts(&matrices, expert_ids, EXPERT_ROWS, STACK_IDS.start, gate)?])
        });
        assert_eq!(pair.list_host_steps(), [""; 0]);
        let distinct_rows = to_values(&random_floats(&[11, K]));
        let distinct_results: Vec<_> = distinct_rows.chunks(K).map(|row| case.compute_row(row)).collect();
        // One token selects the matvec. With 50, expert 2 has several tiles and expert 3 has no rows.
        for token_count in [1, 50] {
            let ids: Vec<_> = (0..token_count * SELECTED_COUNT).map(|row| [2, 0, 4, 2, 5, 1, 2][row % 7]).collect();
            let expected = ids.iter().enumerate().flat_map(|(row, id)| match STACK_IDS.contains(id) {
                true => {
                    let results = &distinct_results[row * x_row_count / SELECTED_COUNT % 11];
                    results[(id - STACK_IDS.start) * EXPERT_ROWS..][..EXPERT_ROWS].to_vec()
                }
                false => vec![0.0; EXPERT_ROWS],
            });
            let x: Vec<_> = distinct_rows.iter().copied().cycle().take(token_count * x_row_count * K).collect();
            let id_values: Vec<_> = ids.iter().map(|&id| id as f64).collect();
            let inputs = [
                Tensor::new(DType::F32, &[token_count, x_row_count * K], &x),
                Tensor::new(DType::I32, &[token_count, SELECTED_COUNT], &id_values),
            ];
            let context = format!("{block_types:?}, {token_count} tokens");
            assert_close(&pair.run_on_gpu(&inputs).unwrap()[0].1, &expected.collect::<Vec<_>>(), 1e-5, &context);
        }
    }
}
