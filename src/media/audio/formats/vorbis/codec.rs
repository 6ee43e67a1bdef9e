//! Decodes audio packets (section 4.3).

use bytemuck::cast_slice_mut;
use rustfft::FftPlanner;
use wide::f32x4;

use super::bit_reader::{BitReader, count_significant_bits};
use super::imdct::Imdct;
use super::residue::ResidueScratch;
use super::setup::{Floor, Mapping, Mode, Setup};
use crate::Result;
use crate::media::audio::formats::channel_order::get_vorbis_channel;
use crate::media::audio::formats::track::Planes;
use crate::media::decode_error::create_corrupt_error;

#[derive(Clone, Default)]
struct Channel {
    floor_curve: Vec<f32x4>,
    has_floor: bool,
    has_residue: bool,
    /// The spectrum of the current packet, and then its transform.
    block: Vec<f32x4>,
    previous_block: Vec<f32x4>,
}

pub struct VorbisCodec {
    setup: Setup,
    /// The transforms of short and of long blocks.
    transforms: [Imdct; 2],
    channels: Vec<Channel>,
    was_long: Option<bool>,
    packet_scratch: Vec<u8>,
    residue_scratch: ResidueScratch,
}

impl VorbisCodec {
    pub fn new(identification_header: &[u8], setup_header: &[u8]) -> Result<Self> {
        let setup = Setup::parse(identification_header, setup_header)?;
        let mut planner = FftPlanner::new();
        Ok(Self {
            transforms: setup.spectrum_lengths.map(|length| Imdct::new(length, &mut planner)),
            channels: vec![Channel::default(); setup.channel_count],
            setup,
            was_long: None,
            packet_scratch: Vec::new(),
            residue_scratch: ResidueScratch::default(),
        })
    }

    /// Appends the samples of `packet` to `planes`, and returns their frame count, which is 0 for the first packet.
    pub fn decode(&mut self, packet: &[u8], planes: &mut Planes) -> Result<usize> {
        let Self { setup, channels, .. } = self;
        let reader = &mut BitReader::new(packet, &mut self.packet_scratch);
        let &Mode { is_long, mapping } = read_mode(reader, &setup.modes)
            .ok_or_else(|| create_corrupt_error("expected a Vorbis audio packet with a valid mode"))?;
        let mapping = &setup.mappings[mapping];
        read_floors(reader, setup, mapping, is_long, channels);
        read_residues(reader, setup, mapping, channels, &mut self.residue_scratch);
        for &coupling in mapping.couplings.iter().rev() {
            if let Ok([magnitudes, angles]) = channels.get_disjoint_mut(coupling) {
                decouple_channels(&mut magnitudes.block, &mut angles.block);
            }
        }
        for Channel { floor_curve, has_floor, block, .. } in channels.iter_mut() {
            if *has_floor {
                block.iter_mut().zip(floor_curve).for_each(|(value, amplitude)| *value *= *amplitude);
                self.transforms[usize::from(is_long)].transform(block);
            } else {
                block.fill(f32x4::ZERO);
            }
        }

        planes.resize(channels.len(), Vec::new());
        let Some(was_long) = self.was_long.replace(is_long) else { return Ok(0) };
        for (index, plane) in planes.iter_mut().enumerate() {
            let Channel { previous_block, block, .. } = &channels[get_vorbis_channel(index, channels.len())];
            self.transforms[usize::from(was_long && is_long)].append_overlap(previous_block, block, plane);
        }
        Ok([was_long, is_long].iter().map(|&is_long| setup.spectrum_lengths[usize::from(is_long)] / 2).sum())
    }
}

fn read_mode<'a>(reader: &mut BitReader, modes: &'a [Mode]) -> Option<&'a Mode> {
    reader.read(1).filter(|&packet_type| packet_type == 0)?;
    let mode = modes.get(reader.read(count_significant_bits(modes.len() - 1))? as usize)?;
    // A long block repeats the sizes of its neighbors. The window is selected by their actual sizes, as in libvorbis.
    reader.skip(if mode.is_long { 2 } else { 0 }).map(|()| mode)
}

/// Starts a zeroed block in each of `channels`, and reads its floor.
fn read_floors(reader: &mut BitReader, setup: &Setup, mapping: &Mapping, is_long: bool, channels: &mut [Channel]) {
    let vector_count = setup.spectrum_lengths[usize::from(is_long)] / 4;
    for (channel, &submap) in channels.iter_mut().zip(&mapping.channel_submaps) {
        std::mem::swap(&mut channel.block, &mut channel.previous_block);
        channel.block.clear();
        channel.block.resize(vector_count, f32x4::ZERO);
        channel.floor_curve.resize(vector_count, f32x4::ZERO);
        let curve = cast_slice_mut(&mut channel.floor_curve);
        channel.has_floor = match &setup.floors[mapping.submaps[submap].floor] {
            Floor::Type0(floor) => floor.read_curve(reader, &setup.codebooks, is_long, curve).is_some(),
            Floor::Type1(floor) => floor.read_curve(reader, &setup.codebooks, curve).is_some(),
        };
        channel.has_residue = channel.has_floor;
    }
}

fn read_residues(
    reader: &mut BitReader,
    setup: &Setup,
    mapping: &Mapping,
    channels: &mut [Channel],
    scratch: &mut ResidueScratch,
) {
    for coupling in &mapping.couplings {
        let has_residue = coupling.iter().any(|&index| channels[index].has_residue);
        coupling.iter().for_each(|&index| channels[index].has_residue = has_residue);
    }
    for (submap_index, submap) in mapping.submaps.iter().enumerate() {
        let members = channels.iter_mut().zip(&mapping.channel_submaps).filter(|&(_, &index)| index == submap_index);
        let spectra = members.map(|(channel, _)| (cast_slice_mut(&mut channel.block), channel.has_residue));
        setup.residues[submap.residue].decode(reader, &setup.codebooks, spectra.collect(), scratch);
    }
}

/// Converts square polar coordinates to the values of the two channels.
fn decouple_channels(magnitudes: &mut [f32x4], angles: &mut [f32x4]) {
    for (magnitude, angle) in magnitudes.iter_mut().zip(angles) {
        let difference = magnitude.simd_gt(f32x4::ZERO).select(*angle, -*angle);
        let is_positive = angle.simd_gt(f32x4::ZERO);
        *angle = *magnitude - (is_positive & difference);
        *magnitude += !is_positive & difference;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::media::audio::formats::ogg::Page;
    use crate::source::SparseFile;

    fn read_packets(name: &str) -> Vec<Vec<u8>> {
        let path = format!("{}/tests/audio/fixtures/{name}", env!("CARGO_MANIFEST_DIR"));
        let file = SparseFile::from_bytes(std::fs::read(path).unwrap());
        let mut packets = Vec::new();
        let mut partial_packet = Vec::new();
        let mut offset = 0;
        while let Ok(page) = Page::read(&file, offset) {
            let collect_packet = |packet: &[u8]| {
                packets.push(packet.to_vec());
                Ok(())
            };
            page.visit_packets(&mut partial_packet, collect_packet).unwrap();
            offset += page.byte_count as u64;
        }
        packets
    }

    /// The CRC of a page stops the mutations of a whole file, so these are applied to the packets.
    #[test]
    fn mutated_packets_are_rejected_or_decode_to_planes_of_equal_length() {
        let mut random = fastrand::Rng::with_seed(4);
        let mut decoded_count = 0;
        for (name, round_count) in [("surround.ogg", 20), ("synthetic-floor0.ogg", 300), ("synthetic-floor1.ogg", 300)]
        {
            let original = read_packets(name);
            for _ in 0..round_count {
                let mut packets = original.clone();
                for index in [random.usize(..packets.len()), 2] {
                    let offset = random.usize(..packets[index].len());
                    packets[index][offset] ^= 1 << random.u8(..8);
                }
                let Ok(mut codec) = VorbisCodec::new(&packets[0], &packets[2]) else { continue };
                for packet in packets[3..].iter().take(6) {
                    let mut planes = Planes::new();
                    let length = if random.bool() { packet.len() } else { random.usize(..packet.len()) };
                    let Ok(frame_count) = codec.decode(&packet[..length], &mut planes) else { continue };
                    assert_eq!(planes.len(), usize::from(packets[0][11]));
                    assert!(planes.iter().all(|plane| plane.len() == frame_count));
                    decoded_count += 1;
                }
            }
        }
        assert!(decoded_count > 500, "{decoded_count}");
    }

    #[test]
    fn a_codebook_that_is_far_larger_than_its_header_is_rejected() {
        let setup_header = b"\x05vorbis\0BCV\xFF\xFF\xFF\xFF\xFF\x01";
        let error = VorbisCodec::new(&read_packets("stereo.ogg")[0], setup_header).err().unwrap();
        assert_eq!(error.code, crate::ErrorCode::LimitExceeded);
    }
}
