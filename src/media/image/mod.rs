//! Decodes, resizes, normalizes and encodes images, with the same results as Pillow.
//!
//! Rows stream from a decoder through a [`Pipeline`] to the caller, so most formats never buffer the full-size image.

mod alpha;
mod config_value;
mod encode;
mod formats;
mod geometry;
mod normalize;
mod options;
mod orientation;
mod pipeline;
mod pixels;
mod processor_class;
mod processor_config;
mod processor_geometry;
mod resize;
mod resized_size;

pub use encode::{ImageEncoding, deflate_size, encode_image};
pub use formats::{Header, ImageFormat, ImageInfo};
pub use options::{Centering, Fill, Fit, Normalize, Padding, Patches, Size, SizeRule, Transform};
#[cfg(feature = "video")]
pub(super) use orientation::Orientation;
pub use pipeline::{Emit, Pipeline};
pub use pixels::{Raster, Sample};
pub use processor_config::ProcessorConfig;
pub use resize::Filter;
