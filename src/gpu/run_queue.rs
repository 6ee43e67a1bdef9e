//! The results of runs that were submitted before their predecessors were read; see [`RunMode::Queued`].
//!
//! [`RunMode::Queued`]: crate::runtime::RunMode::Queued

use std::collections::VecDeque;

use super::buffer::Buffer;
use super::device::Gpu;
use super::recorder::Recorder;

/// The size of a queued run's result, which is one 32-bit element.
pub const RESULT_BYTES: usize = 4;

#[derive(Default)]
pub struct RunQueue {
    /// The result of the latest run. It is outside the pool, whose buffers the next run's inputs may overwrite first.
    latest_result: Option<Buffer>,
    /// The readback buffer of each queued run, oldest first. A buffer cannot be written while its mapping is pending.
    pending: VecDeque<Buffer>,
    unmapped: Vec<Buffer>,
}

impl RunQueue {
    /// Forgets the queued runs. Destroying their readback buffers cancels the pending mappings.
    pub fn clear(&mut self) {
        self.pending.clear();
    }

    /// Records the copies of a run's result, which is at `offset` in `source`.
    pub fn push_result(&mut self, gpu: &Gpu, recorder: &mut Recorder, source: &wgpu::Buffer, offset: u64) {
        let byte_count = RESULT_BYTES as u64;
        let usage = wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST;
        let readback_buffer = self.unmapped.pop().unwrap_or_else(|| gpu.create_buffer(byte_count, usage));
        let latest_result = self.latest_result.get_or_insert_with(|| gpu.create_storage_buffer(byte_count));
        recorder.record_copy(source, offset, latest_result, 0, byte_count);
        recorder.record_copy(source, offset, &readback_buffer, 0, byte_count);
        self.pending.push_back(readback_buffer);
    }

    /// Records a copy of the latest run's result to `input`.
    pub fn copy_latest_result(&self, recorder: &mut Recorder, input: &wgpu::Buffer) {
        let latest_result = self.latest_result.as_ref().expect("a chained run follows a queued run");
        recorder.record_copy(latest_result, 0, input, 0, RESULT_BYTES as u64);
    }

    /// The readback buffer of the queued run with this index.
    pub fn get_readback_buffer(&self, index: usize) -> Option<&wgpu::Buffer> {
        self.pending.get(index).map(|buffer| &**buffer)
    }

    /// Removes the oldest run, whose readback buffer must have been unmapped.
    pub fn pop_oldest(&mut self) {
        self.unmapped.extend(self.pending.pop_front());
    }
}
