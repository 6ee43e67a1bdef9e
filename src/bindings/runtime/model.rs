//! Handles of a compiled model, which runs one [`Operation`] at a time, and of its sessions.
#![allow(clippy::await_holding_refcell_ref, reason = "the borrow is what excludes a second operation")]

use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;

use wasm_bindgen::prelude::*;

use super::backend::BackendHandle;
use super::document::HostImportOptions;
use super::host::{HostImports, JsHost, JsTensor, TensorImports};
use super::operation::Operation;
use crate::Result;
use crate::bindings::to_js;
use crate::cpu::evaluate_constant;
use crate::onnx::OnnxGraphSource;
use crate::onnx::ops::add_entropy;
use crate::runtime::{Device, Explanation, GraphSource, Input, Model, RunOptions, Session};

type SessionCell = Rc<RefCell<Session<JsTensor>>>;

/// The state that an operation shares with its [`ModelHandle`].
struct SharedModel {
    host: JsHost,
    model: RefCell<Option<Model<Box<dyn GraphSource>>>>,
    /// The inputs of the next operation, by input index.
    inputs: RefCell<Vec<Option<JsTensor>>>,
}

impl SharedModel {
    fn borrow_model(&self) -> std::cell::RefMut<'_, Model<Box<dyn GraphSource>>> {
        std::cell::RefMut::map(self.model.borrow_mut(), |model| model.as_mut().expect("the model has loaded"))
    }
}

/// See [`Model`].
#[wasm_bindgen]
pub struct ModelHandle {
    shared: Rc<SharedModel>,
    operation: Operation,
    /// A copy of [`Model::explanation`] that is readable during an operation.
    explanation: Rc<Explanation>,
}

#[wasm_bindgen]
impl ModelHandle {
    #[wasm_bindgen(constructor)]
    pub fn new(host: HostImports) -> ModelHandle {
        let shared = SharedModel { host: JsHost::new(host), model: None.into(), inputs: Vec::new().into() };
        ModelHandle { shared: Rc::new(shared), operation: Operation::default(), explanation: Rc::default() }
    }

    /// Starts [`Model::load`], whose result is a `ModelSignature`.
    #[wasm_bindgen(js_name = startLoad)]
    pub fn start_load(&mut self, header: Vec<u8>, options: HostImportOptions, backend: BackendHandle) -> Result<()> {
        add_entropy(js_sys::Math::random().to_bits());
        let source = OnnxGraphSource::new(header, options.read()?, evaluate_constant);
        let shared = self.shared.clone();
        self.operation = Operation::new(async move {
            let options = source.get_compile_options();
            let source: Box<dyn GraphSource> = Box::new(source);
            let model = Model::load(&shared.host, source, backend.0, options).await?;
            shared.inputs.borrow_mut().resize_with(model.input_types().len(), || None);
            let source: &dyn Any = &**model.source();
            let signature = to_js(&source.downcast_ref().and_then(OnnxGraphSource::signature));
            shared.model.replace(Some(model));
            Ok(signature)
        });
        Ok(())
    }

    /// See [`Model::find_input`].
    #[wasm_bindgen(js_name = findInput)]
    pub fn find_input(&self, name: &str, dtype: &str) -> Result<usize> {
        self.shared.borrow_model().find_input(name, dtype)
    }

    /// Provides an input of the next operation. `tensor` has the dtype that the input takes.
    #[wasm_bindgen(js_name = setInput)]
    pub fn set_input(
        &self,
        index: usize,
        tensor: TensorImports,
        #[wasm_bindgen(unchecked_param_type = "readonly number[]")] shape: &[f64],
    ) {
        let dtype = self.shared.borrow_model().input_types()[index].1;
        let shape = shape.iter().map(|&size| size as usize).collect();
        self.shared.inputs.borrow_mut()[index] = Some(JsTensor { handle: tensor, dtype, shape });
    }

    /// Starts [`Model::run`], which passes its outputs to the host's `setOutput`.
    #[wasm_bindgen(js_name = startRun)]
    pub fn start_run(&mut self, outputs_on_gpu: bool) {
        self.start_run_in(None, outputs_on_gpu, false);
    }

    /// [`Self::start_run`], as a step of `session`.
    #[wasm_bindgen(js_name = startStep)]
    pub fn start_step(&mut self, session: &SessionHandle, outputs_on_gpu: bool, last_position_only: bool) {
        self.start_run_in(Some(session.0.clone()), outputs_on_gpu, last_position_only);
    }

    /// Starts [`Model::inspect`], whose result is its reports.
    #[wasm_bindgen(js_name = startInspection)]
    pub fn start_inspection(&mut self, other_backend: Option<BackendHandle>) {
        let shared = self.shared.clone();
        self.operation = Operation::new(async move {
            let inputs = shared.inputs.borrow();
            let get_provided = |index: usize| inputs[index].as_ref().map(Input::Tensor);
            let other_backend = other_backend.as_ref().map(|backend| &*backend.0);
            Ok(to_js(&shared.borrow_model().inspect(&shared.host, &get_provided, other_backend).await?))
        });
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

    /// Drops the operation, whether or not it has completed, and its inputs. See [`Model::release_working_memory`] for
    /// `has_device_failed`.
    #[wasm_bindgen(js_name = endOperation)]
    pub fn end_operation(&mut self, has_device_failed: bool) {
        self.operation = Operation::default();
        self.shared.inputs.borrow_mut().fill_with(|| None);
        if let Some(model) = &mut *self.shared.model.borrow_mut() {
            self.explanation = model.explanation().clone();
            if has_device_failed {
                model.release_working_memory();
            }
        }
    }

    /// See [`Explanation::list_steps`].
    #[wasm_bindgen(js_name = listSteps, unchecked_return_type = "unknown")]
    pub fn list_steps(&self) -> JsValue {
        to_js(&self.explanation.list_steps())
    }

    /// See [`Model::create_session`].
    #[wasm_bindgen(js_name = createSession)]
    pub fn create_session(&self) -> Result<SessionHandle> {
        Ok(SessionHandle(Rc::new(self.shared.borrow_model().create_session()?.into())))
    }

    /// See [`Model::release_session`].
    #[wasm_bindgen(js_name = releaseSession)]
    pub fn release_session(&self, session: SessionHandle) {
        let session = Rc::into_inner(session.0).expect("no operation is in progress");
        self.shared.borrow_model().release_session(session.into_inner());
    }
}

impl ModelHandle {
    fn start_run_in(&mut self, session: Option<SessionCell>, outputs_on_gpu: bool, last_position_only: bool) {
        let options =
            RunOptions { output_device: if outputs_on_gpu { Device::Gpu } else { Device::Cpu }, last_position_only };
        let shared = self.shared.clone();
        self.operation = Operation::new(async move {
            let inputs = shared.inputs.borrow();
            let get_provided = |index: usize| inputs[index].as_ref().map(Input::Tensor);
            let mut session = session.as_ref().map(|session| session.borrow_mut());
            let mut outputs = Vec::new();
            shared
                .borrow_model()
                .run(&shared.host, &get_provided, session.as_deref_mut(), options, &mut outputs)
                .await?;
            for (index, tensor) in outputs.iter().enumerate() {
                tensor.as_ref().inspect(|tensor| shared.host.imports.set_output(index, &tensor.handle));
            }
            Ok(JsValue::NULL)
        });
    }
}

/// See [`Session`]. Its methods must not be called during one of its own steps.
#[wasm_bindgen]
pub struct SessionHandle(SessionCell);

#[wasm_bindgen]
impl SessionHandle {
    /// See [`Session::token_count`].
    #[wasm_bindgen(js_name = getTokenCount)]
    pub fn get_token_count(&self) -> usize {
        self.0.borrow().token_count()
    }

    /// See [`Session::truncate`].
    pub fn truncate(&self, length: usize) -> Result<()> {
        self.0.borrow_mut().truncate(length)
    }
}
