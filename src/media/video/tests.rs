//! Round trips through the muxer and the indexer, with and without corruption. The package's tests cover real encoders.

use super::codec::Codec;
use super::*;
use crate::media::image::Transform;
use crate::source::{Limits, run_parser};
use crate::{Result, Status};

/// An open GOP in decode order, as frame indices relative to its key frame.
const GOP: [i64; 6] = [0, -2, -1, 3, 1, 2];

/// Returns [`Clip::packets`] with random sizes.
fn create_packets(gop_count: i64, rng: &mut fastrand::Rng) -> Vec<(u32, u32, bool)> {
    let indices = (0..gop_count).flat_map(|gop| GOP.map(|offset| 6 * gop + offset)).filter(|&index| index >= 0);
    // Sizes near 16,383 reach the value that EBML reserves for an unknown size.
    let mut pick_size = || if rng.u8(..8) == 0 { rng.u32(16_370..16_390) } else { rng.u32(1..140) };
    indices.map(|index| (pick_size(), index as u32, index % 6 == 0)).collect()
}

/// Returns a file with audio, in which each video packet is filled with its frame index.
fn write_file(container: Container, packets: &[(u32, u32, bool)]) -> Vec<u8> {
    let audio = Some(ClipAudio {
        codec: AudioCodec::Opus,
        config: Vec::new(),
        sample_rate: 48_000,
        channel_count: 1,
        frame_count: 20_000,
        delay: 312,
        packet_sizes: vec![9; 22],
    });
    let codec = "vp9".into();
    let clip = Clip {
        container,
        codec,
        config: Vec::new(),
        width: 6,
        height: 4,
        frame_rate: [25, 1],
        packets: packets.into(),
        audio,
    };
    let Layout { framing, packet_offsets, packet_tracks } = mux_clip(&clip).unwrap();
    let mut video_packets = packets.iter();
    let mut file = Vec::new();
    let mut previous_offset = 0;
    for (offset, track) in packet_offsets.into_iter().zip(packet_tracks) {
        file.extend(&framing[previous_offset..offset as usize]);
        let &(size, value, _) = if track == 0 { video_packets.next().unwrap() } else { &(9, 255, true) };
        file.resize(file.len() + size as usize, value as u8);
        previous_offset = offset as usize;
    }
    [&file, &framing[previous_offset..]].concat()
}

/// Indexes `file`, supplying at most `max_read_bytes` per request.
fn index_file(file: &[u8], max_read_bytes: usize) -> Result<Track> {
    let mut indexer = Indexer::new(IndexOptions { limits: Limits::default(), is_remote: true, trust_cues: true });
    run_parser(&mut indexer, file.len() as u64, |range| {
        Ok(range.slice_clamped(file).iter().take(max_read_bytes).copied().collect())
    })?;
    indexer.track().cloned()
}

fn create_track() -> Track {
    index_file(&write_file(Container::Mp4, &[(9, 0, true)]), 4096).unwrap()
}

#[test]
fn a_plan_decodes_each_required_packet_exactly_once() {
    let mut rng = fastrand::Rng::with_seed(1);
    for container in [Container::Mp4, Container::WebM] {
        let packets = create_packets(30, &mut rng);
        let file = write_file(container, &packets);
        let track = index_file(&file, 61).unwrap();
        let info = track.info();
        assert_eq!((info.width, info.height, info.frames, info.fps, info.has_audio), (6, 4, 178, 25.0, true));
        for _ in 0..200 {
            let indices: Vec<u32> = (0..rng.usize(..12)).map(|_| rng.u32(..178)).collect();
            let find_packet = |frame_index: u32| packets.iter().position(|packet| packet.1 == frame_index).unwrap();
            let is_required = |position: &usize| {
                indices.iter().any(|&index| (find_packet(index / 6 * 6)..=find_packet(index)).contains(position))
            };
            let required = (0..packets.len()).filter(is_required).map(|position| packets[position]);
            let expected: Vec<_> =
                required.map(|(size, index, is_key)| (index as u8, size, is_key, indices.contains(&index))).collect();

            let max_decoders = rng.usize(1..5);
            let plan = track.plan_decode(&indices, max_decoders).unwrap();
            assert!(plan.len() <= max_decoders && plan.iter().all(|reads| reads[0].is_seek));
            let planned = plan.into_iter().flatten().flat_map(|read| read.packets);
            let actual: Vec<_> = planned
                .map(|packet| (file[packet.offset as usize], packet.size, packet.is_key, packet.is_requested))
                .collect();
            assert_eq!(actual, expected);
            let times: Vec<f64> = indices.iter().map(|&index| f64::from(index) / 25.0).collect();
            assert_eq!(track.find_frames(&times), Ok(indices));
        }
    }
}

#[test]
fn a_corrupt_file_gives_an_error_or_a_usable_index() {
    let mut rng = fastrand::Rng::with_seed(2);
    let packets: Vec<_> =
        create_packets(3, &mut rng).into_iter().map(|(_, index, is_key)| (3, index, is_key)).collect();
    for container in [Container::Mp4, Container::WebM] {
        let original = write_file(container, &packets);
        for _ in 0..4000 {
            let mut file = original.clone();
            for _ in 0..rng.usize(1..4) {
                let offset = rng.usize(..file.len() - 8);
                let byte = [0, 1, 0x7F, 0xFF, rng.u8(..)][rng.usize(..5)];
                file[offset..offset + rng.usize(1..=8)].fill(byte);
            }
            file.truncate(rng.usize(..8 * file.len()));
            match index_file(&file, usize::MAX) {
                Ok(track) => {
                    // JavaScript must be able to represent every offset.
                    let reads = track.plan_decode(&[0, track.info().frames - 1], 2).into_iter().flatten().flatten();
                    assert!(
                        reads.map(|read| read.range).chain(track.get_key_prefixes()).all(|range| range.end() < 1 << 53)
                    );
                    drop((track.find_frames(&[0.1]), pipe::encode_stream_header(&track)));
                }
                Err(error) => assert!(!matches!(error.status, Status::Internal | Status::Unavailable), "{error}"),
            }
        }
    }
}

#[test]
fn random_bitstreams_are_parsed_and_tagged_without_a_panic() {
    let mut rng = fastrand::Rng::with_seed(3);
    let mut track = create_track();
    let cases: [(_, &[u8]); 4] = [
        (Codec::H264, b"\0\0\0\xFF\x67\x64"),
        (Codec::Hevc, b"\0\0\0\xFF\x42\x01"),
        (Codec::Vp9, b"\xB1\x24\xC1\xA1"),
        (Codec::Av1, b"\x0A\x20"),
    ];
    for (codec, prefix) in cases {
        track.description.codec = codec.clone();
        let mut parsed_count = 0;
        for _ in 0..3000 {
            let mut create_noise = |max| (0..rng.usize(..max)).map(|_| rng.u8(..) | rng.u8(..)).collect::<Vec<_>>();
            let packet = [prefix, &create_noise(120)].concat();
            track.description.record = create_noise(40);
            track.classify_packet(&packet, false);
            track.tag_packet(&packet, ColorTags::new(1, None));
            parsed_count += u32::from(track.get_decoder_config(&packet).is_ok());
        }
        assert!(parsed_count > 100, "{codec:?}: {parsed_count}");
    }
}

#[test]
fn converts_the_bt709_color_bars() {
    let track = create_track();
    let bars = [([255, 0, 0], [63, 102, 240]), ([0, 255, 0], [173, 42, 26]), ([255, 255, 255], [235, 128, 128])];
    for (rgb, [y, u, v]) in bars {
        assert_eq!(convert_rgb_to_i420(&rgb.repeat(9), 3, "vp9"), [vec![y; 9], vec![u; 4], vec![v; 4]].concat());
        let repeat_12_bit = |value: u8, count| (u16::from(value) << 4).to_le_bytes().repeat(count);
        for (format, bytes) in [
            ("NV12", [vec![y; 24], [u, v].repeat(6)].concat()),
            ("I420A", [vec![y; 24], vec![u; 6], vec![v; 6], vec![9; 24]].concat()),
            ("I422P12", [repeat_12_bit(y, 24), repeat_12_bit(u, 12), repeat_12_bit(v, 12)].concat()),
            ("BGRX", [rgb[2], rgb[1], rgb[0], 9].repeat(24)),
        ] {
            let frame = FrameFormat {
                format: format.into(),
                width: 6,
                height: 4,
                color: ColorTags::new(1, None),
                probe_rgb: None,
                tone_map: false,
            };
            let mut actual = Vec::new();
            let emit = &mut |_, rows: &[u8]| actual.extend_from_slice(rows);
            track.render_frame(&frame, &bytes, &Transform::default(), &Limits::default(), emit).unwrap();
            assert_eq!(actual.len(), 72);
            assert!(
                actual.iter().zip(rgb.repeat(24)).all(|(actual, expected)| actual.abs_diff(expected) <= 1),
                "{format}"
            );
        }
    }
}
