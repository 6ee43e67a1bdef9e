//! Mixtures of experts, which compute only the experts that each token selects.

use super::block_quantization::unpack_quants;
use super::context::OpContext;
use super::operator::{Operator, define_op};
use crate::graph::nn::{Activation, Routing, route_tokens};
use crate::graph::{EXPERT_ROW_MULTIPLE, EncodedMatrix, SymInt, Value, WeightFormat};
use crate::tensor::DType;
use crate::{Result, ensure};

pub(super) const OPERATORS: &[Operator] = &[
    define_op("MoE", lower_moe)
        .in_microsoft_domain()
        .with_limits("Weights must be constants. `use_sparse_mixer` is not supported."),
    define_op("QMoE", lower_quantized_moe)
        .in_microsoft_domain()
        .with_limits("As for MoE. Weights must be integers of 4 or 8 bits that are not prepacked for CUDA."),
    define_op("GatedAdd", lower_gated_add).in_microsoft_domain().with_limits("`gate_weight` is not supported."),
];

/// A stack of experts is split into parts of at most this size. With their scales, they fit any WebGPU binding.
const MAX_PART_BYTES: u64 = 64 << 20;

/// One linear layer of every expert.
#[derive(Clone, Copy)]
struct ExpertLayer<'g> {
    /// `[expert_count, row_count, column_count]`, or the packed quants of that.
    weights: Value<'g>,
    /// `[expert_count, row_count]`.
    bias: Option<Value<'g>>,
    quantization: Option<Quantization<'g>>,
}

#[derive(Clone, Copy)]
struct Quantization<'g> {
    bits: i64,
    /// `[expert_count, row_count, block_count]`.
    scales: Value<'g>,
    /// It has the shape of `scales`.
    zero_points: Option<Value<'g>>,
}

fn encode_floats(rows: Value<'_>) -> Result<EncodedMatrix<'_>> {
    let [row_count, column_count] = rows.dims()?;
    let bytes = rows.bitcast(DType::U8, &[row_count, column_count * (rows.dtype().bits() / 8) as i64])?;
    Ok(EncodedMatrix { bytes, format: WeightFormat::Float(rows.dtype()) })
}

impl<'g> ExpertLayer<'g> {
    /// Returns the matrix of `part`, which holds the weights from expert `first_expert` on, and the number of zeros that
    /// each of its rows gains. Each expert gains `padding` rows.
    fn encode_part(self, part: Value<'g>, first_expert: i64, padding: &SymInt) -> Result<(EncodedMatrix<'g>, SymInt)> {
        let stack_rows = |value: Value<'g>| value.pad(1, 0, padding, 0)?.flatten(0..2);
        let rows = stack_rows(part)?;
        let Some(Quantization { bits, scales, zero_points }) = self.quantization else {
            return Ok((encode_floats(rows)?, 0.into()));
        };
        let select_rows = |value: Value<'g>| stack_rows(value.narrow(0, first_expert, part.dim(0)?)?);
        let quants = rows.split_axis(1, scales.dim(2)?)?;
        let scales = select_rows(scales)?;
        let default_zero_point = || part.builder().full(&[], 1i64 << (bits - 1), DType::F32);
        let zero_points = zero_points.map_or_else(default_zero_point, select_rows)?;
        if let Some((matrix, padded_k)) = EncodedMatrix::from_affine(quants, scales, zero_points, bits as usize)? {
            return Ok((matrix, SymInt::from(padded_k) - rows.dim(1)? * (8 / bits)));
        }
        let weights =
            unpack_quants(quants, bits)?.dequantize(scales.unsqueeze(-1)?, zero_points.unsqueeze(-1)?, None)?;
        Ok((encode_floats(weights.flatten(1..3)?)?, 0.into()))
    }

    /// Applies the experts `expert_ids: [token_count, selected_count]` to `x: [token_count, 1 or selected_count, width]`.
    fn apply(self, x: Value<'g>, expert_ids: Value<'g>) -> Result<Value<'g>> {
        let [_, row_count, _] = self.weights.dims()?;
        let padded_count = (x.builder().specialize_size(&row_count)? as usize).next_multiple_of(EXPERT_ROW_MULTIPLE);
        let padding = SymInt::from(padded_count as i64) - &row_count;
        let mut sum: Option<Value<'g>> = None;
        for (first_expert, part) in self.weights.split_stored_rows(MAX_PART_BYTES)?.unwrap_or(vec![(0, self.weights)]) {
            let (matrix, k_padding) = self.encode_part(part, first_expert, &padding)?;
            ensure!(matrix.bytes.is_constant(), UnsupportedOperator, "the weights of the experts must be constants");
            let result = x.pad(2, 0, k_padding, 0)?.matmul_experts(
                &[matrix],
                expert_ids,
                padded_count,
                first_expert as usize,
                None,
            )?;
            sum = Some(sum.map_or(Ok(result), |sum| sum.add(result))?);
        }
        let result = sum.expect("a stack has at least one part").narrow(2, 0, row_count)?;
        self.bias.map_or(Ok(result), |bias| result.add(bias.cast(DType::F32)?.take(0, expert_ids)?))
    }
}

fn lower_moe<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let read_layer = |index: usize| {
        let weights = op.input(index)?;
        let is_supported = matches!(weights.dtype(), DType::F32 | DType::F16 | DType::BF16);
        ensure!(is_supported, DtypeMismatch, "expected float weights of at most 32 bits, got {}", weights.dtype());
        Ok(ExpertLayer { weights, bias: op.optional_input(index + 1), quantization: None })
    };
    let third_layer = op.has_input(6).then(|| read_layer(6)).transpose()?;
    lower_experts(op, read_layer(2)?, read_layer(4)?, third_layer, None)
}

fn lower_quantized_moe<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    // The kernels choose the precision of the activations, and the shape of the scales determines the block size.
    op.ignore_attributes(&["accuracy_level", "block_size"]);
    op.get_enum("quant_type", &["int"])?;
    ensure!(
        op.get_int_or("weights_prepacked", -1)? <= 0 && !(15..21).any(|index| op.has_input(index)),
        UnsupportedOperator,
        "prepacked weights, global scales and activation scales are not supported"
    );
    let default_bits = op.get_int_or("expert_weight_bits", 4)?;
    let mut layers = [None; 3];
    for (layer_index, layer) in layers.iter_mut().enumerate() {
        let bits = op.get_int_or(&format!("fc{}_expert_weight_bits", layer_index + 1), default_bits)?;
        ensure!(matches!(bits, 4 | 8), UnsupportedOperator, "expected weights of 4 or 8 bits, got {bits}");
        let index = 2 + 3 * layer_index;
        if layer_index == 2 && !op.has_input(index) {
            break;
        }
        // Scales and zero points without an axis of blocks have one block in each row.
        let scales = op.input(index + 1)?;
        let unpack_zero_points =
            |packed: Value<'g>| unpack_quants(packed, bits)?.narrow(-1, 0, scales.dim(-1)?)?.expand_rank(3, true);
        let zero_points = op.optional_input(11 + layer_index).map(unpack_zero_points).transpose()?;
        let quantization = Some(Quantization { bits, scales: scales.expand_rank(3, true)?, zero_points });
        *layer = Some(ExpertLayer { weights: op.input(index)?, bias: op.optional_input(index + 2), quantization });
    }
    let [Some(first_layer), Some(output_layer), third_layer] = layers else {
        unreachable!("the loop reads two layers")
    };
    lower_experts(op, first_layer, output_layer, third_layer, op.optional_input(14))
}

/// `mixing_weights: [token_count, expert_count]` replace the softmax of the router's logits.
fn parse_routing<'g>(op: &OpContext<'g>, mixing_weights: Option<Value<'g>>) -> Result<Routing<'g>> {
    op.require_int("use_sparse_mixer", 0)?;
    let selected_count = op.get_positive_int_or("k", 1)? as usize;
    let normalizes = op.get_bool_or("normalize_routing_weights", false)?;
    let Some(mixing_weights) = mixing_weights else { return route_tokens(op.input(1)?, selected_count, normalizes) };
    let (_, expert_ids) = op.input(1)?.select_experts(selected_count)?;
    let weights = mixing_weights.cast(DType::F32)?.take_along_axis(1, expert_ids)?;
    if !normalizes {
        return Ok(Routing { expert_ids, weights });
    }
    let total = weights.sum(&[1])?;
    Ok(Routing { expert_ids, weights: total.equal(0)?.select(total, weights.div(total)?)? })
}

/// `third_layer` computes the linear half of a gated unit, unless `first_layer` computes both halves.
fn lower_experts<'g>(
    op: &OpContext<'g>,
    first_layer: ExpertLayer<'g>,
    output_layer: ExpertLayer<'g>,
    third_layer: Option<ExpertLayer<'g>>,
    mixing_weights: Option<Value<'g>>,
) -> Result<Value<'g>> {
    let input = op.input(0)?;
    let width = op.graph.specialize_size(&input.dim(-1)?)?;
    let x = input.flatten(0..input.axis(-1)?)?.reshape_axes(1..2, &[1.into(), width.into()])?;
    let routing = parse_routing(op, mixing_weights)?;
    for layer in [Some(first_layer), Some(output_layer), third_layer].into_iter().flatten() {
        op.graph.require_equal(&op.input(1)?.dim(1)?, &layer.weights.dim(0)?, "expected {} experts, got {}")?;
    }
    let activation =
        op.get_enum("activation_type", &["relu", "gelu", "silu", "identity", "swiglu", "geglu", "relu2"])?;
    let fusion = op.get_int_or("swiglu_fusion", 0)?;
    ensure!((0..=2).contains(&fusion), InvalidArgument, "attribute \"swiglu_fusion\" must be 0, 1 or 2, got {fusion}");
    op.require_int("swiglu_limit_after_activation", 0)?;
    let alpha = op.get_float_or("activation_alpha", 1.0)?;
    let beta = op.get_float_or("activation_beta", 0.0)?;
    let limit = op.get_float_or("swiglu_limit", f32::INFINITY)?;

    let mut gate = first_layer.apply(x, routing.expert_ids)?;
    let mut linear = third_layer.map(|layer| layer.apply(x, routing.expert_ids)).transpose()?;
    if linear.is_none() && activation.ends_with("glu") {
        // As in ONNX Runtime, the halves are interleaved unless `swiglu_fusion` is 2.
        let (halves, axis) = match fusion {
            2 => (gate.split_axis(2, 2)?, 2),
            _ => (gate.split_axis(2, gate.dim(2)?.div_floor(2))?, 3),
        };
        gate = halves.select_index(axis, 0)?;
        linear = Some(halves.select_index(axis, 1)?);
    }
    let activated = match activation {
        "relu" => Activation::Relu.apply(gate)?,
        "relu2" => gate.max(0)?.mul(gate)?,
        "gelu" | "geglu" => Activation::GeluTanh.apply(gate)?,
        "silu" => Activation::Silu.apply(gate)?,
        "swiglu" => {
            linear = linear.map(|linear| linear.clamp(-limit, limit)?.add(beta)).transpose()?;
            Activation::Swish { alpha }.apply(gate.min(limit)?)?
        }
        _ => gate,
    };
    let hidden = linear.map_or(Ok(activated), |linear| activated.mul(linear))?;
    routing.combine(output_layer.apply(hidden, routing.expert_ids)?)?.cast(input.dtype())?.reshape(&input.shape())
}

fn lower_gated_add<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    ensure!(!op.has_input(3), UnsupportedOperator, "input \"gate_weight\" is not supported");
    op.input(0)?.add(op.input(1)?.mul(op.input(2)?)?)
}
