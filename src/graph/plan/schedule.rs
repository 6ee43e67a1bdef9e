//! Evaluates a plan's symbolic sizes for a run.

use std::ops::Range;
use std::sync::Arc;

use super::ir::{Plan, Role, StateBinding, Step};
use super::view::{BufferId, Operand, View};
use crate::graph::{Kernel, SymInt, SymbolSource, format_shape};
use crate::{Result, bail, ensure, error};

/// The maximum bytes in one tensor of a graph, which is the largest allocation that wasm allows.
pub const MAX_TENSOR_BYTES: u64 = i32::MAX as u64;

/// A [`Step`] with its sizes evaluated. Every operand lies inside its buffer.
#[derive(Clone, Debug, Default)]
pub struct Call {
    /// See [`Step::inputs`].
    pub inputs: Vec<Operand>,
    /// See [`Step::outputs`].
    pub outputs: Vec<Operand>,
    /// See [`Step::params`].
    pub params: Vec<i64>,
    /// See [`Step::extras`].
    pub extras: Vec<Operand>,
}

impl Call {
    /// The multiplications and additions that define a matmul, a convolution, attention or a recurrence; 0 for other kernels.
    pub fn count_operations(&self, kernel: &Kernel) -> f64 {
        let count_elements = |shape: &[usize]| shape.iter().map(|&size| size as f64).product::<f64>();
        let get_width = |input: usize| self.inputs[input].shape.last().map_or(1.0, |&size| size as f64);
        let terms_per_element = match kernel {
            Kernel::MatMul | Kernel::MatMulInteger => get_width(0),
            Kernel::MatMulQuantized(projection) => get_width(0) * if projection.gate.is_some() { 2.0 } else { 1.0 },
            Kernel::CachedAttention(_) => 2.0 * (self.params[0] as f64 + self.inputs[0].shape[0] as f64),
            Kernel::GatedCell(_) => {
                return 2.0 * count_elements(&self.inputs[0].shape) * self.inputs[1].shape[2] as f64;
            }
            Kernel::Convolution { .. } => count_elements(&self.inputs[1].shape[1..]),
            Kernel::Attention(_) => self.inputs[1].shape[2] as f64 * (1.0 + get_width(0) / get_width(2).max(1.0)),
            _ => return 0.0,
        };
        2.0 * terms_per_element * count_elements(&self.outputs[0].shape)
    }
}

/// A set of symbols, as one bit for each id modulo 64. A collision costs only a needless evaluation.
type SymbolMask = u64;

fn get_symbol_bit(id: usize) -> SymbolMask {
    1 << (id % SymbolMask::BITS as usize)
}

/// The symbols on which the call of `step` depends.
fn find_step_symbols(plan: &Plan, step: &Step) -> SymbolMask {
    let views = step.reads().chain(&step.outputs);
    let view_sizes = views.flat_map(|view| {
        view.shape.iter().chain(&view.strides).chain([&view.offset]).chain(plan.buffers[view.buffer].ty.shape.iter())
    });
    let mut mask = 0;
    view_sizes.chain(&step.params).for_each(|size| size.for_each_symbol(&mut |id| mask |= get_symbol_bit(id)));
    mask
}

/// The symbols and guards that are evaluated at the start of one segment.
#[derive(Debug)]
struct SegmentSymbols {
    /// The symbols that are first known in it.
    symbols: Range<usize>,
    /// The indices of the guards that those decide.
    guards: Vec<usize>,
    /// The symbols that have changed since its calls were evaluated.
    changed: SymbolMask,
}

fn list_segment_symbols(plan: &Plan) -> Vec<SegmentSymbols> {
    let get_first_read = |step: &Step| if let Kernel::ReadSizes(ids) = &step.kernel { Some(ids.start) } else { None };
    let ends = plan.steps.iter().filter_map(get_first_read).chain([plan.symbols.len()]);
    let mut start = 0;
    let mut segments: Vec<_> = ends
        .map(|end| SegmentSymbols { symbols: std::mem::replace(&mut start, end)..end, guards: Vec::new(), changed: 0 })
        .collect();
    for (index, guard) in plan.guards.iter().enumerate() {
        let segment = segments.partition_point(|segment| Some(segment.symbols.end) <= guard.condition.max_symbol_id());
        segments[segment].guards.push(index);
    }
    segments
}

/// The concrete sizes of the current run.
///
/// A run calls [`Self::begin`], then [`Self::bind`] before each segment and [`Self::define_symbols`] at its end. Only
/// the calls that depend on a changed symbol are evaluated again, in place, so a run after the first allocates nothing.
#[derive(Debug)]
pub struct Schedule {
    plan: Arc<Plan>,
    symbols: Vec<i64>,
    segments: Vec<SegmentSymbols>,
    /// For each step, the symbols that its call depends on.
    step_symbols: Vec<SymbolMask>,
    /// How many segments are bound for the current symbols.
    bound_count: usize,
    calls: Vec<Call>,
    buffer_bytes: Vec<usize>,
    outputs: Vec<Operand>,
}

impl Schedule {
    /// Creates a schedule with nothing bound.
    pub fn new(plan: Arc<Plan>) -> Schedule {
        let known_bytes =
            plan.buffers.iter().map(|buffer| buffer.ty.static_byte_size().unwrap_or(0).min(MAX_TENSOR_BYTES));
        Schedule {
            symbols: vec![0; plan.symbols.len()],
            segments: list_segment_symbols(&plan),
            step_symbols: plan.steps.iter().map(|step| find_step_symbols(&plan, step)).collect(),
            bound_count: 0,
            calls: Vec::new(),
            buffer_bytes: known_bytes.map(|bytes| bytes as usize).collect(),
            outputs: Vec::new(),
            plan,
        }
    }

    /// The plan.
    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    /// Starts a run. `get_shape` returns the shape of the input with a given index, and `get_given` the value of a
    /// [`SymbolSource::RunParameter`].
    pub fn begin<'a>(
        &mut self,
        get_shape: &dyn Fn(usize) -> &'a [usize],
        get_given: &dyn Fn(usize) -> i64,
    ) -> Result<()> {
        for id in 0..self.symbols.len() {
            match self.plan.symbols[id] {
                SymbolSource::RunParameter(index) => self.set_symbol(id, get_given(index), 0),
                SymbolSource::Dim { input, axis } => {
                    let size = get_shape(input).get(axis).map_or(0, |&size| size as i64);
                    self.set_symbol(id, size, 0);
                }
                SymbolSource::Derived(_) | SymbolSource::Read(_) => {}
            }
        }
        for (index, (name, ty)) in self.plan.inputs.iter().enumerate() {
            let actual = get_shape(index);
            let expected = ty.shape.iter().map(|size| size.evaluate(&self.symbols));
            if !expected.clone().eq(actual.iter().map(|&size| size as i64)) {
                let resolved = match ty.shape.len() == actual.len() && ty.static_shape().is_none() {
                    true => format!(", which in this run is {},", format_shape(&expected.collect::<Vec<_>>())),
                    false => String::new(),
                };
                let declared = format_shape(&ty.shape);
                bail!(
                    ShapeMismatch,
                    "input {name:?} must have shape {declared}{resolved} but has {}",
                    format_shape(actual)
                );
            }
        }
        Ok(())
    }

    /// Makes the calls of `segment` available. Returns whether any may differ from the previous run's, in which case
    /// whatever an executor derived from them is stale.
    pub fn bind(&mut self, segment: usize) -> Result<bool> {
        if segment < self.bound_count {
            return Ok(false);
        }
        let plan = self.plan.clone();
        for id in self.segments[segment].symbols.clone() {
            if let SymbolSource::Derived(expression) = &plan.symbols[id] {
                self.set_symbol(id, expression.evaluate(&self.symbols), segment);
            }
        }
        let mut guards = self.segments[segment].guards.iter().map(|&index| &plan.guards[index]);
        if let Some(guard) = guards.find(|guard| guard.condition.evaluate(&self.symbols) == 0) {
            return Err(guard.create_run_error(&plan.symbols, &self.symbols, |input| &plan.inputs[input].0));
        }

        if segment == 0 {
            (0..plan.inputs.len()).try_for_each(|input| self.evaluate_buffer_bytes(input))?;
        }
        let changed = self.segments[segment].changed;
        for index in plan.segments[segment].clone() {
            if index == self.calls.len() || self.step_symbols[index] & changed != 0 {
                let step = &plan.steps[index];
                self.evaluate_call(index, step).map_err(|error| error.with_context(step.origins.join(", ")))?;
            }
        }
        if segment + 1 == plan.segments.len() {
            let views = plan.outputs.iter().map(|(_, view)| view);
            evaluate_operands(views, &self.symbols, &self.buffer_bytes, &mut self.outputs)?;
        }
        self.segments[segment].changed = 0;
        self.bound_count = segment + 1;
        Ok(true)
    }

    /// Takes the `values` that the `ReadSizes` step at the end of `segment` read, for the symbols from `first_symbol`.
    pub fn define_symbols(&mut self, segment: usize, first_symbol: usize, values: &[i64]) -> Result<()> {
        for (id, &value) in (first_symbol..).zip(values) {
            if let SymbolSource::Read((min, max)) = self.plan.symbols[id] {
                ensure!(
                    (min..=max).contains(&value),
                    ShapeMismatch,
                    "{}: expected a size from {min} to {max}, got {value}",
                    self.plan.steps[self.plan.segments[segment].end - 1].origins.join(", ")
                );
            }
            self.set_symbol(id, value, segment + 1);
        }
        Ok(())
    }

    /// The call for a step of a bound segment.
    pub fn call(&self, step: usize) -> &Call {
        &self.calls[step]
    }

    /// The value of a size that appears in a bound segment.
    pub fn evaluate(&self, size: &SymInt) -> i64 {
        size.evaluate(&self.symbols)
    }

    /// The size of a weight, an input, or a buffer that a bound segment writes.
    pub fn buffer_bytes(&self, buffer: BufferId) -> usize {
        self.buffer_bytes[buffer]
    }

    /// The size of the largest buffer of the finished run, other than weights and state.
    pub fn get_largest_temporary_bytes(&self) -> usize {
        let buffers = self.plan.buffers.iter().zip(&self.buffer_bytes);
        let temporaries = buffers.filter(|(buffer, _)| matches!(buffer.role, Role::Input | Role::Temporary));
        temporaries.map(|(_, &bytes)| bytes).max().unwrap_or(0)
    }

    /// The number of tokens that `state` holds after the finished run.
    pub fn get_state_length(&self, state: &StateBinding) -> usize {
        let axis = if state.output.is_some() { 0 } else { state.axis };
        state.buffer.map_or(0, |buffer| self.evaluate(&self.plan.buffers[buffer].ty.shape[axis]) as usize)
    }

    /// The plan's outputs, once the last segment is bound.
    pub fn outputs(&self) -> &[Operand] {
        &self.outputs
    }

    /// Sets a symbol that is first used in `segment`.
    fn set_symbol(&mut self, id: usize, value: i64, segment: usize) {
        if std::mem::replace(&mut self.symbols[id], value) != value {
            self.bound_count = self.bound_count.min(segment);
            self.segments[segment..].iter_mut().for_each(|later| later.changed |= get_symbol_bit(id));
        }
    }

    fn evaluate_buffer_bytes(&mut self, buffer: BufferId) -> Result<()> {
        let ty = &self.plan.buffers[buffer].ty;
        let sizes = ty.shape.iter().map(|size| size.evaluate(&self.symbols));
        let format_shape = || format_shape(&sizes.clone().collect::<Vec<_>>());
        let element_count =
            sizes.clone().try_fold(1u64, |count, size| Some(count.saturating_mul(size.try_into().ok()?)));
        let element_count = element_count
            .ok_or_else(|| error!(ShapeMismatch, "the shape {} has a negative dimension", format_shape()))?;
        let bytes = ty.dtype.packed_bytes(element_count).filter(|&bytes| bytes.max(element_count) <= MAX_TENSOR_BYTES);
        let bytes =
            bytes.ok_or_else(|| error!(LimitExceeded, "{} {} is over the limit of 2 GiB", ty.dtype, format_shape()))?;
        self.buffer_bytes[buffer] = bytes as usize;
        Ok(())
    }

    /// Updates the call of the step with this `index`, or appends it if it is the first that has none.
    fn evaluate_call(&mut self, index: usize, step: &Step) -> Result<()> {
        step.outputs.iter().try_for_each(|view| self.evaluate_buffer_bytes(view.buffer))?;
        let is_new = index == self.calls.len();
        let mut new_call = Call::default();
        let call = self.calls.get_mut(index).unwrap_or(&mut new_call);
        evaluate_operands(step.inputs.iter(), &self.symbols, &self.buffer_bytes, &mut call.inputs)?;
        evaluate_operands(step.outputs.iter(), &self.symbols, &self.buffer_bytes, &mut call.outputs)?;
        evaluate_operands(step.extras.iter(), &self.symbols, &self.buffer_bytes, &mut call.extras)?;
        call.params.clear();
        call.params.extend(step.params.iter().map(|param| param.evaluate(&self.symbols)));
        if is_new {
            self.calls.push(new_call);
        }
        Ok(())
    }
}

/// Evaluates `views` into `operands`, which are empty or the result of an earlier call for the same views.
fn evaluate_operands<'a>(
    views: impl ExactSizeIterator<Item = &'a View>,
    symbols: &[i64],
    buffer_bytes: &[usize],
    operands: &mut Vec<Operand>,
) -> Result<()> {
    operands.reserve_exact(views.len() - operands.len());
    for (index, view) in views.enumerate() {
        if index == operands.len() {
            operands.push(view.create_operand());
        }
        let operand = &mut operands[index];
        if view.evaluate_into(symbols, operand).is_none() || !operand.is_in_bounds(buffer_bytes[view.buffer]) {
            let shape: Vec<i64> = view.shape.iter().map(|size| size.evaluate(symbols)).collect();
            bail!(ShapeMismatch, "an operand of shape {} does not fit its data", format_shape(&shape));
        }
    }
    Ok(())
}
