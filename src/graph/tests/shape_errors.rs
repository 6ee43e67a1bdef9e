use crate::cpu::tests::{Array, compile_model, run_executor};
use crate::graph::SymInt;
use crate::tensor::DType;
use crate::{Error, ErrorCode};

fn create_ones(shape: &[usize]) -> Array {
    Array::from_fn(shape, |_| 1.0)
}

#[track_caller]
fn assert_shape_error(error: Error, expected_message: &str) {
    assert_eq!((error.code, error.message.as_str()), (ErrorCode::ShapeMismatch, expected_message));
}

#[test]
fn an_input_longer_than_a_position_table_is_reported_with_its_limit() {
    let mut executor = compile_model(&[(DType::F32, vec!["batch", "sequence"])], |builder, x| {
        let positions = builder.iota(512)?.cast(DType::F32)?.narrow(0, 0, x[0].dim(1)?.minimum(512))?;
        builder.set_origin("add_positions");
        x[0].add(positions)
    })
    .unwrap();
    assert_shape_error(
        run_executor(&mut executor, &[&create_ones(&[1, 600])]).unwrap_err(),
        "add_positions: a dimension of 512 does not broadcast to 600; \
         dimension sequence of input \"x0\" is 600, but its limit is 512",
    );
    assert_eq!(run_executor(&mut executor, &[&create_ones(&[1, 512])]).unwrap()[0].shape, [1, 512]);
}

#[test]
fn a_size_that_must_match_exactly_is_not_reported_as_a_limit() {
    let mut executor = compile_model(&[(DType::F32, vec!["width"]), (DType::F32, vec!["8"])], |builder, x| {
        builder.set_origin("add");
        x[0].add(x[1])
    })
    .unwrap();
    assert_shape_error(
        run_executor(&mut executor, &[&create_ones(&[20]), &create_ones(&[8])]).unwrap_err(),
        "add: a dimension of 20 does not broadcast to 8; dimension width of input \"x0\" is 20",
    );
}

#[test]
fn a_run_error_shows_the_value_of_a_computed_size() {
    let mut executor = compile_model(&[(DType::F32, vec!["6"]), (DType::I64, vec!["2"])], |builder, x| {
        builder.set_origin("reshape");
        x[0].reshape(&x[1].read_bounded_sizes((0, SymInt::MAX_DIM))?)
    })
    .unwrap();
    let target = Array { dtype: DType::I64, shape: vec![2], values: vec![2.0, 4.0] };
    assert_shape_error(
        run_executor(&mut executor, &[&create_ones(&[6]), &target]).unwrap_err(),
        "reshape: cannot reshape 6 elements to a shape of 8 elements",
    );
}

#[test]
fn a_build_error_shows_only_the_dimension_names_of_the_model() {
    let result = compile_model(&[(DType::F32, vec!["batch"]), (DType::I64, vec![])], |builder, x| {
        let batch = x[0].dim(0)?;
        let tensor = builder.full(&[&batch + 1, batch.minimum(512), x[1].read_dim_size()?], 0, DType::F32)?;
        tensor.dims::<2>().map(|_| tensor)
    });
    assert_shape_error(result.err().unwrap(), "expected a tensor of rank 2, got float32 [batch + 1, ?, ?]");
}
