//! Lowers a decoder's KV cache to state buffers, which persist between runs.
//!
//! A cached input is copied to a [`Role::State`] buffer, and read from there. If its only consumer is the concatenation
//! that produces its next value, the buffer has the sequence axis outermost, so new tokens are appended in place.
//! The lengths of the input copy and the output copy are multiplied by a negated [`RunParameter`]. A session sets the flags
//! to skip both copies, so runs inside and outside a session share one plan.

use super::ir::{Role, RunParameter, StateBinding};
use super::lower::Lowering;
use super::view::View;
use crate::graph::{CachedInput, FakeTensor, Kernel, NodeId, Op, SymInt, SymbolSource};

impl Lowering<'_> {
    /// Returns a size that is 0 in a run that sets `flag`, and 1 otherwise.
    fn create_negated_flag(&mut self, flag: RunParameter) -> SymInt {
        // Symbols are numbered in definition order, but a run parameter is defined before all steps, so it can be last.
        self.plan.symbols.push(SymbolSource::RunParameter(flag.to_index()));
        SymInt::symbol(self.plan.symbols.len() - 1, "kept", (0, 1)).not()
    }

    /// Creates the [`StateBinding`] of each cached input. `consumers[i]` lists the nodes that read input `i`.
    pub(super) fn lower_cached_inputs(&mut self, consumers: &[Vec<NodeId>]) {
        let graph = self.graph;
        for &CachedInput { input, output, axis } in &graph.cached_inputs {
            let node = graph.inputs[input].node;
            let input_type = graph.nodes[node].ty.clone();
            let mut shape = input_type.shape.to_vec();
            shape[axis] = &shape[axis] * self.create_negated_flag(RunParameter::Resident(input));
            self.plan.buffers[input].ty = FakeTensor::new(input_type.dtype, shape);
            let is_appended = |output: &usize| {
                let next_node = graph.outputs[*output].node;
                let operands = &graph.nodes[next_node].inputs;
                graph.nodes[next_node].op == Op::Concat(axis) && operands[0] == node && consumers[input] == [next_node]
            };
            let mut state = StateBinding { input, buffer: None, output: output.filter(is_appended), axis };
            if state.output.is_none() && !consumers[input].is_empty() {
                let state_view = self.allocate_buffer(&input_type, Role::State);
                self.copy_input_to_state(node, input, axis, &state_view);
                state.buffer = Some(state_view.buffer);
                self.views[node] = Some(state_view);
            }
            self.plan.states.push(state);
        }
    }

    /// Adds a step that copies `input` to the start of `state_view` along `axis`. It is empty if the input is resident.
    fn copy_input_to_state(&mut self, id: NodeId, input: usize, axis: usize, state_view: &View) {
        let source = View::dense(input, &self.plan.buffers[input].ty);
        let target = state_view.slice(axis, &0.into(), &1.into(), &source.shape[axis]);
        self.push_step(id, Kernel::Copy, vec![source], Some(&target));
    }

    /// Allocates the state buffer that concatenation `id` writes, with its first operand already in place. Returns
    /// `None` unless the node produces the next value of a cached input.
    pub(super) fn allocate_append_target(&mut self, id: NodeId) -> Option<View> {
        let graph = self.graph;
        let index = self
            .plan
            .states
            .iter()
            .position(|state| state.output.is_some_and(|output| graph.outputs[output].node == id))?;
        let (StateBinding { input, axis, .. }, ty) = (self.plan.states[index], &graph.nodes[id].ty);
        let mut stored_shape = ty.shape.to_vec();
        stored_shape[..=axis].rotate_right(1);
        let mut order: Vec<usize> = (0..stored_shape.len()).collect();
        order[..=axis].rotate_left(1);
        let state_view = self.allocate_buffer(&FakeTensor::new(ty.dtype, stored_shape), Role::State).permute(&order);
        self.plan.states[index].buffer = Some(state_view.buffer);
        self.copy_input_to_state(id, input, axis, &state_view);
        Some(state_view)
    }

    /// Returns a copy of output `index`, or `None` unless a state buffer stores it. The copy is empty in a session.
    pub(super) fn lower_cached_output(&mut self, index: usize) -> Option<View> {
        let axis = self.plan.states.iter().find(|state| state.output == Some(index))?.axis;
        let id = self.graph.outputs[index].node;
        let state_view = self.get_view(id);
        let source = state_view.slice(
            axis,
            &0.into(),
            &1.into(),
            &(&state_view.shape[axis] * self.create_negated_flag(RunParameter::InSession)),
        );
        let output = self.allocate_buffer(&FakeTensor::new(source.dtype, &source.shape[..]), Role::Temporary);
        self.push_step(id, Kernel::Copy, vec![source], Some(&output));
        Some(output)
    }
}
