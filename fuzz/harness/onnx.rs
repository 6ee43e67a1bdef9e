//! Fuzzes the ONNX document operations, the compiler and the CPU executor.

use std::sync::Arc;

use prost::Message;
use tensorspan::cpu::{CpuExecutor, compute_weight, evaluate_constant};
use tensorspan::graph::plan::{Plan, PlanOptions, Role};
use tensorspan::graph::{Graph, Kernel};
use tensorspan::onnx::proto::{ModelProto, TensorProto};
use tensorspan::onnx::{Dim, Document, ImportOptions, InputSpec, ModelHeaderParser, ModelLayout};
use tensorspan::runtime::partition_graph;
use tensorspan::source::Limits;
use tensorspan::tensor::AlignedBytes;
use tensorspan::{Result, ensure};

use super::{ignore_expected_error, read_clamped};

/// Execution stops at a tensor or a loop above these limits, which would be slow even for a valid model.
const MAX_ELEMENTS: u64 = 1 << 14;
const MAX_TRIP_COUNT: i64 = 64;

/// The bits of a model's `model_version`, which the crate ignores, select the options of [`fuzz_compile`].
mod mode {
    pub const DYNAMIC_SIZES: i64 = 1;
    pub const CONSTANT_INPUTS: i64 = 2;
    pub const UNOPTIMIZED: i64 = 4;
    pub const CHANNELS_LAST: i64 = 8;
    pub const STREAMED: i64 = 16;
}

/// Calls every document operation that does not run the model.
pub fn fuzz_document(file: &[u8]) {
    let header = ignore_expected_error(ModelHeaderParser::parse_bytes(file, &Limits::default()));
    assert_eq!(ignore_expected_error(parse_header_incrementally(file)), header);
    let Some(header) = header else { return };
    ignore_expected_error(ModelLayout::new(&header, 16, Some("weights")));
    let Some(document) = ignore_expected_error(Document::decode(&header)) else { return };
    let outputs = document.info().outputs;
    let options = ImportOptions::default();
    let last_output: Vec<String> = outputs.last().map(|output| output.name.clone()).into_iter().collect();
    document.listing();
    ignore_expected_error(document.export(&options, &outputs, evaluate_constant));
    ignore_expected_error(document.clone().extract(None, &last_output, &options, evaluate_constant));
    ignore_expected_error(document.clone().infer_shapes(&options, evaluate_constant));
    ignore_expected_error(document.clone().validate(&options, evaluate_constant));
    ignore_expected_error(document.finish(&options, evaluate_constant));
}

fn parse_header_incrementally(file: &[u8]) -> Result<Vec<u8>> {
    let mut parser = ModelHeaderParser::new(&Limits::default());
    tensorspan::source::run_parser(&mut parser, file.len() as u64, |range| {
        Ok(read_clamped(file, range.offset, 64).to_vec())
    })
}

/// Imports, plans and runs a model. An initializer that is also an input supplies the value of that input.
pub fn fuzz_compile(file: &[u8]) {
    let Ok(mut model) = ModelProto::decode(file) else { return };
    let bits = model.model_version();
    let has_mode = |mode: i64| bits & mode != 0;
    let graph = model.graph.get_or_insert_default();
    let is_input = |tensor: &mut TensorProto| {
        !has_mode(mode::CONSTANT_INPUTS) && graph.input.iter().any(|input| input.name == tensor.name)
    };
    let inputs: Vec<TensorProto> = graph.initializer.extract_if(.., is_input).collect();
    let create_spec = |tensor: &TensorProto| {
        let dim = |(axis, &size): (usize, &i64)| match has_mode(mode::DYNAMIC_SIZES) {
            true => Dim::Name(format!("{}_{axis}", tensor.name())),
            false => Dim::Size(size as u32),
        };
        InputSpec { name: tensor.name().into(), shape: tensor.dims.iter().enumerate().map(dim).collect(), dtype: None }
    };
    let options = ImportOptions {
        specs: inputs.iter().map(create_spec).collect(),
        optimize: !has_mode(mode::UNOPTIMIZED),
        channels_last_inputs: has_mode(mode::CHANNELS_LAST),
        channels_last_outputs: has_mode(mode::CHANNELS_LAST),
        weight_budget: has_mode(mode::STREAMED).then_some(64),
        ..ImportOptions::default()
    };
    ignore_expected_error(specialize_and_run(&model.encode_to_vec(), &options, &inputs));
}

fn specialize_and_run(file: &[u8], options: &ImportOptions, inputs: &[TensorProto]) -> Result<()> {
    let document = Document::decode(file)?;
    let mut specialization_key: Vec<Arc<[u8]>> = Vec::new();
    while specialization_key.len() < 8 {
        let imported = document.import(options, evaluate_constant, &specialization_key)?;
        let create_plan =
            |graph: &Graph| Arc::new(Plan::new(graph, PlanOptions { fuse: options.optimize, fold: true }));
        let stages = partition_graph(&imported.graph, imported.inputs.len(), &[], options.weight_budget);
        stages.iter().for_each(|stage| drop(create_plan(&stage.graph)));
        let mut outputs = run_plan(create_plan(&imported.graph), inputs)?;
        if !imported.is_probe {
            break;
        }
        specialization_key.push(outputs.remove(0));
    }
    Ok(())
}

fn check_element_count(element_count: u64) -> Result<()> {
    ensure!(element_count <= MAX_ELEMENTS, ResourceExhausted, "{element_count} elements exceed {MAX_ELEMENTS}");
    Ok(())
}

fn check_graph_size(graph: &Graph) -> Result<()> {
    graph.nodes.iter().try_for_each(|node| check_element_count(node.ty.static_numel().unwrap_or(0)))
}

fn run_plan(plan: Arc<Plan>, inputs: &[TensorProto]) -> Result<Vec<Arc<[u8]>>> {
    let mut executor = CpuExecutor::new(plan.clone());
    for buffer in plan.weights() {
        let Role::Weight(graph) = &plan.buffers[buffer].role else { continue };
        check_graph_size(graph)?;
        let stored = plan.buffers[buffer]
            .list_stored_ranges()
            .into_iter()
            .map(|range| Ok((range, AlignedBytes::zeroed(range.length)?)));
        executor.load_weight(buffer, compute_weight(graph, stored.collect::<Result<_>>()?)?)?;
    }
    let find_input = |name: &str| inputs.iter().find(|tensor| tensor.name() == name);
    let shapes = plan.inputs.iter().map(|(name, ty)| {
        let size = |axis| find_input(name).and_then(|tensor| tensor.dims.get(axis)).copied().unwrap_or(2);
        ty.shape.iter().enumerate().map(|(axis, dim)| dim.as_constant().unwrap_or(size(axis)) as u32 as usize).collect()
    });
    executor.begin(&shapes.collect::<Vec<Vec<usize>>>())?;
    for (buffer, (name, _)) in plan.inputs.iter().enumerate() {
        let target = executor.bytes_mut(buffer);
        let bytes = find_input(name).map_or(&[][..], TensorProto::raw_data);
        check_element_count(target.len() as u64 / 8)?;
        target.iter_mut().zip(bytes.iter().cycle()).for_each(|(target, byte)| *target = *byte);
    }
    for (index, step) in plan.steps.iter().enumerate() {
        let call = executor.schedule().call(index);
        call.inputs.iter().chain(&call.outputs).try_for_each(|operand| check_element_count(operand.numel() as u64))?;
        if let Kernel::Loop(body) = &step.kernel {
            check_graph_size(&body.graph)?;
            ensure!(call.params[0] <= MAX_TRIP_COUNT, ResourceExhausted, "the trip count exceeds {MAX_TRIP_COUNT}");
        }
        executor.execute_next_step(&mut || false)?;
    }
    Ok((0..plan.outputs.len()).map(|index| executor.output(index).1.into()).collect())
}
