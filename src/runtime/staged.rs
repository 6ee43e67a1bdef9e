//! Runs a graph that is partitioned into stages: host operators run between them, and the weights of a streamed stage
//! are loaded for each run and freed after it.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use super::execute::{Input, LoadedPlan, RunInputs};
use super::executor::{Backend, Device, Location};
use super::host::{Host, HostTensor};
use super::inspect::{Explanation, Inspection, StepReport};
use super::partition::{Stage, StageInput};
use super::source::HostCall;
use super::weights::WeightLoader;
use crate::graph::plan::{Plan, PlanOptions};
use crate::graph::{Graph, NodeId};
use crate::tensor::DType;
use crate::{Result, bail, ensure};

struct CompiledStage {
    plan: Arc<Plan>,
    inputs: Vec<StageInput>,
    outputs: Vec<NodeId>,
    /// `None` for a streamed stage.
    resident: Option<LoadedPlan>,
}

enum Part {
    Stage(CompiledStage),
    Call(HostCall),
}

impl Part {
    /// The nodes whose elements it reads.
    fn list_consumed_nodes(&self) -> Vec<NodeId> {
        match self {
            Part::Stage(stage) => {
                stage.inputs.iter().filter(|input| input.axis.is_none()).map(|input| input.node).collect()
            }
            Part::Call(call) => call.arguments.iter().flatten().copied().collect(),
        }
    }
}

/// The stages and host operators of one graph. Tensors pass between them through the host.
pub(super) struct StagedPlan {
    parts: Vec<Part>,
    files: Rc<[String]>,
    inputs: Vec<(NodeId, DType)>,
    outputs: Vec<NodeId>,
    /// For each node, the index of the last part that reads it. The graph's outputs outlive every part.
    last_consumer: HashMap<NodeId, usize>,
}

impl StagedPlan {
    /// Plans and loads the `stages` of `graph`, whose first `input_count` inputs are the model's.
    /// A streamed stage is loaded once too, so that its errors surface now.
    pub async fn load(
        host: &impl Host,
        backend: &dyn Backend,
        (graph, input_count): (&Graph, usize),
        (stages, calls): (Vec<Stage>, Vec<HostCall>),
        files: Rc<[String]>,
        options: PlanOptions,
    ) -> Result<(Self, Explanation)> {
        let mut explanation = Explanation::default();
        let mut parts = Vec::new();
        let mut stages = stages.into_iter().peekable();
        let mut calls = calls.into_iter().peekable();
        loop {
            // A call precedes the stage that starts at its first result.
            if let Some(call) = calls.next_if(|call| stages.peek().is_none_or(|stage| call.results[0] <= stage.start)) {
                explanation.push_host_call(describe_call(host, &call));
                parts.push(Part::Call(call));
                continue;
            }
            let Some(Stage { graph, inputs, outputs, is_resident, .. }) = stages.next() else { break };
            let plan = Arc::new(Plan::new(&graph, options));
            let loaded = LoadedPlan::load(host, backend, plan.clone(), files.clone()).await?;
            explanation.push_plan(&*loaded.executor);
            parts.push(Part::Stage(CompiledStage { plan, inputs, outputs, resident: is_resident.then_some(loaded) }));
        }
        let inputs =
            graph.inputs[..input_count].iter().map(|port| (port.node, graph.nodes[port.node].ty.dtype)).collect();
        let outputs: Vec<NodeId> = graph.outputs.iter().map(|port| port.node).collect();
        let mut last_consumer = HashMap::new();
        for (index, part) in parts.iter().enumerate() {
            last_consumer.extend(part.list_consumed_nodes().into_iter().map(|node| (node, index)));
        }
        last_consumer.extend(outputs.iter().map(|&node| (node, usize::MAX)));
        Ok((StagedPlan { parts, files, inputs, outputs, last_consumer }, explanation))
    }

    pub fn resident_plans(&mut self) -> impl Iterator<Item = &mut LoadedPlan> {
        self.parts
            .iter_mut()
            .filter_map(|part| if let Part::Stage(stage) = part { stage.resident.as_mut() } else { None })
    }

    /// See [`LoadedPlan::run`]. No stage keeps state, so `inputs` has no [`Input::Resident`].
    pub async fn run<H: Host>(
        &mut self,
        host: &H,
        backend: &dyn Backend,
        inputs: &RunInputs<'_, '_, H::Tensor>,
        mut inspection: Option<&mut Inspection<'_>>,
        get_output_device: &dyn Fn(usize) -> Option<Device>,
        outputs: &mut Vec<Option<H::Tensor>>,
    ) -> Result<()> {
        let mut values = HashMap::new();
        for (index, &(node, dtype)) in self.inputs.iter().enumerate() {
            values.insert(node, import_input(host, (inputs.get_input)(index), dtype, false)?);
        }
        let mut shapes: HashMap<NodeId, Vec<usize>> =
            values.iter().map(|(&node, tensor)| (node, tensor.shape().to_vec())).collect();
        // The other values belong to the caller or to a host operator, either of which may change them later.
        let mut owned_nodes = HashSet::new();

        let streamed_plans = self.parts.iter().filter_map(|part| match part {
            Part::Stage(stage) if stage.resident.is_none() => Some(stage.plan.clone()),
            _ => None,
        });
        let mut streamed_plans = streamed_plans.collect::<Vec<_>>().into_iter();
        let mut prefetch_next =
            || streamed_plans.next().map(|plan| WeightLoader::start(host, &plan, &self.files, backend.device(), true));
        let mut prefetched = prefetch_next();
        yield_to_reads(host, prefetched.is_some()).await;

        for (index, part) in self.parts.iter_mut().enumerate() {
            let consumed_nodes = part.list_consumed_nodes();
            let (nodes, results) = match part {
                Part::Call(call) => (&call.results, run_call(host, call, &values, inspection.as_deref_mut()).await?),
                Part::Stage(stage) => {
                    let mut streamed;
                    let loaded = match &mut stage.resident {
                        Some(resident) => resident,
                        None => {
                            let loader = prefetched.take().expect("each streamed stage is prefetched");
                            streamed =
                                LoadedPlan::load_with(host, backend, stage.plan.clone(), self.files.clone(), loader)
                                    .await?;
                            prefetched = prefetch_next();
                            yield_to_reads(host, prefetched.is_some()).await;
                            &mut streamed
                        }
                    };
                    let get_size_carrier = |input: &StageInput| {
                        [0, input.axis.and_then(|axis| shapes[&input.node].get(axis).copied()).unwrap_or(0)]
                    };
                    let size_carriers: Vec<[usize; 2]> = stage.inputs.iter().map(get_size_carrier).collect();
                    let get_input = |index: usize| match stage.inputs[index] {
                        StageInput { node, axis: None } => Input::Tensor(&values[&node]),
                        StageInput { axis: Some(_), .. } => Input::Bytes(&size_carriers[index], &[]),
                    };
                    let stage_inputs =
                        RunInputs { last_position_only: inputs.last_position_only, ..RunInputs::new(&get_input) };
                    if let Some(inspection) = inspection.as_deref_mut() {
                        inspection.inspect_plan(host, loaded, &stage_inputs).await?;
                    }
                    let device = loaded.executor.device();
                    loaded.run(host, &stage_inputs, &|_| Some(device), outputs).await?;
                    owned_nodes.extend(stage.outputs.iter().copied());
                    (&stage.outputs, outputs.drain(..).flatten().collect())
                }
            };
            for (&node, tensor) in nodes.iter().zip(results) {
                shapes.insert(node, tensor.shape().to_vec());
                values.insert(node, tensor);
            }
            for node in consumed_nodes.into_iter().filter(|node| self.last_consumer[node] == index) {
                values.remove(&node);
            }
            if host.should_yield() {
                host.yield_now().await;
            }
        }

        outputs.clear();
        for (index, node) in self.outputs.iter().enumerate() {
            let transfer = |device| host.transfer_tensor(&values[node], Some(device), !owned_nodes.remove(node));
            outputs.push(get_output_device(index).map(transfer));
        }
        host.flush().await
    }
}

/// Returns a host tensor with the value of `input`, which shares a tensor's storage unless `copy`.
pub(super) fn import_input<H: Host>(
    host: &H,
    input: Input<'_, H::Tensor>,
    dtype: DType,
    copy: bool,
) -> Result<H::Tensor> {
    match input {
        Input::Tensor(tensor) => Ok(host.transfer_tensor(tensor, None, copy)),
        Input::Bytes(shape, bytes) => host.create_tensor(dtype, shape, Location::Host(bytes), Device::Cpu),
        Input::Resident(_) => bail!(Internal, "a resident input has no elements outside its executor"),
    }
}

/// Lets the host send the requests of a prefetch before a stage takes the thread.
async fn yield_to_reads(host: &impl Host, is_prefetching: bool) {
    if is_prefetching {
        host.yield_now().await;
    }
}

fn describe_call(host: &impl Host, call: &HostCall) -> StepReport {
    StepReport::from_host_call(&call.name, host.get_operator_device(&*call.operator))
}

async fn run_call<H: Host>(
    host: &H,
    call: &HostCall,
    values: &HashMap<NodeId, H::Tensor>,
    inspection: Option<&mut Inspection<'_>>,
) -> Result<Vec<H::Tensor>> {
    let arguments: Vec<_> = call.arguments.iter().map(|node| node.map(|node| &values[&node])).collect();
    let start_ms = host.get_time_ms();
    let results = host.call_operator(&*call.operator, &arguments).await?;
    ensure!(
        results.len() == call.results.len(),
        InvalidArgument,
        "node {:?}: its shape rule changed its number of outputs from {} to {}",
        call.name,
        call.results.len(),
        results.len()
    );
    if let Some(inspection) = inspection {
        inspection.record_host_call(describe_call(host, call), host.get_time_ms() - start_ms);
    }
    Ok(results)
}
