//! The KV cache, attention over it, and sampling.

use std::ops::Range;

use tensorspan::gpu::Gpu;
use tensorspan::graph::plan::RunParameter;
use tensorspan::graph::{FakeTensor, Heads, KeyMask, KvCacheType, RmsNorm, RopeLayout, SampleSettings, VisibleKeys};
use tensorspan::runtime::{Device, Input, RunInputs, RunMode, RunSetup, block_on};
use tensorspan::tensor::DType::{F32, I32};

use crate::support::{ExecutorPair, Tensor, assert_matches_cpu, open_gpu, random_floats, to_dims};

register_tests![
    cached_attention_matches_with_every_transform_and_mask,
    cache_keeps_its_tokens_as_it_grows_and_as_a_ring_wraps,
    non_finite_tokens_matter_only_until_they_are_truncated,
    sampled_tokens_match,
    sampling_applies_adjustments_and_rejects_non_finite_logits,
];

#[derive(Clone, Copy, Debug)]
struct Layer {
    /// The query head count, the KV head count and the head size.
    sizes: [usize; 3],
    cache_type: KvCacheType,
    has_norm: bool,
    /// The layout and the pair count.
    rope: Option<(RopeLayout, usize)>,
    softcap: Option<f32>,
    mask: KeyMask,
    max_capacity: Option<usize>,
}

const PLAIN_LAYER: Layer = Layer {
    sizes: [2, 1, 16],
    cache_type: KvCacheType::F16,
    has_norm: false,
    rope: None,
    softcap: None,
    mask: KeyMask::Causal,
    max_capacity: None,
};

impl Layer {
    /// Returns a fused projection's heads, the rotations and the key ranges, for `positions`.
    fn create_inputs(self, positions: &Range<usize>) -> [Tensor; 3] {
        let [head_count, kv_head_count, head_size] = self.sizes;
        let bounds: Vec<f64> =
            (0..2 * positions.len()).map(|_| fastrand::i32(-9..positions.end as i32 + 9).into()).collect();
        [
            random_floats(&[positions.len(), head_count + 2 * kv_head_count, head_size]),
            random_floats(&[positions.len(), 2 * self.rope.map_or(1, |(_, pair_count)| pair_count)]),
            Tensor::new(I32, &[positions.len(), 2], &bounds),
        ]
    }

    fn load(self, gpu: &Gpu) -> ExecutorPair {
        let [head_count, kv_head_count, head_size] = self.sizes.map(|size| size as i64);
        let pair = ExecutorPair::new(gpu, |builder| {
            let add_input = |tensor: &Tensor| {
                let mut shape = to_dims(&tensor.shape);
                shape[0] = builder.get_or_add_input_dim("tokens", 0);
                builder.add_input("", FakeTensor::new(tensor.dtype, shape))
            };
            let x = self.create_inputs(&(0..1)).iter().map(add_input).collect::<Result<Vec<_>, _>>()?;
            let weight = random_floats(&self.sizes[2..]).to_constant(builder)?;
            let norm = self.has_norm.then_some(RmsNorm { weight, epsilon: 1e-3 });
            let to_heads = |values| Heads { values, norm, rope: self.rope.map(|(layout, _)| (layout, x[1])) };
            let keys = to_heads(x[0].narrow(1, head_count, kv_head_count)?);
            let values = x[0].narrow(1, head_count + kv_head_count, kv_head_count)?;
            let position = builder.add_run_parameter(RunParameter::Position.to_index(), "position");
            let visible_keys = match self.mask {
                KeyMask::Causal => VisibleKeys::Causal,
                KeyMask::SlidingWindow(size) => VisibleKeys::SlidingWindow(size),
                KeyMask::Ranges => VisibleKeys::Ranges(x[2]),
            };
            let cache = builder.append_kv(keys, values, &position, self.cache_type, self.max_capacity)?;
            let scale = 6.0 / (head_size as f32).sqrt();
            Ok(vec![cache.attend(to_heads(x[0].narrow(1, 0, head_count)?), scale, self.softcap, visible_keys)?])
        });
        assert_eq!(pair.list_host_steps(), [""; 0]);
        pair
    }

    /// Runs both devices on `inputs` at `position`, and compares their results.
    #[track_caller]
    fn assert_step_matches(self, pair: &mut ExecutorPair, inputs: &[Tensor], position: usize) {
        let get_input = |index: usize| Input::Bytes(&inputs[index].shape, &inputs[index].bytes);
        let run_inputs = RunInputs { session: 1, position, ..RunInputs::new(&get_input) };
        let mut outputs = Vec::new();
        block_on(pair.gpu.loaded.run(&pair.gpu.host, &run_inputs, &|_| Some(Device::Cpu), &mut outputs)).unwrap();

        let get_shape = |index: usize| &inputs[index].shape[..];
        let get_parameter = |_| position as i64;
        let setup =
            RunSetup { get_shape: &get_shape, get_parameter: &get_parameter, session: 1, mode: RunMode::HostOutputs };
        pair.cpu.bind_inputs(&setup).unwrap();
        inputs.iter().enumerate().for_each(|(index, input)| pair.cpu.bytes_mut(index).copy_from_slice(&input.bytes));
        pair.cpu.run().unwrap();

        // The devices round the cache differently.
        let tolerance = if self.cache_type == KvCacheType::F16 { 2e-3 } else { 4e-2 };
        let actual = outputs[0].as_ref().unwrap().bytes.chunks(4).map(bytemuck::pod_read_unaligned::<f32>);
        let expected: &[f32] = bytemuck::cast_slice(pair.cpu.output(0).1);
        assert_eq!(actual.len(), expected.len());
        for (index, (actual, expected)) in actual.zip(expected).enumerate() {
            let is_close = (actual - expected).abs() < tolerance || !(actual.is_finite() || expected.is_finite());
            assert!(is_close, "{self:?} at position {position}: element {index} is {actual}, expected {expected}");
        }
    }

    #[track_caller]
    fn assert_chunks_match(self, gpu: &Gpu, chunk_sizes: &[usize]) {
        let mut pair = self.load(gpu);
        let mut position = 0;
        for chunk_size in chunk_sizes {
            self.assert_step_matches(&mut pair, &self.create_inputs(&(position..position + chunk_size)), position);
            position += chunk_size;
        }
    }
}

fn cached_attention_matches_with_every_transform_and_mask() {
    let gpu = open_gpu();
    fastrand::seed(1);
    let cache_type = KvCacheType::Q8_0;
    let halves = |pair_count| Some((RopeLayout::SplitHalves, pair_count));
    for layer in [
        Layer { sizes: [6, 2, 64], rope: Some((RopeLayout::Interleaved, 32)), ..PLAIN_LAYER },
        Layer { sizes: [2, 2, 136], has_norm: true, rope: halves(21), mask: KeyMask::SlidingWindow(9), ..PLAIN_LAYER },
        Layer { sizes: [3, 1, 8], softcap: Some(2.0), mask: KeyMask::Ranges, ..PLAIN_LAYER },
        Layer { sizes: [4, 2, 80], cache_type, has_norm: true, rope: halves(40), ..PLAIN_LAYER },
        Layer { sizes: [1, 1, 512], ..PLAIN_LAYER },
    ] {
        layer.assert_chunks_match(&gpu, &[1, 37, 1, 3, 6]);
    }
}

fn cache_keeps_its_tokens_as_it_grows_and_as_a_ring_wraps() {
    let gpu = open_gpu();
    fastrand::seed(2);
    let ring = Layer { mask: KeyMask::SlidingWindow(560), max_capacity: Some(768), ..PLAIN_LAYER };
    for layer in [PLAIN_LAYER, Layer { cache_type: KvCacheType::Q8_0, ..ring }] {
        layer.assert_chunks_match(&gpu, &[200, 56, 1, 200, 100, 1, 3, 200, 20, 1, 2]);
    }
}

fn non_finite_tokens_matter_only_until_they_are_truncated() {
    let gpu = open_gpu();
    fastrand::seed(3);
    for layer in [PLAIN_LAYER, Layer { cache_type: KvCacheType::Q8_0, ..PLAIN_LAYER }] {
        let mut pair = layer.load(&gpu);
        layer.assert_step_matches(&mut pair, &layer.create_inputs(&(0..20)), 0);
        for (head_index, value) in [(2, f32::NEG_INFINITY), (3, f32::NAN)] {
            let mut inputs = layer.create_inputs(&(20..21));
            inputs[0].bytes[head_index * 64..][..64].copy_from_slice(bytemuck::cast_slice(&[value; 16]));
            layer.assert_step_matches(&mut pair, &inputs, 20);
            for positions in [21..22, 22..30, 12..19, 19..20] {
                layer.assert_step_matches(&mut pair, &layer.create_inputs(&positions), positions.start);
            }
        }
    }
}

fn assert_sample_matches(gpu: &Gpu, logits: &[f64], settings: &[SampleSettings], adjustments: &[[f64; 2]]) {
    let rows: Vec<f64> = settings.iter().flat_map(|settings| settings.to_row()).map(f64::from).collect();
    let inputs = [
        Tensor::new(F32, &[settings.len(), logits.len()], &logits.repeat(settings.len())),
        Tensor::new(F32, &[settings.len(), SampleSettings::WIDTH], &rows),
        Tensor::new(F32, &[adjustments.len(), 2], adjustments.as_flattened()),
    ];
    assert_matches_cpu(gpu, &inputs, |x| Ok(vec![x[0].sample(x[1], x[2])?]));
}

fn sampled_tokens_match() {
    let gpu = open_gpu();
    fastrand::seed(4);
    // A logit is a multiple of `step`, so a coarse one creates ties.
    for (vocabulary_size, spread, step) in
        [(1, 1.0, 0.1), (70, 4.0, 0.5), (3000, 0.1, 1e-6), (5000, 30.0, 1e-3), (140_000, 3000.0, 1e-3)]
    {
        let logits: Vec<f64> =
            (0..vocabulary_size).map(|_| ((fastrand::f64() - 0.5) * spread / step).round() * step).collect();
        let create_settings = |_| SampleSettings {
            top_k: [0.0, 0.0, 1.0, 5.0, 40.0, 1000.0][fastrand::usize(..6)],
            top_p: [1.0, 0.0, fastrand::f32(), 0.95][fastrand::usize(..4)],
            min_p: [0.0, 0.0, 0.0, 1.0, fastrand::f32()][fastrand::usize(..5)],
            temperature: [0.0, 1.0, 0.3, 2.0][fastrand::usize(..4)],
            uniform: fastrand::f32(),
        };
        let row_count = if vocabulary_size > 10_000 { 8 } else { 40 };
        assert_sample_matches(&gpu, &logits, &(0..row_count).map(create_settings).collect::<Vec<_>>(), &[]);
    }
}

fn sampling_applies_adjustments_and_rejects_non_finite_logits() {
    let gpu = open_gpu();
    let rows = [(0.0, 0.9), (1e-30, 0.3), (1.0, 0.0), (1.0, 0.4), (1.0, 1.0 - f32::EPSILON)]
        .map(|(temperature, uniform)| SampleSettings { top_k: 3.0, top_p: 0.999, min_p: 0.0, temperature, uniform });
    let max = f64::from(f32::MAX);
    for (logits, adjustments) in [
        ([9.0, 3.0, -1.0], [[1.0, -max], [2.0, 0.0], [1.5, 2.0]]),
        ([max, max, -max], [[1.0, f64::NEG_INFINITY], [0.5, 0.0], [2.0, 0.0]]),
        ([1.0, 2.0, 3.0], [[1.0, -max]; 3]),
        ([1.0, f64::NAN, 3.0], [[1.0, 0.0]; 3]),
        ([1.0, f64::NEG_INFINITY, 3.0], [[1.0, 0.0]; 3]),
    ] {
        assert_sample_matches(&gpu, &logits, &rows, &adjustments);
    }
}
