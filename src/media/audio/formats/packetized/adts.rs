//! Reads the AAC packets of an ADTS stream, which is the format of `.aac` files.

use super::super::mp3_frame::{parse_id3_length, starts_with_trailing_tag};
use super::reader::{CodecConfig, Duration, Packet, PacketReader, StreamHeader};
use crate::media::decode_error::{create_corrupt_error, create_truncated_error};
use crate::source::SparseFile;
use crate::{Result, ensure};

/// Covers a frame header, and the signature of a tag.
const LOOKAHEAD_BYTES: usize = 16;

pub struct AdtsReader {
    offset: u64,
    /// The `AudioSpecificConfig` that is equivalent to the previous frame header.
    config: Option<[u8; 2]>,
}

impl AdtsReader {
    pub fn new(offset: u64) -> Self {
        Self { offset, config: None }
    }
}

impl PacketReader for AdtsReader {
    fn read_packet(&mut self, file: &SparseFile) -> Result<Option<Packet>> {
        while let Some(length) = parse_id3_length(file.read_at_most(self.offset, LOOKAHEAD_BYTES)?) {
            self.offset += length;
        }
        let offset = self.offset;
        let bytes = file.read_at_most(offset, LOOKAHEAD_BYTES)?;
        if bytes.is_empty() || starts_with_trailing_tag(bytes) {
            return Ok(None);
        }
        let &[_, _, format, _, _, _, last, ..] = bytes else {
            return Err(create_truncated_error(format_args!("the ADTS header at byte {offset} is incomplete")));
        };
        let header = rusty_aac::parse_adts(bytes).ok().filter(|header| header.frame_length > header.header_len);
        let header =
            header.ok_or_else(|| create_corrupt_error(format_args!("expected an ADTS frame at byte {offset}")))?;
        ensure!(last & 3 == 0, Unsupported, "ADTS frames with several AAC packets are not supported. Remux the file");
        ensure!(
            header.channels > 0,
            Unsupported,
            "ADTS with a custom channel layout is not supported. Remux it to M4A"
        );
        let data = file.read_exact(offset, header.frame_length)?[header.header_len..].to_vec();
        self.offset += header.frame_length as u64;

        let rate_index = u16::from(format >> 2 & 15);
        let config = (u16::from(header.object_type) << 11 | rate_index << 7 | header.channels << 3).to_be_bytes();
        let header = (self.config.replace(config) != Some(config)).then(|| StreamHeader {
            config: CodecConfig::Aac(config.to_vec()),
            delay: Duration::default(),
            packet_count: None,
        });
        Ok(Some(Packet { data, header, ..Packet::default() }))
    }

    fn read_offset(&self) -> u64 {
        self.offset
    }
}
