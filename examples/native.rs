//! Lists a checkpoint's tensors, and runs an ONNX model on zeros.
//!
//! `cargo run --example native -- CHECKPOINT MODEL`

use std::process::ExitCode;

use tensorspan::native::{Checkpoint, Model, Tensor};
use tensorspan::onnx::Dim;
use tensorspan::tensor::DType;

fn list_tensors(checkpoint_path: &str) -> tensorspan::Result<()> {
    for entry in &Checkpoint::open(checkpoint_path)?.header().entries {
        println!("{:?}: {} {:?}", entry.name, entry.dtype.name(), entry.shape);
    }
    Ok(())
}

fn run_on_zeros(model_path: &str) -> tensorspan::Result<()> {
    let mut model = Model::open(model_path)?;
    let mut zero_tensors = Vec::new();
    for input in &model.info().inputs {
        // A symbolic dimension, such as the batch size, accepts any size.
        let get_size = |dim: &Dim| if let Dim::Size(size) = *dim { size as usize } else { 1 };
        let shape: Vec<usize> = input.shape.iter().flatten().map(get_size).collect();
        zero_tensors.push((input.name.clone(), Tensor::zeros(input.dtype.unwrap_or(DType::F32), &shape)?));
    }
    let inputs: Vec<_> = zero_tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect();
    for (name, output) in model.run(&inputs)? {
        let values = output.to_vec::<f32>()?;
        println!("{name:?}: {} {:?}, from {:?}", output.dtype(), output.shape(), &values[..values.len().min(4)]);
    }
    Ok(())
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [checkpoint_path, model_path] = &arguments[..] else {
        eprintln!("expected 2 arguments, the paths of a checkpoint and of an ONNX model; got {}", arguments.len());
        return ExitCode::FAILURE;
    };
    if let Err(error) = list_tensors(checkpoint_path).and_then(|()| run_on_zeros(model_path)) {
        eprintln!("{}", error.message);
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
