use fastrand::Rng;

use crate::cpu::tests::{Array, compile_model, run_executor, run_model};
use crate::graph::nn::{Activation, apply_glu, apply_rms_norm};
use crate::graph::{ActivationPrecision, GateActivation, Kernel};
use crate::tensor::DType;

#[test]
fn block_quantized_matmul_supports_any_block_size() {
    let mut rng = Rng::with_seed(1);
    for bits in [4, 8] {
        for block_size in [2, 8, 16, 24, 48, 80, 96, 384, 1024] {
            let column_count = 5;
            let block_count = 3;
            // The last block is almost empty, so most of its sub-blocks lie past the end of `k`.
            let k = (block_count - 1) * block_size + 1;
            let lhs = Array::random(&mut rng, &[6, k]);
            let packed = Array::random_integers(
                &mut rng,
                &[column_count, block_count, block_size * bits / 8],
                0..256,
                DType::U8,
            );
            let scales = Array::random(&mut rng, &[column_count, block_count]);
            let zero_points = Array::random_integers(&mut rng, &[column_count, block_count], 0..1 << bits, DType::F32);
            let get_weight = |k_index: usize, column: usize| {
                let block = k_index / block_size;
                let bit_offset = k_index % block_size * bits;
                let quant = (packed.at(&[column, block, bit_offset / 8]) as usize >> (bit_offset % 8)) % (1 << bits);
                (quant as f64 - zero_points.at(&[column, block])) * scales.at(&[column, block])
            };
            let expected = Array::from_fn(&[6, column_count], |index| {
                (0..k).map(|k_index| lhs.at(&[index[0], k_index]) * get_weight(k_index, index[1])).sum()
            });
            for constant_count in [3, 0] {
                let actual = run_model(&[&lhs, &packed, &scales, &zero_points], constant_count, |_, x| {
                    x[0].matmul_blocks(x[1], x[2], x[3], bits, ActivationPrecision::Int16)
                });
                actual.assert_near(&expected, 1e-4, (bits, block_size, constant_count));
            }
        }
    }
}

#[test]
fn dequantized_matmul_uses_int32_only_if_the_sum_cannot_overflow() {
    for (k, declared_k, expects_integer_kernel) in
        [(33_025, "33025", true), (33_026, "33026", false), (40_000, "k", false)]
    {
        let input_types = [(DType::U8, vec!["1", declared_k]), (DType::U8, vec![declared_k, "1"])];
        let mut executor = compile_model(&input_types, |builder, x| {
            let scale = builder.full(&[], 1.0 / 255.0, DType::F32)?;
            let zero_point = builder.full(&[], 0, DType::U8)?;
            x[0].dequantize(scale, zero_point, None)?.matmul(x[1].dequantize(scale, zero_point, None)?)
        })
        .unwrap();
        let uses_integer_kernel = executor.plan().steps.iter().any(|step| step.kernel == Kernel::MatMulInteger);
        assert_eq!(uses_integer_kernel, expects_integer_kernel, "k = {k}");
        let [lhs, rhs] = [[1, k], [k, 1]].map(|shape| Array { dtype: DType::U8, ..Array::from_fn(&shape, |_| 255.0) });
        run_executor(&mut executor, &[&lhs, &rhs]).unwrap()[0].assert_near(
            &Array::from_fn(&[1, 1], |_| k as f64),
            1e-4,
            k,
        );
    }
}

#[test]
fn block_quantized_matmul_accepts_one_scale_for_all_blocks() {
    let mut rng = Rng::with_seed(1);
    let lhs = Array::random(&mut rng, &[2, 32]);
    let quants = Array::random_integers(&mut rng, &[32, 3], -128..128, DType::I8);
    let actual = run_model(&[&lhs, &quants], 1, |builder, x| {
        let scale = builder.full(&[], 0.5, DType::F32)?;
        x[0].matmul(x[1].dequantize(scale, builder.full(&[], 3, DType::I8)?, Some((0, 16)))?)
    });
    let expected = Array::from_fn(&[2, 3], |index| {
        (0..32).map(|k| lhs.at(&[index[0], k]) * (quants.at(&[k, index[1]]) - 3.0) * 0.5).sum()
    });
    actual.assert_near(&expected, 1e-4, "scalar parameters");
}

#[test]
fn norm_and_gate_fuse_into_block_quantized_matmuls() {
    let mut rng = Rng::with_seed(2);
    let x = Array::random(&mut rng, &[5, 64]);
    let norm_weight = Array::random(&mut rng, &[64]);
    let scales = Array::random(&mut rng, &[9, 2]);
    let quants = [(); 2].map(|()| Array::random_integers(&mut rng, &[9, 2, 32], 124..132, DType::U8));
    for (activation, gate) in
        [(Activation::Silu, GateActivation::Silu), (Activation::GeluTanh, GateActivation::GeluTanh)]
    {
        let [mut fused, mut reference] = [true, false].map(|is_quantized| {
            compile_model(&[(DType::F32, vec!["n", "64"])], |builder, x| {
                let normalized = apply_rms_norm(x[0], norm_weight.constant(builder)?, -1, 0.25)?;
                let scales = scales.constant(builder)?;
                let project = |quants: &Array| {
                    let quants = quants.constant(builder)?;
                    if is_quantized {
                        let zero_point = builder.full(&[], 128, DType::F32)?;
                        return normalized.matmul_blocks(quants, scales, zero_point, 8, ActivationPrecision::Int16);
                    }
                    let weights = quants.cast(DType::F32)?.sub(128)?.mul(scales.unsqueeze(2)?)?;
                    normalized.matmul(weights.flatten(1..3)?.transpose()?)
                };
                apply_glu(project(&quants[0])?, project(&quants[1])?, activation)
            })
            .unwrap()
        });
        let [step] = &fused.plan().steps[..] else { panic!("expected one step, got {:?}", fused.plan().steps) };
        assert!(matches!(&step.kernel, Kernel::MatMulQuantized(projection) if projection.gate == Some(gate)));
        let expected = run_executor(&mut reference, &[&x]).unwrap().remove(0);
        run_executor(&mut fused, &[&x]).unwrap()[0].assert_near(&expected, 1e-4, gate);
    }
}

#[test]
fn block_quantized_matmul_keeps_the_sign_of_an_infinite_activation() {
    let x = Array::from_fn(&[2, 32], |index| if index == [0, 3] { f64::INFINITY } else { 1.0 });
    let quants = Array { dtype: DType::U8, ..Array::from_fn(&[2, 1, 32], |index| [130.0, 125.0][index[0]]) };
    let actual = run_model(&[&x, &quants], 1, |builder, x| {
        let scales = builder.add_vector(DType::F32, &[0.5_f32, 2.0])?;
        x[0].matmul_blocks(x[1], scales, builder.full(&[], 128, DType::F32)?, 8, ActivationPrecision::Int8)
    });
    assert_eq!(actual.values, [f64::INFINITY, f64::NEG_INFINITY, 32.0, -192.0]);
}

#[test]
fn projections_of_one_operand_merge_into_one_step() {
    let mut rng = Rng::with_seed(3);
    let x = Array::random(&mut rng, &[5, 32]);
    let mut generate_weights = |width: usize| {
        let quants = Array::random_integers(&mut rng, &[width, 1, 32], 120..136, DType::U8);
        [quants, Array::random(&mut rng, &[width, 1]), Array::random(&mut rng, &[width])]
    };
    let weights = [12, 4, 8, 4].map(&mut generate_weights);
    for has_bias in [false, true] {
        let mut executor = compile_model(&[(DType::F32, vec!["n", "32"])], |builder, x| {
            let zero_point = builder.full(&[], 128, DType::F32)?;
            let mut results = Vec::new();
            for [quants, scales, bias] in &weights {
                let [quants, scales] = [quants.constant(builder)?, scales.constant(builder)?];
                let result = x[0].matmul_blocks(quants, scales, zero_point, 8, ActivationPrecision::Int16)?;
                results.push(if has_bias { result.add(bias.constant(builder)?)? } else { result });
            }
            builder.concat(&results, 1)
        })
        .unwrap();
        let steps = executor.plan().steps.iter().filter(|step| step.kernel != Kernel::Copy);
        let matrix_counts = steps.map(|step| step.inputs.len() - 1);
        assert_eq!(matrix_counts.collect::<Vec<_>>(), [3, 1]);
        let columns: Vec<_> =
            weights.iter().flat_map(|arrays| (0..arrays[2].values.len()).map(move |column| (arrays, column))).collect();
        let expected = Array::from_fn(&[5, columns.len()], |index| {
            let ([quants, scales, bias], column) = columns[index[1]];
            let sum: f64 = (0..32).map(|k| x.at(&[index[0], k]) * (quants.at(&[column, 0, k]) - 128.0)).sum();
            sum * scales.values[column] + if has_bias { bias.values[column] } else { 0.0 }
        });
        run_executor(&mut executor, &[&x]).unwrap()[0].assert_near(&expected, 1e-4, has_bias);
    }
}
