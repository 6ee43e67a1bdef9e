//! Loads the weights of a plan into an executor, one weight at a time, as their file ranges arrive.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::executor::{Device, Executor};
use super::host::{Host, RangeReader};
use crate::Result;
use crate::graph::plan::{BufferId, Plan, Role};
use crate::graph::{Kernel, StoredRange};
use crate::sorting::sort_by_key;
use crate::tensor::{AlignedBytes, DType};

/// The loader waits for the GPU after this many bytes. Until the GPU has consumed a write, the host keeps a staging copy
/// and the GPU keeps the buffer that it repacks, so a fast source would otherwise double the memory that a model needs.
const MAX_QUEUED_UPLOAD_BYTES: u64 = 256 << 20;

/// The size of the chunks in which a matrix is read for the CPU.
const MATRIX_CHUNK_BYTES: u64 = 1 << 20;

/// The maximum size of the matrices that are allocated before any range has arrived. Their page faults take about as
/// long as the round trip of an HTTP request, during which the thread would otherwise be idle.
const MAX_PREALLOCATED_BYTES: u64 = 64 << 20;

struct PendingWeight {
    buffer: BufferId,
    /// The indices of its distinct ranges in [`WeightLoader::ranges`].
    range_indices: Vec<usize>,
    missing_count: usize,
    /// For a weight that is read in chunks, its whole range and the bytes into which each chunk is copied on arrival.
    assembly: Option<(StoredRange, AlignedBytes)>,
}

/// For each buffer, whether it is an encoded matrix whose bytes are those of the file. The CPU keeps such a weight in the
/// allocation that it arrives in, so reading it in chunks spares the host a second copy.
fn find_stored_matrices(plan: &Plan) -> Vec<bool> {
    let mut is_stored_matrix = vec![false; plan.buffers.len()];
    for step in &plan.steps {
        if matches!(step.kernel, Kernel::MatMulQuantized(_) | Kernel::GatherQuantized(_)) {
            for view in step.inputs.iter().filter(|view| view.dtype == DType::U8) {
                is_stored_matrix[view.buffer] =
                    matches!(&plan.buffers[view.buffer].role, Role::Weight(graph) if graph.nodes.len() == 1);
            }
        }
    }
    is_stored_matrix
}

fn split_into_chunks(range: StoredRange) -> Vec<StoredRange> {
    let create_chunk = |start: u64| StoredRange {
        offset: range.offset.saturating_add(start),
        length: MATRIX_CHUNK_BYTES.min(range.length - start),
        ..range
    };
    (0..range.length).step_by(MATRIX_CHUNK_BYTES as usize).map(create_chunk).collect()
}

/// A read of all the weights of one plan.
pub(super) struct WeightLoader<Reader> {
    reader: Reader,
    ranges: Vec<StoredRange>,
    /// For each range, the indices of the weights that depend on it and are not stored yet.
    consumers: Vec<Vec<usize>>,
    weights: Vec<PendingWeight>,
}

impl<Reader: RangeReader> WeightLoader<Reader> {
    /// Starts to read the weights of `plan` for an executor on `device`. See [`Host::read_ranges`] for `files` and `prefetch`.
    pub fn start<'a, H: Host<Reader<'a> = Reader>>(
        host: &'a H,
        plan: &Plan,
        files: &[String],
        device: Device,
        prefetch: bool,
    ) -> Self {
        let mut stored: Vec<_> =
            plan.weights().map(|buffer| (buffer, plan.buffers[buffer].list_stored_ranges())).collect();
        // Where the host keeps this order, smaller weights fill the gaps that packing the larger ones leaves in the heap.
        sort_by_key(&mut stored, |(_, ranges)| {
            Reverse(ranges.iter().map(|range| range.length).fold(0, u64::saturating_add))
        });

        let mut ranges = Vec::new();
        let mut consumers: Vec<Vec<usize>> = Vec::new();
        let mut index_by_range = HashMap::new();
        let mut weights = Vec::new();
        let is_stored_matrix = find_stored_matrices(plan);
        for (buffer, mut weight_ranges) in stored {
            let mut assembly = None;
            if let [range] = weight_ranges[..]
                && is_stored_matrix[buffer]
                && device == Device::Cpu
            {
                weight_ranges = split_into_chunks(range);
                assembly = Some((range, AlignedBytes::default()));
            }
            let mut range_indices = Vec::new();
            for range in weight_ranges {
                let index = *index_by_range.entry(range).or_insert_with(|| {
                    ranges.push(range);
                    consumers.push(Vec::new());
                    ranges.len() - 1
                });
                if consumers[index].last() != Some(&weights.len()) {
                    consumers[index].push(weights.len());
                    range_indices.push(index);
                }
            }
            weights.push(PendingWeight { buffer, missing_count: range_indices.len(), range_indices, assembly });
        }
        WeightLoader { reader: host.read_ranges(files, &ranges, prefetch), ranges, consumers, weights }
    }

    /// Stores every weight in `executor`, whose plan is the one that [`Self::start`] received.
    pub async fn load_into(mut self, host: &impl Host, executor: &mut dyn Executor) -> Result<()> {
        host.precompile(executor);
        self.preallocate_matrices(host).await?;
        let mut ready: Vec<usize> =
            (0..self.weights.len()).filter(|&weight| self.weights[weight].missing_count == 0).collect();
        let mut missing_count = self.ranges.len();
        let mut queued_bytes = 0;
        loop {
            for weight in ready.drain(..) {
                self.store_weight(weight, executor)?;
                if host.should_yield() {
                    host.yield_now().await;
                }
            }
            if missing_count == 0 {
                break;
            }
            if queued_bytes >= MAX_QUEUED_UPLOAD_BYTES && executor.device() == Device::Gpu {
                // This also reports a failed allocation before the remaining weights are read.
                host.synchronize(None).await?;
                host.wait_until_idle().await?;
                queued_bytes = 0;
            }
            let index = self.reader.wait_for_range().await?;
            queued_bytes += self.ranges[index].length;
            missing_count -= 1;
            for weight in self.consumers[index].clone() {
                self.assemble_chunk(weight, index)?;
                self.weights[weight].missing_count -= 1;
                if self.weights[weight].missing_count == 0 {
                    ready.push(weight);
                }
            }
        }
        host.flush().await?;
        executor.finish_loading();
        if executor.device() == Device::Gpu {
            host.synchronize(None).await?;
        }
        Ok(())
    }

    /// Allocates up to [`MAX_PREALLOCATED_BYTES`] of the weights that are read in chunks.
    async fn preallocate_matrices(&mut self, host: &impl Host) -> Result<()> {
        let mut allocated_bytes = 0;
        for (range, data) in self.weights.iter_mut().filter_map(|weight| weight.assembly.as_mut()) {
            if range.length > MAX_PREALLOCATED_BYTES - allocated_bytes {
                continue;
            }
            // The first yield lets the host send its requests.
            if allocated_bytes == 0 || host.should_yield() {
                host.yield_now().await;
            }
            data.grow(range.length)?;
            allocated_bytes += range.length;
        }
        Ok(())
    }

    fn store_weight(&mut self, weight: usize, executor: &mut dyn Executor) -> Result<()> {
        if let Some(assembly) = self.weights[weight].assembly.take() {
            return executor.store_weight(self.weights[weight].buffer, vec![assembly]);
        }
        let range_indices = &std::mem::take(&mut self.weights[weight].range_indices);
        let buffer = &self.weights[weight].buffer;
        let is_uploaded = match range_indices[..] {
            [index] => {
                executor.upload_weight(*buffer, &|bytes, target| self.reader.upload_range(index, bytes, target))?
            }
            _ => false,
        };
        if !is_uploaded {
            let copy_range = |&index: &usize| {
                let mut data = AlignedBytes::zeroed(self.ranges[index].length)?;
                self.reader.copy_range(index, &mut data);
                Ok((self.ranges[index], data))
            };
            executor.store_weight(*buffer, range_indices.iter().map(copy_range).collect::<Result<_>>()?)?;
        }
        range_indices.iter().for_each(|&index| self.remove_consumer(index, weight));
        Ok(())
    }

    /// If `weight` is read in chunks, moves the range `index` into its bytes.
    fn assemble_chunk(&mut self, weight: usize, index: usize) -> Result<()> {
        let Some((range, data)) = &mut self.weights[weight].assembly else { return Ok(()) };
        data.grow(range.length)?;
        let chunk = self.ranges[index];
        self.reader.copy_range(index, &mut data[(chunk.offset - range.offset) as usize..][..chunk.length as usize]);
        self.remove_consumer(index, weight);
        Ok(())
    }

    /// Records that `weight` no longer needs the range `index`, and releases a range that no weight needs.
    fn remove_consumer(&mut self, index: usize, weight: usize) {
        self.consumers[index].retain(|&consumer| consumer != weight);
        if self.consumers[index].is_empty() {
            self.reader.release_range(index);
        }
    }
}
