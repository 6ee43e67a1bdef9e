//! The handle of a language model, which runs one [`Operation`] at a time.
#![allow(clippy::await_holding_refcell_ref, reason = "the borrow is what excludes a second operation")]

use std::cell::{RefCell, RefMut};
use std::rc::Rc;

use js_sys::{Float32Array, Uint32Array};
use wasm_bindgen::prelude::*;

use super::backend::BackendHandle;
use super::host::{HostImports, JsHost};
use super::operation::Operation;
use crate::Result;
use crate::bindings::{from_js, to_js};
use crate::cpu::evaluate_constant;
use crate::llm::{EncoderText, Generation, LanguageModel, MAX_METADATA_ARRAY_LENGTH, ModelTask, TokenPieces};
use crate::onnx::OnnxGraphSource;

/// The state that an operation shares with its [`LanguageModelHandle`].
struct SharedModel {
    host: JsHost,
    model: RefCell<Option<LanguageModel>>,
    generation: RefCell<Option<Generation>>,
}

impl SharedModel {
    fn borrow_model(&self) -> RefMut<'_, LanguageModel> {
        RefMut::map(self.model.borrow_mut(), |model| model.as_mut().expect("the model has loaded"))
    }
}

/// Returns a function that appends its argument to `target`.
fn create_row_writer(target: Float32Array) -> impl FnMut(&[f32]) {
    let mut offset = 0;
    move |rows| {
        let end = offset + rows.len() as u32;
        target.subarray(std::mem::replace(&mut offset, end), end).copy_from(rows);
    }
}

/// See [`MAX_METADATA_ARRAY_LENGTH`].
#[wasm_bindgen(js_name = getMaxMetadataArrayLength)]
pub fn get_max_metadata_array_length() -> usize {
    MAX_METADATA_ARRAY_LENGTH
}

/// See [`LanguageModel`].
#[wasm_bindgen]
pub struct LanguageModelHandle {
    shared: Rc<SharedModel>,
    operation: Operation,
}

#[wasm_bindgen]
impl LanguageModelHandle {
    #[wasm_bindgen(constructor)]
    pub fn new(host: HostImports) -> LanguageModelHandle {
        let shared = SharedModel { host: JsHost::new(host), model: None.into(), generation: None.into() };
        LanguageModelHandle { shared: Rc::new(shared), operation: Operation::default() }
    }

    /// Starts [`LanguageModel::load`], or [`LanguageModel::import`] if there is an `onnx_header`. The result is a
    /// `LanguageModelInfo`. Without `pieces`, it starts [`LanguageModel::check_header`], and `None` is `null`.
    #[wasm_bindgen(js_name = startLoad)]
    pub fn start_load(
        &mut self,
        #[wasm_bindgen(unchecked_param_type = "ModelFile")] file: JsValue,
        pieces: Option<Vec<u8>>,
        #[wasm_bindgen(unchecked_param_type = "LoadOptions")] options: JsValue,
        backend: BackendHandle,
        onnx_header: Option<Vec<u8>>,
        #[wasm_bindgen(unchecked_param_type = "Partial<ImportOptions> | undefined")] import_options: JsValue,
    ) -> Result<()> {
        let mut source = match onnx_header {
            Some(header) => {
                let import_options = from_js("the options", import_options)?;
                Some(Box::new(OnnxGraphSource::new(header, import_options, evaluate_constant)))
            }
            None => None,
        };
        let file = from_js("the header", file)?;
        let pieces = pieces.as_deref().map(TokenPieces::from_bytes).transpose()?;
        let options = from_js("the options", options)?;
        let shared = self.shared.clone();
        self.operation = Operation::new(async move {
            let Some(pieces) = pieces else {
                let source = source.as_deref_mut().map(|source| source as _);
                let length = LanguageModel::check_header(&*backend.0, evaluate_constant, source, &file, options)?;
                return Ok(length.map_or(JsValue::NULL, JsValue::from));
            };
            let host = &shared.host;
            let model = match source {
                Some(source) => {
                    LanguageModel::import(host, backend.0, evaluate_constant, source, file, pieces, options).await?
                }
                None => LanguageModel::load(host, &*backend.0, evaluate_constant, file, pieces, options).await?,
            };
            let info = to_js(model.info());
            shared.model.replace(Some(model));
            Ok(info)
        });
        Ok(())
    }

    /// See [`LanguageModel::start_generation`]. It replaces the previous generation.
    #[wasm_bindgen(js_name = setRequest)]
    pub fn set_request(
        &self,
        prompt: Vec<u32>,
        #[wasm_bindgen(unchecked_param_type = "GenerateOptions")] options: JsValue,
    ) -> Result<()> {
        let options = from_js("the request", options)?;
        let generation =
            self.shared.borrow_model().start_generation(prompt, options, js_sys::Math::random().to_bits())?;
        self.shared.generation.replace(Some(generation));
        Ok(())
    }

    /// Starts [`LanguageModel::generate_chunk`], whose result is a `CompletionChunk`.
    #[wasm_bindgen(js_name = startChunk)]
    pub fn start_chunk(&mut self, mask: Option<Vec<u32>>) {
        let shared = self.shared.clone();
        self.operation = Operation::new(async move {
            let mut generation = shared.generation.borrow_mut();
            let generation = generation.as_mut().expect("a request is set");
            Ok(to_js(&shared.borrow_model().generate_chunk(&shared.host, generation, mask.as_deref()).await?))
        });
    }

    /// Starts [`LanguageModel::compute_logits`]. `target` has one row for each token from `first_position` on.
    #[wasm_bindgen(js_name = startLogits)]
    pub fn start_logits(
        &mut self,
        tokens: Vec<u32>,
        first_position: usize,
        chunk_size: Option<usize>,
        target: Float32Array,
    ) {
        let shared = self.shared.clone();
        self.operation = Operation::new(async move {
            let mut copy_rows = create_row_writer(target);
            shared
                .borrow_model()
                .compute_logits(&shared.host, &tokens, first_position, chunk_size, &mut copy_rows)
                .await?;
            Ok(JsValue::NULL)
        });
    }

    /// Starts [`LanguageModel::encode`] on results of the tokenizer's `encodeForEncoder`. `target` has a row for each.
    #[wasm_bindgen(js_name = startEncode)]
    pub fn start_encode(&mut self, is_ranking: bool, texts: Vec<Uint32Array>, normalize: bool, target: Float32Array) {
        let shared = self.shared.clone();
        self.operation = Operation::new(async move {
            let task = if is_ranking { ModelTask::Rerank } else { ModelTask::Embed };
            let parse_text = |words: &Uint32Array| {
                let mut token_ids = words.to_vec();
                EncoderText { first_segment_length: token_ids.remove(0) as usize, token_ids }
            };
            let texts: Vec<_> = texts.iter().map(parse_text).collect();
            shared.borrow_model().encode(&shared.host, task, &texts, normalize, &mut create_row_writer(target)).await?;
            Ok(JsValue::NULL)
        });
    }

    /// See [`LanguageModel::validate_tokens`].
    #[wasm_bindgen(js_name = validateTokens)]
    pub fn validate_tokens(&self, tokens: &[u32]) -> Result<()> {
        self.shared.borrow_model().validate_tokens(tokens)
    }

    /// Sets whether the next operation must periodically yield to the event loop.
    #[wasm_bindgen(js_name = setInteractive)]
    pub fn set_interactive(&self, is_interactive: bool) {
        self.shared.host.start_operation(is_interactive);
    }

    /// See [`Operation::poll`].
    #[wasm_bindgen(unchecked_return_type = "unknown")]
    pub fn poll(&mut self) -> Result<JsValue> {
        self.operation.poll()
    }

    /// Drops the operation, whether or not it has completed. See [`LanguageModel::release_memory`].
    #[wasm_bindgen(js_name = endOperation)]
    pub fn end_operation(&mut self, has_device_failed: bool) {
        self.operation = Operation::default();
        if has_device_failed && let Some(model) = &mut *self.shared.model.borrow_mut() {
            model.release_memory();
        }
    }
}
