//! Extracts a model's header: a copy of its protobuf in which large tensors are references to their byte ranges.

use prost::Message;

use super::tensor::create_self_reference;
use super::wire::{FieldHeader, encode_delimited_header};
use crate::source::{ByteRange, Limits, ParseStep, Parser, SparseFile, create_wrong_format_error, describe_file_type};
use crate::{Error, Result, Status, ensure, error};

/// Tensor data of up to this size stays in the header, which covers everything that shape rules read.
const MAX_INLINE_BYTES: u64 = 2048;
/// The length of the longest key plus the longest varint.
const MAX_FIELD_HEADER_BYTES: usize = 20;
/// The recursion limit of prost's decoder.
const MAX_DEPTH: usize = 100;
/// The length of the first request after a weight. It is small because the bytes of the next weight are wasted.
const MIN_REQUEST_BYTES: u64 = 16 << 10;
/// Requests double up to this length while no weight is skipped.
const MAX_REQUEST_BYTES: u64 = 1 << 20;
/// The number of leading bytes that identify another file format.
const SIGNATURE_BYTES: usize = 512;

/// The protobuf messages that can contain a tensor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Model,
    Training,
    Function,
    Graph,
    Node,
    Attribute,
    Sparse,
    Tensor,
}

impl Kind {
    /// The kind of the message in the field `field_number`, if that message can contain a tensor.
    pub fn child(self, field_number: u32) -> Option<Kind> {
        use Kind::*;
        Some(match (self, field_number) {
            (Model, 7) | (Training, 1 | 2) | (Attribute, 6 | 11) => Graph,
            (Model, 20) => Training,
            (Model, 25) => Function,
            (Graph, 1) | (Function, 7) => Node,
            (Node, 5) | (Function, 11) => Attribute,
            (Graph, 15) | (Attribute, 22 | 23) => Sparse,
            (Graph, 5) | (Attribute, 5 | 10) | (Sparse, 1 | 2) => Tensor,
            _ => return None,
        })
    }

    /// Whether the field is `raw_data`, or the packed `float_data` or `double_data`, which have the same encoding.
    fn is_raw_data_field(self, field_number: u32) -> bool {
        self == Kind::Tensor && matches!(field_number, 9 | 4 | 10)
    }
}

/// A message whose end has not been reached yet.
struct OpenMessage {
    kind: Kind,
    field_number: u32,
    end_offset: u64,
    output: Vec<u8>,
}

/// A [`Parser`] that skips a model's weights. Its output is a valid `ModelProto` in which each large tensor is external
/// data with an empty `location`, which refers to the model file itself.
pub struct ModelHeaderParser {
    input: SparseFile,
    scanner: Scanner,
    request_length: u64,
}

impl ModelHeaderParser {
    /// Creates a parser that is positioned at the start of a file.
    pub fn new(limits: &Limits) -> Self {
        Self { input: SparseFile::default(), scanner: Scanner::new(limits), request_length: MIN_REQUEST_BYTES }
    }

    /// Returns the header of a `file` that is entirely in memory.
    pub fn parse_bytes(file: &[u8], limits: &Limits) -> Result<Vec<u8>> {
        Scanner::new(limits).scan(file, true).map(Option::unwrap_or_default)
    }
}

impl Parser for ModelHeaderParser {
    type Output = Vec<u8>;

    fn input(&mut self) -> &mut SparseFile {
        &mut self.input
    }

    fn advance(&mut self) -> Result<ParseStep<Vec<u8>>> {
        let bytes = self.input.get_available(self.scanner.position);
        let available_end = self.scanner.position + bytes.len() as u64;
        let is_end_of_file = self.input.known_size().is_some_and(|size| available_end >= size);
        if !bytes.is_empty() || is_end_of_file {
            if let Some(header) = self.scanner.scan(bytes, is_end_of_file)? {
                return Ok(ParseStep::Done(header));
            }
            self.input.release_before(self.scanner.position);
            self.request_length = (2 * self.request_length).min(MAX_REQUEST_BYTES);
        }
        if self.scanner.position >= available_end && self.scanner.is_at_last_skipped_byte {
            self.request_length = MIN_REQUEST_BYTES;
        }
        let offset = self.scanner.position.max(available_end);
        Ok(ParseStep::Request(ByteRange { offset, length: self.request_length }.into()))
    }
}

/// Copies protobuf fields from consecutive slices of a file.
struct Scanner {
    open_messages: Vec<OpenMessage>,
    /// The file offset of the next byte to scan.
    position: u64,
    /// The number of bytes of the current field that remain to be copied.
    pending_bytes: u64,
    /// Whether `position` is the last byte of a skipped weight. Reading that byte proves that the weight is complete.
    is_at_last_skipped_byte: bool,
    skipped_bytes: u64,
    max_header_bytes: u64,
    /// The first bytes of the file, which name its format in an error.
    signature: Vec<u8>,
}

impl Scanner {
    fn new(limits: &Limits) -> Self {
        let model = OpenMessage { kind: Kind::Model, field_number: 0, end_offset: u64::MAX, output: Vec::new() };
        Self {
            open_messages: vec![model],
            position: 0,
            pending_bytes: 0,
            is_at_last_skipped_byte: false,
            skipped_bytes: 0,
            max_header_bytes: limits.header_bytes,
            signature: Vec::new(),
        }
    }

    /// Scans `bytes`, which start at `position`. Returns the header once the end of the file is reached.
    fn scan(&mut self, bytes: &[u8], is_end_of_file: bool) -> Result<Option<Vec<u8>>> {
        if self.position == 0 {
            self.signature = bytes[..bytes.len().min(SIGNATURE_BYTES)].to_vec();
        }
        self.scan_fields(bytes, is_end_of_file).map_err(|error| match describe_file_type(&self.signature) {
            Some(_) if error.status == Status::InvalidArgument => {
                create_wrong_format_error(&self.signature, "an ONNX model")
            }
            _ => error,
        })
    }

    fn scan_fields(&mut self, mut bytes: &[u8], is_end_of_file: bool) -> Result<Option<Vec<u8>>> {
        if std::mem::take(&mut self.is_at_last_skipped_byte) {
            self.position += 1;
            bytes = bytes.get(1..).ok_or_else(|| create_truncation_error(self.position))?;
        }
        loop {
            let copy_length = self.pending_bytes.min(bytes.len() as u64);
            // A declared length may be corrupt, so the limit applies to the bytes that have arrived.
            let header_bytes = self.position - self.skipped_bytes + copy_length;
            Limits::check(header_bytes, "bytes of graph, excluding weights,", self.max_header_bytes, "headerBytes")?;
            let (copied, remainder) = bytes.split_at(copy_length as usize);
            self.current_message().output.extend_from_slice(copied);
            bytes = remainder;
            self.position += copy_length;
            self.pending_bytes -= copy_length;
            while self.pending_bytes == 0 && self.position == self.current_message().end_offset {
                self.close_message();
            }
            if bytes.is_empty() && is_end_of_file {
                return self.finish().map(Some);
            }
            if self.pending_bytes > 0 || (bytes.len() < MAX_FIELD_HEADER_BYTES && !is_end_of_file) {
                return Ok(None);
            }
            let consumed = self.start_field(bytes)?;
            self.position += consumed;
            if consumed > bytes.len() as u64 {
                if is_end_of_file {
                    return Err(create_truncation_error(self.position));
                }
                self.position -= 1;
                self.is_at_last_skipped_byte = true;
                return Ok(None);
            }
            bytes = &bytes[consumed as usize..];
        }
    }

    /// Parses the field header at the start of `bytes`. Returns its length, plus that of the content if it is skipped.
    fn start_field(&mut self, bytes: &[u8]) -> Result<u64> {
        let position = self.position;
        let create_error = |problem: &str| {
            error!(CorruptFile, "the file is corrupt or not an ONNX model: the field at byte {position} {problem}")
        };
        let mut content = bytes;
        let field = FieldHeader::decode(&mut content).ok_or_else(|| create_error("is not valid protobuf"))?;
        let header_length = bytes.len() - content.len();
        let content_offset = position + header_length as u64;
        let OpenMessage { kind, end_offset: parent_end, .. } = *self.current_message();
        let end_offset = content_offset.checked_add(field.length).filter(|&end| end <= parent_end && end < 1 << 53);
        let end_offset = end_offset.ok_or_else(|| create_error("extends past the end of its message"))?;

        let is_large = field.length > MAX_INLINE_BYTES;
        if is_large && kind.is_raw_data_field(field.number) {
            let reference = create_self_reference(field.number, content_offset, field.length);
            self.current_message().output.extend(reference.encode_to_vec());
            self.skipped_bytes += field.length;
            return Ok(end_offset - position);
        }
        if let Some(kind) = kind.child(field.number).filter(|_| is_large) {
            let depth = self.open_messages.len();
            ensure!(depth < MAX_DEPTH, LimitExceeded, "the model nests more than {MAX_DEPTH} protobuf messages");
            self.open_messages.push(OpenMessage { kind, field_number: field.number, end_offset, output: Vec::new() });
        } else {
            self.current_message().output.extend_from_slice(&bytes[..header_length]);
            self.pending_bytes = field.length;
        }
        Ok(header_length as u64)
    }

    fn current_message(&mut self) -> &mut OpenMessage {
        self.open_messages.last_mut().expect("the model message is never closed")
    }

    /// Appends the current message to its parent.
    fn close_message(&mut self) {
        let Some(OpenMessage { field_number, output, .. }) = self.open_messages.pop() else { return };
        let parent_output = &mut self.current_message().output;
        parent_output.extend(encode_delimited_header(field_number, output.len() as u64));
        parent_output.extend(output);
    }

    /// Returns the header, unless the file ends inside a field.
    fn finish(&mut self) -> Result<Vec<u8>> {
        let field_end = (self.position + self.pending_bytes).max(1);
        let min_size = self.open_messages.get(1).map_or(field_end, |message| message.end_offset);
        if min_size > self.position {
            return Err(create_truncation_error(min_size));
        }
        Ok(std::mem::take(&mut self.current_message().output))
    }
}

fn create_truncation_error(min_size: u64) -> Error {
    error!(
        TruncatedFile,
        "the file is truncated or not an ONNX model: expected at least {min_size} bytes. Download it again"
    )
}

#[cfg(test)]
mod tests;
