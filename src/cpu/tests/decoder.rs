//! The KV cache and attention over it, against a float64 reference.

use std::ops::Range;

use fastrand::Rng;

use super::allocator::count_allocations;
use super::array::Array;
use super::harness::compile_model;
use crate::cpu::{CpuExecutor, ThreadPool};
use crate::graph::plan::RunParameter;
use crate::graph::{Heads, KeyMask, KvCacheType, RmsNorm, RopeLayout, SymInt, VisibleKeys};
use crate::runtime::{RunMode, RunSetup};
use crate::tensor::DType::{F32, I32};

const EPSILON: f32 = 1e-3;

#[derive(Clone, Copy, Debug)]
struct Layer {
    head_count: usize,
    kv_head_count: usize,
    head_size: usize,
    cache_type: KvCacheType,
    has_norm: bool,
    /// The layout and the pair count.
    rope: Option<(RopeLayout, usize)>,
    softcap: Option<f32>,
    mask: KeyMask,
    max_capacity: Option<usize>,
}

const PLAIN_LAYER: Layer = Layer {
    head_count: 3,
    kv_head_count: 1,
    head_size: 16,
    cache_type: KvCacheType::F16,
    has_norm: false,
    rope: None,
    softcap: None,
    mask: KeyMask::Causal,
    max_capacity: None,
};

/// The inputs of a layer for every position.
#[derive(Clone)]
struct Sequence {
    /// `[length, head_count + 2 * kv_head_count, head_size]`, as a fused projection produces it.
    heads: Array,
    rotations: Array,
    key_ranges: Array,
    norm_weights: Array,
}

impl Layer {
    fn get_scale(self) -> f32 {
        6.0 / (self.head_size as f32).sqrt()
    }

    fn create_sequence(self, random: &mut Rng, length: usize) -> Sequence {
        Sequence {
            heads: Array::random(random, &[length, self.head_count + 2 * self.kv_head_count, self.head_size]),
            rotations: Array::random(random, &[length, 2 * self.rope.map_or(1, |(_, pair_count)| pair_count)]),
            key_ranges: Array::random_integers(random, &[length, 2], -20..length as i64 + 20, I32),
            norm_weights: Array::random(random, &[self.head_size]),
        }
    }

    fn compile(self) -> CpuExecutor {
        let sizes = [self.head_count + 2 * self.kv_head_count, self.head_size].map(|size| size.to_string());
        let inputs = [
            (F32, vec!["t", &sizes[0], &sizes[1]]),
            (F32, vec!["t", "r"]),
            (I32, vec!["t", "2"]),
            (F32, vec![&*sizes[1]]),
        ];
        let executor = compile_model(&inputs, |builder, x| {
            let slice_heads =
                |start: usize, count: usize| x[0].narrow(1, SymInt::from(start as i64), SymInt::from(count as i64));
            let norm = self.has_norm.then_some(RmsNorm { weight: x[3], epsilon: EPSILON });
            let to_heads = |values| Heads { values, norm, rope: self.rope.map(|(layout, _)| (layout, x[1])) };
            let keys = to_heads(slice_heads(self.head_count, self.kv_head_count)?);
            let values = slice_heads(self.head_count + self.kv_head_count, self.kv_head_count)?;
            let position = builder.add_run_parameter(RunParameter::Position.to_index(), "position");
            let visible_keys = match self.mask {
                KeyMask::Causal => VisibleKeys::Causal,
                KeyMask::SlidingWindow(size) => VisibleKeys::SlidingWindow(size),
                KeyMask::Ranges => VisibleKeys::Ranges(x[2]),
            };
            let cache = builder.append_kv(keys, values, &position, self.cache_type, self.max_capacity)?;
            cache.attend(to_heads(slice_heads(0, self.head_count)?), self.get_scale(), self.softcap, visible_keys)
        });
        executor.unwrap()
    }

    fn transform_head(self, sequence: &Sequence, position: usize, head_index: usize) -> Vec<f64> {
        let mut head = sequence.get_head(position, head_index).to_vec();
        if self.has_norm {
            let rms = (head.iter().map(|x| x * x).sum::<f64>() / head.len() as f64 + f64::from(EPSILON)).sqrt();
            head.iter_mut().zip(&sequence.norm_weights.values).for_each(|(x, weight)| *x *= weight / rms);
        }
        let Some((layout, pair_count)) = self.rope else { return head };
        for pair in 0..pair_count {
            let (a, b) =
                if layout == RopeLayout::Interleaved { (2 * pair, 2 * pair + 1) } else { (pair, pair + pair_count) };
            let [cos, sin] = [pair, pair_count + pair].map(|index| sequence.rotations.at(&[position, index]));
            (head[a], head[b]) = (head[a] * cos - head[b] * sin, head[b] * cos + head[a] * sin);
        }
        head
    }

    fn compute_reference(self, sequence: &Sequence, positions: Range<usize>) -> Array {
        let mut values = Vec::new();
        let transform_keys = |position| -> Vec<_> {
            (0..self.kv_head_count)
                .map(|head| self.transform_head(sequence, position, self.head_count + head))
                .collect()
        };
        let keys: Vec<_> = (0..positions.end).map(transform_keys).collect();
        for position in positions.clone() {
            let get_bound =
                |index| sequence.key_ranges.at(&[position, index]).clamp(0.0, positions.end as f64) as usize;
            let visible = match self.mask {
                KeyMask::Causal => 0..position + 1,
                KeyMask::SlidingWindow(size) => (position + 1).saturating_sub(size)..position + 1,
                KeyMask::Ranges => get_bound(0)..get_bound(1),
            };
            for head in 0..self.head_count {
                let kv_head = head / (self.head_count / self.kv_head_count);
                let query = self.transform_head(sequence, position, head);
                let compute_weight = |key_position: usize| {
                    let dot: f64 = query.iter().zip(&keys[key_position][kv_head]).map(|(q, k)| q * k).sum();
                    let score = dot * f64::from(self.get_scale());
                    self.softcap.map(f64::from).map_or(score, |softcap| softcap * (score / softcap).tanh()).exp()
                };
                let weights: Vec<f64> = visible.clone().map(compute_weight).collect();
                let total: f64 = weights.iter().sum();
                let mut sums = vec![0.0; self.head_size];
                for (key_position, weight) in visible.clone().zip(weights) {
                    let value = sequence.get_head(key_position, self.head_count + self.kv_head_count + kv_head);
                    sums.iter_mut().zip(value).for_each(|(sum, value)| *sum += value * weight / total);
                }
                values.extend(sums);
            }
        }
        Array { dtype: F32, shape: vec![positions.len(), self.head_count * self.head_size], values }
    }

    /// Feeds `sequence` in chunks of `chunk_sizes`, and compares each chunk's result with the reference.
    #[track_caller]
    fn assert_matches_reference(self, sequence: &Sequence, chunk_sizes: &[usize]) {
        let tolerance = if self.cache_type == KvCacheType::F16 { half::f16::EPSILON.to_f64() } else { 4e-2 };
        let mut executor = self.compile();
        let mut position = 0;
        for chunk_size in chunk_sizes {
            let positions = position..position + chunk_size;
            position = positions.end;
            let expected = self.compute_reference(sequence, positions.clone());
            sequence.run(&mut executor, positions.clone()).assert_near(&expected, tolerance, (self, positions));
        }
    }
}

impl Sequence {
    fn get_head(&self, position: usize, head_index: usize) -> &[f64] {
        let shape = &self.heads.shape;
        &self.heads.values[(position * shape[1] + head_index) * shape[2]..][..shape[2]]
    }

    fn bind_inputs(&self, executor: &mut CpuExecutor, positions: Range<usize>) {
        let slice_rows = |array: &Array| {
            let row_len = array.values.len() / array.shape[0];
            let values = array.values[positions.start * row_len..positions.end * row_len].to_vec();
            Array { dtype: array.dtype, shape: [&[positions.len()], &array.shape[1..]].concat(), values }
        };
        let inputs = [
            slice_rows(&self.heads),
            slice_rows(&self.rotations),
            slice_rows(&self.key_ranges),
            self.norm_weights.clone(),
        ];
        let setup = RunSetup {
            get_shape: &|index| &inputs[index].shape,
            get_parameter: &|_| positions.start as i64,
            session: 1,
            mode: RunMode::HostOutputs,
        };
        executor.bind_inputs(&setup).unwrap();
        inputs.iter().enumerate().for_each(|(index, input)| executor.bytes_mut(index).copy_from_slice(&input.bytes()));
    }

    fn run(&self, executor: &mut CpuExecutor, positions: Range<usize>) -> Array {
        self.bind_inputs(executor, positions);
        executor.run().unwrap();
        let (shape, bytes) = executor.output(0);
        Array::from_bytes(F32, shape, bytes)
    }
}

#[test]
fn attention_matches_the_reference_for_random_layers() {
    let mut random = Rng::with_seed(1);
    for index in 0..24 {
        let head_size = [8, 24, 64, 80, 136, 512][index % 6];
        let kv_head_count = random.usize(1..3);
        let layout = [RopeLayout::Interleaved, RopeLayout::SplitHalves][random.usize(..2)];
        let layer = Layer {
            head_count: kv_head_count * random.usize(1..6),
            kv_head_count,
            head_size,
            cache_type: [KvCacheType::F16, KvCacheType::Q8_0][index / 12],
            has_norm: random.bool(),
            rope: (index % 5 != 0).then(|| (layout, random.usize(1..=head_size / 2))),
            softcap: (index % 4 == 0).then_some(2.0),
            mask: [KeyMask::Causal, KeyMask::SlidingWindow(random.usize(1..40)), KeyMask::Ranges][random.usize(..3)],
            max_capacity: None,
        };
        let chunk_sizes: &[usize] = if head_size > 64 { &[9, 1, 2] } else { &[59, 1, 10, 2, 1] };
        layer.assert_matches_reference(&layer.create_sequence(&mut random, chunk_sizes.iter().sum()), chunk_sizes);
    }
}

#[test]
fn cache_keeps_its_tokens_as_it_grows_and_as_a_ring_wraps() {
    for (mask, max_capacity) in [(KeyMask::Causal, None), (KeyMask::SlidingWindow(300), Some(512))] {
        let layer = Layer { head_count: 2, kv_head_count: 2, head_size: 8, mask, max_capacity, ..PLAIN_LAYER };
        let sequence = layer.create_sequence(&mut Rng::with_seed(2), 700);
        layer.assert_matches_reference(&sequence, &[200, 55, 1, 1, 200, 3, 213, 1, 5]);
    }
}

#[test]
fn dot_products_do_not_overflow_when_all_elements_are_equal() {
    for (cache_type, magnitude) in [(KvCacheType::F16, 1e30), (KvCacheType::Q8_0, -1e5), (KvCacheType::F16, 0.0)] {
        let layer = Layer { head_count: 1, head_size: 128, cache_type, ..PLAIN_LAYER };
        let mut sequence = layer.create_sequence(&mut Rng::with_seed(3), 70);
        let get_element = |index: &[usize]| if index[1] == 2 { magnitude } else { 0.5 };
        sequence.heads = Array::from_fn(&sequence.heads.shape, get_element);
        // A wrapped dot product would give this key the largest score.
        sequence.heads.values[128..384].fill(0.0);
        layer.assert_matches_reference(&sequence, &[69, 1]);
    }
}

#[test]
fn non_finite_tokens_affect_only_the_queries_that_attend_to_them() {
    for (cache_type, head_index, value) in [
        (KvCacheType::F16, 3, f64::NAN),
        (KvCacheType::F16, 4, f64::INFINITY),
        (KvCacheType::Q8_0, 3, f64::NEG_INFINITY),
        (KvCacheType::Q8_0, 4, f64::NAN),
    ] {
        let layer = Layer { cache_type, ..PLAIN_LAYER };
        let sequence = layer.create_sequence(&mut Rng::with_seed(4), 300);
        let expected = sequence.run(&mut layer.compile(), 0..12);
        let mut corrupt_sequence = sequence.clone();
        corrupt_sequence.heads.values[(13 * 5 + head_index) * 16 + 7] = value;
        let executor = &mut layer.compile();
        let result = corrupt_sequence.run(executor, 0..299);
        let (earlier, later) = result.values.split_at(13 * 48);
        assert!(earlier.iter().all(|value| value.is_finite()) && later.iter().all(|value| !value.is_finite()));
        assert!(corrupt_sequence.run(executor, 299..300).values.iter().all(|value| !value.is_finite()));
        // After a truncation, the slot is stale.
        assert_eq!(sequence.run(executor, 11..12).values, expected.values[11 * 48..]);
    }
}

#[test]
fn results_do_not_depend_on_the_thread_count() {
    let layer = Layer { head_count: 6, kv_head_count: 2, ..PLAIN_LAYER };
    let sequence = layer.create_sequence(&mut Rng::with_seed(5), 300);
    let mut serial_executor = layer.compile();
    serial_executor.set_thread_pool(ThreadPool::default());
    let mut parallel_executor = layer.compile();
    for positions in [0..41, 41..299, 299..300] {
        assert_eq!(
            sequence.run(&mut serial_executor, positions.clone()),
            sequence.run(&mut parallel_executor, positions)
        );
    }
}

#[test]
fn results_do_not_depend_on_the_tokens_in_a_step() {
    for (cache_type, mask) in [(KvCacheType::F16, KeyMask::Causal), (KvCacheType::Q8_0, KeyMask::SlidingWindow(270))] {
        let layer = Layer { cache_type, mask, ..PLAIN_LAYER };
        let sequence = layer.create_sequence(&mut Rng::with_seed(7), 540);
        let expected = sequence.run(&mut layer.compile(), 0..540).values;
        let executor = &mut layer.compile();
        let bounds = [0, 1, 250, 255, 256, 257, 509, 516, 517, 540];
        let actual: Vec<f64> =
            bounds.windows(2).flat_map(|bounds| sequence.run(executor, bounds[0]..bounds[1]).values).collect();
        assert!(actual == expected, "the results differ with {cache_type:?} and {mask:?}");
    }
}

#[test]
fn warm_decode_steps_do_not_allocate() {
    let sequence = PLAIN_LAYER.create_sequence(&mut Rng::with_seed(6), 330);
    let mut executor = PLAIN_LAYER.compile();
    executor.set_thread_pool(ThreadPool::default());
    sequence.run(&mut executor, 0..300);
    sequence.run(&mut executor, 300..301);
    for position in 301..330 {
        sequence.bind_inputs(&mut executor, position..position + 1);
        assert_eq!(count_allocations(|| executor.run().unwrap()), 0, "allocations at position {position}");
    }
}
