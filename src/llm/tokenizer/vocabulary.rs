//! The spelling and the type of every token.

use super::string_table::{StringList, StringTable};
use crate::{Result, ensure};

/// The maximum length of a spelling. It bounds the work for each input byte.
const MAX_TOKEN_BYTES: usize = 2048;

/// The spellings of tokens that end a turn in some model family, whether or not the file lists them.
const TERMINATOR_SPELLINGS: &[&str] = &[
    "</s>",
    "<eos>",
    "[EOS]",
    "<EOT>",
    "_<EOT>",
    "[EOT]",
    "[e~[",
    "<end_of_turn>",
    "<end_of_utterance>",
    "<turn|>",
    "<|call|>",
    "<|calls|>",
    "<|end|>",
    "<|end_of_text|>",
    "<|endoftext|>",
    "<|eom_id|>",
    "<|eot|>",
    "<|eot_id|>",
    "<|flush|>",
    "<|im_end|>",
    "<|return|>",
    "<|tool_response>",
    "<｜end▁of▁sentence｜>",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TokenType {
    /// A token that the model's algorithm produces.
    Normal,
    /// A control token, which is recognized in text only on request.
    Special,
    /// An added token that is always recognized in text.
    UserDefined,
    /// A `<0xNN>` fallback token.
    Byte,
    /// Padding, which decodes to nothing.
    Unused,
}

pub(super) struct Vocabulary {
    table: StringTable,
    pub types: Vec<TokenType>,
    pub max_token_bytes: usize,
}

impl Vocabulary {
    /// `types` has one item for each spelling.
    pub fn new(spellings: StringList, types: Vec<TokenType>) -> Result<Self> {
        let max_token_bytes = spellings.iter().map(<[u8]>::len).max().unwrap_or(0);
        ensure!(max_token_bytes > 0, CorruptFile, "the vocabulary has no tokens");
        ensure!(
            max_token_bytes <= MAX_TOKEN_BYTES,
            LimitExceeded,
            "expected tokens of at most {MAX_TOKEN_BYTES} bytes, got one of {max_token_bytes}"
        );
        Ok(Self { table: StringTable::new(spellings, Vec::new(), "tokens")?, types, max_token_bytes })
    }

    pub fn len(&self) -> usize {
        self.types.len()
    }

    pub fn get_spelling(&self, id: u32) -> &[u8] {
        self.table.strings.get(id as usize)
    }

    /// Iterates over the id, spelling and type of each token.
    pub fn iter(&self) -> impl Iterator<Item = (u32, &[u8], TokenType)> {
        (0..).zip(&self.types).map(|(id, &token_type)| (id, self.get_spelling(id), token_type))
    }

    pub fn find_token(&self, spelling: &str) -> Option<u32> {
        self.table.find(spelling.as_bytes(), 0)
    }

    /// Like [`Self::find_token`], but omits special tokens, so that plain text never encodes to one.
    pub fn find_text_token(&self, spelling: &[u8]) -> Option<u32> {
        self.table.find(spelling, 0).filter(|&id| self.types[id as usize] != TokenType::Special)
    }

    /// Returns the `<0xNN>` token of `byte`.
    pub fn find_byte_token(&self, byte: u8) -> Option<u32> {
        let [high, low] = [byte >> 4, byte & 15].map(|digit| b"0123456789ABCDEF"[digit as usize]);
        self.table.find(&[b'<', b'0', b'x', high, low, b'>'], 0)
    }

    /// Lists the tokens whose spelling marks them as the end of a turn.
    pub fn list_terminators(&self) -> Vec<u32> {
        let has_token = |spelling| self.find_token(spelling).is_some();
        let is_terminator = |spelling: &&&str| match **spelling {
            // In the Harmony format this token separates the messages of one turn.
            "<|end|>" => !has_token("<|return|>") && !has_token("<|flush|>"),
            // Gemma and Qwen have this token as an HTML tag.
            "</s>" => !has_token("<eos>") && !has_token("<|im_end|>"),
            _ => true,
        };
        TERMINATOR_SPELLINGS.iter().filter(is_terminator).filter_map(|spelling| self.find_token(spelling)).collect()
    }
}
