//! Maps the tensors of a torch archive's pickle to ranges of the archive.

use std::collections::{HashMap, HashSet};

use foldhash::fast::RandomState;

use super::flatten::{FlatPickle, flatten_pickle};
use super::object::TensorView;
use super::pickle::load_pickle;
use crate::checkpoint::element::ElementType;
use crate::checkpoint::entry::{Entry, StorageRange};
use crate::checkpoint::header::{Format, Header};
use crate::checkpoint::input::{HeaderInput, ParseResult};
use crate::checkpoint::metadata::Metadata;
use crate::checkpoint::names::{describe_tensor, sanitize_text};
use crate::checkpoint::zip::ZipRecord;
use crate::{Result, bail, ensure, error};

/// A tensor that spans less than half of a storage larger than this is read by itself. Otherwise the flat buffers of
/// sharded training would be read in full for each parameter.
const LARGE_STORAGE_BYTES: u64 = 32 << 20;

pub struct TorchParser {
    /// The archive's members, by their path below the root directory.
    records: HashMap<String, ZipRecord, RandomState>,
    is_big_endian: bool,
    pickle: Option<FlatPickle>,
}

/// A tensor whose entry covers its entire storage.
struct ResolvedTensor<'a> {
    entry: Entry,
    record: &'a ZipRecord,
    /// The number of bytes from the first element to the end of the last.
    span_bytes: u64,
}

impl ResolvedTensor<'_> {
    fn is_read_separately(&self) -> bool {
        self.record.size > LARGE_STORAGE_BYTES && self.span_bytes < self.record.size / 2
    }
}

impl TorchParser {
    /// Returns the directory that contains `data.pkl`, if the archive has one.
    pub(in crate::checkpoint) fn find_root_directory(records: &[ZipRecord]) -> Option<String> {
        let prefixes = records.iter().filter_map(|record| record.name.strip_suffix("data.pkl"));
        let directories = prefixes.filter(|prefix| prefix.is_empty() || prefix.ends_with('/'));
        directories.min_by_key(|directory| directory.len()).map(String::from)
    }

    pub(in crate::checkpoint) fn new(root_directory: &str, records: Vec<ZipRecord>) -> Result<Self> {
        let by_path =
            records.into_iter().filter_map(|record| Some((record.name.strip_prefix(root_directory)?.into(), record)));
        let parser = Self { records: by_path.collect(), is_big_endian: false, pickle: None };
        ensure!(
            !parser.records.contains_key("constants.pkl"),
            Unsupported,
            "the file is a TorchScript program. Save the module's state_dict() with torch.save"
        );
        ensure!(
            !parser.records.values().any(|record| record.is_deflated),
            Unsupported,
            "the archive is compressed with deflate, which torch does not write. Save it again with torch.save"
        );
        Ok(parser)
    }

    pub(in crate::checkpoint) fn parse_header(&mut self, input: &HeaderInput) -> ParseResult<Header> {
        let pickle = match self.pickle.take() {
            Some(pickle) => pickle,
            None => self.read_pickle(input)?,
        };
        let entries = self.build_entries(&pickle.tensors, input);
        // The pickle is kept in case building the entries requested more bytes.
        let pickle = self.pickle.insert(pickle);
        let header = Header::new(Format::Torch, entries?, Metadata::Plain(std::mem::take(&mut pickle.values)))?;
        Ok(Header { foreign_names: std::mem::take(&mut pickle.foreign_names), ..header })
    }

    fn read_pickle(&mut self, input: &HeaderInput) -> ParseResult<FlatPickle> {
        let records = ["data.pkl", "byteorder"].map(|path| self.records.get(path));
        input.require_ranges(
            records.iter().flatten().map(|record| record.get_prefix_range(record.size)),
            "the pickle",
        )?;
        let [pickle, byte_order] =
            records.map(|record| record.map(|record| record.read_prefix(input, record.size)).transpose());
        self.is_big_endian = match byte_order? {
            None | Some((_, b"little")) => false,
            Some((_, b"big")) => true,
            Some(_) => Err(error!(CorruptFile, "the archive is corrupt: byteorder is neither little nor big"))?,
        };
        let (_, pickle) = pickle?.unwrap_or_default();
        let (objects, root) = load_pickle(pickle)?;
        Ok(flatten_pickle(&objects, root, pickle.len(), &input.limits)?)
    }

    fn build_entries(&self, tensors: &[(String, TensorView)], input: &HeaderInput) -> ParseResult<Vec<Entry>> {
        let resolve = |(name, view): &(String, TensorView)| {
            self.resolve_tensor(name, view).map_err(|error| error.with_context(describe_tensor(name)))
        };
        let resolved: Vec<ResolvedTensor> = tensors.iter().map(resolve).collect::<Result<_>>()?;

        let separate = resolved.iter().filter(|tensor| tensor.is_read_separately());
        let local_headers = separate.map(|tensor| tensor.record.get_prefix_range(0));
        let mut seen_offsets = HashSet::with_hasher(RandomState::default());
        input.require_ranges(local_headers.filter(|range| seen_offsets.insert(range.offset)), "a storage")?;
        let narrow_storage = |tensor: ResolvedTensor| {
            let is_read_separately = tensor.is_read_separately();
            let ResolvedTensor { mut entry, record, span_bytes } = tensor;
            if span_bytes == 0 {
                entry.storage = StorageRange::default();
                entry.byte_offset = 0;
            } else if is_read_separately {
                let parent = Some([entry.storage.offset, entry.byte_offset]);
                let offset = record.read_prefix(input, 0)?.0 + std::mem::take(&mut entry.byte_offset);
                entry.storage = StorageRange { offset, length: span_bytes, zip_member: None, parent, ..entry.storage };
            }
            Ok(entry)
        };
        resolved.into_iter().map(narrow_storage).collect()
    }

    fn resolve_tensor(&self, name: &str, view: &TensorView) -> Result<ResolvedTensor<'_>> {
        let Some(record) = self.records.get(&format!("data/{}", view.storage.key)) else {
            bail!(CorruptFile, "the storage data/{} is not in the archive", sanitize_text(&view.storage.key));
        };
        let storage_bytes = view.storage.bytes;
        ensure!(
            storage_bytes <= record.size,
            CorruptFile,
            "expected a storage of {storage_bytes} bytes, got {}",
            record.size
        );
        let dtype = ElementType::Dense(view.dtype);
        let bytes = dtype.compute_byte_length(&view.shape)?;

        let to_bytes = |element_count: u64| element_count.saturating_mul(view.dtype.bits() as u64).div_ceil(8);
        let axis_extents =
            view.shape.iter().zip(&view.strides).map(|(size, stride)| size.saturating_sub(1).saturating_mul(*stride));
        let span_bytes = if bytes == 0 { 0 } else { to_bytes(axis_extents.fold(1, u64::saturating_add)) };
        let byte_offset = to_bytes(view.offset);
        let end = byte_offset.saturating_add(span_bytes);
        ensure!(
            span_bytes == 0 || end <= storage_bytes,
            CorruptFile,
            "the view ends at byte {end}, past the end of its storage of {storage_bytes} bytes"
        );
        let entry = Entry {
            name: name.into(),
            dtype,
            shape: view.shape.clone(),
            bytes,
            strides: Some(view.strides.clone()),
            byte_offset,
            storage: StorageRange { negation: view.negation, ..record.to_storage_range(self.is_big_endian) },
        };
        Ok(ResolvedTensor { entry, record, span_bytes })
    }
}
