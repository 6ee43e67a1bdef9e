use fastrand::Rng;

use crate::Result;
use crate::cpu::evaluate_constant;
use crate::cpu::tests::{Array, compile_model, load_graph, run_executor};
use crate::graph::{Builder, Instruction, Kernel, ScalarOp, Unary, Value, Window};
use crate::tensor::DType;

/// Builds a layer from its input and a function that adds a random weight of a specified shape.
type BuildLayer = for<'g> fn(Value<'g>, &mut dyn FnMut(&[usize]) -> Result<Value<'g>>) -> Result<Value<'g>>;

/// Asserts that the layer compiles to the kernels `expected_families`, and that its result equals the unoptimized one.
#[track_caller]
fn assert_compiles_to(shape: &[usize], expected_families: &[&str], build_layer: BuildLayer) {
    let input = Array::random(&mut Rng::with_seed(1), shape);
    let [mut unoptimized, mut optimized] = [false, true].map(|optimize| {
        let builder = Builder::new(evaluate_constant, optimize, []);
        let mut rng = Rng::with_seed(2);
        let x = builder.add_input("x", input.ty()).unwrap();
        builder
            .add_output("y", build_layer(x, &mut |shape| Array::random(&mut rng, shape).constant(&builder)).unwrap());
        load_graph(&builder.finish()).unwrap()
    });
    assert_eq!(optimized.plan().steps.iter().map(|step| step.kernel.family()).collect::<Vec<_>>(), expected_families);
    run_executor(&mut optimized, &[&input]).unwrap()[0].assert_near(
        &run_executor(&mut unoptimized, &[&input]).unwrap()[0],
        1e-5,
        expected_families,
    );
}

#[test]
fn layer_and_rms_norms_are_one_step() {
    assert_compiles_to(&[3, 20], &["normalize"], |x, add_weight| {
        let centered = x.sub(x.mean(&[-1])?)?;
        centered.div(centered.pow(2)?.mean(&[-1])?.add(0.01)?.sqrt()?)?.mul(add_weight(&[20])?)?.add(add_weight(&[20])?)
    });
    assert_compiles_to(&[3, 20], &["normalize"], |x, add_weight| {
        add_weight(&[20])?.mul(x.mul(x.pow(2)?.mean(&[-1])?.add(0.01)?.sqrt()?.reciprocal()?)?)
    });
}

#[test]
fn a_sequence_that_is_reshaped_to_an_image_and_back_is_not_copied() {
    assert_compiles_to(&[2, 6, 8], &["convolution"], |x, add_weight| {
        let image = x.transpose()?.split_axis(2, 2)?.move_axis(1, -1)?;
        let window = Window { kernel: vec![1, 1], strides: vec![1, 1], dilations: vec![1, 1] };
        let convolved =
            image.convolve(add_weight(&[5, 1, 1, 8])?, &window, 1, &[0.into(), 0.into()], &image.shape()[1..3])?;
        convolved.move_axis(-1, 1)?.flatten(2..4)?.transpose()
    });
}

#[test]
fn a_norm_over_another_axis_is_not_fused() {
    assert_compiles_to(&[4, 4], &["elementwise", "reduce", "elementwise", "elementwise"], |x, _| {
        x.div(x.pow(2)?.mean(&[0])?.add(0.01)?.sqrt()?)
    });
}

#[test]
fn a_decomposed_gelu_is_one_instruction() {
    let executor = compile_model(&[(DType::F32, vec!["8"])], |_, x| {
        x[0].mul(0.5)?.mul(x[0].div(2f64.sqrt())?.unary(Unary::Erf)?.add(1)?)
    })
    .unwrap();
    let Kernel::Elementwise(program) = &executor.plan().steps[0].kernel else { panic!("expected an elementwise step") };
    let instructions: Vec<_> = program.instructions.iter().map(|(instruction, _)| instruction.clone()).collect();
    assert_eq!(instructions, [Instruction::Input(0), Instruction::Apply(ScalarOp::Unary(Unary::Gelu), vec![0])]);
}

#[test]
fn a_feed_forward_block_is_two_steps() {
    assert_compiles_to(&[2, 5, 12], &["matmul", "matmul"], |x, add_weight| {
        let hidden = x.matmul(add_weight(&[12, 30])?)?.add(add_weight(&[30])?)?;
        let activated = hidden.mul(hidden.div(2f64.sqrt())?.unary(Unary::Erf)?.add(1)?)?.mul(0.5)?;
        activated.matmul(add_weight(&[30, 12])?)?.add(add_weight(&[12])?)?.add(x)
    });
}

#[test]
fn attention_needs_no_copies() {
    assert_compiles_to(&[2, 5, 12], &["matmul", "matmul", "matmul", "attention"], |x, add_weight| {
        let mut project_heads =
            || x.matmul(add_weight(&[12, 12])?)?.reshape_axes(2..3, &[3.into(), 4.into()])?.move_axis(2, 1);
        let query = project_heads()?;
        let key = project_heads()?;
        let value = project_heads()?;
        let scores = query.mul(0.5)?.matmul(key.transpose()?)?.div(3)?.add(add_weight(&[2, 1, 1, 5])?)?;
        scores.softmax(-1)?.matmul(value)?.move_axis(1, 2)?.flatten(2..4)
    });
}

#[test]
fn attention_preserves_a_broadcast_head_dimension() {
    assert_compiles_to(&[1, 5, 1], &["attention"], |x, add_weight| {
        let broadcast = x.expand(&[1.into(), 5.into(), 4.into()])?;
        let keys = add_weight(&[1, 1, 5])?.expand(&[1.into(), 4.into(), 5.into()])?;
        broadcast.matmul(keys)?.softmax(-1)?.matmul(broadcast)
    });
}

#[test]
fn attention_accepts_an_empty_batch() {
    let input_types = [(DType::F32, vec!["batch", "5", "4"])];
    let mut executor =
        compile_model(&input_types, |_, x| x[0].matmul(x[0].transpose()?)?.softmax(-1)?.matmul(x[0])).unwrap();
    assert_eq!(run_executor(&mut executor, &[&Array::from_fn(&[0, 5, 4], |_| 0.0)]).unwrap()[0].shape, [0, 5, 4]);
}

#[test]
fn a_half_float_equals_its_stored_copy() {
    let mut executor = compile_model(&[(DType::F32, vec!["8"])], |builder, x| {
        let half = x[0].cast(DType::F16)?;
        half.equal(half.take(0, builder.iota(8)?)?)
    })
    .unwrap();
    assert_eq!(
        run_executor(&mut executor, &[&Array::random(&mut Rng::with_seed(1), &[8])]).unwrap()[0].values,
        [1.0; 8]
    );
}

#[test]
fn images_stay_channels_last_between_convolutions() {
    assert_compiles_to(&[1, 4, 6, 6], &["copy", "convolution", "convolution", "reduce"], |x, add_weight| {
        let window = Window { kernel: vec![3, 3], strides: vec![1, 1], dilations: vec![1, 1] };
        let first_weights = add_weight(&[4, 3, 3, 4])?;
        let second_weights = add_weight(&[4, 3, 3, 4])?;
        let padding = [1.into(), 1.into()];
        let output_dims = [6.into(), 6.into()];
        let hidden = x
            .move_axis(1, -1)?
            .convolve(first_weights, &window, 1, &padding, &output_dims)?
            .move_axis(-1, 1)?
            .max(0)?;
        let output =
            hidden.move_axis(1, -1)?.convolve(second_weights, &window, 1, &padding, &output_dims)?.move_axis(-1, 1)?;
        output.mul(add_weight(&[4, 1, 1])?)?.add(hidden)?.mean(&[2, 3])
    });
}
