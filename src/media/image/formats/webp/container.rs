//! Parses the RIFF container of a WebP file, up to its first frame.

use super::u24::parse_u24;
use super::{lossless, lossy};
use crate::Result;
use crate::media::decode_error::{create_corrupt_error, create_truncated_error};
use crate::media::image::orientation::Orientation;
use crate::media::image::pixels::{Raster, Sample};
use crate::source::SparseFile;

const FIRST_CHUNK_OFFSET: u64 = 12;
const CHUNK_HEADER_BYTES: u64 = 8;
/// The size of the fields of an `ANMF` chunk that precede its subchunks.
const FRAME_HEADER_BYTES: usize = 16;
const MAX_EXIF_BYTES: usize = 1 << 16;

// The flags of the `VP8X` chunk.
const ANIMATION_FLAG: u8 = 0x02;
const EXIF_FLAG: u8 = 0x08;
const ALPHA_FLAG: u8 = 0x10;

#[derive(Clone, Copy)]
pub struct Chunk {
    fourcc: [u8; 4],
    payload_offset: u64,
    payload_size: usize,
}

impl Chunk {
    fn read(file: &SparseFile, offset: u64) -> Result<Self> {
        let [a, b, c, d, size @ ..] = file.read_array::<8>(offset)?;
        let payload_size = u32::from_le_bytes(size) as usize;
        Ok(Self { fourcc: [a, b, c, d], payload_offset: offset + CHUNK_HEADER_BYTES, payload_size })
    }

    fn next_offset(self) -> u64 {
        self.payload_offset + (self.payload_size as u64).next_multiple_of(2)
    }

    fn read_prefix(self, file: &SparseFile, length: usize) -> Result<&[u8]> {
        if self.payload_size < length {
            let name = self.fourcc.escape_ascii();
            let size = self.payload_size;
            return Err(create_corrupt_error(format_args!(
                "expected at least {length} bytes in the \"{name}\" chunk, got {size}"
            )));
        }
        file.read_exact(self.payload_offset, length)
    }

    pub fn read_payload(self, file: &SparseFile) -> Result<&[u8]> {
        self.read_prefix(file, self.payload_size)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Codec {
    Lossy,
    Lossless,
}

/// A coded image, and its rectangle on the canvas.
pub struct Frame {
    pub left: usize,
    pub top: usize,
    pub width: usize,
    pub height: usize,
    pub codec: Codec,
    /// The `VP8 ` or `VP8L` chunk, which holds at least the header of its codec.
    pub bitstream: Chunk,
    /// The `ALPH` chunk of a lossy frame.
    pub alpha: Option<Chunk>,
    has_alpha: bool,
}

impl Frame {
    /// Reads the chunks from `offset` up to the first bitstream.
    fn read(file: &SparseFile, mut offset: u64) -> Result<Self> {
        let mut alpha = None;
        loop {
            let chunk = Chunk::read(file, offset)?;
            offset = chunk.next_offset();
            let (codec, [width, height], has_alpha) = match &chunk.fourcc {
                b"VP8 " => {
                    (Codec::Lossy, lossy::parse_size(chunk.read_prefix(file, lossy::HEADER_BYTES)?)?, alpha.is_some())
                }
                b"VP8L" => {
                    let (size, has_alpha) = lossless::parse_header(chunk.read_prefix(file, lossless::HEADER_BYTES)?)?;
                    (Codec::Lossless, size, has_alpha)
                }
                fourcc => {
                    alpha = alpha.or((fourcc == b"ALPH").then_some(chunk));
                    continue;
                }
            };
            return Ok(Self { left: 0, top: 0, width, height, codec, bitstream: chunk, alpha, has_alpha });
        }
    }

    /// Reads the first `ANMF` chunk at or after `offset`.
    fn read_animated(file: &SparseFile, offset: u64) -> Result<Self> {
        let chunk = find_chunk(file, offset, b"ANMF")?;
        let fields = chunk.read_prefix(file, FRAME_HEADER_BYTES)?;
        let frame = Self::read(file, chunk.payload_offset + FRAME_HEADER_BYTES as u64)?;
        if frame.bitstream.next_offset() > chunk.next_offset() {
            return Err(create_corrupt_error("the first \"ANMF\" chunk ends before its bitstream"));
        }
        Ok(Self { left: 2 * parse_u24(fields), top: 2 * parse_u24(&fields[3..]), ..frame })
    }
}

pub struct Container {
    pub canvas: Raster,
    /// The first frame, which lies inside the canvas.
    pub frame: Frame,
    has_exif: bool,
}

impl Container {
    pub fn read(file: &SparseFile) -> Result<Self> {
        let create_canvas = |width, height, has_alpha: bool| Raster {
            height,
            width,
            channels: 3 + usize::from(has_alpha),
            dtype: Sample::Uint8,
        };
        let first = Chunk::read(file, FIRST_CHUNK_OFFSET)?;
        if matches!(&first.fourcc, b"VP8 " | b"VP8L") {
            let frame = Frame::read(file, FIRST_CHUNK_OFFSET)?;
            let canvas = create_canvas(frame.width, frame.height, frame.has_alpha);
            return Ok(Self { canvas, frame, has_exif: false });
        }
        if &first.fourcc != b"VP8X" {
            let name = first.fourcc.escape_ascii();
            return Err(create_corrupt_error(format_args!("expected a VP8, VP8L or VP8X chunk, got \"{name}\"")));
        }
        let fields = first.read_prefix(file, 10)?;
        let flags = fields[0];
        let width = parse_u24(&fields[4..]) + 1;
        let height = parse_u24(&fields[7..]) + 1;
        let is_animated = flags & ANIMATION_FLAG != 0;
        let read_frame = if is_animated { Frame::read_animated } else { Frame::read };
        let mut frame = read_frame(file, first.next_offset())?;
        let Frame { left, top, width: frame_width, height: frame_height, .. } = frame;
        let is_inside = left + frame_width <= width && top + frame_height <= height;
        if !is_inside || (!is_animated && (frame_width, frame_height) != (width, height)) {
            return Err(create_corrupt_error(format_args!(
                "a frame of {frame_width}×{frame_height} at ({left}, {top}) does not match a canvas of {width}×{height}"
            )));
        }
        // Where the flag and a still image disagree about alpha, the result is libwebp's.
        let has_alpha_flag = flags & ALPHA_FLAG != 0;
        let has_alpha = match frame.codec {
            _ if is_animated => has_alpha_flag,
            Codec::Lossless => frame.has_alpha,
            Codec::Lossy => has_alpha_flag || frame.has_alpha,
        };
        frame.alpha = frame.alpha.filter(|_| has_alpha_flag);
        Ok(Self { canvas: create_canvas(width, height, has_alpha), frame, has_exif: flags & EXIF_FLAG != 0 })
    }
}

/// Returns the first chunk of type `fourcc` at or after `offset`, or `TruncatedFile`.
fn find_chunk(file: &SparseFile, offset: u64, fourcc: &[u8; 4]) -> Result<Chunk> {
    let mut chunk = Chunk::read(file, offset)?;
    while &chunk.fourcc != fourcc {
        chunk = Chunk::read(file, chunk.next_offset())?;
    }
    Ok(chunk)
}

pub fn read_header(file: &SparseFile, applies_orientation: bool) -> Result<(Raster, Orientation)> {
    let Container { canvas, has_exif, .. } = Container::read(file)?;
    // An absent chunk is no error. If its bytes are only not supplied yet, `file` has recorded a request for them.
    if has_exif
        && applies_orientation
        && let Ok(chunk) = find_chunk(file, FIRST_CHUNK_OFFSET, b"EXIF")
    {
        let exif = file.read_at_most(chunk.payload_offset, chunk.payload_size.min(MAX_EXIF_BYTES))?;
        return Ok((canvas, Orientation::from_exif(exif)));
    }
    Ok((canvas, Orientation::default()))
}

/// Rejects a file that is shorter than its RIFF header declares. The padding byte of the last chunk may be absent.
pub fn check_riff_size(file: &SparseFile) -> Result<()> {
    let declared_size = u64::from(u32::from_le_bytes(file.read_array(4)?)) + CHUNK_HEADER_BYTES;
    let file_size = file.read_size()?;
    if file_size + 1 < declared_size {
        return Err(create_truncated_error(format_args!("expected {declared_size} bytes, got {file_size}")));
    }
    Ok(())
}
