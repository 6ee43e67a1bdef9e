//! Derives the plan that [`super::kernel_check`] runs: one small call of each distinct language-model step of a plan.
//!
//! A step keeps its attributes, its epilogue and its symbolic views, so a device generates the same shaders for it as
//! for the original. Only the symbols' values and the matrix heights, which are uniforms, are small. Every operand is a
//! seeded constant.

use crate::graph::plan::{Buffer, BufferId, Plan, Role, RunParameter, Step, View};
use crate::graph::{
    Data, EXPERT_ROW_MULTIPLE, FakeTensor, Graph, Kernel, SampleSettings, SymInt, SymbolSource, WeightFormat,
};
use crate::tensor::{BlockType, CastOptions, DType, cast};

/// The number of tokens in each call.
const TOKEN_COUNT: i64 = 9;
/// The height of each matrix, before the remainder that keeps its alignment. It is not a whole number of tiles.
const MATRIX_HEIGHT: i64 = 20;
/// The number of experts in a stack.
const EXPERT_COUNT: i64 = 2;
/// The maximum number of logits in a row.
const MAX_VOCABULARY_SIZE: i64 = 300;
/// The number of distinct blocks that a matrix repeats. It is prime, so that adjacent rows differ.
const DISTINCT_BLOCK_COUNT: usize = 13;

/// A linear congruential generator.
struct Random(u32);

impl Random {
    fn next_byte(&mut self) -> u8 {
        self.0 = self.0.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (self.0 >> 24) as u8
    }

    /// Returns a value from -1 to 1.
    fn next_float(&mut self) -> f32 {
        self.next_byte();
        self.0 as i32 as f32 / i32::MAX as f32
    }

    /// Returns a block whose largest value is from 1/32 to 1/2. The scale of a K-quant is then often subnormal, as it is
    /// in real models.
    fn generate_block(&mut self, block_type: BlockType) -> Vec<u8> {
        let mut block = vec![0; block_type.bytes()];
        let mut values = vec![0.0; block_type.elements()];
        loop {
            block.fill_with(|| self.next_byte());
            block_type.dequantize(&block, &mut values).expect("both hold one block");
            if values.iter().all(|value| value.abs() <= 0.5) && values.iter().any(|value| value.abs() >= 1.0 / 32.0) {
                return block;
            }
        }
    }

    fn generate_matrix(&mut self, format: WeightFormat, byte_count: usize) -> Vec<u8> {
        let pattern: Vec<u8> = match format {
            WeightFormat::Blocks(block_type) => {
                (0..DISTINCT_BLOCK_COUNT).flat_map(|_| self.generate_block(block_type)).collect()
            }
            WeightFormat::Affine(format) => {
                let mut bytes = Vec::new();
                for _ in 0..DISTINCT_BLOCK_COUNT {
                    let zero_point = format.default_zero_point() as f32;
                    let header = [self.next_float() / zero_point, zero_point + self.next_float()];
                    bytes.extend(&bytemuck::bytes_of(&header)[..format.header_bytes()]);
                    bytes.extend((format.header_bytes()..format.block_bytes()).map(|_| self.next_byte()));
                }
                bytes
            }
            WeightFormat::Float(dtype) => {
                let values: Vec<f32> = (0..DISTINCT_BLOCK_COUNT * 31).map(|_| self.next_float()).collect();
                let mut bytes = vec![0; values.len() * dtype.bits() / 8];
                cast(
                    DType::F32,
                    bytemuck::cast_slice(&values),
                    dtype,
                    &mut bytes,
                    values.len(),
                    CastOptions::default(),
                )
                .expect("both hold the same number of floats");
                bytes
            }
        };
        let mut bytes = pattern.repeat(byte_count.div_ceil(pattern.len()));
        bytes.truncate(byte_count);
        bytes
    }
}

fn set_dense_shape(view: &mut View, shape: Vec<SymInt>) {
    *view = View { offset: view.offset.clone(), ..View::dense(view.buffer, &FakeTensor::new(view.dtype, shape)) };
}

fn set_axis(view: &mut View, axis: usize, size: SymInt) {
    let mut shape = view.shape.clone();
    shape[axis] = size;
    set_dense_shape(view, shape);
}

/// Reduces the height of `matrix`, and returns the new height.
fn shrink_matrix(matrix: &mut View) -> i64 {
    let height = matrix.shape[0].as_constant().expect("a constant matrix has a fixed shape");
    let height = height.min(MATRIX_HEIGHT + height % 4);
    set_axis(matrix, 0, height.into());
    height
}

/// Returns a small version of `step` that refers to no buffer, or `None` if its kernel is not checked.
fn shrink_step(step: &Step) -> Option<Step> {
    let mut step = Step { origins: Vec::new(), ..step.clone() };
    match &mut step.kernel {
        Kernel::MatMulQuantized(projection) => {
            let matrices = &mut step.inputs[1..=projection.formats.len()];
            let width = SymInt::from(if let Some(expert_rows) = &mut projection.expert_rows {
                *expert_rows = EXPERT_ROW_MULTIPLE;
                step.params[0] = 0.into();
                matrices.iter_mut().for_each(|matrix| set_axis(matrix, 0, (EXPERT_COUNT * *expert_rows as i64).into()));
                *expert_rows as i64
            } else {
                let heights: Vec<_> = matrices.iter_mut().map(shrink_matrix).collect();
                if projection.gate.is_some() { heights[0] } else { heights.iter().sum() }
            });
            let output = &mut step.outputs[0];
            set_axis(output, output.shape.len() - 1, width.clone());
            for extra in &mut step.extras {
                extra.shape[1] = width.clone();
                if !extra.strides[0].equals_constant(0) {
                    extra.strides[0] = width.clone();
                }
            }
        }
        Kernel::GatherQuantized(_) => {
            shrink_matrix(&mut step.inputs[1]);
            step.params[0] = 1.into();
        }
        Kernel::Sample => {
            let vocabulary_size = step.inputs[0].shape[1].minimum(MAX_VOCABULARY_SIZE);
            set_axis(&mut step.inputs[0], 1, vocabulary_size.clone());
            set_axis(&mut step.inputs[2], 0, vocabulary_size);
        }
        Kernel::AppendKv(..) | Kernel::CachedAttention(_) => {}
        _ => return None,
    }
    step.inputs.iter_mut().chain(&mut step.extras).chain(&mut step.outputs).for_each(|view| view.buffer = 0);
    Some(step)
}

struct CheckPlanBuilder {
    plan: Plan,
    symbol_values: Vec<i64>,
    random: Random,
}

impl CheckPlanBuilder {
    fn add_buffer(&mut self, ty: FakeTensor, role: Role) -> BufferId {
        let start = if matches!(role, Role::Weight(_)) { 0 } else { self.plan.steps.len() };
        self.plan.buffers.push(Buffer { ty, role, live_range: start..start + 1 });
        self.plan.buffers.len() - 1
    }

    /// Adds the constant that operand `index` of `step` reads through `view`.
    fn add_operand(&mut self, step: &Step, index: usize, view: &View) -> BufferId {
        let evaluate = |size: &SymInt| size.evaluate(&self.symbol_values);
        let spans = view.shape.iter().zip(&view.strides).map(|(size, stride)| (evaluate(size) - 1) * evaluate(stride));
        let element_count = evaluate(&view.offset) + spans.sum::<i64>() + 1;
        let random = &mut self.random;
        let format = match &step.kernel {
            Kernel::MatMulQuantized(projection) => projection.formats.get(index.wrapping_sub(1)).copied(),
            Kernel::GatherQuantized(format) => (index == 1).then_some(*format),
            _ => None,
        };
        // The sums of a matmul stay near 1, where an activation function neither saturates nor is linear.
        let lhs_amplitude = 4.0 / (evaluate(step.inputs[0].shape.last().unwrap_or(&1.into())) as f32).sqrt();
        let mut generate_word = |offset: i64| match (&step.kernel, index) {
            (Kernel::GatherQuantized(_), _) => (3 * offset as u32).to_le_bytes(),
            (Kernel::MatMulQuantized(_), _) if view.dtype == DType::I32 => {
                ((offset % (EXPERT_COUNT + 1)) as u32).to_le_bytes()
            }
            _ if view.dtype == DType::I32 => ((offset % 2 * TOKEN_COUNT) as u32).to_le_bytes(),
            (Kernel::Sample, 0) => (4.0 * random.next_float()).to_le_bytes(),
            (Kernel::Sample, 1) => get_sample_setting(offset as usize).to_le_bytes(),
            (Kernel::Sample, _) => (1.0 + 0.25 * random.next_float()).to_le_bytes(),
            (Kernel::MatMulQuantized(projection), _)
                if index == if projection.norm_epsilon.is_some() { step.inputs.len() - 1 } else { 0 } =>
            {
                (lhs_amplitude * random.next_float()).to_le_bytes()
            }
            _ => random.next_float().to_le_bytes(),
        };
        let (shape, bytes) = match format {
            Some(format) => (view.shape.clone(), self.random.generate_matrix(format, element_count as usize)),
            None => (vec![element_count.into()], (0..element_count).flat_map(&mut generate_word).collect()),
        };
        let ty = FakeTensor::new(view.dtype, shape);
        self.add_buffer(ty.clone(), Role::Weight(Graph::from_constant(ty, Data::Inline(bytes.into()))))
    }

    /// Appends `step` with new buffers, and returns its output with a fixed shape. `cache` replaces operand 1.
    fn add_step(&mut self, template: &Step, cache: Option<BufferId>) -> View {
        let mut step = template.clone();
        for (index, view) in step.inputs.iter_mut().chain(&mut step.extras).enumerate() {
            view.buffer = cache.filter(|_| index == 1).unwrap_or_else(|| self.add_operand(template, index, view));
            self.plan.buffers[view.buffer].live_range.end = self.plan.steps.len() + 1;
        }
        let role = if matches!(step.kernel, Kernel::AppendKv(..)) { Role::State } else { Role::Temporary };
        let output = &mut step.outputs[0];
        output.buffer = self.add_buffer(FakeTensor::new(output.dtype, output.shape.clone()), role);
        let mut output = self.plan.steps.push_mut(step).outputs[0].clone();
        let shape = output.shape.iter().map(|size| size.evaluate(&self.symbol_values).into()).collect();
        set_dense_shape(&mut output, shape);
        output
    }
}

/// Returns the element at `offset` of a `settings` operand whose rows use every combination of filters.
fn get_sample_setting(offset: usize) -> f32 {
    let row = offset / SampleSettings::WIDTH;
    let settings = SampleSettings {
        top_k: [0.0, 40.0][row % 2],
        top_p: [1.0, 0.9][row / 2 % 2],
        min_p: [0.0, 0.05][row / 4 % 2],
        temperature: if row == 8 { 0.0 } else { 0.8 },
        uniform: (row as f32 + 0.5) / TOKEN_COUNT as f32,
    };
    settings.to_row()[offset % SampleSettings::WIDTH]
}

/// Returns a plan without inputs, whose outputs are named after the first model nodes that need each checked step.
pub fn create_check_plan(plan: &Plan) -> Plan {
    let mut symbol_values = Vec::new();
    for source in plan.symbols() {
        symbol_values.push(match source {
            SymbolSource::Derived(expression) => expression.evaluate(&symbol_values),
            SymbolSource::RunParameter(index) if RunParameter::from_index(*index) == RunParameter::Position => 0,
            _ => TOKEN_COUNT,
        });
    }
    let mut builder =
        CheckPlanBuilder { plan: Plan::with_symbol_values(&symbol_values), symbol_values, random: Random(1) };
    let mut checked_steps = Vec::new();
    // A cache has no portable layout, so `AppendKv` is checked through the attention that reads it.
    for step in plan.steps.iter().filter(|step| !matches!(step.kernel, Kernel::AppendKv(..))) {
        let Some(small_step) = shrink_step(step) else { continue };
        let append_step = match step.kernel {
            Kernel::CachedAttention(_) => {
                shrink_step(&plan.steps[plan.buffers[step.inputs[1].buffer].live_range.start])
            }
            _ => None,
        };
        let steps = (append_step, small_step);
        if !checked_steps.contains(&steps) {
            let cache = steps.0.as_ref().map(|append_step| builder.add_step(append_step, None).buffer);
            let output = builder.add_step(&steps.1, cache);
            builder.plan.outputs.push((format!("{} of {}", step.kernel.family(), step.origins.join(", ")), output));
            checked_steps.push(steps);
        }
    }
    let mut plan = builder.plan;
    plan.segments.push(0..plan.steps.len());
    plan.outputs.iter().for_each(|(_, view)| plan.buffers[view.buffer].live_range.end = plan.steps.len() + 1);
    plan
}
