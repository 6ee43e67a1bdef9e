//! The ranges of a file that the host has supplied to a parser.

use std::cell::Cell;
use std::io::{self, BufRead, Read, Seek, SeekFrom};

use super::range::ByteRange;
use super::request::{ParseStep, ReadRequest};
use crate::{Error, Result, ensure, error};

/// Read-ahead grows by this factor per request, so a header costs few bytes and a long file few requests.
const READ_AHEAD_GROWTH: u64 = 4;
const MAX_READ_AHEAD_BYTES: u64 = 16 << 20;

struct Chunk {
    offset: u64,
    bytes: Vec<u8>,
}

impl Chunk {
    fn end(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }

    /// Appends the part of `next` that lies past this chunk's end. `next` must start inside this chunk or at its end.
    fn merge(&mut self, next: &Chunk) -> Result<()> {
        let overlap = (self.end() - next.offset).min(next.bytes.len() as u64);
        let suffix = &next.bytes[overlap as usize..];
        // Amortized growth keeps many small appends linear, but would double the memory of a large header.
        let is_small = suffix.len() < self.bytes.len() / 8;
        let reserved =
            if is_small { self.bytes.try_reserve(suffix.len()) } else { self.bytes.try_reserve_exact(suffix.len()) };
        reserved.map_err(|_| error!(OutOfMemory, "cannot allocate {} more bytes to parse the file", suffix.len()))?;
        self.bytes.extend_from_slice(suffix);
        Ok(())
    }
}

/// A file of which only some ranges are in memory.
///
/// A `read_*` method fails for bytes that have not been supplied, and records a [`ReadRequest`] for them. A parser
/// propagates that failure with `?`, and [`SparseFile::finish_step`] replaces it with the request.
#[derive(Default)]
pub struct SparseFile {
    /// Sorted by offset. No two chunks overlap or are adjacent.
    chunks: Vec<Chunk>,
    size: Option<u64>,
    pending_request: Cell<Option<ReadRequest>>,
    /// The minimum length of the latest request, or before any request the length of the first supplied chunk.
    read_ahead: Cell<u64>,
}

impl SparseFile {
    /// Creates a file that is entirely in memory.
    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        Self { size: Some(bytes.len() as u64), chunks: vec![Chunk { offset: 0, bytes }], ..Self::default() }
    }

    /// Adds the file's `bytes` at `offset`.
    pub fn supply(&mut self, offset: u64, bytes: Vec<u8>) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        if self.read_ahead.get() == 0 {
            self.read_ahead.set(bytes.len() as u64);
        }
        let mut index = self.chunks.partition_point(|chunk| chunk.offset <= offset);
        self.chunks.insert(index, Chunk { offset, bytes });
        if index > 0 && self.chunks[index - 1].end() >= offset {
            index -= 1;
        }
        while self.chunks.get(index + 1).is_some_and(|next| next.offset <= self.chunks[index].end()) {
            let next = self.chunks.remove(index + 1);
            self.chunks[index].merge(&next)?;
        }
        Ok(())
    }

    /// Sets the size of the file. The host must call this once a read has returned fewer bytes than requested.
    pub fn set_size(&mut self, size: u64) {
        self.size = Some(size);
    }

    /// The size of the file, if the host has set it.
    pub fn known_size(&self) -> Option<u64> {
        self.size
    }

    /// Frees the bytes before `offset`.
    pub fn release_before(&mut self, offset: u64) {
        self.chunks.retain(|chunk| chunk.end() > offset);
        if let Some(chunk) = self.chunks.first_mut().filter(|chunk| chunk.offset < offset) {
            chunk.bytes.drain(..(offset - chunk.offset) as usize);
            chunk.offset = offset;
        }
    }

    /// Removes and returns the contiguous bytes at the start of the file.
    pub fn take_prefix(&mut self) -> Vec<u8> {
        let has_prefix = self.chunks.first().is_some_and(|chunk| chunk.offset == 0);
        if has_prefix { self.chunks.remove(0).bytes } else { Vec::new() }
    }

    /// Returns the contiguous bytes that have been supplied from `offset` on. It records no request.
    pub fn get_available(&self, offset: u64) -> &[u8] {
        let candidates = &self.chunks[..self.chunks.partition_point(|chunk| chunk.offset <= offset)];
        let chunk = candidates.last().filter(|chunk| offset < chunk.end());
        chunk.map_or(&[], |chunk| &chunk.bytes[(offset - chunk.offset) as usize..])
    }

    /// Returns the request of the first read that failed since the previous call. If there is one, whatever the parser
    /// computed in the meantime must be discarded.
    pub fn take_request(&self) -> Option<ReadRequest> {
        self.pending_request.take()
    }

    /// Returns the pending request, extended by a geometrically growing read-ahead, or `result` if there is none.
    pub fn finish_step<T>(&self, result: Result<T>) -> Result<ParseStep<T>> {
        let Some(mut request) = self.take_request() else { return result.map(ParseStep::Done) };
        if let ReadRequest::Ranges(ranges) = &mut request {
            self.read_ahead.set(self.read_ahead.get().saturating_mul(READ_AHEAD_GROWTH).min(MAX_READ_AHEAD_BYTES));
            ranges.iter_mut().for_each(|range| *range = range.with_min_length(self.read_ahead.get()));
        }
        Ok(ParseStep::Request(request))
    }

    fn record_request(&self, request: ReadRequest) -> Error {
        self.pending_request.set(self.take_request().or(Some(request)));
        error!(Unavailable, "the parser needs bytes that have not been supplied")
    }

    /// Returns the size of the file, or requests it.
    pub fn read_size(&self) -> Result<u64> {
        self.size.ok_or_else(|| self.record_request(ReadRequest::Size))
    }

    /// Returns all the contiguous bytes from `offset` on: at least `min_length`, unless the file ends sooner.
    pub fn read_at_least(&self, offset: u64, min_length: usize) -> Result<&[u8]> {
        let available = self.get_available(offset);
        let available_end = offset + available.len() as u64;
        let required_end = offset.saturating_add(min_length as u64).min(self.size.unwrap_or(u64::MAX));
        match required_end.checked_sub(available_end) {
            None | Some(0) => Ok(available),
            Some(length) => Err(self.record_request(ByteRange { offset: available_end, length }.into())),
        }
    }

    /// Returns `length` bytes from `offset`, or fewer at the end of the file.
    pub fn read_at_most(&self, offset: u64, length: usize) -> Result<&[u8]> {
        self.read_at_least(offset, length).map(|bytes| &bytes[..length.min(bytes.len())])
    }

    /// Returns `length` bytes from `offset`. Fails with `TruncatedFile` if the file ends sooner.
    pub fn read_exact(&self, offset: u64, length: usize) -> Result<&[u8]> {
        let bytes = self.read_at_most(offset, length)?;
        if bytes.len() < length {
            check_file_size(offset.saturating_add(length as u64), self.read_size()?)?;
        }
        Ok(bytes)
    }

    /// [`SparseFile::read_exact`], as an array.
    pub fn read_array<const N: usize>(&self, offset: u64) -> Result<[u8; N]> {
        self.read_exact(offset, N).map(|bytes| std::array::from_fn(|index| bytes[index]))
    }

    /// Returns a `std::io` reader that is positioned at the start of the file.
    pub fn cursor(&self) -> SparseCursor<'_> {
        SparseCursor { file: self, position: 0, buffered: &[] }
    }
}

/// Fails with `TruncatedFile` if `actual_size` is less than `min_size`.
pub fn check_file_size(min_size: u64, actual_size: u64) -> Result<()> {
    ensure!(
        min_size <= actual_size,
        TruncatedFile,
        "the file is truncated: expected at least {min_size} bytes, got {actual_size}. Download it again"
    );
    Ok(())
}

/// Reads a [`SparseFile`] through `std::io`.
pub struct SparseCursor<'a> {
    file: &'a SparseFile,
    position: u64,
    /// The contiguous bytes from `position` on.
    buffered: &'a [u8],
}

impl BufRead for SparseCursor<'_> {
    #[inline]
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.buffered.is_empty() {
            self.buffered = self.file.read_at_least(self.position, 1).map_err(io::Error::other)?;
        }
        Ok(self.buffered)
    }

    #[inline]
    fn consume(&mut self, byte_count: usize) {
        self.buffered = &self.buffered[byte_count..];
        self.position += byte_count as u64;
    }
}

impl Read for SparseCursor<'_> {
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let byte_count = self.fill_buf()?.read(buffer)?;
        self.consume(byte_count);
        Ok(byte_count)
    }
}

impl Seek for SparseCursor<'_> {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        let position = match target {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(delta) => self.position.checked_add_signed(delta),
            SeekFrom::End(delta) => self.file.read_size().map_err(io::Error::other)?.checked_add_signed(delta),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        self.buffered = &[];
        Ok(self.position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_return_the_file_content_for_any_order_of_supplied_chunks() {
        let mut rng = fastrand::Rng::with_seed(2);
        let content: Vec<u8> = (0..200).collect();
        let slice = |offset, length| ByteRange { offset, length }.slice_clamped(&content);
        let mut file = SparseFile::default();
        file.set_size(200);
        for _ in 0..2000 {
            let offset = rng.u64(..220);
            let length = rng.usize(..30);
            while file.read_at_most(offset, length).is_err() {
                let Some(ReadRequest::Ranges(ranges)) = file.take_request() else { panic!("no range was requested") };
                let start = ranges[0].offset.saturating_sub(rng.u64(..3));
                file.supply(start, slice(start, rng.u64(3..20)).to_vec()).unwrap();
            }
            assert_eq!(file.read_at_most(offset, length).unwrap(), slice(offset, length as u64));
            file.release_before(rng.u64(..200).saturating_sub(100) * 2);
        }
    }
}
