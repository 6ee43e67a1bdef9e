//! The expected values are those that scripts/fixtures/ wrote with each format's reference library, and ONNX Runtime's.

use std::path::{Path, PathBuf};

use prost::Message;

use super::{Checkpoint, Model, Tensor};
use crate::checkpoint::{TensorSpec, gguf};
use crate::onnx::proto::tensor_proto::DataLocation;
use crate::onnx::proto::{ModelProto, StringStringEntryProto};
use crate::onnx::{Dim, ImportOptions, InputSpec, ValueInfo};
use crate::source::Limits;
use crate::tensor::DType;
use crate::{Result, Status};

const MODEL: &str = "tests/onnx/fixtures/document.onnx";

fn open_checkpoint(name: &str) -> Checkpoint {
    Checkpoint::open(Path::new("tests/checkpoint/fixtures").join(name)).unwrap()
}

fn read_values(file: &str, name: &str) -> (Vec<usize>, Vec<i32>) {
    let tensor = open_checkpoint(file).tensor(name).unwrap();
    (tensor.shape().into(), tensor.to_vec().unwrap())
}

fn assert_fails<T>(result: Result<T>, status: Status, expected_text: &str) {
    let error = result.err().expect("expected an error");
    assert!(error.status == status && error.message.contains(expected_text), "{error:?}");
}

/// A temporary directory that is removed on drop.
struct TempDirectory(PathBuf);

impl TempDirectory {
    fn new() -> Self {
        let path = std::env::temp_dir().join(format!("tensorspan test {}", fastrand::u64(..)));
        std::fs::create_dir(&path).unwrap();
        Self(path)
    }

    fn write(&self, name: &str, bytes: &[u8]) -> PathBuf {
        std::fs::write(self.0.join(name), bytes).unwrap();
        self.0.join(name)
    }
}

impl Drop for TempDirectory {
    fn drop(&mut self) {
        std::fs::remove_dir_all(&self.0).ok();
    }
}

#[test]
fn tensor_shapes_match_the_reference_library_of_each_format() {
    let expected = std::fs::read("tests/checkpoint/fixtures/expected.json").unwrap();
    let expected: serde_json::Map<_, _> = serde_json::from_slice(&expected).unwrap();
    for (name, entries) in expected.iter().filter(|(name, _)| !name.starts_with("deflated") && !name.contains("-of-")) {
        let mut file = open_checkpoint(name);
        assert_eq!(file.header().entries.len(), entries.as_array().unwrap().len(), "{name}");
        for entry in entries.as_array().unwrap() {
            let mut shape: Vec<usize> = serde_json::from_value(entry["shape"].clone()).unwrap();
            if name.ends_with(".gguf") {
                shape.reverse();
            }
            assert_eq!(file.tensor(entry["name"].as_str().unwrap()).unwrap().shape(), shape, "{name}: {entry}");
        }
    }
}

#[test]
fn views_and_byte_orders_are_converted_to_row_major() {
    assert_eq!(read_values("training.pt", "model.base"), (vec![4, 6], (0..24).collect()));
    let transposed = (0..24).map(|index| index % 4 * 6 + index / 4).collect();
    assert_eq!(read_values("training.pt", "model.transposed"), (vec![6, 4], transposed));
    assert_eq!(read_values("training.pt", "model.part"), (vec![3, 3], (6..24).step_by(2).collect()));
    assert_eq!(read_values("training.pt", "model.broadcast"), (vec![3, 2], vec![1, 2, 1, 2, 1, 2]));
    assert_eq!(read_values("big-endian.gguf", "ids"), (vec![5], (0..5).collect()));
    assert_eq!(read_values("stored.npz", "scalar"), (vec![], vec![3]));
    // The same numbers, as float32 in C order, int16 in Fortran order, and big-endian complex64.
    for other in ["fortran", "big"] {
        assert_eq!(read_values(&format!("{other}.npy"), ""), read_values("plain.npy", ""));
        assert_eq!(read_values("stored.npz", other), read_values("plain.npy", ""));
    }
}

#[test]
fn blocks_are_dequantized() {
    let spec = TensorSpec { name: "w".into(), dtype: "q8_0".into(), shape: vec![32, 2], bytes: Some(68) };
    let (mut file, _) = gguf::encode_header(&[spec], &[]).unwrap();
    // A block is a float16 scale, here 0.5 and then 2, and 32 signed bytes.
    for scale in [0x38, 0x40] {
        file.extend([0, scale].into_iter().chain(0..32));
    }
    let tensor = Checkpoint::open(TempDirectory::new().write("a.gguf", &file)).unwrap().tensor("w").unwrap();
    let expected: Vec<f32> =
        [0.5, 2.0].iter().flat_map(|scale| (0..32).map(move |quant| quant as f32 * scale)).collect();
    assert_eq!(tensor, Tensor::new(&[2, 32], &expected).unwrap());
}

#[test]
fn a_failure_names_the_file_and_the_cause() {
    assert_fails(Checkpoint::open("absent.gguf"), Status::NotFound, "absent.gguf");
    assert_fails(Checkpoint::open("src"), Status::InvalidArgument, "src: the path is not a regular file");
    assert_fails(Model::open("tests/checkpoint/fixtures/values.gguf"), Status::InvalidArgument, "GGUF");
    assert_fails(open_checkpoint("values.gguf").tensor("x"), Status::NotFound, "values.gguf: tensor \"x\"");
    assert_fails(open_checkpoint("deflated.npz").tensor("plain"), Status::Unsupported, "compressed");
    assert_fails(Tensor::new(&[2, 2], &[1.0f32; 3]), Status::InvalidArgument, "float32 [2, 2]");
    assert_fails(Tensor::zeros(DType::F32, &[usize::MAX, 2]), Status::ResourceExhausted, "memory");
    let directory = TempDirectory::new();
    let file = std::fs::read(MODEL).unwrap();
    for length in [0, 100, file.len() / 2] {
        assert_fails(Model::open(directory.write("cut.onnx", &file[..length])), Status::InvalidArgument, "cut.onnx");
    }
}

fn create_flag(value: bool) -> Tensor {
    Tensor::from_bytes(DType::Bool, &[], vec![value.into()]).unwrap()
}

/// Checks both branches of the model's `If`, which return `-h` and `|h|`. The fixture records `-h`.
fn assert_runs(model: &mut Model) {
    let expected = std::fs::read("tests/onnx/fixtures/document.json").unwrap();
    let expected: std::collections::HashMap<String, Vec<f32>> = serde_json::from_slice(&expected).unwrap();
    for (batch, should_negate) in [(1, true), (3, true), (2, false), (1, true)] {
        let x = Tensor::new(&[batch, 32], &expected["x"].repeat(batch)).unwrap();
        let outputs = model.run(&[("flag", &create_flag(should_negate)), ("x", &x)]).unwrap();
        assert_eq!(outputs["y"].shape(), [batch, 24]);
        for (actual, &then_value) in outputs["y"].to_vec::<f32>().unwrap().iter().zip(expected["then"].iter().cycle()) {
            assert!(
                (actual - if should_negate { then_value } else { then_value.abs() }).abs() < 1e-4,
                "{actual} and {then_value}"
            );
        }
    }
}

#[test]
fn a_model_runs_with_varying_shapes_and_branches_after_rejecting_invalid_inputs() {
    let mut model = Model::open(MODEL).unwrap();
    let flag = create_flag(true);
    let x = Tensor::zeros(DType::F32, &[1, 32]).unwrap();
    let wrong_shape = Tensor::zeros(DType::F32, &[1, 31]).unwrap();
    let cases: [(&[(&str, &Tensor)], &str); 4] = [
        (&[("x", &x)], "\"flag\" is missing"),
        (&[("x", &x), ("flag", &x)], "must be bool"),
        (&[("x", &wrong_shape), ("flag", &flag)], "[1, 31]"),
        (&[("x", &x), ("flag", &flag), ("z", &x)], "no input \"z\""),
    ];
    for (inputs, expected_text) in cases {
        assert_fails(model.run(inputs), Status::InvalidArgument, expected_text);
    }
    assert_runs(&mut model);
}

#[test]
fn import_options_set_shapes_and_limits() {
    let mut proto = ModelProto::decode(&std::fs::read(MODEL).unwrap()[..]).unwrap();
    proto.graph.as_mut().unwrap().input[0] =
        ValueInfo { name: "x".into(), dtype: Some(DType::F32), shape: None }.to_proto();
    let directory = TempDirectory::new();
    let path = directory.write("shapeless.onnx", &proto.encode_to_vec());
    assert_fails(Model::open(&path), Status::InvalidArgument, "`specs`");
    let spec = InputSpec { name: "x".into(), shape: vec![Dim::Name("rows".into()), Dim::Size(32)], dtype: None };
    assert_runs(&mut Model::open_with(&path, ImportOptions { specs: vec![spec], ..Default::default() }).unwrap());

    let run_with = |options| {
        Model::open_with(MODEL, options)?
            .run(&[("x", &Tensor::zeros(DType::F32, &[1, 32])?), ("flag", &create_flag(true))])
    };
    let limits = Limits { nodes: 3, ..Limits::default() };
    assert_fails(run_with(ImportOptions { limits, ..Default::default() }), Status::ResourceExhausted, "nodes");
    assert_runs(&mut Model::open_with(MODEL, ImportOptions { weight_budget: Some(1), ..Default::default() }).unwrap());
}

#[test]
fn external_data_is_read_only_from_the_model_directory() {
    let directory = TempDirectory::new();
    let open_with_location = |location: &str| {
        let mut model = ModelProto::decode(&std::fs::read(MODEL).unwrap()[..]).unwrap();
        let weight = &mut model.graph.as_mut().unwrap().initializer[0];
        directory.write("the weights.bin", &weight.raw_data.take().unwrap());
        weight.data_location = Some(DataLocation::External.into());
        weight.external_data =
            vec![StringStringEntryProto { key: Some("location".into()), value: Some(location.into()) }];
        Model::open(directory.write("model.onnx", &model.encode_to_vec()))
    };
    assert_runs(&mut open_with_location("the weights.bin").unwrap());
    let x = Tensor::zeros(DType::F32, &[1, 32]).unwrap();
    let run_with_location = |location| open_with_location(location)?.run(&[("x", &x), ("flag", &create_flag(true))]);
    assert_fails(run_with_location("absent.bin"), Status::NotFound, "absent.bin");
    assert_fails(run_with_location("../the weights.bin"), Status::InvalidArgument, "inside the same directory");
}
