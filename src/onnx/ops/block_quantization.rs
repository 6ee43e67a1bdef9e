//! Operators on block-quantized weights, which have one scale and zero point per block of elements.

use super::context::OpContext;
use super::operator::{Operator, define_op};
use crate::graph::nn::add_bias;
use crate::graph::{ActivationPrecision, Binary, EncodedMatrix, FakeTensor, SymInt, Value};
use crate::tensor::{BlockType, DType};
use crate::{Result, bail, ensure, error};

pub(super) const OPERATORS: &[Operator] = &[
    define_op("MatMulNBits", lower_matmul_nbits)
        .in_microsoft_domain()
        .with_limits("Weights must have 2, 4 or 8 bits. `g_idx` is not supported."),
    define_op("MatMulBnb4", lower_matmul_bnb4)
        .in_microsoft_domain()
        .with_limits("The weights are dequantized when they load, and take the memory of float32."),
    define_op("GatherBlockQuantized", lower_gather_block_quantized).in_microsoft_domain(),
    define_op("DequantizePacked", lower_dequantize_packed),
];

/// The `accuracy_level` that permits int8 activations.
const INT8_ACCURACY_LEVEL: i64 = 4;
/// The magnitudes of bitsandbytes' FP4 quants, in units of 1/12. The highest bit of a quant is its sign.
const FP4_TWELFTHS: [f32; 8] = [0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0];
/// The values of bitsandbytes' NF4 quants, which are quantiles of the normal distribution.
#[rustfmt::skip]
const NF4_VALUES: [f32; 16] = [
    -1.0, -0.696_192_8, -0.525_073_05, -0.394_917_5, -0.284_441_38, -0.184_773_43, -0.091_050_036, 0.0,
    0.079_580_3, 0.160_930_2, 0.246_112_3, 0.337_915_24, 0.440_709_83, 0.562_617, 0.722_956_84, 1.0,
];

fn parse_bits(op: &OpContext<'_>) -> Result<i64> {
    let bits = op.get_int_or("bits", 4)?;
    ensure!(matches!(bits, 2 | 4 | 8), UnsupportedOperator, "attribute \"bits\" must be 2, 4 or 8, got {bits}");
    Ok(bits)
}

/// Unpacks the quants in the last axis of `packed`, which start at the low bits of each byte, to one per byte.
pub(super) fn unpack_quants(packed: Value<'_>, bits: i64) -> Result<Value<'_>> {
    let extract_quant = |index: i64| packed.binary(Binary::ShiftRight, index * bits)?.and((1i64 << bits) - 1);
    let quants: Vec<_> = (0..8 / bits).map(extract_quant).collect::<Result<_>>()?;
    packed.builder().stack(&quants, -1)?.flatten(packed.axis(-1)?..packed.rank() + 1)
}

/// Returns the optional input 3 as zero points that broadcast to `[row_count, block_count]`.
fn parse_zero_points<'g>(op: &OpContext<'g>, bits: i64, row_count: &SymInt, block_count: &SymInt) -> Result<Value<'g>> {
    let split_rows = |values: Value<'g>| values.flatten(0..values.rank())?.split_axis(0, row_count);
    match op.optional_input(3) {
        Some(packed) if packed.dtype() == DType::U8 => {
            unpack_quants(split_rows(packed)?, bits)?.narrow(1, 0, block_count)
        }
        Some(zero_points) => split_rows(zero_points),
        None => op.graph.full(&[], 1i64 << (bits - 1), DType::F32),
    }
}

fn lower_matmul_nbits<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    ensure!(
        !op.has_input(4) && !op.get_bool_or("weight_prepacked", false)?,
        UnsupportedOperator,
        "reordered or prepacked weights (\"g_idx\" or \"weight_prepacked\") are not supported"
    );
    let lhs = op.input(0)?;
    let bits = parse_bits(op)?;
    let block_size = op.get_positive_int("block_size")?;
    let k = SymInt::from(op.get_positive_int("K")?);
    let column_count = SymInt::from(op.get_positive_int("N")?);
    op.graph.require_equal(&k, &lhs.dim(-1)?, "the last dimension of input A must be K = {}, got {}")?;
    let block_count = k.div_ceil(block_size);
    let get_blocked_shape = |last_dim: i64| [column_count.clone(), block_count.clone(), last_dim.into()];
    let mut quants = op.input(1)?.reshape(&get_blocked_shape(block_size * bits / 8))?;
    if bits == 2 {
        // The kernels have no 2-bit path.
        let widened = quants.bitcast(DType::U2, &get_blocked_shape(block_size))?.cast(DType::U4)?;
        quants = widened.bitcast(DType::U8, &get_blocked_shape(block_size / 2))?;
    }
    let zero_points = parse_zero_points(op, bits, &column_count, &block_count)?;
    let precision = match op.get_int_or("accuracy_level", 0)? {
        INT8_ACCURACY_LEVEL => ActivationPrecision::Int8,
        _ => ActivationPrecision::Int16,
    };
    let output =
        lhs.upcast_to_f32()?.matmul_blocks(quants, op.input(2)?, zero_points, bits.max(4) as usize, precision)?;
    add_bias(output, op.optional_input(5))?.cast(lhs.dtype())
}

/// The blocks cover the flattened `[N, K]` matrix, so one may span rows. The high bits of a byte are its first quant.
fn lower_matmul_bnb4<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    op.ignore_attributes(&["training_mode"]);
    let values = match op.get_required("quant_type", OpContext::get_int)? {
        0 => std::array::from_fn(|quant| FP4_TWELFTHS[quant % 8] / if quant < 8 { 12.0 } else { -12.0 }),
        1 => NF4_VALUES,
        other => bail!(UnsupportedOperator, "attribute \"quant_type\" must be 0 or 1, got {other}"),
    };
    let shape = [op.get_positive_int("N")?.into(), op.get_positive_int("K")?.into()];
    let block_size = op.get_positive_int("block_size")?;
    let packed = op.input(1)?;
    let quants = unpack_quants(packed.flatten(0..packed.rank())?.unsqueeze(1)?, 4)?.flip(1)?.flatten(0..2)?;
    let quants = quants.narrow(0, 0, SymInt::product(&shape))?.cast(DType::I32)?;
    let unscaled = op.graph.add_vector(DType::F32, &values)?.take(0, quants)?;
    let scales = op.input(2)?.cast(DType::F32)?.repeat_over_blocks(unscaled, Some((0, block_size)))?;
    let weights = unscaled.mul(scales)?.reshape(&shape)?;
    let rhs = if op.get_bool_or("transB", true)? { weights.transpose()? } else { weights };
    op.input(0)?.upcast_to_f32()?.matmul(rhs)?.cast(op.input(0)?.dtype())
}

/// Gathers before it dequantizes, so that only the selected rows are converted. An index out of range selects zeros.
fn lower_gather_block_quantized<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let data = op.input(0)?;
    let indices = op.input(1)?;
    let scales = op.input(2)?;
    let bits = parse_bits(op)?;
    let gather_axis = data.axis(op.get_int_or("gather_axis", 0)?)?;
    let quantize_axis = data.axis(op.get_int_or("quantize_axis", 1)?)?;
    let is_packed = data.dtype() == DType::U8 && bits < 8;
    ensure!(
        !is_packed || gather_axis != data.rank() - 1,
        InvalidArgument,
        "gather_axis cannot be {gather_axis}, the last axis, because the {bits}-bit quants are packed along it"
    );
    let axis = gather_axis as i64;
    let row_count = data.dim(axis)?;
    let requested_rows = indices.cast(DType::I64)?.flatten(0..indices.rank())?;
    let rows = requested_rows.clamp(-&row_count, &row_count - 1)?;
    let block_size = match op.get_int_or("block_size", 128)? {
        block_size @ 1..=SymInt::MAX_DIM => block_size,
        _ => SymInt::MAX_DIM,
    };
    let is_in_range = rows.equal(requested_rows)?.expand_rank(data.rank() - gather_axis, true)?;
    let finish = |gathered: Value<'g>| {
        let masked = is_in_range.select(gathered, 0)?;
        masked.cast(scales.dtype())?.reshape_axes(gather_axis..gather_axis + 1, &indices.shape())
    };
    if (data.rank(), gather_axis, quantize_axis) == (2, 0, 1)
        && let Some((matrix, width)) = encode_table(op, bits, block_size)?
    {
        return finish(matrix.gather_rows(rows.less(0)?.select(rows.add(&row_count)?, rows)?, width, 0)?);
    }
    let gather_rows = |table: Value<'g>, rows: Value<'g>| match table.dtype() {
        DType::U8 if is_packed => unpack_quants(table.take(axis, rows)?, bits),
        DType::U4 | DType::I4 => table.cast(DType::I8)?.take(axis, rows),
        dtype if dtype.bits() < 8 => table.cast(DType::F16)?.take(axis, rows),
        _ if table.dim(axis)?.equals_constant(1) => Ok(table),
        _ => table.take(axis, rows),
    };
    let quants = gather_rows(data, rows)?;
    let (parameter_rows, blocks) = match gather_axis == quantize_axis {
        true => (rows.less(0)?.select(rows.add(&row_count)?, rows)?.div(block_size)?, None),
        false => (rows, Some((quantize_axis, block_size))),
    };
    let scale = gather_rows(scales, parameter_rows)?;
    let zero_point = match op.optional_input(3) {
        Some(zero_points) => gather_rows(zero_points, parameter_rows)?.narrow(-1, 0, scale.dim(-1)?)?,
        None => op.graph.full(&[], if data.dtype() == DType::U8 { 1i64 << (bits - 1) } else { 0 }, DType::F32)?,
    };
    finish(quants.dequantize(scale, zero_point, blocks)?)
}

/// Encodes the table of a `GatherBlockQuantized` exactly as `MatMulNBits` would, so that tied embeddings are stored once.
/// Returns the matrix and the length of its rows, or `None` if the table has no such encoding.
fn encode_table<'g>(op: &OpContext<'g>, bits: i64, block_size: i64) -> Result<Option<(EncodedMatrix<'g>, i64)>> {
    let data = op.input(0)?;
    let [row_count, row_bytes] = data.dims()?;
    let Some(width) = row_bytes.as_constant().map(|row_bytes| row_bytes * 8 / bits) else { return Ok(None) };
    let block_count = SymInt::from(width / block_size);
    let has_whole_blocks = width % block_size == 0 && block_size % 2 == 0;
    let has_scale_per_block = *op.input(2)?.shape() == [row_count.clone(), block_count.clone()];
    if data.dtype() != DType::U8 || bits == 2 || !has_whole_blocks || !has_scale_per_block {
        return Ok(None);
    }
    let quants = data.reshape(&[row_count.clone(), block_count.clone(), (block_size * bits / 8).into()])?;
    let zero_points = parse_zero_points(op, bits, &row_count, &block_count)?;
    let encoded = EncodedMatrix::from_affine(quants, op.input(2)?, zero_points, bits as usize)?;
    Ok(encoded.filter(|&(_, padded_width)| padded_width == width))
}

fn lower_dequantize_packed<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let packed = op.input(0)?;
    let format = op.get_required("format", OpContext::get_string)?;
    let block_type = format.strip_prefix("gguf:").and_then(BlockType::from_name).ok_or_else(|| {
        error!(
            UnsupportedOperator,
            "attribute \"format\" must be a GGUF block type such as \"gguf:q4_0\", got {format:?}"
        )
    })?;
    let shape: Vec<SymInt> = op.get_required("shape", OpContext::get_ints)?.into_iter().map(SymInt::from).collect();
    let values = op.graph.add_host_kernel(&[packed], FakeTensor::new(DType::F32, shape), move |inputs, output| {
        block_type.dequantize(inputs[0].bytes, bytemuck::cast_slice_mut(output))
    })?;
    values.cast(op.get_dtype("output_dtype")?.unwrap_or(DType::F32))
}
