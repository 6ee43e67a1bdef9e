//! The values that a session carries from step to step, and where each is stored.

use super::execute::Input;
use super::executor::{Device, Location, SessionId};
use super::host::{Host, HostTensor};
use super::plan_cache::{PlanCache, SpecializationId};
use super::source::{CacheInput, CacheKind};
use crate::graph::plan::StateBinding;
use crate::tensor::{AlignedBytes, DType};
use crate::{Result, ensure, error};

/// One cached input. Its value is in a host tensor, in the state of an executor, or in both.
struct Slot<T> {
    spec: CacheInput,
    dtype: DType,
    /// `None` until the slot has a value. After a truncation, the storage holds more tokens than this.
    shape: Option<Vec<usize>>,
    tensor: Option<T>,
    /// The specialization whose state holds the value.
    state_owner: Option<(SpecializationId, StateBinding)>,
    /// The value before the caller replaced it, until the step that did so succeeds.
    backup: Option<T>,
    /// Whether the value is the initial zeros.
    is_initial: bool,
    /// How the specialization that runs next keeps the input.
    next_state: Option<StateBinding>,
    /// Whether that specialization needs only the shape.
    is_resident: bool,
}

impl<T: HostTensor> Slot<T> {
    fn shape(&self) -> &[usize] {
        self.shape.as_deref().unwrap_or_default()
    }

    fn token_count(&self) -> usize {
        self.spec.sequence_axis.and_then(|axis| self.shape().get(axis).copied()).unwrap_or(0)
    }

    fn set_tensor(&mut self, tensor: T) {
        self.shape = Some(tensor.shape().to_vec());
        self.tensor = Some(tensor);
        self.state_owner = None;
        self.is_initial = false;
    }

    fn clear(&mut self) {
        self.shape = None;
        self.tensor = None;
        self.state_owner = None;
    }

    /// Whether the next run's output replaces the value, as opposed to appending to it in place or leaving it.
    fn is_replaced(&self) -> bool {
        let is_appended = self.next_state.is_some_and(|state| state.output.is_some());
        let is_placeholder = self.is_initial || self.shape().contains(&0);
        self.spec.output.is_some() && !is_appended && (self.spec.kind != CacheKind::Cross || is_placeholder)
    }

    /// Makes `tensor` hold exactly the value.
    fn materialize<H: Host<Tensor = T>>(&mut self, host: &H, plans: &mut PlanCache, session: SessionId) -> Result<()> {
        let shape = self.shape();
        if self.tensor.as_ref().is_some_and(|tensor| tensor.shape() == shape) {
            return Ok(());
        }
        let mut order: Vec<usize> = (0..shape.len()).collect();
        let view = match (&self.tensor, self.state_owner) {
            (Some(tensor), _) => host.view_tensor(tensor, &order, shape)?,
            (None, Some((id, StateBinding { buffer: Some(buffer), output, axis, .. }))) => {
                let mut stored_shape = shape.to_vec();
                if output.is_some() {
                    stored_shape[..=axis].rotate_right(1);
                    order[..=axis].rotate_left(1);
                }
                let executor = &mut plans
                    .get(id)
                    .stateful_plan()
                    .expect("the owner of a state buffer has a stateful plan")
                    .executor;
                let device = executor.device();
                let byte_count = shape.iter().product::<usize>() * (self.dtype.bits() / 8);
                let data = executor.locate_state(session, buffer, byte_count);
                host.view_tensor(&host.create_tensor(self.dtype, &stored_shape, data, device)?, &order, shape)?
            }
            _ => return Err(error!(Internal, "cached input {} has no value", self.spec.input)),
        };
        self.tensor = Some(view);
        Ok(())
    }
}

/// The past keys and values of one sequence or batch, and any other state that its model carries.
pub(super) struct KvCache<T> {
    session: SessionId,
    slots: Vec<Slot<T>>,
    /// For each input of the model, the index of its slot.
    slot_by_input: Vec<Option<usize>>,
}

impl<T: HostTensor> KvCache<T> {
    pub fn new(session: SessionId, specs: &[CacheInput], input_types: &[(String, DType)]) -> Self {
        let mut slot_by_input = vec![None; input_types.len()];
        let mut slots = Vec::new();
        for spec in specs {
            slot_by_input[spec.input] = Some(slots.len());
            slots.push(Slot {
                spec: spec.clone(),
                dtype: input_types[spec.input].1,
                shape: None,
                tensor: None,
                state_owner: None,
                backup: None,
                is_initial: false,
                next_state: None,
                is_resident: false,
            });
        }
        KvCache { session, slots, slot_by_input }
    }

    pub fn contains(&self, input: usize) -> bool {
        self.slot_by_input[input].is_some()
    }

    /// The number of cached tokens, if the model has a growing cache.
    pub fn token_count(&self) -> Option<usize> {
        self.slots.iter().find(|slot| slot.spec.kind == CacheKind::Growing).map(Slot::token_count)
    }

    /// Replaces the value of a cached input. If the model computed that value, [`Self::roll_back`] can restore it.
    pub fn set_input<H: Host<Tensor = T>>(
        &mut self,
        host: &H,
        plans: &mut PlanCache,
        input: usize,
        tensor: T,
    ) -> Result<()> {
        let slot = &mut self.slots[self.slot_by_input[input].expect("the input is cached")];
        if slot.shape.is_some() && slot.spec.output.is_some() {
            slot.materialize(host, plans, self.session)?;
            slot.backup = slot.tensor.take();
        }
        slot.set_tensor(tensor);
        Ok(())
    }

    /// Restores the values that [`Self::set_input`] replaced in a step that did not succeed.
    pub fn roll_back(&mut self) {
        for slot in &mut self.slots {
            if let Some(backup) = slot.backup.take() {
                slot.set_tensor(backup);
            }
        }
    }

    /// Discards every value that the model computes. Those that only the caller supplies remain.
    pub fn clear_computed(&mut self) {
        self.slots.iter_mut().filter(|slot| slot.spec.output.is_some()).for_each(Slot::clear);
    }

    /// Fills each slot that has no value with zeros for `batch_size` sequences.
    pub fn initialize<H: Host<Tensor = T>>(
        &mut self,
        host: &H,
        batch_size: usize,
        input_types: &[(String, DType)],
    ) -> Result<()> {
        for slot in self.slots.iter_mut().filter(|slot| slot.shape.is_none()) {
            let name = &input_types[slot.spec.input].0;
            let dimensions = slot.spec.initial_shape.as_ref().ok_or_else(|| {
                error!(
                    MissingInput,
                    "the first step must provide input {name:?}, which the model does not fully describe"
                )
            })?;
            let shape: Vec<usize> = dimensions.iter().map(|size| size.unwrap_or(batch_size)).collect();
            let element_count = shape.iter().fold(1, |count: u64, &size| count.saturating_mul(size as u64));
            let zeros = AlignedBytes::zeroed(slot.dtype.packed_bytes(element_count).unwrap_or(u64::MAX))?;
            slot.set_tensor(host.create_tensor(slot.dtype, &shape, Location::Host(&zeros), Device::Cpu)?);
            slot.is_initial = true;
        }
        Ok(())
    }

    /// Keeps the first `length` tokens, which requires that the cache holds all `fed_count` tokens. It moves no data.
    pub fn truncate(&mut self, length: usize, fed_count: usize) -> Result<()> {
        let can_rewind = |slot: &Slot<T>| match slot.spec.kind {
            CacheKind::Growing => slot.token_count() == fed_count,
            CacheKind::Cross => true,
            CacheKind::Fixed => false,
        };
        ensure!(
            self.slots.iter().all(can_rewind),
            Unsupported,
            "cannot truncate to {length} tokens: the model has recurrent or sliding-window state, which cannot be \
             rewound. Truncate to 0 and feed the tokens again"
        );
        for slot in self.slots.iter_mut().filter(|slot| slot.spec.kind == CacheKind::Growing) {
            if let (Some(shape), Some(axis)) = (&mut slot.shape, slot.spec.sequence_axis) {
                shape[axis] = length;
            }
        }
        Ok(())
    }

    /// Makes every value available to the specialization `id`, which runs next.
    pub async fn prepare_run<H: Host<Tensor = T>>(
        &mut self,
        host: &H,
        plans: &mut PlanCache,
        id: SpecializationId,
    ) -> Result<()> {
        plans.add_session(id, self.session);
        for slot in &mut self.slots {
            slot.next_state = plans.get(id).find_state(slot.spec.input);
            let is_in_state = slot.state_owner.is_some_and(|(state_owner, _)| state_owner == id);
            slot.is_resident = slot.next_state.is_some_and(|state| state.buffer.is_none() || is_in_state);
            if !slot.is_resident {
                slot.materialize(host, plans, self.session)?;
            }
        }
        host.flush().await
    }

    /// The value of the input with this index in the prepared run, if it is cached.
    pub fn get_input(&self, input: usize) -> Option<Input<'_, T>> {
        let slot = &self.slots[self.slot_by_input[input]?];
        Some(slot.tensor.as_ref().filter(|_| !slot.is_resident).map_or(Input::Resident(slot.shape()), Input::Tensor))
    }

    /// Whether the cache takes a tensor for the output with this index, or `None` if the output is the caller's.
    pub fn takes_output(&self, output: usize) -> Option<bool> {
        self.slots.iter().find(|slot| slot.spec.output == Some(output)).map(Slot::is_replaced)
    }

    /// Advances the cache past the finished run of the specialization `id`, and removes its tensors from `outputs`.
    pub fn commit_run(&mut self, plans: &mut PlanCache, id: SpecializationId, outputs: &mut [Option<T>]) {
        for slot in &mut self.slots {
            slot.backup = None;
            if let Some(tensor) = slot.spec.output.and_then(|output| outputs[output].take()) {
                slot.set_tensor(tensor);
            } else if let Some(state) = slot.next_state.filter(|state| state.buffer.is_some())
                && let Some(loaded) = plans.get(id).stateful_plan()
                && let Some(shape) = &mut slot.shape
            {
                shape[state.axis] = loaded.executor.schedule().get_state_length(&state);
                slot.tensor = None;
                slot.state_owner = Some((id, state));
            }
        }
        let is_state_owner =
            |other| self.slots.iter().any(|slot| slot.state_owner.is_some_and(|(state_owner, _)| state_owner == other));
        plans.release_session(self.session, |other| other == id || is_state_owner(other));
    }
}
