//! Compares each layer with a scalar float64 implementation of its definition.

use crate::graph::RopeLayout;
use fastrand::Rng;

use super::*;
use crate::cpu::tests::{Array, run_model};

const TOLERANCE: f64 = 1e-5;

fn create_arrays<const N: usize>(shapes: [&[usize]; N]) -> [Array; N] {
    let mut rng = Rng::with_seed(1);
    shapes.map(|shape| Array::random(&mut rng, shape))
}

fn compute_sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn compute_matmul(lhs: &Array, rhs: &Array) -> Array {
    Array::from_fn(&[lhs.shape[0], rhs.shape[1]], |index| {
        (0..rhs.shape[0]).map(|k| lhs.at(&[index[0], k]) * rhs.at(&[k, index[1]])).sum()
    })
}

/// Returns the mean and the variance of `values`.
fn compute_moments(values: &[f64]) -> (f64, f64) {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    (mean, values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / values.len() as f64)
}

#[test]
fn activations_match_their_formulas() {
    type Formula = fn(f64) -> f64;
    let cases: [(Activation, Formula); 18] = [
        (Activation::Relu, |x| x.max(0.0)),
        (Activation::LeakyRelu { alpha: 0.1 }, |x| x.max(0.1 * x)),
        (Activation::ThresholdedRelu { alpha: 1.5 }, |x| if x > 1.5 { x } else { 0.0 }),
        (Activation::Elu { alpha: 2.0 }, |x| if x < 0.0 { 2.0 * (x.exp() - 1.0) } else { x }),
        (Activation::Celu { alpha: 2.0 }, |x| if x < 0.0 { 2.0 * ((x / 2.0).exp() - 1.0) } else { x }),
        (Activation::Gelu, |x| x / 2.0 * (1.0 + libm::erf(x / 2f64.sqrt()))),
        (Activation::GeluTanh, |x| x / 2.0 * (1.0 + (0.797_884_560_8 * (x + 0.044715 * x.powi(3))).tanh())),
        (Activation::Sigmoid, compute_sigmoid),
        (Activation::HardSigmoid { alpha: 0.2, beta: 0.4 }, |x| (0.2 * x + 0.4).clamp(0.0, 1.0)),
        (Activation::Silu, |x| x * compute_sigmoid(x)),
        (Activation::Swish { alpha: 1.7 }, |x| x * compute_sigmoid(1.7 * x)),
        (Activation::HardSwish, |x| x * (x + 3.0).clamp(0.0, 6.0) / 6.0),
        (Activation::Softplus, |x| (1.0 + x.exp()).ln()),
        (Activation::Softsign, |x| x / (1.0 + x.abs())),
        (Activation::Mish, |x| x * (1.0 + x.exp()).ln().tanh()),
        (Activation::Tanh, f64::tanh),
        (Activation::ScaledTanh { alpha: 2.0, beta: 0.3 }, |x| 2.0 * (0.3 * x).tanh()),
        (Activation::Affine { alpha: 2.0, beta: 0.3 }, |x| 2.0 * x + 0.3),
    ];
    let x = Array::from_fn(&[41], |index| index[0] as f64 / 4.0 - 5.0);
    for (activation, formula) in cases {
        let expected = Array::from_fn(&x.shape, |index| formula(x.at(index)));
        run_model(&[&x], 0, |_, values| activation.apply(values[0])).assert_near(&expected, TOLERANCE, activation);
    }
}

#[test]
fn log_softmax_does_not_overflow() {
    let x = Array::from_fn(&[3, 2], |index| 200.0 + (index[0] * (index[1] + 1)) as f64);
    let expected = Array::from_fn(&x.shape, |index| {
        x.at(index) - (0..3).map(|row| x.at(&[row, index[1]]).exp()).sum::<f64>().ln()
    });
    run_model(&[&x], 0, |_, values| apply_log_softmax(values[0], 0)).assert_near(&expected, TOLERANCE, "axis 0");
}

#[test]
fn rope_rotates_the_pairs_of_each_layout() {
    for layout in [RopeLayout::Interleaved, RopeLayout::SplitHalves] {
        for table_shape in [&[3, 4][..], &[3, 2], &[2, 3, 3]] {
            let [x, angles] = create_arrays([&[2, 3, 2, 8], table_shape]);
            let pair_count = table_shape[table_shape.len() - 1];
            let expected = Array::from_fn(&x.shape, |index| {
                let &[batch, position, head, element] = index else { unreachable!() };
                if element >= 2 * pair_count {
                    return x.at(index);
                }
                let (pair, real, imaginary) = match layout {
                    RopeLayout::Interleaved => (element / 2, element / 2 * 2, element / 2 * 2 + 1),
                    RopeLayout::SplitHalves => {
                        (element % pair_count, element % pair_count, element % pair_count + pair_count)
                    }
                };
                let get_element = |element| x.at(&[batch, position, head, element]);
                let radius = get_element(real).hypot(get_element(imaginary));
                let angle = get_element(imaginary).atan2(get_element(real)) + angles.at(&[batch, position, pair]);
                radius * if element == real { angle.cos() } else { angle.sin() }
            });
            let [cos, sin] = [f64::cos, f64::sin].map(|map| Array::from_fn(table_shape, |index| map(angles.at(index))));
            let actual =
                run_model(&[&x, &cos, &sin], 2, |_, values| apply_rope(values[0], values[1], values[2], layout));
            actual.assert_near(&expected, TOLERANCE, (layout, table_shape));
        }
    }
}

#[test]
fn rms_norm_and_layer_norm_cover_the_trailing_axes() {
    for (first_axis, row_length) in [(-1, 5), (1, 15)] {
        let [x, scale, bias] = create_arrays([&[2, 3, 5], &[5], &[5]]);
        let compute_expected = |formula: &dyn Fn(&[usize], f64, f64) -> f64| {
            Array::from_fn(&x.shape, |index| {
                let row = (index[0] * 15 + index[1] * 5) / row_length;
                let (mean, variance) = compute_moments(&x.values[row * row_length..][..row_length]);
                formula(index, mean, variance)
            })
        };
        let expected = compute_expected(&|index, mean, variance| {
            x.at(index) / (variance + mean * mean + 0.25).sqrt() * scale.at(index)
        });
        let actual = run_model(&[&x, &scale], 1, |_, values| apply_rms_norm(values[0], values[1], first_axis, 0.25));
        actual.assert_near(&expected, TOLERANCE, ("RMS norm", first_axis));

        let expected = compute_expected(&|index, mean, variance| {
            (x.at(index) - mean) / (variance + 0.25).sqrt() * scale.at(index) + bias.at(index)
        });
        let actual = run_model(&[&x, &scale, &bias], 2, |_, values| {
            apply_layer_norm(values[0], values[1], Some(values[2]), first_axis, 0.25)
        });
        actual.assert_near(&expected, TOLERANCE, ("layer norm", first_axis));
    }
}

#[test]
fn group_norm_is_the_same_in_both_layouts() {
    for (is_per_group, parameter_length) in [(true, 2), (false, 6)] {
        let [x, scale, bias] = create_arrays([&[2, 6, 5], &[parameter_length], &[parameter_length]]);
        let expected = Array::from_fn(&x.shape, |index| {
            let (mean, variance) = compute_moments(&x.values[(index[0] * 2 + index[1] / 3) * 15..][..15]);
            let parameter = [if is_per_group { index[1] / 3 } else { index[1] }];
            (x.at(index) - mean) / (variance + 0.25).sqrt() * scale.at(&parameter) + bias.at(&parameter)
        });
        let channels_last = Array::from_fn(&[2, 5, 6], |index| x.at(&[index[0], index[2], index[1]]));
        for (input, channel_axis) in [(&x, 1), (&channels_last, 2)] {
            let actual = run_model(&[input, &scale, &bias], 2, |_, values| {
                let affine = GroupNormAffine { scale: values[1], bias: values[2], is_per_group };
                apply_group_norm(values[0].move_axis(channel_axis, 1)?, 2.into(), affine, 0.25)
            });
            actual.assert_near(&expected, TOLERANCE, (is_per_group, channel_axis));
        }
    }
}

#[test]
fn mlps_compose_their_projections() {
    let [x, gate, up, down, bias] = create_arrays([&[3, 5], &[5, 7], &[5, 7], &[7, 4], &[4]]);
    let arrays = [&x, &gate, &up, &down, &bias];
    let gate_output = compute_matmul(&x, &gate);
    let up_output = compute_matmul(&x, &up);
    let project_down = |compute_hidden: &dyn Fn(&[usize]) -> f64| {
        let output = compute_matmul(&Array::from_fn(&[3, 7], compute_hidden), &down);
        Array::from_fn(&output.shape, |index| output.at(index) + bias.at(index))
    };

    let expected =
        project_down(&|index| gate_output.at(index) * compute_sigmoid(gate_output.at(index)) * up_output.at(index));
    let actual = run_model(&arrays, 4, |_, values| {
        let create_projection = |index: usize, bias| move |x| apply_linear(x, values[index], bias);
        let [gate, up] = [1, 2].map(|index| create_projection(index, None));
        apply_gated_mlp(values[0], Activation::Silu, gate, up, create_projection(3, Some(values[4])))
    });
    actual.assert_near(&expected, TOLERANCE, "gated MLP");

    let expected = project_down(&|index| up_output.at(index).max(0.0));
    let actual = run_model(&arrays, 4, |_, values| {
        let down = |x| apply_linear(x, values[3], Some(values[4]));
        apply_mlp(values[0], Activation::Relu, |x| apply_linear(x, values[2], None), down)
    });
    actual.assert_near(&expected, TOLERANCE, "MLP");
}

#[test]
fn attention_matches_its_definition_with_every_combination_of_options() {
    const PAST_LENGTH: usize = 2;
    const SCALE: f64 = 0.7;
    // Four query heads share two KV heads. The mask hides every key from query 1.
    let [query, key, value, bias, sinks] = create_arrays([&[2, 3, 4 * 5], &[2, 2, 5, 5], &[2, 2, 5, 3], &[3, 5], &[4]]);
    let mask = Array::from_fn(&[3, 5], |index| f64::from(index[0] != 1 && index[1] != 3));
    for options in 0..32 {
        let [is_causal, has_window, has_softcap, has_sinks, has_mask] =
            std::array::from_fn(|bit| options >> bit & 1 == 1);
        let expected = Array::from_fn(&[2, 3, 4 * 3], |index| {
            let &[batch, row, column] = index else { unreachable!() };
            let head = column / 3;
            let mut numerator = 0.0;
            let mut denominator = if has_sinks { sinks.at(&[head]).exp() } else { 0.0 };
            for position in 0..5 {
                let age = (PAST_LENGTH + row) as i64 - position as i64;
                if (is_causal && age < 0) || (has_window && age >= 2) || (has_mask && mask.at(&[row, position]) == 0.0)
                {
                    continue;
                }
                let terms =
                    (0..5).map(|k| query.at(&[batch, row, head * 5 + k]) * key.at(&[batch, head / 2, position, k]));
                let scaled = terms.sum::<f64>() * SCALE;
                let capped = if has_softcap { (scaled / 0.5).tanh() * 0.5 } else { scaled };
                let weight = (capped + bias.at(&[row, position])).exp();
                numerator += weight * value.at(&[batch, head / 2, position, column % 3]);
                denominator += weight;
            }
            if denominator == 0.0 { 0.0 } else { numerator / denominator }
        });
        let actual = run_model(&[&query, &key, &value, &bias, &mask, &sinks], 1, |_, values| {
            let past_length = PAST_LENGTH as i64;
            let get_new = |index: usize| values[index].narrow(2, past_length, 3);
            let mut inputs = AttentionInputs::new(split_heads(values[0], 4)?, get_new(1)?, get_new(2)?, SCALE);
            inputs.prepend_past(values[1].narrow(2, 0, past_length)?, values[2].narrow(2, 0, past_length)?)?;
            inputs.is_causal = is_causal;
            inputs.sliding_window = has_window.then_some(2);
            inputs.softcap = if has_softcap { 0.5 } else { 0.0 };
            inputs.sinks = has_sinks.then_some(values[5]);
            inputs.add_bias(values[3])?;
            if has_mask {
                inputs.add_mask(values[4].greater(0)?, f64::NEG_INFINITY)?;
            }
            merge_heads(apply_attention(&inputs)?)
        });
        actual.assert_near(&expected, TOLERANCE, (is_causal, has_window, has_softcap, has_sinks, has_mask));
    }
}
