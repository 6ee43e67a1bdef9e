//! Sampling, against a reference that sorts the logits.

use fastrand::Rng;

use super::array::Array;
use super::harness::{compile_model, run_executor};
use crate::graph::SampleSettings;
use crate::tensor::DType::F32;

const UNFILTERED: SampleSettings =
    SampleSettings { top_k: 0.0, top_p: 1.0, min_p: 0.0, temperature: 1.0, uniform: 0.5 };

fn sample_rows(logits: &[f32], settings: &[SampleSettings], adjustments: &[[f32; 2]]) -> Vec<f64> {
    let inputs = [(F32, vec!["r", "v"]), (F32, vec!["r", "5"]), (F32, vec!["a", "2"])];
    let mut executor = compile_model(&inputs, |_, x| x[0].sample(x[1], x[2])).unwrap();
    let logits = Array::from_fn(&[settings.len(), logits.len()], |index| logits[index[1]].into());
    let settings = Array::from_fn(&[settings.len(), 5], |index| settings[index[0]].to_row()[index[1]].into());
    let adjustments = Array::from_fn(&[adjustments.len(), 2], |index| adjustments[index[0]][index[1]].into());
    run_executor(&mut executor, &[&logits, &settings, &adjustments]).unwrap().remove(0).values
}

/// Returns the probability of each token.
fn compute_distribution(logits: &[f32], settings: SampleSettings) -> Vec<f64> {
    let mut sorted: Vec<f64> = logits.iter().map(|&logit| logit.into()).collect();
    sorted.sort_by(|a, b| b.total_cmp(a));
    let max = sorted[0];
    if let Some(&last) = sorted.get((settings.top_k as usize).wrapping_sub(1)) {
        sorted.retain(|&logit| logit >= last);
    }
    let total: f64 = sorted.iter().map(|logit| (logit - max).exp()).sum();
    let mut cumulative = 0.0;
    let reaches_top_p = |logit: &&f64| {
        cumulative += (*logit - max).exp() / total;
        settings.top_p < 1.0 && cumulative >= settings.top_p.into()
    };
    let last = *sorted.iter().find(reaches_top_p).or(sorted.last()).unwrap();
    let get_weight = |&logit: &f32| {
        let distance = f64::from(logit) - max;
        let is_kept = f64::from(logit) >= last && distance.exp() >= settings.min_p.into();
        if is_kept { (distance / f64::from(settings.temperature)).exp() } else { 0.0 }
    };
    let total: f64 = logits.iter().map(get_weight).sum();
    logits.iter().map(|logit| get_weight(logit) / total).collect()
}

#[test]
fn sampled_tokens_match_the_reference_distribution() {
    let mut random = Rng::with_seed(1);
    for index in 0..48 {
        let vocabulary_size = [1, 7, 300, 2500][index % 4];
        let spread = [0.01, 4.0, 100.0][index % 3];
        // Rounding creates ties.
        let step = if index % 5 == 0 { spread / 8.0 } else { spread / 65536.0 };
        let logits: Vec<f32> =
            (0..vocabulary_size).map(|_| ((random.f32() - 0.5) * spread / step).round() * step).collect();
        let create_settings = |_| SampleSettings {
            top_k: [0.0, 1.0, 5.0, 40.0, 1000.0][random.usize(..5)],
            top_p: [1.0, 0.0, random.f32(), 0.95][random.usize(..4)],
            min_p: [0.0, 0.0, 1.0, random.f32()][random.usize(..4)],
            temperature: [1.0, 0.3, 50.0][random.usize(..3)],
            uniform: [0.0, 1.0 - f32::EPSILON, random.f32(), random.f32()][random.usize(..4)],
        };
        let rows: Vec<SampleSettings> = (0..12).map(create_settings).collect();
        for (&settings, token) in rows.iter().zip(sample_rows(&logits, &rows, &[])) {
            let probabilities = compute_distribution(&logits, settings);
            let start: f64 = probabilities[..token as usize].iter().sum();
            let probability = probabilities[token as usize];
            let is_selected = (start - 1e-5..start + probability + 1e-5).contains(&settings.uniform.into());
            assert!(token >= 0.0 && probability > 0.0 && is_selected, "case {index}, {settings:?}: token {token}");
        }
    }
}

#[test]
fn zero_temperature_selects_the_first_maximum_after_adjustments() {
    let greedy = [SampleSettings { temperature: 0.0, ..UNFILTERED }];
    assert_eq!(sample_rows(&[1.0, 3.0, 3.0], &greedy, &[]), [1.0]);
    assert_eq!(sample_rows(&[2.0, 3.0], &greedy, &[[1.0, 0.0], [2.0, 0.0]]), [0.0]);
    assert_eq!(sample_rows(&[-2.0, -3.0], &greedy, &[[2.0, 0.0], [1.0, 0.0]]), [1.0]);
    assert_eq!(sample_rows(&[2.0, 3.0], &greedy, &[[1.0, 1.5], [1.0, 0.0]]), [0.0]);
}

#[test]
fn extreme_logits_and_temperatures_select_a_kept_token() {
    let rows = [1e-44, 1.0, f32::MAX].map(|temperature| SampleSettings { temperature, uniform: 0.0, ..UNFILTERED });
    assert_eq!(
        sample_rows(&[f32::MAX, f32::MAX, f32::MIN], &rows, &[[1.0, f32::MIN], [0.5, 0.0], [2.0, 0.0]]),
        [1.0; 3]
    );
}

#[test]
fn non_finite_logits_and_empty_distributions_give_no_token() {
    for value in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
        assert_eq!(sample_rows(&[0.0, value], &[UNFILTERED], &[[1.0, 0.0], [1.0, f32::MIN]]), [-1.0]);
    }
    assert_eq!(sample_rows(&[0.0, 1.0], &[UNFILTERED], &[[1.0, f32::NEG_INFINITY], [1.0, f32::MIN]]), [-1.0]);
}
