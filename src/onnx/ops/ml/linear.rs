//! Linear models.

use super::attributes::{add_list, get_feature_rows, get_list};
use super::scores::{add_complement, apply_transform, parse_transform, select_labels};
use crate::Result;
use crate::graph::{SymInt, Value};
use crate::onnx::ops::context::OpContext;
use crate::onnx::ops::operator::{Operator, define_multi_output_op, define_op};
use crate::tensor::DType;

pub const OPERATORS: &[Operator] = &[
    define_op("LinearRegressor", |op| {
        let scores = apply_coefficients(op, "coefficients", op.get_positive_int_or("targets", 1)?.into())?;
        apply_transform(add_list(op, scores, "intercepts")?, parse_transform(op)?)
    })
    .in_ml_domain(),
    define_multi_output_op("LinearClassifier", lower_linear_classifier).in_ml_domain(),
];

/// Multiplies the features by each of the `row_count` rows of the list `name`.
pub(super) fn apply_coefficients<'g>(op: &OpContext<'g>, name: &str, row_count: SymInt) -> Result<Value<'g>> {
    get_feature_rows(op, DType::F32)?.matmul(get_list(op, name)?.split_axis(0, row_count)?.transpose()?)
}

fn lower_linear_classifier<'g>(op: &OpContext<'g>) -> Result<Vec<Value<'g>>> {
    op.ignore_attributes(&["multi_class"]);
    let intercepts = get_list(op, "intercepts")?;
    let mut scores = apply_coefficients(op, "coefficients", intercepts.dim(0)?)?.add(intercepts)?;
    if intercepts.has_one_element() {
        scores = add_complement(scores, 0)?;
    }
    Ok(vec![select_labels(op, scores)?, apply_transform(scores, parse_transform(op)?)?])
}
