//! Statistics, in the `tensor` module. Each class receives packed elements one chunk at a time.

use wasm_bindgen::prelude::*;

use crate::Result;
use crate::bindings::to_js;
use crate::tensor::stats::{
    ComparisonAccumulator, Decoder, Histogram, LogitsComparison, PositionComparison, StatsAccumulator,
};

/// Accumulates `Stats`.
#[wasm_bindgen]
#[derive(Default)]
pub struct StatsSink(Decoder, StatsAccumulator);

#[wasm_bindgen]
impl StatsSink {
    /// Creates an empty accumulator.
    #[wasm_bindgen(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds `count` packed elements of `dtype`.
    pub fn add(&mut self, dtype: &str, bytes: &[u8], count: usize) -> Result<()> {
        self.0.decode(dtype, bytes, count).map(|values| self.1.add(values))
    }

    /// The result for all elements added so far.
    #[wasm_bindgen(unchecked_return_type = "Stats")]
    pub fn result(&self) -> JsValue {
        to_js(&self.1.stats())
    }
}

/// Counts values in bins.
#[wasm_bindgen]
pub struct HistogramSink(Decoder, Histogram);

#[wasm_bindgen]
impl HistogramSink {
    /// Creates `bin_count` empty bins that span `min` to `max`.
    #[wasm_bindgen(constructor)]
    pub fn new(bin_count: usize, min: f64, max: f64) -> Result<Self> {
        Ok(Self(Decoder::default(), Histogram::new(bin_count, min, max)?))
    }

    /// Adds `count` packed elements of `dtype`.
    pub fn add(&mut self, dtype: &str, bytes: &[u8], count: usize) -> Result<()> {
        self.0.decode(dtype, bytes, count).map(|values| self.1.add(values))
    }

    /// The count in each bin.
    pub fn result(&self) -> Vec<f64> {
        self.1.counts().iter().map(|&count| count as f64).collect()
    }
}

/// Accumulates a `Comparison`.
#[wasm_bindgen]
#[derive(Default)]
pub struct ComparisonSink([Decoder; 2], ComparisonAccumulator);

#[wasm_bindgen]
impl ComparisonSink {
    /// Creates an empty accumulator.
    #[wasm_bindgen(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds `count` elements of the reference and of the other tensor.
    pub fn add(&mut self, dtype: &str, bytes: &[u8], other_dtype: &str, other: &[u8], count: usize) -> Result<()> {
        let [reference_decoder, other_decoder] = &mut self.0;
        let values = [reference_decoder.decode(dtype, bytes, count)?, other_decoder.decode(other_dtype, other, count)?];
        self.1.add(values[0], values[1]);
        if dtype.ends_with("int64") && other_dtype.ends_with("int64") {
            self.1.add_rounded_mismatches([bytes, other], values);
        }
        Ok(())
    }

    /// The result for all elements added so far.
    #[wasm_bindgen(unchecked_return_type = "Comparison")]
    pub fn result(&self) -> JsValue {
        to_js(&self.1.comparison())
    }
}

/// Accumulates a `LogitsComparison`.
#[wasm_bindgen]
#[derive(Default)]
pub struct LogitsSink(Vec<PositionComparison>);

#[wasm_bindgen]
impl LogitsSink {
    /// Creates an empty accumulator.
    #[wasm_bindgen(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the two rows of logits of one position.
    pub fn add(&mut self, reference: &[f32], other: &[f32], target_id: usize) -> Result<()> {
        PositionComparison::new(reference, other, target_id).map(|position| self.0.push(position))
    }

    /// The result for all positions added so far.
    #[wasm_bindgen(unchecked_return_type = "LogitsComparison")]
    pub fn result(&self) -> JsValue {
        to_js(&LogitsComparison::new(self.0.clone()))
    }
}
