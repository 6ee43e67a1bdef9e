//! Decodes the first frame of a WebP file (RFC 9649) one row at a time. The pixels are identical to libwebp's.

mod alpha;
mod container;
mod lossless;
mod lossy;
mod output;
mod u24;

pub use container::read_header;

use self::alpha::AlphaDecoder;
use self::container::{Codec, Container};
use self::lossless::LosslessDecoder;
use self::output::CanvasWriter;
use crate::Result;
use crate::media::image::pixels::RowSink;
use crate::source::SparseFile;

pub fn decode(file: &SparseFile, sink: RowSink) -> Result<()> {
    container::check_riff_size(file)?;
    let Container { canvas, frame, .. } = Container::read(file)?;
    let data = frame.bitstream.read_payload(file)?;
    let mut writer = CanvasWriter::new(canvas, frame.left, frame.width, sink);
    writer.write_blank_rows(frame.top)?;
    match frame.codec {
        Codec::Lossless => {
            let mut decoder = LosslessDecoder::new(&data[lossless::HEADER_BYTES..], frame.width, frame.height)?;
            for _ in 0..frame.height {
                writer.write_row(decoder.decode_row()?)?;
            }
        }
        Codec::Lossy => {
            let mut alpha = match frame.alpha {
                Some(chunk) => Some(AlphaDecoder::new(chunk.read_payload(file)?, frame.width, frame.height)?),
                None => None,
            };
            lossy::decode(data, &mut |pixels| {
                if let Some(alpha) = &mut alpha {
                    alpha.apply_to_row(pixels)?;
                }
                writer.write_row(pixels)
            })?;
        }
    }
    writer.write_blank_rows(canvas.height - frame.top - frame.height)?;
    writer.flush()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIXTURES: [&[u8]; 5] = [
        include_bytes!("../../../../../tests/image/fixtures/lossy.webp"),
        include_bytes!("../../../../../tests/image/fixtures/lossless.webp"),
        include_bytes!("../../../../../tests/image/fixtures/lossy-alpha.webp"),
        include_bytes!("../../../../../tests/image/fixtures/palette.webp"),
        include_bytes!("../../../../../tests/image/fixtures/animated.webp"),
    ];

    /// Unlike the wasm build, this one also panics on arithmetic overflow.
    #[test]
    fn a_corrupt_file_is_rejected_or_yields_the_rows_of_its_header() {
        let mut random = fastrand::Rng::with_seed(10);
        let mut outcome_counts = [0; 2];
        for fixture in FIXTURES.iter().cycle().take(2000) {
            let mut bytes = fixture.to_vec();
            for _ in 0..random.usize(1..4) {
                let end = if random.bool() { bytes.len() } else { bytes.len().min(100) };
                let index = random.usize(12..end);
                bytes[index] = [0, 255, random.u8(..), bytes[index] ^ (1 << random.u8(..8))][random.usize(..4)];
            }
            let file = SparseFile::from_bytes(bytes);
            let Ok((canvas, _)) = read_header(&file, true) else { continue };
            if canvas.bytes() > 1 << 17 {
                continue;
            }
            let mut byte_count = 0;
            let result = decode(&file, &mut |rows| {
                byte_count += rows.len();
                Ok(())
            });
            assert!(result.is_err() || byte_count == canvas.bytes());
            outcome_counts[usize::from(result.is_ok())] += 1;
        }
        assert!(outcome_counts.iter().all(|&count| count > 200), "{outcome_counts:?}");
    }
}
