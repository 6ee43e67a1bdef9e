use fastrand::Rng;

use super::array::Array;
use super::harness::run_model;
use crate::graph::ActivationPrecision;
use crate::tensor::DType;

fn compute_reference_matmul(
    shape: &[usize],
    k: usize,
    get_lhs: impl Fn(&[usize]) -> f64,
    get_rhs: impl Fn(&[usize]) -> f64,
) -> Array {
    Array::from_fn(shape, |index| {
        let (batch, &[row, column]) = index.split_last_chunk().unwrap();
        (0..k)
            .map(|inner| get_lhs(&[batch, &[row, inner]].concat()) * get_rhs(&[batch, &[inner, column]].concat()))
            .sum()
    })
}

#[test]
fn float_matmul_supports_every_layout() {
    let mut random = Rng::with_seed(1);
    for _ in 0..60 {
        let row_count = random.usize(0..11);
        let k = random.usize(0..20);
        let column_count = random.usize(0..70);
        let (lhs_batch, rhs_batch) = [(1, 1), (3, 1), (1, 2), (2, 2)][random.usize(..4)];
        let is_lhs_transposed = random.bool();
        let is_rhs_transposed = random.bool();
        let weight_count = random.usize(..2);
        let transpose_if =
            |condition: bool, [batch, a, b]: [usize; 3]| if condition { [batch, b, a] } else { [batch, a, b] };
        let lhs = Array::random(&mut random, &transpose_if(is_lhs_transposed, [lhs_batch, row_count, k]));
        let rhs = Array::random(&mut random, &transpose_if(is_rhs_transposed, [rhs_batch, k, column_count]));
        let actual = run_model(&[&lhs, &rhs], weight_count, |_, x| {
            let lhs = if is_lhs_transposed { x[0].transpose()? } else { x[0] };
            let rhs = if is_rhs_transposed { x[1].transpose()? } else { x[1] };
            lhs.matmul(rhs)
        });
        let get_lhs = |index: &[usize]| lhs.at(&transpose_if(is_lhs_transposed, index.try_into().unwrap()));
        let get_rhs = |index: &[usize]| rhs.at(&transpose_if(is_rhs_transposed, index.try_into().unwrap()));
        let shape = [lhs_batch.max(rhs_batch), row_count, column_count];
        let case = (is_lhs_transposed, is_rhs_transposed, weight_count, shape, k);
        actual.assert_near(&compute_reference_matmul(&shape, k, get_lhs, get_rhs), 1e-6, case);
    }
}

#[test]
fn epilogues_cover_every_block_and_partial_tile() {
    let mut random = Rng::with_seed(2);
    for [row_count, k, column_count] in [[261, 3, 19], [5, 1100, 75], [1, 4, 1]] {
        let shape = [row_count, column_count];
        let shapes: [&[usize]; 5] = [&[row_count, k], &shape, &[k, column_count], &[column_count], &[column_count]];
        let [lhs, residual, rhs, scale, bias] = shapes.map(|shape| Array::random(&mut random, shape));
        let matmul = compute_reference_matmul(&shape, k, |index| lhs.at(index), |index| rhs.at(index));
        let arrays = [&lhs, &residual, &rhs, &scale, &bias];

        let actual =
            run_model(&arrays, 3, |_, x| x[0].matmul(x[2])?.mul(x[3])?.add(x[4])?.add(x[1])?.clamp(-0.5, 0.75));
        let expected = Array::from_fn(&shape, |index| {
            (matmul.at(index) * scale.at(index) + bias.at(index) + residual.at(index)).clamp(-0.5, 0.75)
        });
        actual.assert_near(&expected, 1e-4, "inline stage");

        let actual = run_model(&arrays, 0, |_, x| {
            let biased = x[0].matmul(x[2])?.add(x[4])?;
            biased.sigmoid()?.mul(biased)?.mul(x[3])?.sub(x[1])
        });
        let silu = |x: f64| x / (1.0 + (-x).exp());
        let expected = Array::from_fn(&shape, |index| {
            silu(matmul.at(index) + bias.at(index)) * scale.at(index) - residual.at(index)
        });
        actual.assert_near(&expected, 1e-5, "interpreted stage");
    }
}

#[test]
fn integer_matmul_is_exact() {
    let mut random = Rng::with_seed(3);
    for _ in 0..30 {
        let row_count = random.usize(1..10);
        let k = random.usize(0..40);
        let column_count = random.usize(1..37);
        let shape = [row_count, column_count];
        let mut create_operand = |shapes: [&[usize]; 2]| {
            let (range, dtype) = if random.bool() { (0..256, DType::U8) } else { (-128..128, DType::I8) };
            shapes.map(|shape| Array::random_integers(&mut random, shape, range.clone(), dtype))
        };
        let [lhs, lhs_zero_point] = create_operand([&[row_count, k], &[]]);
        let [rhs, rhs_zero_points] = create_operand([&[k, column_count], &[column_count]]);
        let get_lhs = |index: &[usize]| lhs.at(index) - lhs_zero_point.at(index);
        let get_rhs = |index: &[usize]| rhs.at(index) - rhs_zero_points.at(index);
        let expected = compute_reference_matmul(&shape, k, get_lhs, get_rhs);
        let arrays = [&lhs, &lhs_zero_point, &rhs, &rhs_zero_points];
        let actual = run_model(&arrays, 2 * random.usize(..2), |_, x| x[0].matmul_integer(x[2], x[1], x[3]));
        actual.assert_near(&expected, 0.0, (shape, k));

        let halved = run_model(&arrays, 2, |_, x| x[0].matmul_integer(x[2], x[1], x[3])?.cast(DType::F32)?.mul(0.5));
        halved.assert_near(&Array::from_fn(&shape, |index| expected.at(index) / 2.0), 0.0, (shape, k));

        let scale = Array::random(&mut random, &[column_count]);
        let bias = Array::random(&mut random, &[column_count]);
        let transposed_rhs =
            Array { dtype: rhs.dtype, ..Array::from_fn(&[column_count, k], |index| rhs.at(&[index[1], index[0]])) };
        let affine =
            run_model(&[&lhs, &lhs_zero_point, &transposed_rhs, &rhs_zero_points, &scale, &bias], 4, |_, x| {
                x[0].matmul_integer(x[2].transpose()?, x[1], x[3])?.cast(DType::F32)?.mul(x[4])?.add(x[5])
            });
        affine.assert_near(
            &Array::from_fn(&shape, |index| expected.at(index) * scale.at(index) + bias.at(index)),
            1e-6,
            (shape, k),
        );
    }
}

#[test]
fn block_quantized_matmul_matches_dequantized_weights() {
    let mut random = Rng::with_seed(4);
    for _ in 0..40 {
        let bits = [4, 8][random.usize(..2)];
        let block_size = 16 << random.usize(..4);
        let row_count = random.usize(1..10);
        let k = random.usize(1..200);
        let column_count = random.usize(1..37);
        let block_count = k.div_ceil(block_size);
        let quants_per_byte = 8 / bits;
        let lhs = Array::random(&mut random, &[row_count, k]);
        let quants = Array::random_integers(
            &mut random,
            &[column_count, block_count, block_size / quants_per_byte],
            0..256,
            DType::U8,
        );
        let scales = Array::random(&mut random, &[column_count, block_count]);
        let zero_point_shape: &[usize] = if random.bool() { &scales.shape } else { &[] };
        let zero_points = Array::random_integers(&mut random, zero_point_shape, 0..1 << bits, DType::F32);
        let get_weight = |index: &[usize]| {
            let block = [index[1], index[0] / block_size];
            let offset = index[0] % block_size;
            let byte = quants.at(&[block[0], block[1], offset / quants_per_byte]) as usize;
            let quant = (byte >> (offset % quants_per_byte * bits)) % (1 << bits);
            (quant as f64 - zero_points.at(&block)) * scales.at(&block)
        };
        let actual = run_model(&[&lhs, &quants, &scales, &zero_points], 3, |_, x| {
            x[0].matmul_blocks(x[1], x[2], x[3], bits, ActivationPrecision::Int16)
        });
        let expected = compute_reference_matmul(&[row_count, column_count], k, |index| lhs.at(index), get_weight);
        actual.assert_near(&expected, 1e-4, (row_count, k, column_count, bits, block_size));
    }
}
