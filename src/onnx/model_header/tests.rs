//! Seeded models with tensors in every field that the schema allows, encoded by prost.

use fastrand::Rng;
use prost::Message;

use super::{MAX_INLINE_BYTES, ModelHeaderParser};
use crate::onnx::Document;
use crate::onnx::proto::{
    AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto, TrainingInfoProto,
};
use crate::source::{ByteRange, Limits, Parser, run_parser};
use crate::{Result, Status};

/// Generates a model from a seed. Each tensor passes through `map_tensor`, so two models can differ in only that.
struct ModelGenerator<'a> {
    rng: Rng,
    map_tensor: &'a dyn Fn(TensorProto) -> TensorProto,
}

impl ModelGenerator<'_> {
    fn generate_list<T>(&mut self, max_count: usize, generate: impl Fn(&mut Self) -> T) -> Vec<T> {
        (0..self.rng.usize(..=max_count)).map(|_| generate(self)).collect()
    }

    fn generate_tensor(&mut self) -> TensorProto {
        let threshold = MAX_INLINE_BYTES as usize;
        let length = [0, 8, threshold, threshold + 1, threshold + 8, 3 * threshold][self.rng.usize(..6)];
        let mut tensor = TensorProto { name: Some("w".repeat(self.rng.usize(..200))), ..TensorProto::default() };
        match self.rng.usize(..5) {
            0 => tensor.float_data = (0..length / 4).map(|_| self.rng.f32()).collect(),
            1 => tensor.double_data = (0..length / 8).map(|_| self.rng.f64()).collect(),
            2 => tensor.int64_data = (0..length / 8).map(|_| self.rng.i64(..)).collect(),
            _ => tensor.raw_data = Some((0..length).map(|_| self.rng.u8(..)).collect()),
        }
        (self.map_tensor)(tensor)
    }

    fn generate_sparse(&mut self) -> SparseTensorProto {
        SparseTensorProto {
            values: Some(self.generate_tensor()),
            indices: Some(self.generate_tensor()),
            dims: vec![-1],
        }
    }

    fn generate_attribute(&mut self, depth: usize) -> AttributeProto {
        let mut attribute = AttributeProto { f: Some(1.5), ..AttributeProto::default() };
        match self.rng.usize(..if depth > 0 { 6 } else { 4 }) {
            0 => attribute.t = Some(self.generate_tensor()),
            1 => attribute.tensors = self.generate_list(2, Self::generate_tensor),
            2 => attribute.sparse_tensor = Some(self.generate_sparse()),
            3 => attribute.sparse_tensors = self.generate_list(1, Self::generate_sparse),
            4 => attribute.g = Some(self.generate_graph(depth - 1)),
            _ => attribute.graphs = self.generate_list(2, |generator| generator.generate_graph(depth - 1)),
        }
        attribute
    }

    fn generate_node(&mut self, depth: usize) -> NodeProto {
        NodeProto {
            attribute: self.generate_list(2, |generator| generator.generate_attribute(depth)),
            ..NodeProto::default()
        }
    }

    fn generate_graph(&mut self, depth: usize) -> GraphProto {
        GraphProto {
            node: self.generate_list(2, |generator| generator.generate_node(depth)),
            initializer: self.generate_list(2, Self::generate_tensor),
            sparse_initializer: self.generate_list(1, Self::generate_sparse),
            ..GraphProto::default()
        }
    }

    fn generate_model(&mut self) -> ModelProto {
        let function = |generator: &mut Self| FunctionProto {
            node: vec![generator.generate_node(1)],
            attribute_proto: vec![generator.generate_attribute(0)],
            ..FunctionProto::default()
        };
        let training = |generator: &mut Self| TrainingInfoProto {
            initialization: Some(generator.generate_graph(0)),
            algorithm: Some(generator.generate_graph(0)),
            ..TrainingInfoProto::default()
        };
        ModelProto {
            ir_version: Some(10),
            graph: Some(self.generate_graph(2)),
            functions: self.generate_list(1, function),
            training_info: self.generate_list(1, training),
            ..ModelProto::default()
        }
    }
}

fn generate_model(seed: u64, map_tensor: &dyn Fn(TensorProto) -> TensorProto) -> ModelProto {
    ModelGenerator { rng: Rng::with_seed(seed), map_tensor }.generate_model()
}

fn encode_model(seed: u64) -> Vec<u8> {
    generate_model(seed, &|tensor| tensor).encode_to_vec()
}

/// Parses `file`, supplying chunks of random lengths up to `max_length`.
fn parse_in_chunks(file: &[u8], limits: &Limits, rng: &mut Rng, max_length: u64) -> Result<Vec<u8>> {
    let mut parser = ModelHeaderParser::new(limits);
    if rng.bool() {
        parser.input().set_size(file.len() as u64);
    }
    run_parser(&mut parser, file.len() as u64, |range| {
        Ok(ByteRange { length: rng.u64(1..=max_length), ..range }.slice_clamped(file).to_vec())
    })
}

#[test]
fn the_header_does_not_depend_on_chunk_boundaries() {
    let mut rng = Rng::with_seed(1);
    let limits = Limits::default();
    for file in (0..30).map(encode_model) {
        let expected = ModelHeaderParser::parse_bytes(&file, &limits).unwrap();
        for max_length in [20, 40, 3000, 20_000] {
            assert!(parse_in_chunks(&file, &limits, &mut rng, max_length).unwrap() == expected);
        }
    }
}

#[test]
fn only_large_tensor_data_is_replaced_by_references() {
    for seed in 0..30 {
        let file = encode_model(seed);
        let to_reference = |tensor: TensorProto| {
            let floats = bytemuck::cast_slice(&tensor.float_data);
            let doubles = bytemuck::cast_slice(&tensor.double_data);
            let fields: [(u32, &[u8]); 3] = [(9, tensor.raw_data()), (4, floats), (10, doubles)];
            let Some((field, bytes)) = fields.into_iter().find(|(_, bytes)| bytes.len() as u64 > MAX_INLINE_BYTES)
            else {
                return tensor;
            };
            // The elements are random, so they occur once.
            let offset = file.windows(bytes.len()).position(|window| window == bytes).unwrap();
            let reference = super::create_self_reference(field, offset as u64, bytes.len() as u64);
            TensorProto { name: tensor.name, ..reference }
        };
        let header = ModelHeaderParser::parse_bytes(&file, &Limits::default()).unwrap();
        assert!(ModelProto::decode(&header[..]).unwrap() == generate_model(seed, &to_reference), "seed {seed}");
    }
}

#[test]
fn a_truncated_file_is_rejected_unless_it_ends_between_fields() {
    let mut rng = Rng::with_seed(2);
    let limits = Limits::default();
    for file in (0..20).map(encode_model) {
        let lengths: Vec<usize> = (0..20).map(|_| rng.usize(1..file.len())).collect();
        for length in lengths.into_iter().chain([1, 2, 3, file.len() - 1]) {
            let status = parse_in_chunks(&file[..length], &limits, &mut rng, 500).err().map(|error| error.status);
            assert_eq!(
                status,
                ModelProto::decode(&file[..length]).err().map(|_| Status::InvalidArgument),
                "truncated to {length} bytes"
            );
        }
    }
}

#[test]
fn the_result_for_a_corrupt_file_does_not_depend_on_chunk_boundaries() {
    let mut rng = Rng::with_seed(3);
    let limits = Limits::default();
    for file in (0..20).map(encode_model) {
        for round in 0..40 {
            let mut corrupt = file.clone();
            // The first bytes are nearly all keys and lengths.
            let mutation_end = if round % 2 == 0 { file.len().min(24) } else { file.len() };
            (0..=round % 3).for_each(|_| corrupt[rng.usize(..mutation_end)] = rng.u8(..));
            let expected = ModelHeaderParser::parse_bytes(&corrupt, &limits).map_err(|error| error.status);
            assert!(parse_in_chunks(&corrupt, &limits, &mut rng, 300).map_err(|error| error.status) == expected);
            let decoded = expected.and_then(|header| Document::decode(&header).map_err(|error| error.status));
            assert!(matches!(decoded, Ok(_) | Err(Status::InvalidArgument)));
        }
    }
}

#[test]
fn the_limit_counts_everything_but_weights() {
    let mut rng = Rng::with_seed(4);
    let limits = Limits { header_bytes: 5000, ..Limits::default() };
    let weight = TensorProto { raw_data: Some(vec![0; 9000]), ..TensorProto::default() };
    let graph = Some(GraphProto { initializer: vec![weight], ..GraphProto::default() });
    let large_weight = ModelProto { graph, ..ModelProto::default() }.encode_to_vec();
    let large_doc_string = ModelProto { doc_string: Some("a".repeat(9000)), ..ModelProto::default() }.encode_to_vec();
    for max_length in [100, 100_000] {
        assert!(parse_in_chunks(&large_weight, &limits, &mut rng, max_length).is_ok());
        assert_eq!(
            parse_in_chunks(&large_doc_string, &limits, &mut rng, max_length).unwrap_err().status,
            Status::ResourceExhausted
        );
    }
}
