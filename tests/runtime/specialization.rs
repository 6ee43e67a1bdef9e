//! The plan cache and weight streaming, on a model that branches on an input.

use tensorspan::runtime::{Input, RunOptions, block_on};
use tensorspan::{ErrorCode, Result};

use crate::support::{TestModel, assert_close, create_options, load_model, read_json_fixture};

/// Runs the model, whose branches are `-z` and `|z|`, and compares the result with ONNX Runtime's.
fn run_branch(TestModel { host, model, .. }: &mut TestModel, flag: bool) -> Result<()> {
    let fixture = read_json_fixture("document.json");
    let [x, negated] = ["x", "then"].map(|key| serde_json::from_value::<Vec<f32>>(fixture[key].clone()).unwrap());
    let flag_bytes = [u8::from(flag)];
    let get_provided = |index: usize| match index {
        0 => Some(Input::Bytes(&[1, 32], bytemuck::cast_slice(&x))),
        _ => Some(Input::Bytes(&[], &flag_bytes)),
    };
    let mut outputs = Vec::new();
    block_on(model.run(host, &get_provided, None, RunOptions::default(), &mut outputs))?;
    let expected: Vec<f32> = negated.iter().map(|&value| if flag { value } else { value.abs() }).collect();
    let actual: Vec<f32> = outputs[0].as_ref().unwrap().bytes.chunks(4).map(bytemuck::pod_read_unaligned).collect();
    assert_close(&actual, &expected);
    Ok(())
}

#[test]
fn each_branch_is_loaded_once() {
    let mut model = load_model("document.onnx", create_options(None));
    let mut read_counts = Vec::new();
    for flag in [true, false, true, false] {
        run_branch(&mut model, flag).unwrap();
        read_counts.push(model.log.read_count.take());
    }
    assert!(matches!(read_counts[..], [(1..), (1..), 0, 0]), "{read_counts:?}");
}

#[test]
fn streamed_weights_are_read_in_each_run() {
    let mut model = load_model("document.onnx", create_options(Some(1)));
    run_branch(&mut model, true).unwrap();
    model.log.read_count.take();
    run_branch(&mut model, true).unwrap();
    assert!(model.log.read_count.get() > 0);
}

#[test]
fn failure_of_any_read_leaves_the_model_usable() {
    for weight_budget in [None, Some(1)] {
        let mut complete = load_model("document.onnx", create_options(weight_budget));
        run_branch(&mut complete, true).unwrap();
        for read_limit in 0..complete.log.read_count.get() {
            let mut model = load_model("document.onnx", create_options(weight_budget));
            model.log.read_limit.set(Some(read_limit));
            assert_eq!(run_branch(&mut model, true).unwrap_err().code, ErrorCode::NetworkError);
            model.log.read_limit.set(None);
            run_branch(&mut model, true).unwrap();
        }
    }
}
