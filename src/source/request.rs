//! The protocol by which every parser requests the bytes that it lacks.

use super::range::ByteRange;

/// A read that the host must complete before a parser can continue.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub enum ReadRequest {
    /// The bytes of these ranges. A range may extend past the end of the file, in which case the host supplies the
    /// bytes that exist and sets the file's size.
    Ranges(Vec<ByteRange>),
    /// The size of the file.
    Size,
}

impl From<ByteRange> for ReadRequest {
    fn from(range: ByteRange) -> Self {
        Self::Ranges(vec![range])
    }
}

/// The result of parsing as far as the supplied bytes allow.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub enum ParseStep<T> {
    /// The parser is suspended until the host fulfills the request.
    Request(ReadRequest),
    /// The parser has finished with this output.
    Done(T),
}

impl<T> ParseStep<T> {
    /// Applies `convert` to the output, if the parser has finished.
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> ParseStep<U> {
        match self {
            Self::Request(request) => ParseStep::Request(request),
            Self::Done(output) => ParseStep::Done(convert(output)),
        }
    }
}
