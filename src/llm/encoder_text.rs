//! The input of a model that embeds or ranks texts.

/// The tokens of one text, or of a query and a document.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EncoderText {
    /// The tokens, with the special tokens that the model expects.
    pub token_ids: Vec<u32>,
    /// The number of first tokens that are not part of the document of a pair.
    pub first_segment_length: usize,
}
