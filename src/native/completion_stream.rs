//! Combines a generation with the constraint on its tokens and the parser of its text.

#[cfg(feature = "constraint")]
use std::rc::Rc;

use crate::Result;
use crate::llm::{
    CompletionChunk, ConstraintSpec, FinishReason, Generation, LanguageModel, OutputParser, ParsedOutput, TokenPieces,
};
#[cfg(feature = "constraint")]
use crate::llm::{Constraint, ConstraintVocabulary};
use crate::runtime::{Host, block_on};

/// Compiles the constraints of one model, whose vocabulary it indexes on first use.
#[derive(Default)]
pub struct ConstraintCompiler {
    #[cfg(feature = "constraint")]
    vocabulary: Option<Rc<ConstraintVocabulary>>,
}

/// Returns the mask of the tokens that may follow its argument, which is `None` at the start.
type ComputeMask = Box<dyn FnMut(Option<u32>) -> Result<Vec<u32>>>;

impl ConstraintCompiler {
    #[cfg(feature = "constraint")]
    pub fn compile_constraint(&mut self, spec: ConstraintSpec, pieces: &TokenPieces) -> Result<ComputeMask> {
        let vocabulary = match &self.vocabulary {
            Some(vocabulary) => vocabulary,
            None => self.vocabulary.insert(Rc::new(ConstraintVocabulary::new(pieces)?)),
        };
        let mut constraint = Constraint::new(vocabulary.clone(), spec)?;
        Ok(Box::new(move |previous_token| constraint.compute_next_mask(previous_token).map(Vec::from)))
    }

    #[cfg(not(feature = "constraint"))]
    pub fn compile_constraint(&mut self, _spec: ConstraintSpec, _pieces: &TokenPieces) -> Result<ComputeMask> {
        crate::bail!(Unsupported, "a JSON Schema or a forced tool call needs the Cargo feature `constraint`")
    }
}

/// The state of one request.
pub struct CompletionStream {
    pub generation: Generation,
    pub compute_mask: Option<ComputeMask>,
    pub parser: Option<OutputParser>,
    pub previous_token: Option<u32>,
}

impl CompletionStream {
    /// Generates and parses the next token.
    pub fn generate_chunk(&mut self, host: &impl Host, model: &mut LanguageModel) -> Result<CompletionChunk> {
        let mask = self.compute_mask.as_mut().map(|compute_mask| compute_mask(self.previous_token)).transpose()?;
        let mut chunk = block_on(model.generate_chunk(host, &mut self.generation, mask.as_deref()))?;
        self.previous_token = chunk.token_id;
        let Some(parser) = &mut self.parser else { return Ok(chunk) };
        ParsedOutput { text: chunk.text, reasoning: chunk.reasoning, .. } =
            parser.parse_chunk(&chunk.text, chunk.completion.is_some());
        if let Some(completion) = &mut chunk.completion {
            ParsedOutput {
                text: completion.text,
                reasoning: completion.reasoning,
                tool_calls: completion.tool_calls,
            } = parser.output().clone();
            if completion.finish_reason == FinishReason::Stop && !completion.tool_calls.is_empty() {
                completion.finish_reason = FinishReason::ToolCalls;
            }
        }
        Ok(chunk)
    }
}
