//! The channel order of Vorbis, which Opus shares.

/// For 3 to 8 channels, the Vorbis index of each channel in WAV order.
const SURROUND_ORDER: [&[usize]; 6] = [
    &[0, 2, 1],
    &[0, 1, 2, 3],
    &[0, 2, 1, 3, 4],
    &[0, 2, 1, 5, 3, 4],
    &[0, 2, 1, 6, 5, 3, 4],
    &[0, 2, 1, 7, 5, 6, 3, 4],
];

/// Returns the Vorbis index of `channel`, which is an index in WAV order.
pub fn get_vorbis_channel(channel: usize, channel_count: usize) -> usize {
    let order = channel_count.checked_sub(3).and_then(|index| SURROUND_ORDER.get(index));
    order.map_or(channel, |order| order[channel])
}
