use fastrand::Rng;

use crate::cpu::tests::{Array, compile_model, run_executor};
use crate::graph::Iteration;
use crate::tensor::DType;

fn create_int64_scalar(value: f64) -> Array {
    Array { dtype: DType::I64, shape: Vec::new(), values: vec![value] }
}

#[test]
fn a_recurrence_runs_at_any_length_on_one_plan() {
    let mut rng = Rng::with_seed(1);
    let weights = Array::random(&mut rng, &[20, 20]);
    let mut executor = compile_model(&[(DType::F32, vec!["time", "batch", "20"])], |builder, x| {
        let weights = weights.constant(builder)?.mul(0.5)?;
        let initial_state = builder.full(&x[0].shape()[1..], 0, DType::F32)?;
        let (_, outputs) = builder.scan(&x[0].dim(0)?, &[initial_state], &mut |time, state| {
            let next = state[0].matmul(weights)?.add(x[0].take(0, time)?)?.tanh()?;
            Ok((vec![next], vec![next]))
        })?;
        Ok(outputs[0])
    })
    .unwrap();
    for (step_count, batch) in [(3, 2), (7, 1), (0, 2), (3, 2)] {
        let x = Array::random(&mut rng, &[step_count, batch, 20]);
        let mut state = Array::from_fn(&[batch, 20], |_| 0.0);
        let mut values = Vec::new();
        for step in 0..step_count {
            let project_state = |index: &[usize]| {
                (0..20).map(|k| state.at(&[index[0], k]) * weights.at(&[k, index[1]]) / 2.0).sum::<f64>()
            };
            state =
                Array::from_fn(&[batch, 20], |index| (project_state(index) + x.at(&[step, index[0], index[1]])).tanh());
            values.extend(&state.values);
        }
        run_executor(&mut executor, &[&x]).unwrap()[0].assert_near(
            &Array { values, ..x.clone() },
            1e-5,
            (step_count, batch),
        );
    }
}

#[test]
fn a_loop_condition_determines_the_output_length() {
    let mut collatz = compile_model(&[(DType::I64, vec![])], |builder, x| {
        let (_, outputs) = builder.while_loop(&i64::MAX.into(), x, &mut |_, state| {
            let next = state[0].rem(2)?.equal(0)?.select(state[0].div(2)?, state[0].mul(3)?.add(1)?)?;
            Ok(Iteration { state: vec![next], outputs: vec![next], condition: Some(next.greater(1)?) })
        })?;
        Ok(outputs[0])
    })
    .unwrap();
    assert_eq!(
        run_executor(&mut collatz, &[&create_int64_scalar(6.0)]).unwrap()[0].values,
        [3.0, 10.0, 5.0, 16.0, 8.0, 4.0, 2.0, 1.0]
    );
    assert_eq!(run_executor(&mut collatz, &[&create_int64_scalar(27.0)]).unwrap()[0].shape, [111]);
}

#[test]
fn nested_loops_support_sizes_that_vary_between_iterations() {
    let mut executor = compile_model(&[(DType::I64, vec![])], |builder, x| {
        let (_, outputs) = builder.scan(&x[0].read_size()?, &[], &mut |outer_index, _| {
            let triangular_number = builder.iota(outer_index.read_size()?)?.sum(&[0])?.reshape(&[])?;
            let (total, _) = builder.scan(&outer_index.read_size()?, &[triangular_number], &mut |_, state| {
                Ok((vec![state[0].add(x[0])?], Vec::new()))
            })?;
            Ok((Vec::new(), total))
        })?;
        Ok(outputs[0])
    })
    .unwrap();
    assert_eq!(run_executor(&mut executor, &[&create_int64_scalar(4.0)]).unwrap()[0].values, [0.0, 4.0, 9.0, 15.0]);
}

#[test]
fn a_growing_state_is_unrolled() {
    let mut executor = compile_model(&[(DType::I64, vec![])], |builder, x| {
        let (state, _) = builder.while_loop(&2.into(), &[x[0].unsqueeze(0)?], &mut |index, state| {
            let state = vec![builder.concat(&[state[0], state[0].add(index)?], 0)?];
            Ok(Iteration { state, outputs: Vec::new(), condition: None })
        })?;
        Ok(state[0])
    })
    .unwrap();
    assert_eq!(run_executor(&mut executor, &[&create_int64_scalar(5.0)]).unwrap()[0].values, [5.0, 5.0, 6.0, 6.0]);
}

#[test]
fn sizes_that_a_body_reads_are_read_again_after_it() {
    let shape = Array { dtype: DType::I64, shape: vec![2], values: vec![3.0, 4.0] };
    for state_grows in [false, true] {
        let mut executor = compile_model(&[(DType::I64, vec!["2"])], |builder, x| {
            let (state, _) = builder.while_loop(&2.into(), &[x[0]], &mut |_, state| {
                let count = builder.full(&x[0].read_sizes()?, 1, DType::I64)?.sum(&[0, 1])?.reshape(&[])?;
                let next = state[0].add(count)?.add(x[0].select_index(0, 0)?)?;
                let state = vec![if state_grows { builder.concat(&[next, next], 0)? } else { next }];
                Ok(Iteration { state, outputs: Vec::new(), condition: None })
            })?;
            state[0].narrow(0, 0, 2)?.mul(x[0].select_index(0, 0)?)
        })
        .unwrap();
        assert_eq!(run_executor(&mut executor, &[&shape]).unwrap()[0].values, [(3.0 + 30.0) * 3.0, (4.0 + 30.0) * 3.0]);
    }
}

#[test]
fn a_count_whose_stacked_bytes_would_wrap_is_rejected() {
    let mut executor = compile_model(&[(DType::I64, vec![])], |builder, x| {
        Ok(builder.scan(&x[0].read_size()?, x, &mut |_, state| Ok((vec![state[0].add(1)?], state.to_vec())))?.0[0])
    })
    .unwrap();
    assert_eq!(
        run_executor(&mut executor, &[&create_int64_scalar(2f64.powi(61))]).unwrap_err().status,
        crate::Status::InvalidArgument
    );
    assert_eq!(run_executor(&mut executor, &[&create_int64_scalar(3.0)]).unwrap()[0].values, [6.0]);
}
