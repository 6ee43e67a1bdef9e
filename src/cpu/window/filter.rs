//! The unpacked weights of a convolution.

use crate::cpu::matmul::packing::StridedMatrix;
use crate::cpu::strides::get_strided_offset;
use crate::graph::plan::Operand;

/// A strided view of `[output_channels, kernel..., input_channels / groups]` weights.
#[derive(Clone, Copy)]
pub struct Filter<'a> {
    data: &'a [f32],
    operand: &'a Operand,
    /// The number of elements in the window.
    pub kernel_size: usize,
    /// The input channels of one group.
    pub input_channels: usize,
    /// The output channels of all groups.
    pub output_channels: usize,
}

impl<'a> Filter<'a> {
    pub fn new(data: &'a [f32], operand: &'a Operand) -> Filter<'a> {
        let &[output_channels, ref kernel @ .., input_channels] = &operand.shape[..] else {
            unreachable!("a filter has at least three axes")
        };
        Filter { data, operand, kernel_size: kernel.iter().product(), input_channels, output_channels }
    }

    /// Returns the `[input_channels, output_channels]` weights at `kernel_index`.
    pub fn get_matrix(self, kernel_index: usize) -> StridedMatrix<'a> {
        let Operand { offset, shape, strides, .. } = self.operand;
        let channel_axis = shape.len() - 1;
        StridedMatrix {
            data: self.data,
            offset: *offset as isize + get_strided_offset(kernel_index, &shape[1..channel_axis], &strides[1..]),
            row_stride: strides[channel_axis],
            column_stride: strides[0],
        }
    }
}
