use fastrand::Rng;

use super::array::{Array, list_indices};
use super::harness::{run_model, try_run_model};
use crate::Status;
use crate::graph::{AttentionOptions, Binary, NanPolicy, Norm, Reduction};
use crate::tensor::DType;

fn softmax(scores: &[f64]) -> Vec<f64> {
    let total: f64 = scores.iter().map(|score| score.exp()).sum();
    scores.iter().map(|score| score.exp() / total).collect()
}

#[test]
fn attention_supports_grouped_heads_masks_and_causality() {
    let mut random = Rng::with_seed(1);
    for iteration in 0..30 {
        let kv_head_count = random.usize(1..3);
        let group_size = random.usize(1..3);
        let past_len = random.usize(0..12);
        let query_count = [1, 3, 5, 18, 70][iteration % 5];
        let head_dim = random.usize(1..12);
        let value_dim = random.usize(1..11);
        let head_count = kv_head_count * group_size;
        let key_count = past_len + query_count;
        let causal = random.bool();
        let batch_size = if query_count < 10 { 2 } else { 1 };
        let q = Array::random(&mut random, &[batch_size, query_count, head_count, head_dim]);
        let k = Array::random(&mut random, &[batch_size, kv_head_count, key_count, head_dim]);
        let v = Array::random(&mut random, &[batch_size, kv_head_count, key_count, value_dim]);
        let mask_shape =
            [[batch_size, 1, 1, key_count], [1, head_count, query_count, key_count], [1, 1, query_count, 1]]
                [random.usize(..3)];
        let has_mask = iteration % 3 > 0;
        let mask =
            if has_mask { Array::random(&mut random, &mask_shape) } else { Array::from_fn(&mask_shape, |_| 0.0) };
        let settings = AttentionOptions { scale: 0.5.into(), is_causal: causal, nan_policy: NanPolicy::Propagate };
        let actual = run_model(&[&q, &k, &v, &mask], 0, |graph, x| {
            graph.attention(
                [x[0].move_axis(1, 2)?, x[1], x[2]],
                has_mask.then_some(x[3]),
                settings,
                (past_len as i64).into(),
            )
        });
        let rows = list_indices(&[batch_size, head_count, query_count]).into_iter().flat_map(|index| {
            let [batch, head, query] = index[..] else { unreachable!() };
            let compute_score = |key| {
                (0..head_dim)
                    .map(|f| q.at(&[batch, query, head, f]) * k.at(&[batch, head / group_size, key, f]))
                    .sum::<f64>()
            };
            let visible_count = if causal { query + past_len + 1 } else { key_count };
            let weights = softmax(
                &(0..visible_count)
                    .map(|key| 0.5 * compute_score(key) + mask.at(&[batch, head, query, key]))
                    .collect::<Vec<_>>(),
            );
            let sum_values = |output| {
                (0..visible_count).map(|key| weights[key] * v.at(&[batch, head / group_size, key, output])).sum::<f64>()
            };
            (0..value_dim).map(sum_values).collect::<Vec<_>>()
        });
        actual.assert_near(
            &Array {
                dtype: DType::F32,
                shape: vec![batch_size, head_count, query_count, value_dim],
                values: rows.collect(),
            },
            1e-5,
            iteration,
        );
    }
}

#[test]
fn nan_policy_selects_the_result_of_a_nan_softmax() {
    let ones = Array::from_fn(&[1, 1, 4, 2], |_| 1.0);
    // The queries are: unmasked, fully masked, masked except for a NaN score, and with an infinite score.
    let mask = Array::from_fn(&[4, 4], |index| match index {
        [2, 0] => f64::NAN,
        [1 | 2, _] => f64::NEG_INFINITY,
        [3, 0] => f64::INFINITY,
        _ => 0.0,
    });
    for (nan_policy, expected) in [
        (NanPolicy::Propagate, [1.0, f64::NAN, f64::NAN, f64::NAN]),
        (NanPolicy::ZeroIfFullyMasked, [1.0, 0.0, f64::NAN, f64::NAN]),
        (NanPolicy::ZeroProbabilities, [1.0, 0.0, 0.0, 0.0]),
    ] {
        let settings = AttentionOptions { scale: 1.0.into(), is_causal: false, nan_policy };
        let actual =
            run_model(&[&ones, &mask], 0, |graph, x| graph.attention([x[0]; 3], Some(x[1]), settings, 0.into()));
        actual.assert_near(&Array::from_fn(&ones.shape, |index| expected[index[2]]), 1e-6, nan_policy);
    }
}

#[test]
fn fused_instructions_support_rows_of_any_width() {
    let mut random = Rng::with_seed(7);
    for shape @ [_, row_count, column_count] in [[2, 70, 1], [3, 50, 7], [1, 9, 130], [2, 15, 301]] {
        let shapes: [&[usize]; 4] = [&shape, &[column_count], &[row_count, 1], &[column_count, row_count]];
        let [x, row, column, transposed] = shapes.map(|shape| Array::random(&mut random, shape));
        let actual = run_model(&[&x, &row, &column, &transposed], 0, |_, x| {
            let affine = x[0].mul(x[1])?.add(x[2])?;
            let leaky = affine.less(0)?.select(affine.mul(0.25)?, affine)?;
            leaky.sigmoid()?.mul(x[3].transpose()?)?.clamp(-0.3, 0.2)?.sub(x[1])?.mul(x[2])
        });
        let expected = Array::from_fn(&shape, |index| {
            let affine = x.at(index) * row.at(index) + column.at(index);
            let gate = 1.0 / (1.0 + (-affine.max(affine / 4.0)).exp());
            ((gate * transposed.at(&[index[2], index[1]])).clamp(-0.3, 0.2) - row.at(index)) * column.at(index)
        });
        actual.assert_near(&expected, 1e-6, shape);
    }
}

#[test]
fn min_and_max_propagate_nan_from_any_index() {
    for (reduction, extremum) in [(Reduction::Min, 0.0), (Reduction::Max, 36.0)] {
        let x = Array::from_fn(&[38, 37], |index| {
            if index[0] == index[1] { f64::NAN } else { ((index[0] + index[1]) % 37) as f64 }
        });
        let expected = Array::from_fn(&[38, 1], |index| if index[0] < 37 { f64::NAN } else { extremum });
        run_model(&[&x], 0, |_, x| x[0].reduce(reduction, &[1])).assert_near(&expected, 0.0, reduction);
    }
}

#[test]
fn normalization_matches_the_reference() {
    let mut random = Rng::with_seed(2);
    for width in [1, 3, 16, 37, 3000] {
        let x = Array::from_fn(&[5, width], |_| f64::from(3.0 + random.f32()));
        let map_rows = |normalize: &dyn Fn(&[f64]) -> Vec<f64>| Array {
            values: x.values.chunks(width).flat_map(normalize).collect(),
            ..x.clone()
        };
        let mean =
            |row: &[f64], term: &dyn Fn(f64) -> f64| row.iter().map(|&value| term(value)).sum::<f64>() / width as f64;
        let standardize = |row: &[f64], row_mean: f64| {
            let deviation = (mean(row, &|value| (value - row_mean).powi(2)) + 0.125).sqrt();
            row.iter().map(|value| (value - row_mean) / deviation).collect()
        };
        for (norm, expected) in [
            (Norm::Softmax, map_rows(&softmax)),
            (Norm::Layer(0.125.into()), map_rows(&|row| standardize(row, mean(row, &|value| value)))),
            (Norm::Rms(0.125.into()), map_rows(&|row| standardize(row, 0.0))),
        ] {
            run_model(&[&x], 0, |_, x| x[0].normalize(norm)).assert_near(&expected, 1e-5, (norm, width));
        }
    }
}

#[test]
fn reductions_support_any_axes() {
    let mut random = Rng::with_seed(3);
    for _ in 0..40 {
        let shape = [3, 4, 21].map(|max| random.usize(1..=max));
        let dtype = [DType::F32, DType::I64, DType::F64][random.usize(..3)];
        let x = Array::random_integers(&mut random, &shape, -9..9, dtype);
        let axes: Vec<i64> = (0..3).filter(|_| random.bool()).collect();
        let output_shape: Vec<usize> =
            (0..3).map(|axis| if axes.contains(&(axis as i64)) { 1 } else { shape[axis] }).collect();
        let cases = [
            (Reduction::Sum, (|a, b| a + b) as fn(f64, f64) -> f64),
            (Reduction::Min, f64::min),
            (Reduction::Max, f64::max),
        ];
        let input_indices = list_indices(&shape);
        for (reduction, combine) in cases {
            let expected = Array::from_fn(&output_shape, |index| {
                let members = input_indices
                    .iter()
                    .filter(|member| (0..3).all(|axis| output_shape[axis] == 1 || member[axis] == index[axis]));
                members.map(|member| x.at(member)).reduce(combine).unwrap()
            });
            run_model(&[&x], 0, |_, x| x[0].reduce(reduction, &axes)).assert_near(
                &expected,
                0.0,
                (reduction, &axes, shape),
            );
        }
    }
}

#[test]
fn arg_reductions_argsort_and_scan_handle_ties_and_nan() {
    let x = Array { dtype: DType::F32, shape: vec![2, 4], values: vec![2.0, 5.0, 5.0, -1.0, 0.0, f64::NAN, -3.0, 1.0] };
    assert_eq!(run_model(&[&x], 0, |_, x| x[0].reduce(Reduction::ArgMax, &[1])).values, [1.0, 1.0]);
    assert_eq!(run_model(&[&x], 0, |_, x| x[0].reduce(Reduction::ArgMin, &[0])).values, [1.0, 1.0, 1.0, 0.0]);
    assert_eq!(run_model(&[&x], 0, |_, x| x[0].argsort(1, true)).values, [1.0, 2.0, 0.0, 3.0, 1.0, 3.0, 0.0, 2.0]);
    assert_eq!(run_model(&[&x], 0, |_, x| x[0].prefix_scan(Binary::Add, 1)).values[..5], [2.0, 7.0, 12.0, 11.0, 0.0]);
}

#[test]
fn gather_and_scatter_support_any_axis_and_check_indices() {
    let mut random = Rng::with_seed(4);
    let data = Array::random(&mut random, &[3, 4, 5]);
    for axis in 0..3 {
        let size = data.shape[axis] as i64;
        let indices = Array::random_integers(&mut random, &[2, 3, 2], -size..size, [DType::I32, DType::I64][axis % 2]);
        let replace_axis = |index: &[usize], selected: f64| {
            [&index[..axis], &[(selected as i64).rem_euclid(size) as usize], &index[index.len() + axis - 2..]].concat()
        };
        let shape = [&data.shape[..axis], &indices.shape, &data.shape[axis + 1..]].concat();
        let expected =
            Array::from_fn(&shape, |index| data.at(&replace_axis(index, indices.at(&index[axis..axis + 3]))));
        run_model(&[&data, &indices], 0, |_, x| x[0].take(axis as i64, x[1])).assert_near(&expected, 0.0, axis);

        let updates = Array::random(&mut random, &indices.shape);
        let mut expected = data.clone();
        for index in list_indices(&indices.shape) {
            let [a, b, c] = replace_axis(&index, indices.at(&index))[..] else { unreachable!() };
            expected.values[(a * 4 + b) * 5 + c] += updates.at(&index);
        }
        let actual = run_model(&[&data, &indices, &updates], 0, |_, x| {
            x[0].scatter(x[0].create_axis_indexing(axis as i64, x[1])?, &[x[1]], x[2], Some(Binary::Add))
        });
        actual.assert_near(&expected, 1e-6, axis);
    }
    let out_of_range = Array { dtype: DType::I64, shape: vec![1], values: vec![3.0] };
    let error = try_run_model(&[&data, &out_of_range], 0, |_, x| x[0].take(0, x[1])).unwrap_err();
    assert!(error.status == Status::InvalidArgument && error.message.contains("index 3"), "{error}");
}

#[test]
fn elementwise_programs_broadcast_and_wrap() {
    let mut random = Rng::with_seed(5);
    let input = Array::random(&mut random, &[700, 2, 9]);
    let column = Array::random(&mut random, &[2, 1, 1]);
    let actual = run_model(&[&input, &column], 0, |_, x| {
        let transposed = x[0].permute(&[1, 2, 0])?;
        transposed.less(x[1])?.select(transposed.tanh()?, transposed.mul(x[1])?.add(2)?)
    });
    let expected = Array::from_fn(&[2, 9, 700], |index| {
        let x = input.at(&[index[2], index[0], index[1]]);
        let threshold = column.at(index);
        if x < threshold { x.tanh() } else { x * threshold + 2.0 }
    });
    actual.assert_near(&expected, 1e-6, "select");

    let [a, b] = [(); 2].map(|()| Array::random_integers(&mut random, &[300], -128..128, DType::I8));
    let expected = Array::from_fn(&[300], |index| {
        let a = a.at(index) as i8;
        let b = b.at(index) as i8;
        if b == 0 { 0.0 } else { a.wrapping_mul(a).wrapping_div(b).into() }
    });
    run_model(&[&a, &b], 0, |_, x| x[0].mul(x[0])?.div(x[1])).assert_near(&expected, 0.0, "int8");
}
