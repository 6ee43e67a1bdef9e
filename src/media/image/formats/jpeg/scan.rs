//! Decodes a scan, one row of MCUs at a time.

use std::rc::Rc;

use super::bit_reader::{BitCursor, BitReader};
use super::coefficients::{Band, Block, decode_ac, decode_dc, get_coefficients};
use super::frame::Frame;
use super::huffman::HuffmanTable;
use super::idct::BLOCK_ORDER;
use super::refinement::{MaskTables, refine_ac};
use crate::Result;

/// The coefficients of one component in one row of MCUs.
pub struct BlockRows {
    /// In the order of [`BLOCK_ORDER`] if the frame is sequential, and in zigzag order if it is progressive.
    pub blocks: Vec<Block>,
    pub column_count: usize,
}

/// The coding of a scan. It has the Huffman tables of each component of the scan.
pub enum Coding {
    Sequential(Vec<[Box<HuffmanTable>; 2]>),
    Dc(Vec<Box<HuffmanTable>>),
    DcRefinement,
    Ac(Box<HuffmanTable>),
    AcRefinement(Box<HuffmanTable>, Rc<MaskTables>),
}

/// The values that carry over from block to block, and that a restart resets.
#[derive(Default)]
struct Predictions {
    /// The previous DC coefficient of each component of the scan.
    dc: [i16; 4],
    /// The number of following blocks that an end-of-block symbol has already ended.
    block_run: u32,
}

/// One block of every MCU.
struct McuBlock {
    /// The index of the component in the scan, and in the frame.
    scan_index: usize,
    frame_index: usize,
    /// The index in [`BlockRows::blocks`] for the first MCU, and its increase from one MCU to the next.
    offset: usize,
    step: usize,
}

/// Visits the blocks of a scan in coded order.
struct BlockWalker<'a> {
    reader: BitReader<'a>,
    predictions: Predictions,
    mcu_blocks: Vec<McuBlock>,
    /// The columns and rows of this scan's MCUs. In a scan of one component, each is a single block.
    mcu_counts: [usize; 2],
    /// The rows of this scan's MCUs in one row of the frame's MCUs.
    rows_per_stripe: usize,
    restart_interval: usize,
    mcus_until_restart: usize,
}

impl BlockWalker<'_> {
    /// Calls `decode` for each block in row `stripe` of the frame's MCUs, with the index of its component in the scan.
    #[inline(never)]
    fn visit_blocks(
        &mut self,
        stripe: usize,
        components: &mut [BlockRows],
        mut decode: impl FnMut(&mut BitCursor, &mut Predictions, usize, &mut Block) -> Option<()>,
    ) -> Result<()> {
        let [column_count, row_count] = self.mcu_counts;
        for row in 0..self.rows_per_stripe.min(row_count - stripe * self.rows_per_stripe) {
            let first_mcu = row * components[self.mcu_blocks[0].frame_index].column_count;
            for mcu in first_mcu..first_mcu + column_count {
                if self.mcus_until_restart == 0 {
                    self.reader.restart()?;
                    self.predictions = Predictions::default();
                    self.mcus_until_restart = self.restart_interval;
                }
                self.mcus_until_restart -= 1;
                // As in libjpeg, the MCU in which the data ends is completed with zero bits, and later ones are skipped.
                if self.reader.is_exhausted() {
                    continue;
                }
                for &McuBlock { scan_index, frame_index, offset, step } in &self.mcu_blocks {
                    let block = &mut components[frame_index].blocks[offset + mcu * step];
                    self.reader.read_block(
                        #[inline(always)]
                        |cursor| decode(cursor, &mut self.predictions, scan_index, block),
                    )?;
                }
            }
        }
        self.reader.check_overrun()
    }
}

pub struct Scan<'a> {
    coding: Coding,
    band: Band,
    walker: BlockWalker<'a>,
}

impl<'a> Scan<'a> {
    /// `components` are 1 to 4 indices into the frame's. `data` is the rest of the file after the scan header.
    pub fn new(
        frame: &Frame,
        components: &[usize],
        coding: Coding,
        band: Band,
        restart_interval: u16,
        data: &'a [u8],
    ) -> Self {
        let mut mcu_blocks = Vec::new();
        let mut mcu_counts = frame.count_mcus();
        let mut rows_per_stripe = 1;
        for (scan_index, &frame_index) in components.iter().enumerate() {
            let sampling = frame.components[frame_index].sampling;
            let [step, row_count] = if components.len() > 1 { sampling } else { [1, 1] };
            for index in 0..step * row_count {
                let offset = index / step * step * mcu_counts[0] + index % step;
                mcu_blocks.push(McuBlock { scan_index, frame_index, offset, step });
            }
            if components.len() == 1 {
                mcu_counts = frame.count_samples(sampling, 1);
                rows_per_stripe = sampling[1];
            }
        }
        let restart_interval = if restart_interval == 0 { usize::MAX } else { restart_interval.into() };
        let walker = BlockWalker {
            reader: BitReader::new(data, frame.is_progressive),
            predictions: Predictions::default(),
            mcu_blocks,
            mcu_counts,
            rows_per_stripe,
            restart_interval,
            mcus_until_restart: restart_interval,
        };
        Self { coding, band, walker }
    }

    /// Makes data that ends before the last block an error, which it otherwise is only in a sequential frame.
    pub fn require_all_blocks(&mut self) {
        self.walker.reader.may_end_early = false;
    }

    pub fn has_dc(&self) -> bool {
        self.band.first == 0
    }

    /// Adds this scan's coefficients in row `stripe` of the frame's MCUs to `components`. Rows must be read in order.
    pub fn decode_stripe(&mut self, stripe: usize, components: &mut [BlockRows]) -> Result<()> {
        let band = self.band;
        macro_rules! visit_blocks {
            ($decode:expr) => {
                self.walker.visit_blocks(
                    stripe,
                    components,
                    #[inline(always)]
                    $decode,
                )
            };
        }
        match &self.coding {
            Coding::Sequential(tables) => visit_blocks!(|cursor, predictions, component, block| {
                let [dc_table, ac_table] = &tables[component];
                let coefficients = get_coefficients(block);
                coefficients[0] = decode_dc(cursor, dc_table, &mut predictions.dc[component])?;
                let store = |index: usize, value| coefficients[usize::from(BLOCK_ORDER[index]) % 64] = value;
                decode_ac(cursor, ac_table, Band { first: 1, last: 63, shift: 0 }, store).map(drop)
            }),
            Coding::Dc(tables) => visit_blocks!(|cursor, predictions, component, block| {
                let value = decode_dc(cursor, &tables[component], &mut predictions.dc[component])?;
                get_coefficients(block)[0] = value << band.shift;
                Some(())
            }),
            Coding::DcRefinement => visit_blocks!(|cursor, _, _, block| {
                cursor.refill();
                get_coefficients(block)[0] |= (cursor.take_unmasked(1) as i16 & 1) << band.shift;
                Some(())
            }),
            Coding::Ac(table) => visit_blocks!(|cursor, predictions, _, block| {
                if predictions.block_run > 0 {
                    predictions.block_run -= 1;
                } else {
                    cursor.refill();
                    let store = |index: usize, value| get_coefficients(block)[index] = value;
                    predictions.block_run = decode_ac(cursor, table, band, store)?;
                }
                Some(())
            }),
            Coding::AcRefinement(table, mask_tables) => {
                let mut zero_indices = [0; 72];
                visit_blocks!(|cursor, predictions, _, block| {
                    refine_ac(cursor, table, mask_tables, band, &mut predictions.block_run, &mut zero_indices, block)
                })
            }
        }
    }
}
