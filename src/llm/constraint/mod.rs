//! Constrained decoding: the masks of the tokens that keep a completion valid for a JSON Schema or a tool call.

mod grammar;
mod matcher;
mod number_limits;
mod pattern;
mod schema;
#[cfg(test)]
mod tests;
mod vocabulary;

pub use matcher::Constraint;
pub use vocabulary::ConstraintVocabulary;
