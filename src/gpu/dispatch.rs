//! The state of one GPU step: its shader variants, its uniforms and its cached bind groups.

use std::ops::Range;
use std::rc::Rc;

use super::device::Gpu;
use super::pipeline::Pipeline;
use super::pool::BufferPool;
use super::recorder::{DispatchCommand, Recorder};
use super::shader::{SCRATCH_BUFFER, ShaderInterface, ShaderVariant, TILING_COUNT, Workload};
use super::tuning::ProblemKey;
use super::weights::WeightStore;
use crate::graph::SymInt;
use crate::graph::plan::BufferId;
use crate::{Result, error};

/// The uniform buffer offset alignment that every device accepts.
const UNIFORM_ALIGNMENT: u64 = 256;

/// The buffers that the dispatches of one plan bind.
pub struct DispatchResources<'a> {
    pub gpu: &'a Gpu,
    pub uniforms: &'a wgpu::Buffer,
    pub pool: &'a BufferPool,
    pub weights: &'a WeightStore,
}

/// One shader of a variant.
struct Pass {
    pipeline: Rc<Pipeline>,
    interface: ShaderInterface,
    output: BufferId,
    uniform_range: Range<u64>,
    workload: Workload,
    /// The bind group, and the pool's generation when it was created.
    cached_bind_group: Option<(wgpu::BindGroup, u64)>,
}

struct PipelineVariant {
    /// The prepass, if there is one, and the shader that writes the step's output. A tunable variant instead has one
    /// pass for each tiling that has been added, and they share their uniforms.
    passes: Vec<Pass>,
    condition: SymInt,
    scratch_bytes: Option<SymInt>,
    is_tunable: bool,
}

pub struct Dispatch {
    variants: Vec<PipelineVariant>,
    uniform_range: Range<u64>,
    /// The index in `variants` that [`Self::select_variant`] chose.
    selected_index: usize,
    /// The indices in that variant's passes that [`Self::append_uniforms`] chose.
    selected_passes: Range<usize>,
    problem_key: Option<ProblemKey>,
}

impl Dispatch {
    /// Creates the dispatch that writes `output`, with its uniforms at `uniform_offset` of the plan's uniform buffer.
    pub fn new(gpu: &Gpu, variants: Vec<ShaderVariant>, output: BufferId, uniform_offset: u64) -> Dispatch {
        let mut uniform_range = uniform_offset..uniform_offset;
        let create_variant = |mut variant: ShaderVariant| {
            let (prepass, scratch_bytes) = variant.prepass.take().unzip();
            let condition = variant.condition.clone();
            let is_tunable = variant.is_tunable;
            let mut uniform_end = uniform_offset;
            let shaders = prepass.map(|prepass| (*prepass, SCRATCH_BUFFER)).into_iter().chain([(variant, output)]);
            let mut passes = Vec::new();
            for (ShaderVariant { code, interface, .. }, output) in shaders {
                let uniform_start = uniform_end;
                uniform_end += interface.uniform_bytes().next_multiple_of(UNIFORM_ALIGNMENT);
                passes.push(Pass::new(gpu, &code, interface, output, uniform_start..uniform_end));
            }
            uniform_range.end = uniform_range.end.max(uniform_end);
            PipelineVariant { passes, condition, scratch_bytes, is_tunable }
        };
        let variants = variants.into_iter().map(create_variant).collect();
        Dispatch { variants, uniform_range, selected_index: 0, selected_passes: 0..0, problem_key: None }
    }

    /// Replaces the conditions, so that every size selects the variant with `index`, or else the last. Returns whether
    /// the variant exists.
    pub fn force_variant(&mut self, index: usize) -> bool {
        for (variant_index, variant) in self.variants.iter_mut().enumerate() {
            variant.condition = i64::from(variant_index == index).into();
        }
        index < self.variants.len()
    }

    /// The bytes of the plan's uniform buffer that this dispatch owns.
    pub fn uniform_range(&self) -> Range<u64> {
        self.uniform_range.clone()
    }

    /// The pipelines of all variants.
    pub fn pipelines(&self) -> impl Iterator<Item = &Rc<Pipeline>> {
        self.variants.iter().flat_map(|variant| &variant.passes).map(|pass| &pass.pipeline)
    }

    /// Selects the variant for the sizes that `evaluate` returns. [`Self::append_uniforms`] must follow.
    pub fn select_variant(&mut self, evaluate: &dyn Fn(&SymInt) -> i64) {
        let last_index = self.variants.len() - 1;
        self.selected_index =
            (0..last_index).find(|&index| evaluate(&self.variants[index].condition) != 0).unwrap_or(last_index);
        let variant = &self.variants[self.selected_index];
        let Pass { pipeline, interface, .. } = &variant.passes[0];
        self.problem_key = variant
            .is_tunable
            .then(|| ProblemKey::new(Rc::as_ptr(pipeline).addr(), interface.evaluate_workload(evaluate)));
    }

    /// The key under which the selected variant is tuned, or `None` if it has one tiling or an empty output.
    pub fn problem_key(&self) -> Option<ProblemKey> {
        self.problem_key
    }

    /// Adds the tilings that the selected variant lacks, and returns the pipelines of all of them. `generate_variants`
    /// returns the step's variants for a tiling index.
    pub fn add_tilings(
        &mut self,
        gpu: &Gpu,
        generate_variants: &dyn Fn(usize) -> Option<Vec<ShaderVariant>>,
    ) -> impl Iterator<Item = &Pipeline> + use<'_> {
        let passes = &mut self.variants[self.selected_index].passes;
        for tiling_index in passes.len()..TILING_COUNT {
            let mut variants = generate_variants(tiling_index).expect("all tilings have the same bindings");
            let ShaderVariant { code, interface, .. } = variants.swap_remove(self.selected_index);
            passes.push(Pass::new(gpu, &code, interface, passes[0].output, passes[0].uniform_range.clone()));
        }
        passes.iter().map(|pass| &*pass.pipeline)
    }

    /// Selects the tiling with `tiling_index`, which must be 0 or have been added, and appends the contents of
    /// [`Self::uniform_range`] to `uniform_words`. With `is_output_empty` the dispatch records nothing. Returns the
    /// number of bytes that the variant needs in [`SCRATCH_BUFFER`].
    pub fn append_uniforms(
        &mut self,
        tiling_index: usize,
        evaluate: &dyn Fn(&SymInt) -> i64,
        is_output_empty: bool,
        uniform_words: &mut Vec<u32>,
    ) -> u64 {
        let variant = &mut self.variants[self.selected_index];
        self.selected_passes =
            if variant.is_tunable { tiling_index..tiling_index + 1 } else { 0..variant.passes.len() };
        self.problem_key.take_if(|_| is_output_empty);
        let first_word = uniform_words.len();
        let get_word_index = |offset: u64| first_word + (offset - self.uniform_range.start) as usize / 4;
        for pass in &mut variant.passes[self.selected_passes.clone()] {
            uniform_words.resize(get_word_index(pass.uniform_range.start), 0);
            pass.workload = match is_output_empty {
                true => Workload::default(),
                false => pass.interface.evaluate(evaluate, uniform_words),
            };
        }
        uniform_words.resize(get_word_index(self.uniform_range.end), 0);
        variant.scratch_bytes.as_ref().map_or(0, |bytes| evaluate(bytes) as u64)
    }

    /// Whether the selected variant binds [`SCRATCH_BUFFER`].
    pub fn uses_scratch(&self) -> bool {
        self.variants[self.selected_index].scratch_bytes.is_some()
    }

    /// Records the selected variant. Its pooled buffers must have been acquired.
    pub fn record(&mut self, recorder: &mut Recorder, resources: &DispatchResources<'_>) -> Result<()> {
        let passes = &mut self.variants[self.selected_index].passes[self.selected_passes.clone()];
        passes.iter_mut().try_for_each(|pass| pass.record(recorder, resources))
    }
}

impl Pass {
    fn new(gpu: &Gpu, code: &str, interface: ShaderInterface, output: BufferId, uniform_range: Range<u64>) -> Pass {
        let pipeline = gpu.get_pipeline(code, interface.inputs.len());
        Pass { pipeline, interface, output, uniform_range, workload: Workload::default(), cached_bind_group: None }
    }

    fn record(&mut self, recorder: &mut Recorder, resources: &DispatchResources<'_>) -> Result<()> {
        if self.workload.workgroup_count == 0 {
            return Ok(());
        }
        let &DispatchResources { gpu, uniforms, pool, weights } = resources;
        let Pass { pipeline, interface, cached_bind_group, .. } = self;
        let bindings = || [(self.output, 0)].into_iter().chain(interface.inputs.iter().copied());
        let is_current = |generation: u64| !bindings().any(|(buffer, _)| pool.is_replaced_since(buffer, generation));
        let bind_group = match cached_bind_group {
            Some((bind_group, generation)) if is_current(*generation) => bind_group,
            _ => {
                let find_buffer = |(buffer, chunk_index)| match pool.contains(buffer) {
                    true => Ok(pool.get(buffer)),
                    false => weights
                        .get_chunk(buffer, chunk_index)
                        .ok_or_else(|| error!(InvalidArgument, "weight {buffer} must be loaded before the first run")),
                };
                let buffers = bindings().map(find_buffer).collect::<Result<Vec<_>>>()?;
                let bind_group = gpu.create_bind_group(pipeline, uniforms, self.uniform_range.clone(), buffers);
                &mut cached_bind_group.insert((bind_group, pool.generation())).0
            }
        };
        recorder.record_dispatch(&DispatchCommand {
            pipeline,
            bind_group,
            uniforms,
            uniform_offset: self.uniform_range.start,
            workload: self.workload,
        });
        Ok(())
    }
}
