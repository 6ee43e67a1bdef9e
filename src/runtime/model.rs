//! A compiled model: selects the specialization that serves some inputs, and runs it.

use std::rc::Rc;

use super::execute::{Input, RunInputs};
use super::executor::{Backend, Device, SessionId};
use super::host::{Host, HostTensor};
use super::inspect::{Explanation, Inspection, StepReport};
use super::plan_cache::{PlanCache, SpecializationId};
use super::session::Session;
use super::source::{DecoderSignature, GraphSource, SpecializationKey};
use super::specialization::{CompileOptions, Specialization};
use crate::tensor::DType;
use crate::{ErrorCode, Result, ensure, error};

/// The options of a run or of a session's step.
#[derive(Clone, Copy, Debug, Default)]
pub struct RunOptions {
    /// The device of the outputs.
    pub output_device: Device,
    /// Whether a decoder computes the logits of the last position alone.
    pub last_position_only: bool,
}

/// Returns the caller's value for the input with a given index, unless the caller omits it.
type GetProvided<'a, 'input, T> = &'a dyn Fn(usize) -> Option<Input<'input, T>>;

/// One run of a model.
struct Request<'a, 'input, 'backend, T> {
    get_provided: GetProvided<'a, 'input, T>,
    options: RunOptions,
    session: Option<&'a mut Session<T>>,
    inspection: Option<&'a mut Inspection<'backend>>,
    outputs: &'a mut Vec<Option<T>>,
}

/// The graphs of one [`GraphSource`], compiled for one [`Backend`] as runs need them.
pub struct Model<S> {
    source: S,
    backend: Box<dyn Backend>,
    options: CompileOptions,
    input_types: Vec<(String, DType)>,
    decoder: Option<Rc<DecoderSignature>>,
    plans: PlanCache,
    /// The key of the run in progress. It is a field so that its memory is reused.
    key: SpecializationKey,
    explanation: Rc<Explanation>,
    last_session_id: SessionId,
}

impl<S: GraphSource> Model<S> {
    /// Compiles the first graph of `source` and loads its weights.
    pub async fn load(
        host: &impl Host,
        mut source: S,
        backend: Box<dyn Backend>,
        options: CompileOptions,
    ) -> Result<Self> {
        let key = SpecializationKey::default();
        let first = source.build_graph(&key)?;
        let ports = &first.graph.inputs[..first.count_model_inputs()];
        let input_types = ports.iter().map(|port| (port.name.clone(), first.graph.nodes[port.node].ty.dtype)).collect();
        let decoder = first.decoder.clone().map(Rc::new);
        let specialization = Specialization::compile(host, &*backend, first, options).await?;
        let explanation = specialization.explanation.clone();
        let mut plans = PlanCache::default();
        plans.insert(key.clone(), specialization);
        Ok(Model { source, backend, options, input_types, decoder, plans, key, explanation, last_session_id: 0 })
    }

    /// The source of the graphs.
    pub fn source(&self) -> &S {
        &self.source
    }

    /// The steps of the latest run, or before any run those of the first graph.
    pub fn explanation(&self) -> &Rc<Explanation> {
        &self.explanation
    }

    /// Returns the index of the input `name`, after checking that it takes the dtype named `dtype`.
    pub fn find_input(&self, name: &str, dtype: &str) -> Result<usize> {
        let index = self.input_types.iter().position(|(other, _)| other == name);
        let index = index.ok_or_else(|| {
            error!(InvalidArgument, "there is no input {name:?}; the inputs are {:?}", self.list_input_names())
        })?;
        let expected = self.input_types[index].1;
        ensure!(expected.name() == dtype, DtypeMismatch, "input {name:?} must be {expected} but is {dtype}");
        Ok(index)
    }

    /// The name and the dtype of each input.
    pub fn input_types(&self) -> &[(String, DType)] {
        &self.input_types
    }

    /// Runs the model, as a step of `session` if there is one. It replaces the contents of `outputs` with the model's
    /// outputs, in which those that the session keeps are `None`. A step that fails or is dropped adds no tokens.
    pub async fn run<'input, H: Host<Tensor: 'input>>(
        &mut self,
        host: &H,
        get_provided: GetProvided<'_, 'input, H::Tensor>,
        mut session: Option<&mut Session<H::Tensor>>,
        options: RunOptions,
        outputs: &mut Vec<Option<H::Tensor>>,
    ) -> Result<()> {
        ensure!(
            !options.last_position_only || self.decoder.as_ref().is_some_and(|decoder| decoder.logits.is_some()),
            InvalidArgument,
            "cannot select the last position: expected a decoder with an output named \"logits\""
        );
        if let Some(session) = &mut session {
            session.prepare_step(host, &mut self.plans, get_provided, &self.input_types).await?;
        }
        self.serve(host, Request { get_provided, options, session, inspection: None, outputs }).await
    }

    /// Runs the model and reports each step: its time, or with `other_backend` the difference between the two devices.
    pub async fn inspect<'input, H: Host<Tensor: 'input>>(
        &mut self,
        host: &H,
        get_provided: GetProvided<'_, 'input, H::Tensor>,
        other_backend: Option<&dyn Backend>,
    ) -> Result<Vec<StepReport>> {
        let mut inspection = Inspection { other_backend, reports: Vec::new() };
        let options = RunOptions::default();
        let outputs = &mut Vec::new();
        self.serve(host, Request { get_provided, options, session: None, inspection: Some(&mut inspection), outputs })
            .await?;
        Ok(inspection.reports)
    }

    /// Starts to decode a sequence. Pass the session to [`Self::release_session`] to free its cache.
    pub fn create_session<T: HostTensor>(&mut self) -> Result<Session<T>> {
        let signature = self.decoder.clone().ok_or_else(|| {
            error!(InvalidArgument, "a session needs a model with past_… inputs and present… outputs")
        })?;
        self.last_session_id = self.last_session_id.checked_add(1).unwrap_or(1);
        Ok(Session::new(self.last_session_id, signature, &self.input_types))
    }

    /// Frees the cache of `session`.
    pub fn release_session<T>(&mut self, session: Session<T>) {
        self.plans.release_session(session.id, |_| false);
    }

    /// Frees all working memory. Call it after the device reports an error, which may have invalidated buffers.
    pub fn release_working_memory(&mut self) {
        self.plans.specializations().for_each(Specialization::release_working_memory);
    }

    fn list_input_names(&self) -> Vec<&str> {
        self.input_types.iter().map(|(name, _)| name.as_str()).collect()
    }

    async fn serve<H: Host>(&mut self, host: &H, mut request: Request<'_, '_, '_, H::Tensor>) -> Result<()> {
        let session = request.session.as_deref();
        let is_missing = |&index: &usize| {
            (request.get_provided)(index).is_none()
                && session
                    .is_none_or(|session| !session.cache.contains(index) && session.get_default_input(index).is_none())
        };
        if let Some(index) = (0..self.input_types.len()).find(is_missing) {
            let name = &self.input_types[index].0;
            return Err(error!(
                MissingInput,
                "input {name:?} is missing; the inputs are {:?}",
                self.list_input_names()
            ));
        }
        self.key.restart(false);
        loop {
            match self.run_next_graph(host, &mut request).await {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                // This run needs graphs that were built without speculation.
                Err(error) if error.code == ErrorCode::SpeculationFailed && !self.key.exact_zeros => {
                    request.inspection.iter_mut().for_each(|inspection| inspection.reports.clear());
                    self.key.restart(true);
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Runs the specialization for the current key. A probe extends the key; any other completes `request`, and then
    /// the result is true.
    async fn run_next_graph<H: Host>(
        &mut self,
        host: &H,
        request: &mut Request<'_, '_, '_, H::Tensor>,
    ) -> Result<bool> {
        let id = match self.plans.find(&self.key) {
            Some(id) => id,
            None => Box::pin(self.compile_specialization(host)).await?,
        };
        if let Some(session) = &mut request.session {
            session.cache.prepare_run(host, &mut self.plans, id).await?;
        }
        let Request { get_provided, options, session, inspection, outputs } = request;
        let current_session = session.as_deref();
        let get_input = |index: usize| {
            let cached = current_session.and_then(|session| session.cache.get_input(index));
            let input = cached.or_else(|| get_provided(index)).or_else(|| current_session?.get_default_input(index));
            input.expect("no input is missing")
        };
        let inputs = RunInputs {
            get_input: &get_input,
            session: current_session.map_or(0, |session| session.id),
            last_position_only: options.last_position_only,
            position: 0,
            logit_rows: 0,
            state_slots: [0; 2],
        };
        let specialization = self.plans.get(id);
        let is_probe = specialization.is_probe;
        if !is_probe {
            self.explanation = specialization.explanation.clone();
        }
        let get_output_device =
            |index: usize| match current_session.and_then(|session| session.cache.takes_output(index)) {
                _ if is_probe => Some(Device::Cpu),
                Some(takes_output) => takes_output.then(|| self.backend.device()),
                None => Some(options.output_device),
            };
        let inspection = inspection.as_deref_mut().filter(|_| !is_probe);
        specialization.run(host, &*self.backend, &inputs, inspection, &get_output_device, outputs).await?;

        if is_probe {
            let result = outputs.pop().flatten().expect("a probe has one output");
            host.read_tensor(&result, self.key.push_result(result.count_bytes() as usize)).await?;
        } else if let Some(session) = session {
            session.cache.commit_run(&mut self.plans, id, outputs);
            session.commit_step();
        }
        Ok(!is_probe)
    }

    async fn compile_specialization(&mut self, host: &impl Host) -> Result<SpecializationId> {
        let source = self.source.build_graph(&self.key)?;
        let specialization = Specialization::compile(host, &*self.backend, source, self.options).await?;
        Ok(self.plans.insert(self.key.clone(), specialization))
    }
}
