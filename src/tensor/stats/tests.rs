use super::*;

fn assert_close(actual: f64, expected: f64) {
    assert!((actual - expected).abs() <= 1e-9 * expected.abs().max(1e-3), "expected {expected}, got {actual}");
}

fn create_values(random: &mut fastrand::Rng, count: usize, offset: f64) -> Vec<f64> {
    let special = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0];
    (0..count).map(|_| special.get(random.usize(..80)).copied().unwrap_or(offset + random.f64())).collect()
}

#[test]
fn stats_match_their_definitions_for_any_chunk_size() {
    let mut random = fastrand::Rng::with_seed(1);
    for iteration in 0..60 {
        let values = create_values(&mut random, 20 + 7 * iteration, if iteration % 2 == 0 { -0.5 } else { 1e6 });
        let mut accumulator = StatsAccumulator::default();
        values.chunks(random.usize(1..50)).for_each(|chunk| accumulator.add(chunk));
        let stats = accumulator.stats();
        let finite: Vec<f64> = values.iter().copied().filter(|value| value.is_finite()).collect();
        let mean = finite.iter().sum::<f64>() / finite.len() as f64;
        let variance = finite.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / finite.len() as f64;
        let count = |predicate: fn(f64) -> bool| values.iter().filter(|&&value| predicate(value)).count() as u64;
        assert_eq!(
            [stats.count, stats.nans, stats.infinities, stats.zeros],
            [values.len() as u64, count(f64::is_nan), count(f64::is_infinite), count(|value| value == 0.0)]
        );
        assert_eq!(Some(stats.min), finite.iter().copied().reduce(f64::min));
        assert_eq!(Some(stats.max), finite.iter().copied().reduce(f64::max));
        assert_close(stats.mean, mean);
        assert_close(stats.std, variance.sqrt());
    }
}

#[test]
fn constant_has_zero_std_and_no_finite_values_give_nan() {
    for constant in [0.1, f64::MAX] {
        let mut accumulator = StatsAccumulator::default();
        accumulator.add(&[f64::NAN]);
        assert!(
            accumulator.stats().mean.is_nan() && accumulator.stats().min.is_nan() && accumulator.stats().std.is_nan()
        );
        accumulator.add(&[constant; 37]);
        assert_eq!((accumulator.stats().mean, accumulator.stats().std), (constant, 0.0));
    }
}

#[test]
fn comparison_matches_its_definitions() {
    let mut random = fastrand::Rng::with_seed(2);
    for count in 20..80 {
        let a = create_values(&mut random, count, -0.5);
        let b = create_values(&mut random, count, -0.2);
        let mut accumulator = ComparisonAccumulator::default();
        a.chunks(13).zip(b.chunks(13)).for_each(|(a, b)| accumulator.add(a, b));
        let actual = accumulator.comparison();
        let pairs = || a.iter().copied().zip(b.iter().copied());
        let finite = || pairs().filter(|(a, b)| a.is_finite() && b.is_finite());
        let sum = |term: fn(f64, f64) -> f64| finite().map(|(a, b)| term(a, b)).sum::<f64>();
        assert_eq!(actual.unequal as usize, pairs().filter(|(a, b)| a.to_bits() != b.to_bits()).count());
        assert_eq!((actual.unequal - actual.non_finite) as usize, finite().filter(|(a, b)| a != b).count());
        assert_eq!(Some(actual.max_error), finite().map(|(a, b)| (a - b).abs()).reduce(f64::max));
        assert_close(actual.mean_error, sum(|a, b| (a - b).abs()) / finite().count() as f64);
        assert_close(actual.rms_error, (sum(|a, b| (a - b).powi(2)) / finite().count() as f64).sqrt());
        assert_close(actual.relative_error, (sum(|a, b| (a - b).powi(2)) / sum(|a, _| a * a)).sqrt());
        assert_close(actual.cosine, sum(|a, b| a * b) / (sum(|a, _| a * a) * sum(|_, b| b * b)).sqrt());
    }
}

#[test]
fn bins_include_their_lower_edge_and_the_last_its_upper() {
    let mut histogram = Histogram::new(4, -2.0, 2.0).unwrap();
    histogram.add(&[-2.5, -2.0, -1.0, -0.5, 0.0, 1.0, 1.5, 2.0, f64::NAN, f64::INFINITY]);
    assert_eq!(histogram.counts(), [1, 2, 1, 3]);
    assert!(Histogram::new(0, 0.0, 1.0).is_err() && Histogram::new(4, 1.0, 0.0).is_err());
}
