//! A generated shader, with the bindings, uniforms and cost estimate that dispatching it requires.

use crate::graph::SymInt;
use crate::graph::plan::BufferId;

/// The estimated cost of loading or storing one element, in multiply-adds: the ratio of the two rates that
/// [`crate::gpu::Limits::DEFAULT`] assumes.
pub const MEMORY_ACCESS_COST: i64 = 16;

/// Denotes the buffer that a prepass writes, which is not in the plan. All steps of an executor share it.
pub const SCRATCH_BUFFER: BufferId = BufferId::MAX;

/// The number of tilings of a tunable variant. The one with index 0 is the default.
pub const TILING_COUNT: usize = 4;

/// One implementation of a step.
pub struct ShaderVariant {
    /// WGSL without the library functions that it calls.
    pub code: String,
    pub interface: ShaderInterface,
    /// Nonzero for the sizes that this variant is meant for. A run selects the first variant with a nonzero condition.
    pub condition: SymInt,
    /// A shader that runs first, and the number of bytes that it writes to [`SCRATCH_BUFFER`].
    pub prepass: Option<(Box<ShaderVariant>, SymInt)>,
    /// Whether the shader depends on `Target::tiling_index`. All tilings must have the same uniform fields, the same
    /// summation order and no prepass.
    pub is_tunable: bool,
}

impl ShaderVariant {
    /// Sets [`Self::prepass`]. `shader` must not have a prepass itself.
    pub fn with_prepass(self, shader: ShaderVariant, scratch_bytes: SymInt) -> ShaderVariant {
        ShaderVariant { prepass: Some((Box::new(shader), scratch_bytes)), ..self }
    }
}

/// Binding 0 is the uniform, binding 1 is the step's output, and the remaining bindings are `inputs`. The uniform
/// consists of the start and end of the workgroup range to run, followed by `params`.
pub struct ShaderInterface {
    /// The plan buffer and chunk index of each read-only binding.
    pub inputs: Vec<(BufferId, usize)>,
    pub params: Vec<SymInt>,
    pub workgroup_count: SymInt,
    /// The estimated cost of the most expensive workgroup, in multiply-adds.
    pub workgroup_cost: SymInt,
}

/// The evaluated size and cost of a dispatch. See [`ShaderInterface`].
#[derive(Clone, Copy, Default)]
pub struct Workload {
    pub workgroup_count: u32,
    pub workgroup_cost: u64,
}

impl ShaderInterface {
    pub fn uniform_bytes(&self) -> u64 {
        4 * (2 + self.params.len() as u64)
    }

    pub fn evaluate_workload(&self, evaluate: &dyn Fn(&SymInt) -> i64) -> Workload {
        Workload {
            workgroup_count: evaluate(&self.workgroup_count) as u32,
            workgroup_cost: evaluate(&self.workgroup_cost).unsigned_abs(),
        }
    }

    /// Appends the uniform for the full workgroup range to `uniform_words`, and returns the workload.
    pub fn evaluate(&self, evaluate: &dyn Fn(&SymInt) -> i64, uniform_words: &mut Vec<u32>) -> Workload {
        let workload = self.evaluate_workload(evaluate);
        uniform_words.extend([0, workload.workgroup_count]);
        uniform_words.extend(self.params.iter().map(|param| evaluate(param) as u32));
        workload
    }
}
