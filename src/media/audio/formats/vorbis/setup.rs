//! Parses the identification header and the setup header (section 4.2).

use super::bit_reader::{BitReader, count_significant_bits, create_header_error};
use super::codebook::Codebook;
use super::floor0::Floor0;
use super::floor1::Floor1;
use super::residue::Residue;
use crate::Result;

/// All codebooks together may have this many values, plus [`VALUES_PER_HEADER_BYTE`] for each byte of the header.
/// Otherwise a few bytes could declare 2^40 values.
const BASE_VALUE_BUDGET: usize = 1 << 19;
const VALUES_PER_HEADER_BYTE: usize = 512;

pub enum Floor {
    Type0(Floor0),
    Type1(Floor1),
}

pub struct Submap {
    pub floor: usize,
    pub residue: usize,
}

pub struct Mapping {
    /// Pairs of distinct channels: the magnitude and the angle.
    pub couplings: Vec<[usize; 2]>,
    /// The index in `submaps` of each channel.
    pub channel_submaps: Vec<usize>,
    pub submaps: Vec<Submap>,
}

pub struct Mode {
    pub is_long: bool,
    pub mapping: usize,
}

/// The configuration of a stream. Every index in it is in range.
pub struct Setup {
    pub channel_count: usize,
    /// The coefficient counts of a short and a long block: powers of two from 32 to 4096.
    pub spectrum_lengths: [usize; 2],
    pub codebooks: Vec<Codebook>,
    pub floors: Vec<Floor>,
    pub residues: Vec<Residue>,
    pub mappings: Vec<Mapping>,
    pub modes: Vec<Mode>,
}

impl Setup {
    pub fn parse(identification_header: &[u8], setup_header: &[u8]) -> Result<Self> {
        let (channel_count, spectrum_lengths) = parse_identification(identification_header)?;
        let fields = setup_header.strip_prefix(b"\x05vorbis");
        let mut scratch = Vec::new();
        let reader =
            &mut BitReader::new(fields.ok_or_else(|| create_header_error("expected a setup header"))?, &mut scratch);
        let mut value_budget = BASE_VALUE_BUDGET + VALUES_PER_HEADER_BYTE * setup_header.len().min(1 << 15);
        let codebooks = reader.read_list(8, |reader| Codebook::parse(reader, &mut value_budget))?;
        reader.read_list(6, |reader| reader.read_index(16, 1, "time domain transform type"))?;
        let floors = reader.read_list(6, |reader| match reader.read_index(16, 2, "floor type")? {
            0 => Floor0::parse(reader, &codebooks).map(Floor::Type0),
            _ => Floor1::parse(reader, codebooks.len()).map(Floor::Type1),
        })?;
        let residues = reader.read_list(6, |reader| Residue::parse(reader, &codebooks))?;
        let mappings =
            reader.read_list(6, |reader| parse_mapping(reader, channel_count, floors.len(), residues.len()))?;
        let modes = reader.read_list(6, |reader| {
            let is_long = reader.read_flag()?;
            reader.read_index(32, 1, "window and transform type")?;
            Ok(Mode { is_long, mapping: reader.read_index(8, mappings.len(), "mapping index")? })
        })?;
        if !reader.read_flag()? {
            return Err(create_header_error("expected a framing bit after the modes"));
        }
        Ok(Self { channel_count, spectrum_lengths, codebooks, floors, residues, mappings, modes })
    }
}

/// Returns the channel count and the spectrum lengths.
fn parse_identification(header: &[u8]) -> Result<(usize, [usize; 2])> {
    let Some(&[channel_count @ 1..=255, .., exponents, _]) =
        header.strip_prefix(b"\x01vorbis\0\0\0\0").and_then(<[u8]>::first_chunk::<19>)
    else {
        return Err(create_header_error("expected an identification header of version 0 with at least 1 channel"));
    };
    let [short, long] = [exponents & 15, exponents >> 4].map(|exponent| 1usize << exponent);
    if !(64 <= short && short <= long && long <= 8192) {
        return Err(create_header_error(format_args!(
            "expected ascending block sizes from 64 to 8192, got {short} and {long}"
        )));
    }
    Ok((channel_count.into(), [short / 2, long / 2]))
}

fn parse_mapping(
    reader: &mut BitReader,
    channel_count: usize,
    floor_count: usize,
    residue_count: usize,
) -> Result<Mapping> {
    reader.read_index(16, 1, "mapping type")?;
    let submap_count = if reader.read_flag()? { reader.read_field(4)? + 1 } else { 1 };
    let read_channel = |reader: &mut BitReader| {
        reader.read_index(count_significant_bits(channel_count - 1), channel_count, "channel index")
    };
    let read_coupling = |reader: &mut BitReader| match [read_channel(reader)?, read_channel(reader)?] {
        [magnitude, angle] if magnitude == angle => {
            Err(create_header_error(format_args!("channel {angle} is coupled with itself")))
        }
        coupling => Ok(coupling),
    };
    let couplings = if reader.read_flag()? { reader.read_list(8, read_coupling)? } else { Vec::new() };
    reader.read_index(2, 1, "reserved field")?;
    let submap_bits = if submap_count > 1 { 4 } else { 0 };
    let channel_submaps = (0..channel_count)
        .map(|_| reader.read_index(submap_bits, submap_count, "submap index"))
        .collect::<Result<_>>()?;
    let mut submaps = Vec::new();
    for _ in 0..submap_count {
        // The index of the time domain transform is unused.
        reader.read_field(8)?;
        let floor = reader.read_index(8, floor_count, "floor index")?;
        submaps.push(Submap { floor, residue: reader.read_index(8, residue_count, "residue index")? });
    }
    Ok(Mapping { couplings, channel_submaps, submaps })
}
