//! Detects a file's format and dispatches to its header parser.

use super::gguf::GgufParser;
use super::header::{Format, Header};
use super::input::{HeaderInput, Interrupt, ParseResult};
use super::metadata::Metadata;
use super::torch::TorchParser;
use super::zip::{self, ZipRecord};
use super::{index, npy, npz, safetensors};
use crate::source::{Limits, ParseStep, Parser, SparseFile, create_wrong_format_error};
use crate::{Error, Result, bail, error};

/// The number of leading bytes that distinguish the formats, and identify most other file types.
const SIGNATURE_BYTES: u64 = 512;
/// A parser makes a few requests per doubling of its header. More than this means that the file is inconsistent.
const MAX_STEPS: u32 = 100;

enum State {
    DetectFormat,
    Gguf(GgufParser),
    Safetensors,
    Index,
    Npy,
    ZipDirectory,
    Npz(Vec<ZipRecord>),
    Torch(TorchParser),
}

/// A [`Parser`] for the header of one checkpoint file. The header is checked against the file's size if that is known.
pub struct HeaderReader {
    input: HeaderInput,
    expected_format: Option<Format>,
    state: State,
    step_count: u32,
}

impl HeaderReader {
    /// Creates a parser for a file of `expected_format` or its shard index. `None` accepts every format.
    ///
    /// With `checkpoint_bytes`, the file may be only a prefix of a checkpoint of that size.
    pub fn new(expected_format: Option<Format>, limits: Limits, checkpoint_bytes: Option<u64>) -> Self {
        let input = HeaderInput { file: SparseFile::default(), checkpoint_bytes, limits };
        Self { input, expected_format, state: State::DetectFormat, step_count: 0 }
    }

    fn parse_header(&mut self) -> ParseResult<Header> {
        let input = &mut self.input;
        loop {
            self.state = match &mut self.state {
                State::DetectFormat => detect_format(input, self.expected_format)?,
                State::Gguf(parser) => return parser.parse_header(input),
                State::Safetensors => return safetensors::parse_header(input),
                State::Index => return index::parse_header(input),
                State::Npy => {
                    let entry = npy::parse_header(input)?;
                    return Ok(Header::new(Format::Npy, vec![entry], Metadata::Plain(Vec::new()))?);
                }
                State::ZipDirectory => detect_archive_format(zip::parse_directory(input)?, self.expected_format)?,
                State::Npz(records) => return npz::parse_header(input, records),
                State::Torch(parser) => return parser.parse_header(input),
            };
        }
    }
}

impl Parser for HeaderReader {
    type Output = Header;

    fn input(&mut self) -> &mut SparseFile {
        &mut self.input.file
    }

    fn advance(&mut self) -> Result<ParseStep<Header>> {
        self.step_count += 1;
        match self.parse_header() {
            Ok(header) => Ok(ParseStep::Done(header)),
            Err(Interrupt::Error(error)) => Err(error),
            Err(_) if self.step_count > MAX_STEPS => {
                bail!(CorruptFile, "the file is corrupt: its header is incomplete after {MAX_STEPS} reads")
            }
            Err(Interrupt::Request(request)) => Ok(ParseStep::Request(request)),
        }
    }
}

fn describe_format(format: Option<Format>) -> &'static str {
    match format {
        Some(Format::Safetensors) => "a safetensors checkpoint",
        Some(Format::Gguf) => "a GGUF checkpoint",
        Some(Format::Torch) => "a torch checkpoint",
        Some(Format::Npy) => "a NumPy .npy array",
        Some(Format::Npz) => "a NumPy .npz archive",
        None => "a checkpoint (safetensors, GGUF, torch, npy or npz)",
    }
}

fn create_format_error(expected: Option<Format>, actual: &str) -> Error {
    error!(WrongFormat, "expected {}, but found {actual}. openCheckpoint reads every format", describe_format(expected))
}

fn detect_format(input: &HeaderInput, expected: Option<Format>) -> ParseResult<State> {
    use Format::*;
    let prefix = input.prefix();
    if (prefix.len() as u64) < input.file.known_size().unwrap_or(u64::MAX).min(SIGNATURE_BYTES) {
        return Err(input.request_prefix(0, SIGNATURE_BYTES, "the header"));
    }
    let is_partial_gguf_magic = input.checkpoint_bytes.is_some() && b"GGUF".starts_with(prefix);
    let (state, candidates, description): (_, &[Format], _) = match prefix {
        _ if prefix.starts_with(b"GGUF") || is_partial_gguf_magic => {
            (State::Gguf(GgufParser::default()), &[Gguf], describe_format(Some(Gguf)))
        }
        _ if prefix.starts_with(npy::MAGIC) => (State::Npy, &[Npy], describe_format(Some(Npy))),
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => {
            (State::ZipDirectory, &[Torch, Npz], "a zip archive (torch or .npz)")
        }
        [_, _, _, _, 0, 0, 0, 0, b'{' | b' ' | b'\n' | b'\r' | b'\t', ..]
        | [_, _, _, _, _, _, _, _, b'{', b'"', ..]
            if !index::is_json_object(prefix) =>
        {
            (State::Safetensors, &[Safetensors], describe_format(Some(Safetensors)))
        }
        _ if index::is_json_object(prefix) => (State::Index, &[Safetensors, Torch], "JSON, such as a shard index"),
        [0x80, 2..=5, ..] if matches!(expected, None | Some(Torch)) => Err(error!(
            Unsupported,
            "the file is a bare pickle, such as torch's legacy format. Save it again with torch 1.6 or later"
        ))?,
        [b'l', b'm', b'g', b'g', ..] | [b'f', b'm', b'g', b'g', ..] | [b't', b'j', b'g', b'g', ..] => {
            Err(error!(Unsupported, "the file is in a GGML format that predates GGUF. Convert it to GGUF"))?
        }
        _ => Err(create_wrong_format_error(prefix, describe_format(expected)))?,
    };
    if expected.is_some_and(|format| !candidates.contains(&format)) {
        return Err(create_format_error(expected, description).into());
    }
    Ok(state)
}

fn detect_archive_format(records: Vec<ZipRecord>, expected: Option<Format>) -> Result<State> {
    let (state, actual) = match TorchParser::find_root_directory(&records) {
        Some(root) => (State::Torch(TorchParser::new(&root, records)?), Format::Torch),
        None if records.is_empty() || records.iter().any(npz::is_array) => (State::Npz(records), Format::Npz),
        None => {
            bail!(
                WrongFormat,
                "expected {}, but found a zip archive without data.pkl or .npy",
                describe_format(expected)
            )
        }
    };
    if expected.is_some_and(|format| format != actual) {
        return Err(create_format_error(expected, describe_format(Some(actual))));
    }
    Ok(state)
}
