//! An ONNX model in local files, on the CPU.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::file::LocalFile;
use super::model_files::ModelFiles;
use super::tensor::Tensor;
use crate::cpu::{CpuBackend, evaluate_constant};
use crate::onnx::ops::add_entropy;
use crate::onnx::{Document, ImportOptions, ModelHeaderParser, ModelInfo, OnnxGraphSource};
use crate::runtime::{self, BlockingHost, Input, OwnedTensor, RunOptions, block_on};
use crate::{Result, ensure};

/// The state that a [`Model`] shares with its sessions.
struct SharedModel {
    path: PathBuf,
    host: BlockingHost<ModelFiles>,
    model: runtime::Model<OnnxGraphSource>,
}

impl SharedModel {
    fn run(
        &mut self,
        inputs: &[(&str, &Tensor)],
        session: Option<&mut runtime::Session<Rc<OwnedTensor>>>,
        options: RunOptions,
    ) -> Result<HashMap<String, Tensor>> {
        let SharedModel { path, host, model } = self;
        let run = || {
            let mut provided = vec![None; model.input_types().len()];
            for &(name, tensor) in inputs {
                let previous = provided[model.find_input(name, tensor.dtype().name())?].replace(tensor);
                ensure!(previous.is_none(), InvalidArgument, "input {name:?} is provided twice");
            }
            let get_provided =
                |index: usize| provided[index].map(|tensor| Input::Bytes(tensor.shape(), tensor.bytes()));
            let mut outputs = Vec::new();
            block_on(model.run(host, &get_provided, session, options, &mut outputs))?;
            let names = model.source().signature().into_iter().flat_map(|signature| &signature.outputs);
            let named_outputs = names.zip(outputs).filter_map(|(output, tensor)| {
                let OwnedTensor { dtype, shape, bytes } = Rc::unwrap_or_clone(tensor?);
                Some(Tensor::from_bytes(dtype, &shape, bytes).map(|tensor| (output.name.clone(), tensor)))
            });
            named_outputs.collect::<Result<_>>()
        };
        run().map_err(|error| error.with_context(path.display()))
    }
}

/// A compiled model with its weights loaded, which runs on the caller's thread.
pub struct Model {
    info: ModelInfo,
    shared: Rc<RefCell<SharedModel>>,
}

impl Model {
    /// Compiles an `.onnx` file, whose external data is in its directory or below it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, ImportOptions::default())
    }

    /// [`Self::open`], with shapes, layouts, limits or a weight budget. Running a custom operator is `Unsupported`.
    pub fn open_with(path: impl AsRef<Path>, options: ImportOptions) -> Result<Self> {
        let path = path.as_ref();
        let open = || -> Result<Self> {
            let mut file = LocalFile::open(path)?;
            let header = file.parse(ModelHeaderParser::new(&options.limits))?;
            let info = Document::decode(&header)?.info();
            let host = BlockingHost::new(ModelFiles::new(path, [(String::new(), file)]), None);
            add_entropy(RandomState::new().hash_one(()));
            let source = OnnxGraphSource::new(header, options, evaluate_constant);
            let compile_options = source.get_compile_options();
            let model =
                block_on(runtime::Model::load(&host, source, Box::new(CpuBackend::default()), compile_options))?;
            Ok(Self { info, shared: Rc::new(RefCell::new(SharedModel { path: path.into(), host, model })) })
        };
        open().map_err(|error| error.with_context(path.display()))
    }

    /// The inputs, outputs, opsets and metadata that the file declares.
    pub fn info(&self) -> &ModelInfo {
        &self.info
    }

    /// Takes each input with its name, and returns the outputs by name.
    pub fn run(&mut self, inputs: &[(&str, &Tensor)]) -> Result<HashMap<String, Tensor>> {
        self.shared.borrow_mut().run(inputs, None, RunOptions::default())
    }

    /// Starts to decode a sequence with a model that has a KV cache. Any number of sessions can share the weights.
    pub fn create_session(&self) -> Result<Session> {
        let SharedModel { path, model, .. } = &mut *self.shared.borrow_mut();
        let state = model.create_session().map_err(|error| error.with_context(path.display()))?;
        Ok(Session { state: Some(state), shared: self.shared.clone() })
    }
}

/// Decodes one sequence or batch a step at a time. It owns the KV cache, and supplies `attention_mask`, `position_ids`,
/// `cache_position` and `use_cache_branch` unless the caller does.
pub struct Session {
    /// `None` only while the session is being dropped.
    state: Option<runtime::Session<Rc<OwnedTensor>>>,
    shared: Rc<RefCell<SharedModel>>,
}

impl Session {
    /// Feeds the new tokens, and returns the outputs other than the cache. A step that fails adds no tokens.
    pub fn step(&mut self, inputs: &[(&str, &Tensor)]) -> Result<HashMap<String, Tensor>> {
        self.step_with(inputs, RunOptions::default())
    }

    /// [`Self::step`], with [`RunOptions::last_position_only`] available. Outputs are always in host memory.
    pub fn step_with(&mut self, inputs: &[(&str, &Tensor)], options: RunOptions) -> Result<HashMap<String, Tensor>> {
        self.shared.borrow_mut().run(inputs, self.state.as_mut(), options)
    }

    /// The number of tokens that the cache holds.
    pub fn token_count(&self) -> usize {
        self.state.as_ref().map_or(0, runtime::Session::token_count)
    }

    /// Discards all but the first `length` tokens, so that the next step continues from there.
    pub fn truncate(&mut self, length: usize) -> Result<()> {
        let result = self.state.as_mut().map_or(Ok(()), |state| state.truncate(length));
        result.map_err(|error| error.with_context(self.shared.borrow().path.display()))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some(state) = self.state.take() {
            self.shared.borrow_mut().model.release_session(state);
        }
    }
}
