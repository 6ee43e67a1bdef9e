//! Frame rates as fractions.

use crate::{Result, ensure};

/// Returns the numerator and denominator that are closest to `fps`, such as `[30000, 1001]`.
pub fn approximate_frame_rate(fps: f64) -> Result<[u32; 2]> {
    ensure!((0.001..=1000.0).contains(&fps), InvalidArgument, "`fps` must be a number from 0.001 to 1000, got {fps}");
    let get_numerator = |denominator: u32| (fps * f64::from(denominator)).round();
    let get_error =
        |denominator: u32| (get_numerator(denominator) / f64::from(denominator) / fps - 1.0).abs().max(1e-12);
    let standard = [1, 1001].into_iter().find(|&denominator| get_error(denominator) < 2e-7);
    let denominator =
        standard.or_else(|| (1..=1001).min_by(|&a, &b| get_error(a).total_cmp(&get_error(b)))).unwrap_or(1);
    Ok([get_numerator(denominator) as u32, denominator])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_fraction_of_a_frame_rate() {
        let cases = [(30.0, [30, 1]), (29.97, [2997, 100]), (24000.0 / 1001.0, [24000, 1001]), (1.0 / 3.0, [1, 3])];
        for (fps, expected) in cases {
            assert_eq!(approximate_frame_rate(fps), Ok(expected));
        }
        assert!(approximate_frame_rate(f64::NAN).is_err());
    }
}
