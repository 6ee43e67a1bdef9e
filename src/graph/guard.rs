//! The sources of a graph's symbols, and the conditions on their values that each run checks.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::sym::SymInt;
use crate::{Error, ErrorCode};

/// The source of a symbol's value.
#[derive(Clone, Debug)]
pub enum SymbolSource {
    /// A dimension of an input.
    Dim {
        /// The index of the input.
        input: usize,
        /// The index of the dimension.
        axis: usize,
    },
    /// An expression over earlier symbols. The symbol keeps the expressions that use it small.
    Derived(SymInt),
    /// The run parameter with this index: an outer size of a loop body, or a flag of a session.
    RunParameter(usize),
    /// An element that a `ReadSizes` kernel reads from a tensor. A value outside these inclusive bounds is an error.
    Read((i64, i64)),
}

/// A condition on symbolic sizes that could not be decided while the graph was built.
#[derive(Clone, Debug)]
pub struct Guard {
    /// Evaluates to 1 if the condition holds, and to 0 otherwise.
    pub condition: SymInt,
    /// The error message, with one `{}` for each of `message_arguments`.
    pub message_template: &'static str,
    /// The sizes that the error message quotes.
    pub message_arguments: Vec<SymInt>,
    /// The name of the model node that requires the condition.
    pub origin: Arc<str>,
    /// The code of the error: `ShapeMismatch` for a requirement of the model, or `SpeculationFailed` for an assumption of
    /// the builder, after which the graph must be built again without speculation.
    pub code: ErrorCode,
}

impl Guard {
    /// Creates the error for this guard, with each message argument formatted by `format_size`.
    pub(super) fn create_error(&self, format_size: impl Fn(&SymInt) -> String) -> Error {
        let mut arguments = self.message_arguments.iter().map(format_size);
        let literals = self.message_template.split("{}");
        let message: String =
            literals.flat_map(|text| [text.to_owned(), arguments.next().unwrap_or_default()]).collect();
        Error::new(self.code, message)
    }

    /// Creates the error for a run in which this guard fails. `sources` and `values` are indexed by symbol ID, and
    /// `get_input_name` maps an input index to its name.
    ///
    /// The message names the model node, and each input dimension that the condition depends on. If the condition is an
    /// upper limit on such a dimension, the message states the limit.
    pub fn create_run_error<'a>(
        &self,
        sources: &[SymbolSource],
        values: &[i64],
        get_input_name: impl Fn(usize) -> &'a str,
    ) -> Error {
        let mut error = self.create_error(|size| size.evaluate(values).to_string()).with_context(&self.origin);
        if self.code != ErrorCode::ShapeMismatch {
            return error;
        }
        let dependencies = self.collect_dependencies(sources);
        for (&id, symbol) in &dependencies {
            let SymbolSource::Dim { input, .. } = sources[id] else { continue };
            let name = get_input_name(input);
            error.message += &format!("; dimension {symbol} of input {name:?} is {}", values[id]);
            if let Some(limit) = self.find_upper_limit(id, &dependencies, sources, values) {
                error.message += &format!(", but its limit is {limit}");
            }
        }
        error
    }

    /// Returns the symbols that the condition depends on, directly or through derived symbols, by ID.
    fn collect_dependencies(&self, sources: &[SymbolSource]) -> BTreeMap<usize, SymInt> {
        let mut dependencies = BTreeMap::new();
        self.condition.collect_symbols(&mut dependencies);
        // A derived symbol refers only to lower IDs, so one descending pass finds the transitive closure.
        for (id, source) in sources.iter().enumerate().rev() {
            if let SymbolSource::Derived(expression) = source
                && dependencies.contains_key(&id)
            {
                expression.collect_symbols(&mut dependencies);
            }
        }
        dependencies
    }

    /// Returns the largest value of symbol `id` that satisfies the condition while all other inputs stay the same.
    /// Returns `None` unless a sample of smaller values satisfies it too, which excludes equality and divisibility.
    fn find_upper_limit(
        &self,
        id: usize,
        dependencies: &BTreeMap<usize, SymInt>,
        sources: &[SymbolSource],
        values: &[i64],
    ) -> Option<i64> {
        // A dimension of 2 accepts the sizes 1 and 2 by broadcasting, which looks like a limit of 2.
        const MIN_LIMIT: i64 = 3;
        let mut trial_values = values.to_vec();
        let mut holds_for = |candidate: i64| {
            trial_values[id] = candidate;
            for &dependency in dependencies.keys() {
                if let SymbolSource::Derived(expression) = &sources[dependency] {
                    trial_values[dependency] = expression.evaluate(&trial_values);
                }
            }
            self.condition.evaluate(&trial_values) != 0
        };
        let mut accepted = MIN_LIMIT;
        let mut rejected = values[id];
        if rejected <= accepted || !(1..=MIN_LIMIT).all(&mut holds_for) {
            return None;
        }
        while rejected - accepted > 1 {
            let middle = accepted.midpoint(rejected);
            if holds_for(middle) {
                accepted = middle;
            } else {
                rejected = middle;
            }
        }
        (holds_for(accepted - 1) && holds_for(accepted / 2)).then_some(accepted)
    }
}
