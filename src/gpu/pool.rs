//! The pool of GPU buffers for inputs, temporaries and session state.
//!
//! WebGPU does not allow a dispatch to bind one buffer as both read-only and read-write, so a single arena is not
//! possible. Tensors with disjoint lifetimes share a slot instead. The assignment is fixed when the plan is loaded, and
//! only the slots' sizes depend on the inputs.

use std::ops::Range;

use super::buffer::Buffer;
use super::device::Gpu;
use super::placement::Action;
use super::shader::SCRATCH_BUFFER;
use crate::graph::plan::{BufferId, Plan, Sessions};
use crate::sorting::sort_by_key;
use crate::{Result, ensure};

#[derive(Default)]
struct Slot {
    buffer: Option<Buffer>,
    /// The size of the largest tensor that was reserved in this slot for the current input shapes.
    required_bytes: u64,
    /// The pool's generation when `buffer` was last replaced.
    generation: u64,
    /// The state buffer that has exclusive use of this slot, if any.
    state: Option<BufferId>,
    /// Whether the slot holds the cache of an `AppendKv` step, whose size already grows in steps of many tokens.
    grows_exactly: bool,
}

impl Slot {
    fn capacity(&self) -> u64 {
        self.buffer.as_ref().map_or(0, |buffer| buffer.size())
    }
}

pub struct BufferPool {
    /// The slot index of each plan buffer that is an input, a temporary or a state on the GPU.
    slot_indices: Vec<Option<usize>>,
    /// The last slot holds [`SCRATCH_BUFFER`].
    slots: Vec<Slot>,
    /// The state buffers of every session except the active one, whose buffers are in `slots`.
    inactive_states: Sessions<Option<Buffer>>,
    generation: u64,
    /// Buffers that were replaced by larger ones, and that unsubmitted commands may still reference.
    retired_buffers: Vec<Buffer>,
}

/// For each plan buffer, the range of `actions` during which it occupies a slot, or `None` if it never does.
fn compute_lifetimes(plan: &Plan, actions: &[Action]) -> Vec<Option<Range<usize>>> {
    let mut lifetimes: Vec<Option<Range<usize>>> = vec![None; plan.buffers.len()];
    let mut after_last_readback = 0;
    for (action_index, action) in actions.iter().enumerate() {
        let mut extend_lifetime = |buffer: BufferId, start: usize| {
            let start = if buffer < plan.inputs.len() { 0 } else { start };
            lifetimes[buffer].get_or_insert(start..start).end = action_index + 1;
        };
        match action {
            Action::Upload(buffer) => extend_lifetime(*buffer, after_last_readback),
            Action::Dispatch(step_index) => {
                let step = &plan.steps[*step_index];
                for view in step.reads().chain(&step.outputs).filter(|view| !plan.is_weight(view.buffer)) {
                    extend_lifetime(view.buffer, action_index);
                }
            }
            Action::Readback(buffers) => {
                buffers.iter().for_each(|&buffer| extend_lifetime(buffer, action_index));
                after_last_readback = action_index + 1;
            }
            Action::BindSegment(_) | Action::RunOnHost(_) => {}
        }
    }
    for (_, view) in &plan.outputs {
        lifetimes[view.buffer].iter_mut().for_each(|lifetime| lifetime.end = usize::MAX);
    }
    lifetimes
}

/// The size of `buffer` in bits if every symbolic dimension has a typical value.
fn estimate_bits(plan: &Plan, buffer: BufferId) -> u64 {
    const TYPICAL_DIM: i64 = 256;
    let ty = &plan.buffers[buffer].ty;
    let symbol_count = ty.shape.iter().filter_map(|dim| dim.max_symbol_id()).max().map_or(0, |id| id + 1);
    let symbols = vec![TYPICAL_DIM; symbol_count];
    ty.shape.iter().fold(ty.dtype.bits() as u64, |bits, dim| bits.saturating_mul(dim.evaluate(&symbols).unsigned_abs()))
}

/// Assigns slots by best fit, in order of lifetime start. Returns each buffer's slot index and the slot count.
fn assign_slots(plan: &Plan, actions: &[Action]) -> (Vec<Option<usize>>, usize) {
    #[derive(Default)]
    struct SlotUsage {
        free_from: usize,
        estimated_bits: u64,
    }
    let mut lifetimes = Vec::new();
    for (buffer, lifetime) in compute_lifetimes(plan, actions).into_iter().enumerate() {
        lifetimes.extend(lifetime.map(|range| (buffer, if plan.is_state(buffer) { 0..usize::MAX } else { range })));
    }
    sort_by_key(&mut lifetimes, |(_, lifetime)| lifetime.start);
    let mut usages: Vec<SlotUsage> = Vec::new();
    let mut slot_indices = vec![None; plan.buffers.len()];
    for (buffer, lifetime) in lifetimes {
        let bits = estimate_bits(plan, buffer);
        let best_fit = (0..usages.len())
            .filter(|&index| usages[index].free_from <= lifetime.start)
            .min_by_key(|&index| (usages[index].estimated_bits < bits, usages[index].estimated_bits.abs_diff(bits)));
        let index = best_fit.unwrap_or_else(|| {
            usages.push(SlotUsage::default());
            usages.len() - 1
        });
        usages[index] = SlotUsage { free_from: lifetime.end, estimated_bits: usages[index].estimated_bits.max(bits) };
        slot_indices[buffer] = Some(index);
    }
    (slot_indices, usages.len())
}

impl BufferPool {
    pub fn new(plan: &Plan, actions: &[Action]) -> BufferPool {
        let (slot_indices, slot_count) = assign_slots(plan, actions);
        let mut slots: Vec<Slot> = (0..=slot_count).map(|_| Slot::default()).collect();
        for (buffer, slot_index) in slot_indices.iter().enumerate() {
            if let Some(slot_index) = slot_index.filter(|_| plan.is_state(buffer)) {
                slots[slot_index].state = Some(buffer);
                slots[slot_index].grows_exactly = plan.is_kv_cache(buffer);
            }
        }
        BufferPool {
            slot_indices,
            slots,
            inactive_states: Sessions::default(),
            generation: 0,
            retired_buffers: Vec::new(),
        }
    }

    fn get_slot_index(&self, buffer: BufferId) -> Option<usize> {
        if buffer == SCRATCH_BUFFER { Some(self.slots.len() - 1) } else { self.slot_indices[buffer] }
    }

    /// Moves the state buffers of `session` into their slots.
    pub fn activate_session(&mut self, session: u32) {
        if session != self.inactive_states.current {
            self.swap_states();
            self.inactive_states.current = session;
            self.swap_states();
        }
    }

    fn swap_states(&mut self) {
        self.generation += 1;
        for slot in &mut self.slots {
            if let Some(state) = slot.state {
                std::mem::swap(&mut slot.buffer, self.inactive_states.get_mut(state));
                slot.generation = self.generation;
            }
        }
    }

    /// Destroys the state buffers of `session`.
    pub fn release_session(&mut self, session: u32) {
        if session == self.inactive_states.current {
            self.activate_session(0);
        }
        self.inactive_states.release_session(session);
    }

    /// Whether `buffer` has a slot.
    pub fn contains(&self, buffer: BufferId) -> bool {
        self.get_slot_index(buffer).is_some()
    }

    /// Forgets the reservations. The caller must [`Self::reserve`] every buffer again.
    pub fn clear_reservations(&mut self) {
        self.slots.iter_mut().for_each(|slot| slot.required_bytes = 0);
    }

    /// Records that `buffer` needs `byte_length` bytes in this run. Does nothing for a buffer without a slot.
    pub fn reserve(&mut self, gpu: &Gpu, buffer: BufferId, byte_length: u64) -> Result<()> {
        let Some(slot_index) = self.get_slot_index(buffer) else { return Ok(()) };
        let max_bytes = gpu.limits().max_chunk_bytes();
        ensure!(
            byte_length <= max_bytes,
            LimitExceeded,
            "a tensor needs {byte_length} bytes, but this GPU's maximum binding size is {max_bytes}. \
             Use smaller inputs, or device \"cpu\"."
        );
        let slot = &mut self.slots[slot_index];
        // A state slot holds one tensor, and a short session must not allocate the size of a long one.
        slot.required_bytes = if slot.state.is_some() { byte_length } else { slot.required_bytes.max(byte_length) };
        Ok(())
    }

    /// The bytes that [`Self::release_temporaries`] frees.
    pub fn get_temporary_bytes(&self) -> u64 {
        let is_in_session = self.inactive_states.current != 0;
        let slots = self.slots.iter().filter(|slot| slot.state.is_none() || !is_in_session);
        slots
            .map(Slot::capacity)
            .chain(self.inactive_states.iter_session(0).flatten().map(|buffer| buffer.size()))
            .sum()
    }

    /// Starts the lifetime of a reserved `buffer`. A slot grows by at least half, so that a growing sequence
    /// reallocates it rarely. A state keeps its contents.
    pub fn acquire(&mut self, gpu: &Gpu, buffer: BufferId) {
        let Some(slot_index) = self.get_slot_index(buffer) else { return };
        let slot = &mut self.slots[slot_index];
        if slot.buffer.is_some() && slot.capacity() >= slot.required_bytes {
            return;
        }
        let grown_bytes =
            if slot.grows_exactly { 0 } else { (slot.capacity() * 3 / 2).min(gpu.limits().max_chunk_bytes()) };
        let new_buffer = gpu.create_storage_buffer(slot.required_bytes.max(grown_bytes));
        if let Some(old_buffer) = slot.buffer.as_ref().filter(|_| slot.state.is_some()) {
            let mut encoder = gpu.create_encoder();
            encoder.copy_buffer_to_buffer(old_buffer, 0, &new_buffer, 0, old_buffer.size());
            gpu.submit(encoder);
        }
        self.retired_buffers.extend(slot.buffer.replace(new_buffer));
        self.generation += 1;
        slot.generation = self.generation;
    }

    /// The GPU buffer that holds an acquired `buffer`.
    pub fn get(&self, buffer: BufferId) -> &wgpu::Buffer {
        let slot = self.get_slot_index(buffer).map(|index| &self.slots[index]);
        slot.and_then(|slot| slot.buffer.as_ref()).expect("the buffer was acquired")
    }

    /// A counter that increases whenever a slot gets a different GPU buffer.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// Whether the slot of `buffer` got a different GPU buffer after [`Self::generation`] returned `generation`.
    pub fn is_replaced_since(&self, buffer: BufferId, generation: u64) -> bool {
        self.get_slot_index(buffer).is_some_and(|index| self.slots[index].generation > generation)
    }

    /// Destroys the buffers that [`Self::acquire`] replaced. All recorded commands must have been submitted.
    pub fn release_retired_buffers(&mut self) {
        self.retired_buffers.clear();
    }

    /// Destroys every buffer except the sessions' state, and clears the reservations.
    pub fn release_temporaries(&mut self) {
        self.activate_session(0);
        self.slots
            .iter_mut()
            .for_each(|slot| *slot = Slot { state: slot.state, grows_exactly: slot.grows_exactly, ..Slot::default() });
        self.release_retired_buffers();
    }
}
