//! The attribute and input conventions that the operators of `ai.onnx.ml` share.

use crate::graph::Value;
use crate::onnx::ops::context::OpContext;
use crate::tensor::DType;
use crate::{Result, error};

/// Returns the list whose attribute is `name` with a suffix for its type, as in `keys_floats` or `keys_tensor`.
pub fn find_list<'g>(op: &OpContext<'g>, name: &str) -> Result<Option<Value<'g>>> {
    let mut result = None;
    for suffix in ["", "_ints", "_int64s", "_floats", "_strings", "_tensor", "_as_tensor"] {
        // Some converters also write an empty list for each other type.
        let list = op.get_as_vector(&[name, suffix].concat())?;
        result = list.filter(|list| list.ty().static_numel() != Some(0)).or(result);
    }
    Ok(result)
}

/// [`find_list`], for a list that must not be empty.
pub fn get_list<'g>(op: &OpContext<'g>, name: &str) -> Result<Value<'g>> {
    find_list(op, name)?.ok_or_else(|| error!(InvalidArgument, "required attribute {name:?} is missing or empty"))
}

/// Adds the list `name` to each row of `scores`, unless the node omits it.
pub fn add_list<'g>(op: &OpContext<'g>, scores: Value<'g>, name: &str) -> Result<Value<'g>> {
    find_list(op, name)?.map_or(Ok(scores), |list| scores.add(list.cast(scores.dtype())?.expand(&scores.shape())?))
}

/// Returns the first input as `[row_count, feature_count]` in `dtype`. A vector is one row.
pub fn get_feature_rows<'g>(op: &OpContext<'g>, dtype: DType) -> Result<Value<'g>> {
    let rows = op.input(0)?.cast(dtype)?.expand_rank(2, false)?;
    rows.flatten(1..rows.rank())
}
