//! Encodes metadata values in little-endian byte order.

use crate::checkpoint::value::Value;
use crate::checkpoint::value_type::{ValueKind, ValueType};
use crate::{Result, bail, ensure};

// In order of preference. llama.cpp expects uint32 for a scalar, and int32 for the items of an array.
const SCALAR_INTEGER_KINDS: [ValueKind; 4] = [ValueKind::U32, ValueKind::I32, ValueKind::U64, ValueKind::I64];
const ITEM_INTEGER_KINDS: [ValueKind; 4] = [ValueKind::I32, ValueKind::U32, ValueKind::I64, ValueKind::U64];

fn infer_kind(values: &[Value], integer_kinds: [ValueKind; 4]) -> ValueKind {
    let can_represent_all = |kind: &ValueKind| {
        values.iter().all(|value| matches!(value, Value::Int(number) if kind.can_represent(*number)))
    };
    match values.first() {
        Some(Value::Bool(_)) => ValueKind::Bool,
        Some(Value::Text(_)) => ValueKind::String,
        Some(Value::List(_)) => ValueKind::Array,
        _ => integer_kinds.into_iter().find(can_represent_all).unwrap_or(ValueKind::F32),
    }
}

pub(super) fn write_string(output: &mut Vec<u8>, text: &str) {
    output.extend((text.len() as u64).to_le_bytes());
    output.extend(text.as_bytes());
}

fn write_kind(output: &mut Vec<u8>, ValueType { kind, depth }: ValueType) {
    output.extend((if depth > 0 { ValueKind::Array } else { kind } as u32).to_le_bytes());
}

fn write_value(output: &mut Vec<u8>, value: &Value, value_type: ValueType) -> Result<()> {
    let ValueType { kind, depth } = value_type;
    let float = match *value {
        Value::Int(number) => Some(number as f64),
        Value::Float(number) => Some(number),
        _ => None,
    };
    let is_numeric = !matches!(kind, ValueKind::Bool | ValueKind::String | ValueKind::Array);
    match (value, kind, float) {
        (Value::List(items), ..) if depth > 0 || kind == ValueKind::Array => {
            let item_type = match depth {
                0 => ValueType { kind: infer_kind(items, ITEM_INTEGER_KINDS), depth: 0 },
                _ => ValueType { kind, depth: depth - 1 },
            };
            write_kind(output, item_type);
            output.extend((items.len() as u64).to_le_bytes());
            return items.iter().try_for_each(|item| write_value(output, item, item_type));
        }
        _ if depth > 0 => bail!(InvalidArgument, "expected an array for the type {value_type}, got a single value"),
        (Value::Text(text), ValueKind::String, _) => write_string(output, text),
        (&Value::Bool(flag), ValueKind::Bool, _) => output.push(flag.into()),
        (_, ValueKind::F64, Some(number)) => output.extend(number.to_le_bytes()),
        (_, ValueKind::F32, Some(number)) => {
            let overflows = number.is_finite() && (number as f32).is_infinite();
            ensure!(!overflows, ValueOutOfRange, "{number:?} overflows float32. Pass the type float64");
            output.extend((number as f32).to_le_bytes());
        }
        (&Value::Int(number), ..) if is_numeric && kind.can_represent(number) => {
            output.extend(&number.to_le_bytes()[..kind.min_bytes() as usize]);
        }
        (.., Some(number)) => bail!(ValueOutOfRange, "{number} does not fit the type {value_type}. Pass another type"),
        _ => bail!(InvalidArgument, "the value does not fit the type {value_type}. Pass another value or type"),
    }
    Ok(())
}

/// Encodes `value` as `value_type`, or without one as the conventional type for such a value.
pub fn encode_value(value: &Value, value_type: Option<ValueType>) -> Result<Vec<u8>> {
    let value_type = value_type.unwrap_or_else(|| match value {
        Value::List(items) => ValueType { kind: infer_kind(items, ITEM_INTEGER_KINDS), depth: 1 },
        _ => ValueType { kind: infer_kind(std::slice::from_ref(value), SCALAR_INTEGER_KINDS), depth: 0 },
    });
    let mut output = Vec::new();
    write_kind(&mut output, value_type);
    write_value(&mut output, value, value_type)?;
    Ok(output)
}
