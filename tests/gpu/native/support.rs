//! Devices, test tensors, and a plan that is loaded on both the GPU and the CPU.

use std::sync::{Arc, Mutex};

use tensorspan::Result;
use tensorspan::cpu::{self, CpuExecutor};
use tensorspan::gpu::{BlockingRunner, Features, Gpu, Limits};
use tensorspan::graph::plan::{Plan, PlanOptions, Role};
use tensorspan::graph::{Builder, Data, FakeTensor, SymInt, Value};
use tensorspan::runtime::{Device, compare_elements};
use tensorspan::tensor::{CastOptions, DType, cast};

pub fn has_adapter() -> bool {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
    pollster::block_on(instance.request_adapter(&Default::default())).is_ok()
}

/// See [`Gpu::open`].
pub fn open_gpu_with(limit_override: Option<Limits>) -> Gpu {
    // Some drivers cannot be loaded by two threads at once.
    static DRIVER_LOCK: Mutex<()> = Mutex::new(());
    let _guard = DRIVER_LOCK.lock();
    pollster::block_on(Gpu::open(limit_override)).unwrap()
}

/// Opens the device with WebGPU's default limits and no optional features.
pub fn open_gpu() -> Gpu {
    open_gpu_with(Some(Limits::DEFAULT))
}

/// Opens the device without optional features, and again with them if it has any.
pub fn open_feature_variants() -> impl Iterator<Item = Gpu> {
    [open_gpu()].into_iter().chain(Some(open_gpu_with(None)).filter(|gpu| gpu.features() != Features::default()))
}

#[derive(Clone)]
pub struct Tensor {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

impl Tensor {
    pub fn new(dtype: DType, shape: &[usize], values: &[f64]) -> Tensor {
        let mut bytes = vec![0; dtype.packed_bytes(values.len() as u64).unwrap() as usize];
        cast(DType::F64, bytemuck::cast_slice(values), dtype, &mut bytes, values.len(), CastOptions::default())
            .unwrap();
        Tensor { dtype, shape: shape.to_vec(), bytes }
    }

    /// Floats are uniform from -1 to 1, and integers are uniform over their whole range.
    pub fn random(dtype: DType, shape: &[usize]) -> Tensor {
        let values: Vec<f64> = (0..shape.iter().product()).map(|_| 2.0 * fastrand::f64() - 1.0).collect();
        let mut tensor = Tensor::new(dtype, shape, &values);
        match dtype {
            DType::F16 | DType::BF16 | DType::F32 | DType::F64 => {}
            DType::Bool => tensor.bytes.fill_with(|| fastrand::u8(..2)),
            _ => tensor.bytes.fill_with(|| fastrand::u8(..)),
        }
        tensor
    }

    fn ty(&self) -> FakeTensor {
        FakeTensor::new(self.dtype, to_dims(&self.shape))
    }

    pub fn to_constant<'g>(&self, builder: &'g Builder) -> Result<Value<'g>> {
        builder.add_constant(self.ty(), Data::Inline(self.bytes[..].into()))
    }
}

pub fn random_floats(shape: &[usize]) -> Tensor {
    Tensor::random(DType::F32, shape)
}

pub fn to_dims(shape: &[usize]) -> Vec<SymInt> {
    shape.iter().map(|&dim| SymInt::from(dim as i64)).collect()
}

pub fn borrow_inputs(inputs: &[Tensor]) -> Vec<(&[usize], &[u8])> {
    inputs.iter().map(|input| (&input.shape[..], &input.bytes[..])).collect()
}

/// The shape and the bytes of each output.
pub type Outputs = Vec<(Vec<usize>, Vec<u8>)>;

/// One plan, loaded on both devices.
pub struct ExecutorPair {
    pub gpu: BlockingRunner,
    pub cpu: CpuExecutor,
}

impl ExecutorPair {
    pub fn new(gpu: &Gpu, build_graph: impl for<'g> FnOnce(&'g Builder) -> Result<Vec<Value<'g>>>) -> ExecutorPair {
        let builder = Builder::new(cpu::evaluate_constant, true, []);
        build_graph(&builder).unwrap().into_iter().for_each(|output| builder.add_output("", output));
        let plan = Arc::new(Plan::new(&builder.finish(), PlanOptions { fuse: true, fold: true }));
        let mut pair =
            ExecutorPair { gpu: BlockingRunner::load(gpu, plan.clone()).unwrap(), cpu: CpuExecutor::new(plan.clone()) };
        for buffer in plan.weights() {
            let Role::Weight(graph) = &plan.buffers[buffer].role else { unreachable!() };
            pair.cpu.load_weight(buffer, cpu::compute_weight(graph, Vec::new()).unwrap()).unwrap();
        }
        pair
    }

    /// Builds a graph whose inputs have the dtypes and the fixed shapes of `inputs`.
    pub fn with_fixed_shapes(
        gpu: &Gpu,
        inputs: &[Tensor],
        build_graph: impl for<'g> FnOnce(&[Value<'g>]) -> Result<Vec<Value<'g>>>,
    ) -> ExecutorPair {
        ExecutorPair::new(gpu, |builder| {
            build_graph(&inputs.iter().map(|input| builder.add_input("", input.ty())).collect::<Result<Vec<_>>>()?)
        })
    }

    /// Returns the kernel family of each step that the GPU executor runs on the host.
    pub fn list_host_steps(&self) -> Vec<&'static str> {
        let steps = self.cpu.plan().steps.iter().enumerate();
        steps
            .filter(|&(index, _)| self.gpu.loaded.executor.get_step_device(index) == Device::Cpu)
            .map(|(_, step)| step.kernel.family())
            .collect()
    }

    pub fn run_on_gpu(&mut self, inputs: &[Tensor]) -> Result<Outputs> {
        Ok(self.gpu.run(&borrow_inputs(inputs))?.into_iter().map(|output| (output.shape, output.bytes)).collect())
    }

    pub fn begin_on_cpu(&mut self, inputs: &[Tensor]) -> Result<()> {
        self.cpu.begin(&inputs.iter().map(|input| &input.shape).collect::<Vec<_>>())?;
        inputs.iter().enumerate().for_each(|(index, input)| self.cpu.bytes_mut(index).copy_from_slice(&input.bytes));
        Ok(())
    }

    pub fn run_on_cpu(&mut self, inputs: &[Tensor]) -> Result<Outputs> {
        self.begin_on_cpu(inputs)?;
        self.cpu.run()?;
        let outputs = (0..self.cpu.plan().outputs.len()).map(|index| self.cpu.output(index));
        Ok(outputs.map(|(shape, bytes)| (shape.to_vec(), bytes.to_vec())).collect())
    }

    /// Runs both devices on `inputs` and compares every output.
    #[track_caller]
    pub fn assert_outputs_match(&mut self, inputs: &[Tensor]) {
        let actual = self.run_on_gpu(inputs).unwrap_or_else(|error| panic!("{error}"));
        let expected = self.run_on_cpu(inputs).unwrap();
        self.assert_outputs_close(&actual, &expected);
    }

    /// Float32 outputs must have a relative error below 1e-5, and all other outputs must be equal.
    #[track_caller]
    pub fn assert_outputs_close(&self, actual: &Outputs, expected: &Outputs) {
        for (index, ((shape, bytes), (expected_shape, expected_bytes))) in actual.iter().zip(expected).enumerate() {
            let dtype = self.cpu.plan().outputs[index].1.dtype;
            assert_eq!(shape, expected_shape, "the shape of output {index}");
            let mismatch = compare_elements(dtype, expected_bytes, bytes).unwrap();
            let is_close = match dtype {
                DType::F32 => mismatch.is_none_or(|mismatch| mismatch.relative_error < 1e-5),
                DType::F16 | DType::BF16 => mismatch.is_none(),
                _ => bytes == expected_bytes,
            };
            assert!(is_close, "output {index}, {dtype} {shape:?}: {mismatch:?}");
        }
    }
}

/// Asserts that every step of a graph with fixed shapes runs on the GPU, and that the outputs match the CPU's.
#[track_caller]
pub fn assert_matches_cpu(
    gpu: &Gpu,
    inputs: &[Tensor],
    build_graph: impl for<'g> FnOnce(&[Value<'g>]) -> Result<Vec<Value<'g>>>,
) {
    let mut pair = ExecutorPair::with_fixed_shapes(gpu, inputs, build_graph);
    assert_eq!(pair.list_host_steps(), [""; 0]);
    pair.assert_outputs_match(inputs);
}
