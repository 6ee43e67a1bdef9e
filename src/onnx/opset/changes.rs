//! The changes between versions of the standard operators.
//!
//! A version is not listed if it only accepts more dtypes, ranks or axis values, or only corrects the specification's
//! text.

use super::attribute::Literal::{self, Float, Int};
use super::conversions::*;
use super::rewriter::NodeRewriter;
use crate::tensor::DType;
use crate::{Result, bail, ensure};

type Convert = fn(&mut NodeRewriter<'_>) -> Result<()>;

/// A change that an opset made to an operator.
pub(super) enum Change {
    /// The operator is new.
    Introduced,
    /// A new attribute, with the value that selects the previous behavior, if there is one.
    AttributeAdded(&'static str, Option<Literal<'static>>),
    /// A removed attribute, with the value that selects the remaining behavior, if there is one.
    AttributeRemoved(&'static str, Option<Literal<'static>>),
    /// New values of a string attribute.
    ValuesAdded(&'static str, &'static [&'static str]),
    /// The new attribute `dilations`.
    DilationsAdded,
    /// A new optional input, by index.
    InputAdded(usize),
    /// A new optional output, by index.
    OutputAdded(usize),
    /// A list of integers moved from an attribute to the input at an index.
    IntsMovedToInput(&'static str, usize),
    /// Any other change, with its upgrade and its downgrade.
    Redefined(Convert, Convert),
}

use Change::*;

const BINARY_OPS: &str = "Add And Div Equal Greater Less Mul Or Pow Sub Xor";
const RECURRENT_OPS: &str = "GRU LSTM RNN";
const REDUCTIONS_BUT_SUM: &str =
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSumSquare";
const SCATTER_OPS: &str = "ScatterElements ScatterND";

/// The opset, the space-separated operators and the change. An upgrade applies these in order, and a downgrade in
/// reverse.
#[rustfmt::skip]
pub(super) const CHANGES: &[(i64, &str, Change)] = &[
    (2, "GlobalLpPool LpPool Pad Split", Redefined(reject_node, reject_node)),
    (3, "GRU", AttributeAdded("linear_before_reset", Some(Int(0)))),
    (4, "Concat", Redefined(reject_node, keep_node)),
    (5, "Reshape", IntsMovedToInput("shape", 1)),
    (6, "Cast Selu Tile", Redefined(reject_node, reject_node)),

    (7, "Acos Asin Atan Cos Multinomial Sin Tan", Introduced),
    (7, "AveragePool", AttributeAdded("count_include_pad", Some(Int(0)))),
    (7, BINARY_OPS, AttributeRemoved("axis", None)),
    (7, BINARY_OPS, Redefined(remove_broadcast_attribute, reject_node)),
    (7, "Gemm", Redefined(remove_broadcast_attribute, reject_node)),
    (7, "BatchNormalization Dropout", Redefined(require_test_mode, reject_node)),
    (7, RECURRENT_OPS, AttributeRemoved("output_sequence", Some(Int(1)))),
    (7, "PRelu Upsample", Redefined(reject_node, reject_node)),

    (8, "Expand Scan", Introduced),
    (8, "MaxPool", AttributeAdded("storage_order", Some(Int(0)))),
    (8, "MaxPool", OutputAdded(1)),

    (9, "Acosh Asinh Atanh Compress ConstantOfShape Cosh Erf EyeLike IsNaN MaxUnpool MeanVarianceNormalization NonZero \
         OneHot Scatter Shrink Sign Sinh TfIdfVectorizer Where", Introduced),
    (9, "BatchNormalization", AttributeRemoved("spatial", Some(Int(1)))),
    (9, "Scan", Redefined(reject_node, reject_node)),
    (9, "Upsample", Redefined(upgrade_upsample_scales, downgrade_upsample_scales)),

    (10, "ConvInteger DequantizeLinear IsInf MatMulInteger Mod NonMaxSuppression QLinearConv QLinearMatMul QuantizeLinear \
          Resize ReverseSequence RoiAlign StringNormalizer ThresholdedRelu", Introduced),
    (10, "AveragePool MaxPool", AttributeAdded("ceil_mode", Some(Int(0)))),
    (10, "Dropout", Redefined(remove_dropout_mask, remove_dropout_mask)),
    (10, "MaxPool", DilationsAdded),
    (10, "Slice", IntsMovedToInput("starts", 1)),
    (10, "Slice", IntsMovedToInput("ends", 2)),
    (10, "Slice", IntsMovedToInput("axes", 3)),
    (10, "Slice", Redefined(keep_node, downgrade_slice_steps)),
    (10, "TopK", Redefined(upgrade_top_k, downgrade_top_k)),
    (10, "Upsample", Redefined(replace_upsample_with_resize, keep_node)),

    (11, "BitShift ConcatFromSequence CumSum Det DynamicQuantizeLinear GatherElements GatherND Range Round ScatterND \
          SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength SplitToSequence Unique",
        Introduced),
    (11, "Clip", Redefined(upgrade_clip, downgrade_clip)),
    (11, "Constant", AttributeAdded("sparse_value", None)),
    (11, "DepthToSpace", AttributeAdded("mode", Some(Literal::String("DCR")))),
    (11, "Gemm", Redefined(keep_node, require_gemm_bias)),
    (11, "Pad", IntsMovedToInput("pads", 1)),
    (11, "Pad", Redefined(upgrade_pad_value, downgrade_pad_value)),
    (11, "Resize Upsample", Redefined(upgrade_resize, downgrade_resize)),
    (11, "Scatter ScatterElements",
        Redefined(replace_scatter_with_scatter_elements, replace_scatter_elements_with_scatter)),
    (11, "TopK", AttributeAdded("largest", Some(Int(1)))),
    (11, "TopK", AttributeAdded("sorted", Some(Int(1)))),

    (12, "Celu Einsum GreaterOrEqual LessOrEqual NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", Introduced),
    (12, "ArgMax ArgMin", AttributeAdded("select_last_index", Some(Int(0)))),
    (12, "Constant", Redefined(keep_node, downgrade_constant)),
    (12, "Dropout", Redefined(upgrade_dropout, downgrade_dropout)),
    (12, "GatherND", AttributeAdded("batch_dims", Some(Int(0)))),

    (13, "DequantizeLinear QuantizeLinear", AttributeAdded("axis", Some(Int(1)))),
    (13, "Hardmax LogSoftmax Softmax", Redefined(upgrade_softmax, downgrade_softmax)),
    (13, "ReduceSum", Redefined(keep_node, downgrade_reduction)),
    (13, "ReduceSum Squeeze Unsqueeze", IntsMovedToInput("axes", 1)),
    (13, "Resize", Redefined(reject_removed_resize_mode, insert_required_resize_inputs)),
    (13, "Split", IntsMovedToInput("split", 1)),

    (14, "HardSwish Trilu", Introduced),
    (14, "BatchNormalization", Redefined(require_single_output, require_single_output)),
    (14, "BatchNormalization", AttributeAdded("training_mode", Some(Int(0)))),
    (14, RECURRENT_OPS, AttributeAdded("layout", Some(Int(0)))),
    (14, "Reshape", Redefined(keep_node, downgrade_reshape)),

    (15, "Bernoulli CastLike Optional OptionalGetElement OptionalHasElement", Introduced),
    (15, "Shape", AttributeAdded("start", Some(Int(0)))),
    (15, "Shape", AttributeAdded("end", None)),

    (16, "GridSample", Introduced),
    (16, "RoiAlign", Redefined(upgrade_roi_align, downgrade_roi_align)),
    (16, SCATTER_OPS, AttributeAdded("reduction", Some(Literal::String("none")))),

    (17, "BlackmanWindow DFT HammingWindow HannWindow LayerNormalization MelWeightMatrix STFT SequenceMap", Introduced),

    (18, "BitwiseAnd BitwiseNot BitwiseOr BitwiseXor CenterCropPad Col2Im GroupNormalization Mish", Introduced),
    (18, "LpPool", AttributeAdded("ceil_mode", Some(Int(0)))),
    (18, "LpPool", DilationsAdded),
    (18, "Pad", InputAdded(3)),
    (18, REDUCTIONS_BUT_SUM, Redefined(keep_node, downgrade_reduction)),
    (18, REDUCTIONS_BUT_SUM, IntsMovedToInput("axes", 1)),
    (18, "Resize", AttributeAdded("antialias", Some(Int(0)))),
    (18, "Resize", AttributeAdded("axes", None)),
    (18, "Resize", AttributeAdded("keep_aspect_ratio_policy", Some(Literal::String("stretch")))),
    (18, SCATTER_OPS, ValuesAdded("reduction", &["max", "min"])),
    (18, "Split", Redefined(upgrade_split, downgrade_split)),

    (19, "DeformConv", Introduced),
    (19, "AveragePool", DilationsAdded),
    (19, "Cast CastLike QuantizeLinear", AttributeAdded("saturate", Some(Int(1)))),
    (19, "Pad", ValuesAdded("mode", &["wrap"])),
    (19, "Resize", ValuesAdded("coordinate_transformation_mode", &["half_pixel_symmetric"])),

    (20, "AffineGrid Gelu ImageDecoder RegexFullMatch StringConcat StringSplit", Introduced),
    (20, "DFT", Redefined(upgrade_dft, downgrade_dft)),
    (20, "GridSample", Redefined(upgrade_grid_sample, downgrade_grid_sample)),

    (21, "DequantizeLinear QuantizeLinear", AttributeAdded("block_size", Some(Int(0)))),
    (21, "GroupNormalization", Redefined(upgrade_group_normalization, reject_node)),
    (21, "QuantizeLinear", AttributeAdded("output_dtype", Some(Int(0)))),

    (23, "Attention RMSNormalization RotaryEmbedding", Introduced),
    (23, "DequantizeLinear", AttributeAdded("output_dtype", Some(Int(0)))),
    (23, "QuantizeLinear", AttributeAdded("precision", Some(Int(0)))),

    (24, "Swish TensorScatter", Introduced),
    (24, "Attention", InputAdded(6)),
    (24, "Cast CastLike", AttributeAdded("round_mode", Some(Literal::String("up")))),

    (25, "Attention", AttributeAdded("left_window_size", Some(Int(-1)))),
    (25, "Attention", AttributeAdded("right_window_size", Some(Int(-1)))),

    (26, "BitCast CumProd", Introduced),

    (27, "CausalConvWithState LinearAttention", Introduced),
    (27, "Range", AttributeAdded("stash_type", Some(Int(1)))),

    (28, "SwiGLU", Introduced),
    (28, "SpaceToDepth", AttributeAdded("mode", Some(Literal::String("DCR")))),

    (29, "DequantizePacked Expm1 GeGLU GroupedMatMul Log1p LogCumSumExp Pack Unpack", Introduced),
    (29, "CausalConvWithState", AttributeAdded("dilation", Some(Int(1)))),
    (29, "HammingWindow", Redefined(upgrade_hamming_window, downgrade_hamming_window)),
    (29, "LinearAttention", AttributeAdded("v_num_heads", Some(Int(0)))),
    (29, "LinearAttention", OutputAdded(2)),
    (29, "MeanVarianceNormalization", AttributeAdded("epsilon", Some(Float(1e-9)))),
    (29, SCATTER_OPS, ValuesAdded("reduction", &["mean"])),
];

impl Change {
    /// Converts `node` from the opset before this change to the one that made it.
    pub fn upgrade(&self, node: &mut NodeRewriter<'_>) -> Result<()> {
        match *self {
            AttributeRemoved(name, neutral_value) => remove_neutral_attribute(node, name, neutral_value)?,
            IntsMovedToInput(name, index) => {
                if let Some(attribute) = node.take_attribute(name)? {
                    let input = node.insert_ints(&attribute.ints);
                    node.set_input(index, input);
                }
            }
            Redefined(upgrade, _) => upgrade(node)?,
            Introduced | AttributeAdded(..) | ValuesAdded(..) | DilationsAdded | InputAdded(_) | OutputAdded(_) => {}
        }
        Ok(())
    }

    /// Converts `node` from the opset that made this change to the one before it.
    pub fn downgrade(&self, node: &mut NodeRewriter<'_>) -> Result<()> {
        match *self {
            Introduced => bail!(UnsupportedOperator, "it does not exist in earlier opsets"),
            AttributeAdded(name, neutral_value) => remove_neutral_attribute(node, name, neutral_value)?,
            AttributeRemoved(..) => {}
            ValuesAdded(name, values) => {
                let value = node.get_string_or(name, "")?;
                ensure!(!values.contains(&value.as_str()), UnsupportedOperator, "{name} {value:?} has no equivalent");
            }
            DilationsAdded => {
                let dilations = node.take_attribute("dilations")?.unwrap_or_default().ints;
                let is_dense = dilations.iter().all(|&dilation| dilation == 1);
                ensure!(is_dense, UnsupportedOperator, "attribute \"dilations\" must be all 1, got {dilations:?}");
            }
            InputAdded(index) => {
                ensure!(!node.has_input(index), UnsupportedOperator, "input {index} has no equivalent");
                node.node.input.truncate(index);
            }
            OutputAdded(index) => {
                let is_omitted = node.node.output.get(index).is_none_or(String::is_empty);
                ensure!(is_omitted, UnsupportedOperator, "output {index} has no equivalent");
                node.node.output.truncate(index);
            }
            IntsMovedToInput(name, index) => {
                if let Some(values) = node.take_constant_input(index, DType::I64)? {
                    node.set_attribute(name, Literal::Ints(&values));
                }
            }
            Redefined(_, downgrade) => downgrade(node)?,
        }
        Ok(())
    }
}

/// Removes the attribute `name`, and fails if it is present with a value other than `neutral_value`.
fn remove_neutral_attribute(node: &mut NodeRewriter<'_>, name: &str, neutral_value: Option<Literal<'_>>) -> Result<()> {
    if let Some(attribute) = node.take_attribute(name)? {
        let is_neutral = neutral_value.is_some_and(|value| value.matches(&attribute));
        ensure!(is_neutral, UnsupportedOperator, "the value of attribute {name:?} has no equivalent");
    }
    Ok(())
}
