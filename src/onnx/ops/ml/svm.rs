//! Support vector machines, in libsvm's formulation.

use super::attributes::{add_list, find_list, get_feature_rows, get_list};
use super::linear::apply_coefficients;
use super::scores::{add_complement, apply_transform, parse_transform, select_labels};
use crate::graph::{FakeTensor, SymInt, Value};
use crate::onnx::ops::context::OpContext;
use crate::onnx::ops::operator::{Operator, define_multi_output_op, define_op};
use crate::tensor::DType;
use crate::{Result, ensure};

pub const OPERATORS: &[Operator] = &[
    define_op("SVMRegressor", lower_svm_regressor).in_ml_domain(),
    define_multi_output_op("SVMClassifier", lower_svm_classifier).in_ml_domain(),
];

/// A classifier has a decision for each pair of classes.
const MAX_CLASS_COUNT: usize = 1024;
/// libsvm's bound on the probability of a pair's class.
const MIN_PROBABILITY: f64 = 1e-7;

/// Returns the kernel function of each row of features and each of the `vector_count` support vectors.
fn apply_kernel<'g>(op: &OpContext<'g>, vector_count: SymInt) -> Result<Value<'g>> {
    let parameters = op.get_floats("kernel_params")?.unwrap_or_default();
    let [gamma, offset, degree] = [0, 1, 2].map(|index| f64::from(parameters.get(index).copied().unwrap_or(0.0)));
    let x = get_feature_rows(op, DType::F32)?;
    let vectors = get_list(op, "support_vectors")?.split_axis(0, vector_count)?.transpose()?;
    let kernel = op.get_enum("kernel_type", &["LINEAR", "POLY", "RBF", "SIGMOID"])?;
    if kernel == "RBF" {
        // Centering limits the cancellation in |x|² - 2 x·v + |v|².
        let center = vectors.mean(&[1])?;
        let x = x.sub(center.transpose()?)?;
        let vectors = vectors.sub(center)?;
        let squared_lengths = x.mul(x)?.sum(&[1])?.add(vectors.mul(vectors)?.sum(&[0])?)?;
        return x.matmul(vectors)?.mul(-2)?.add(squared_lengths)?.max(0)?.mul(-gamma)?.exp();
    }
    let dots = x.matmul(vectors)?;
    match kernel {
        "POLY" => dots.mul(gamma)?.add(offset)?.pow(degree),
        "SIGMOID" => dots.mul(gamma)?.add(offset)?.tanh(),
        _ => Ok(dots),
    }
}

/// Returns the decisions of a model without support vectors.
fn apply_linear_svm<'g>(op: &OpContext<'g>, decision_count: SymInt) -> Result<Value<'g>> {
    op.ignore_attributes(&["kernel_params", "kernel_type", "support_vectors", "prob_a", "prob_b"]);
    add_list(op, apply_coefficients(op, "coefficients", decision_count)?, "rho")
}

fn lower_svm_regressor<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let scores = match op.get_int_or("n_supports", 0)? {
        0 => apply_linear_svm(op, 1.into())?,
        count => {
            add_list(op, apply_kernel(op, count.into())?.matmul(get_list(op, "coefficients")?.unsqueeze(1)?)?, "rho")?
        }
    };
    let scores = apply_transform(scores, parse_transform(op)?)?;
    if op.get_bool_or("one_class", false)? { scores.greater(0)?.cast(DType::F32)?.mul(2)?.sub(1) } else { Ok(scores) }
}

fn lower_svm_classifier<'g>(op: &OpContext<'g>) -> Result<Vec<Value<'g>>> {
    let transform = parse_transform(op)?;
    let vector_counts = op.get_ints("vectors_per_class")?.unwrap_or_default();
    if vector_counts.iter().all(|&count| count == 0) {
        let scores = apply_linear_svm(op, get_list(op, "classlabels")?.dim(0)?)?;
        return Ok(vec![select_labels(op, scores)?, apply_transform(scores, transform)?]);
    }
    let class_count = vector_counts.len();
    ensure!(
        (2..=MAX_CLASS_COUNT).contains(&class_count) && vector_counts.iter().all(|count| (0..1 << 20).contains(count)),
        InvalidArgument,
        "attribute \"vectors_per_class\" must have 2 to {MAX_CLASS_COUNT} counts below 2^20, got {class_count} counts"
    );
    let vector_count: i64 = vector_counts.iter().sum();
    let kernels = apply_kernel(op, vector_count.into())?;
    let coefficients =
        get_list(op, "coefficients")?.reshape(&[(class_count as i64 - 1).into(), vector_count.into()])?;
    // Column `first * (class_count - 1) + other` has the terms of the vectors of class `first` against the `other` class
    // of those that remain.
    let mut terms = Vec::new();
    let mut start = 0;
    for count in vector_counts {
        terms.push(kernels.narrow(1, start, count)?.matmul(coefficients.narrow(1, start, count)?.transpose()?)?);
        start += count;
    }
    let terms = op.graph.concat(&terms, 1)?;
    let mut columns = Vec::new();
    for (first, second) in list_pairs(class_count) {
        columns
            .extend([first * (class_count - 1) + second - 1, second * (class_count - 1) + first].map(|it| it as i64));
    }
    let pair_terms =
        terms.take(1, op.graph.add_vector(DType::I64, &columns)?)?.split_axis(1, columns.len() as i64 / 2)?;
    let decisions = add_list(op, pair_terms.sum(&[2])?.squeeze(2)?, "rho")?;

    let scores = match find_list(op, "prob_a")? {
        Some(slopes) => {
            let logits = add_list(op, decisions.mul(slopes.expand(&decisions.shape())?)?, "prob_b")?;
            let probabilities = logits.neg()?.sigmoid()?.clamp(MIN_PROBABILITY, 1.0 - MIN_PROBABILITY)?;
            combine_pairs(probabilities, class_count, couple_probabilities)?
        }
        None if class_count == 2 => add_complement(decisions, 0)?,
        None => decisions,
    };
    op.ignore_attributes(&["prob_b"]);
    let votes = combine_pairs(decisions, class_count, count_votes)?;
    Ok(vec![select_labels(op, votes)?, apply_transform(scores, transform)?])
}

fn list_pairs(class_count: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..class_count).flat_map(move |first| (first + 1..class_count).map(move |second| (first, second)))
}

/// Maps each row of `pair_values`, which has an element for each pair of classes, to one for each class.
fn combine_pairs(pair_values: Value<'_>, class_count: usize, combine: fn(&[f32], &mut [f32])) -> Result<Value<'_>> {
    let ty = FakeTensor::new(DType::F32, [pair_values.dim(0)?, (class_count as i64).into()]);
    pair_values.builder().add_host_kernel(&[pair_values], ty, move |inputs, output| {
        let rows = inputs[0].elements().chunks(inputs[0].shape[1]);
        rows.zip(bytemuck::cast_slice_mut(output).chunks_mut(class_count))
            .for_each(|(row, result)| combine(row, result));
        Ok(())
    })
}

fn count_votes(decisions: &[f32], votes: &mut [f32]) {
    votes.fill(0.0);
    for ((first, second), &decision) in list_pairs(votes.len()).zip(decisions) {
        votes[if decision > 0.0 { first } else { second }] += 1.0;
    }
}

/// Finds the class probabilities `p` that minimize `pᵀQp`, by the second method of Wu, Lin and Weng (2004). It stops when
/// libsvm does, since that determines the last digits.
fn couple_probabilities(pair_probabilities: &[f32], probabilities: &mut [f32]) {
    let count = probabilities.len();
    let mut matrix = vec![0.0; count * count];
    for ((first, second), &probability) in list_pairs(count).zip(pair_probabilities) {
        let complement = 1.0 - probability;
        matrix[first * count + first] += complement * complement;
        matrix[second * count + second] += probability * probability;
        matrix[first * count + second] = -probability * complement;
        matrix[second * count + first] = -probability * complement;
    }
    probabilities.fill(1.0 / count as f32);
    let compute_dot = |lhs: &[f32], rhs: &[f32]| lhs.iter().zip(rhs).map(|(a, b)| a * b).sum::<f32>();
    for _ in 0..count.max(100) {
        let mut gradients: Vec<f32> = matrix.chunks(count).map(|row| compute_dot(row, probabilities)).collect();
        let mut objective = compute_dot(&gradients, probabilities);
        if !gradients.iter().any(|gradient| (gradient - objective).abs() >= 0.005 / count as f32) {
            break;
        }
        for (class, row) in matrix.chunks(count).enumerate() {
            let step = (objective - gradients[class]) / row[class];
            objective = (objective + step * (step * row[class] + 2.0 * gradients[class])) / (1.0 + step).powi(2);
            probabilities[class] += step;
            for other in 0..count {
                gradients[other] = (gradients[other] + step * row[other]) / (1.0 + step);
                probabilities[other] /= 1.0 + step;
            }
        }
    }
}
