//! The destination of decoded or converted samples.

use super::layout::Layout;
use crate::Result;

/// Receives a clip in chunks. An error from either method stops the conversion.
pub trait SampleSink {
    /// Receives the layout of the output, once and before any samples.
    fn begin(&mut self, layout: Layout) -> Result<()>;

    /// Receives the next interleaved frames.
    fn write(&mut self, samples: &[f32]) -> Result<()>;
}
