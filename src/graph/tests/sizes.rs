use fastrand::Rng;

use crate::cpu::evaluate_constant;
use crate::cpu::tests::{Array, compile_model, load_graph, run_executor};
use crate::graph::{Builder, FakeTensor, SymInt};
use crate::tensor::DType;
use crate::{ErrorCode, Result, Status};

/// Returns a random expression, and its value for `symbol_values` computed with plain integers.
fn generate_expression(rng: &mut Rng, symbol_values: &[i64], depth: usize) -> (SymInt, i64) {
    if depth == 0 {
        let id = rng.usize(..symbol_values.len());
        let constant = rng.i64(-4..9);
        return if rng.bool() {
            (SymInt::symbol(id, "s", (0, 40)), symbol_values[id])
        } else {
            (constant.into(), constant)
        };
    }
    let rhs_depth = rng.usize(..depth);
    let (lhs, lhs_value) = generate_expression(rng, symbol_values, depth - 1);
    let (rhs, rhs_value) = generate_expression(rng, symbol_values, rhs_depth);
    match rng.usize(..10) {
        0 => (lhs - rhs, lhs_value - rhs_value),
        1 => (lhs * rhs, lhs_value * rhs_value),
        2 if rhs_value != 0 => (lhs.div_floor(rhs), (lhs_value as f64 / rhs_value as f64).floor() as i64),
        3 if rhs_value != 0 => (lhs.div_trunc(rhs), lhs_value / rhs_value),
        4 => (lhs.minimum(rhs), lhs_value.min(rhs_value)),
        5 => (lhs.maximum(rhs), lhs_value.max(rhs_value)),
        6 => (lhs.less(rhs), i64::from(lhs_value < rhs_value)),
        7 => (lhs.equals(rhs), i64::from(lhs_value == rhs_value)),
        _ => (lhs + rhs, lhs_value + rhs_value),
    }
}

#[test]
fn simplification_preserves_values_and_bounds() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..3000 {
        let symbol_values = [2, 5, 40].map(|max| rng.i64(0..=max));
        let (size, expected) = generate_expression(&mut rng, &symbol_values, 4);
        assert_eq!(size.evaluate(&symbol_values), expected, "{size:#} at {symbol_values:?}");
        assert!((size.bounds().0..=size.bounds().1).contains(&expected), "{size:#} at {symbol_values:?}");
    }
}

#[test]
fn equal_sizes_compare_equal() {
    let batch = SymInt::symbol(0, "batch", (0, SymInt::MAX_DIM));
    let length = SymInt::symbol(1, "length", (0, SymInt::MAX_DIM));
    assert_eq!((&batch * &length * 384).div_floor(&batch * 12), &length * 32);
    assert_eq!((&length * 2 + 1).div_floor(2), length);
    assert_eq!(((&length - 3).div_floor(2) - 1).div_floor(2) + 1, (&length - 1).div_floor(4));
    assert_eq!(length.minimum(512).broadcast(&length), length);
    assert_eq!((&batch * 2 - &length + 1).to_string(), "-length + 2*batch + 1");
}

#[test]
fn one_plan_runs_every_valid_size_and_rejects_the_others() {
    let input_types = [(DType::F32, vec!["rows", "3"]), (DType::F32, vec!["rows", "width"])];
    let mut executor = compile_model(&input_types, |_, x| x[0].add(x[1])?.sum(&[1])).unwrap();
    let mut run_with_shapes = |shapes: [[usize; 2]; 2]| {
        let [lhs, rhs] = shapes.map(|shape| Array::from_fn(&shape, |_| 1.0));
        run_executor(&mut executor, &[&lhs, &rhs]).map(|mut outputs| outputs.remove(0).values)
    };
    for (row_count, width) in [(2, 3), (500, 1), (0, 3), (2, 3)] {
        assert_eq!(run_with_shapes([[row_count, 3], [row_count, width]]).unwrap(), vec![6.0; row_count]);
    }
    for (shapes, input_name) in [([[2, 4], [2, 3]], "x0"), ([[2, 3], [5, 3]], "x1"), ([[2, 3], [2, 2]], "x1")] {
        let error = run_with_shapes(shapes).unwrap_err();
        assert_eq!(error.status, Status::InvalidArgument);
        assert!(error.message.contains(&format!("input {input_name:?}")), "{error}");
    }
    assert_eq!(run_with_shapes([[1, 3], [1, 3]]).unwrap(), [6.0]);
}

#[test]
fn a_size_can_depend_on_input_data() {
    let mut executor = compile_model(&[(DType::I64, vec!["2"])], |builder, x| {
        builder.iota(x[0].sum(&[0])?.read_dim_size()?)?.mul(x[0].narrow(0, 0, 1)?)
    })
    .unwrap();
    let mut run_with_values = |values: [f64; 2]| {
        run_executor(&mut executor, &[&Array { dtype: DType::I64, shape: vec![2], values: values.into() }])
    };
    assert_eq!(run_with_values([2.0, 1.0]).unwrap()[0].values, [0.0, 2.0, 4.0]);
    assert_eq!(run_with_values([3.0, 997.0]).unwrap()[0].values[999], 2997.0);
    assert_eq!(run_with_values([1.0, -2.0]).unwrap_err().status, Status::InvalidArgument);
    assert_eq!(run_with_values([1.0, 2e9]).unwrap_err().status, Status::ResourceExhausted);
    assert_eq!(run_with_values([5.0, -3.0]).unwrap()[0].values, [0.0, 5.0]);
}

#[test]
fn int32_arithmetic_on_sizes_wraps() {
    let run_with_length = |length: usize, disables_speculation: bool| -> Result<f64> {
        let mut builder = Builder::new(evaluate_constant, true, []);
        builder.exact_zeros = disables_speculation;
        let dim = builder.get_or_add_input_dim("length", 0);
        builder.add_input("x", FakeTensor::new(DType::F32, [dim.clone()]))?;
        builder.add_output("y", builder.full(&[], dim, DType::I32)?.mul(1 << 30)?.cast(DType::I64)?);
        let outputs = run_executor(&mut load_graph(&builder.finish())?, &[&Array::from_fn(&[length], |_| 0.0)])?;
        Ok(outputs[0].values[0])
    };
    assert_eq!(run_with_length(1, false), Ok(f64::from(1 << 30)));
    assert_eq!(run_with_length(3, false).unwrap_err().code, ErrorCode::SpeculationFailed);
    assert_eq!(run_with_length(3, true), Ok(f64::from(3i32.wrapping_mul(1 << 30))));
}

#[test]
fn a_long_product_of_sums_stays_small() {
    let create_symbol = |id| SymInt::symbol(id, "s", (-1, 9));
    let factors: Vec<SymInt> = (0..16).map(|id| create_symbol(id).less(0).select(1, create_symbol(id))).collect();
    let product = SymInt::product(&factors);
    assert!(product.complexity() < 2000, "{}", product.complexity());
    assert_eq!(product.evaluate(&[2, -1, 3, 1].repeat(4)), 6i64.pow(4));
}

#[test]
fn a_constant_element_is_found_in_deeply_nested_concatenations() {
    let builder = Builder::new(evaluate_constant, false, []);
    let input = builder.add_input("x", FakeTensor::new(DType::F32, [1.into()])).unwrap();
    let mut concatenation = builder.add_vector(DType::F32, &[5f32, 7.0]).unwrap();
    for _ in 0..20_000 {
        concatenation = builder.concat(&[concatenation, input], 0).unwrap();
    }
    assert_eq!(concatenation.get_element(1).unwrap().as_literal(), Some(7.0));
    assert_eq!(concatenation.get_element(2).unwrap().as_literal(), None);
}

#[test]
fn repeated_requests_for_one_primitive_count_toward_the_node_limit() {
    let mut builder = Builder::new(evaluate_constant, false, []);
    builder.limits.nodes = 10;
    let input = builder.add_input("x", FakeTensor::new(DType::F32, [1.into()])).unwrap();
    let error = (0..100_000).find_map(|_| input.neg().err());
    assert_eq!(error.map(|error| error.status), Some(Status::ResourceExhausted));
}
