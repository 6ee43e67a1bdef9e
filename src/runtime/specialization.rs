//! The compile driver: turns one graph of a model into loaded plans.

use std::rc::Rc;
use std::sync::Arc;

use super::execute::{LoadedPlan, RunInputs};
use super::executor::{Backend, Device};
use super::host::Host;
use super::inspect::{Explanation, Inspection};
use super::last_position::select_last_positions;
use super::partition::partition_graph;
use super::source::SourceGraph;
use super::staged::StagedPlan;
use crate::Result;
use crate::graph::plan::{Plan, PlanOptions, StateBinding};

/// How the runtime plans a model's graphs.
#[derive(Clone, Copy, Debug)]
pub struct CompileOptions {
    /// See [`PlanOptions::fuse`].
    pub fuse: bool,
    /// The maximum bytes of weights that one graph holds at once. The rest are streamed in each run.
    pub weight_budget: Option<u64>,
}

enum Body {
    Whole(LoadedPlan),
    Staged(StagedPlan),
}

/// One graph or probe of a model, ready to run.
pub(super) struct Specialization {
    pub is_probe: bool,
    pub explanation: Rc<Explanation>,
    body: Body,
}

impl Specialization {
    pub async fn compile(
        host: &impl Host,
        backend: &dyn Backend,
        source: SourceGraph,
        options: CompileOptions,
    ) -> Result<Self> {
        let input_count = source.count_model_inputs();
        let SourceGraph { mut graph, is_probe, files, calls, decoder } = source;
        if let Some(decoder) = decoder.filter(|_| !is_probe) {
            select_last_positions(&mut graph, &decoder, &calls, None);
        }
        let stages = partition_graph(&graph, input_count, &calls, options.weight_budget);
        let plan_options = PlanOptions { fuse: options.fuse, fold: true };
        let (body, explanation) = if stages.is_empty() {
            let plan = Arc::new(Plan::new(&graph, plan_options));
            drop(graph);
            let loaded = LoadedPlan::load(host, backend, plan, files.into()).await?;
            let mut explanation = Explanation::default();
            explanation.push_plan(&*loaded.executor);
            (Body::Whole(loaded), explanation)
        } else {
            let (staged, explanation) =
                StagedPlan::load(host, backend, (&graph, input_count), (stages, calls), files.into(), plan_options)
                    .await?;
            (Body::Staged(staged), explanation)
        };
        Ok(Specialization { is_probe, explanation: Rc::new(explanation), body })
    }

    /// The plan that can keep a session's state, which a partitioned graph lacks.
    pub fn stateful_plan(&mut self) -> Option<&mut LoadedPlan> {
        if let Body::Whole(loaded) = &mut self.body { Some(loaded) } else { None }
    }

    /// How the plan keeps the input with this index between runs, if it can.
    pub fn find_state(&self, input: usize) -> Option<StateBinding> {
        let Body::Whole(loaded) = &self.body else { return None };
        let states = &loaded.plan().states;
        states.binary_search_by_key(&input, |state| state.input).ok().map(|index| states[index])
    }

    pub fn release_working_memory(&mut self) {
        match &mut self.body {
            Body::Whole(loaded) => loaded.executor.release_working_memory(),
            Body::Staged(staged) => staged.resident_plans().for_each(|loaded| loaded.executor.release_working_memory()),
        }
    }

    /// See [`LoadedPlan::run`]. With an `inspection`, `outputs` is unspecified.
    pub async fn run<H: Host>(
        &mut self,
        host: &H,
        backend: &dyn Backend,
        inputs: &RunInputs<'_, '_, H::Tensor>,
        inspection: Option<&mut Inspection<'_>>,
        get_output_device: &dyn Fn(usize) -> Option<Device>,
        outputs: &mut Vec<Option<H::Tensor>>,
    ) -> Result<()> {
        // Boxing the uncommon paths keeps the state of an ordinary run small.
        match (&mut self.body, inspection) {
            (Body::Whole(loaded), None) => loaded.run(host, inputs, get_output_device, outputs).await,
            (Body::Whole(loaded), Some(inspection)) => Box::pin(inspection.inspect_plan(host, loaded, inputs)).await,
            (Body::Staged(staged), inspection) => {
                Box::pin(staged.run(host, backend, inputs, inspection, get_output_device, outputs)).await
            }
        }
    }
}
