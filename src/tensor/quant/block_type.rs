//! ggml's block formats: their sizes, and dequantization to float32 that matches ggml bit for bit.

use super::{i_quants, k_quants, single_scale};
use crate::{Result, ensure};

macro_rules! define_block_types {
    ($($variant:ident $id:literal $name:literal $elements:literal $bytes:literal $dequantize:path,)+) => {
        /// A block-quantized format. The size of a tensor's innermost axis is a multiple of the block size.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum BlockType {
            $(#[doc = $name] $variant,)+
        }

        impl BlockType {
            /// Every format.
            pub const ALL: &[BlockType] = &[$(BlockType::$variant),+];

            /// The `ggml_type` value that identifies the format in a GGUF file.
            pub const fn ggml_id(self) -> u32 {
                match self { $(BlockType::$variant => $id,)+ }
            }

            /// ggml's name, in lower case.
            pub const fn name(self) -> &'static str {
                match self { $(BlockType::$variant => $name,)+ }
            }

            /// The number of elements in one block.
            pub const fn elements(self) -> usize {
                match self { $(BlockType::$variant => $elements,)+ }
            }

            /// The number of bytes in one block.
            pub const fn bytes(self) -> usize {
                match self { $(BlockType::$variant => $bytes,)+ }
            }

            fn dequantize_unchecked(self, blocks: &[u8], values: &mut [f32]) {
                match self {
                    $(BlockType::$variant => dequantize_blocks::<$bytes, $elements>(blocks, values, $dequantize),)+
                }
            }
        }
    };
}

define_block_types! {
    Q4_0 2 "q4_0" 32 18 single_scale::dequantize_q4_0,
    Q4_1 3 "q4_1" 32 20 single_scale::dequantize_q4_1,
    Q5_0 6 "q5_0" 32 22 single_scale::dequantize_q5_0,
    Q5_1 7 "q5_1" 32 24 single_scale::dequantize_q5_1,
    Q8_0 8 "q8_0" 32 34 single_scale::dequantize_q8_0,
    Q8_1 9 "q8_1" 32 36 single_scale::dequantize_q8_1,
    Q2K 10 "q2_k" 256 84 k_quants::dequantize_q2_k,
    Q3K 11 "q3_k" 256 110 k_quants::dequantize_q3_k,
    Q4K 12 "q4_k" 256 144 k_quants::dequantize_q4_k,
    Q5K 13 "q5_k" 256 176 k_quants::dequantize_q5_k,
    Q6K 14 "q6_k" 256 210 k_quants::dequantize_q6_k,
    Q8K 15 "q8_k" 256 292 single_scale::dequantize_q8_k,
    Iq2Xxs 16 "iq2_xxs" 256 66 i_quants::dequantize_iq2_xxs,
    Iq2Xs 17 "iq2_xs" 256 74 i_quants::dequantize_iq2_xs,
    Iq3Xxs 18 "iq3_xxs" 256 98 i_quants::dequantize_iq3_xxs,
    Iq1S 19 "iq1_s" 256 50 i_quants::dequantize_iq1_s,
    Iq4Nl 20 "iq4_nl" 32 18 i_quants::dequantize_iq4_nl,
    Iq3S 21 "iq3_s" 256 110 i_quants::dequantize_iq3_s,
    Iq2S 22 "iq2_s" 256 82 i_quants::dequantize_iq2_s,
    Iq4Xs 23 "iq4_xs" 256 136 i_quants::dequantize_iq4_xs,
    Iq1M 29 "iq1_m" 256 56 i_quants::dequantize_iq1_m,
    Tq1_0 34 "tq1_0" 256 54 single_scale::dequantize_tq1_0,
    Tq2_0 35 "tq2_0" 256 66 single_scale::dequantize_tq2_0,
    Mxfp4 39 "mxfp4" 32 17 single_scale::dequantize_mxfp4,
    Nvfp4 40 "nvfp4" 64 36 single_scale::dequantize_nvfp4,
    Q1_0 41 "q1_0" 128 18 single_scale::dequantize_q1_0,
    Q2_0 42 "q2_0" 64 18 single_scale::dequantize_q2_0,
}

impl BlockType {
    /// The format with this lower-case name.
    pub fn from_name(name: &str) -> Option<BlockType> {
        BlockType::ALL.iter().copied().find(|format| format.name() == name)
    }

    /// The rows of signed bytes that the quants of an IQ1, IQ2 or IQ3 format index. It is empty for other formats.
    pub fn grid(self) -> &'static [u8] {
        match self {
            BlockType::Iq1S | BlockType::Iq1M => i_quants::IQ1,
            BlockType::Iq2Xxs => i_quants::IQ2_XXS,
            BlockType::Iq2Xs => i_quants::IQ2_XS,
            BlockType::Iq2S => i_quants::IQ2_S,
            BlockType::Iq3Xxs => i_quants::IQ3_XXS,
            BlockType::Iq3S => i_quants::IQ3_S,
            _ => &[],
        }
    }

    /// Dequantizes `blocks` into `values`.
    ///
    /// # Errors
    /// `InvalidArgument` unless both hold the same whole number of blocks.
    pub fn dequantize(self, blocks: &[u8], values: &mut [f32]) -> Result<()> {
        let block_count = values.len() / self.elements();
        ensure!(
            block_count * self.elements() == values.len() && block_count * self.bytes() == blocks.len(),
            InvalidArgument,
            "expected {} elements of {} as whole blocks of {} elements in {} bytes each, got {} bytes",
            values.len(),
            self.name(),
            self.elements(),
            self.bytes(),
            blocks.len()
        );
        self.dequantize_unchecked(blocks, values);
        Ok(())
    }
}

fn dequantize_blocks<const BYTES: usize, const ELEMENTS: usize>(
    blocks: &[u8],
    values: &mut [f32],
    dequantize_block: impl Fn(&[u8; BYTES], &mut [f32; ELEMENTS]),
) {
    for (block, values) in blocks.as_chunks().0.iter().zip(values.as_chunks_mut().0) {
        dequantize_block(block, values);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// gguf-py lacks these formats, so the expected values are computed from ggml's definitions.
    #[test]
    fn formats_without_a_fixture_follow_their_definitions() {
        type GetQuant = fn(&[u8], usize) -> f32;
        // Each case has the bytes of a scale of 0.5.
        let cases: [(BlockType, &[u8], GetQuant); 4] = [
            (BlockType::Q8_1, &[0, 0x38], |block, i| f32::from(block[4 + i] as i8)),
            (BlockType::Q8K, &[0, 0, 0, 0x3F], |block, i| f32::from(block[4 + i] as i8)),
            (BlockType::Q1_0, &[0, 0x38], |block, i| if block[2 + i / 8] >> (i % 8) & 1 == 1 { 1.0 } else { -1.0 }),
            (BlockType::Q2_0, &[0, 0x38], |block, i| f32::from(block[2 + i / 4] >> (i % 4 * 2) & 3) - 1.0),
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for (format, scale_bytes, get_quant) in cases {
            let mut block = vec![0; format.bytes()];
            random.fill(&mut block);
            block[..scale_bytes.len()].copy_from_slice(scale_bytes);
            let mut values = vec![0.0; format.elements()];
            format.dequantize(&block, &mut values).unwrap();
            let expected: Vec<f32> = (0..values.len()).map(|i| 0.5 * get_quant(&block, i)).collect();
            assert_eq!(values, expected, "{}", format.name());
        }
    }

    #[test]
    fn accepts_any_bytes_and_rejects_wrong_lengths() {
        let mut random = fastrand::Rng::with_seed(2);
        for &format in BlockType::ALL {
            let mut blocks = vec![0; 200 * format.bytes()];
            random.fill(&mut blocks);
            let mut values = vec![0.0; 200 * format.elements()];
            assert!(format.dequantize(&blocks, &mut values).is_ok());
            assert!(format.dequantize(&blocks[1..], &mut values).is_err());
        }
    }
}
