//! Parses the two encodings of a tree ensemble.

use std::collections::HashMap;
use std::sync::Mutex;

use super::attributes::{add_list, find_list, get_feature_rows, get_list};
use super::forest::{Aggregation, Forest, MODE_NAMES};
use super::scores::{TRANSFORMS, add_complement, apply_transform, parse_transform, select_labels};
use crate::graph::{FakeTensor, SymInt, Value};
use crate::onnx::ops::context::OpContext;
use crate::onnx::ops::operator::{Operator, define_multi_output_op, define_op};
use crate::tensor::DType;
use crate::{Result, ensure, error};

pub const OPERATORS: &[Operator] = &[
    define_op("TreeEnsemble", lower_tree_ensemble).in_ml_domain(),
    define_op("TreeEnsembleRegressor", lower_regressor).in_ml_domain(),
    define_multi_output_op("TreeEnsembleClassifier", lower_classifier).in_ml_domain(),
];

/// The aggregations, in the order of `TreeEnsemble`'s codes.
const AGGREGATIONS: [Aggregation; 4] = [Aggregation::Average, Aggregation::Sum, Aggregation::Min, Aggregation::Max];

/// The tensors of an ensemble. They are operands of its kernel, because large ones are read with the model's weights.
struct Operands<'g> {
    modes: Value<'g>,
    splits: Value<'g>,
    weights: Value<'g>,
    members: Option<Value<'g>>,
}

/// Returns the integer attribute `name`, which has `count` elements. Only the optional NaN directions may be absent.
fn get_column(op: &OpContext<'_>, name: &str, count: usize) -> Result<Vec<i64>> {
    let mut column = op.get_ints(name)?.unwrap_or_default();
    if column.is_empty() && name == "nodes_missing_value_tracks_true" {
        column.resize(count, 0);
    }
    ensure!(
        column.len() == count,
        InvalidArgument,
        "attribute {name:?} must have {count} elements, got {}",
        column.len()
    );
    Ok(column)
}

/// Returns the features, the false children, the true children and the NaN directions of `count` nodes.
fn get_branch_columns(op: &OpContext<'_>, count: usize) -> Result<Vec<Vec<i64>>> {
    op.ignore_attributes(&["nodes_hitrates", "nodes_hitrates_as_tensor"]);
    let names = ["nodes_featureids", "nodes_falsenodeids", "nodes_truenodeids", "nodes_missing_value_tracks_true"];
    names.iter().map(|name| get_column(op, name, count)).collect()
}

fn count_elements(list: Value<'_>) -> usize {
    list.ty().static_numel().unwrap_or(0) as usize
}

/// Returns the float64 scores `[row_count, target_count]`.
fn apply_forest<'g>(
    op: &OpContext<'g>,
    mut forest: Forest,
    operands: Operands<'g>,
    target_count: i64,
) -> Result<Value<'g>> {
    let is_single = matches!(op.input(0)?.dtype(), DType::F32 | DType::F16);
    let x = get_feature_rows(op, if is_single { DType::F32 } else { DType::F64 })?;
    let min_width = SymInt::from(forest.finish()? as i64);
    let [row_count, width] = x.dims()?;
    op.graph.require(
        min_width.less_or_equal(&width),
        "expected at least {} features, got {}",
        &[&min_width, &width],
    )?;
    let Operands { modes, splits, weights, members } = operands;
    op.graph.require_equal(&modes.dim(0)?, &splits.dim(0)?, "expected {} thresholds, got {}")?;
    let mut inputs = vec![x, modes.cast(DType::U8)?];
    for operand in [splits, weights].into_iter().chain(members) {
        inputs.push(operand.cast(DType::F64)?);
    }
    let forest = Mutex::new(forest);
    let ty = FakeTensor::new(DType::F64, [row_count, target_count.into()]);
    op.graph.add_host_kernel(&inputs, ty, move |inputs, output| {
        let mut forest = forest.lock().expect("the kernel does not panic");
        let members = inputs.get(4).map_or(&[][..], |members| members.elements());
        forest.set_conditions(inputs[1].bytes, inputs[2].elements(), members)?;
        forest.evaluate(inputs[0], inputs[3].elements(), bytemuck::cast_slice_mut(output));
        Ok(())
    })
}

/// Its branches and its leaves are separate lists.
fn lower_tree_ensemble<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let get_code = |name: &str, default: i64, count: usize| match op.get_int_or(name, default)? {
        code if (0..count as i64).contains(&code) => Ok(code as usize),
        code => Err(error!(InvalidArgument, "attribute {name:?} must be below {count}, got {code}")),
    };
    let operands = Operands {
        modes: get_list(op, "nodes_modes")?,
        splits: get_list(op, "nodes_splits")?,
        weights: get_list(op, "leaf_weights")?,
        members: find_list(op, "membership_values")?,
    };
    let branch_count = count_elements(operands.modes);
    let columns = get_branch_columns(op, branch_count)?;
    let leaf_flags =
        [get_column(op, "nodes_falseleafs", branch_count)?, get_column(op, "nodes_trueleafs", branch_count)?];
    let targets = get_column(op, "leaf_targetids", count_elements(operands.weights))?;
    let target_count = op.get_positive_int("n_targets")?;
    let aggregation = AGGREGATIONS[get_code("aggregate_function", 1, AGGREGATIONS.len())?];
    let mut forest = Forest::new(branch_count + targets.len(), target_count as usize, aggregation);
    for index in 0..branch_count {
        let get_child = |side: usize| {
            columns[1 + side][index].saturating_add(if leaf_flags[side][index] == 0 { 0 } else { branch_count as i64 })
        };
        forest.set_branch(index, columns[0][index], [get_child(0), get_child(1)], columns[3][index] != 0)?;
    }
    for (index, target) in targets.into_iter().enumerate() {
        forest.add_weight(branch_count + index, target)?;
    }
    for root in op.get_required("tree_roots", OpContext::get_ints)? {
        forest.add_root(root)?;
    }
    let scores = apply_forest(op, forest, operands, target_count)?.cast(op.input(0)?.dtype())?;
    apply_transform(scores, TRANSFORMS[get_code("post_transform", 0, TRANSFORMS.len())?])
}

/// Returns the scores of the older encoding, in which a node is a pair of a tree ID and a node ID. The names of the
/// weights' attributes start with `prefix`.
fn apply_node_list<'g>(
    op: &OpContext<'g>,
    prefix: &str,
    targets: &[i64],
    target_count: i64,
    aggregation: Aggregation,
) -> Result<Value<'g>> {
    let mode_names = op.get_required("nodes_modes", OpContext::get_strings)?;
    let node_count = mode_names.len();
    let tree_ids = get_column(op, "nodes_treeids", node_count)?;
    let node_ids = get_column(op, "nodes_nodeids", node_count)?;
    let columns = get_branch_columns(op, node_count)?;
    let mut indices = HashMap::with_capacity(node_count);
    for index in 0..node_count {
        indices.insert([tree_ids[index], node_ids[index]], index);
    }
    let find_node = |tree_id: i64, node_id: i64| {
        let index = indices.get(&[tree_id, node_id]).copied();
        index.ok_or_else(|| error!(InvalidArgument, "tree {tree_id} has no node {node_id}"))
    };
    let mut forest = Forest::new(node_count, target_count as usize, aggregation);
    let mut modes = vec![0u8; node_count];
    for (index, name) in mode_names.iter().enumerate() {
        let tree_id = tree_ids[index];
        if index == 0 || tree_id != tree_ids[index - 1] {
            forest.add_root(index as i64)?;
        }
        if name != "LEAF" {
            let mode = MODE_NAMES[..6].iter().position(|mode| mode == name);
            modes[index] = mode.ok_or_else(|| error!(InvalidArgument, "{name:?} is not a node mode"))? as u8;
            let children =
                [find_node(tree_id, columns[1][index])? as i64, find_node(tree_id, columns[2][index])? as i64];
            forest.set_branch(index, columns[0][index], children, columns[3][index] != 0)?;
        }
    }
    let weights = get_list(op, &[prefix, "_weights"].concat())?;
    let weight_trees = get_column(op, &[prefix, "_treeids"].concat(), count_elements(weights))?;
    let weight_nodes = get_column(op, &[prefix, "_nodeids"].concat(), weight_trees.len())?;
    op.graph.require_equal(&weights.dim(0)?, &(targets.len() as i64).into(), "expected {} target IDs, got {}")?;
    for (index, &target) in targets.iter().enumerate() {
        forest.add_weight(find_node(weight_trees[index], weight_nodes[index])?, target)?;
    }
    let modes = op.graph.add_vector(DType::U8, &modes)?;
    apply_forest(
        op,
        forest,
        Operands { modes, splits: get_list(op, "nodes_values")?, weights, members: None },
        target_count,
    )
}

fn lower_regressor<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let aggregation = match op.get_enum("aggregate_function", &["SUM", "AVERAGE", "MIN", "MAX"])? {
        "SUM" => Aggregation::Sum,
        "AVERAGE" => Aggregation::Average,
        "MIN" => Aggregation::Min,
        _ => Aggregation::Max,
    };
    let targets = op.get_required("target_ids", OpContext::get_ints)?;
    let scores = apply_node_list(op, "target", &targets, op.get_positive_int("n_targets")?, aggregation)?;
    apply_transform(add_list(op, scores, "base_values")?.cast(DType::F32)?, parse_transform(op)?)
}

fn lower_classifier<'g>(op: &OpContext<'g>) -> Result<Vec<Value<'g>>> {
    let transform = parse_transform(op)?;
    let mut class_ids = op.get_required("class_ids", OpContext::get_ints)?;
    let class_count = count_elements(get_list(op, "classlabels")?) as i64;
    let scores = if class_count == 2 && class_ids.windows(2).all(|pair| pair[0] == pair[1]) {
        // The one score is that of the second class, whatever its ID. It is a probability if nothing transforms it and
        // no weight is negative, and a margin otherwise.
        class_ids.fill(0);
        let mut score = apply_node_list(op, "class", &class_ids, 1, Aggregation::Sum)?;
        if let Some(base_values) = find_list(op, "base_values")? {
            score = score.add(base_values.flip(0)?.narrow(0, 0, 1)?.cast(DType::F64)?)?;
        }
        let has_negative_weight = get_list(op, "class_weights")?.less(0)?.cast(DType::I32)?.sum(&[0])?.greater(0)?;
        let total = has_negative_weight.not()?.cast(DType::F64)?.mul(i64::from(transform == "NONE"))?;
        add_complement(score, total)?
    } else {
        add_list(op, apply_node_list(op, "class", &class_ids, class_count, Aggregation::Sum)?, "base_values")?
    };
    let scores = scores.cast(DType::F32)?;
    Ok(vec![select_labels(op, scores)?, apply_transform(scores, transform)?])
}
