//! Packs small integers into words, either as bit fields or in groups that are the digits of one number.

use super::context::OpContext;
use super::operator::{Operator, define_op};
use crate::graph::{FakeTensor, SymInt, Value};
use crate::tensor::DType;
use crate::{Result, bail, ensure, error};

pub(super) const OPERATORS: &[Operator] = &[define_op("Pack", lower_pack), define_op("Unpack", lower_unpack)];

/// A bit field is a group of one digit whose radix is a power of two.
#[derive(Clone, Copy)]
struct PackingFormat {
    radix: u64,
    /// The number of digits in a group.
    group_size: usize,
    /// The number of bits that a packed group occupies.
    group_bits: u32,
}

impl PackingFormat {
    fn from_attributes(op: &OpContext<'_>) -> Result<Self> {
        let (radix, group_size) = match (op.get_int("bits")?, op.get_int("radix")?, op.get_int("group_size")?) {
            (Some(bits @ 1..=8), None, None) => (1 << bits, 1),
            (None, Some(radix @ 2..=256), Some(group_size @ 1..64)) => (radix, group_size),
            _ => bail!(
                InvalidArgument,
                "expected either bits from 1 to 8, or radix from 2 to 256 and group_size from 1 to 63"
            ),
        };
        let value_count = radix.checked_pow(group_size as u32).ok_or_else(|| {
            error!(InvalidArgument, "a group of {group_size} digits in radix {radix} overflows int64")
        })?;
        Ok(PackingFormat {
            radix: radix as u64,
            group_size: group_size as usize,
            group_bits: (value_count - 1).ilog2() + 1,
        })
    }

    /// Returns the number of `word_dtype` elements that hold `digit_count` digits.
    fn count_words(self, digit_count: &SymInt, word_dtype: DType) -> Result<SymInt> {
        ensure!(
            matches!(word_dtype, DType::U8 | DType::U32),
            DtypeMismatch,
            "packed data must be uint8 or uint32, got {word_dtype}"
        );
        Ok((digit_count.div_ceil(self.group_size as i64) * i64::from(self.group_bits))
            .div_ceil(word_dtype.bits() as i64))
    }

    fn pack_row(self, digits: &[u8], packed: &mut [u8]) {
        let mut groups = digits.chunks(self.group_size);
        let mut buffer = 0u128;
        let mut buffered_bits = 0;
        for byte in packed {
            while buffered_bits < 8 {
                let group = groups.next().unwrap_or_default();
                let value =
                    group.iter().rev().fold(0, |value, &digit| value * self.radix + u64::from(digit) % self.radix);
                buffer |= u128::from(value) << buffered_bits;
                buffered_bits += self.group_bits;
            }
            *byte = buffer as u8;
            buffer >>= 8;
            buffered_bits -= 8;
        }
    }

    fn unpack_row(self, packed: &[u8], digits: &mut [u8]) {
        let mut bytes = packed.iter();
        let mut buffer = 0u128;
        let mut buffered_bits = 0;
        for group in digits.chunks_mut(self.group_size) {
            while buffered_bits < self.group_bits {
                buffer |= u128::from(*bytes.next().unwrap_or(&0)) << buffered_bits;
                buffered_bits += 8;
            }
            let mut value = buffer as u64 & ((1 << self.group_bits) - 1);
            buffer >>= self.group_bits;
            buffered_bits -= self.group_bits;
            for digit in group {
                *digit = (value % self.radix) as u8;
                value /= self.radix;
            }
        }
    }
}

/// Applies `convert_row` to each row along the node's `axis`, producing `output_length` elements of `output_dtype`.
fn convert_rows<'g>(
    op: &OpContext<'g>,
    output_dtype: DType,
    output_length: SymInt,
    convert_row: fn(PackingFormat, &[u8], &mut [u8]),
) -> Result<Value<'g>> {
    let format = PackingFormat::from_attributes(op)?;
    let axis = op.get_int_or("axis", -1)?;
    let rows = op.input(0)?.move_axis(axis, -1)?;
    let ty = FakeTensor::new(output_dtype, [&rows.shape()[..rows.rank() - 1], &[output_length]].concat());
    let converted = op.graph.add_host_kernel(&[rows], ty, move |inputs, output| {
        let row_count: usize = inputs[0].shape.iter().rev().skip(1).product();
        let input_rows = inputs[0].bytes.chunks((inputs[0].bytes.len() / row_count).max(1));
        let output_row_bytes = output.len() / row_count;
        input_rows
            .zip(output.chunks_mut(output_row_bytes))
            .for_each(|(input, output)| convert_row(format, input, output));
        Ok(())
    })?;
    converted.move_axis(-1, axis)
}

fn lower_pack<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let digits = op.input(0)?;
    let word_dtype = op.get_dtype("output_type")?.unwrap_or(DType::U8);
    ensure!(digits.dtype() == DType::U8, DtypeMismatch, "the input must be uint8, got {}", digits.dtype());
    let word_count =
        PackingFormat::from_attributes(op)?.count_words(&digits.dim(op.get_int_or("axis", -1)?)?, word_dtype)?;
    convert_rows(op, word_dtype, word_count, PackingFormat::pack_row)
}

fn lower_unpack<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let words = op.input(0)?;
    let digit_count = op.input(1)?.read_dim_size()?;
    let word_count = PackingFormat::from_attributes(op)?.count_words(&digit_count, words.dtype())?;
    op.graph.require_equal(
        &word_count,
        &words.dim(op.get_int_or("axis", -1)?)?,
        "expected {} packed words per row, got {}",
    )?;
    convert_rows(op, DType::U8, digit_count, PackingFormat::unpack_row)
}
