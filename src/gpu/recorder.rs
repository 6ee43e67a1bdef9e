//! Records dispatches and submits them in batches of bounded cost, followed by the copies that read results back.

use std::ops::Range;

use super::buffer::Buffer;
use super::device::Gpu;
use super::pipeline::Pipeline;
use super::shader::Workload;
use crate::{Result, ensure};

/// The byte range of the readback buffer that holds the start and end timestamps of a timed submit.
pub const TIMESTAMP_RANGE: Range<usize> = 0..16;

/// The arguments of [`Recorder::record_dispatch`].
pub struct DispatchCommand<'a> {
    pub pipeline: &'a Pipeline,
    pub bind_group: &'a wgpu::BindGroup,
    /// The buffer that `bind_group` has at binding 0.
    pub uniforms: &'a wgpu::Buffer,
    /// The offset of that binding, at which the shader reads its workgroup range.
    pub uniform_offset: u64,
    pub workload: Workload,
}

struct TimestampQueries {
    query_set: wgpu::QuerySet,
    resolve_buffer: Buffer,
}

impl TimestampQueries {
    fn new(gpu: &Gpu) -> TimestampQueries {
        let descriptor = wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: 2 };
        let usage = wgpu::BufferUsages::QUERY_RESOLVE | wgpu::BufferUsages::COPY_SRC;
        TimestampQueries {
            query_set: gpu.device().create_query_set(&descriptor),
            resolve_buffer: gpu.create_buffer(TIMESTAMP_RANGE.end as u64, usage),
        }
    }

    /// Copies the start and end timestamps to `offset` in `target`.
    fn encode_resolve(&self, encoder: &mut wgpu::CommandEncoder, target: &wgpu::Buffer, offset: u64) {
        encoder.resolve_query_set(&self.query_set, 0..2, &self.resolve_buffer, 0);
        encoder.copy_buffer_to_buffer(&self.resolve_buffer, 0, target, offset, TIMESTAMP_RANGE.end as u64);
    }
}

pub struct Recorder {
    gpu: Gpu,
    /// The pass precedes `encoder` because it must be dropped first.
    open_pass: Option<wgpu::ComputePass<'static>>,
    /// The commands that have not been submitted.
    encoder: Option<wgpu::CommandEncoder>,
    /// The estimated cost of the dispatches in `encoder`.
    pending_cost: u64,
    /// Created by the first timed pass.
    timestamp_queries: Option<TimestampQueries>,
    is_timed: bool,
    /// Whether an earlier pass of the timed interval has written its start.
    has_start_timestamp: bool,
    readback_buffer: Option<Buffer>,
    /// The number of bytes that the last [`Self::submit`] copied to `readback_buffer`.
    readback_length: u64,
}

impl Recorder {
    pub fn new(gpu: &Gpu) -> Recorder {
        Recorder {
            gpu: gpu.clone(),
            open_pass: None,
            encoder: None,
            pending_cost: 0,
            timestamp_queries: None,
            is_timed: false,
            has_start_timestamp: false,
            readback_buffer: None,
            readback_length: 0,
        }
    }

    /// Discards unsubmitted commands. Later passes are timed if `is_timed` and the device has timestamp queries.
    pub fn begin_run(&mut self, is_timed: bool) {
        self.take_encoder();
        self.readback_length = 0;
        self.is_timed = is_timed && self.gpu.has_timestamp_queries();
        self.has_start_timestamp = false;
    }

    pub fn is_timed(&self) -> bool {
        self.is_timed
    }

    /// Times the dispatches of `record`, and copies the start and end timestamps to `offset` in `target`. The device must
    /// have timestamp queries, and the run must not be timed.
    pub fn record_timed(
        &mut self,
        target: &wgpu::Buffer,
        offset: u64,
        record: &mut dyn FnMut(&mut Recorder) -> Result<()>,
    ) -> Result<()> {
        self.open_pass = None;
        self.is_timed = true;
        record(self)?;
        self.open_pass = None;
        self.is_timed = false;
        self.has_start_timestamp = false;
        if let (Some(queries), Some(encoder)) = (&self.timestamp_queries, &mut self.encoder) {
            queries.encode_resolve(encoder, target, offset);
        }
        Ok(())
    }

    /// Submits the pending commands.
    pub fn flush(&mut self) {
        if let Some(encoder) = self.take_encoder() {
            self.gpu.submit(encoder);
        }
    }

    /// Records `command`, and first submits the pending dispatches if their total cost would exceed
    /// [`super::Limits::max_submit_cost`].
    ///
    /// A command that exceeds the limit by itself is split into workgroup ranges, one per submit. That overwrites the
    /// range in its uniforms, so the caller must rewrite them when the workload changes.
    pub fn record_dispatch(&mut self, command: &DispatchCommand<'_>) {
        let Workload { workgroup_count, workgroup_cost } = command.workload;
        let max_cost = self.gpu.limits().max_submit_cost;
        let max_workgroups = (max_cost / workgroup_cost.max(1)).max(1);
        let submit_count = u64::from(workgroup_count).div_ceil(max_workgroups).max(1) as u32;
        let range_length = workgroup_count.div_ceil(submit_count).max(1);
        for range_start in (0..workgroup_count).step_by(range_length as usize) {
            let range_end = range_start.saturating_add(range_length).min(workgroup_count);
            let cost = workgroup_cost.saturating_mul(u64::from(range_end - range_start));
            if range_start > 0 || self.pending_cost.saturating_add(cost) > max_cost {
                self.flush();
            }
            if submit_count > 1 {
                let range = [range_start, range_end];
                self.gpu.write_buffer(command.uniforms, command.uniform_offset, bytemuck::cast_slice(&range));
            }
            self.encode_dispatch(command, range_end - range_start);
            self.pending_cost = self.pending_cost.saturating_add(cost);
        }
    }

    fn encode_dispatch(&mut self, command: &DispatchCommand<'_>, workgroup_count: u32) {
        let gpu = &self.gpu;
        let pass = self.open_pass.get_or_insert_with(|| {
            let timestamp_writes = self.is_timed.then(|| wgpu::ComputePassTimestampWrites {
                query_set: &self.timestamp_queries.get_or_insert_with(|| TimestampQueries::new(gpu)).query_set,
                beginning_of_pass_write_index: (!std::mem::replace(&mut self.has_start_timestamp, true)).then_some(0),
                end_of_pass_write_index: Some(1),
            });
            let encoder = self.encoder.get_or_insert_with(|| gpu.create_encoder());
            encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes }).forget_lifetime()
        });
        let row_count = workgroup_count.div_ceil(gpu.limits().max_workgroups_per_dimension);
        gpu.count_call(|counts| &mut counts.dispatches);
        pass.set_pipeline(&gpu.compile_pipeline(command.pipeline).compute_pipeline);
        pass.set_bind_group(0, command.bind_group, &[]);
        pass.dispatch_workgroups(workgroup_count.div_ceil(row_count), row_count, 1);
    }

    /// Records a copy of `byte_count` bytes from `offset` in `source` to `target_offset` in `target`.
    pub fn record_copy(
        &mut self,
        source: &wgpu::Buffer,
        offset: u64,
        target: &wgpu::Buffer,
        target_offset: u64,
        byte_count: u64,
    ) {
        self.open_pass = None;
        let encoder = self.encoder.get_or_insert_with(|| self.gpu.create_encoder());
        encoder.copy_buffer_to_buffer(source, offset, target, target_offset, byte_count);
    }

    /// Ends the open pass, and returns the encoder if it has commands.
    fn take_encoder(&mut self) -> Option<wgpu::CommandEncoder> {
        self.pending_cost = 0;
        self.open_pass = None;
        self.encoder.take()
    }

    /// Submits the pending dispatches, followed by a copy of each byte range in `reads` to the readback buffer.
    /// Returns the location of each copy there, which has the same alignment as its source.
    pub fn submit(&mut self, reads: &[(&wgpu::Buffer, Range<usize>)]) -> Result<Vec<Range<usize>>> {
        let has_timestamps = std::mem::take(&mut self.has_start_timestamp);
        let mut total_bytes = if has_timestamps { TIMESTAMP_RANGE.end as u64 } else { 0 };
        let mut offsets = Vec::new();
        for (_, range) in reads {
            offsets.push(total_bytes);
            total_bytes += align_to_words(range).1.next_multiple_of(16);
        }
        self.reserve_readback(total_bytes)?;

        let encoder = self.take_encoder().or_else(|| (total_bytes > 0).then(|| self.gpu.create_encoder()));
        if let Some(mut encoder) = encoder {
            if let Some(readback_buffer) = &self.readback_buffer {
                if let Some(queries) = self.timestamp_queries.as_ref().filter(|_| has_timestamps) {
                    queries.encode_resolve(&mut encoder, readback_buffer, 0);
                }
                for ((source, range), &offset) in reads.iter().zip(&offsets).filter(|(read, _)| !read.1.is_empty()) {
                    let (source_offset, byte_length) = align_to_words(range);
                    encoder.copy_buffer_to_buffer(source, source_offset, readback_buffer, offset, byte_length);
                }
            }
            self.gpu.submit(encoder);
        }
        let locations = reads.iter().zip(offsets).map(|((_, range), offset)| {
            let start = offset as usize + range.start % 4;
            start..start + range.len()
        });
        Ok(locations.collect())
    }

    fn reserve_readback(&mut self, byte_length: u64) -> Result<()> {
        let max_bytes = self.gpu.limits().max_buffer_bytes.min(i32::MAX as u64) & !15;
        ensure!(
            byte_length <= max_bytes,
            LimitExceeded,
            "the results to read back total {byte_length} bytes, but this GPU's maximum buffer size is {max_bytes}. \
             Use smaller inputs, or outputDevice \"webgpu\"."
        );
        let capacity = self.readback_buffer.as_ref().map_or(0, |buffer| buffer.size());
        if capacity < byte_length {
            let usage = wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST;
            let new_capacity = byte_length.max(capacity * 3 / 2).min(max_bytes);
            self.readback_buffer = Some(self.gpu.create_buffer(new_capacity, usage));
        }
        self.readback_length = byte_length;
        Ok(())
    }

    /// The readback buffer and the number of bytes that the last [`Self::submit`] copied to it, or `None` if that is 0.
    pub fn readback(&self) -> Option<(&wgpu::Buffer, u64)> {
        let buffer = self.readback_buffer.as_deref().filter(|_| self.readback_length > 0)?;
        Some((buffer, self.readback_length))
    }

    /// Makes [`Self::readback`] return `None` until the next submit.
    pub fn discard_readback(&mut self) {
        self.readback_length = 0;
    }

    /// The size of the readback buffer.
    pub fn get_readback_capacity(&self) -> u64 {
        self.readback_buffer.as_ref().map_or(0, |buffer| buffer.size())
    }
}

/// Returns the offset and the length of the smallest 4-byte-aligned range that contains `range`.
fn align_to_words(range: &Range<usize>) -> (u64, u64) {
    let offset = range.start as u64 & !3;
    (offset, (range.end as u64).next_multiple_of(4) - offset)
}
