//! Decodes Softimage PIC. Each row has one part per packet, which is a group of channels with its own compression.

use crate::media::decode_error::{create_corrupt_error, create_row_error};
use crate::media::image::pixels::{Raster, RowSink, Sample};
use crate::source::SparseFile;
use crate::{Result, ensure};

const PACKETS_OFFSET: u64 = 104;

struct Packet {
    compression: u8,
    /// Indices into RGBA.
    channels: Vec<usize>,
}

fn read_layout(file: &SparseFile) -> Result<(Raster, Vec<Packet>)> {
    let mut packets = Vec::new();
    loop {
        let [has_next, bits, compression, mask] = file.read_array(PACKETS_OFFSET + 4 * packets.len() as u64)?;
        ensure!(bits == 8, Unsupported, "PIC with {bits} bits per channel is not supported: expected 8");
        if compression > 2 || mask < 0x10 || packets.len() == 8 {
            return Err(create_corrupt_error(format_args!("PIC channel packet {} is invalid", packets.len())));
        }
        let channels = (0..4).filter(|channel| mask & (0x80 >> channel) != 0).collect();
        packets.push(Packet { compression, channels });
        if has_next == 0 {
            break;
        }
    }
    let read_side = |offset| file.read_array(offset).map(|bytes| usize::from(u16::from_be_bytes(bytes)));
    let channels = if packets.iter().any(|packet| packet.channels.contains(&3)) { 4 } else { 3 };
    Ok((Raster { height: read_side(94)?, width: read_side(92)?, channels, dtype: Sample::Uint8 }, packets))
}

pub fn read_header(file: &SparseFile) -> Result<Raster> {
    read_layout(file).map(|(raster, _)| raster)
}

/// Decodes the channels of `packet` into `row`, and advances `data`. Returns `None` if the data is invalid or too short.
fn decode_row(packet: &Packet, data: &mut &[u8], mut row: &mut [u8], channels: usize) -> Option<()> {
    while !row.is_empty() {
        let remaining_pixels = row.len() / channels;
        let (count, is_run) = match packet.compression {
            0 => (remaining_pixels, false),
            1 => (remaining_pixels.min(usize::from(*data.split_off_first()?)), true),
            _ => match usize::from(*data.split_off_first()?) {
                code @ ..128 => (code + 1, false),
                128 => (u16::from_be_bytes(*data.split_off(..2)?.first_chunk()?).into(), true),
                code => (code - 127, true),
            },
        };
        let value_bytes = packet.channels.len();
        let values = data.split_off(..value_bytes * if is_run { 1 } else { count })?.chunks_exact(value_bytes).cycle();
        for (pixel, value) in row.split_off_mut(..count * channels)?.chunks_exact_mut(channels).zip(values) {
            packet.channels.iter().zip(value).for_each(|(&channel, &sample)| pixel[channel] = sample);
        }
    }
    Some(())
}

pub fn decode(file: &SparseFile, sink: RowSink) -> Result<()> {
    let (raster, packets) = read_layout(file)?;
    let mut data = file.read_at_least(PACKETS_OFFSET + 4 * packets.len() as u64, 0)?;
    let mut row = vec![0; raster.row_bytes()];
    for y in 0..raster.height {
        for packet in &packets {
            decode_row(packet, &mut data, &mut row, raster.channels)
                .ok_or_else(|| create_row_error(y, raster.height))?;
        }
        sink(&row)?;
    }
    Ok(())
}
