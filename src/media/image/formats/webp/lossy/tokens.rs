//! Reads and dequantizes the transform coefficients of a macroblock (RFC 6386, sections 13 and 14).

use super::bool_decoder::{BoolDecoder, BoolReader};
use super::header::{FrameHeader, TokenProbabilities};
use super::idct::{Coefficients, invert_walsh_hadamard};
use super::modes::MacroblockModes;
use super::tables::{EXTRA_BIT_PROBABILITIES, ZIGZAG};

/// The index of the first chroma block in [`Residuals::blocks`].
pub const FIRST_CHROMA_BLOCK: usize = 16;
/// The index of the block that holds the DC coefficients of the luma blocks.
const Y2_BLOCK: usize = 24;
const Y2_CONTEXT: usize = 8;

/// For each block along an edge of the macroblock, whether it had tokens: 4 luma, 2 U, 2 V and the Y2 block.
pub type TokenContext = [bool; 9];

/// For each block in coded order, its index in [`Residuals::blocks`], in the top context, and in the left context.
static BLOCK_ORDER: [[u8; 3]; 25] = {
    let mut order = [[Y2_BLOCK as u8, Y2_CONTEXT as u8, Y2_CONTEXT as u8]; 25];
    let mut index = 0;
    while index < 24 {
        let plane = index / 4 % 2;
        let row = index / 2 % 2;
        let column = index % 2;
        order[index as usize + 1] = match index {
            0..16 => [index, index % 4, index / 4],
            _ => [16 + 4 * row + 2 * plane + column, 4 + 2 * plane + column, 4 + 2 * plane + row],
        };
        index += 1;
    }
    order
};

#[derive(Default)]
pub struct Residuals {
    /// The subblocks in the order of their pixels in a `Macroblock`, and then the Y2 block. The consumer must clear
    /// each block of `nonzero_mask`.
    pub blocks: [Coefficients; 25],
    /// Bit `i` is clear if block `i` is zero.
    pub nonzero_mask: u32,
    /// Bit `i` is clear if block `i` has no AC coefficients.
    pub ac_mask: u32,
}

impl Residuals {
    pub fn is_zero(&self) -> bool {
        self.nonzero_mask == 0
    }

    #[inline(never)]
    pub fn read(
        &mut self,
        decoder: &mut BoolDecoder,
        header: &FrameHeader,
        modes: &MacroblockModes,
        top: &mut TokenContext,
        left: &mut TokenContext,
    ) {
        let has_y2 = !modes.has_subblocks();
        self.nonzero_mask = 0;
        self.ac_mask = 0;
        if !modes.has_tokens {
            for context in [top, left] {
                context[..Y2_CONTEXT].fill(false);
                context[Y2_CONTEXT] &= !has_y2;
            }
            return;
        }
        let segment = &header.segments[modes.segment];
        let [luma_after_y2, y2, chroma, luma] = &*header.token_probabilities;
        let planes = [
            (&BLOCK_ORDER[..usize::from(has_y2)], y2, 0, &segment.y2_quantizers),
            (&BLOCK_ORDER[1..17], if has_y2 { luma_after_y2 } else { luma }, has_y2.into(), &segment.luma_quantizers),
            (&BLOCK_ORDER[17..], chroma, 0, &segment.chroma_quantizers),
        ];
        let mut reader = decoder.create_reader();
        for &(order, probabilities, first_index, quantizers) in &planes {
            for &[block_index, top_index, left_index] in order {
                let top = &mut top[usize::from(top_index)];
                let left = &mut left[usize::from(left_index)];
                let nodes = &probabilities[first_index][usize::from(*top) + usize::from(*left)];
                let has_tokens = reader.read_bool(nodes[0]);
                *top = has_tokens;
                *left = has_tokens;
                if has_tokens {
                    let block = &mut self.blocks[usize::from(block_index)];
                    let end = read_block(&mut reader, probabilities, nodes, first_index, quantizers, block);
                    self.ac_mask |= u32::from(end > 1) << block_index;
                    self.nonzero_mask |= 1 << block_index;
                }
            }
        }
        drop(reader);
        if self.nonzero_mask & (1 << Y2_BLOCK) != 0 {
            self.nonzero_mask ^= 1 << Y2_BLOCK;
            let dc_values = invert_walsh_hadamard(std::mem::take(&mut self.blocks[Y2_BLOCK]));
            for (index, (block, dc)) in self.blocks.iter_mut().zip(dc_values).enumerate() {
                block[0] = dc;
                self.nonzero_mask |= u32::from(dc != 0) << index;
            }
        }
    }
}

/// Reads the tokens of a block that is known not to be empty, from coefficient `index` and its tree `nodes` on. Returns
/// the index after the last token.
#[inline(always)]
fn read_block<'a>(
    reader: &mut BoolReader,
    probabilities: &'a TokenProbabilities,
    mut nodes: &'a [u8; 16],
    mut index: usize,
    quantizers: &[i16; 2],
    block: &mut Coefficients,
) -> usize {
    while index < 16 {
        let next_contexts = &probabilities[index + 1];
        if !reader.read_bool(nodes[1]) {
            // The end of the block cannot follow a zero.
            nodes = &next_contexts[0];
            index += 1;
            continue;
        }
        let magnitude;
        if reader.read_bool(nodes[2]) {
            magnitude = read_large_magnitude(reader, nodes);
            nodes = &next_contexts[2];
        } else {
            magnitude = 1;
            nodes = &next_contexts[1];
        }
        let sign = reader.read_bit(128);
        let quantizer = quantizers[usize::from(index > 0)];
        block[usize::from(ZIGZAG[index] & 15)] = (((magnitude ^ -sign) + sign) * i32::from(quantizer)) as i16;
        index += 1;
        if index == 16 || !reader.read_bool(nodes[0]) {
            break;
        }
    }
    index
}

/// Reads a magnitude that is known to be at least 2.
#[inline(always)]
fn read_large_magnitude(reader: &mut BoolReader, nodes: &[u8; 16]) -> i32 {
    if !reader.read_bool(nodes[3]) {
        return if reader.read_bool(nodes[4]) { 3 + reader.read_bit(nodes[5]) } else { 2 };
    }
    let category = if reader.read_bool(nodes[6]) {
        let high_bit = reader.read_bit(nodes[8]) as usize;
        2 + 2 * high_bit + reader.read_bit(nodes[9 + high_bit]) as usize
    } else {
        reader.read_bit(nodes[7]) as usize
    };
    let mut offset = 0;
    for &probability in EXTRA_BIT_PROBABILITIES[category] {
        offset = 2 * offset + reader.read_bit(probability);
    }
    3 + (2 << category) + offset
}
