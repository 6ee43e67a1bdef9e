//! The control-flow operators, whose attributes are subgraphs.

use super::invocation::{Invocation, SubgraphImporter};
use super::scope::Item;
use crate::graph::{Builder, Iteration, LoopResults, SymInt, Value};
use crate::onnx::document::{Dim, ValueInfo};
use crate::onnx::ops::OpContext;
use crate::onnx::proto::{GraphProto, ValueInfoProto};
use crate::tensor::DType;
use crate::{Error, Result, Status, ensure};

type Items<'g> = Result<Vec<Item<'g>>>;

fn to_tensors<'g>(items: &[Item<'g>]) -> Result<Vec<Value<'g>>> {
    items.iter().map(Item::tensor).collect()
}

fn to_items<'g>(values: impl IntoIterator<Item = Value<'g>>) -> Vec<Item<'g>> {
    values.into_iter().map(Item::Tensor).collect()
}

/// Returns a stack of no tensors of the type that `port` declares, in which a dynamic size is 0.
fn create_empty_stack<'g>(graph: &'g Builder, port: &ValueInfoProto) -> Option<Value<'g>> {
    let ValueInfo { dtype, shape, .. } = ValueInfo::from_proto(port);
    let to_size = |dim: &Dim| SymInt::from(if let Dim::Size(size) = dim { i64::from(*size) } else { 0 });
    let shape: Vec<SymInt> = std::iter::once(0.into()).chain(shape.iter().flatten().map(to_size)).collect();
    graph.full(&shape, 0, dtype?).ok()
}

/// Lowers `If`. Only the branch that is taken is added to the graph.
pub(super) fn lower_if<'d, 'g>(importer: &mut dyn SubgraphImporter<'d, 'g>, node: &Invocation<'d, 'g>) -> Items<'g> {
    let then_branch = node.get_subgraph("then_branch")?;
    let else_branch = node.get_subgraph("else_branch")?;
    importer
        .lower_subgraph(if node.op.input(0)?.specialize_int()? != 0 { then_branch } else { else_branch }, Vec::new())
}

pub(super) fn lower_loop<'d, 'g>(importer: &mut dyn SubgraphImporter<'d, 'g>, node: &Invocation<'d, 'g>) -> Items<'g> {
    let op = &node.op;
    let body = node.get_subgraph("body")?;
    let carried = node.get_inputs_from(2)?;
    check_output_count(body, 1 + carried.len())?;
    let mut trip_count = op.optional_input(0).map_or(Ok(i64::MAX.into()), |trip_count| trip_count.read_size())?;
    if let Some(initial_condition) = op.optional_input(1) {
        trip_count =
            trip_count * initial_condition.read_bounded_sizes((0, 1))?.first().cloned().unwrap_or(SymInt::from(0));
    }
    let result = build_loop(importer, op, body, &trip_count, carried.clone());
    let is_invalid = |error: &Error| !op.graph.needs_specialization() && error.status != Status::ResourceExhausted;
    if result.as_ref().is_err_and(is_invalid) && op.graph.specialize_size(&trip_count)? <= 0 {
        // A body that never runs may be invalid for its inputs.
        let scan_ports = body.output[1 + carried.len()..].iter();
        if let Some(outputs) = scan_ports.map(|port| create_empty_stack(op.graph, port)).collect::<Option<Vec<_>>>() {
            return Ok([carried, to_items(outputs)].concat());
        }
    }
    result
}

fn build_loop<'d, 'g>(
    importer: &mut dyn SubgraphImporter<'d, 'g>,
    op: &OpContext<'g>,
    body: &'d GraphProto,
    trip_count: &SymInt,
    mut carried: Vec<Item<'g>>,
) -> Items<'g> {
    let condition = op.graph.full(&[], 1, DType::Bool)?;
    let mut lower_iteration = |iteration_index: Value<'g>, state: Vec<Item<'g>>| {
        let mut results =
            importer.lower_subgraph(body, [to_items([iteration_index, condition]), state.clone()].concat())?;
        let outputs = to_tensors(&results.split_off(1 + state.len()))?;
        // The specification ignores the body's condition if the node has no condition input. ONNX Runtime does not,
        // and exporters rely on that to express `break`.
        let again = Some(results[0].tensor()?);
        Result::Ok((results.split_off(1), Iteration { state: Vec::new(), outputs, condition: again }))
    };
    if let Ok(state) = to_tensors(&carried) {
        let (state, outputs) = op.graph.while_loop(trip_count, &state, &mut |iteration_index, state| {
            let (state, iteration) = lower_iteration(iteration_index, to_items(state.iter().copied()))?;
            Ok(Iteration { state: to_tensors(&state)?, ..iteration })
        })?;
        return Ok(to_items(state.into_iter().chain(outputs)));
    }
    let has_iterations = op.graph.specialize_size(trip_count)? > 0;
    let (_, outputs) = op.graph.unroll_loop(trip_count, &[], &mut |iteration_index, _| {
        let (state, iteration) = lower_iteration(iteration_index, carried.clone())?;
        if has_iterations {
            carried = state;
        }
        Ok(iteration)
    })?;
    Ok([carried, to_items(outputs)].concat())
}

pub(super) fn lower_scan<'d, 'g>(importer: &mut dyn SubgraphImporter<'d, 'g>, node: &Invocation<'d, 'g>) -> Items<'g> {
    let op = &node.op;
    let body = node.get_subgraph("body")?;
    let is_batched = op.opset < 9;
    ensure!(!is_batched || op.optional_input(0).is_none(), UnsupportedOperator, "sequence_lens is not supported");
    let inputs = to_tensors(&node.get_inputs_from(usize::from(is_batched))?)?;
    let (state, outputs) = if is_batched {
        let batch = inputs.first().map_or(Ok(0.into()), |input| input.dim(0))?;
        op.graph.scan(&batch, &[], &mut |batch_index, _| {
            let batch_inputs: Vec<_> = inputs.iter().map(|input| input.take(0, batch_index)).collect::<Result<_>>()?;
            let (state, outputs) = lower_unbatched_scan(importer, op, body, &batch_inputs)?;
            Ok((Vec::new(), [state, outputs].concat()))
        })?
    } else {
        lower_unbatched_scan(importer, op, body, &inputs)?
    };
    Ok(to_items(state.into_iter().chain(outputs)))
}

fn lower_unbatched_scan<'d, 'g>(
    importer: &mut dyn SubgraphImporter<'d, 'g>,
    op: &OpContext<'g>,
    body: &'d GraphProto,
    inputs: &[Value<'g>],
) -> Result<LoopResults<'g>> {
    let scan_input_count = op.get_required("num_scan_inputs", OpContext::get_int)?;
    let input_count = inputs.len();
    ensure!(
        (1..=input_count as i64).contains(&scan_input_count),
        InvalidArgument,
        "num_scan_inputs must be from 1 to {input_count}, got {scan_input_count}"
    );
    let (state, sequences) = inputs.split_at(input_count - scan_input_count as usize);
    check_output_count(body, state.len())?;
    let get_list_attribute =
        |name: &str, index: usize| Ok(op.get_ints(name)?.and_then(|values| values.get(index).copied()).unwrap_or(0));
    let apply_direction = |value: Value<'g>, name: &str, index: usize| {
        if get_list_attribute(name, index)? == 0 { Ok(value) } else { value.flip(0) }
    };
    let directions = if op.opset < 9 { "directions" } else { "scan_input_directions" };
    let prepare_input = |(index, input): (usize, &Value<'g>)| {
        apply_direction(input.move_axis(get_list_attribute("scan_input_axes", index)?, 0)?, directions, index)
    };
    let sequences: Vec<Value<'g>> = sequences.iter().enumerate().map(prepare_input).collect::<Result<_>>()?;
    let count = sequences[0].dim(0)?;
    for sequence in &sequences {
        op.graph.require_equal(&count, &sequence.dim(0)?, "the scan inputs must have equal lengths, got {} and {}")?;
    }
    let (state, outputs) = op.graph.scan(&count, state, &mut |iteration_index, state| {
        let slices: Vec<_> =
            sequences.iter().map(|sequence| sequence.take(0, iteration_index)).collect::<Result<_>>()?;
        let mut results = to_tensors(&importer.lower_subgraph(body, to_items(state.iter().copied().chain(slices)))?)?;
        let outputs = results.split_off(state.len());
        Ok((results, outputs))
    })?;
    op.ignore_attributes(&["scan_output_directions", "scan_output_axes"]);
    let prepare_output = |(index, output)| {
        apply_direction(output, "scan_output_directions", index)?
            .move_axis(0, get_list_attribute("scan_output_axes", index)?)
    };
    Ok((state, outputs.into_iter().enumerate().map(prepare_output).collect::<Result<_>>()?))
}

pub(super) fn lower_sequence_map<'d, 'g>(
    importer: &mut dyn SubgraphImporter<'d, 'g>,
    node: &Invocation<'d, 'g>,
) -> Items<'g> {
    let body = node.get_subgraph("body")?;
    let inputs = node.get_inputs_from(0)?;
    let mut outputs = vec![Vec::new(); body.output.len()];
    let length = node.get_input(0)?.sequence()?.len();
    for index in 0..length {
        let select_element = |input: &Item<'g>| match input {
            Item::Sequence(values) => {
                ensure!(
                    values.len() == length,
                    ShapeMismatch,
                    "the sequences must have equal lengths, got {length} and {}",
                    values.len()
                );
                Ok(Item::Tensor(values[index]))
            }
            other => Ok(other.clone()),
        };
        let results =
            to_tensors(&importer.lower_subgraph(body, inputs.iter().map(select_element).collect::<Result<_>>()?)?)?;
        outputs.iter_mut().zip(results).for_each(|(sequence, result)| sequence.push(result));
    }
    Ok(outputs.into_iter().map(|values| Item::Sequence(values.into())).collect())
}

fn check_output_count(body: &GraphProto, min_count: usize) -> Result<()> {
    let count = body.output.len();
    ensure!(count >= min_count, InvalidArgument, "the body must have at least {min_count} outputs, got {count}");
    Ok(())
}
