//! Fourier transforms, window functions and mel filter banks.

use std::f64::consts::TAU;

use super::context::OpContext;
use super::fft::{Complex, FftPlan};
use super::operator::{Operator, define_op};
use crate::graph::{FakeTensor, SymInt, Unary, Value};
use crate::tensor::DType;
use crate::{Result, ensure};

pub(super) const OPERATORS: &[Operator] = &[
    define_op("DFT", lower_dft),
    define_op("STFT", lower_stft),
    define_op("HannWindow", |op| lower_cosine_window(op, [0.5, 0.5, 0.0])),
    define_op("BlackmanWindow", |op| lower_cosine_window(op, [0.42, 0.5, 0.08])),
    define_op("HammingWindow", |op| {
        let [alpha, beta] = if op.opset < 29 { [25.0 / 46.0, 21.0 / 46.0] } else { [0.54, 0.46] };
        lower_cosine_window(op, [op.get_float_or("alpha", alpha)?, op.get_float_or("beta", beta)?, 0.0])
    }),
    define_op("MelWeightMatrix", lower_mel_weight_matrix),
];

/// The maximum transform length. Its plan takes about 256 MiB.
const MAX_FFT_LENGTH: i64 = 1 << 22;

/// Transforms real or complex `signals: [..., length, 1 or 2]` to float64 `[..., length, 2]`.
fn compute_spectra(signals: Value<'_>) -> Result<Value<'_>> {
    let graph = signals.builder();
    let component_count = signals.dim(-1)?;
    let length = signals.dim(-2)?;
    let message = "the last dimension of the signal must be 1 (real) or 2 (complex), got {}";
    graph.require(component_count.equals(1).maximum(component_count.equals(2)), message, &[&component_count])?;
    let message = "the transform length must be at most {}, got {}";
    graph.require(length.less_or_equal(MAX_FFT_LENGTH), message, &[&MAX_FFT_LENGTH.into(), &length])?;
    let shape = [&signals.shape()[..signals.rank() - 1], &[2.into()]].concat();
    graph.add_host_kernel(&[signals.cast(DType::F64)?], FakeTensor::new(DType::F64, shape), |inputs, output| {
        let &[.., length, component_count] = inputs[0].shape else { unreachable!("the signal has at least two axes") };
        let output = bytemuck::cast_slice_mut::<u8, Complex>(output);
        for (sample, components) in output.iter_mut().zip(inputs[0].elements::<f64>().chunks(component_count)) {
            *sample = [components[0], components.get(1).copied().unwrap_or(0.0)];
        }
        let mut plan = FftPlan::new(length);
        output.chunks_mut(length).for_each(|signal| plan.transform_in_place(signal));
        Ok(())
    })
}

/// Returns the bins of `spectra` up to the Nyquist frequency.
fn slice_onesided(spectra: Value<'_>) -> Result<Value<'_>> {
    spectra.narrow(-2, 0, spectra.dim(-2)?.div_floor(2) + 1)
}

/// Returns the complex conjugate of the float64 `x: [..., 1 or 2]`, as `[..., 2]`.
fn compute_conjugate(x: Value<'_>) -> Result<Value<'_>> {
    x.pad(-1, 0, SymInt::from(2) - x.dim(-1)?, 0)?.mul(x.builder().add_vector(DType::F64, &[1f64, -1.0])?)
}

fn lower_dft<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let x = op.input(0)?;
    let is_inverse = op.get_bool_or("inverse", false)?;
    let is_onesided = op.get_bool_or("onesided", false)?;
    let default_axis = if op.opset < 20 { 1 } else { -2 };
    let axis = op.optional_input(2).map_or(op.get_int_or("axis", default_axis), |axis| axis.specialize_int())?;
    ensure!(
        x.axis(axis)? + 1 < x.rank(),
        InvalidArgument,
        "axis {axis} is the last axis, which holds the real and imaginary parts"
    );
    let signals = x.move_axis(axis, -2)?.cast(DType::F64)?;
    let input_length = signals.dim(-2)?;
    let default_length = if is_inverse && is_onesided { (&input_length - 1) * 2 } else { input_length.clone() };
    let length = op.optional_input(1).map_or(Ok(default_length), |length| length.read_dim_size())?;
    let padded = signals.pad(-2, 0, &length - input_length, 0)?;
    let result = match (is_inverse, is_onesided) {
        (false, false) => compute_spectra(padded)?,
        (false, true) => slice_onesided(compute_spectra(padded)?)?,
        (true, false) => compute_conjugate(compute_spectra(compute_conjugate(padded)?)?)?.div(length)?,
        // Only the real part is kept, so doubling a bin accounts for its omitted conjugate.
        (true, true) => {
            let doubled_bins = padded.create_axis_indices(-2)?.mul(2)?;
            let has_conjugate = doubled_bins.greater(0)?.and(doubled_bins.less(&length)?)?;
            let weights =
                has_conjugate.cast(DType::F64)?.add(doubled_bins.less_or_equal(&length)?.cast(DType::F64)?)?;
            compute_spectra(compute_conjugate(padded)?.mul(weights)?)?.narrow(-1, 0, 1)?.div(length)?
        }
    };
    result.cast(x.dtype())?.move_axis(-2, axis)
}

fn lower_stft<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let x = op.input(0)?.expand_rank(3, true)?;
    let frame_step = op.input(1)?.read_dim_size()?;
    let window = op.optional_input(2);
    let [_, signal_length, _] = x.dims()?;
    let default_frame_length = window.map_or(Ok(signal_length.clone()), |window| window.dim(0))?;
    let frame_length = op.optional_input(3).map_or(Ok(default_frame_length), |length| length.read_dim_size())?;
    op.graph.require(
        SymInt::from(0).less(&frame_step) * frame_length.less_or_equal(&signal_length),
        "frame_step must be positive and frame_length at most the signal length {}, got {} and {}",
        &[&signal_length, &frame_step, &frame_length],
    )?;
    let frame_starts = op.graph.iota((signal_length - &frame_length).div_floor(&frame_step) + 1)?.mul(frame_step)?;
    let frames = x.take(1, frame_starts.unsqueeze(1)?.add(op.graph.iota(frame_length)?)?)?.cast(DType::F64)?;
    let spectra =
        compute_spectra(window.map_or(Ok(frames), |window| frames.mul(window.cast(DType::F64)?.unsqueeze(1)?))?)?;
    if op.get_bool_or("onesided", true)? { slice_onesided(spectra)? } else { spectra }.cast(x.dtype())
}

fn parse_output_dtype(op: &OpContext<'_>) -> Result<DType> {
    Ok(op.get_dtype("output_datatype")?.unwrap_or(DType::F32))
}

/// Returns `a0 - a1 * cos(angle) + a2 * cos(2 * angle)` over one period.
fn lower_cosine_window<'g>(op: &OpContext<'g>, [a0, a1, a2]: [f64; 3]) -> Result<Value<'g>> {
    let size = op.input(0)?.read_dim_size()?;
    let period = if op.get_bool_or("periodic", true)? { size.clone() } else { &size - 1 };
    let angles = op.graph.iota(size)?.cast(DType::F64)?.mul(TAU)?.div(period)?;
    let compute_harmonic = |order: i64, amplitude: f64| angles.mul(order)?.unary(Unary::Cos)?.mul(amplitude);
    compute_harmonic(1, -a1)?.add(compute_harmonic(2, a2)?)?.add(a0)?.cast(parse_output_dtype(op)?)
}

/// Builds triangular filters whose edges are evenly spaced on the mel scale and rounded down to DFT bins.
fn lower_mel_weight_matrix<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let band_count = op.input(0)?.read_dim_size()?;
    let dft_length = op.input(1)?.read_dim_size()?;
    let get_scalar = |index: usize| op.input(index)?.cast(DType::F64)?.reshape(&[]);
    // The constant factor of the mel scale cancels, so it is omitted.
    let get_mel = |index: usize| get_scalar(index)?.div(700)?.unary(Unary::Log1p);
    let sample_rate = get_scalar(2)?;
    let lowest_mel = get_mel(3)?;
    let edge_count = &band_count + 2;
    let mel_step = get_mel(4)?.sub(lowest_mel)?.div(&edge_count)?;
    let edge_mels = op.graph.iota(edge_count)?.cast(DType::F64)?.mul(mel_step)?.add(lowest_mel)?;
    let edge_bins = edge_mels.unary(Unary::Expm1)?.mul(700)?.mul(&dft_length + 1)?.div(sample_rate)?.floor()?;
    let lower = edge_bins.narrow(0, 0, &band_count)?;
    let center = edge_bins.narrow(0, 1, &band_count)?;
    let upper = edge_bins.narrow(0, 2, &band_count)?;
    let bins = op.graph.iota(dft_length.div_floor(2) + 1)?.cast(DType::F64)?.unsqueeze(1)?;
    let rising = bins.sub(lower)?.div(center.sub(lower)?)?;
    let falling = upper.sub(bins)?.div(upper.sub(center)?)?;
    let weights = bins.less(center)?.select(rising, falling)?.max(0)?;
    bins.equal(center)?.not()?.select(weights, 1)?.cast(parse_output_dtype(op)?)
}
