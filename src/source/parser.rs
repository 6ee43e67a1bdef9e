//! The interface of a resumable parser, and its driver for blocking I/O.

use super::range::ByteRange;
use super::request::{ParseStep, ReadRequest};
use super::sparse_file::SparseFile;
use crate::Result;

/// A parser that performs no I/O. The host alternates between calling [`Parser::advance`] and supplying the requested
/// bytes to [`Parser::input`].
pub trait Parser {
    /// The result of parsing.
    type Output;

    /// The bytes that the parser reads. The host may supply the start of the file before it is requested.
    fn input(&mut self) -> &mut SparseFile;

    /// Parses as far as the supplied bytes allow, resuming where the previous call stopped.
    fn advance(&mut self) -> Result<ParseStep<Self::Output>>;
}

/// Runs `parser` to completion over a file of `file_size` bytes.
///
/// `read_range` returns the bytes of a range, or a non-empty prefix of them. It is only called with ranges that lie
/// inside the file. Like a remote host, the driver reveals the size only on request or at the end of the file.
pub fn run_parser<P: Parser>(
    parser: &mut P,
    file_size: u64,
    mut read_range: impl FnMut(ByteRange) -> Result<Vec<u8>>,
) -> Result<P::Output> {
    loop {
        let ranges = match parser.advance()? {
            ParseStep::Done(output) => return Ok(output),
            ParseStep::Request(ReadRequest::Ranges(ranges)) => ranges,
            ParseStep::Request(ReadRequest::Size) => {
                parser.input().set_size(file_size);
                continue;
            }
        };
        for range in ranges {
            if range.end() > file_size {
                parser.input().set_size(file_size);
            }
            if range.offset < file_size {
                let length = range.length.min(file_size - range.offset);
                parser.input().supply(range.offset, read_range(ByteRange { length, ..range })?)?;
            }
        }
    }
}
