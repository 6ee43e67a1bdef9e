//! Sliding-window operators over channels-last images: convolution, pooling and col2im.
//!
//! A position is a placement of the window, which for a convolution is an output pixel. Positions and pixels are
//! numbered across the whole batch. A kernel index numbers the elements of the window in row-major order.

pub mod col2im;
pub mod convolution;
mod depthwise;
mod direct;
mod filter;
mod narrow;
mod non_finite;
pub mod pool;
mod reader;
mod row_tasks;
mod weight_signs;
mod winograd_1d;
mod winograd_2d;
mod winograd_2d_transforms;
