//! Loads the heads of a query, key or value operand, and applies their [`HeadTransform`].

use crate::cpu::context::KernelContext;
use crate::cpu::normalize::normalize_row;
use crate::graph::{HeadTransform, Norm, RopeLayout};

/// A `[token_count, head_count, head_size]` operand with its transform.
pub struct HeadReader<'a> {
    elements: &'a [f32],
    offset: isize,
    token_stride: isize,
    norm: Option<(Norm, &'a [f32])>,
    /// The layout, the `rotations` operand and its row length.
    rope: Option<(RopeLayout, &'a [f32], usize)>,
}

impl<'a> HeadReader<'a> {
    /// Reads input `input_index`. In both kernels that have a transform, its operands start at input 2.
    pub fn new(context: &KernelContext<'a>, input_index: usize, transform: HeadTransform) -> Self {
        let operand = &context.call.inputs[input_index];
        let rotations_index = 2 + usize::from(transform.norm_epsilon.is_some());
        HeadReader {
            elements: context.buffers.elements(operand),
            offset: operand.offset as isize,
            token_stride: operand.strides[0],
            norm: transform.norm_epsilon.map(|epsilon| (Norm::Rms(epsilon), context.input(2))),
            rope: transform
                .rope
                .map(|layout| (layout, context.input(rotations_index), context.input_width(rotations_index))),
        }
    }

    /// Writes the transformed head to `output`, whose length is the head size.
    pub fn load_head(&self, token_index: usize, head_index: usize, output: &mut [f32]) {
        let start = (self.offset + token_index as isize * self.token_stride) as usize + head_index * output.len();
        output.copy_from_slice(&self.elements[start..][..output.len()]);
        if let Some((norm, weights)) = self.norm {
            normalize_row(output, norm);
            output.iter_mut().zip(weights).for_each(|(value, weight)| *value *= weight);
        }
        let Some((layout, rotations, rotary_size)) = self.rope else { return };
        let (cosines, sines) = rotations[token_index * rotary_size..][..rotary_size].split_at(rotary_size / 2);
        let angles = cosines.iter().zip(sines);
        let rotate_pair = |a: &mut f32, b: &mut f32, (cos, sin): (&f32, &f32)| {
            (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin);
        };
        match layout {
            RopeLayout::Interleaved => {
                output.as_chunks_mut().0.iter_mut().zip(angles).for_each(|([a, b], angle)| rotate_pair(a, b, angle));
            }
            RopeLayout::SplitHalves => {
                let (first, second) = output.split_at_mut(rotary_size / 2);
                first.iter_mut().zip(second).zip(angles).for_each(|((a, b), angle)| rotate_pair(a, b, angle));
            }
        }
    }
}
