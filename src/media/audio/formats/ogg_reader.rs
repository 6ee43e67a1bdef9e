//! Reads the pages of an Ogg file in order. A file may be a chain of logical streams, each multiplexed with others.

use std::collections::BTreeSet;

use super::ogg::Page;
use crate::Result;
use crate::media::decode_error::create_corrupt_error;
use crate::source::SparseFile;

/// Selects the first logical stream of each link of a chain.
#[derive(Default)]
pub struct PageReader {
    /// The offset of the next page.
    pub offset: u64,
    /// The serial number of the selected stream.
    pub serial: u32,
    next_sequence: u32,
    /// The serial numbers of the other streams that are multiplexed with the selected one.
    other_serials: BTreeSet<u32>,
    has_ended: bool,
}

impl PageReader {
    pub fn new(offset: u64) -> Self {
        Self { offset, has_ended: true, ..Self::default() }
    }

    /// Returns the next page, or `None` if it belongs to another stream. `has_audio` is whether the selected stream is
    /// past its headers. A returned page that begins a stream replaces the selected stream.
    pub fn read_page<'a>(&mut self, file: &'a SparseFile, has_audio: bool) -> Result<Option<Page<'a>>> {
        let offset = self.offset;
        let page = Page::read(file, offset)?;
        self.offset += page.byte_count as u64;
        if page.begins_stream && (self.has_ended || has_audio) {
            *self = Self { offset: self.offset, serial: page.serial, next_sequence: page.sequence, ..Self::default() };
        }
        if page.serial != self.serial {
            if page.begins_stream {
                self.other_serials.insert(page.serial);
            }
            if self.other_serials.contains(&page.serial) {
                return Ok(None);
            }
            return Err(create_corrupt_error(format_args!("the Ogg stream at byte {offset} has no first page")));
        }
        // A recording of a broadcast skips from the headers to a later audio page.
        if page.sequence != self.next_sequence && has_audio {
            return Err(create_corrupt_error(format_args!(
                "expected Ogg page {} at byte {offset}, got page {}",
                self.next_sequence, page.sequence
            )));
        }
        self.next_sequence = page.sequence.wrapping_add(1);
        self.has_ended = page.ends_stream;
        Ok(Some(page))
    }

    /// Whether no page follows. Other data may follow a complete stream, unless it precedes the rest of a chain.
    pub fn is_at_end(&self, file: &SparseFile) -> Result<bool> {
        let signature = file.read_at_most(self.offset, 4)?;
        let has_trailing_data = self.has_ended && signature != b"OggS";
        Ok(signature.is_empty() || (has_trailing_data && Page::find_last(file, self.offset)?.is_none()))
    }
}
