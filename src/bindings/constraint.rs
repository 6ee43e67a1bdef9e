//! The `constraint` module.

use std::rc::Rc;

use wasm_bindgen::prelude::*;

use super::from_js;
use crate::Result;
use crate::llm::{Constraint, ConstraintSpec, ConstraintVocabulary, TokenPieces};

/// A model's [`ConstraintVocabulary`], and the [`Constraint`] of its current request.
#[wasm_bindgen]
pub struct ConstraintHandle {
    vocabulary: Rc<ConstraintVocabulary>,
    constraint: Option<Constraint>,
}

#[wasm_bindgen]
impl ConstraintHandle {
    /// `pieces` is a serialized [`TokenPieces`].
    #[wasm_bindgen(constructor)]
    pub fn new(pieces: &[u8]) -> Result<ConstraintHandle> {
        let vocabulary = Rc::new(ConstraintVocabulary::new(&TokenPieces::from_bytes(pieces)?)?);
        Ok(ConstraintHandle { vocabulary, constraint: None })
    }

    /// Replaces the constraint. `spec` is a [`ConstraintSpec`], or the JSON text of a schema.
    #[wasm_bindgen(js_name = setConstraint)]
    pub fn set_constraint(
        &mut self,
        #[wasm_bindgen(unchecked_param_type = "object | string")] spec: JsValue,
    ) -> Result<()> {
        let spec = match spec.as_string() {
            Some(schema) => ConstraintSpec::from_json_schema(schema),
            None => from_js("the constraint", spec)?,
        };
        self.constraint = None;
        self.constraint = Some(Constraint::new(self.vocabulary.clone(), spec)?);
        Ok(())
    }

    /// See [`Constraint::compute_next_mask`].
    #[wasm_bindgen(js_name = computeNextMask)]
    pub fn compute_next_mask(&mut self, previous_token: Option<u32>) -> Result<Vec<u32>> {
        self.constraint.as_mut().expect("a constraint is set").compute_next_mask(previous_token).map(Vec::from)
    }
}
