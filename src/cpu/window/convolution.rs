//! Selects the algorithm for a convolution, and runs it.

use super::filter::Filter;
use super::non_finite::PixelFlags;
use super::{depthwise, direct, narrow, weight_signs, winograd_1d, winograd_2d};
use crate::Result;
use crate::cpu::context::KernelContext;
use crate::cpu::scratch::ScratchBuffer;
use crate::graph::Window;
use crate::graph::plan::{Geometry, Operand, Step};
use crate::tensor::AlignedBytes;

/// Each algorithm has its own packed layout of the weights.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Algorithm {
    Direct,
    Depthwise,
    Narrow,
    Winograd1d,
    Winograd2d,
}

pub struct Convolution {
    algorithm: Algorithm,
    group_count: usize,
}

impl Convolution {
    pub fn new(step: &Step, window: &Window, group_count: usize) -> Convolution {
        let filter_shape = &step.inputs[1].shape;
        let output_shape = &step.outputs[0].shape;
        let input_channels = &filter_shape[filter_shape.len() - 1];
        let algorithm = if group_count > 1
            && input_channels.equals_constant(1)
            && filter_shape[0].equals_constant(group_count as i64)
        {
            Algorithm::Depthwise
        } else if group_count == 1 && narrow::is_profitable(input_channels, &filter_shape[0]) {
            Algorithm::Narrow
        } else if group_count == 1 && winograd_2d::is_profitable(window, input_channels, output_shape) {
            Algorithm::Winograd2d
        } else if group_count == 1 && winograd_1d::is_profitable(window, input_channels, output_shape) {
            Algorithm::Winograd1d
        } else {
            Algorithm::Direct
        };
        Convolution { algorithm, group_count }
    }

    /// Whether [`Self::run`] may read the original weights `data` even if it has packed ones.
    pub fn reads_unpacked_weight(&self, data: &[f32]) -> bool {
        self.algorithm == Algorithm::Winograd1d && !weight_signs::is_recoverable(data)
    }

    /// Returns the packed weights. If they are a 1-D Winograd transform that replaces `data`, its signs follow them.
    pub fn pack_weight(&self, data: &[f32], operand: &Operand) -> Result<AlignedBytes> {
        let filter = Filter::new(data, operand);
        let sign_bytes = if self.algorithm == Algorithm::Winograd1d && weight_signs::is_recoverable(data) {
            data.len() / 4
        } else {
            0
        };
        let packed_bytes = self.get_packed_len(filter).saturating_mul(4);
        let mut buffer = AlignedBytes::zeroed(packed_bytes.saturating_add(sign_bytes as u64))?;
        let (packed, signs) = buffer.split_at_mut(packed_bytes as usize);
        self.pack_filter(filter, bytemuck::cast_slice_mut(packed), &mut ScratchBuffer::default())?;
        weight_signs::encode_signs(data, signs);
        Ok(buffer)
    }

    fn get_packed_len(&self, filter: Filter<'_>) -> u64 {
        match self.algorithm {
            Algorithm::Direct => direct::get_packed_len(filter, self.group_count),
            Algorithm::Depthwise => depthwise::get_packed_len(filter),
            Algorithm::Narrow => narrow::get_packed_len(filter),
            Algorithm::Winograd1d => winograd_1d::get_packed_len(filter),
            Algorithm::Winograd2d => winograd_2d::get_packed_len(filter),
        }
    }

    fn pack_filter(&self, filter: Filter<'_>, packed: &mut [f32], staging: &mut ScratchBuffer) -> Result<()> {
        match self.algorithm {
            Algorithm::Direct => direct::pack_filter(filter, self.group_count, packed, &|kernel_index, channel| {
                filter.get_matrix(kernel_index).offset_by(0, channel)
            }),
            Algorithm::Depthwise => depthwise::pack_filter(filter, packed),
            Algorithm::Narrow => narrow::pack_filter(filter, packed),
            Algorithm::Winograd1d => winograd_1d::pack_filter(filter, packed, staging)?,
            Algorithm::Winograd2d => winograd_2d::pack_filter(filter, packed),
        }
        Ok(())
    }

    /// Packs `filter` into `buffer`.
    fn pack_into<'a>(
        &self,
        filter: Filter<'_>,
        buffer: &'a mut ScratchBuffer,
        staging: &mut ScratchBuffer,
    ) -> Result<&'a [f32]> {
        let packed = buffer.reserve_slice(self.get_packed_len(filter))?;
        self.pack_filter(filter, packed, staging)?;
        Ok(packed)
    }

    /// `packed_weight` is from [`Self::pack_weight`]. Without it, the weights are packed into `packed_operand`.
    #[inline(never)]
    pub fn run(
        &self,
        mut context: KernelContext<'_>,
        window: &Window,
        packed_weight: Option<&AlignedBytes>,
        packed_operand: &mut ScratchBuffer,
        pixel_flags: &mut ScratchBuffer,
    ) -> Result<()> {
        let call = context.call;
        let geometry = Geometry::new(window, &call.inputs[0].shape, &call.outputs[0].shape, &call.params);
        let filter = Filter::new(context.buffers.elements(&call.inputs[1]), &call.inputs[1]);
        let (packed, signs) = match packed_weight {
            Some(buffer) => {
                let (packed, signs) = buffer.split_at(self.get_packed_len(filter) as usize * 4);
                (bytemuck::cast_slice(packed), signs)
            }
            None => (self.pack_into(filter, packed_operand, context.staging)?, &[][..]),
        };
        let run_winograd = match self.algorithm {
            Algorithm::Direct => return direct::run(context, &geometry, self.group_count, packed, None),
            Algorithm::Depthwise => return depthwise::run(context, &geometry, packed),
            Algorithm::Narrow => return narrow::run(context, &geometry, packed),
            Algorithm::Winograd1d => winograd_1d::run,
            Algorithm::Winograd2d => winograd_2d::run,
        };
        let flags = pixel_flags.reserve_bytes(context.output_row_count() as u64)?;
        run_winograd(&mut context, &geometry, packed, PixelFlags::new(flags))?;
        if !flags.contains(&1) {
            return Ok(());
        }
        if let (Algorithm::Winograd2d, Some(weights)) = (self.algorithm, packed_weight) {
            let repacked = packed_operand.reserve_slice(direct::get_packed_len(filter, 1))?;
            direct::pack_filter(filter, 1, repacked, &|kernel_index, channel| {
                winograd_2d::get_panel_weights(filter, weights.elements(), kernel_index, channel)
            });
            return direct::run(context, &geometry, 1, repacked, Some(flags));
        }
        let invert = |input_channel, output_channel, kernel: &mut [f32]| {
            winograd_1d::unpack_kernel(filter, packed, input_channel, output_channel, kernel)
        };
        let recovered =
            (!signs.is_empty()).then(|| weight_signs::recover_weights(filter, signs, invert)).transpose()?;
        let filter = recovered.as_ref().map_or(filter, |weights| Filter::new(weights.elements(), &call.inputs[1]));
        let fallback = Convolution { algorithm: Algorithm::Direct, ..*self };
        let packed = fallback.pack_into(filter, packed_operand, context.staging)?;
        direct::run(context, &geometry, self.group_count, packed, Some(flags))
    }
}
