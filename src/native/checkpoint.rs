//! Reads the tensors of a local checkpoint file.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::Tensor;
use super::file::LocalFile;
use super::tensor::allocate_zeroed;
use crate::checkpoint::{ElementType, Entry, Format, Header, HeaderReader, Negation};
use crate::source::Limits;
use crate::tensor::copy_strided;
use crate::{Result, ensure, error};

/// A safetensors, GGUF, torch, npy or npz file, whose format is detected from its content. Tensors are read on demand.
///
/// Each shard or split part is opened separately. The header of a shard index has only [`Header::index`].
pub struct Checkpoint {
    path: PathBuf,
    file: LocalFile,
    header: Header,
    /// Maps each tensor name to its index in `header.entries`.
    entry_indices: HashMap<String, usize>,
    limits: Limits,
}

impl Checkpoint {
    /// Opens the file at `path` and reads its header.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, Limits::default())
    }

    /// [`Self::open`], with `limits` instead of the defaults.
    pub fn open_with(path: impl AsRef<Path>, limits: Limits) -> Result<Self> {
        let path = path.as_ref();
        let open = || -> Result<Self> {
            let mut file = LocalFile::open(path)?;
            let header = file.parse(HeaderReader::new(None, limits, None))?;
            let entry_indices = header.entries.iter().map(|entry| entry.name.clone()).zip(0..).collect();
            Ok(Self { path: path.into(), file, header, entry_indices, limits })
        };
        open().map_err(|error| error.with_context(path.display()))
    }

    /// The format, the tensor table and the metadata.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// Reads the tensor `name` in row-major order. Quantized blocks are dequantized to `float32`.
    ///
    /// GGUF lists the fastest-varying dimension first, so its tensors have the reverse of their entry's shape.
    pub fn tensor(&mut self, name: &str) -> Result<Tensor> {
        self.read_tensor(name)
            .map_err(|error| error.with_context(format_args!("{}: tensor {name:?}", self.path.display())))
    }

    fn read_tensor(&mut self, name: &str) -> Result<Tensor> {
        let entry = &self.header.entries
            [*self.entry_indices.get(name).ok_or_else(|| error!(NotFound, "there is no such tensor"))?];
        let storage = read_storage(&mut self.file, entry)?;
        let mut shape: Vec<usize> = entry.shape.iter().map(|&size| size as usize).collect();
        let is_reversed = self.header.format == Some(Format::Gguf);
        if is_reversed {
            shape.reverse();
        }
        let dtype = match entry.dtype {
            ElementType::Dense(dtype) => dtype,
            ElementType::Blocks(format) => {
                let mut values = allocate_zeroed(entry.shape.iter().product())?;
                format.dequantize(&storage, &mut values)?;
                return Tensor::new(&shape, &values);
            }
        };
        if is_reversed || (entry.strides.is_none() && storage.len() as u64 == entry.bytes) {
            return Tensor::from_bytes(dtype, &shape, storage);
        }
        ensure!(
            dtype.bits() >= 8,
            Unsupported,
            "a strided view of {dtype} is not supported. Save it after contiguous()"
        );
        // With zero strides, a few bytes of the file can represent any number of elements.
        let max_bytes = self.limits.file_bytes.max(storage.len() as u64);
        Limits::check(entry.bytes, "bytes", max_bytes, "fileBytes")?;
        let element_bytes = dtype.bits() / 8;
        let contiguous_strides: Vec<usize> =
            (1..=shape.len()).map(|axis| element_bytes * shape[axis..].iter().product::<usize>()).collect();
        let strides: Vec<isize> = match &entry.strides {
            Some(strides) => {
                strides.iter().map(|&stride| (stride as isize).saturating_mul(element_bytes as isize)).collect()
            }
            None => contiguous_strides.iter().map(|&stride| stride as isize).collect(),
        };
        let mut bytes = allocate_zeroed(entry.bytes)?;
        copy_strided(
            element_bytes,
            &shape,
            &storage,
            entry.byte_offset as usize,
            &strides,
            &mut bytes,
            &contiguous_strides,
        )?;
        Tensor::from_bytes(dtype, &shape, bytes)
    }
}

/// Reads the storage of an entry, converts it to little-endian, and applies its negation.
fn read_storage(file: &mut LocalFile, Entry { storage, dtype, .. }: &Entry) -> Result<Vec<u8>> {
    let mut offset = storage.offset;
    let mut length = storage.length;
    if let Some(member) = &storage.zip_member {
        ensure!(
            member.deflated_crc.is_none(),
            Unsupported,
            "compressed npz members are not supported. Save the file with numpy.savez"
        );
        offset += member.find_data_offset(&file.read(offset, length.min(16))?, length)?;
        length = member.size;
    }
    let mut bytes = file.read(offset, length)?;
    if storage.is_big_endian {
        dtype.swap_bytes(&mut bytes)?;
    }
    if let ElementType::Dense(dtype) = *dtype
        && storage.negation != Negation::default()
    {
        storage.negation.apply(dtype, &mut bytes);
    }
    Ok(bytes)
}
