//! Conversions for the changes that affect a single operator or family. `upgrade_*` converts a node to the opset that
//! made the change, and `downgrade_*` to the opset before it. A node that already has the target's form is left as it
//! is.

use super::attribute::{Literal, create_scalar, create_vector, get_constant_value};
use super::rewriter::NodeRewriter;
use crate::onnx::document::get_dtype_code;
use crate::tensor::DType;
use crate::{Result, bail, ensure, error};

const FIRST_NEGATIVE_AXIS_OPSET: i64 = 11;
const FIRST_ALLOWZERO_OPSET: i64 = 14;
const FIRST_CAST_LIKE_OPSET: i64 = 15;

const TRANSFORMATION_MODE: &str = "coordinate_transformation_mode";
/// `alpha` and `beta` of `HammingWindow` before opset 29.
const HAMMING_COEFFICIENTS: [(&str, f32); 2] = [("alpha", 25.0 / 46.0), ("beta", 21.0 / 46.0)];

pub(super) fn keep_node(_: &mut NodeRewriter<'_>) -> Result<()> {
    Ok(())
}

pub(super) fn reject_node(_: &mut NodeRewriter<'_>) -> Result<()> {
    bail!(UnsupportedOperator, "no conversion between the two definitions is implemented")
}

/// Returns `axis` and, if it is needed to tell whether that is the last axis, the inferred rank of the input.
fn get_axis_and_rank(node: &NodeRewriter<'_>, default_axis: i64) -> Result<(i64, Option<i64>)> {
    let axis = node.get_attribute("axis")?.map_or(default_axis, |axis| axis.i());
    if axis == -1 && node.target_opset >= FIRST_NEGATIVE_AXIS_OPSET {
        return Ok((axis, None));
    }
    Ok((axis, node.infer_input_type().and_then(|ty| ty.shape).map(|shape| shape.len() as i64)))
}

/// Before opset 13, `Softmax`, `LogSoftmax` and `Hardmax` flatten the axes from `axis` onwards into one.
pub(super) fn upgrade_softmax(node: &mut NodeRewriter<'_>) -> Result<()> {
    let (axis, rank) = get_axis_and_rank(node, 1)?;
    node.set_attribute("axis", Literal::Int(-1));
    if axis == -1 || rank.is_some_and(|rank| axis == rank - 1) {
        return Ok(());
    }
    let input = node.input(0);
    let shape = node.insert_before("Shape", &[&input], &[]);
    let matrix = node.insert_before("Flatten", &[&input], &[("axis", Literal::Int(axis))]);
    node.set_input(0, matrix);
    let allow_zero = (node.target_opset >= FIRST_ALLOWZERO_OPSET).then_some(("allowzero", Literal::Int(1)));
    node.insert_after("Reshape", &[&shape], allow_zero.as_slice());
    Ok(())
}

/// The two definitions agree on the last axis, so `axis` is swapped with it.
pub(super) fn downgrade_softmax(node: &mut NodeRewriter<'_>) -> Result<()> {
    let (axis, rank) = get_axis_and_rank(node, -1)?;
    let Some(rank) = rank else {
        ensure!(
            axis == -1,
            UnsupportedOperator,
            "axis {axis} requires the rank of the input, which cannot be inferred"
        );
        node.set_attribute("axis", Literal::Int(-1));
        return Ok(());
    };
    ensure!((-rank..rank).contains(&axis), InvalidArgument, "axis {axis} is out of range for rank {rank}");
    node.set_attribute("axis", Literal::Int(rank - 1));
    let mut permutation: Vec<i64> = (0..rank).collect();
    permutation.swap(axis.rem_euclid(rank) as usize, rank as usize - 1);
    if !permutation.is_sorted() {
        let attributes = [("perm", Literal::Ints(&permutation))];
        let transposed = node.insert_before("Transpose", &[&node.input(0)], &attributes);
        node.set_input(0, transposed);
        node.insert_after("Transpose", &[], &attributes);
    }
    Ok(())
}

/// Moves the float attribute `name` to the scalar input at `index`, which must have the dtype of the first input.
fn move_scalar_to_input(node: &mut NodeRewriter<'_>, name: &str, index: usize) -> Result<()> {
    let Some(attribute) = node.take_attribute(name)? else { return Ok(()) };
    let scalar = node.insert_constant(&create_scalar(DType::F32, attribute.f()));
    let converted = match node.infer_input_type().and_then(|ty| ty.dtype) {
        Some(DType::F32) => scalar,
        Some(dtype) => node.insert_before("Cast", &[&scalar], &[("to", Literal::Int(get_dtype_code(dtype).into()))]),
        None if node.target_opset >= FIRST_CAST_LIKE_OPSET => {
            node.insert_before("CastLike", &[&scalar, &node.input(0)], &[])
        }
        None => bail!(
            UnsupportedOperator,
            "attribute {name:?} requires the dtype of the input, which cannot be inferred; \
             use opset {FIRST_CAST_LIKE_OPSET} or later"
        ),
    };
    node.set_input(index, converted);
    Ok(())
}

/// Moves the constant scalar input at `index` to the float attribute `name`.
fn move_scalar_to_attribute(node: &mut NodeRewriter<'_>, name: &str, index: usize) -> Result<()> {
    if let Some(&[value, ..]) = node.take_constant_input::<f64>(index, DType::F64)?.as_deref() {
        let is_exact = f64::from(value as f32) == value || value.is_nan();
        ensure!(is_exact, UnsupportedOperator, "attribute {name:?} is a float32, which cannot represent {value}");
        node.set_attribute(name, Literal::Float(value as f32));
    }
    Ok(())
}

pub(super) fn upgrade_clip(node: &mut NodeRewriter<'_>) -> Result<()> {
    move_scalar_to_input(node, "min", 1)?;
    move_scalar_to_input(node, "max", 2)
}

pub(super) fn downgrade_clip(node: &mut NodeRewriter<'_>) -> Result<()> {
    move_scalar_to_attribute(node, "min", 1)?;
    move_scalar_to_attribute(node, "max", 2)
}

pub(super) fn upgrade_pad_value(node: &mut NodeRewriter<'_>) -> Result<()> {
    if node.get_attribute("value")?.is_some_and(|value| value.f().to_bits() == 0) {
        node.take_attribute("value")?;
    }
    move_scalar_to_input(node, "value", 2)
}

pub(super) fn downgrade_pad_value(node: &mut NodeRewriter<'_>) -> Result<()> {
    move_scalar_to_attribute(node, "value", 2)
}

/// For a change that leaves the first output as it was, and redefines the others.
pub(super) fn require_single_output(node: &mut NodeRewriter<'_>) -> Result<()> {
    if let Some(name) = node.node.output.iter().skip(1).find(|name| !name.is_empty()) {
        bail!(UnsupportedOperator, "the optional output {name:?} has no equivalent");
    }
    node.node.output.truncate(1);
    Ok(())
}

/// The `mask` output changes its dtype in opset 10, and its inference-mode value is specified only from opset 12.
pub(super) fn remove_dropout_mask(node: &mut NodeRewriter<'_>) -> Result<()> {
    node.omit_unused_outputs();
    require_single_output(node)
}

pub(super) fn upgrade_dropout(node: &mut NodeRewriter<'_>) -> Result<()> {
    if let Some(ratio) = node.take_attribute("ratio")? {
        let ratio = node.insert_constant(&create_scalar(DType::F32, ratio.f()));
        node.set_input(1, ratio);
    }
    Ok(())
}

/// `ratio` and `seed` have no effect outside training mode.
pub(super) fn downgrade_dropout(node: &mut NodeRewriter<'_>) -> Result<()> {
    let is_training = node.take_constant_input::<i64>(2, DType::I64)?.is_some_and(|flag| flag != [0]);
    ensure!(!is_training, UnsupportedOperator, "input \"training_mode\" must be false, got true");
    node.set_input(1, String::new());
    node.node.attribute.retain(|attribute| attribute.name() != "seed");
    remove_dropout_mask(node)
}

/// The default axis changes from 1 to -2.
pub(super) fn upgrade_dft(node: &mut NodeRewriter<'_>) -> Result<()> {
    if !node.has_input(2) {
        let axis = node.take_attribute("axis")?.map_or(1, |axis| axis.i());
        let axis = node.insert_constant(&create_scalar(DType::I64, axis));
        node.set_input(2, axis);
    }
    Ok(())
}

pub(super) fn downgrade_dft(node: &mut NodeRewriter<'_>) -> Result<()> {
    let axis = node.take_constant_input(2, DType::I64)?.and_then(|axis| axis.first().copied());
    node.set_default_attribute("axis", Literal::Int(axis.unwrap_or(-2)))
}

fn rename_mode(node: &mut NodeRewriter<'_>, renames: &[(&str, &str)]) -> Result<()> {
    let mode = node.get_string_or("mode", "")?;
    if let Some((_, new_name)) = renames.iter().find(|(old_name, _)| *old_name == mode) {
        node.set_attribute("mode", Literal::String(new_name));
    }
    Ok(())
}

pub(super) fn upgrade_grid_sample(node: &mut NodeRewriter<'_>) -> Result<()> {
    rename_mode(node, &[("bilinear", "linear"), ("bicubic", "cubic")])
}

pub(super) fn downgrade_grid_sample(node: &mut NodeRewriter<'_>) -> Result<()> {
    rename_mode(node, &[("linear", "bilinear"), ("cubic", "bicubic")])
}

/// `scale` and `bias` change from one element per group to one per channel.
pub(super) fn upgrade_group_normalization(node: &mut NodeRewriter<'_>) -> Result<()> {
    let group_count = node.get_attribute("num_groups")?.map(|attribute| attribute.i());
    let group_count =
        group_count.ok_or_else(|| error!(InvalidArgument, "required attribute \"num_groups\" is missing"))?;
    let channel_axis = [("start", Literal::Int(1)), ("end", Literal::Int(2))];
    let channel_count = node.insert_before("Shape", &[&node.input(0)], &channel_axis);
    let group_count = node.insert_ints(&[group_count]);
    let group_size = node.insert_before("Div", &[&channel_count, &group_count], &[]);
    let column_shape = node.insert_ints(&[-1, 1]);
    for index in [1, 2] {
        let column = node.insert_before("Reshape", &[&node.input(index), &column_shape], &[]);
        let repeated = node.insert_before("Expand", &[&column, &group_size], &[]);
        let per_channel = node.insert_before("Reshape", &[&repeated, &channel_count], &[]);
        node.set_input(index, per_channel);
    }
    Ok(())
}

pub(super) fn upgrade_hamming_window(node: &mut NodeRewriter<'_>) -> Result<()> {
    HAMMING_COEFFICIENTS.iter().try_for_each(|&(name, value)| node.set_default_attribute(name, Literal::Float(value)))
}

pub(super) fn downgrade_hamming_window(node: &mut NodeRewriter<'_>) -> Result<()> {
    for (name, expected) in HAMMING_COEFFICIENTS {
        let matches = node.take_attribute(name)?.is_some_and(|attribute| attribute.f() == expected);
        ensure!(matches, UnsupportedOperator, "attribute {name:?} must be {expected}");
    }
    Ok(())
}

/// The default changes from `output_half_pixel`, the only mode before opset 16, to `half_pixel`.
pub(super) fn upgrade_roi_align(node: &mut NodeRewriter<'_>) -> Result<()> {
    node.set_default_attribute(TRANSFORMATION_MODE, Literal::String("output_half_pixel"))
}

pub(super) fn downgrade_roi_align(node: &mut NodeRewriter<'_>) -> Result<()> {
    take_expected_string(node, TRANSFORMATION_MODE, "half_pixel", "output_half_pixel")
}

/// Removes the string attribute `name`, whose value, or `default` if it is absent, must be `expected`.
fn take_expected_string(node: &mut NodeRewriter<'_>, name: &str, default: &str, expected: &str) -> Result<()> {
    let actual = node.get_string_or(name, default)?;
    ensure!(actual == expected, UnsupportedOperator, "attribute {name:?} must be {expected:?}, got {actual:?}");
    node.take_attribute(name).map(drop)
}

pub(super) fn upgrade_upsample_scales(node: &mut NodeRewriter<'_>) -> Result<()> {
    if let Some(scales) = node.take_attribute("scales")? {
        let scales = node.insert_constant(&create_vector(DType::F32, &scales.floats));
        node.set_input(1, scales);
    }
    Ok(())
}

pub(super) fn downgrade_upsample_scales(node: &mut NodeRewriter<'_>) -> Result<()> {
    if let Some(scales) = node.take_constant_input(1, DType::F32)? {
        node.set_attribute("scales", Literal::Floats(&scales));
    }
    Ok(())
}

pub(super) fn replace_upsample_with_resize(node: &mut NodeRewriter<'_>) -> Result<()> {
    node.node.op_type = Some("Resize".into());
    rename_mode(node, &[("bilinear", "linear")])
}

/// Returns the `nearest_mode` that equals opset 10's rounding, which is down on an enlarged axis and up on a reduced
/// one.
fn get_legacy_nearest_mode(node: &NodeRewriter<'_>, scales_index: usize) -> Result<&'static str> {
    let scales: Vec<f32> = match node.get_constant_input(scales_index, DType::F32) {
        // The specification of Upsample requires scales of at least 1.
        Err(_) if node.original.op_type() == "Upsample" => return Ok("floor"),
        scales => scales?.unwrap_or_default(),
    };
    match (scales.iter().any(|&scale| scale < 1.0), scales.iter().any(|&scale| scale > 1.0)) {
        (false, _) => Ok("floor"),
        (true, false) => Ok("ceil"),
        (true, true) => {
            bail!(UnsupportedOperator, "in nearest mode, scales must be all >= 1 or all <= 1, got {scales:?}")
        }
    }
}

/// Opset 11 inserts `roi` before `scales`, and changes the default coordinates and rounding.
pub(super) fn upgrade_resize(node: &mut NodeRewriter<'_>) -> Result<()> {
    replace_upsample_with_resize(node)?;
    if node.node.input.len() > 2 {
        return Ok(());
    }
    if node.get_string_or("mode", "nearest")? == "nearest" {
        node.set_attribute("nearest_mode", Literal::String(get_legacy_nearest_mode(node, 1)?));
    }
    node.set_attribute(TRANSFORMATION_MODE, Literal::String("asymmetric"));
    node.set_input(2, node.input(1));
    node.set_input(1, String::new());
    if node.target_opset < 13 { insert_required_resize_inputs(node) } else { Ok(()) }
}

pub(super) fn downgrade_resize(node: &mut NodeRewriter<'_>) -> Result<()> {
    if node.node.input.len() <= 2 {
        return Ok(());
    }
    ensure!(!node.has_input(3), UnsupportedOperator, "input \"sizes\" has no equivalent: use \"scales\"");
    take_expected_string(node, TRANSFORMATION_MODE, "half_pixel", "asymmetric")?;
    match node.get_string_or("mode", "nearest")?.as_str() {
        "nearest" => {
            take_expected_string(node, "nearest_mode", "round_prefer_floor", get_legacy_nearest_mode(node, 2)?)?
        }
        "linear" => {}
        mode => bail!(UnsupportedOperator, "attribute \"mode\" must be \"nearest\" or \"linear\", got {mode:?}"),
    }
    // None of these affects the two modes that remain.
    let unused = ["cubic_coeff_a", "exclude_outside", "extrapolation_value", "nearest_mode"];
    node.node.attribute.retain(|attribute| !unused.contains(&attribute.name()));
    node.node.input = vec![node.input(0), node.input(2)];
    Ok(())
}

/// In opsets 11 and 12, `roi` and `scales` are required, and empty if they are unused.
pub(super) fn insert_required_resize_inputs(node: &mut NodeRewriter<'_>) -> Result<()> {
    for index in [1, 2] {
        if !node.has_input(index) && node.node.input.len() > 2 && node.target_opset >= 11 {
            let empty = node.insert_constant(&create_vector::<f32>(DType::F32, &[]));
            node.set_input(index, empty);
        }
    }
    Ok(())
}

pub(super) fn reject_removed_resize_mode(node: &mut NodeRewriter<'_>) -> Result<()> {
    let mode = node.get_string_or(TRANSFORMATION_MODE, "")?;
    ensure!(mode != "tf_half_pixel_for_nn", UnsupportedOperator, "{TRANSFORMATION_MODE} {mode:?} was removed");
    Ok(())
}

pub(super) fn replace_scatter_with_scatter_elements(node: &mut NodeRewriter<'_>) -> Result<()> {
    node.node.op_type = Some("ScatterElements".into());
    Ok(())
}

pub(super) fn replace_scatter_elements_with_scatter(node: &mut NodeRewriter<'_>) -> Result<()> {
    node.node.op_type = Some("Scatter".into());
    Ok(())
}

pub(super) fn downgrade_slice_steps(node: &mut NodeRewriter<'_>) -> Result<()> {
    let steps: Vec<i64> = node.take_constant_input(4, DType::I64)?.unwrap_or_default();
    ensure!(steps.iter().all(|&step| step == 1), UnsupportedOperator, "input \"steps\" must be all 1, got {steps:?}");
    Ok(())
}

/// From opset 18, a split into equal parts requires `num_outputs`.
pub(super) fn upgrade_split(node: &mut NodeRewriter<'_>) -> Result<()> {
    let output_count = Literal::Int(node.node.output.len() as i64);
    if node.has_input(1) { Ok(()) } else { node.set_default_attribute("num_outputs", output_count) }
}

pub(super) fn downgrade_split(node: &mut NodeRewriter<'_>) -> Result<()> {
    node.node.attribute.retain(|attribute| attribute.name() != "num_outputs");
    Ok(())
}

pub(super) fn upgrade_top_k(node: &mut NodeRewriter<'_>) -> Result<()> {
    if let Some(k) = node.take_attribute("k")? {
        let k = node.insert_ints(&[k.i()]);
        node.set_input(1, k);
    }
    Ok(())
}

pub(super) fn downgrade_top_k(node: &mut NodeRewriter<'_>) -> Result<()> {
    if let Some(&[k, ..]) = node.take_constant_input(1, DType::I64)?.as_deref() {
        node.set_attribute("k", Literal::Int(k));
    }
    Ok(())
}

/// Runs after `axes` has become an attribute. `noop_with_empty_axes` matters only if that is empty.
pub(super) fn downgrade_reduction(node: &mut NodeRewriter<'_>) -> Result<()> {
    let is_noop = node.take_attribute("noop_with_empty_axes")?.is_some_and(|flag| flag.i() != 0);
    if node.get_attribute("axes")?.is_none_or(|axes| axes.ints.is_empty()) {
        ensure!(!is_noop, UnsupportedOperator, "attribute \"noop_with_empty_axes\" must be 0 when \"axes\" is empty");
        node.take_attribute("axes")?;
    }
    Ok(())
}

/// `allowzero` has no effect if the shape has no 0.
pub(super) fn downgrade_reshape(node: &mut NodeRewriter<'_>) -> Result<()> {
    if node.take_attribute("allowzero")?.is_some_and(|flag| flag.i() != 0) {
        let shape = node.get_constant_input::<i64>(1, DType::I64).ok().flatten();
        let has_no_zero = shape.is_some_and(|shape| !shape.contains(&0));
        ensure!(
            has_no_zero,
            UnsupportedOperator,
            "attribute \"allowzero\" must be 0 unless the shape is a constant without 0"
        );
    }
    Ok(())
}

pub(super) fn require_gemm_bias(node: &mut NodeRewriter<'_>) -> Result<()> {
    ensure!(node.has_input(2), UnsupportedOperator, "input \"C\" is required");
    Ok(())
}

/// Before opset 12, a `Constant` holds its value as a tensor.
pub(super) fn downgrade_constant(node: &mut NodeRewriter<'_>) -> Result<()> {
    for attribute in node.node.attribute.iter_mut().filter(|attribute| attribute.name().starts_with("value_")) {
        let tensor = get_constant_value(attribute)
            .ok_or_else(|| error!(UnsupportedOperator, "attribute {:?} has no equivalent", attribute.name()))?;
        *attribute = Literal::Tensor(&tensor).to_attribute("value");
    }
    Ok(())
}

/// From opset 7, operands always broadcast.
pub(super) fn remove_broadcast_attribute(node: &mut NodeRewriter<'_>) -> Result<()> {
    node.take_attribute("broadcast").map(drop)
}

/// From opset 7, the operators that had `is_test` are in inference mode.
pub(super) fn require_test_mode(node: &mut NodeRewriter<'_>) -> Result<()> {
    let is_test = node.take_attribute("is_test")?.is_some_and(|flag| flag.i() != 0);
    ensure!(is_test, UnsupportedOperator, "attribute \"is_test\" must be 1, got 0");
    Ok(())
}
