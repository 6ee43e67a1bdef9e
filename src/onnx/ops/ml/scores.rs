//! Turns the raw scores of a model into its probabilities and labels.

use std::f64::consts::{PI, SQRT_2};

use super::attributes::get_list;
use crate::Result;
use crate::graph::{IntoValue, Reduction, Unary, Value};
use crate::onnx::ops::context::OpContext;

/// The values of the attribute `post_transform`, in the order of `TreeEnsemble`'s codes.
pub const TRANSFORMS: [&str; 5] = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"];

/// Returns the string attribute `post_transform`.
pub fn parse_transform(op: &OpContext<'_>) -> Result<&'static str> {
    op.get_enum("post_transform", &TRANSFORMS)
}

/// Applies one of [`TRANSFORMS`] to each row of `scores`.
pub fn apply_transform<'g>(scores: Value<'g>, transform: &str) -> Result<Value<'g>> {
    match transform {
        "SOFTMAX" => scores.softmax(-1),
        "LOGISTIC" => scores.sigmoid(),
        "SOFTMAX_ZERO" => scores.abs()?.greater(1e-7)?.select(scores, f64::NEG_INFINITY)?.softmax(-1),
        "PROBIT" => {
            // Winitzki's approximation of the inverse error function, which ONNX Runtime uses too.
            const A: f64 = 0.147;
            let x = scores.mul(2)?.sub(1)?;
            let logarithm = x.mul(x)?.neg()?.unary(Unary::Log1p)?;
            let term = logarithm.mul(0.5)?.add(2.0 / (PI * A))?;
            let magnitude = term.mul(term)?.sub(logarithm.div(A)?)?.sqrt()?.sub(term)?.sqrt()?;
            magnitude.mul(x.unary(Unary::Sign)?)?.mul(SQRT_2)
        }
        _ => Ok(scores),
    }
}

/// Returns the columns `total - scores` and `scores`, for a binary classifier with one score.
pub fn add_complement<'g>(scores: Value<'g>, total: impl IntoValue<'g>) -> Result<Value<'g>> {
    scores.builder().concat(&[scores.sub_from(total)?, scores], 1)
}

/// Returns the class label of the first maximum of each row of `scores`.
pub fn select_labels<'g>(op: &OpContext<'g>, scores: Value<'g>) -> Result<Value<'g>> {
    get_list(op, "classlabels")?.take(0, scores.reduce(Reduction::ArgMax, &[1])?.squeeze(1)?)
}
