//! Assembles the source, bindings and uniform fields of one shader.

use std::fmt::Write;

use super::target::Target;
use super::variant::{MEMORY_ACCESS_COST, ShaderInterface, ShaderVariant};
use crate::gpu::limits::Features;
use crate::graph::SymInt;
use crate::graph::plan::BufferId;

/// A partition of a workgroup into groups of threads that each reduce to one result.
#[derive(Clone, Copy)]
pub struct ReductionGroups {
    pub group_count: usize,
    /// The number of threads in a group: a power of two.
    pub lane_count: usize,
}

impl ReductionGroups {
    pub fn workgroup_size(self) -> usize {
        self.group_count * self.lane_count
    }
}

pub struct ShaderBuilder<'a> {
    pub(super) target: Target<'a>,
    /// See [`ShaderInterface::inputs`].
    pub(super) inputs: Vec<(BufferId, usize)>,
    /// The number of instructions in the shader's elementwise program or epilogue.
    pub(super) instruction_count: usize,
    params: Vec<(String, SymInt)>,
    code: String,
}

/// Appends a formatted line to a [`ShaderBuilder`].
macro_rules! wgsl {
    ($shader:expr, $($text:tt)+) => {
        $shader.append_line(format_args!($($text)+))
    };
}
pub(crate) use wgsl;

/// Returns the four arguments of a vec4 constructor, given the expression for each component index.
pub fn join_components(format_component: impl Fn(usize) -> String) -> String {
    [0, 1, 2, 3].map(format_component).join(", ")
}

const ENTRY_POINT: &str = "
@group(0) @binding(0) var<uniform> params: Params;
@compute @workgroup_size(WORKGROUP_SIZE)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(num_workgroups) grid: vec3u, @builtin(local_invocation_index) thread: u32) {
    let workgroup_index = params.workgroup_start + id.y * grid.x + id.x;
    if workgroup_index < params.workgroup_end { run_workgroup(workgroup_index, thread); }
}
";

impl<'a> ShaderBuilder<'a> {
    pub fn new(target: Target<'a>) -> Self {
        ShaderBuilder { target, inputs: Vec::new(), instruction_count: 0, params: Vec::new(), code: String::new() }
    }

    pub fn append_line(&mut self, text: std::fmt::Arguments<'_>) {
        writeln!(self.code, "{text}").expect("writing to a String cannot fail");
    }

    pub(super) fn enable_extension(&mut self, extension: &str) {
        self.code.insert_str(0, &format!("enable {extension};\n"));
    }

    /// The optional features that the shader may use.
    pub fn features(&self) -> Features {
        self.target.features
    }

    /// Lets the shader call subgroup functions if the device has them, and returns [`Features::subgroup_size`].
    pub fn enable_subgroups(&mut self) -> Option<usize> {
        let subgroup_size = self.target.features.subgroup_size?;
        // Native wgpu supports subgroups but rejects the directive.
        if cfg!(target_arch = "wasm32") {
            self.enable_extension("subgroups");
        }
        Some(subgroup_size)
    }

    /// Adds the uniform field `params.NAME` for each pair of name and value.
    pub fn add_params<const N: usize>(&mut self, params: [(&str, &SymInt); N]) {
        self.params.extend(params.map(|(name, value)| (name.to_owned(), value.clone())));
    }

    /// Adds the uniform field `params.NAME`, which holds the bits of `value`.
    pub fn add_float_param(&mut self, name: &str, value: f32) {
        self.add_params([(name, &i64::from(value.to_bits()).into())]);
    }

    /// Defines a `u32` constant for each pair of name and value.
    pub fn define_constants<const N: usize>(&mut self, constants: [(&str, usize); N]) {
        constants.iter().for_each(|(name, value)| wgsl!(self, "const {name} = {value}u;"));
    }

    /// Returns a WGSL expression for `value`. Only 0 and 1 become literals, because they let the compiler remove work.
    /// Any other value becomes a uniform field, so that steps of different sizes share a pipeline.
    pub fn format_size(&mut self, value: &SymInt) -> String {
        if let Some(literal @ (0 | 1)) = value.as_constant() {
            return format!("{literal}u");
        }
        let name = format!("size{}", self.params.len());
        self.add_params([(&name, value)]);
        format!("params.{name}")
    }

    /// Appends `template` without its comments. `unroll_counts` pairs markers with counts: a line that contains a marker
    /// is repeated that many times, with the marker replaced by 0, 1 and so on. A line may contain several markers.
    /// Unrolling here keeps accumulators in registers whether or not the driver unrolls loops.
    pub fn append_template(&mut self, template: &str, unroll_counts: &[(&str, usize)]) {
        for line in template.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("//")) {
            match unroll_counts.iter().find(|(marker, _)| line.contains(marker)) {
                Some(&(marker, count)) => {
                    for index in 0..count {
                        self.append_template(&line.replace(marker, &index.to_string()), unroll_counts);
                    }
                }
                None => wgsl!(self, "{line}"),
            }
        }
    }

    /// Defines `reduce_lanes`, `GROUP_COUNT` and `LANE_COUNT`; see `reduce_lanes.wgsl`.
    ///
    /// `subgroup_reduction` is the result as an expression of `partial`. It is used if the workgroup is one reduction
    /// group and one subgroup, which needs neither a barrier nor workgroup memory.
    pub fn define_lane_reduction(&mut self, groups: ReductionGroups, subgroup_reduction: Option<&str>) {
        let ReductionGroups { group_count, lane_count } = groups;
        self.define_constants([("GROUP_COUNT", group_count), ("LANE_COUNT", lane_count)]);
        let result = match subgroup_reduction {
            _ if lane_count == 1 => "partial",
            Some(result) if group_count == 1 && self.target.features.subgroup_size == Some(lane_count) => {
                self.enable_subgroups();
                result
            }
            _ => {
                self.define_constants([("FAN_IN", 1 << (lane_count.ilog2() / 2))]);
                return self.append_template(include_str!("reduce_lanes.wgsl"), &[]);
            }
        };
        wgsl!(self, "fn reduce_lanes(group: u32, lane: u32, partial: Accumulator) -> Accumulator {{");
        wgsl!(self, "return {result}; }}");
    }

    /// [`Self::define_lane_reduction`], with subgroup shuffles if the device has them and there is one group.
    /// `shuffled_value` is an expression for the `Accumulator` `value` of the lane whose index differs by `mask`.
    pub fn define_shuffled_reduction(&mut self, groups: ReductionGroups, shuffled_value: &str) {
        let Some(shuffle_width) = (groups.group_count == 1).then(|| self.enable_subgroups()).flatten() else {
            return self.define_lane_reduction(groups, None);
        };
        self.define_constants([
            ("GROUP_COUNT", 1),
            ("LANE_COUNT", groups.lane_count),
            ("SHUFFLE_WIDTH", shuffle_width),
        ]);
        wgsl!(self, "fn shuffle_accumulator(value: Accumulator, mask: u32) -> Accumulator {{");
        wgsl!(self, "return {shuffled_value}; }}");
        self.append_template(include_str!("reduce_subgroups.wgsl"), &[("$s", shuffle_width.ilog2() as usize)]);
    }

    /// Completes a shader that defines `run_workgroup(workgroup_index, thread)`. Returns `None` if it has more bindings
    /// than the device allows. See [`ShaderInterface`] for `workgroup_count` and `workgroup_cost`.
    pub fn finish(
        mut self,
        workgroup_size: usize,
        workgroup_count: SymInt,
        workgroup_cost: SymInt,
    ) -> Option<ShaderVariant> {
        let fields: Vec<String> = self.params.iter().map(|(name, _)| format!("{name}: u32")).collect();
        wgsl!(self, "struct Params {{ workgroup_start: u32, workgroup_end: u32, {} }}", fields.join(", "));
        wgsl!(self, "const WORKGROUP_SIZE = {workgroup_size}u;{ENTRY_POINT}");
        let is_within_limit = self.inputs.len() < self.target.limits.max_storage_buffers;
        let params = self.params.into_iter().map(|(_, value)| value).collect();
        let interface = ShaderInterface { inputs: self.inputs, params, workgroup_count, workgroup_cost };
        is_within_limit.then(|| ShaderVariant {
            code: self.code,
            interface,
            condition: 1.into(),
            prepass: None,
            is_tunable: false,
        })
    }

    /// Completes a shader that defines `run_thread(thread_index)`, which is called for each index below `thread_count`.
    /// One call processes `elements_per_thread` elements of each operand.
    pub fn finish_per_thread(mut self, thread_count: &SymInt, elements_per_thread: SymInt) -> Option<ShaderVariant> {
        const WORKGROUP_SIZE: i64 = 64;
        /// The estimated cost of an instruction, which may be a polynomial approximation, in multiply-adds.
        const INSTRUCTION_COST: i64 = 8;
        self.add_params([("thread_count", thread_count)]);
        wgsl!(self, "fn run_workgroup(workgroup_index: u32, thread: u32) {{");
        wgsl!(self, "let thread_index = workgroup_index * WORKGROUP_SIZE + thread;");
        wgsl!(self, "if thread_index < params.thread_count {{ run_thread(thread_index); }} }}");
        let element_cost =
            MEMORY_ACCESS_COST * (self.inputs.len() as i64 + 1) + INSTRUCTION_COST * self.instruction_count as i64;
        let workgroup_cost = elements_per_thread * (WORKGROUP_SIZE * element_cost);
        self.finish(WORKGROUP_SIZE as usize, thread_count.div_ceil(WORKGROUP_SIZE), workgroup_cost)
    }
}
