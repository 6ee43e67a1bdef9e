//! Prepares each step once, and dispatches each call to its kernel.

use super::buffers::BufferTable;
use super::context::KernelContext;
use super::decoder::{append_kv, cached_attention, sample};
use super::epilogue::Epilogue;
use super::interpreter::CompiledProgram;
use super::matmul::{float, integer, quantized};
use super::recurrent::{causal_conv, delta_rule};
use super::shared_weight::SharedWeight;
use super::window::convolution::Convolution;
use super::window::{col2im, pool};
use super::workspace::Workspace;
use super::{attention, copy, elementwise, gather_scatter, normalize, reduce, top_k};
use crate::Result;
use crate::graph::plan::{Call, Operand, Step};
use crate::graph::{HostKernel, HostTensor, Kernel};
use crate::tensor::AlignedBytes;
use crate::tensor::{CastOptions, cast};

/// The state of a step that does not depend on the sizes of a run.
pub struct PreparedStep {
    epilogue: Epilogue,
    program: Option<CompiledProgram>,
    convolution: Option<Convolution>,
    /// Input 1 in the kernel's own layout, if it is a weight.
    packed_weight: Option<SharedWeight>,
    packed_matrices: quantized::PackedOperands,
}

impl PreparedStep {
    pub fn new(step: &Step) -> PreparedStep {
        let mut prepared = PreparedStep {
            epilogue: Epilogue::new(step),
            program: None,
            convolution: None,
            packed_weight: None,
            packed_matrices: Default::default(),
        };
        match &step.kernel {
            Kernel::Elementwise(program) => prepared.program = Some(CompiledProgram::new(program)),
            Kernel::Convolution { window, groups } => {
                prepared.convolution = Some(Convolution::new(step, window, *groups))
            }
            _ => {}
        }
        prepared
    }

    /// Records that [`quantized::pack_matrix`] has packed the buffer of the operand `operand_index`.
    pub fn mark_matrix_packed(&mut self, operand_index: usize) {
        self.packed_matrices[operand_index - 1] = true;
    }

    /// Packs the weight `data`, which is the step's operand `operand_index`, if the kernel has a packed layout for it.
    /// Returns whether the packed copy replaces `data`, so that this step never reads the original.
    pub fn pack_weight(&mut self, step: &Step, operand_index: usize, data: &AlignedBytes) -> Result<bool> {
        let packed = match (&step.kernel, operand_index, &self.convolution) {
            (Kernel::MatMul, 1, _) => {
                float::get_broadcast_matrix(&step.inputs[1]).map(|rhs| float::pack_weight(data.elements(), &rhs))
            }
            (Kernel::MatMulInteger, 1, _) => {
                step.inputs[1].to_constant_operand().map(|rhs| integer::pack_weight(data, &rhs))
            }
            (_, 1, Some(convolution)) => {
                step.inputs[1].to_constant_operand().map(|filter| convolution.pack_weight(data.elements(), &filter))
            }
            _ => return Ok(false),
        };
        self.packed_weight = packed.transpose()?.map(SharedWeight::new);
        Ok(self.packed_weight.is_some()
            && !self.convolution.as_ref().is_some_and(|convolution| convolution.reads_unpacked_weight(data.elements())))
    }

    /// Runs any step except `ReadSizes`, `Loop` and `GatedCell`. `output` is the whole buffer of the step's output, and is not empty.
    ///
    /// Only a `Host` step allocates once `workspace` has grown to the step's needs.
    pub fn run<'a>(
        &'a self,
        step: &Step,
        call: &'a Call,
        buffers: BufferTable<'a>,
        output: &'a mut [u8],
        workspace: &'a mut Workspace,
    ) -> Result<()> {
        let Workspace { tasks, staging, packed_operand, pixel_flags } = workspace;
        let context =
            KernelContext { call, buffers, output, epilogue: self.epilogue.bind(call, buffers), tasks, staging };
        let packed_weight = self.packed_weight.as_deref();
        match &step.kernel {
            Kernel::Copy => copy::run(context),
            Kernel::Convert { saturate } => {
                let options = CastOptions { saturate: *saturate, ..CastOptions::default() };
                let output = &call.outputs[0];
                cast(call.inputs[0].dtype, context.input(0), output.dtype, context.output, output.numel(), options)
            }
            Kernel::Sizes => write_integers(context, call.params.iter().copied()),
            Kernel::Iota => write_integers(context, 0..),
            Kernel::Elementwise(_) => {
                elementwise::run(context, self.program.as_ref().expect("`new` compiles the program"))
            }
            Kernel::Reduce(reduction, axes) => reduce::run_reduce(context, *reduction, axes),
            Kernel::PrefixScan(op, axis) => reduce::run_scan(context, *op, *axis),
            Kernel::Sort { descending } => reduce::run_argsort(context, *descending),
            Kernel::Normalize(norm) => normalize::run(context, *norm),
            Kernel::MatMul => float::run(context, packed_weight),
            Kernel::MatMulInteger => integer::run(context, packed_weight, packed_operand),
            Kernel::Convolution { window, .. } => {
                let convolution = self.convolution.as_ref().expect("`new` selects the algorithm");
                convolution.run(context, window, packed_weight, packed_operand, pixel_flags)
            }
            Kernel::Pool(kind, window) => pool::run_pool(context, *kind, window),
            Kernel::Col2Im(window) => col2im::run(context, window),
            Kernel::Attention(settings) => attention::run(context, *settings),
            Kernel::MatMulQuantized(projection) => quantized::run_matmul(context, projection, self.packed_matrices),
            Kernel::GatherQuantized(format) => quantized::run_gather(context, *format, self.packed_matrices),
            Kernel::AppendKv(layout, transform) => append_kv::run(context, *layout, *transform),
            Kernel::CachedAttention(options) => cached_attention::run(context, *options),
            Kernel::Sample => sample::run(context),
            Kernel::Gather => gather_scatter::run_gather(context),
            Kernel::Scatter(op) => gather_scatter::run_scatter(context, *op),
            Kernel::CausalConv(options) => causal_conv::run(context, *options),
            Kernel::DeltaRule(options) => delta_rule::run(context, *options),
            Kernel::TopK => top_k::run(context),
            Kernel::Host(kernel) => run_host_kernel(context, kernel),
            Kernel::ReadSizes(_) | Kernel::Loop(_) | Kernel::GatedCell(_) => {
                unreachable!("the executor runs `ReadSizes`, `Loop` and `GatedCell` steps itself")
            }
        }
    }
}

fn write_integers(context: KernelContext<'_>, values: impl Iterator<Item = i64>) -> Result<()> {
    let element_size = context.call.outputs[0].dtype.bits() / 8;
    for (element, value) in context.output.chunks_mut(element_size).zip(values) {
        element.copy_from_slice(&value.to_le_bytes()[..element_size]);
    }
    Ok(())
}

fn run_host_kernel<'a>(context: KernelContext<'a>, kernel: &HostKernel) -> Result<()> {
    let to_tensor = |operand: &'a Operand| HostTensor {
        dtype: operand.dtype,
        shape: &operand.shape,
        bytes: context.buffers.dense_elements(operand),
    };
    let inputs: Vec<_> = context.call.inputs.iter().map(to_tensor).collect();
    (kernel.run)(&inputs, context.output)
}
