//! A [`Host`] for threads that may block. None of its methods suspends.

use std::any::Any;
use std::cell::RefCell;
use std::ops::Range;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use super::executor::{Device, Location};
use super::host::{Host, HostTensor, RangeReader};
use crate::graph::StoredRange;
use crate::tensor::{DType, copy_strided};
use crate::{Result, bail, error};

/// Completes an operation of the runtime whose host is a [`BlockingHost`].
pub fn block_on<T>(operation: impl Future<Output = Result<T>>) -> Result<T> {
    match pin!(operation).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result,
        Poll::Pending => bail!(Internal, "an operation suspended on a blocking host"),
    }
}

/// The files that hold a model's weights.
pub trait WeightFiles {
    /// Reads exactly `range` from the file at `location`.
    fn read_range(&self, location: &str, range: StoredRange) -> Result<Vec<u8>>;
}

/// For graphs whose constants are all inline.
impl WeightFiles for () {
    fn read_range(&self, location: &str, _range: StoredRange) -> Result<Vec<u8>> {
        bail!(NotFound, "there is no weight file {location:?}")
    }
}

/// Blocking access to the buffers of a GPU.
pub trait BlockingDevice {
    /// Writes `bytes` to the start of `buffer`.
    fn upload(&self, buffer: &dyn Any, bytes: &[u8]);

    /// Waits for the commands so far, and returns the filled length of `readback`, or no bytes for `None`.
    fn download(&self, readback: Option<(&dyn Any, usize)>) -> Result<Vec<u8>>;
}

/// Packed, row-major elements in host memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OwnedTensor {
    /// The element type.
    pub dtype: DType,
    /// The dimensions, outermost first.
    pub shape: Vec<usize>,
    /// The elements.
    pub bytes: Vec<u8>,
}

impl HostTensor for Rc<OwnedTensor> {
    fn dtype(&self) -> DType {
        self.dtype
    }

    fn shape(&self) -> &[usize] {
        &self.shape
    }
}

/// Reads weights from `files` and stores tensors in host memory. It implements no custom operators.
pub struct BlockingHost<Files> {
    files: Files,
    device: Option<Box<dyn BlockingDevice>>,
    mapped: RefCell<Vec<u8>>,
    start_time: Instant,
}

impl<Files: WeightFiles> BlockingHost<Files> {
    /// Creates a host. It needs a `device` only to serve executors on the GPU.
    pub fn new(files: Files, device: Option<Box<dyn BlockingDevice>>) -> Self {
        BlockingHost { files, device, mapped: RefCell::default(), start_time: Instant::now() }
    }

    fn device(&self) -> &dyn BlockingDevice {
        self.device.as_deref().expect("a host for GPU executors has a device")
    }
}

/// Reads ranges in order, each when it is waited for.
pub struct BlockingReader<'a, Files> {
    host: &'a BlockingHost<Files>,
    locations: Vec<String>,
    ranges: Vec<StoredRange>,
    contents: Vec<Vec<u8>>,
}

impl<Files: WeightFiles> RangeReader for BlockingReader<'_, Files> {
    async fn wait_for_range(&mut self) -> Result<usize> {
        let range = self.ranges[self.contents.len()];
        self.contents.push(self.host.files.read_range(&self.locations[range.file as usize], range)?);
        Ok(self.contents.len() - 1)
    }

    fn copy_range(&self, index: usize, target: &mut [u8]) {
        target.copy_from_slice(&self.contents[index]);
    }

    fn upload_range(&self, index: usize, bytes: Range<usize>, buffer: &dyn Any) {
        self.host.device().upload(buffer, &self.contents[index][bytes]);
    }

    fn release_range(&mut self, index: usize) {
        self.contents[index] = Vec::new();
    }
}

impl<Files: WeightFiles> Host for BlockingHost<Files> {
    type Tensor = Rc<OwnedTensor>;
    type Reader<'a>
        = BlockingReader<'a, Files>
    where
        Files: 'a;

    fn read_ranges(&self, files: &[String], ranges: &[StoredRange], _prefetch: bool) -> Self::Reader<'_> {
        BlockingReader { host: self, locations: files.to_vec(), ranges: ranges.to_vec(), contents: Vec::new() }
    }

    fn create_tensor(
        &self,
        dtype: DType,
        shape: &[usize],
        data: Location<'_>,
        _device: Device,
    ) -> Result<Self::Tensor> {
        let bytes = match data {
            Location::Host(bytes) => bytes.to_vec(),
            Location::Readback(range) => self.mapped.borrow()[range].to_vec(),
            Location::Device(..) => bail!(Unsupported, "a native program cannot keep a tensor on the GPU"),
        };
        Ok(Rc::new(OwnedTensor { dtype, shape: shape.to_vec(), bytes }))
    }

    fn transfer_tensor(&self, tensor: &Self::Tensor, _device: Option<Device>, _copy: bool) -> Self::Tensor {
        // The elements are immutable, so sharing them is as good as a copy.
        tensor.clone()
    }

    fn view_tensor(&self, tensor: &Self::Tensor, order: &[usize], shape: &[usize]) -> Result<Self::Tensor> {
        let element_bytes = Some(tensor.dtype.bits() / 8).filter(|&bytes| bytes > 0);
        let element_bytes =
            element_bytes.ok_or_else(|| error!(Unsupported, "cannot slice a cache of {}", tensor.dtype))?;
        let get_stride = |shape: &[usize], axis: usize| shape[axis + 1..].iter().product::<usize>() * element_bytes;
        let source_strides: Vec<isize> = order.iter().map(|&axis| get_stride(&tensor.shape, axis) as isize).collect();
        let target_strides: Vec<usize> = (0..shape.len()).map(|axis| get_stride(shape, axis)).collect();
        let mut bytes = vec![0; shape.iter().product::<usize>() * element_bytes];
        copy_strided(element_bytes, shape, &tensor.bytes, 0, &source_strides, &mut bytes, &target_strides)?;
        Ok(Rc::new(OwnedTensor { dtype: tensor.dtype, shape: shape.to_vec(), bytes }))
    }

    async fn read_tensor(&self, tensor: &Self::Tensor, target: &mut [u8]) -> Result<()> {
        target.copy_from_slice(&tensor.bytes);
        Ok(())
    }

    fn upload_tensor(&self, tensor: &Self::Tensor, buffer: &dyn Any) {
        self.device().upload(buffer, &tensor.bytes);
    }

    async fn flush(&self) -> Result<()> {
        Ok(())
    }

    async fn synchronize(&self, readback: Option<(&dyn Any, usize)>) -> Result<()> {
        self.mapped.replace(self.device().download(readback)?);
        Ok(())
    }

    fn read_mapped(&self, range: Range<usize>, target: &mut [u8]) {
        target.copy_from_slice(&self.mapped.borrow()[range]);
    }

    fn unmap(&self) {
        self.mapped.take();
    }

    async fn wait_until_idle(&self) -> Result<()> {
        self.device().download(None).map(drop)
    }

    async fn call_operator(
        &self,
        _operator: &dyn Any,
        _arguments: &[Option<&Self::Tensor>],
    ) -> Result<Vec<Self::Tensor>> {
        bail!(Unsupported, "a native model cannot run custom operators")
    }

    fn get_time_ms(&self) -> f64 {
        self.start_time.elapsed().as_secs_f64() * 1e3
    }
}
