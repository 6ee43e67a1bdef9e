//! Matmuls, window kernels, normalization and attention, at sizes that select each variant and leave partial tiles.

use tensorspan::Result;
use tensorspan::gpu::Gpu;
use tensorspan::graph::{
    ActivationPrecision, AttentionOptions, NanPolicy, Norm, PoolKind, Reduction, SymInt, Value, Window,
};
use tensorspan::tensor::DType;

use crate::support::{
    ExecutorPair, Tensor, assert_matches_cpu, open_feature_variants, open_gpu, open_gpu_with, random_floats, to_dims,
};

register_tests![
    matmuls_with_epilogues_match,
    half_precision_weights_take_two_bytes,
    integer_matmuls_are_exact,
    quantized_matmuls_match_dequantized_weights,
    convolutions_match,
    pooling_and_fold_match,
    normalizations_match,
    attention_matches_with_masks_and_grouped_heads,
    kernels_with_subgroup_shuffles_match,
];

/// `[m, k, n]` that select the matvec, the small tiles and the large tiles.
const MATMUL_SIZES: [[usize; 3]; 7] =
    [[1, 300, 37], [3, 68, 20], [2, 1100, 8], [35, 70, 33], [20, 192, 40], [4100, 37, 68], [4100, 64, 72]];

fn matmuls_with_epilogues_match() {
    for gpu in open_feature_variants() {
        fastrand::seed(1);
        for [m, k, n] in MATMUL_SIZES {
            assert_matches_cpu(
                &gpu,
                &[
                    random_floats(&[m, k]),
                    random_floats(&[k, n]),
                    random_floats(&[n, k]),
                    random_floats(&[n]),
                    random_floats(&[m, n]),
                ],
                |x| Ok(vec![x[0].matmul(x[1])?.add(x[3])?.max(0.0)?.add(x[4])?, x[0].matmul(x[2].transpose()?)?]),
            );
        }
        assert_matches_cpu(
            &gpu,
            &[
                random_floats(&[2, 3, 9, 17]),
                random_floats(&[3, 9, 6]),
                random_floats(&[17, 5]),
                random_floats(&[2, 0]),
            ],
            |x| {
                let shared = x[0].permute(&[1, 0, 2, 3])?.matmul(x[2].flip(0)?)?;
                Ok(vec![x[0].transpose()?.matmul(x[1])?, shared, x[3].matmul(x[3].transpose()?)?])
            },
        );
    }
}

fn half_precision_weights_take_two_bytes() {
    for gpu in open_feature_variants() {
        fastrand::seed(8);
        for (dtype, [m, k, n]) in
            [(DType::F16, [1, 512, 256]), (DType::F16, [35, 520, 252]), (DType::BF16, [9, 515, 255])]
        {
            let inputs = [random_floats(&[m, k])];
            let window = create_window(&[1], 1, 1);
            let mut pair = ExecutorPair::with_fixed_shapes(&gpu, &inputs, |x| {
                let weight =
                    |shape: &[usize]| Tensor::random(dtype, shape).to_constant(x[0].builder())?.cast(DType::F32);
                let convolved =
                    x[0].unsqueeze(0)?.convolve(weight(&[n, 1, k])?, &window, 1, &to_dims(&[0]), &to_dims(&[m]))?;
                Ok(vec![x[0].matmul(weight(&[k, n])?)?, x[0].matmul(weight(&[n, k])?.transpose()?)?, convolved])
            });
            assert_eq!(pair.list_host_steps(), [""; 0]);
            assert!(gpu.allocated_bytes() < (3 * k * n * 2 + 4096) as u64);
            pair.assert_outputs_match(&inputs);
        }
    }
}

/// Compares the first output of `build_graph` with the second, which computes the same result from simpler operations on the CPU.
fn assert_matches_reference(
    gpu: &Gpu,
    inputs: &[Tensor],
    build_graph: impl for<'g> Fn(&[Value<'g>]) -> Result<[Value<'g>; 2]>,
) {
    let mut fused = ExecutorPair::with_fixed_shapes(gpu, inputs, |x| Ok(vec![build_graph(x)?[0]]));
    assert_eq!(fused.list_host_steps(), [""; 0]);
    let actual = fused.run_on_gpu(inputs).unwrap_or_else(|error| panic!("{error}"));
    let expected =
        ExecutorPair::with_fixed_shapes(gpu, inputs, |x| Ok(vec![build_graph(x)?[1]])).run_on_cpu(inputs).unwrap();
    fused.assert_outputs_close(&actual, &expected);
}

fn integer_matmuls_are_exact() {
    let gpu = open_gpu();
    fastrand::seed(2);
    for [m, k, n] in [[1, 3000, 9], [35, 70, 33], [20, 72, 40]] {
        let inputs = [
            Tensor::random(DType::U8, &[m, k]),
            Tensor::random(DType::I8, &[k, n]),
            Tensor::random(DType::U8, &[]),
            Tensor::random(DType::I8, &[n]),
        ];
        assert_matches_reference(&gpu, &inputs, |x| {
            let subtract_zero_point = |index: usize| x[index].cast(DType::I32)?.sub(x[index + 2].cast(DType::I32)?);
            Ok([x[0].matmul_integer(x[1], x[2], x[3])?, subtract_zero_point(0)?.matmul(subtract_zero_point(1)?)?])
        });
    }
}

fn quantized_matmuls_match_dequantized_weights() {
    for gpu in open_feature_variants() {
        fastrand::seed(3);
        for ([m, k, n], bits, block_size) in [
            ([1, 600, 19], 4, 32),
            ([2, 70, 8], 8, 16),
            ([1, 90, 5], 4, 16),
            ([9, 100, 36], 4, 32),
            ([6, 96, 7], 8, 32),
            ([6, 40, 7], 4, 32),
            ([1, 2048, 12], 4, 128),
            ([3, 576, 40], 4, 32),
            ([4100, 64, 68], 4, 32),
        ] {
            let block_count = usize::div_ceil(k, block_size);
            let quants = Tensor::random(DType::U8, &[n, block_count, block_size * bits / 8]);
            let parameters = [random_floats(&[n, block_count]), random_floats(&[n, block_count])];
            assert_matches_reference(&gpu, &[random_floats(&[m, k]), random_floats(&[n])], |x| {
                let builder = x[0].builder();
                let packed = quants.to_constant(builder)?;
                let scales = parameters[0].to_constant(builder)?;
                let zero_points = match n % 2 {
                    0 => parameters[1].to_constant(builder)?,
                    _ => builder.full(&[], 1_i64 << (bits - 1), DType::F32)?,
                };
                let unpacked = match bits {
                    4 => builder.stack(&[packed.rem(16)?, packed.div(16)?], 3)?.flatten(2..4)?,
                    _ => packed,
                };
                let weights = unpacked.cast(DType::F32)?.sub(zero_points.unsqueeze(-1)?)?.mul(scales.unsqueeze(2)?)?;
                let reference = x[0].matmul(weights.flatten(1..3)?.narrow(1, 0, k as i64)?.transpose()?)?;
                let actual = x[0].matmul_blocks(packed, scales, zero_points, bits, ActivationPrecision::Int16)?;
                Ok([actual.add(x[1])?, reference.add(x[1])?])
            });
        }
    }
}

fn create_window(kernel: &[usize], stride: usize, dilation: usize) -> Window {
    Window { kernel: kernel.to_vec(), strides: vec![stride; kernel.len()], dilations: vec![dilation; kernel.len()] }
}

/// Returns the leading padding and the output's spatial shape for `window` over `image` with a padding of 1.
fn compute_window_grid(window: &Window, image: &[usize]) -> (Vec<SymInt>, Vec<usize>) {
    let count_positions =
        |axis: usize| (image[axis] + 1 - (window.kernel[axis] - 1) * window.dilations[axis]) / window.strides[axis] + 1;
    (vec![1.into(); image.len()], (0..image.len()).map(count_positions).collect())
}

fn convolutions_match() {
    let gpu = open_gpu();
    fastrand::seed(4);
    // The spatial shape, `[channels, output_channels, groups]` and the window.
    let cases: [(&[usize], [usize; 3], Window); 7] = [
        (&[11, 13], [3, 10, 1], create_window(&[3, 3], 2, 1)),
        (&[9, 8], [8, 36, 1], create_window(&[3, 2], 1, 2)),
        (&[40], [8, 6, 2], create_window(&[4], 1, 1)),
        (&[1], [24, 8, 1], create_window(&[3], 1, 1)),
        (&[4, 3, 5], [2, 4, 1], create_window(&[2, 3, 1], 1, 1)),
        (&[7, 6], [8, 8, 8], create_window(&[3, 3], 2, 1)),
        (&[7, 6], [3, 6, 3], create_window(&[3, 3], 1, 1)),
    ];
    for (image, [channels, output_channels, groups], window) in cases {
        let weights = random_floats(&[&[output_channels, channels / groups], &window.kernel[..]].concat());
        let (padding, grid_shape) = compute_window_grid(&window, image);
        assert_matches_cpu(
            &gpu,
            &[random_floats(&[&[2], image, &[channels]].concat()), weights.clone(), random_floats(&[output_channels])],
            |x| {
                let convolve = |weights| {
                    x[0].convolve(Value::move_axis(weights, 1, -1)?, &window, groups, &padding, &to_dims(&grid_shape))
                };
                Ok(vec![convolve(x[1])?, convolve(weights.to_constant(x[0].builder())?)?.add(x[2])?.max(0.0)?])
            },
        );
    }
}

fn pooling_and_fold_match() {
    let gpu = open_gpu();
    fastrand::seed(5);
    for (channels, window) in [(8, create_window(&[3, 3], 2, 1)), (3, create_window(&[2, 3], 1, 2))] {
        let (padding, grid_shape) = compute_window_grid(&window, &[7, 8]);
        let patches = random_floats(&[2, grid_shape[0], grid_shape[1], window.kernel.iter().product(), channels]);
        assert_matches_cpu(&gpu, &[random_floats(&[2, 7, 8, channels]), patches], |x| {
            let pool = |kind| x[0].pool(kind, &window, &padding, &to_dims(&grid_shape));
            Ok(vec![pool(PoolKind::Max)?, pool(PoolKind::Sum)?, x[1].col2im(&window, &padding, &to_dims(&[7, 8]))?])
        });
    }
}

/// Returns an additive mask in which the first row and about a third of the other elements are negative infinity.
fn create_mask(shape: &[usize]) -> Tensor {
    let is_masked = |index: usize| index < shape[shape.len() - 1] || fastrand::u8(..3) == 0;
    let values =
        (0..shape.iter().product()).map(|index| if is_masked(index) { f64::NEG_INFINITY } else { fastrand::f64() });
    Tensor::new(DType::F32, shape, &values.collect::<Vec<_>>())
}

fn normalizations_match() {
    let gpu = open_gpu();
    fastrand::seed(6);
    for [rows, columns] in [[70, 5], [3, 384], [2, 2051]] {
        assert_matches_cpu(
            &gpu,
            &[random_floats(&[rows, columns]), random_floats(&[columns]), create_mask(&[rows, columns])],
            |x| {
                let layer = x[0].add(10.0)?.normalize(Norm::Layer(1e-5.into()))?.mul(x[1])?;
                Ok(vec![layer, x[0].normalize(Norm::Rms(1e-6.into()))?, x[2].mul(100.0)?.normalize(Norm::Softmax)?])
            },
        );
    }
}

fn attention_matches_with_masks_and_grouped_heads() {
    let gpu = open_gpu();
    fastrand::seed(7);
    for [query_count, key_count, head_size, value_size] in [
        [37, 70, 40, 72],
        [70, 64, 64, 32],
        [8, 20, 6, 10],
        [1, 300, 16, 68],
        [2, 4200, 12, 134],
        [3, 5, 7, 3],
        [5, 0, 4, 4],
    ] {
        let inputs = [
            random_floats(&[2, query_count, 4, head_size]),
            random_floats(&[2, 2, key_count, head_size]),
            random_floats(&[2, 2, key_count, value_size]),
            create_mask(&[query_count, key_count]),
        ];
        assert_matches_cpu(&gpu, &inputs, |x| {
            let attend = |mask, causal, nan_policy| {
                let settings = AttentionOptions { scale: 0.7.into(), is_causal: causal, nan_policy };
                let offset = SymInt::from(key_count as i64 - query_count as i64 - 1);
                x[0].builder().attention([x[0].permute(&[0, 2, 1, 3])?, x[1], x[2]], mask, settings, offset)
            };
            Ok(vec![
                attend(None, true, NanPolicy::Propagate)?,
                attend(Some(x[3]), false, NanPolicy::Propagate)?,
                attend(Some(x[3]), true, NanPolicy::ZeroIfFullyMasked)?,
            ])
        });
    }
}

fn kernels_with_subgroup_shuffles_match() {
    let gpu = open_gpu_with(None);
    fastrand::seed(9);
    for shape in [[17, 301], [2, 2051]] {
        assert_matches_cpu(&gpu, &[random_floats(&shape), Tensor::random(DType::I8, &shape)], |x| {
            let normalized = [Norm::Layer(1e-5.into()), Norm::Softmax].map(|norm| x[0].mul(20.0)?.normalize(norm));
            normalized.into_iter().chain([x[1].reduce(Reduction::ArgMax, &[1]), x[0].abs()?.sum(&[1])]).collect()
        });
    }
    let inputs = [37, 70, 70].map(|length| random_floats(&[1, 2, length, 16]));
    assert_matches_cpu(&gpu, &inputs, |x| {
        let options = AttentionOptions { scale: 4.0.into(), is_causal: true, nan_policy: NanPolicy::Propagate };
        Ok(vec![x[0].builder().attention([x[0], x[1], x[2]], None, options, 33.into())?])
    });
}
