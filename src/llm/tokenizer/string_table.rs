//! A list of byte strings in one buffer, with a hash index. Building it allocates nothing per string.

use std::hash::{BuildHasher, Hasher};

use crate::{Result, ensure};

/// A slot holds `index + 1` in its low bits, and a hash fingerprint in the others. An empty slot is 0.
const INDEX_BITS: u32 = 23;
const INDEX_MASK: u32 = (1 << INDEX_BITS) - 1;
/// The maximum number of tokens, and of merges.
pub(super) const MAX_STRING_COUNT: usize = 1 << 22;

/// Byte strings by index.
#[derive(Default)]
pub(super) struct StringList {
    bytes: Vec<u8>,
    ends: Vec<u32>,
}

impl StringList {
    pub fn with_capacity(count: usize, byte_count: usize) -> Self {
        Self { bytes: Vec::with_capacity(byte_count), ends: Vec::with_capacity(count) }
    }

    /// Appends the concatenation of `parts`.
    #[inline]
    pub fn push(&mut self, parts: &[&[u8]]) {
        // In wasm, a loop is faster than `memory.copy` for a few bytes.
        for part in parts {
            part.iter().for_each(|&byte| self.bytes.push(byte));
        }
        self.ends.push(self.bytes.len() as u32);
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        let start = index.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        &self.bytes[start as usize..self.ends[index] as usize]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len()).map(|index| self.get(index))
    }
}

/// Maps a string and an integer tag to their index. Of equal keys, the last one is found.
pub(super) struct StringTable {
    pub strings: StringList,
    /// The tag of each string, or empty if every tag is 0.
    tags: Vec<u32>,
    slots: Vec<u32>,
    hasher: foldhash::fast::RandomState,
}

impl StringTable {
    /// `subject` names the strings in an error.
    pub fn new(strings: StringList, tags: Vec<u32>, subject: &str) -> Result<Self> {
        let count = strings.len();
        ensure!(
            count <= MAX_STRING_COUNT && u32::try_from(strings.bytes.len()).is_ok(),
            LimitExceeded,
            "expected at most {MAX_STRING_COUNT} {subject} in less than 4 GiB, got {count}"
        );
        let slots = vec![0; (count + count / 2 + 1).next_power_of_two()];
        let mut table = Self { strings, tags, slots, hasher: Default::default() };
        for index in 0..count {
            let (slot_index, fingerprint) = table.find_slot(table.strings.get(index), table.get_tag(index));
            table.slots[slot_index] = fingerprint | (index as u32 + 1);
        }
        Ok(table)
    }

    #[inline]
    fn get_tag(&self, index: usize) -> u32 {
        self.tags.get(index).copied().unwrap_or(0)
    }

    /// Returns the index of the slot that holds the key, or else of an empty slot, and the key's fingerprint.
    #[inline]
    fn find_slot(&self, string: &[u8], tag: u32) -> (usize, u32) {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(string);
        hasher.write_u32(tag);
        let hash = hasher.finish();
        let fingerprint = (hash >> 32) as u32 & !INDEX_MASK;
        let mut slot_index = hash as usize;
        loop {
            slot_index &= self.slots.len() - 1;
            let slot = self.slots[slot_index];
            let is_key = |index| self.get_tag(index) == tag && self.strings.get(index) == string;
            if slot == 0 || (slot & !INDEX_MASK == fingerprint && is_key((slot & INDEX_MASK) as usize - 1)) {
                return (slot_index, fingerprint);
            }
            slot_index += 1;
        }
    }

    pub fn find(&self, string: &[u8], tag: u32) -> Option<u32> {
        (self.slots[self.find_slot(string, tag).0] & INDEX_MASK).checked_sub(1)
    }
}
