//! Random operators. A node with a `seed` produces the same sequence of samples in every compiled graph.

use std::f32::consts::TAU;
use std::sync::atomic::{AtomicU64, Ordering};

use super::context::OpContext;
use super::operator::{Operator, define_multi_output_op, define_op};
use crate::Result;
use crate::graph::{Binary, FakeTensor, SymInt, Value};
use crate::tensor::DType;

pub(super) const OPERATORS: &[Operator] = &[
    define_op("RandomNormal", |op| lower_normal(op, &parse_shape(op)?, DType::F32)),
    define_op("RandomNormalLike", |op| lower_normal(op, &op.input(0)?.shape(), op.input(0)?.dtype())),
    define_op("RandomUniform", |op| lower_uniform(op, &parse_shape(op)?, DType::F32)),
    define_op("RandomUniformLike", |op| lower_uniform(op, &op.input(0)?.shape(), op.input(0)?.dtype())),
    define_op("Bernoulli", lower_bernoulli),
    define_op("Multinomial", lower_multinomial),
    define_multi_output_op("Dropout", lower_dropout),
];

/// The seed of the next node that has no `seed` attribute.
static NEXT_SEED: AtomicU64 = AtomicU64::new(0);

/// Mixes `entropy` into the seeds of nodes that have no `seed` attribute. Only the host has a source of entropy.
pub fn add_entropy(entropy: u64) {
    NEXT_SEED.fetch_add(entropy, Ordering::Relaxed);
}

/// Returns element `counter` of the SplitMix64 sequence.
fn compute_splitmix64(counter: u64) -> u64 {
    let mut bits = counter.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// Converts random `bits` to two uniform samples in `[0, 1)`.
fn to_uniform_pair(bits: u64) -> [f32; 2] {
    [bits >> 40, bits & 0xff_ffff].map(|mantissa| mantissa as f32 / (1 << 24) as f32)
}

/// Converts random `bits` to two standard normal samples with the Box-Muller transform.
fn to_normal_pair(bits: u64) -> [f32; 2] {
    let [radial, angular] = to_uniform_pair(bits);
    let radius = (-2.0 * (1.0 - radial).ln()).sqrt();
    let (sin, cos) = (TAU * angular).sin_cos();
    [radius * sin, radius * cos]
}

/// Returns a float32 tensor that `to_pair` fills with new samples in each run.
fn generate_samples<'g>(op: &OpContext<'g>, shape: &[SymInt], to_pair: fn(u64) -> [f32; 2]) -> Result<Value<'g>> {
    // The seed is an integer in Dropout, and a float elsewhere.
    let seed = op.get_float("seed").map(|seed| seed.map(|seed| seed.to_bits().into()));
    let seed = seed.or_else(|_| op.get_int("seed").map(|seed| seed.map(|seed| seed as u64)))?;
    let counter = AtomicU64::new(compute_splitmix64(seed.unwrap_or_else(|| NEXT_SEED.fetch_add(1, Ordering::Relaxed))));
    op.graph.add_impure_host_kernel(&[], FakeTensor::new(DType::F32, shape), move |_, output| {
        let start = counter.fetch_add(output.len() as u64, Ordering::Relaxed);
        for (index, samples) in bytemuck::cast_slice_mut::<u8, f32>(output).chunks_mut(2).enumerate() {
            samples.copy_from_slice(&to_pair(compute_splitmix64(start.wrapping_add(index as u64)))[..samples.len()]);
        }
        Ok(())
    })
}

fn parse_shape(op: &OpContext<'_>) -> Result<Vec<SymInt>> {
    Ok(op.get_required("shape", OpContext::get_ints)?.into_iter().map(SymInt::from).collect())
}

fn lower_normal<'g>(op: &OpContext<'g>, shape: &[SymInt], default_dtype: DType) -> Result<Value<'g>> {
    let samples = generate_samples(op, shape, to_normal_pair)?;
    let scaled = samples.mul(op.get_float_or("scale", 1.0)?)?.add(op.get_float_or("mean", 0.0)?)?;
    scaled.cast(op.get_dtype("dtype")?.unwrap_or(default_dtype))
}

fn lower_uniform<'g>(op: &OpContext<'g>, shape: &[SymInt], default_dtype: DType) -> Result<Value<'g>> {
    let low = op.get_float_or("low", 0.0)?;
    let high = op.get_float_or("high", 1.0)?;
    let scaled = generate_samples(op, shape, to_uniform_pair)?.mul(high - low)?.add(low)?;
    scaled.cast(op.get_dtype("dtype")?.unwrap_or(default_dtype))
}

fn lower_bernoulli<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let probabilities = op.input(0)?;
    let outcomes =
        generate_samples(op, &probabilities.shape(), to_uniform_pair)?.less(probabilities.cast(DType::F32)?)?;
    outcomes.cast(op.get_dtype("dtype")?.unwrap_or(probabilities.dtype()))
}

/// Inverse transform sampling: a sample's class is the number of cumulative probabilities that do not exceed it.
fn lower_multinomial<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let logits = op.input(0)?.cast(DType::F32)?;
    let [batch_size, class_count] = logits.dims()?;
    let cumulative = logits.softmax(1)?.prefix_scan(Binary::Add, 1)?.unsqueeze(1)?;
    let samples =
        generate_samples(op, &[batch_size, op.get_int_or("sample_size", 1)?.into(), 1.into()], to_uniform_pair)?;
    let is_passed = cumulative.less_or_equal(samples.mul(cumulative.narrow(2, &class_count - 1, 1)?)?)?;
    let classes = is_passed.cast(DType::I32)?.sum(&[2])?.squeeze(2)?.min(class_count - 1)?;
    classes.cast(op.get_dtype("dtype")?.unwrap_or(DType::I32))
}

fn lower_dropout<'g>(op: &OpContext<'g>) -> Result<Vec<Value<'g>>> {
    op.ignore_attributes(&["ratio", "seed"]);
    let x = op.input(0)?;
    let is_training = op.optional_input(2).map_or(Ok(0), |training_mode| training_mode.specialize_int())? != 0;
    if !is_training {
        let mask_dtype = if op.opset < 10 { x.dtype() } else { DType::Bool };
        return Ok(vec![x, op.graph.full(&x.shape(), 1, mask_dtype)?]);
    }
    let ratio = op.optional_input(1).map_or_else(|| op.graph.full(&[], 0.5, DType::F32), |ratio| ratio.reshape(&[]))?;
    let mask = generate_samples(op, &x.shape(), to_uniform_pair)?.greater_or_equal(ratio.cast(DType::F32)?)?;
    Ok(vec![mask.select(x.div(ratio.sub_from(1)?.cast(x.dtype())?)?, 0)?, mask])
}
