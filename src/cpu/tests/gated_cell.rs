use fastrand::Rng;

use super::{Array, run_model};
use crate::graph::{GatedCell, GatedCellInputs};
use crate::tensor::DType;

/// Applies one time step to `hidden` and `memory`, by the formulas of the ONNX operators. `project_input(gate, unit)`
/// and `project_state(state, gate, unit)` include their biases.
fn apply_reference_step(
    cell: GatedCell,
    [hidden, memory]: &mut [Vec<f64>; 2],
    project_input: impl Fn(usize, usize) -> f64,
    project_state: impl Fn(&[f64], usize, usize) -> f64,
) {
    let previous = hidden.clone();
    let sum_terms = |gate: usize, unit: usize| project_input(gate, unit) + project_state(&previous, gate, unit);
    let compute_gate = |gate: usize, unit: usize| 1.0 / (1.0 + (-sum_terms(gate, unit)).exp());
    let reset_state: Vec<f64> = (0..hidden.len()).map(|unit| compute_gate(1, unit) * previous[unit]).collect();
    for unit in 0..hidden.len() {
        let GatedCell::Gru { is_linear_before_reset } = cell else {
            memory[unit] = compute_gate(2, unit) * memory[unit] + compute_gate(0, unit) * sum_terms(3, unit).tanh();
            hidden[unit] = compute_gate(1, unit) * memory[unit].tanh();
            continue;
        };
        let recurrent_term = match is_linear_before_reset {
            true => compute_gate(1, unit) * project_state(&previous, 2, unit),
            false => project_state(&reset_state, 2, unit),
        };
        let update = compute_gate(0, unit);
        hidden[unit] = (1.0 - update) * (project_input(2, unit) + recurrent_term).tanh() + update * previous[unit];
    }
}

#[test]
fn gated_cells_match_the_onnx_formulas() {
    let mut random = Rng::with_seed(1);
    let cells = [
        GatedCell::Lstm,
        GatedCell::Gru { is_linear_before_reset: true },
        GatedCell::Gru { is_linear_before_reset: false },
    ];
    for cell in cells.repeat(8) {
        let step_count = random.usize(1..6);
        let batch_size = random.usize(1..8);
        let input_size = random.usize(1..6);
        let hidden_size = random.usize(1..70);
        let direction_count = random.usize(1..=2);
        let starts_reversed = direction_count == 1 && random.bool();
        let row_count = cell.gate_count() * hidden_size;
        let state_count = cell.state_count();
        let x = Array::random(&mut random, &[step_count, batch_size, input_size]);
        let states = Array::random(&mut random, &[2, direction_count, batch_size, hidden_size]);
        let lengths = Array::random_integers(&mut random, &[batch_size], 0..step_count as i64 + 3, DType::I64);
        let input_weights = Array::random(&mut random, &[direction_count, row_count, input_size]);
        let recurrent_weights = Array::random(&mut random, &[direction_count, row_count, hidden_size]);
        let biases = Array::random(&mut random, &[direction_count, 2 * row_count]);

        // For each direction and sequence, the hidden state at each time, and then the final states.
        let mut sequences = Vec::new();
        for (direction, batch) in
            (0..direction_count * batch_size).map(|index| (index / batch_size, index % batch_size))
        {
            let mut state =
                [0, 1].map(|index| (0..hidden_size).map(|unit| states.at(&[index, direction, batch, unit])).collect());
            let project = |weights: &Array, bias_offset: usize, values: &[f64], gate: usize, unit: usize| {
                let row = gate * hidden_size + unit;
                let products =
                    values.iter().enumerate().map(|(index, value)| value * weights.at(&[direction, row, index]));
                products.sum::<f64>() + biases.at(&[direction, bias_offset + row])
            };
            let mut results = vec![vec![0.0; hidden_size]; step_count];
            let length = step_count.min(lengths.at(&[batch]) as usize);
            for step in 0..length {
                let time = if starts_reversed || direction == 1 { length - 1 - step } else { step };
                let input: Vec<f64> = (0..input_size).map(|index| x.at(&[time, batch, index])).collect();
                apply_reference_step(
                    cell,
                    &mut state,
                    |gate, unit| project(&input_weights, 0, &input, gate, unit),
                    |state, gate, unit| project(&recurrent_weights, row_count, state, gate, unit),
                );
                results[time] = state[0].clone();
            }
            sequences.push([&results[..], &state[..]].concat());
        }
        let shape = [step_count + state_count, direction_count, batch_size, hidden_size];
        let expected = Array::from_fn(&shape, |index| sequences[index[1] * batch_size + index[2]][index[0]][index[3]]);

        let arrays = [&x, &states, &lengths, &input_weights, &recurrent_weights, &biases];
        let actual = run_model(&arrays, 3 * random.usize(..2), |builder, values| {
            let inputs = GatedCellInputs {
                x: values[0],
                states: (0..state_count as i64).map(|index| values[1].select_index(0, index).unwrap()).collect(),
                lengths: values[2],
                input_weights: values[3],
                recurrent_weights: values[4],
                biases: values[5],
            };
            let outputs = builder.try_add_gated_cell(inputs, cell, starts_reversed)?.unwrap();
            builder.concat(&[outputs[0], builder.stack(&outputs[1..], 0)?], 0)
        });
        actual.assert_near(&expected, 1e-4, (cell, starts_reversed, shape));
    }
}
