//! The part of a vocabulary that text generation needs: the bytes of each token, and its flags.

use crate::{Result, ensure};

const SPECIAL: u8 = 1;
const END_OF_GENERATION: u8 = 2;
/// The serialized header holds two little-endian `u32`s: the token count and `strips_leading_space`.
const HEADER_BYTES: usize = 8;

/// The properties of a token that affect generation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TokenFlags {
    /// The token is a control token, which generated text omits.
    pub is_special: bool,
    /// The token ends generation.
    pub is_end_of_generation: bool,
}

/// The decoded bytes and the flags of every token. An id outside the vocabulary has no bytes and no flags, because a
/// model's output projection may be padded beyond its vocabulary.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TokenPieces {
    /// The end offset in `bytes` of each token.
    ends: Vec<u32>,
    flags: Vec<u8>,
    bytes: Vec<u8>,
    strips_leading_space: bool,
}

impl TokenPieces {
    /// Creates an empty table. See [`Self::strips_leading_space`] for the parameter.
    pub fn new(strips_leading_space: bool) -> Self {
        Self { strips_leading_space, ..Self::default() }
    }

    /// Appends the token whose id is `self.len()`. The pieces must total less than 4 GiB.
    pub fn push(&mut self, piece: &[u8], flags: TokenFlags) {
        self.bytes.extend_from_slice(piece);
        self.ends.push(self.bytes.len() as u32);
        self.flags
            .push(u8::from(flags.is_special) * SPECIAL + u8::from(flags.is_end_of_generation) * END_OF_GENERATION);
    }

    /// The number of tokens.
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether there are no tokens.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// Returns the bytes that token `id` decodes to, which may be an incomplete UTF-8 sequence. The piece of a special
    /// token is its spelling, so a caller that builds generated text checks [`Self::is_special`] first.
    pub fn get_piece(&self, id: u32) -> &[u8] {
        let index = id as usize;
        let Some(&end) = self.ends.get(index) else { return &[] };
        let start = index.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        &self.bytes[start as usize..end as usize]
    }

    /// Whether token `id` is a control token, such as BOS or a turn marker.
    pub fn is_special(&self, id: u32) -> bool {
        self.has_flag(id, SPECIAL)
    }

    /// Whether token `id` ends generation: EOS, end of turn, or end of message.
    pub fn is_end_of_generation(&self, id: u32) -> bool {
        self.has_flag(id, END_OF_GENERATION)
    }

    /// Whether encoding prepends a space to a text, so that the first piece of a new text loses one leading space.
    pub fn strips_leading_space(&self) -> bool {
        self.strips_leading_space
    }

    fn has_flag(&self, id: u32, flag: u8) -> bool {
        self.flags.get(id as usize).is_some_and(|flags| flags & flag != 0)
    }

    /// Serializes the table, to pass it to another wasm module of the same build.
    pub fn to_bytes(&self) -> Vec<u8> {
        let header = [self.len() as u32, self.strips_leading_space.into()];
        let mut output = Vec::with_capacity(HEADER_BYTES + 5 * self.len() + self.bytes.len());
        output.extend(header.iter().chain(&self.ends).flat_map(|word| word.to_le_bytes()));
        output.extend_from_slice(&self.flags);
        output.extend_from_slice(&self.bytes);
        output
    }

    /// Parses the output of [`Self::to_bytes`]. Other input is `InvalidArgument`.
    pub fn from_bytes(input: &[u8]) -> Result<Self> {
        let mut words = input.as_chunks::<4>().0.iter().map(|word| u32::from_le_bytes(*word));
        let token_count = words.next().unwrap_or(0) as usize;
        let strips_leading_space = words.next() == Some(1);
        let table_bytes = HEADER_BYTES as u64 + 5 * token_count as u64;
        ensure!(
            table_bytes <= input.len() as u64,
            InvalidArgument,
            "the token piece table is truncated: expected at least {table_bytes} bytes, got {}",
            input.len()
        );
        let ends: Vec<u32> = words.take(token_count).collect();
        let (flags, bytes) = input[HEADER_BYTES + 4 * token_count..].split_at(token_count);
        ensure!(
            ends.is_sorted() && ends.last().map_or(0, |&end| end as usize) == bytes.len(),
            InvalidArgument,
            "the token piece table has offsets that do not partition its {} bytes",
            bytes.len()
        );
        Ok(Self { ends, flags: flags.to_vec(), bytes: bytes.to_vec(), strips_leading_space })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_pieces() -> TokenPieces {
        let mut pieces = TokenPieces::new(true);
        pieces.push(b"</s>", TokenFlags { is_special: true, is_end_of_generation: true });
        pieces.push(b"", TokenFlags::default());
        pieces.push(b" a\xff", TokenFlags::default());
        pieces
    }

    #[test]
    fn serialization_preserves_pieces_and_flags() {
        let pieces = TokenPieces::from_bytes(&create_pieces().to_bytes()).unwrap();
        assert_eq!([0, 1, 2, 3].map(|id| pieces.get_piece(id)), [&b"</s>"[..], b"", b" a\xff", b""]);
        assert_eq!([0, 2, 3].map(|id| pieces.is_special(id)), [true, false, false]);
        assert_eq!([0, 2, 3].map(|id| pieces.is_end_of_generation(id)), [true, false, false]);
        assert!(pieces.strips_leading_space());
    }

    #[test]
    fn every_truncation_is_rejected() {
        let bytes = create_pieces().to_bytes();
        assert!((0..bytes.len()).all(|length| TokenPieces::from_bytes(&bytes[..length]).is_err()));
    }
}
