//! Parses the marker segments of a whole file (annex B).

use std::rc::Rc;

use super::bit_reader::count_plain_bytes;
use super::coefficients::Band;
use super::color::ColorSpace;
use super::frame::Frame;
use super::header::START_OF_SCAN;
use super::huffman::{DEFAULT_TABLES, HuffmanTable, TableKind};
use super::refinement::MaskTables;
use super::scan::{Coding, Scan};
use crate::media::decode_error::{create_corrupt_error, create_truncated_error};
use crate::{Error, Result, ensure};

const HUFFMAN_TABLES: u8 = 0xC4;
const END_OF_IMAGE: u8 = 0xD9;
const QUANTIZATION_TABLES: u8 = 0xDB;
const RESTART_INTERVAL: u8 = 0xDD;
const APP0: u8 = 0xE0;
const APP14: u8 = 0xEE;
/// A scan of a few bytes can visit every block, so this bounds the time per pixel. Encoders write about 10.
const MAX_SCANS: usize = 256;

/// Quantization steps in zigzag order.
pub type QuantizationTable = [u16; 64];

/// The position of the lowest coded bit of each of the first 10 coefficients, or `None` for one that no scan has.
pub type LowestBits = [Option<u8>; 10];

/// Everything that decoding needs.
pub struct Segments<'a> {
    pub frame: Frame,
    pub color_space: ColorSpace,
    /// The table of each component.
    pub quantization_tables: Vec<QuantizationTable>,
    /// The precision of each component after its last scan.
    pub lowest_bits: [LowestBits; 4],
    pub scans: Vec<Scan<'a>>,
}

#[derive(Default)]
struct Parser<'a> {
    /// The definitions of the DC tables, and of the AC tables.
    huffman_definitions: [[Option<&'a [u8]>; 4]; 2],
    quantization_tables: [Option<QuantizationTable>; 4],
    restart_interval: u16,
    mask_tables: Option<Rc<MaskTables>>,
    /// For each component, the table that was defined at its first scan.
    component_tables: [Option<QuantizationTable>; 4],
    /// For each component, the coefficients whose lowest bit is in a scan.
    complete_coefficients: [u64; 4],
    lowest_bits: [LowestBits; 4],
    scans: Vec<Scan<'a>>,
}

fn create_segment_error(name: &str) -> Error {
    create_corrupt_error(format_args!("a JPEG {name} is invalid"))
}

/// Removes trailing zeros, which are valid scan data and would hide that a file without an end marker is truncated.
fn trim_padding(bytes: &[u8]) -> &[u8] {
    let length = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |index| index + 1);
    // The zero after 0xFF is byte stuffing.
    &bytes[..bytes.len().min(length + usize::from(bytes[..length].ends_with(&[0xFF])))]
}

/// Advances `bytes` past the next marker that starts a segment or ends the image, and returns that marker.
fn find_marker(bytes: &mut &[u8]) -> Option<u8> {
    loop {
        while let Some(chunk) = bytes.first_chunk() {
            let plain_count = count_plain_bytes(chunk);
            if plain_count < 16 {
                *bytes = &bytes[plain_count..];
                break;
            }
            *bytes = &bytes[16..];
        }
        if let (0xFF, &[0xC0..=0xCF | END_OF_IMAGE..=0xFE, ..]) = (*bytes.split_off_first()?, *bytes) {
            return bytes.split_off_first().copied();
        }
    }
}

fn split_off_segment<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u16::from_be_bytes(*bytes.first_chunk()?).max(2);
    Some(&bytes.split_off(..usize::from(length))?[2..])
}

impl<'a> Segments<'a> {
    /// Parses `bytes` up to the end of the image, or up to the scan that completes it.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let create_missing_scan_error = || create_truncated_error("the JPEG data ends before its last scan");
        let mut bytes = trim_padding(bytes);
        let mut parser = Parser::default();
        parser.parse_huffman_tables(DEFAULT_TABLES);
        let mut frame = None;
        let mut is_jfif = false;
        let mut adobe_transform = None;
        loop {
            let marker = find_marker(&mut bytes).ok_or_else(create_missing_scan_error)?;
            if marker == END_OF_IMAGE {
                let Some(last_scan) = parser.scans.last_mut() else { continue };
                // If both this scan and the progression are incomplete, the marker was appended to a truncated file.
                last_scan.require_all_blocks();
                break;
            }
            let segment = split_off_segment(&mut bytes).ok_or_else(create_missing_scan_error)?;
            match (marker, &frame) {
                (0xC0..=0xC2, None) => frame = Some(Frame::parse(segment, marker == 0xC2)?),
                (0xC0..=0xC2, Some(_)) => return Err(create_corrupt_error("expected 1 JPEG frame header, got more")),
                (HUFFMAN_TABLES, _) => {
                    parser.parse_huffman_tables(segment).ok_or_else(|| create_segment_error("Huffman table"))?
                }
                (QUANTIZATION_TABLES, _) => parser
                    .parse_quantization_tables(segment)
                    .ok_or_else(|| create_segment_error("quantization table"))?,
                (RESTART_INTERVAL, _) => {
                    let interval = segment.try_into().map_err(|_| create_segment_error("restart interval"))?;
                    parser.restart_interval = u16::from_be_bytes(interval);
                }
                (APP0, _) => is_jfif |= segment.starts_with(b"JFIF\0"),
                (APP14, _) if segment.starts_with(b"Adobe") => adobe_transform = segment.get(11).copied(),
                (START_OF_SCAN, Some(frame)) => {
                    parser.parse_scan(frame, segment, bytes)?;
                    if parser.complete_coefficients[..frame.components.len()].iter().all(|&mask| mask == u64::MAX) {
                        break;
                    }
                }
                _ => {}
            }
        }
        let frame = frame.ok_or_else(create_missing_scan_error)?;
        let quantization_tables: Option<_> =
            parser.component_tables[..frame.components.len()].iter().copied().collect();
        Ok(Self {
            color_space: ColorSpace::infer(&frame, is_jfif, adobe_transform),
            quantization_tables: quantization_tables.ok_or_else(create_missing_scan_error)?,
            lowest_bits: parser.lowest_bits,
            scans: parser.scans,
            frame,
        })
    }
}

impl<'a> Parser<'a> {
    fn parse_huffman_tables(&mut self, mut segment: &'a [u8]) -> Option<()> {
        // Some encoders pad the segment.
        while let Some(counts) = segment.get(1..17) {
            let value_count: usize = counts.iter().map(|&count| usize::from(count)).sum();
            let id = usize::from(*segment.split_off_first()?);
            *self.huffman_definitions.get_mut(id >> 4)?.get_mut(id & 15)? =
                Some(segment.split_off(..16 + value_count)?);
        }
        Some(())
    }

    fn parse_quantization_tables(&mut self, mut segment: &[u8]) -> Option<()> {
        while let Some(&id) = segment.split_off_first() {
            let step_bytes = if id >> 4 == 0 { 1 } else { 2 };
            let table = self.quantization_tables.get_mut(usize::from(id & 15))?.insert([0; 64]);
            for (step, bytes) in table.iter_mut().zip(segment.split_off(..64 * step_bytes)?.chunks(step_bytes)) {
                *step = bytes.iter().fold(0, |step, &byte| step << 8 | u16::from(byte));
            }
        }
        Some(())
    }

    /// Builds the table of `kind` that the `selectors` of a scan component name.
    fn build_huffman_table(&self, kind: TableKind, selectors: u8) -> Result<Box<HuffmanTable>> {
        let (class, index) = if kind == TableKind::Dc { (0, selectors >> 4) } else { (1, selectors & 15) };
        let definition = self.huffman_definitions[class].get(usize::from(index)).copied().flatten();
        let create_error = || create_corrupt_error(format_args!("JPEG Huffman table {index} is not defined"));
        HuffmanTable::new(definition.ok_or_else(create_error)?, kind)
    }

    fn parse_scan(&mut self, frame: &Frame, header: &[u8], data: &'a [u8]) -> Result<()> {
        ensure!(self.scans.len() < MAX_SCANS, LimitExceeded, "a JPEG may have at most {MAX_SCANS} scans");
        let create_error = || create_segment_error("scan header");
        let &[component_count @ 1..=4, ref fields @ .., first, last, approximation] = header else {
            return Err(create_error());
        };
        let band = match frame.is_progressive {
            true => Band { first: first.into(), last: last.into(), shift: u32::from(approximation & 15) },
            false => Band { first: 0, last: 63, shift: 0 },
        };
        let is_valid_band = match band.first {
            0 => band.last == 0 || !frame.is_progressive,
            _ => band.first <= band.last && band.last < 64 && component_count == 1,
        };
        if fields.len() != 2 * usize::from(component_count) || !is_valid_band || band.shift > 13 {
            return Err(create_error());
        }

        let fields = fields.as_chunks::<2>().0;
        let mut components = Vec::new();
        for &[id, _] in fields {
            // Some encoders give several components the same ID.
            let is_match = |index: &usize| frame.components[*index].id == id && !components.contains(index);
            let index = (0..frame.components.len()).find(is_match).ok_or_else(create_error)?;
            components.push(index);
            let table_index = frame.components[index].quantization_index;
            let table = self.component_tables[index].or(self.quantization_tables.get(table_index).copied().flatten());
            self.component_tables[index] = Some(table.ok_or_else(|| {
                create_corrupt_error(format_args!("JPEG quantization table {table_index} is not defined"))
            })?);
            self.complete_coefficients[index] |= if band.shift == 0 { band.to_mask() } else { 0 };
            let lowest_bits = self.lowest_bits[index].iter_mut().take(band.last + 1).skip(band.first);
            lowest_bits.for_each(|bit| *bit = Some(band.shift as u8));
        }

        let build_dc_table = |&[_, selectors]: &[u8; 2]| self.build_huffman_table(TableKind::Dc, selectors);
        let build_both_tables = |field: &[u8; 2]| {
            Ok([build_dc_table(field)?, self.build_huffman_table(TableKind::SequentialAc, field[1])?])
        };
        let build_ac_table = || self.build_huffman_table(TableKind::ProgressiveAc, fields[0][1]);
        let is_refinement = approximation >> 4 != 0;
        let coding = match (band.first, is_refinement) {
            _ if !frame.is_progressive => {
                Coding::Sequential(fields.iter().map(build_both_tables).collect::<Result<_>>()?)
            }
            (0, false) => Coding::Dc(fields.iter().map(build_dc_table).collect::<Result<_>>()?),
            (0, true) => Coding::DcRefinement,
            (_, false) => Coding::Ac(build_ac_table()?),
            (_, true) => Coding::AcRefinement(
                build_ac_table()?,
                self.mask_tables.get_or_insert_with(|| MaskTables::new().into()).clone(),
            ),
        };
        self.scans.push(Scan::new(frame, &components, coding, band, self.restart_interval, data));
        Ok(())
    }
}
