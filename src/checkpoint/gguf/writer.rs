//! The header writer. It writes version 3 in little-endian byte order, with the layout that ggml requires.

use super::encode::write_string;
use super::format::{ALIGNMENT_KEY, DEFAULT_ALIGNMENT, MAX_RANK, list_tensor_types, parse_alignment};
use crate::checkpoint::element::{ElementType, MAX_SAFE_INTEGER};
use crate::checkpoint::entry::TensorSpec;
use crate::checkpoint::names::{check_unique, describe_tensor};
use crate::{Result, ensure, error};

/// ggml stores a name and its terminator in 64 bytes.
const MAX_NAME_BYTES: usize = 63;
/// Every tensor is padded to the alignment, so a larger one would inflate the file.
const MAX_ALIGNMENT: u64 = 1 << 24;

/// Returns the bytes that precede the tensor data, and the alignment. Each of `pairs` is a key and an encoded value.
///
/// The caller appends each of `tensors` with its first dimension varying fastest, padded with zeros to the alignment.
pub fn encode_header(tensors: &[TensorSpec], pairs: &[(String, Vec<u8>)]) -> Result<(Vec<u8>, u64)> {
    check_unique("tensor name", tensors.iter().map(|tensor| &*tensor.name))?;
    check_unique("metadata key", pairs.iter().map(|(key, _)| &**key))?;
    let alignment = pairs.iter().find(|(key, _)| key == ALIGNMENT_KEY);
    let alignment = alignment.map_or(Ok(DEFAULT_ALIGNMENT), |(_, value)| parse_alignment(value))?;
    ensure!(
        alignment <= MAX_ALIGNMENT,
        InvalidArgument,
        "{ALIGNMENT_KEY} must be at most {MAX_ALIGNMENT}, got {alignment}"
    );

    let mut output = b"GGUF\x03\0\0\0".to_vec();
    output.extend((tensors.len() as u64).to_le_bytes());
    output.extend((pairs.len() as u64).to_le_bytes());
    for (key, value) in pairs {
        ensure!(!key.is_empty(), InvalidArgument, "a metadata key must not be empty");
        write_string(&mut output, key);
        output.extend(value);
    }
    let mut offset = 0;
    for tensor in tensors {
        let byte_length = write_tensor_info(&mut output, tensor, offset);
        offset +=
            byte_length.map_err(|error| error.with_context(describe_tensor(&tensor.name)))?.next_multiple_of(alignment);
        ensure!(offset <= MAX_SAFE_INTEGER, InvalidArgument, "the tensors take more than 2^53 bytes");
    }
    output.resize(output.len().next_multiple_of(alignment as usize), 0);
    Ok((output, alignment))
}

/// Returns the byte length of the tensor's data.
fn write_tensor_info(output: &mut Vec<u8>, tensor: &TensorSpec, offset: u64) -> Result<u64> {
    let TensorSpec { name, dtype, shape, bytes } = tensor;
    let name_length = name.len();
    ensure!(
        name_length <= MAX_NAME_BYTES,
        InvalidArgument,
        "ggml allows names of at most {MAX_NAME_BYTES} bytes, got {name_length}. Rename it"
    );
    let rank = shape.len();
    ensure!(rank <= MAX_RANK, ShapeMismatch, "GGUF allows at most {MAX_RANK} dimensions, got {rank}. Reshape it");
    let element_type = ElementType::from_name(dtype)?;
    let tensor_type = list_tensor_types().find(|(_, candidate)| *candidate == element_type);
    let (type_id, _) = tensor_type.ok_or_else(|| error!(Unsupported, "GGUF has no {dtype}. Cast it first"))?;
    write_string(output, name);
    output.extend((rank as u32).to_le_bytes());
    output.extend(shape.iter().flat_map(|size| size.to_le_bytes()));
    output.extend(type_id.to_le_bytes());
    output.extend(offset.to_le_bytes());
    let expected = element_type.compute_byte_length(shape)?;
    let actual = bytes.unwrap_or(expected);
    ensure!(actual == expected, InvalidArgument, "{dtype} {shape:?} takes {expected} bytes, got {actual}");
    Ok(expected)
}
