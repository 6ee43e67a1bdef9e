//! Several texts in one run, one after another and without padding.

use crate::Result;
use crate::graph::{FakeTensor, Value};
use crate::tensor::DType;

/// The inputs that separate the texts of a run.
#[derive(Clone, Copy)]
pub struct Packing<'g> {
    /// int32 `[token_count, 2]`: the first row and the end row of each token's text.
    text_ranges: Value<'g>,
    /// int32 `[token_count]`: 1 in the second text of a pair, and otherwise 0.
    pub segment_ids: Value<'g>,
    /// `[text_count, token_count]`: the weight of each token's hidden state in the result of each text.
    pub pooling_weights: Value<'g>,
    is_bidirectional: bool,
}

impl<'g> Packing<'g> {
    /// Adds the inputs for the tokens at `positions`, in the order of the fields.
    pub fn new(positions: Value<'g>, is_bidirectional: bool) -> Result<Self> {
        let graph = positions.builder();
        let text_ranges = graph.add_input("text_ranges", FakeTensor::new(DType::I32, [positions.dim(0)?, 2.into()]))?;
        let segment_ids = graph.add_input("segment_ids", positions.ty())?;
        let weights_shape = [graph.add_input_dim("texts", 0), positions.dim(0)?];
        let pooling_weights = graph.add_input("pooling_weights", FakeTensor::new(DType::F32, weights_shape))?;
        Ok(Packing { text_ranges, segment_ids, pooling_weights, is_bidirectional })
    }

    /// Returns the range of rows that each token attends to. A bidirectional `window` is centered on the token.
    pub(super) fn compute_key_ranges(self, positions: Value<'g>, window: Option<usize>) -> Result<Value<'g>> {
        let rows = self.text_ranges.narrow(1, 0, 1)?.add(positions.unsqueeze(1)?)?;
        let mut ranges = self.text_ranges;
        if let Some(window) = window {
            ranges = ranges.max(rows.sub(if self.is_bidirectional { window / 2 } else { window - 1 } as f64)?)?;
        }
        let later_count = if self.is_bidirectional { window.map(|window| window / 2) } else { Some(0) };
        later_count.map_or(Ok(ranges), |count| ranges.min(rows.add(count as f64 + 1.0)?))
    }
}
