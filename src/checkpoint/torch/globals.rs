//! The allowlist of globals whose calls are emulated, and the data that calling each one produces.

use std::rc::Rc;

use super::object::{Global, Object, ObjectId, Record, Storage, TensorView, create_pickle_error};
use crate::checkpoint::names::sanitize_text;
use crate::checkpoint::negation::Negation;
use crate::tensor::DType;
use crate::{Result, bail, ensure, error};

const MAX_RANK: usize = 64;
/// No emulated call reads more arguments than this.
const MAX_ARGUMENTS: usize = 9;

/// torch's name for each dtype, and the name of its storage class if it has one.
const DTYPES: &[(&str, &str, DType)] = &[
    ("float32", "FloatStorage", DType::F32),
    ("float16", "HalfStorage", DType::F16),
    ("bfloat16", "BFloat16Storage", DType::BF16),
    ("float64", "DoubleStorage", DType::F64),
    ("int64", "LongStorage", DType::I64),
    ("int32", "IntStorage", DType::I32),
    ("int16", "ShortStorage", DType::I16),
    ("int8", "CharStorage", DType::I8),
    ("uint8", "ByteStorage", DType::U8),
    ("bool", "BoolStorage", DType::Bool),
    ("complex64", "ComplexFloatStorage", DType::C64),
    ("complex128", "ComplexDoubleStorage", DType::C128),
    ("uint16", "", DType::U16),
    ("uint32", "", DType::U32),
    ("uint64", "", DType::U64),
    ("float8_e4m3fn", "", DType::F8E4M3Fn),
    ("float8_e4m3fnuz", "", DType::F8E4M3FnUz),
    ("float8_e5m2", "", DType::F8E5M2),
    ("float8_e5m2fnuz", "", DType::F8E5M2FnUz),
    ("float8_e8m0fnu", "", DType::F8E8M0Fnu),
    ("float4_e2m1fn_x2", "", DType::F4E2M1Fn),
];

/// Returns an [`Object::Global`] or an [`Object::Foreign`].
pub fn find_global(module: &str, name: &str) -> Result<Object> {
    let match_dtype = |&(dtype_name, class, dtype): &(&'static str, &str, DType)| match name {
        _ if name == dtype_name => Some(Global::Dtype(dtype_name, dtype)),
        _ => (name == class && !class.is_empty()).then_some(Global::StorageClass(dtype)),
    };
    let global = match (module, name) {
        ("torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2") => Some(Global::RebuildTensor),
        ("torch._utils", "_rebuild_tensor_v3") => Some(Global::RebuildTypedTensor),
        ("torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state") => Some(Global::RebuildParameter),
        ("torch._tensor", "_rebuild_from_type_v2") => Some(Global::RebuildFromType),
        ("torch", "Tensor") | ("torch.nn.parameter", "Parameter") => Some(Global::TensorClass),
        ("torch.storage" | "torch", "UntypedStorage") => Some(Global::StorageClass(DType::U8)),
        ("collections", "OrderedDict" | "Counter") => Some(Global::Dict),
        ("torch", "Size") | ("builtins" | "__builtin__", "set" | "frozenset") => Some(Global::List),
        ("torch", "device") => Some(Global::Device),
        ("_codecs", "encode") => Some(Global::Latin1Bytes),
        ("builtins" | "__builtin__", "bytearray" | "bytes") => Some(Global::Bytes),
        ("builtins" | "__builtin__", "complex") => Some(Global::Complex),
        ("torch" | "torch.cuda", _) => DTYPES.iter().find_map(match_dtype),
        _ => None,
    };
    if let Some(global) = global {
        return Ok(Object::Global(global));
    }
    let full_name = format!("{}.{}", sanitize_text(module), sanitize_text(name));
    // As a record, such a tensor would appear as its parts, whose values are not the tensor's.
    ensure!(
        !(matches!(module, "torch._utils" | "torch._tensor") && name.starts_with("_rebuild")),
        Unsupported,
        "the pickle references {full_name}, but only dense tensors are read. Save it after to_dense() or dequantize()"
    );
    Ok(Object::Foreign(full_name.into()))
}

/// Returns the first `MAX_ARGUMENTS` items of the tuple `id`.
fn get_tuple_items(objects: &[Object], id: ObjectId) -> Result<Vec<&Object>> {
    let Object::List(ids) = &objects[id] else { return Err(create_pickle_error("arguments are not a tuple")) };
    Ok(ids.iter().take(MAX_ARGUMENTS).map(|&id| &objects[id]).collect())
}

fn parse_size(object: &Object) -> Result<u64> {
    match *object {
        Object::Int(number @ 0..) => Ok(number as u64),
        _ => Err(create_pickle_error("a size, stride or offset is not a non-negative integer")),
    }
}

fn parse_sizes(objects: &[Object], object: &Object) -> Result<Vec<u64>> {
    match object {
        Object::List(ids) if ids.len() <= MAX_RANK => ids.iter().map(|&id| parse_size(&objects[id])).collect(),
        _ => Err(create_pickle_error("a shape or its strides are not a tuple of at most 64 items")),
    }
}

/// Returns the storage that the persistent id `id` refers to.
pub fn load_storage(objects: &[Object], id: ObjectId) -> Result<Object> {
    let [Object::Text(_), Object::Global(Global::StorageClass(dtype)), Object::Text(key), _device, count, ..] =
        get_tuple_items(objects, id)?[..]
    else {
        return Err(create_pickle_error("a persistent id is not a storage"));
    };
    let bytes = parse_size(count)?.saturating_mul(dtype.bits() as u64 / 8);
    ensure!(
        key.len() <= 255,
        CorruptFile,
        "the pickle is corrupt: a storage key has {} bytes; the maximum is 255",
        key.len()
    );
    Ok(Object::Storage(Box::new(Storage { key: key.clone(), dtype: *dtype, bytes })))
}

/// Parses the flags of a view whose conjugation or negation torch has deferred.
fn parse_view_flags(objects: &[Object], flags: &Object, dtype: DType) -> Result<Negation> {
    let Object::Dict(flags) = flags else { return Ok(Negation::default()) };
    let is_set = |name| {
        let mut pairs = flags.chunks_exact(2).take(MAX_ARGUMENTS);
        pairs.any(|pair| objects[pair[0]].as_text() == Some(name) && matches!(objects[pair[1]], Object::Bool(true)))
    };
    Negation::new(dtype, is_set("neg"), is_set("conj"))
}

fn rebuild_tensor(objects: &[Object], arguments: &[&Object], has_dtype_argument: bool) -> Result<Object> {
    let [Object::Storage(storage), offset, shape, strides, rest @ ..] = arguments else {
        return Err(create_pickle_error("a tensor has no storage"));
    };
    let (dtype, flags) = match (has_dtype_argument, rest) {
        (false, _) => (storage.dtype, rest.get(2)),
        (true, [_, _, Object::Global(Global::Dtype(_, dtype)), ..]) => (*dtype, rest.get(3)),
        (true, _) => return Err(create_pickle_error("a tensor has no dtype")),
    };
    let negation = flags.map_or(Ok(Negation::default()), |flags| parse_view_flags(objects, flags, dtype))?;
    let offset = parse_size(offset)?;
    let shape = parse_sizes(objects, shape)?;
    let strides = parse_sizes(objects, strides)?;
    if shape.len() != strides.len() {
        return Err(create_pickle_error("a tensor's shape and strides differ in length"));
    }
    let mut view = TensorView { storage: Storage::clone(storage), dtype, offset, shape, strides, negation };
    if dtype == DType::F4E2M1Fn {
        unpack_float4_pairs(&mut view)?;
    }
    Ok(Object::Tensor(Box::new(view)))
}

/// Converts torch's unit for float4, a pair of values, to the single values that other formats count.
fn unpack_float4_pairs(view: &mut TensorView) -> Result<()> {
    let (Some(size), Some((last, outer))) = (view.shape.last_mut(), view.strides.split_last_mut()) else {
        bail!(Unsupported, "a float4 tensor has no dimensions");
    };
    ensure!(*last == 1 || *size <= 1, Unsupported, "a float4 tensor is transposed. Save it after contiguous()");
    *last = 1;
    outer.iter_mut().chain([size, &mut view.offset]).for_each(|count| *count = count.saturating_mul(2));
    Ok(())
}

/// Emulates a call of `callable`, and subtracts the number of items that it copies from `copy_budget`.
pub fn call_global(
    objects: &[Object],
    callable: ObjectId,
    tuple_id: ObjectId,
    copy_budget: &mut usize,
) -> Result<Object> {
    let arguments = get_tuple_items(objects, tuple_id)?;
    let global = match objects[callable] {
        Object::Global(global) => global,
        Object::Foreign(_) | Object::Record(_) => {
            return Ok(Object::Record(Box::new(Record { callable, arguments: tuple_id, ..Record::default() })));
        }
        _ => return Err(create_pickle_error("an object that is not callable is called")),
    };
    let mut item_counts = arguments.iter().map(|argument| match argument {
        Object::List(ids) | Object::Dict(ids) => ids.len(),
        Object::Text(text) => text.len(),
        Object::Tensor(view) => view.shape.len(),
        _ => 0,
    });
    item_counts.try_for_each(|item_count| consume_copy_budget(copy_budget, item_count))?;
    construct_object(objects, global, &arguments, tuple_id)
}

pub fn consume_copy_budget(copy_budget: &mut usize, item_count: usize) -> Result<()> {
    let remaining_budget = copy_budget.checked_sub(item_count);
    *copy_budget =
        remaining_budget.ok_or_else(|| error!(LimitExceeded, "the pickle copies the same data too many times"))?;
    Ok(())
}

fn construct_object(objects: &[Object], global: Global, arguments: &[&Object], tuple_id: ObjectId) -> Result<Object> {
    Ok(match (global, arguments) {
        (Global::RebuildTensor, _) => rebuild_tensor(objects, arguments, false)?,
        (Global::RebuildTypedTensor, _) => rebuild_tensor(objects, arguments, true)?,
        (Global::RebuildParameter, [tensor @ Object::Tensor(_), ..]) => Object::clone(tensor),
        (Global::RebuildFromType, [Object::Global(inner), _tensor_class, Object::List(ids), ..])
            if matches!(inner, Global::RebuildTensor | Global::RebuildTypedTensor) =>
        {
            construct_object(objects, *inner, &ids.iter().map(|&id| &objects[id]).collect::<Vec<_>>(), tuple_id)?
        }
        (Global::Dict, []) => Object::Dict(Vec::new()),
        (Global::Dict, [Object::List(pairs)]) => {
            let parse_pair = |&id: &ObjectId| match &objects[id] {
                Object::List(pair) if pair.len() == 2 => Ok([pair[0], pair[1]]),
                _ => Err(create_pickle_error("a dict's item is not a pair")),
            };
            Object::Dict(pairs.iter().map(parse_pair).collect::<Result<Vec<_>>>()?.concat())
        }
        (Global::List, []) => Object::List(Vec::new()),
        (Global::Bytes, []) => Object::Bytes(Rc::new([])),
        (Global::Dict, [original @ Object::Dict(_)])
        | (Global::List, [original @ Object::List(_)])
        | (Global::Bytes, [original @ Object::Bytes(_)])
        | (Global::Device, [original @ Object::Text(_)]) => Object::clone(original),
        (Global::Device, [Object::Text(kind), Object::Int(index)]) => Object::Text(format!("{kind}:{index}").into()),
        (Global::Latin1Bytes | Global::Bytes, [Object::Text(text), _]) => {
            Object::Bytes(text.chars().map(|c| c as u8).collect())
        }
        (Global::Complex, [Object::Float(_), Object::Float(_)]) => objects[tuple_id].clone(),
        _ => return Err(create_pickle_error("a constructor has invalid arguments")),
    })
}
