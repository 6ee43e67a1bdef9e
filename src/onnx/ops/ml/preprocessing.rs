//! Operators that scale, select and encode features.

use super::attributes::{get_feature_rows, get_list};
use crate::Result;
use crate::graph::{Reduction, Value};
use crate::onnx::ops::context::OpContext;
use crate::onnx::ops::operator::{Operator, define_op};
use crate::tensor::DType;

pub const OPERATORS: &[Operator] = &[
    define_op("ArrayFeatureExtractor", |op| {
        let indices = op.input(1)?;
        op.input(0)?.expand_rank(2, false)?.take(-1, indices.flatten(0..indices.rank())?)
    })
    .in_ml_domain(),
    define_op("Binarizer", |op| op.input(0)?.greater(op.get_float_or("threshold", 0.0)?)?.cast(op.input(0)?.dtype()))
        .in_ml_domain(),
    define_op("Scaler", |op| op.input(0)?.cast(DType::F32)?.sub(get_list(op, "offset")?)?.mul(get_list(op, "scale")?))
        .in_ml_domain(),
    define_op("Normalizer", lower_normalizer).in_ml_domain(),
    define_op("Imputer", lower_imputer).in_ml_domain(),
    define_op("FeatureVectorizer", lower_feature_vectorizer).in_ml_domain(),
    define_op("OneHotEncoder", lower_one_hot_encoder).in_ml_domain(),
    define_op("LabelEncoder", lower_label_encoder).in_ml_domain().with_limits("It requires opset 2 or later."),
    define_op("CategoryMapper", lower_category_mapper).in_ml_domain(),
    define_op("ZipMap", |op| {
        let scores = get_feature_rows(op, DType::F32)?;
        op.graph.require_equal(&get_list(op, "classlabels")?.dim(0)?, &scores.dim(1)?, "expected {} scores, got {}")?;
        Ok(scores)
    })
    .in_ml_domain()
    .with_limits("Its result must be an output of the model."),
];

/// Compares for equality, under which NaN equals NaN.
fn match_values<'g>(lhs: Value<'g>, rhs: Value<'g>) -> Result<Value<'g>> {
    lhs.equal(rhs)?.or(lhs.equal(lhs)?.or(rhs.equal(rhs)?)?.not()?)
}

/// Returns the attribute `PREFIX_float`, `PREFIX_int64` or so that goes with `list`, or else `default`.
fn get_scalar<'g>(op: &OpContext<'g>, prefix: &str, list: Value<'g>, default: i64) -> Result<Value<'g>> {
    let mut result = op.graph.full(&[], default, list.dtype())?;
    for suffix in ["_float", "_int64", "_string", "_tensor"] {
        let value = op.get_as_vector(&[prefix, suffix].concat())?;
        result = value.filter(|value| value.dtype() == list.dtype()).unwrap_or(result);
    }
    result.reshape(&[])
}

fn lower_normalizer<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let x = op.input(0)?.cast(DType::F32)?;
    let norm = match op.get_enum("norm", &["MAX", "L1", "L2"])? {
        "MAX" => x.reduce(Reduction::Max, &[-1])?,
        "L1" => x.abs()?.sum(&[-1])?,
        _ => x.mul(x)?.sum(&[-1])?.sqrt()?,
    };
    norm.equal(0)?.select(x, x.div(norm)?)
}

fn lower_imputer<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let x = op.input(0)?;
    let imputed = get_list(op, "imputed_value")?;
    let replaced = get_scalar(op, "replaced_value", imputed, 0)?;
    match_values(x, replaced.cast(x.dtype())?)?.select(imputed.cast(x.dtype())?, x)
}

/// Each input is cut or padded with zeros to its width in `inputdimensions`.
fn lower_feature_vectorizer<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let mut blocks = Vec::new();
    for (index, width) in op.get_required("inputdimensions", OpContext::get_ints)?.into_iter().enumerate() {
        let rows = op.input(index)?.cast(DType::F32)?.expand_rank(2, false)?;
        blocks.push(rows.flatten(1..rows.rank())?.pad(1, 0, width, 0)?.narrow(1, 0, width)?);
    }
    op.graph.concat(&blocks, 1)
}

fn lower_one_hot_encoder<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let categories = get_list(op, "cats")?;
    let one_hot = op.input(0)?.cast(categories.dtype())?.unsqueeze(-1)?.equal(categories)?;
    if !op.get_bool_or("zeros", true)? {
        let is_unknown = one_hot.cast(DType::I32)?.sum(&[-1])?.equal(0)?.cast(DType::I32)?;
        let unknown_count = is_unknown.flatten(0..is_unknown.rank())?.sum(&[0])?.read_dim_size()?;
        op.graph.require_equal(&0.into(), &unknown_count, "expected {} values of an unknown category, got {}")?;
    }
    one_hot.cast(DType::F32)
}

/// Replaces each element of the input that is in `keys` with the corresponding one of `values`, and the others with the
/// node's default.
fn look_up_values<'g>(op: &OpContext<'g>, keys: Value<'g>, values: Value<'g>) -> Result<Value<'g>> {
    op.graph.require_equal(&keys.dim(0)?, &values.dim(0)?, "expected {} values, one for each key, got {}")?;
    let matches = match_values(op.input(0)?.unsqueeze(-1)?, keys)?.cast(DType::I32)?;
    let indices = matches.pad(-1, 0, 1, 1)?.reduce(Reduction::ArgMax, &[-1])?.squeeze(-1)?;
    let default = get_scalar(op, "default", values, if values.is_float() { 0 } else { -1 })?;
    op.graph.concat(&[values, default.unsqueeze(0)?], 0)?.take(0, indices)
}

fn lower_label_encoder<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    look_up_values(op, get_list(op, "keys")?, get_list(op, "values")?)
}

fn lower_category_mapper<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let strings = get_list(op, "cats_strings")?;
    let integers = get_list(op, "cats_int64s")?;
    let (keys, values) = if op.input(0)?.dtype() == DType::I64 { (integers, strings) } else { (strings, integers) };
    look_up_values(op, keys, values)
}
