//! A vocabulary, indexed for computing masks.

use std::sync::Arc;

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, SimpleVob, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};

use crate::llm::output::is_marker;
use crate::llm::token_pieces::TokenPieces;
use crate::{Result, ensure, error};

/// The trie has a limited depth. A longer token is never generated under a constraint.
const MAX_TOKEN_BYTES: usize = 255;

/// The index of a model's vocabulary, which all of its constraints share.
pub struct ConstraintVocabulary {
    factory: ParserFactory,
    /// The special tokens that are markers of some format. A grammar matches them by their spelling.
    pub(super) marker_tokens: Vec<u32>,
    /// The tokens that can be part of a constrained text.
    pub(super) text_tokens: SimpleVob,
    /// The tokens that start with a character of a JSON number.
    pub(super) numeric_tokens: Vec<u32>,
}

pub(super) fn is_number_byte(byte: u8) -> bool {
    matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-')
}

impl ConstraintVocabulary {
    /// Builds the index, in time that is proportional to the size of the vocabulary.
    pub fn new(pieces: &TokenPieces) -> Result<Self> {
        let token_ids = 0..pieces.len() as u32;
        let end_tokens: Vec<u32> = token_ids.clone().filter(|&id| pieces.is_end_of_generation(id)).collect();
        ensure!(!end_tokens.is_empty(), Unsupported, "constrained decoding needs a token that ends generation");
        let is_text = |id: u32| {
            let piece = pieces.get_piece(id);
            (1..=MAX_TOKEN_BYTES).contains(&piece.len())
                && !piece.contains(&TokTrie::SPECIAL_TOKEN_MARKER)
                && !pieces.is_end_of_generation(id)
                && (!pieces.is_special(id) || is_marker(piece))
        };
        let mut words = vec![Vec::new(); pieces.len()];
        let mut text_tokens = SimpleVob::alloc(pieces.len());
        let mut marker_tokens = Vec::new();
        let mut numeric_tokens = Vec::new();
        for id in token_ids.filter(|&id| is_text(id)) {
            words[id as usize] = pieces.get_piece(id).into();
            text_tokens.allow_token(id);
            marker_tokens.extend(pieces.is_special(id).then_some(id));
            numeric_tokens.extend(is_number_byte(pieces.get_piece(id)[0]).then_some(id));
        }
        let trie = TokTrie::from(&TokRxInfo::new(words.len() as u32, end_tokens[0]), &words);
        let environment: TokEnv = Arc::new(ApproximateTokEnv::new(trie.with_eos_tokens(&end_tokens)));
        let mut factory = ParserFactory::new_simple(&environment)
            .map_err(|cause| error!(Unsupported, "cannot index the vocabulary for constrained decoding: {cause}"))?;
        factory.quiet().limits_mut().verbose_errors = false;
        Ok(Self { factory, marker_tokens, text_tokens, numeric_tokens })
    }

    pub(super) fn trie(&self) -> &TokTrie {
        self.factory.tok_env().tok_trie()
    }

    /// Compiles a grammar in llguidance's Lark syntax.
    pub(super) fn compile_grammar(&self, grammar: String) -> Result<Matcher> {
        let parser = self.factory.create_parser(TopLevelGrammar::from_lark(grammar)).map_err(|cause| {
            // The other lines quote the generated grammar.
            let cause = cause.to_string();
            let reason = cause.lines().next().unwrap_or("");
            let reason = reason.split_once("JSON schema: ").map_or(reason, |(_, reason)| reason);
            let reason = match reason.starts_with("oneOf") {
                true => "the alternatives of `oneOf` must differ in type or in a required string constant. Use `anyOf`",
                false => reason,
            };
            error!(Unsupported, "cannot compile the JSON Schema: {reason}")
        })?;
        Ok(Matcher::new(Ok(parser)))
    }
}
