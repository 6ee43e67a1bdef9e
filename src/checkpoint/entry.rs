//! The description of one tensor in a file.

use super::element::ElementType;
use super::names::describe_tensor;
use super::negation::Negation;
use super::zip_member::ZipMember;
use crate::tensor::DType;
use crate::{Result, bail, ensure};

/// A range of a file that holds the bytes of one or more tensors.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StorageRange {
    /// The file offset of the first byte.
    pub offset: u64,
    /// The number of bytes.
    pub length: u64,
    /// Whether the bytes need [`ElementType::swap_bytes`].
    pub is_big_endian: bool,
    /// The signs that change after the byte order, for a conjugate or negated view.
    pub negation: Negation,
    /// How to extract the bytes, if the range is a member of a zip archive.
    pub zip_member: Option<Box<ZipMember>>,
    /// Present if the range is a slice of a larger storage: that storage's `offset`, and the slice's byte offset in it.
    pub parent: Option<[u64; 2]>,
}

/// One tensor of a file.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// The tensor's name.
    pub name: String,
    /// The element type.
    pub dtype: ElementType,
    /// The shape, in the file's order of dimensions.
    pub shape: Vec<u64>,
    /// The size of the elements in bytes, when they are contiguous.
    pub bytes: u64,
    /// The strides in elements, or `None` for row-major order.
    pub strides: Option<Vec<u64>>,
    /// The offset of the first element in the storage.
    pub byte_offset: u64,
    /// The storage, which other entries may share.
    pub storage: StorageRange,
}

impl Entry {
    /// Creates the entry of a contiguous tensor that starts at the file offset `offset`.
    pub(super) fn new_contiguous(name: String, dtype: ElementType, shape: Vec<u64>, offset: u64) -> Result<Self> {
        let bytes = dtype.compute_byte_length(&shape).map_err(|error| error.with_context(describe_tensor(&name)))?;
        let storage = StorageRange { offset, length: bytes, ..StorageRange::default() };
        Ok(Self { name, dtype, shape, bytes, strides: None, byte_offset: 0, storage })
    }

    /// Sets the strides so that the first dimension varies fastest.
    pub(super) fn into_column_major(mut self) -> Self {
        let strides = self.shape.iter().scan(1, |stride, &size| Some(std::mem::replace(stride, *stride * size.max(1))));
        self.strides = Some(strides.collect());
        self
    }
}

/// Fails if two of `entries` share a byte. Returns the offset after the last byte, and the total number of bytes.
pub(super) fn check_disjoint(entries: &[Entry]) -> Result<(u64, u64)> {
    let mut sorted: Vec<&Entry> = entries.iter().filter(|entry| entry.bytes > 0).collect();
    sorted.sort_unstable_by_key(|entry| entry.storage.offset);
    let mut end = 0;
    let mut total_bytes = 0;
    for Entry { name, bytes, storage: StorageRange { offset, .. }, .. } in sorted {
        ensure!(
            *offset >= end,
            CorruptFile,
            "{} starts at byte {offset} and overlaps a tensor that ends at byte {end}",
            describe_tensor(name)
        );
        end = offset + bytes;
        total_bytes += bytes;
    }
    Ok((end, total_bytes))
}

/// The description of a tensor to write.
#[derive(Clone, Debug, serde::Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
pub struct TensorSpec {
    /// The tensor's name.
    pub name: String,
    /// The name of the element type.
    pub dtype: String,
    /// The shape.
    pub shape: Vec<u64>,
    /// The length of the data, if it must be checked against `dtype` and `shape`.
    pub bytes: Option<u64>,
}

impl TensorSpec {
    /// Returns the dtype, for a format called `format_name` that cannot store quantized blocks.
    pub(super) fn get_dense_dtype(&self, format_name: &str) -> Result<DType> {
        let ElementType::Dense(dtype) = ElementType::from_name(&self.dtype)? else {
            bail!(
                DtypeMismatch,
                "{} is quantized ({}), which {format_name} cannot store. Dequantize it first",
                describe_tensor(&self.name),
                self.dtype
            );
        };
        Ok(dtype)
    }
}
