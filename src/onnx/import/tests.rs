//! Tests of name resolution and control flow, on models whose tensors are all int64.

use super::ImportOptions;
use crate::cpu::evaluate_constant;
use crate::cpu::tests::{Array, load_graph, run_executor};
use crate::onnx::proto::attribute_proto::AttributeType;
use crate::onnx::proto::{AttributeProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto};
use crate::onnx::{Dim, Document, ValueInfo};
use crate::tensor::DType;
use crate::{Result, Status};

/// Parses a node written as `output... = Operator input...`, with `_` for an omitted input.
fn parse_node(text: &str) -> NodeProto {
    let parse_names = |text: &str| text.split_whitespace().map(|name| name.replace('_', "")).collect::<Vec<_>>();
    let (outputs, call) = text.split_once('=').unwrap();
    let mut input = parse_names(call);
    NodeProto { op_type: Some(input.remove(0)), input, output: parse_names(outputs), ..NodeProto::default() }
}

fn parse_node_with_body(text: &str, body: GraphProto) -> NodeProto {
    let (name, r#type) = (Some("body".into()), Some(AttributeType::Graph.into()));
    NodeProto {
        attribute: vec![AttributeProto { name, r#type, g: Some(body), ..Default::default() }],
        ..parse_node(text)
    }
}

fn declare_value(name: &str, shape: &[usize]) -> crate::onnx::proto::ValueInfoProto {
    let shape = Some(shape.iter().map(|&dim| Dim::Size(dim as u32)).collect());
    ValueInfo { name: name.into(), dtype: Some(DType::I64), shape }.to_proto()
}

fn create_graph(inputs: &str, node: Vec<NodeProto>, outputs: &str) -> GraphProto {
    let declare_scalars = |names: &str| names.split_whitespace().map(|name| declare_value(name, &[])).collect();
    GraphProto { input: declare_scalars(inputs), node, output: declare_scalars(outputs), ..GraphProto::default() }
}

/// Runs `nodes` on the inputs `a` and `b`, and returns the output `y`. An input with one element is a scalar.
fn run_nodes(nodes: Vec<NodeProto>, a: &[f64], b: &[f64]) -> Result<Vec<f64>> {
    let [a, b] = [a, b].map(|values| {
        let shape = if values.len() == 1 { Vec::new() } else { vec![values.len()] };
        Array { dtype: DType::I64, shape, values: values.to_vec() }
    });
    let graph = GraphProto {
        input: vec![declare_value("a", &a.shape), declare_value("b", &b.shape)],
        ..create_graph("", nodes, "y")
    };
    let opset_import = vec![OperatorSetIdProto { domain: None, version: Some(17) }];
    let document = Document { model: ModelProto { opset_import, ..ModelProto::default() }, graph };
    let mut probe_results = Vec::new();
    loop {
        let imported = document.import(&ImportOptions::default(), evaluate_constant, &probe_results)?;
        let output = run_executor(&mut load_graph(&imported.graph)?, &[&a, &b])?.remove(0);
        if !imported.is_probe {
            return Ok(output.values);
        }
        probe_results.push(output.bytes().into());
    }
}

#[test]
fn a_sequence_position_may_be_negative() {
    let insert_and_read = |position: f64| {
        let nodes = ["s = SequenceConstruct a a", "t = SequenceInsert s b b", "y = SequenceAt t b"];
        run_nodes(nodes.map(parse_node).into(), &[7.0], &[position]).map_err(|error| error.status)
    };
    assert_eq!([0.0, 2.0].map(insert_and_read), [Ok(vec![0.0]), Ok(vec![2.0])]);
    // Position -1 inserts before the last element, which therefore stays last.
    assert_eq!(insert_and_read(-1.0), Ok(vec![7.0]));
    assert_eq!([3.0, -3.0].map(insert_and_read), [Err(Status::InvalidArgument), Err(Status::InvalidArgument)]);
}

#[test]
fn a_loop_body_may_shadow_the_output_of_a_later_node() {
    let body = create_graph("i on sum", vec![parse_node("y = Add sum i")], "on y");
    let nodes = vec![parse_node_with_body("total = Loop a _ b", body), parse_node("y = Neg total")];
    assert_eq!(run_nodes(nodes, &[4.0], &[10.0]).unwrap(), [-16.0]);
}

#[test]
fn a_tensor_with_two_producers_is_rejected() {
    let nodes = vec![parse_node("t = Neg a"), parse_node("y = Add t b"), parse_node("t = Abs a")];
    let error = run_nodes(nodes, &[4.0], &[10.0]).unwrap_err();
    assert!(error.status == Status::InvalidArgument && error.message.contains("\"t\""), "{error}");
}

#[test]
fn a_counted_loop_can_break() {
    let body = create_graph("i on last", vec![parse_node("again = Less i b")], "again i");
    assert_eq!(run_nodes(vec![parse_node_with_body("y = Loop a _ b", body)], &[9.0], &[3.0]).unwrap(), [3.0]);
}

#[test]
fn a_loop_with_no_iterations_may_have_an_invalid_body() {
    let body = create_graph("i on list", vec![parse_node("shorter = SequenceErase list")], "on shorter");
    let nodes = vec![
        parse_node("s = SequenceEmpty"),
        parse_node_with_body("t = Loop a _ s", body),
        parse_node("y = SequenceLength t"),
    ];
    assert_eq!(run_nodes(nodes.clone(), &[0.0], &[0.0]).unwrap(), [0.0]);
    assert_eq!(run_nodes(nodes, &[1.0], &[0.0]).unwrap_err().status, Status::InvalidArgument);
}

#[test]
fn a_loop_with_growing_state_accepts_an_empty_input() {
    let nodes = vec![
        parse_node("item = Gather a i"),
        parse_node("wider = Add item b"),
        parse_node("longer = Concat kept wider"),
    ];
    let mut body = create_graph("i on kept", nodes, "on longer");
    let (name, r#type) = (Some("axis".into()), Some(AttributeType::Int.into()));
    body.node[2].attribute.push(AttributeProto { name, r#type, i: Some(0), ..AttributeProto::default() });
    let nodes = vec![parse_node("n = Size a"), parse_node_with_body("y = Loop n _ b", body)];
    assert_eq!(run_nodes(nodes.clone(), &[], &[1.0, 2.0]).unwrap(), [1.0, 2.0]);
    assert_eq!(run_nodes(nodes, &[10.0, 20.0], &[1.0, 2.0]).unwrap(), [1.0, 2.0, 11.0, 12.0, 21.0, 22.0]);
}

#[test]
fn split_sizes_must_sum_to_the_axis_size() {
    let nodes = vec![parse_node("s = SplitToSequence a b"), parse_node("y = SequenceLength s")];
    assert_eq!(run_nodes(nodes.clone(), &[1.0; 5], &[2.0, 3.0]).unwrap(), [2.0]);
    assert_eq!(run_nodes(nodes, &[1.0; 5], &[2.0, 2.0]).unwrap_err().status, Status::InvalidArgument);
}

#[test]
fn a_data_dependent_shape_may_have_the_maximum_rank() {
    let shape = [&[2.0, -1.0][..], &[1.0; 14]].concat();
    let nodes = vec![parse_node("t = Reshape a b"), parse_node("u = Neg t"), parse_node("y = Shape u")];
    assert_eq!(run_nodes(nodes, &[1.0; 6], &shape).unwrap()[..3], [2.0, 3.0, 1.0]);
}

#[test]
fn expand_rejects_a_shape_that_does_not_broadcast() {
    let nodes = vec![parse_node("y = Expand a b")];
    assert_eq!(run_nodes(nodes.clone(), &[7.0, 8.0], &[2.0, 1.0]).unwrap(), [7.0, 8.0, 7.0, 8.0]);
    assert_eq!(run_nodes(nodes, &[7.0, 8.0], &[1.0, 3.0]).unwrap_err().status, Status::InvalidArgument);
}
