//! Fuzzes video indexing, decode planning and the codec header parsers.

use tensorspan::Result;
use tensorspan::media::image::Transform;
use tensorspan::media::video::{IndexOptions, Indexer, pipe};
use tensorspan::source::{Limits, Parser, run_parser};

use super::{ignore_expected_error, read_clamped};

/// Enough to make a Matroska file one that is indexed from its cues.
const PADDING_BYTES: u64 = 1 << 20;
/// Reads are truncated to this length, so that the parsers must resume.
const MAX_READ_BYTES: u64 = 1 << 10;

/// Indexes `file`, an MP4 or Matroska file, as a local and as a remote source.
pub fn fuzz_index(file: &[u8]) {
    for is_remote in [false, true] {
        ignore_expected_error(index_and_plan(file, file.len() as u64, is_remote));
    }
}

/// Runs [`fuzz_index`], then indexes `file` with zeros appended.
pub fn fuzz_padded_index(file: &[u8]) {
    fuzz_index(file);
    ignore_expected_error(index_and_plan(file, file.len() as u64 + PADDING_BYTES, true));
}

fn run_indexer(indexer: &mut Indexer, file: &[u8], size: u64) -> Result<()> {
    indexer.input().set_size(size);
    run_parser(indexer, size, |range| {
        let length = range.length.min(MAX_READ_BYTES);
        let mut bytes = read_clamped(file, range.offset, length).to_vec();
        bytes.resize(length as usize, 0);
        Ok(bytes)
    })
}

fn index_and_plan(file: &[u8], size: u64, is_remote: bool) -> Result<()> {
    let limits = Limits::default();
    let mut indexer = Indexer::new(IndexOptions { limits, is_remote, trust_cues: true });
    run_indexer(&mut indexer, file, size)?;
    let info = indexer.track()?.info();
    let frames = [info.frames - 1, 0, info.frames / 3];
    indexer.require_frames(&frames)?;
    run_indexer(&mut indexer, file, size)?;

    let track = indexer.track()?;
    ignore_expected_error(track.find_frames(&[info.start_seconds + info.duration_seconds / 2.0]));
    ignore_expected_error(track.get_timings(&frames));
    ignore_expected_error(track.get_output_size(&Transform::default(), &limits));
    pipe::encode_stream_header(track);
    track.get_decoder_description();
    for packet in track.plan_decode(&frames, 2)?.iter().flatten().flat_map(|read| &read.packets).take(8) {
        let sample = read_clamped(file, packet.offset, packet.size.into());
        track.classify_packet(sample, packet.is_key);
        ignore_expected_error(track.get_decoder_config(sample).map(|config| track.tag_packet(sample, config.color)));
    }
    let key_offsets = track.get_key_prefixes().iter().map(|prefix| prefix.offset).collect();
    indexer.exclude_keys(key_offsets);
    indexer.track()?.plan_decode(&frames, 1).map(drop)
}
