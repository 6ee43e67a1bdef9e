//! A depthwise convolution over each token and earlier ones, with its gates, its activation and its next state.

use super::rows::Rows;
use crate::Result;
use crate::cpu::context::KernelContext;
use crate::cpu::math::VectorMath;
use crate::cpu::scratch::scratch_size_of;
use crate::cpu::vector_ops::map_in_place;
use crate::graph::CausalConvOptions;

fn multiply(target: &mut [f32], factors: &[f32]) {
    target.iter_mut().zip(factors).for_each(|(value, factor)| *value *= factor);
}

#[inline(never)]
pub fn run(context: KernelContext<'_>, options: CausalConvOptions) -> Result<()> {
    let [x, state, weights] = [0, 1, 2].map(|index| Rows::new(&context, index));
    let gates = options.is_gated.then(|| [3, 4].map(|index| Rows::new(&context, index)));
    let token_count = x.shape()[1];
    let state_length = state.shape()[1];
    let channel_count = context.output_width();
    // Copies row `index` of the concatenation of `state` and the gated `x`.
    let load_input = |batch: usize, index: usize, target: &mut [f32]| match index.checked_sub(state_length) {
        None => target.copy_from_slice(state.get_row(&[batch, index])),
        Some(token) => {
            target.copy_from_slice(x.get_row(&[batch, token]));
            gates.inspect(|[gate, _]| multiply(target, gate.get_row(&[batch, token])));
        }
    };
    let output = bytemuck::cast_slice_mut::<u8, f32>(context.output);
    let scratch_size = scratch_size_of::<f32>(channel_count as u64);
    context.tasks.run_rows(output, channel_count, scratch_size, &|first_row, rows: &mut [f32], mut scratch| {
        let inputs = scratch.take::<f32>(channel_count);
        for (row, results) in (first_row..).zip(rows.chunks_mut(channel_count)) {
            let batch = row / (state_length + token_count);
            let index = row % (state_length + token_count);
            let Some(token) = index.checked_sub(state_length) else {
                load_input(batch, token_count + index, results);
                continue;
            };
            results.fill(0.0);
            for kernel_index in 0..weights.shape()[0] {
                load_input(batch, token + kernel_index * options.dilation, inputs);
                let terms = inputs.iter().zip(weights.get_row(&[kernel_index]));
                results.iter_mut().zip(terms).for_each(|(sum, (input, weight))| *sum += input * weight);
            }
            if options.has_silu {
                let math = VectorMath::new();
                map_in_place(results, |sums| sums * math.sigmoid(sums));
            }
            gates.inspect(|[_, gate]| multiply(results, gate.get_row(&[batch, token])));
        }
    })
}
