//! Evaluates constant graphs: weights while a model loads, and small constants while its graph is built.

use std::collections::HashMap;
use std::sync::Arc;

use super::executor::CpuExecutor;
use crate::graph::plan::{BufferId, Plan, PlanOptions, Role};
use crate::graph::{Data, Graph, Op, StoredRange};
use crate::tensor::AlignedBytes;
use crate::{Result, bail, ensure, error};

/// The bytes of each stored range, and the number of constants that have yet to read them.
type RangeContents = HashMap<StoredRange, (AlignedBytes, usize)>;

/// Evaluates a weight's `graph`. `ranges` holds the contents of each range of
/// [`crate::graph::plan::Buffer::list_stored_ranges`].
pub fn compute_weight(graph: &Graph, ranges: Vec<(StoredRange, AlignedBytes)>) -> Result<AlignedBytes> {
    let mut contents: RangeContents = ranges.into_iter().map(|(range, bytes)| (range, (bytes, 0))).collect();
    if let [node] = &graph.nodes[..]
        && let Op::Constant(data) = &node.op
    {
        return read_constant(&mut contents, data);
    }
    let plan = Arc::new(Plan::new(graph, PlanOptions { fuse: true, fold: false }));
    let mut executor = CpuExecutor::new(plan.clone());
    let get_constant = |buffer: BufferId| match &plan.buffers[buffer].role {
        Role::Weight(source) if let Op::Constant(data) = &source.nodes[0].op => Some((buffer, data)),
        _ => None,
    };
    let constants: Vec<_> = plan.weights().filter_map(get_constant).collect();
    for &(_, data) in &constants {
        if let Data::Stored(range) = data
            && let Some((_, use_count)) = contents.get_mut(range)
        {
            *use_count += 1;
        }
    }
    for (buffer, data) in constants {
        executor.load_weight(buffer, read_constant(&mut contents, data)?)?;
    }
    executor.begin(&[[0; 0]; 0])?;
    executor.run()?;
    executor.into_output(0)
}

/// Returns the bytes of `data`. The last use of a stored range moves its bytes out of `contents`, and others copy them.
fn read_constant(contents: &mut RangeContents, data: &Data) -> Result<AlignedBytes> {
    match data {
        Data::Inline(bytes) => AlignedBytes::from_slice(bytes),
        Data::Stored(range) => {
            let entry = contents.get_mut(range).filter(|(bytes, _)| bytes.len() as u64 == range.length);
            let (bytes, use_count) =
                entry.ok_or_else(|| error!(InvalidArgument, "the bytes of a weight were not provided"))?;
            *use_count = use_count.saturating_sub(1);
            if *use_count > 0 { AlignedBytes::from_slice(bytes) } else { Ok(std::mem::take(bytes)) }
        }
    }
}

/// [`compute_weight`], for the weight in `buffer` of `plan`.
pub fn compute_plan_weight(
    plan: &Plan,
    buffer: BufferId,
    ranges: Vec<(StoredRange, AlignedBytes)>,
) -> Result<AlignedBytes> {
    let Role::Weight(graph) = &plan.buffers[buffer].role else { bail!(Internal, "buffer {buffer} is not a weight") };
    compute_weight(graph, ranges)
}

/// Evaluates a constant graph whose data is all inline. It is this backend's [`crate::graph::EvaluateFn`].
pub fn evaluate_constant(graph: &Graph) -> Result<Vec<u8>> {
    ensure!(graph.inputs.is_empty(), Internal, "expected a constant graph, got one with inputs");
    Ok(compute_weight(graph, Vec::new())?.to_vec())
}
