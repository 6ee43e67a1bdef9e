//! Recurrent layers. One matmul projects the inputs of all time steps, so the recurrence multiplies only the hidden state.
//!
//! An LSTM or a GRU with the default activations runs as one kernel. Any other layer is a loop over primitive nodes.

use super::context::OpContext;
use super::operator::{Operator, define_multi_output_op};
use crate::graph::nn::{Activation, apply_linear};
use crate::graph::{GatedCell, GatedCellInputs, Value};
use crate::tensor::DType;
use crate::{Result, bail, ensure};

pub(super) const OPERATORS: &[Operator] = &[
    define_multi_output_op("RNN", |op| lower_recurrent(op, &RNN, op.input(1)?, op.input(2)?)),
    define_multi_output_op("GRU", |op| lower_recurrent(op, &GRU, op.input(1)?, op.input(2)?)),
    define_multi_output_op("LSTM", |op| lower_recurrent(op, &LSTM, op.input(1)?, op.input(2)?)),
    define_multi_output_op("DynamicQuantizeLSTM", |op| {
        let get_row_parameter = |index: usize| op.input(index)?.expand_rank(3, true);
        let dequantize_weights = |quants_index: usize, scale_index: usize| {
            let quants = op.input(quants_index)?.transpose()?;
            quants.dequantize(get_row_parameter(scale_index)?, get_row_parameter(scale_index + 1)?, None)
        };
        lower_recurrent(op, &LSTM, dequantize_weights(1, 8)?, dequantize_weights(2, 10)?)
    })
    .in_microsoft_domain()
    .with_limits("It computes in float32, without quantizing its input."),
];

/// Computes the next states from one time step's projected input and the current states.
type ComputeStep = for<'g> fn(&OpContext<'g>, &Direction<'g>, Value<'g>, &[Value<'g>]) -> Result<Vec<Value<'g>>>;

struct Cell {
    gate_count: i64,
    state_count: usize,
    default_activations: &'static [&'static str],
    compute_step: ComputeStep,
}

const RNN: Cell =
    Cell { gate_count: 1, state_count: 1, default_activations: &["Tanh"], compute_step: compute_rnn_step };
const GRU: Cell =
    Cell { gate_count: 3, state_count: 1, default_activations: &["Sigmoid", "Tanh"], compute_step: compute_gru_step };
const LSTM: Cell = Cell {
    gate_count: 4,
    state_count: 2,
    default_activations: &["Sigmoid", "Tanh", "Tanh"],
    compute_step: compute_lstm_step,
};

/// The parameters of the forward or the reverse direction.
struct Direction<'g> {
    /// The index along the first axis of the node's weights.
    index: i64,
    /// `[gate_count * hidden_size, hidden_size]`.
    recurrent_weights: Value<'g>,
    recurrent_bias: Value<'g>,
    activations: Vec<Activation>,
    clip: Option<f32>,
}

impl<'g> Direction<'g> {
    fn project_hidden(&self, hidden: Value<'g>) -> Result<Value<'g>> {
        apply_linear(hidden, self.recurrent_weights.transpose()?, Some(self.recurrent_bias))
    }

    fn clip_and_activate(&self, activation_index: usize, x: Value<'g>) -> Result<Value<'g>> {
        let clipped = self.clip.map_or(Ok(x), |clip| x.clamp(f64::from(-clip), f64::from(clip)))?;
        self.activations[activation_index].apply(clipped)
    }

    /// Returns the part of `axis` that belongs to `gate_count` gates, starting at `first_gate`.
    fn slice_gates(&self, x: Value<'g>, axis: i64, first_gate: i64, gate_count: i64) -> Result<Value<'g>> {
        let hidden_size = self.recurrent_weights.dim(1)?;
        x.narrow(axis, &hidden_size * first_gate, hidden_size * gate_count)
    }
}

/// Returns one activation for each of `default_names`. One that has parameters consumes the next elements of
/// `activation_alpha` and `activation_beta`, or uses its defaults if none remain.
fn parse_activations(op: &OpContext<'_>, default_names: &[&str]) -> Result<Vec<Activation>> {
    let expected_count = default_names.len();
    let names =
        op.get_strings("activations")?.unwrap_or_else(|| default_names.iter().map(|&name| name.into()).collect());
    let actual_count = names.len();
    ensure!(
        actual_count >= expected_count,
        InvalidArgument,
        "expected {expected_count} activations, got {actual_count}"
    );
    let mut alphas = op.get_floats("activation_alpha")?.unwrap_or_default().into_iter();
    let mut betas = op.get_floats("activation_beta")?.unwrap_or_default().into_iter();
    let mut take_alpha = |default: f32| f64::from(alphas.next().unwrap_or(default));
    let mut take_beta = |default: f32| f64::from(betas.next().unwrap_or(default));
    let parse_activation = |name: &String| {
        Ok(match name.to_ascii_lowercase().as_str() {
            "sigmoid" => Activation::Sigmoid,
            "tanh" => Activation::Tanh,
            "relu" => Activation::Relu,
            "affine" => Activation::Affine { alpha: take_alpha(1.0), beta: take_beta(0.0) },
            "leakyrelu" => Activation::LeakyRelu { alpha: take_alpha(0.01) },
            "thresholdedrelu" => Activation::ThresholdedRelu { alpha: take_alpha(1.0) },
            "scaledtanh" => Activation::ScaledTanh { alpha: take_alpha(1.0), beta: take_beta(1.0) },
            "hardsigmoid" => Activation::HardSigmoid { alpha: take_alpha(0.2), beta: take_beta(0.5) },
            "elu" => Activation::Elu { alpha: take_alpha(1.0) },
            "softsign" => Activation::Softsign,
            "softplus" => Activation::Softplus,
            _ => bail!(UnsupportedOperator, "activation {name:?} is not supported"),
        })
    };
    names[..expected_count].iter().map(parse_activation).collect()
}

fn compute_rnn_step<'g>(
    _: &OpContext<'g>,
    direction: &Direction<'g>,
    input: Value<'g>,
    states: &[Value<'g>],
) -> Result<Vec<Value<'g>>> {
    Ok(vec![direction.clip_and_activate(0, direction.project_hidden(states[0])?.add(input)?)?])
}

fn compute_gru_step<'g>(
    op: &OpContext<'g>,
    direction: &Direction<'g>,
    input: Value<'g>,
    states: &[Value<'g>],
) -> Result<Vec<Value<'g>>> {
    let hidden = states[0];
    let is_linear_before_reset = op.get_bool_or("linear_before_reset", false)?;
    let project_gates = |x: Value<'g>, first_gate: i64, gate_count: i64| {
        let weights = direction.slice_gates(direction.recurrent_weights, 0, first_gate, gate_count)?.transpose()?;
        apply_linear(x, weights, Some(direction.slice_gates(direction.recurrent_bias, 0, first_gate, gate_count)?))
    };
    let slice_gate = |x: Value<'g>, gate: i64| direction.slice_gates(x, 1, gate, 1);
    let projected = project_gates(hidden, 0, if is_linear_before_reset { 3 } else { 2 })?;
    let compute_gate =
        |gate: i64| direction.clip_and_activate(0, slice_gate(projected, gate)?.add(slice_gate(input, gate)?)?);
    let update_gate = compute_gate(0)?;
    let reset_gate = compute_gate(1)?;
    let recurrent_term = match is_linear_before_reset {
        true => slice_gate(projected, 2)?.mul(reset_gate)?,
        false => project_gates(hidden.mul(reset_gate)?, 2, 1)?,
    };
    let candidate = direction.clip_and_activate(1, recurrent_term.add(slice_gate(input, 2)?)?)?;
    Ok(vec![update_gate.sub_from(1)?.mul(candidate)?.add(update_gate.mul(hidden)?)?])
}

/// ONNX orders the gates as input, output, forget and cell.
fn compute_lstm_step<'g>(
    op: &OpContext<'g>,
    direction: &Direction<'g>,
    input: Value<'g>,
    states: &[Value<'g>],
) -> Result<Vec<Value<'g>>> {
    let previous_cell = states[1];
    let preactivations = direction.project_hidden(states[0])?.add(input)?;
    let compute_gate = |gate: i64, cell: Value<'g>| {
        let mut preactivation = direction.slice_gates(preactivations, 1, gate, 1)?;
        if let Some(peepholes) = op.optional_input(7) {
            let peephole =
                direction.slice_gates(peepholes.select_index(0, direction.index)?.upcast_to_f32()?, 0, gate, 1)?;
            preactivation = preactivation.add(cell.mul(peephole)?)?;
        }
        direction.clip_and_activate(0, preactivation)
    };
    let input_gate = compute_gate(0, previous_cell)?;
    let is_coupled = op.get_bool_or("input_forget", false)?;
    let forget_gate = if is_coupled { input_gate.sub_from(1)? } else { compute_gate(2, previous_cell)? };
    let retained = forget_gate.mul(previous_cell)?;
    let candidate = direction.clip_and_activate(1, direction.slice_gates(preactivations, 1, 3, 1)?)?;
    let cell = retained.add(input_gate.mul(candidate)?)?;
    Ok(vec![compute_gate(1, cell)?.mul(direction.activations[2].apply(cell)?)?, cell])
}

/// Returns the kernel's cell for a node that has the default activations and no optional behavior.
fn match_gated_cell(op: &OpContext<'_>, cell: &Cell, activations: &[Activation]) -> Result<Option<GatedCell>> {
    let has_default_activations = activations.chunks(cell.default_activations.len()).all(|direction| {
        direction[0] == Activation::Sigmoid && direction[1..].iter().all(|&other| other == Activation::Tanh)
    });
    let is_plain = has_default_activations && op.get_float("clip")?.is_none() && op.optional_input(7).is_none();
    Ok(match cell.gate_count {
        3 if is_plain => Some(GatedCell::Gru { is_linear_before_reset: op.get_bool_or("linear_before_reset", false)? }),
        4 if is_plain && !op.get_bool_or("input_forget", false)? => Some(GatedCell::Lstm),
        _ => None,
    })
}

fn lower_recurrent<'g>(
    op: &OpContext<'g>,
    cell: &Cell,
    input_weights: Value<'g>,
    recurrent_weights: Value<'g>,
) -> Result<Vec<Value<'g>>> {
    // The step functions read the last two, but do not run for an empty sequence.
    op.ignore_attributes(&["hidden_size", "linear_before_reset", "input_forget"]);
    let graph = op.graph;
    let is_batch_first = op.get_bool_or("layout", false)?;
    let move_batch_to_axis_1 =
        |x: Value<'g>| if is_batch_first { x.upcast_to_f32()?.move_axis(0, 1) } else { x.upcast_to_f32() };
    let x = move_batch_to_axis_1(op.input(0)?)?;
    let [step_count, batch_size, _] = x.dims()?;
    let [_, row_count, hidden_size] = recurrent_weights.dims()?;
    graph.require_equal(&(&hidden_size * cell.gate_count), &row_count, "input R must have {} rows, got {}")?;
    let state_shape = [batch_size, hidden_size];
    let reverse_flags: &[bool] = match op.get_enum("direction", &["forward", "reverse", "bidirectional"])? {
        "forward" => &[false],
        "reverse" => &[true],
        _ => &[false, true],
    };
    let activations = parse_activations(op, &cell.default_activations.repeat(reverse_flags.len()))?;
    let activations_by_direction = activations.chunks(cell.default_activations.len());
    let sequence_lengths = op.optional_input(4).map(|lengths| lengths.cast(DType::I64)?.unsqueeze(1)).transpose()?;
    let direction_count = reverse_flags.len() as i64;
    let biases_shape = [direction_count.into(), &row_count * 2];
    let biases = op.optional_input(3).map_or_else(|| graph.full(&biases_shape, 0, x.dtype()), Value::upcast_to_f32)?;
    let mut initial_states = Vec::new();
    for index in 5..5 + cell.state_count {
        let create_zeros = || graph.full(&[direction_count.into(), 1.into(), 1.into()], 0, x.dtype());
        initial_states.push(op.optional_input(index).map_or_else(create_zeros, move_batch_to_axis_1)?);
    }
    let convert_output = |stacked: Value<'g>| {
        let stacked = stacked.cast(op.input(0)?.dtype())?;
        if is_batch_first { stacked.move_axis(-2, 0) } else { Ok(stacked) }
    };

    let has_direction_axis = |operand: &Value<'g>, rank: usize| {
        operand.rank() == rank && operand.shape()[0].equals_constant(direction_count)
    };
    let has_kernel = x.dtype() == DType::F32
        && [input_weights, recurrent_weights].iter().all(|weights| has_direction_axis(weights, 3))
        && has_direction_axis(&biases, 2)
        && initial_states.iter().all(|state| state.rank() == 3);
    for state in initial_states.iter().filter(|_| has_kernel) {
        graph.require_equal(
            &direction_count.into(),
            &state.dim(0)?,
            "expected initial states for {} directions, got {}",
        )?;
    }
    if let Some(cell) = match_gated_cell(op, cell, &activations)?.filter(|_| has_kernel) {
        let inputs = GatedCellInputs {
            x,
            input_weights: input_weights.upcast_to_f32()?,
            recurrent_weights: recurrent_weights.upcast_to_f32()?,
            biases,
            states: initial_states.clone(),
            lengths: sequence_lengths
                .map_or_else(|| graph.full(&[], i64::from(i32::MAX), DType::I64), |lengths| lengths.squeeze(1))?,
        };
        if let Some(outputs) = graph.try_add_gated_cell(inputs, cell, reverse_flags[0])? {
            return outputs.into_iter().map(convert_output).collect();
        }
    }

    // For each output, one value per direction.
    let mut outputs = vec![Vec::new(); 1 + cell.state_count];
    for ((index, &is_reverse), activations) in (0..).zip(reverse_flags).zip(activations_by_direction) {
        let select_direction = |stacked: Value<'g>| stacked.select_index(0, index)?.upcast_to_f32();
        let biases = select_direction(biases)?.split_axis(0, 2)?;
        let direction = Direction {
            index,
            recurrent_weights: select_direction(recurrent_weights)?,
            recurrent_bias: biases.select_index(0, 1)?,
            activations: activations.to_vec(),
            clip: op.get_float("clip")?,
        };
        let projected =
            apply_linear(x, select_direction(input_weights)?.transpose()?, Some(biases.select_index(0, 0)?))?;
        let initial_states: Vec<_> =
            initial_states.iter().map(|&state| select_direction(state)?.expand(&state_shape)).collect::<Result<_>>()?;
        let (final_states, sequences) = graph.scan(&step_count, &initial_states, &mut |iteration, states| {
            let time = if is_reverse { iteration.sub_from(&step_count - 1)? } else { iteration };
            let next_states = (cell.compute_step)(op, &direction, projected.take(0, time)?, states)?;
            let hidden = next_states[0];
            let Some(lengths) = sequence_lengths else { return Ok((next_states, vec![hidden])) };
            let is_active = time.less(lengths)?;
            let masked_states = next_states.iter().zip(states).map(|(&next, &current)| is_active.select(next, current));
            Ok((masked_states.collect::<Result<_>>()?, vec![is_active.select(hidden, 0)?]))
        })?;
        outputs[0].push(if is_reverse { sequences[0].flip(0)? } else { sequences[0] });
        outputs[1..].iter_mut().zip(final_states).for_each(|(output, state)| output.push(state));
    }
    outputs.iter().map(|directions| convert_output(graph.stack(directions, -3)?)).collect()
}
