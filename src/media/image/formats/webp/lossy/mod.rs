//! Decodes a VP8 key frame (RFC 6386), and holds only two rows of macroblocks at a time.

mod bool_decoder;
mod color;
mod header;
mod idct;
mod loop_filter;
mod macroblock;
mod modes;
mod predict;
mod reconstruct;
mod tables;
mod tokens;

pub use header::{HEADER_BYTES, parse_size};

use self::color::RowConverter;
use self::header::FrameHeader;
use self::loop_filter::filter_macroblock;
use self::macroblock::Macroblock;
use self::modes::{ModeContext, read_modes};
use self::reconstruct::Reconstructor;
use self::tokens::{Residuals, TokenContext};
use crate::Result;
use crate::media::decode_error::create_row_error;

/// Passes each row of opaque ARGB pixels to `emit_row`, padded to a multiple of 16 pixels.
pub fn decode(data: &[u8], emit_row: &mut dyn FnMut(&mut [u32]) -> Result<()>) -> Result<()> {
    let [width, height] = parse_size(data)?;
    let (header, mut mode_decoder, mut token_decoders) = FrameHeader::read(data)?;
    let column_count = width.div_ceil(16);
    let row_count = height.div_ceil(16);
    let partition_count = token_decoders.len();
    let mut top_contexts = vec![(ModeContext::default(), TokenContext::default()); column_count];
    let mut reconstructor = Reconstructor::new(column_count);
    let mut residuals = Residuals::default();
    let mut previous_row = vec![Macroblock::filled(0); column_count];
    let mut current_row = previous_row.clone();
    let mut converter = RowConverter::new(width, height);
    for row in 0..row_count {
        let token_decoder = &mut token_decoders[row % partition_count];
        let mut left_modes = ModeContext::default();
        let mut left_tokens = TokenContext::default();
        for (column, (top_modes, top_tokens)) in top_contexts.iter_mut().enumerate() {
            let modes = read_modes(&mut mode_decoder, &header, top_modes, &mut left_modes);
            let segment = &header.segments[modes.segment];
            residuals.read(token_decoder, &header, &modes, top_tokens, &mut left_tokens);
            let filters_subblocks = modes.has_subblocks() || !residuals.is_zero();
            let (preceding, rest) = current_row.split_at_mut(column);
            reconstructor.reconstruct([row, column], &modes, &mut residuals, &mut rest[0]);
            if let Some(strength) = &segment.filter_strengths[usize::from(modes.has_subblocks())] {
                let top = (row > 0).then(|| &mut previous_row[column]);
                filter_macroblock(strength, filters_subblocks, preceding.last_mut(), top, &mut rest[0]);
            }
        }
        if mode_decoder.is_past_end() || token_decoder.is_past_end() {
            return Err(create_row_error(16 * row, height));
        }
        // The loop filter of the next row still changes the lower half of this one.
        let end = if row + 1 == row_count { height } else { 16 * row + 8 };
        let rows_by_parity =
            if row % 2 == 0 { [&current_row[..], &previous_row] } else { [&previous_row[..], &current_row] };
        for y in (16 * row).saturating_sub(8)..end {
            emit_row(converter.convert_row(rows_by_parity, y))?;
        }
        std::mem::swap(&mut previous_row, &mut current_row);
    }
    Ok(())
}
