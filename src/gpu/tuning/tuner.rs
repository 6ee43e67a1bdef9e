//! Records trials, and passes their results to the selector when they have been read back.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::selector::{ProblemKey, TilingSelector, Trial};
use crate::Result;
use crate::gpu::buffer::Buffer;
use crate::gpu::device::Gpu;
use crate::gpu::recorder::{Recorder, TIMESTAMP_RANGE};

/// The number of bytes at the end of a step's output that a trial compares between tilings. WGSL allows a driver to
/// reassociate a sum, so equal summation orders in the source do not guarantee equal results.
const MAX_COMPARED_BYTES: usize = 32 << 10;

/// A trial whose results are being mapped.
struct PendingTrial {
    trial: Trial,
    /// For each tiling, its two timestamps followed by the compared bytes of its output.
    results: Buffer,
    bytes_per_tiling: usize,
    is_mapped: Arc<AtomicBool>,
}

pub struct TilingTuner {
    gpu: Gpu,
    pub selector: TilingSelector,
    pending_trials: Vec<PendingTrial>,
}

impl TilingTuner {
    /// The tuner proposes no trial on a device without timestamp queries.
    pub fn new(gpu: &Gpu, budget_seconds: f64) -> TilingTuner {
        let selector = TilingSelector::new(if gpu.has_timestamp_queries() { budget_seconds } else { 0.0 });
        TilingTuner { gpu: gpu.clone(), selector, pending_trials: Vec::new() }
    }

    /// Returns the index of the tiling for `key`, which is `None` for a dispatch that has only one.
    pub fn get_tiling(&self, key: Option<ProblemKey>) -> usize {
        key.map_or(0, |key| self.selector.get_tiling(key))
    }

    /// Finishes the trials whose results have arrived. Returns whether a problem has changed its tiling.
    pub fn begin_run(&mut self) -> bool {
        self.selector.begin_run();
        let mut has_new_tilings = false;
        self.pending_trials.retain(|pending| {
            if !pending.is_mapped.load(Ordering::Acquire) {
                return true;
            }
            let Ok(bytes) = pending.results.get_mapped_range(..) else { return false };
            let default_output = &bytes[TIMESTAMP_RANGE.end..pending.bytes_per_tiling];
            let mut samples = Vec::new();
            for result in bytes.chunks(pending.bytes_per_tiling).take(pending.trial.tiling_count) {
                let (timestamps, output) = result.split_at(TIMESTAMP_RANGE.end);
                let seconds = self.gpu.get_elapsed_seconds(bytemuck::pod_read_unaligned(timestamps));
                samples.push((seconds, output == default_output));
            }
            has_new_tilings |= self.selector.finish_trial(pending.trial, &samples);
            false
        });
        has_new_tilings
    }

    /// Submits `trial` for a step that writes `output_range` of `output`. `record_tiling` must write the uniforms of the
    /// tiling with the given index and record its repeats. The default tiling runs last, so the run continues with its
    /// results and uniforms.
    pub fn submit_trial(
        &mut self,
        trial: Trial,
        recorder: &mut Recorder,
        (output, output_range): (&wgpu::Buffer, Range<usize>),
        record_tiling: &mut dyn FnMut(&mut Recorder, usize) -> Result<()>,
    ) -> Result<()> {
        self.selector.start_trial(trial);
        let compared_bytes = output_range.len().min(MAX_COMPARED_BYTES);
        let compared_offset = (output_range.end - compared_bytes) as u64;
        let bytes_per_tiling = TIMESTAMP_RANGE.end + compared_bytes;
        let usage = wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST;
        let results = self.gpu.create_buffer((trial.tiling_count * bytes_per_tiling) as u64, usage);
        for tiling_index in (0..trial.tiling_count).rev() {
            let result_offset = (tiling_index * bytes_per_tiling) as u64;
            recorder.flush();
            // A shader that stores nothing must not pass with the results of the previous tiling.
            self.gpu.write_buffer(output, compared_offset, &vec![0; compared_bytes]);
            recorder.record_timed(&results, result_offset, &mut |recorder| record_tiling(recorder, tiling_index))?;
            let output_offset = result_offset + TIMESTAMP_RANGE.end as u64;
            recorder.record_copy(output, compared_offset, &results, output_offset, compared_bytes as u64);
        }
        recorder.flush();
        let is_mapped = Arc::new(AtomicBool::new(false));
        let flag = is_mapped.clone();
        results.map_async(wgpu::MapMode::Read, .., move |result| flag.store(result.is_ok(), Ordering::Release));
        self.pending_trials.push(PendingTrial { trial, results, bytes_per_tiling, is_mapped });
        Ok(())
    }
}
