//! Pooling.

use super::reader::for_each_window_element;
use crate::Result;
use crate::cpu::context::KernelContext;
use crate::cpu::vector_ops::add_scaled;
use crate::graph::plan::Geometry;
use crate::graph::{PoolKind, Window};

#[inline(never)]
pub fn run_pool(context: KernelContext<'_>, kind: PoolKind, window: &Window) -> Result<()> {
    let call = context.call;
    let geometry = Geometry::new(window, &call.inputs[0].shape, &call.outputs[0].shape, &call.params);
    let image = context.input::<f32>(0);
    let channel_count = context.output_width();
    context.tasks.run_rows(
        bytemuck::cast_slice_mut(context.output),
        channel_count,
        0,
        &|first_position, output: &mut [f32], _| {
            output.fill(if kind == PoolKind::Max { f32::NEG_INFINITY } else { 0.0 });
            for (position, results) in (first_position..).zip(output.chunks_mut(channel_count)) {
                for_each_window_element(&geometry, position, |_, pixel| {
                    let Some(values) = pixel.map(|pixel| &image[pixel * channel_count..]) else { return };
                    match kind {
                        PoolKind::Sum => add_scaled(results, values, 1.0),
                        PoolKind::Max => {
                            results
                                .iter_mut()
                                .zip(values)
                                .for_each(|(max, &value)| *max = if *max < value { value } else { *max });
                        }
                    }
                });
            }
        },
    )
}
