//! Decodes metadata values. An encoded value is its type followed by its content, as in the file.

use super::cursor::{Cursor, CursorError, CursorResult};
use crate::checkpoint::input::decode_uint;
use crate::checkpoint::value::Value;
use crate::checkpoint::value_type::ValueKind;
use crate::source::MAX_NESTING_DEPTH;
use crate::{Result, error};

/// A decoded value. Long arrays have forms that are cheap to pass to JavaScript.
#[derive(Debug, PartialEq)]
pub enum DecodedValue {
    /// An array of strings: their concatenation, and the end of each in UTF-16 code units.
    Strings(String, Vec<u32>),
    /// An array of numbers that `f64` represents exactly.
    Numbers(Vec<f64>),
    /// Any other value.
    Other(Value),
}

fn decode_scalar(kind: ValueKind, bytes: &[u8]) -> Value {
    let bits = decode_uint(bytes);
    let unused_bits = 64 - 8 * bytes.len();
    match kind {
        ValueKind::F32 => Value::Float(f32::from_bits(bits as u32).into()),
        ValueKind::F64 => Value::Float(f64::from_bits(bits)),
        ValueKind::Bool => Value::Bool(bits != 0),
        _ if kind.is_signed() => Value::Int(((bits << unused_bits) as i64 >> unused_bits).into()),
        _ => Value::Int(bits.into()),
    }
}

/// Reads the kind and the number of an array's items, and checks that the remaining bytes can hold them.
fn read_array_header(cursor: &mut Cursor, depth: usize) -> CursorResult<(ValueKind, usize)> {
    if depth as u64 > MAX_NESTING_DEPTH {
        return Err(error!(LimitExceeded, "a metadata value nests more than {MAX_NESTING_DEPTH} arrays").into());
    }
    let kind = cursor.read_kind()?;
    let count = cursor.read_u64()?;
    cursor.clone().read_bytes(count.saturating_mul(kind.min_bytes()))?;
    Ok((kind, count as usize))
}

fn read_value(cursor: &mut Cursor, kind: ValueKind, depth: usize) -> CursorResult<Value> {
    Ok(match kind {
        ValueKind::String => Value::Text(String::from_utf8_lossy(cursor.read_string()?).into()),
        ValueKind::Array => {
            let (item_kind, count) = read_array_header(cursor, depth)?;
            Value::List((0..count).map(|_| read_value(cursor, item_kind, depth + 1)).collect::<CursorResult<_>>()?)
        }
        _ => decode_scalar(kind, cursor.read_bytes(kind.min_bytes())?),
    })
}

fn read_strings(cursor: &mut Cursor, count: usize) -> CursorResult<DecodedValue> {
    let mut joined = String::with_capacity(cursor.bytes.len() - 8 * count);
    let mut ends = Vec::with_capacity(count);
    let mut end = 0;
    for _ in 0..count {
        let text = String::from_utf8_lossy(cursor.read_string()?);
        // A character has one byte that is not a continuation byte, and a 4-byte character takes two code units.
        end += text.bytes().map(|byte| u32::from(byte as i8 >= -64) + u32::from(byte >= 0xF0)).sum::<u32>();
        joined.push_str(&text);
        ends.push(end);
    }
    Ok(DecodedValue::Strings(joined, ends))
}

fn read_numbers(cursor: &mut Cursor, kind: ValueKind, count: usize) -> CursorResult<DecodedValue> {
    let width = kind.min_bytes();
    let items = cursor.read_bytes(count as u64 * width)?.chunks_exact(width as usize);
    let decode_number = |bytes| match decode_scalar(kind, bytes) {
        Value::Int(number) => number as i64 as f64,
        Value::Float(number) => number,
        _ => f64::NAN,
    };
    Ok(DecodedValue::Numbers(items.map(decode_number).collect()))
}

fn read_typed_value(cursor: &mut Cursor) -> CursorResult<DecodedValue> {
    let kind = cursor.read_kind()?;
    if kind == ValueKind::Array {
        let mut items = *cursor;
        match read_array_header(&mut items, 0)? {
            (ValueKind::String, count) => return read_strings(&mut items, count),
            (ValueKind::Array | ValueKind::Bool | ValueKind::U64 | ValueKind::I64, _) => {}
            (item_kind, count) => return read_numbers(&mut items, item_kind, count),
        }
    }
    read_value(cursor, kind, 0).map(DecodedValue::Other)
}

/// Decodes a little-endian value. Invalid UTF-8 becomes U+FFFD.
pub fn decode_value(bytes: &[u8]) -> Result<DecodedValue> {
    read_typed_value(&mut Cursor::new(bytes, false)).map_err(CursorError::into_error)
}

/// Returns the items of a little-endian array of strings without copying them, or `None` for another value.
pub fn list_strings(bytes: &[u8]) -> Result<Option<Vec<&[u8]>>> {
    let mut cursor = Cursor::new(bytes, false);
    let mut read_items = || {
        if cursor.read_kind()? != ValueKind::Array {
            return Ok(None);
        }
        let (ValueKind::String, count) = read_array_header(&mut cursor, 0)? else { return Ok(None) };
        let mut strings = Vec::with_capacity(count);
        for _ in 0..count {
            strings.push(cursor.read_string()?);
        }
        Ok(Some(strings))
    };
    read_items().map_err(CursorError::into_error)
}

/// Calls `visit` with the offset and the width of each number in a value, including lengths and type ids.
fn visit_numbers(
    cursor: &mut Cursor,
    kind: ValueKind,
    depth: usize,
    visit: &mut impl FnMut(usize, usize),
) -> CursorResult<()> {
    let offset = cursor.position;
    match kind {
        ValueKind::String => cursor.read_string().map(|_| visit(offset, 8)),
        ValueKind::Array => {
            let (item_kind, count) = read_array_header(cursor, depth)?;
            visit(offset, 4);
            visit(offset + 4, 8);
            (0..count).try_for_each(|_| visit_numbers(cursor, item_kind, depth + 1, visit))
        }
        _ => cursor.read_bytes(kind.min_bytes()).map(|number| visit(offset, number.len())),
    }
}

/// Converts a big-endian value to little-endian in place.
pub fn convert_to_little_endian(bytes: &mut [u8]) -> Result<()> {
    let original = bytes.to_vec();
    let mut cursor = Cursor::new(&original, true);
    let kind = cursor.read_kind().map_err(CursorError::into_error)?;
    bytes[..4].reverse();
    let swap_number = &mut |offset: usize, width: usize| bytes[offset..][..width].reverse();
    visit_numbers(&mut cursor, kind, 0, swap_number).map_err(CursorError::into_error)
}
