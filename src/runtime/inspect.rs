//! Describes, times and cross-checks the steps of a plan.

use std::sync::Arc;

use super::execute::{LoadedPlan, RunInputs};
use super::executor::{Backend, Device, Executor, Location, RunMode};
use super::host::Host;
use super::verify::{Mismatch, compare_elements};
use crate::graph::plan::Plan;
use crate::{Result, error};

/// One kernel call or host operator, and whatever was measured of it.
#[derive(Clone, Debug, Default, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StepReport {
    /// The kernel family, or `"custom"`.
    pub kind: &'static str,
    /// The device that runs the step.
    pub device: Device,
    /// The model's nodes that it computes.
    pub nodes: Vec<String>,
    /// In a profile: its duration.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub milliseconds: Option<f64>,
    /// In a profile on the CPU: see [`crate::graph::plan::Call::count_operations`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operations: Option<f64>,
    /// In a verification: see [`Mismatch::relative_error`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub relative_error: Option<f64>,
    /// In a verification: the element that differs most, if any does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worst: Option<Mismatch>,
}

impl StepReport {
    fn from_step(plan: &Plan, index: usize, device: Device) -> Self {
        let step = &plan.steps[index];
        let nodes = step.origins.iter().map(ToString::to_string).collect();
        StepReport { kind: step.kernel.family(), device, nodes, ..StepReport::default() }
    }

    pub(super) fn from_host_call(name: &str, device: Device) -> Self {
        StepReport { kind: "custom", device, nodes: vec![name.into()], ..StepReport::default() }
    }
}

enum ExplainedPart {
    /// A plan, and the device of each of its steps.
    Plan(Arc<Plan>, Vec<Device>),
    HostCall(StepReport),
}

/// The steps of a run, in order. It holds no weights.
#[derive(Default)]
pub struct Explanation(Vec<ExplainedPart>);

impl Explanation {
    pub(super) fn push_plan(&mut self, executor: &dyn Executor) {
        let plan = executor.schedule().plan().clone();
        let devices = (0..plan.steps.len()).map(|step| executor.get_step_device(step)).collect();
        self.0.push(ExplainedPart::Plan(plan, devices));
    }

    pub(super) fn push_host_call(&mut self, report: StepReport) {
        self.0.push(ExplainedPart::HostCall(report));
    }

    /// Describes each step, with no measurements.
    pub fn list_steps(&self) -> Vec<StepReport> {
        let mut reports = Vec::new();
        for part in &self.0 {
            match part {
                ExplainedPart::HostCall(report) => reports.push(report.clone()),
                ExplainedPart::Plan(plan, devices) => reports.extend(
                    devices.iter().enumerate().map(|(step, &device)| StepReport::from_step(plan, step, device)),
                ),
            }
        }
        reports
    }
}

/// A measurement of each step of a run.
pub(super) struct Inspection<'a> {
    /// The backend to compare with. Without one, the steps are timed.
    pub other_backend: Option<&'a dyn Backend>,
    pub reports: Vec<StepReport>,
}

impl Inspection<'_> {
    pub async fn inspect_plan<H: Host>(
        &mut self,
        host: &H,
        loaded: &mut LoadedPlan,
        inputs: &RunInputs<'_, '_, H::Tensor>,
    ) -> Result<()> {
        let Some(backend) = self.other_backend else {
            self.reports.extend(loaded.profile(host, inputs).await?);
            return Ok(());
        };
        let mut other = LoadedPlan::load(host, backend, loaded.plan().clone(), loaded.files.clone()).await?;
        let (cpu, gpu) =
            if loaded.executor.device() == Device::Cpu { (loaded, &mut other) } else { (&mut other, loaded) };
        self.reports.extend(gpu.verify(host, inputs, cpu, inputs).await?);
        Ok(())
    }

    pub fn record_host_call(&mut self, report: StepReport, milliseconds: f64) {
        self.reports.push(match self.other_backend {
            None => StepReport { milliseconds: Some(milliseconds), ..report },
            Some(_) => StepReport { relative_error: Some(0.0), ..report },
        });
    }
}

impl LoadedPlan {
    /// Runs the plan and times each step: by the GPU's timestamps where it has them, else by the host's clock.
    pub async fn profile<H: Host>(
        &mut self,
        host: &H,
        inputs: &RunInputs<'_, '_, H::Tensor>,
    ) -> Result<Vec<StepReport>> {
        self.start(host, inputs, RunMode::Profile).await?;
        let mut reports = Vec::new();
        let mut start_ms = host.get_time_ms();
        while let Some(step) = self.resume(host, false).await? {
            let device = self.executor.get_step_device(step);
            let seconds = self.executor.get_step_seconds(&|range, target| host.read_mapped(range, target));
            if device == Device::Gpu && seconds.is_none() {
                host.wait_until_idle().await?;
            }
            let milliseconds = seconds.map_or_else(|| host.get_time_ms() - start_ms, |seconds| seconds * 1e3);
            let count_operations =
                || self.executor.schedule().call(step).count_operations(&self.plan().steps[step].kernel);
            reports.push(StepReport {
                milliseconds: Some(milliseconds),
                operations: (self.executor.device() == Device::Cpu).then(count_operations),
                ..StepReport::from_step(self.plan(), step, device)
            });
            start_ms = host.get_time_ms();
        }
        self.finish(host).await?;
        Ok(reports)
    }

    /// Runs each step here and on `reference`, a CPU executor of the same plan, and compares the results. The
    /// reference continues from this executor's results, so that errors do not accumulate.
    pub async fn verify<H: Host>(
        &mut self,
        host: &H,
        inputs: &RunInputs<'_, '_, H::Tensor>,
        reference: &mut LoadedPlan,
        reference_inputs: &RunInputs<'_, '_, H::Tensor>,
    ) -> Result<Vec<StepReport>> {
        reference.start(host, reference_inputs, RunMode::Verify).await?;
        self.start(host, inputs, RunMode::Verify).await?;
        let plan = self.plan().clone();
        let mut reports = Vec::new();
        while let Some(step) = self.resume(host, true).await? {
            reference.resume(host, true).await?;
            let device = self.executor.get_step_device(step);
            let mut mismatch = None;
            if let Some(output) = plan.steps[step].outputs.first().filter(|_| is_last_writer(&plan, step)) {
                let expected = reference.executor.get_buffer_mut(output.buffer);
                let expected = expected.ok_or_else(|| error!(Internal, "the reference executor is not on the CPU"))?;
                let mut actual = vec![0; expected.len()];
                match self.executor.locate_step_result(step) {
                    Location::Host(bytes) => actual.copy_from_slice(bytes),
                    Location::Readback(range) => host.read_mapped(range, &mut actual),
                    Location::Device(..) => {
                        return Err(error!(Internal, "the result of step {step} was not read back"));
                    }
                }
                mismatch = compare_elements(output.dtype, expected, &actual)?.filter(|_| device == Device::Gpu);
                expected.copy_from_slice(&actual);
            }
            reports.push(StepReport {
                relative_error: Some(mismatch.map_or(0.0, |mismatch| mismatch.relative_error)),
                worst: mismatch,
                ..StepReport::from_step(&plan, step, device)
            });
        }
        reference.finish(host).await?;
        self.finish(host).await?;
        Ok(reports)
    }
}

/// Whether the buffer that `step` writes is complete after it.
fn is_last_writer(plan: &Plan, step: usize) -> bool {
    let buffer = plan.steps[step].outputs[0].buffer;
    let later_steps = plan.steps.iter().take(plan.buffers[buffer].live_range.end).skip(step + 1);
    !later_steps.flat_map(|later| &later.outputs).any(|view| view.buffer == buffer)
}
