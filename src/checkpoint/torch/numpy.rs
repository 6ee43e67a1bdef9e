//! Decodes pickled NumPy scalars and small arrays, such as metrics and random generator states, into plain objects.

use super::object::{Object, ObjectId, Record};
use crate::checkpoint::npy::find_dtype;
use crate::tensor::DType;

/// A larger array stays a record, in which its data is one byte string instead of an object per element.
const MAX_ARRAY_ELEMENTS: usize = 1 << 16;
const MAX_ARRAY_RANK: usize = 8;

/// The elements of an array in row-major order. A scalar has an empty `shape`.
pub struct NumpyArray {
    pub shape: Vec<usize>,
    pub elements: Vec<Object>,
}

/// Returns the array that `record` describes, if it is complete and has a real dtype.
pub fn decode_array(objects: &[Object], record: &Record) -> Option<NumpyArray> {
    let get_items = |id: ObjectId| objects[id].as_list().unwrap_or_default();
    let function = record.get_class_name(objects)?.strip_prefix("numpy.")?.rsplit_once('.')?.1;
    let state = record.state.map(get_items).unwrap_or_default();
    let (shape, dtype, data, is_fortran) = match (function, get_items(record.arguments), state) {
        ("scalar", &[dtype, data], []) => (&[][..], dtype, data, false),
        ("_reconstruct", _, &[_, shape, dtype, is_fortran, data]) => {
            (get_items(shape), dtype, data, matches!(objects[is_fortran], Object::Bool(true)))
        }
        ("_frombuffer", &[data, dtype, shape, order], []) => {
            (get_items(shape), dtype, data, objects[order].as_text() != Some("C"))
        }
        _ => return None,
    };
    let Object::Bytes(data) = &objects[data] else { return None };
    if shape.len() > MAX_ARRAY_RANK || (is_fortran && shape.len() > 1) {
        return None;
    }
    let parse_size = |&id: &ObjectId| match objects[id] {
        Object::Int(size) => usize::try_from(size).ok(),
        _ => None,
    };
    let shape: Vec<usize> = shape.iter().map(parse_size).collect::<Option<_>>()?;
    let nonzero_count = shape.iter().fold(1, |count: usize, &size| count.saturating_mul(size.max(1)));
    let (dtype, is_big_endian) = parse_dtype(objects, dtype)?;
    let width = dtype.bits() / 8;
    if nonzero_count > MAX_ARRAY_ELEMENTS || shape.iter().product::<usize>() * width != data.len() || data.is_empty() {
        return None;
    }
    let elements = data.chunks_exact(width).map(|bytes| decode_element(dtype, bytes, is_big_endian));
    Some(NumpyArray { shape, elements: elements.collect::<Option<_>>()? })
}

/// Returns the dtype of a pickled `numpy.dtype`, and whether it is big-endian.
fn parse_dtype(objects: &[Object], id: ObjectId) -> Option<(DType, bool)> {
    let Object::Record(record) = &objects[id] else { return None };
    let get_text = |tuple: ObjectId, index: usize| objects[*objects[tuple].as_list()?.get(index)?].as_text();
    Some((find_dtype(get_text(record.arguments, 0)?)?, get_text(record.state?, 1)? == ">"))
}

fn decode_element(dtype: DType, bytes: &[u8], is_big_endian: bool) -> Option<Object> {
    let append_byte = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
    let bits = if is_big_endian { bytes.iter().fold(0, append_byte) } else { bytes.iter().rfold(0, append_byte) };
    Some(match dtype {
        DType::Bool => Object::Bool(bits != 0),
        DType::I8 | DType::I16 | DType::I32 | DType::I64 => {
            let padding_bits = 64 - dtype.bits();
            Object::Int(((bits << padding_bits) as i64) >> padding_bits)
        }
        DType::U8 | DType::U16 | DType::U32 | DType::U64 => Object::from_integer(bits.into()),
        DType::F16 => Object::Float(half::f16::from_bits(bits as u16).into()),
        DType::F32 => Object::Float(f32::from_bits(bits as u32).into()),
        DType::F64 => Object::Float(f64::from_bits(bits)),
        _ => return None,
    })
}
