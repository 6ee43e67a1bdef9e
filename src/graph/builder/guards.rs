//! Creates a graph's symbols, and the guards that each run checks on their values.

use super::state::Builder;
use crate::graph::guard::{Guard, SymbolSource};
use crate::graph::sym::SymInt;
use crate::{ErrorCode, Result};

const SPECULATION_MESSAGE: &str =
    "a computed size is 0 or overflows int32; import the model again with `exact_zeros` set";

impl Builder {
    /// Returns the symbol for `axis` of the next input. All dimensions with the same `name` share one symbol.
    pub fn get_or_add_input_dim(&self, name: &str, axis: usize) -> SymInt {
        let existing = self.state.borrow().named_dims.get(name).cloned();
        let dim = existing.unwrap_or_else(|| self.add_input_dim(name, axis));
        self.state.borrow_mut().named_dims.insert(name.into(), dim.clone());
        dim
    }

    /// Returns a new symbol for `axis` of the next input, even if another dimension has the same `name`.
    pub fn add_input_dim(&self, name: &str, axis: usize) -> SymInt {
        let input = self.state.borrow().graph.inputs.len();
        SymInt::symbol(self.add_symbol(SymbolSource::Dim { input, axis }), name, (0, SymInt::MAX_DIM))
    }

    /// Returns a non-negative symbol whose value is the [`SymbolSource::RunParameter`] with this `index`.
    pub fn add_run_parameter(&self, index: usize, name: &str) -> SymInt {
        SymInt::symbol(self.add_symbol(SymbolSource::RunParameter(index)), name, (0, SymInt::MAX_DIM))
    }

    /// Returns the ID of the new symbol.
    pub(super) fn add_symbol(&self, source: SymbolSource) -> usize {
        let symbols = &mut self.state.borrow_mut().graph.symbols;
        symbols.push(source);
        symbols.len() - 1
    }

    /// Replaces a long expression with a derived symbol. Otherwise an expression could double in length with each node.
    pub fn abbreviate_size(&self, size: &SymInt) -> SymInt {
        const MAX_COMPLEXITY: usize = 24;
        if size.complexity() <= MAX_COMPLEXITY {
            return size.clone();
        }
        if let Some(symbol) = self.state.borrow().derived_symbols.get(size) {
            return symbol.clone();
        }
        let id = self.add_symbol(SymbolSource::Derived(size.clone()));
        let symbol = SymInt::internal_symbol(id, &format!("size{id}"), size.bounds());
        self.state.borrow_mut().derived_symbols.insert(size.clone(), symbol.clone());
        symbol
    }

    /// Requires `condition` to be 1. If it is statically 0, this returns a `ShapeMismatch` error. If it is symbolic,
    /// each run that violates it fails instead. Each `{}` in `message_template` is replaced with one of `arguments`.
    pub fn require(&self, condition: SymInt, message_template: &'static str, arguments: &[&SymInt]) -> Result<()> {
        self.add_guard(condition, message_template, arguments, ErrorCode::ShapeMismatch)
    }

    /// Requires `lhs == rhs`; see [`Self::require`]. The arguments of `message_template` are `lhs` and `rhs`.
    pub fn require_equal(&self, lhs: &SymInt, rhs: &SymInt, message_template: &'static str) -> Result<()> {
        self.require(lhs.equals(rhs), message_template, &[lhs, rhs])
    }

    /// Returns whether the caller may assume that `condition` is 1. Use it for a condition that almost always holds and
    /// that simplifies shapes. A run that violates it fails a speculative guard, and the graph must then be built again
    /// with [`Self::exact_zeros`] set.
    pub fn speculate(&self, condition: SymInt) -> Result<bool> {
        if condition.as_constant().is_some() || self.exact_zeros {
            return Ok(condition.equals_constant(1));
        }
        self.add_guard(condition, SPECULATION_MESSAGE, &[], ErrorCode::SpeculationFailed)?;
        Ok(true)
    }

    /// Returns `fallback` if `size` is 0, and `size` otherwise. A symbolic selection would hide that two sizes are
    /// equal, so this speculates that a computed `size` is 0 only when `fallback` is 0 too.
    pub fn replace_zero_size(&self, size: &SymInt, fallback: &SymInt) -> Result<SymInt> {
        let is_size_valid = size == fallback
            || size.bounds().0 > 0
            || (size.as_constant().is_none()
                && size.bounds().0 >= -1
                && self.speculate(size.equals(0).less_or_equal(fallback.equals(0)))?);
        Ok(if is_size_valid { size.clone() } else { size.equals(0).select(fallback, size) })
    }

    fn add_guard(
        &self,
        condition: SymInt,
        message_template: &'static str,
        arguments: &[&SymInt],
        code: ErrorCode,
    ) -> Result<()> {
        let state = self.state.borrow();
        if condition.equals_constant(1) || state.guarded_conditions.contains(&condition) {
            return Ok(());
        }
        let guard = Guard {
            condition: condition.clone(),
            message_template,
            message_arguments: arguments.iter().map(|&argument| argument.clone()).collect(),
            origin: state.origin.clone(),
            code,
        };
        if condition.equals_constant(0) {
            return Err(guard.create_error(ToString::to_string));
        }
        drop(state);
        self.push_guard(guard);
        Ok(())
    }

    pub(super) fn push_guard(&self, guard: Guard) {
        let mut state = self.state.borrow_mut();
        state.guarded_conditions.insert(guard.condition.clone());
        state.graph.guards.push(guard);
    }

    /// Removes the guards from `first_index` on, and returns them.
    pub(super) fn remove_guards_from(&self, first_index: usize) -> Vec<Guard> {
        let mut state = self.state.borrow_mut();
        let guards = state.graph.guards.split_off(first_index);
        for guard in &guards {
            state.guarded_conditions.remove(&guard.condition);
        }
        guards
    }
}
