//! NumPy's .npy: a magic string, a Python dict literal, and one contiguous array.

use super::element::ElementType;
use super::entry::{Entry, TensorSpec};
use super::input::{HeaderInput, ParseResult, decode_uint};
use super::names::sanitize_text;
use crate::tensor::DType;
use crate::{Error, Result, bail, ensure, error};

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";
/// The magic string, the version and the 4-byte form of the header length.
const PREAMBLE_BYTES: u64 = 12;

const DTYPES: &[(&str, DType)] = &[
    ("b1", DType::Bool),
    ("i1", DType::I8),
    ("i2", DType::I16),
    ("i4", DType::I32),
    ("i8", DType::I64),
    ("u1", DType::U8),
    ("u2", DType::U16),
    ("u4", DType::U32),
    ("u8", DType::U64),
    ("f2", DType::F16),
    ("f4", DType::F32),
    ("f8", DType::F64),
    ("c8", DType::C64),
    ("c16", DType::C128),
];

fn create_header_error(problem: &str) -> Error {
    error!(CorruptFile, "the .npy header is corrupt: {problem}")
}

/// Returns the offsets at which the dict starts and ends in a file that begins with `prefix`.
pub(super) fn parse_dict_range(prefix: &[u8]) -> Result<(usize, u64)> {
    let preamble = prefix.get(..PREAMBLE_BYTES as usize).filter(|preamble| preamble.starts_with(MAGIC));
    let preamble =
        preamble.ok_or_else(|| create_header_error("the preamble is truncated or lacks the magic string"))?;
    let dict_offset = match preamble[6] {
        1 => 10,
        2 | 3 => 12,
        major => bail!(Unsupported, "expected .npy version 1, 2 or 3, got version {major}"),
    };
    Ok((dict_offset, dict_offset as u64 + decode_uint(&preamble[8..dict_offset])))
}

/// Returns the text that follows `key` and its colon in `dict`.
fn find_field<'a>(dict: &'a str, key: &str) -> Result<&'a str> {
    let get_value_text =
        |(offset, _)| dict[offset + key.len()..].strip_prefix(['\'', '"'])?.trim_start().strip_prefix(':');
    dict.match_indices(key)
        .find_map(get_value_text)
        .map(str::trim_start)
        .ok_or_else(|| create_header_error(&format!("the key {key} is missing")))
}

/// Returns the dtype of a type string without its byte order, such as `f4`.
pub(super) fn find_dtype(code: &str) -> Option<DType> {
    DTYPES.iter().find(|(typestr, _)| *typestr == code || (code == "?" && *typestr == "b1")).map(|mapping| mapping.1)
}

/// Returns the dtype, and whether it is big-endian.
fn parse_descr(text: &str) -> Result<(DType, bool)> {
    ensure!(!text.starts_with('['), Unsupported, "structured arrays are not supported. Save each field as an array");
    let descr = text.strip_prefix(['\'', '"']).and_then(|rest| rest.split_once(['\'', '"']));
    let (descr, _) = descr.ok_or_else(|| create_header_error("descr is not a string"))?;
    let code = descr.trim_start_matches(['<', '>', '|', '=']);
    ensure!(
        !code.starts_with('O'),
        Unsupported,
        "object arrays are pickles, which are never executed. Save a numeric array"
    );
    let dtype =
        find_dtype(code).ok_or_else(|| error!(Unsupported, "the dtype '{}' is not supported", sanitize_text(descr)))?;
    Ok((dtype, descr.starts_with('>') && dtype.bits() > 8))
}

fn parse_shape(text: &str) -> Option<Vec<u64>> {
    let (sizes, _) = text.strip_prefix('(')?.split_once(')')?;
    sizes.trim().split_terminator(',').map(|size| size.trim().trim_end_matches('L').parse().ok()).collect()
}

/// Returns the entry of the .npy file that begins with `prefix`. Its storage offset is relative to that file.
pub(super) fn parse_entry(name: String, prefix: &[u8]) -> Result<Entry> {
    let (dict_offset, end) = parse_dict_range(prefix)?;
    let dict = usize::try_from(end).ok().and_then(|end| prefix.get(dict_offset..end));
    let dict = String::from_utf8_lossy(dict.ok_or_else(|| create_header_error("the dict is truncated"))?);
    let (dtype, is_big_endian) = parse_descr(find_field(&dict, "descr")?)?;
    let shape =
        parse_shape(find_field(&dict, "shape")?).ok_or_else(|| create_header_error("shape is not a tuple of sizes"))?;
    let mut entry = Entry::new_contiguous(name, ElementType::Dense(dtype), shape, end)?;
    entry.storage.is_big_endian = is_big_endian;
    match find_field(&dict, "fortran_order")? {
        order if order.starts_with("False") => Ok(entry),
        order if order.starts_with("True") => Ok(entry.into_column_major()),
        _ => Err(create_header_error("fortran_order is not True or False")),
    }
}

pub(super) fn parse_header(input: &HeaderInput) -> ParseResult<Entry> {
    let (_, end) = parse_dict_range(input.read_bytes(0, PREAMBLE_BYTES, "the header")?)?;
    let entry = parse_entry(String::new(), input.read_bytes(0, end, "the header")?)?;
    input.check_end(end + entry.bytes, "the array")?;
    Ok(entry)
}

/// Returns the bytes that precede the data. The caller appends the contiguous tensor in row-major order.
pub fn encode_header(tensor: &TensorSpec) -> Result<Vec<u8>> {
    let dtype = tensor.get_dense_dtype(".npy")?;
    let mapping = DTYPES.iter().find(|(_, candidate)| *candidate == dtype);
    let (code, _) =
        mapping.ok_or_else(|| error!(Unsupported, ".npy has no {dtype}. Cast the tensor, or use safetensors"))?;
    ElementType::Dense(dtype).compute_byte_length(&tensor.shape)?;
    let byte_order = if dtype.bits() == 8 { '|' } else { '<' };
    let sizes: Vec<_> = tensor.shape.iter().map(u64::to_string).collect();
    let shape = sizes.join(", ") + if sizes.len() == 1 { "," } else { "" };
    let dict = format!("{{'descr': '{byte_order}{code}', 'fortran_order': False, 'shape': ({shape}), }}");
    let end = (10 + dict.len() + 1).next_multiple_of(64);
    let mut header = [MAGIC, &[1, 0], &(end as u16 - 10).to_le_bytes(), dict.as_bytes()].concat();
    header.resize(end - 1, b' ');
    header.push(b'\n');
    Ok(header)
}
