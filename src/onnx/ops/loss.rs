//! Loss functions.

use super::context::OpContext;
use super::operator::{Operator, define_multi_output_op, define_op};
use crate::Result;
use crate::graph::Value;
use crate::graph::nn::apply_log_softmax;
use crate::tensor::DType;

pub(super) const OPERATORS: &[Operator] = &[
    define_op("NegativeLogLikelihoodLoss", |op| compute_nll_loss(op, op.input(0)?.upcast_to_f32()?)),
    define_multi_output_op("SoftmaxCrossEntropyLoss", |op| {
        let log_probabilities = apply_log_softmax(op.input(0)?.upcast_to_f32()?, 1)?;
        Ok(vec![compute_nll_loss(op, log_probabilities)?, log_probabilities.cast(op.input(0)?.dtype())?])
    }),
];

fn compute_nll_loss<'g>(op: &OpContext<'g>, log_probabilities: Value<'g>) -> Result<Value<'g>> {
    let labels = op.input(1)?.cast(DType::I64)?;
    let is_included = match op.get_int("ignore_index")? {
        Some(ignore_index) => labels.equal(ignore_index)?.not()?,
        None => op.graph.full(&labels.shape(), 1, DType::Bool)?,
    };
    // An ignored label may be out of range.
    let labels = is_included.select(labels, 0)?;
    let weights = match op.optional_input(2) {
        Some(class_weights) => is_included.select(class_weights.upcast_to_f32()?.take(0, labels)?, 0)?,
        None => is_included.cast(log_probabilities.dtype())?,
    };
    let label_log_probabilities = log_probabilities.take_along_axis(1, labels.unsqueeze(1)?)?.squeeze(1)?;
    let losses = is_included.select(label_log_probabilities.neg()?.mul(weights)?, 0)?;
    let sum_all = |x: Value<'g>| x.flatten(0..x.rank())?.sum(&[0])?.reshape(&[]);
    let reduced = match op.get_enum("reduction", &["mean", "sum", "none"])? {
        "mean" => sum_all(losses)?.div(sum_all(weights)?)?,
        "sum" => sum_all(losses)?,
        _ => losses,
    };
    reduced.cast(op.input(0)?.dtype())
}
