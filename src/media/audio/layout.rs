//! The sample rate, channel count and length of a clip.

use crate::{Result, ensure};

const MAX_CHANNELS: u64 = 1024;

/// The sample rate, channel count and length of a clip.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub struct Layout {
    /// Frames per second.
    pub sample_rate: u32,
    /// Samples per frame.
    pub channels: usize,
    /// The frame count, if it is known.
    pub frames: Option<u64>,
}

pub(super) fn validate_channel_count(channels: u64) -> Result<()> {
    let is_valid = (1..=MAX_CHANNELS).contains(&channels);
    ensure!(is_valid, InvalidArgument, "expected 1 to {MAX_CHANNELS} channels, got {channels}");
    Ok(())
}
