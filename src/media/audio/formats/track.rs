//! The interface that each audio format implements.

use std::ops::Range;

use crate::Result;
use crate::media::audio::layout::Layout;
use crate::source::SparseFile;

/// The samples of one block, with one vector per channel.
pub type Planes = Vec<Vec<f32>>;

/// The audio stream of one file, read block by block.
pub trait Track {
    /// Reads what [`Track::layout`] needs, if opening the track has not. It resumes like [`Track::read_block`].
    fn prepare(&mut self, _file: &SparseFile) -> Result<()> {
        Ok(())
    }

    /// The layout of the file, before any conversion.
    fn layout(&self) -> Layout;

    /// Advances by one block, and returns the range of its frames that belongs to the clip, or `None` at the end.
    ///
    /// If `planes` is provided, it is empty and receives the decoded block. A call that fails because bytes have not
    /// been supplied can be repeated.
    fn read_block(&mut self, file: &SparseFile, planes: Option<&mut Planes>) -> Result<Option<Range<usize>>>;

    /// Returns whether the end of the file confirms the declared length. Most formats check this when they are opened.
    fn verify_declared_length(&self, _file: &SparseFile) -> Result<bool> {
        Ok(true)
    }

    /// The offset of the first byte that [`Track::read_block`] still needs.
    fn read_offset(&self) -> u64;

    /// The number of frames by which the declared length of a valid file may be wrong. The clip is trimmed or padded.
    fn length_tolerance(&self) -> u64 {
        0
    }
}
