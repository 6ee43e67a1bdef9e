//! A columnar encoding of a tensor table. Creating a JavaScript object per tensor would cost more than parsing.

use super::entry::Entry;
use super::header::ShardIndex;
use super::zip_member::ZipMember;

/// The tensors of a header or a shard index, as a few long arrays.
#[derive(Debug, Default)]
pub struct FlatTable {
    /// The concatenated tensor names.
    pub names: String,
    /// One record per tensor, which starts with the length of its name in UTF-16 code units.
    ///
    /// In a shard index, the index into `files` follows. Otherwise these follow: the index into `dtypes`, the byte
    /// length, the byte offset, the storage's offset, length and big-endian flag, the bits of its `negation`, the index
    /// into `zip_members` or -1, and three lists, each after its length: the shape, the strides, and the storage's `parent`.
    pub records: Vec<f64>,
    /// The distinct dtype names.
    pub dtypes: Vec<&'static str>,
    /// The archive members that records refer to.
    pub zip_members: Vec<ZipMember>,
    /// The shards of an index.
    pub files: Vec<String>,
}

impl FlatTable {
    /// Encodes the `entries` and the `index` of a header.
    pub fn new(entries: Vec<Entry>, index: Option<ShardIndex>) -> Self {
        let ShardIndex { files, tensors } = index.unwrap_or_default();
        let mut table = Self { files, ..Self::default() };
        for (name, file_index) in tensors {
            table.push_name(&name);
            table.records.push(file_index as f64);
        }
        entries.into_iter().for_each(|entry| table.push_entry(entry));
        table
    }

    fn push_name(&mut self, name: &str) {
        self.names.push_str(name);
        self.records.push((if name.is_ascii() { name.len() } else { name.encode_utf16().count() }) as f64);
    }

    fn push_entry(&mut self, Entry { name, dtype, shape, bytes, strides, byte_offset, storage }: Entry) {
        self.push_name(&name);
        let dtype_index = self.dtypes.iter().position(|&known| known == dtype.name()).unwrap_or_else(|| {
            self.dtypes.push(dtype.name());
            self.dtypes.len() - 1
        });
        let fields =
            [dtype_index as u64, bytes, byte_offset, storage.offset, storage.length, storage.is_big_endian.into()];
        self.records.extend(fields.map(|field| field as f64));
        self.records.push(storage.negation.to_bits().into());
        self.records.push(if storage.zip_member.is_some() { self.zip_members.len() as f64 } else { -1.0 });
        self.zip_members.extend(storage.zip_member.map(|member| *member));
        for list in [shape, strides.unwrap_or_default(), storage.parent.map(Vec::from).unwrap_or_default()] {
            self.records.push(list.len() as f64);
            self.records.extend(list.into_iter().map(|number| number as f64));
        }
    }
}
