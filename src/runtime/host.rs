//! The interface between the runtime and the program that embeds it.

use std::any::Any;
use std::ops::Range;

use super::executor::{Device, Executor, Location};
use crate::Result;
use crate::graph::StoredRange;
use crate::tensor::DType;

/// A tensor that the host stores, on any device. Dropping it releases the storage.
pub trait HostTensor: 'static {
    /// The element type.
    fn dtype(&self) -> DType;

    /// The dimensions, outermost first.
    fn shape(&self) -> &[usize];

    /// The size of the packed elements. It saturates.
    fn count_bytes(&self) -> u64 {
        let element_count = self.shape().iter().fold(1, |count: u64, &size| count.saturating_mul(size as u64));
        self.dtype().packed_bytes(element_count).unwrap_or(u64::MAX)
    }
}

/// A read of several file ranges, identified by their indices. Dropping it cancels the read.
#[allow(async_fn_in_trait, reason = "a run stays on one thread")]
pub trait RangeReader {
    /// Waits for one more range, in any order, and returns its index. The reader holds its bytes until `release`.
    async fn wait_for_range(&mut self) -> Result<usize>;

    /// Copies a whole range to `target`.
    fn copy_range(&self, index: usize, target: &mut [u8]);

    /// Writes the part `bytes` of a range to the start of a device buffer.
    fn upload_range(&self, index: usize, bytes: Range<usize>, buffer: &dyn Any);

    /// Frees the bytes of a range.
    fn release_range(&mut self, index: usize);
}

/// Performs the I/O and the waiting that the runtime needs, and stores the tensors that cross its boundary.
///
/// A method that is not `async` may defer its work until [`Self::flush`], which then reports its errors.
#[allow(async_fn_in_trait, reason = "a run stays on one thread")]
pub trait Host {
    /// The host's tensors.
    type Tensor: HostTensor;
    /// The host's reads.
    type Reader<'a>: RangeReader
    where
        Self: 'a;

    /// Starts to read `ranges`, whose `file` indexes `files`. With `prefetch` the host may read all of them ahead of
    /// the consumer; otherwise it bounds its read-ahead.
    fn read_ranges(&self, files: &[String], ranges: &[StoredRange], prefetch: bool) -> Self::Reader<'_>;

    /// Copies packed elements into a new tensor on `device`.
    fn create_tensor(&self, dtype: DType, shape: &[usize], data: Location<'_>, device: Device) -> Result<Self::Tensor>;

    /// Returns `tensor` on `device`, or on its own device for `None`. It shares the storage where it can, unless `copy`.
    fn transfer_tensor(&self, tensor: &Self::Tensor, device: Option<Device>, copy: bool) -> Self::Tensor;

    /// Returns `tensor` with its axes in `order`, and then each axis cut to the size in `shape`.
    fn view_tensor(&self, tensor: &Self::Tensor, order: &[usize], shape: &[usize]) -> Result<Self::Tensor>;

    /// Copies the packed, row-major elements of `tensor` to `target`.
    async fn read_tensor(&self, tensor: &Self::Tensor, target: &mut [u8]) -> Result<()>;

    /// Copies the packed, row-major elements of `tensor` to the start of a device buffer.
    fn upload_tensor(&self, tensor: &Self::Tensor, buffer: &dyn Any);

    /// Waits for all deferred work.
    async fn flush(&self) -> Result<()>;

    /// Lets the host compile the shaders of `executor` in the background, as deferred work.
    fn precompile(&self, _executor: &dyn Executor) {}

    /// Waits until the device has accepted the commands so far, and maps the filled length of `readback` if provided.
    async fn synchronize(&self, readback: Option<(&dyn Any, usize)>) -> Result<()>;

    /// Starts to map `readback` for a later [`Self::synchronize`], possibly in another operation. The mapping then does
    /// not wait for commands that are submitted in between.
    fn start_mapping(&self, _readback: (&dyn Any, usize)) {}

    /// Copies a range of the mapped readback buffer to `target`.
    fn read_mapped(&self, range: Range<usize>, target: &mut [u8]);

    /// Unmaps the readback buffer, if it is mapped.
    fn unmap(&self);

    /// Waits until the device has executed the commands so far.
    async fn wait_until_idle(&self) -> Result<()>;

    /// The device that runs the [`super::HostCall::operator`].
    fn get_operator_device(&self, _operator: &dyn Any) -> Device {
        Device::Cpu
    }

    /// Runs a [`super::HostCall::operator`]. An omitted optional argument is `None`.
    async fn call_operator(&self, operator: &dyn Any, arguments: &[Option<&Self::Tensor>])
    -> Result<Vec<Self::Tensor>>;

    /// Whether the runtime has held the thread for long enough to call [`Self::yield_now`].
    fn should_yield(&self) -> bool {
        false
    }

    /// Lets the host's other tasks run.
    async fn yield_now(&self) {}

    /// A monotonic time in milliseconds.
    fn get_time_ms(&self) -> f64;
}
