//! The memory of one executor: weights, session state, and one arena for inputs and temporaries.

use std::ops::Range;

use super::shared_weight::SharedWeight;
use crate::Result;
use crate::graph::TOKEN_CAPACITY_STEP;
use crate::graph::plan::{Arena, BufferId, Role, Schedule, Sessions};
use crate::tensor::AlignedBytes;

/// The bounds of the extra capacity that a session gives each buffer of dynamic size, which is otherwise that size.
const SESSION_HEADROOM_BYTES: Range<u64> = 4 << 10..1 << 20;

/// The maximum number of unused bytes in an arena that [`Memory::take_arena`] returns.
const MAX_ARENA_PADDING_BYTES: usize = 256;

/// The placement of the buffers that one segment creates.
struct SegmentLayout {
    buffers: Vec<BufferId>,
    /// The free space at the segment's end.
    free_space: Arena,
}

pub(super) struct Memory {
    /// For each buffer, whether it is stored here.
    pub is_resident: Vec<bool>,
    /// For each buffer, the weight, unless each consumer holds its own packed copy.
    pub weights: Vec<Option<SharedWeight>>,
    pub states: Sessions<AlignedBytes>,
    arena: AlignedBytes,
    /// For each buffer in the arena, its offset and its capacity.
    placements: Vec<(usize, u64)>,
    layouts: Vec<SegmentLayout>,
}

impl Memory {
    pub fn new(is_resident: Vec<bool>) -> Self {
        Memory {
            weights: is_resident.iter().map(|_| None).collect(),
            states: Sessions::default(),
            arena: AlignedBytes::default(),
            placements: vec![(0, 0); is_resident.len()],
            layouts: Vec::new(),
            is_resident,
        }
    }

    /// Whether `segment` has been placed since the arena was last freed.
    pub fn is_placed(&self, segment: usize) -> bool {
        segment < self.layouts.len()
    }

    /// Places the buffers of a bound `segment` in the arena. The previous layout stays while every buffer fits in it.
    pub fn place_segment(&mut self, schedule: &Schedule, segment: usize) -> Result<()> {
        let fits = |&buffer: &BufferId| schedule.buffer_bytes(buffer) as u64 <= self.placements[buffer].1;
        if self.layouts.get(segment).is_some_and(|layout| layout.buffers.iter().all(fits)) {
            return Ok(());
        }
        self.layouts.truncate(segment);
        let plan = schedule.plan();
        let mut free_space = self.layouts.last().map(|layout| layout.free_space.clone()).unwrap_or_default();
        let mut buffers = Vec::new();
        let is_in_session = self.states.current != 0;
        let mut allocate = |buffer: BufferId, free_space: &mut Arena| {
            let bytes = schedule.buffer_bytes(buffer) as u64;
            let may_grow = is_in_session && plan.buffers[buffer].ty.static_byte_size().is_none();
            let headroom =
                if may_grow { bytes.clamp(SESSION_HEADROOM_BYTES.start, SESSION_HEADROOM_BYTES.end) } else { 0 };
            buffers.push(buffer);
            (free_space.allocate(bytes + headroom) as usize, bytes + headroom)
        };
        for input in (0..plan.inputs.len()).filter(|&input| segment == 0 && self.is_resident[input]) {
            self.placements[input] = allocate(input, &mut free_space);
        }
        let mut touched = Vec::new();
        for index in plan.segments[segment].clone() {
            let step = &plan.steps[index];
            touched.clear();
            touched.extend(step.reads().chain(&step.outputs).map(|view| view.buffer));
            touched.retain(|&buffer| self.is_resident[buffer] && !plan.is_weight(buffer) && !plan.is_state(buffer));
            touched.sort_unstable();
            touched.dedup();
            for &buffer in &touched {
                if matches!(plan.buffers[buffer].role, Role::Temporary)
                    && plan.buffers[buffer].live_range.start == index
                {
                    self.placements[buffer] = allocate(buffer, &mut free_space);
                }
            }
            for &buffer in touched.iter().filter(|&&buffer| plan.buffers[buffer].live_range.end == index + 1) {
                let (offset, capacity) = self.placements[buffer];
                free_space.release(offset as u64, capacity);
            }
        }
        self.arena.grow(free_space.size())?;
        self.layouts.push(SegmentLayout { buffers, free_space });
        Ok(())
    }

    /// Grows a state buffer to the size that the current run needs, with capacity for later tokens in a session.
    pub fn reserve_state(&mut self, schedule: &Schedule, buffer: BufferId) -> Result<()> {
        let is_in_session = self.states.current != 0;
        let bytes = schedule.buffer_bytes(buffer) as u64;
        let state = self.states.get_mut(buffer);
        if bytes <= state.len() as u64 {
            return Ok(());
        }
        let appended =
            schedule.plan().states.iter().find(|state| state.buffer == Some(buffer) && state.output.is_some());
        if schedule.plan().is_kv_cache(buffer) {
            // Its size already grows in steps of many tokens.
            return state.grow(bytes);
        }
        let capacity = match appended.filter(|_| is_in_session).map(|state| schedule.get_state_length(state) as u64) {
            Some(token_count @ 1..) => {
                bytes / token_count * (token_count + 1).next_multiple_of(TOKEN_CAPACITY_STEP as u64)
            }
            _ => bytes,
        };
        // Geometric growth bounds how often the past tokens are copied.
        state.grow(capacity.max(state.len() as u64 * 3 / 2))
    }

    /// The contents of a live, resident buffer.
    pub fn get_bytes(&self, schedule: &Schedule, buffer: BufferId) -> &[u8] {
        let bytes = schedule.buffer_bytes(buffer);
        match schedule.plan().buffers[buffer].role {
            Role::Weight(_) => self.weights[buffer].as_ref().map_or(&[], |weight| weight),
            Role::State => self.states.get(buffer).map_or(&[], |state| &state[..bytes]),
            Role::Input | Role::Temporary => &self.arena[self.placements[buffer].0..][..bytes],
        }
    }

    /// The contents of a live input or temporary, or of a reserved state buffer.
    pub fn get_bytes_mut(&mut self, schedule: &Schedule, buffer: BufferId) -> &mut [u8] {
        let storage = match schedule.plan().is_state(buffer) {
            true => self.states.get_mut(buffer),
            false => &mut self.arena[self.placements[buffer].0..],
        };
        &mut storage[..schedule.buffer_bytes(buffer)]
    }

    /// Calls `write` with the contents of the buffer `output`, and read access to every other buffer.
    pub fn write_buffer<T>(
        &mut self,
        schedule: &Schedule,
        output: BufferId,
        write: impl FnOnce(&mut [u8], InputBuffers<'_>) -> T,
    ) -> T {
        let Memory { weights, states, arena, placements, .. } = self;
        let output_length = schedule.buffer_bytes(output);
        let mut output_state = schedule.plan().is_state(output).then(|| std::mem::take(states.get_mut(output)));
        let written =
            if output_state.is_some() { 0..0 } else { placements[output].0..placements[output].0 + output_length };
        let (before, rest) = arena.split_at_mut(written.start);
        let (arena_output, after) = rest.split_at_mut(written.len());
        let output_bytes = output_state.as_mut().map_or(arena_output, |state| &mut state[..output_length]);
        let result = write(
            output_bytes,
            InputBuffers { schedule, weights, states, placements, before, after, after_offset: written.end },
        );
        if let Some(state) = output_state {
            *states.get_mut(output) = state;
        }
        result
    }

    /// Moves the arena out if it holds only `range` of `buffer` and alignment padding, which is truncated.
    pub fn take_arena(&mut self, schedule: &Schedule, buffer: BufferId, range: Range<usize>) -> Option<AlignedBytes> {
        let is_whole_arena = matches!(schedule.plan().buffers[buffer].role, Role::Temporary)
            && self.placements[buffer].0 + range.start == 0
            && self.arena.len() - range.end <= MAX_ARENA_PADDING_BYTES;
        if !is_whole_arena {
            return None;
        }
        self.layouts.clear();
        self.arena.truncate(range.end);
        Some(std::mem::take(&mut self.arena))
    }

    /// The bytes that [`Self::release_working_memory`] frees.
    pub fn get_working_bytes(&self) -> u64 {
        self.arena.len() as u64 + self.states.iter_session(0).map(|state| state.len() as u64).sum::<u64>()
    }

    /// Frees the arena, and the state buffers of runs outside a session.
    pub fn release_working_memory(&mut self) {
        self.arena = AlignedBytes::default();
        self.layouts.clear();
        self.states.release_session(0);
    }
}

/// Every buffer of a [`Memory`] but the one that a step writes.
pub(super) struct InputBuffers<'a> {
    schedule: &'a Schedule,
    weights: &'a [Option<SharedWeight>],
    states: &'a Sessions<AlignedBytes>,
    placements: &'a [(usize, u64)],
    /// The arena up to the written buffer.
    before: &'a [u8],
    /// The arena past the written buffer, which ends at `after_offset`.
    after: &'a [u8],
    after_offset: usize,
}

impl<'a> InputBuffers<'a> {
    pub fn get_bytes(&self, buffer: BufferId) -> &'a [u8] {
        // A slice of the arena is aligned for any type, which `&[]` is not.
        let empty = &self.before[..0];
        let offset = self.placements[buffer].0;
        let length = self.schedule.buffer_bytes(buffer);
        match self.schedule.plan().buffers[buffer].role {
            Role::Weight(_) => self.weights[buffer].as_ref().map_or(empty, |weight| weight),
            _ if length == 0 => empty,
            Role::State => self.states.get(buffer).map_or(empty, |state| &state[..length]),
            _ if offset < self.before.len() => &self.before[offset..][..length],
            _ => &self.after[offset - self.after_offset..][..length],
        }
    }
}
