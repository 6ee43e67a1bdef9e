//! The concrete sizes of a sliding window, normalized to three spatial axes.

use crate::graph::Window;

/// The spatial sizes of a convolution, pool or fold. Missing axes come first and have size 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Geometry {
    /// The size of the image that the window slides over: a convolution's input, or a fold's output.
    pub image_dims: [usize; 3],
    /// The number of windows along each axis: a convolution's output size, or a fold's input size.
    pub window_counts: [usize; 3],
    /// The kernel size along each axis.
    pub kernel: [usize; 3],
    /// The image distance between adjacent windows.
    pub strides: [usize; 3],
    /// The image distance between adjacent kernel offsets.
    pub dilations: [usize; 3],
    /// The leading padding of each axis. A negative value crops.
    pub padding: [isize; 3],
}

impl Geometry {
    /// `image_shape` and `windows_shape` are the full channels-last shapes. `padding` is the step's `params`.
    pub fn new(window: &Window, image_shape: &[usize], windows_shape: &[usize], padding: &[i64]) -> Geometry {
        fn pad_to_three_axes<T: Copy>(values: &[T], fill: T) -> [T; 3] {
            std::array::from_fn(|axis| (axis + values.len()).checked_sub(3).map_or(fill, |index| values[index]))
        }
        let rank = window.kernel.len();
        Geometry {
            image_dims: pad_to_three_axes(&image_shape[1..=rank], 1),
            window_counts: pad_to_three_axes(&windows_shape[1..=rank], 1),
            kernel: pad_to_three_axes(&window.kernel, 1),
            strides: pad_to_three_axes(&window.strides, 1),
            dilations: pad_to_three_axes(&window.dilations, 1),
            padding: pad_to_three_axes(padding, 0).map(|pad| pad as isize),
        }
    }

    /// The number of elements in the kernel.
    pub fn kernel_volume(&self) -> usize {
        self.kernel.iter().product()
    }

    /// Returns the image index along `axis` for `kernel_offset` of window `window_index`, or `None` in the padding.
    #[inline]
    pub fn get_image_index(&self, axis: usize, window_index: usize, kernel_offset: usize) -> Option<usize> {
        let padded_index =
            window_index as u64 * self.strides[axis] as u64 + kernel_offset as u64 * self.dilations[axis] as u64;
        let index = padded_index.wrapping_sub(self.padding[axis] as u64);
        (index < self.image_dims[axis] as u64).then_some(index as usize)
    }
}
