//! Packs the ARGB rows of a frame into RGB or RGBA rows of the canvas.

use bytemuck::cast;
use wide::u8x16;

use crate::Result;
use crate::media::image::pixels::{Raster, RowSink};

/// The approximate size of the strips that the sink receives.
const STRIP_BYTES: usize = 64 << 10;
/// The room after the last row, for a vector store that starts at its last pixel.
const SLACK_BYTES: usize = 16;

/// Writes the rows of the canvas in order. Pixels outside the frame are transparent black.
pub struct CanvasWriter<'a> {
    canvas: Raster,
    frame_left: usize,
    frame_width: usize,
    /// The swizzle from four ARGB words to four output pixels.
    byte_indices: u8x16,
    strip: Vec<u8>,
    strip_length: usize,
    sink: RowSink<'a>,
}

impl<'a> CanvasWriter<'a> {
    pub fn new(canvas: Raster, frame_left: usize, frame_width: usize, sink: RowSink<'a>) -> Self {
        let byte_indices = u8x16::from_array(match canvas.channels {
            3 => [2, 1, 0, 6, 5, 4, 10, 9, 8, 14, 13, 12, 0, 0, 0, 0],
            _ => [2, 1, 0, 3, 6, 5, 4, 7, 10, 9, 8, 11, 14, 13, 12, 15],
        });
        let strip = vec![0; STRIP_BYTES.next_multiple_of(canvas.row_bytes()).min(canvas.bytes()) + SLACK_BYTES];
        Self { canvas, frame_left, frame_width, byte_indices, strip, strip_length: 0, sink }
    }

    /// Writes one row of the frame. `pixels` is padded to a multiple of four.
    pub fn write_row(&mut self, pixels: &[u32]) -> Result<()> {
        let channels = self.canvas.channels;
        let byte_indices = self.byte_indices;
        let row = &mut self.strip[self.strip_length..];
        let mut offset = self.frame_left * channels;
        row[..offset].fill(0);
        for &vector in &pixels.as_chunks::<4>().0[..self.frame_width.div_ceil(4)] {
            row[offset..offset + 16].copy_from_slice(cast::<_, u8x16>(vector).shuffle_zeroing(byte_indices).as_array());
            offset += 4 * channels;
        }
        self.finish_row((self.frame_left + self.frame_width) * channels)
    }

    pub fn write_blank_rows(&mut self, row_count: usize) -> Result<()> {
        (0..row_count).try_for_each(|_| self.finish_row(0))
    }

    /// Clears the current row after its first `written_bytes`, and advances to the next row.
    fn finish_row(&mut self, written_bytes: usize) -> Result<()> {
        let row_end = self.strip_length + self.canvas.row_bytes();
        self.strip[self.strip_length + written_bytes..row_end].fill(0);
        self.strip_length = row_end;
        if row_end + SLACK_BYTES == self.strip.len() { self.flush() } else { Ok(()) }
    }

    /// Passes the buffered rows to the sink.
    pub fn flush(&mut self) -> Result<()> {
        match std::mem::take(&mut self.strip_length) {
            0 => Ok(()),
            length => (self.sink)(&self.strip[..length]),
        }
    }
}
