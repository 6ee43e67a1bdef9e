//! Structure-aware mutations of a model. Most byte-level mutations only corrupt a length, and never reach an operator.

use fastrand::Rng;
use prost::Message;
use tensorspan::onnx::ValueInfo;
use tensorspan::onnx::ops::{dtype_from_code, list_operators};
use tensorspan::onnx::proto::tensor_shape_proto::dimension;
use tensorspan::onnx::proto::{
    AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, type_proto,
};

const STRUCTURAL_OPERATORS: [&str; 6] =
    ["Identity", "Optional", "SequenceAt", "SequenceConstruct", "SequenceLength", "SplitToSequence"];

/// Mutates the model in the first `size` bytes of `file` and returns its new size. `None` defers to libFuzzer's mutator.
pub fn mutate(file: &mut [u8], size: usize, seed: u32) -> Option<usize> {
    let rng = &mut Rng::with_seed(seed.into());
    let mut model = ModelProto::decode(file.get(..size)?).ok().filter(|_| rng.u8(..6) > 0)?;
    // A mutation that does not apply to this model is retried, since it would waste a run.
    (0..4).find_map(|_| mutate_model(&mut model, rng));
    encode_model(&model, file)
}

/// Writes a crossover of the models `first` and `second` to `output`, and returns its size.
pub fn cross_over(first: &[u8], second: &[u8], output: &mut [u8], seed: u32) -> Option<usize> {
    let mut model = ModelProto::decode(first).ok()?;
    splice_models(&mut model, ModelProto::decode(second).ok()?, &mut Rng::with_seed(seed.into()))?;
    encode_model(&model, output)
}

fn encode_model(model: &ModelProto, mut output: &mut [u8]) -> Option<usize> {
    model.encode(&mut output).ok().map(|()| model.encoded_len())
}

fn choose_mut<'a, T>(items: &'a mut [T], rng: &mut Rng) -> Option<&'a mut T> {
    rng.choice(items)
}

/// Returns a small integer, or one near a power of two.
fn generate_integer(rng: &mut Rng) -> i64 {
    let power = 1i64 << rng.choice([4, 8, 12, 16, 20, 24, 28, 30, 31, 32, 33, 40, 62, 63]).unwrap_or(0);
    match rng.u8(..8) {
        0..3 => rng.i64(0..3),
        3..5 => rng.i64(-4..9),
        5..7 => power.wrapping_add(rng.i64(-1..2)),
        _ => power.wrapping_neg(),
    }
}

fn generate_float(rng: &mut Rng) -> f32 {
    let special_values = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, 1e-30, 0.5];
    rng.choice(special_values).filter(|_| rng.bool()).unwrap_or_else(|| generate_integer(rng) as f32)
}

/// Removes, adds or replaces an item, or replaces them all.
fn mutate_list<T: Clone>(items: &mut Vec<T>, item: T, rng: &mut Rng) {
    let index = rng.usize(..=items.len());
    match rng.u8(..8) {
        0 => items.fill(item),
        _ if index == items.len() => items.insert(rng.usize(..=index), item),
        1 => drop(items.remove(index)),
        _ => items[index] = item,
    }
}

fn mutate_model(model: &mut ModelProto, rng: &mut Rng) -> Option<()> {
    match rng.u8(..16) {
        0 => model.model_version = Some(model.model_version() ^ 1 << rng.u8(..5)),
        1 => choose_mut(&mut model.opset_import, rng)?.version = Some(rng.i64(1..28)),
        2 if !model.functions.is_empty() => {
            let function = choose_mut(&mut model.functions, rng)?;
            mutate_node(choose_mut(&mut function.node, rng)?, &function.input, rng)?;
        }
        3..7 => mutate_size_everywhere(model.graph.as_mut()?, rng)?,
        7 => mutate_type_everywhere(model.graph.as_mut()?, rng)?,
        _ => mutate_graph(model.graph.as_mut()?, Vec::new(), rng)?,
    }
    Some(())
}

/// Replaces every occurrence of one dimension, so that dimensions that must be equal stay equal.
fn mutate_size_everywhere(graph: &mut GraphProto, rng: &mut Rng) -> Option<()> {
    let old = *choose_mut(&mut choose_mut(&mut graph.initializer, rng)?.dims, rng)?;
    let new = if rng.u8(..3) == 0 { 0 } else { generate_integer(rng).saturating_abs().min(i32::MAX.into()) };
    let replace = |size: &mut i64| *size = if *size == old { new } else { *size };
    for tensor in &mut graph.initializer {
        tensor.dims.iter_mut().for_each(replace);
        resize_data(tensor);
    }
    if rng.bool() {
        let attributes = graph.node.iter_mut().flat_map(|node| &mut node.attribute);
        attributes.flat_map(|attribute| attribute.ints.iter_mut().chain(&mut attribute.i)).for_each(replace);
    }
    Some(())
}

fn mutate_type_everywhere(graph: &mut GraphProto, rng: &mut Rng) -> Option<()> {
    let old = choose_mut(&mut graph.initializer, rng)?.data_type;
    let new = Some(rng.i32(1..29));
    for tensor in graph.initializer.iter_mut().filter(|tensor| tensor.data_type == old) {
        tensor.data_type = new;
        resize_data(tensor);
    }
    graph
        .input
        .iter_mut()
        .filter_map(get_tensor_type)
        .filter(|ty| ty.elem_type == old)
        .for_each(|ty| ty.elem_type = new);
    Some(())
}

fn get_tensor_type(port: &mut ValueInfoProto) -> Option<&mut type_proto::Tensor> {
    let type_proto::Value::TensorType(ty) = port.r#type.as_mut()?.value.as_mut()? else { return None };
    Some(ty)
}

fn list_value_names(graph: &GraphProto) -> impl Iterator<Item = String> {
    let inputs = graph.input.iter().map(|input| input.name().into());
    let weights = graph.initializer.iter().map(|tensor| tensor.name().into());
    inputs.chain(weights).chain(graph.node.iter().flat_map(|node| node.output.clone()))
}

fn mutate_graph(graph: &mut GraphProto, mut names: Vec<String>, rng: &mut Rng) -> Option<()> {
    names.extend(list_value_names(graph).chain([String::new()]));
    match rng.u8(..16) {
        0..6 => mutate_tensor(choose_mut(&mut graph.initializer, rng)?, rng)?,
        6 => {
            let ty = get_tensor_type(choose_mut(&mut graph.input, rng)?)?;
            match &mut ty.shape {
                Some(shape) if rng.bool() => {
                    choose_mut(&mut shape.dim, rng)?.value = Some(dimension::Value::DimValue(generate_integer(rng)));
                }
                _ => ty.elem_type = Some(rng.i32(1..29)),
            }
        }
        7 => choose_mut(&mut graph.output, rng)?.name = rng.choice(names),
        // Makes a weight an input, or an input a weight.
        8 => {
            let tensor = choose_mut(&mut graph.initializer, rng)?;
            if graph.input.extract_if(.., |input| input.name == tensor.name).count() == 0 {
                let dtype = dtype_from_code(tensor.data_type().into()).ok();
                graph.input.push(ValueInfo { name: tensor.name().into(), dtype, shape: None }.to_proto());
            }
        }
        _ => mutate_node(choose_mut(&mut graph.node, rng)?, &names, rng)?,
    }
    Some(())
}

fn mutate_node(node: &mut NodeProto, names: &[String], rng: &mut Rng) -> Option<()> {
    match rng.u8(..8) {
        0 => {
            let standard = STRUCTURAL_OPERATORS.map(|name| ("", name));
            let all: Vec<_> =
                list_operators().map(|operator| (operator.domain, operator.name)).chain(standard).collect();
            let (domain, name) = rng.choice(all)?;
            node.domain = Some(domain.into());
            node.op_type = Some(name.into());
        }
        1 => mutate_list(&mut node.input, rng.choice(names)?.clone(), rng),
        2 if rng.bool() => mutate_list(&mut node.output, format!("made{}", rng.u8(..)), rng),
        2 => drop(node.attribute.remove(rng.choice(0..node.attribute.len())?)),
        _ => mutate_attribute(choose_mut(&mut node.attribute, rng)?, names, rng)?,
    }
    Some(())
}

fn mutate_attribute(attribute: &mut AttributeProto, names: &[String], rng: &mut Rng) -> Option<()> {
    match attribute {
        AttributeProto { g: Some(graph), .. } => mutate_graph(graph, names.into(), rng)?,
        AttributeProto { t: Some(tensor), .. } => mutate_tensor(tensor, rng)?,
        AttributeProto { i: Some(value), .. } => *value = generate_integer(rng),
        AttributeProto { f: Some(value), .. } => *value = generate_float(rng),
        AttributeProto { s: Some(text), .. } => mutate_list(text, *rng.choice(b"abij.,-> ")?, rng),
        AttributeProto { floats, .. } if !floats.is_empty() => mutate_list(floats, generate_float(rng), rng),
        AttributeProto { ints, .. } => mutate_list(ints, generate_integer(rng), rng),
    }
    Some(())
}

fn mutate_tensor(tensor: &mut TensorProto, rng: &mut Rng) -> Option<()> {
    let dtype = dtype_from_code(tensor.data_type().into()).ok()?;
    match rng.u8(..8) {
        0 => tensor.data_type = Some(rng.i32(1..29)),
        1..5 => mutate_list(&mut tensor.dims, generate_integer(rng), rng),
        _ => {
            let value = match dtype.name() {
                "float32" => generate_float(rng).to_le_bytes().to_vec(),
                _ => generate_integer(rng).to_le_bytes().to_vec(),
            };
            let elements = tensor.raw_data.as_mut()?.chunks_mut(dtype.bits().div_ceil(8));
            rng.choice(elements)?.iter_mut().zip(value).for_each(|(target, byte)| *target = byte);
        }
    }
    resize_data(tensor);
    Some(())
}

/// Resizes the data of `tensor` to match its shape, since a mismatch would be rejected before any operator runs.
fn resize_data(tensor: &mut TensorProto) -> Option<()> {
    let count = tensor.dims.iter().try_fold(1u64, |count, &size| count.checked_mul(size.try_into().ok()?))?;
    let bytes = dtype_from_code(tensor.data_type().into()).ok()?.packed_bytes(count).filter(|&bytes| bytes < 2048)?;
    tensor.raw_data = Some(tensor.raw_data().iter().chain(&[0; 8]).cycle().take(bytes as usize).copied().collect());
    Some(())
}

/// Copies an attribute from `other` to a node of `model`, or appends the graph of `other` and feeds it from `model`.
fn splice_models(model: &mut ModelProto, other: ModelProto, rng: &mut Rng) -> Option<()> {
    let graph = model.graph.as_mut()?;
    let mut added = other.graph?;
    if rng.bool() {
        let attribute = choose_mut(&mut choose_mut(&mut added.node, rng)?.attribute, rng)?;
        choose_mut(&mut graph.node, rng)?.attribute.push(attribute.clone());
        return Some(());
    }
    let suffix = rng.alphabetic();
    let ports = added.input.iter_mut().chain(&mut added.output).filter_map(|port| port.name.as_mut());
    let weights = added.initializer.iter_mut().filter_map(|tensor| tensor.name.as_mut());
    let values = added.node.iter_mut().flat_map(|node| node.input.iter_mut().chain(&mut node.output));
    ports.chain(weights).chain(values).filter(|name| !name.is_empty()).for_each(|name| name.push(suffix));
    *choose_mut(&mut added.node.first_mut()?.input, rng)? = graph.output.pop()?.name?;
    graph.node.extend(added.node);
    graph.input.extend(added.input);
    graph.output.extend(added.output);
    graph.initializer.extend(added.initializer);
    let is_new = |domain: &str| model.opset_import.iter().all(|opset| opset.domain() != domain);
    let opsets: Vec<_> = other.opset_import.into_iter().filter(|opset| is_new(opset.domain())).collect();
    model.opset_import.extend(opsets);
    Some(())
}
