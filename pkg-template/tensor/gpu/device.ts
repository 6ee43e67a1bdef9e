// The shared GPUDevice. The runtime opens it through a registered provider, so that tensors need not import the
// runtime.
import { createArgumentError, TensorspanError } from "../../core/error.js";

/** Opens a device. It is called on first use, and again after a failure or a device loss. */
export type GpuProvider = () => Promise<GPUDevice>;

let provider: GpuProvider | undefined;
let devicePromise: Promise<GPUDevice> | undefined;
let currentDevice: GPUDevice | undefined;
const lossErrors = new WeakMap<GPUDevice, TensorspanError>();
const tensorBytes = new Map<GPUDevice, number>();
const graphByteCounters = new WeakMap<GPUDevice, () => number>();

/** Registers the function that returns the bytes that compiled graphs have allocated on `device`. */
export function setGraphByteCounter(device: GPUDevice, countBytes: () => number): void {
  graphByteCounters.set(device, countBytes);
}

export function setGpuProvider(newProvider: GpuProvider): void {
  provider = newProvider;
}

/**
 * Returns the device that holds GPU tensors and runs graphs, which your own WebGPU code can share. After a device loss,
 * the next call opens a new device.
 */
export function gpuDevice(): Promise<GPUDevice> {
  devicePromise ??= openDevice().catch((error: unknown) => {
    devicePromise = undefined;
    throw error;
  });
  return devicePromise;
}

async function openDevice(): Promise<GPUDevice> {
  if (!provider) {
    throw new TensorspanError("Unavailable", 'GPU tensors require the runtime. Add `import "tensorspan/onnx"` first.');
  }
  const device = await provider();
  device.lost.then(({ reason, message }) => {
    const advice = "Its tensors are invalid. Create them again, which opens a new device.";
    lossErrors.set(
      device,
      new TensorspanError("DeviceLost", `the GPU device was lost (${message || reason}). ${advice}`),
    );
    tensorBytes.delete(device);
    devicePromise = currentDevice = undefined;
  });
  currentDevice = device;
  return device;
}

export function getOpenDevice(): GPUDevice | undefined {
  return currentDevice;
}

/**
 * Returns the open device, on which the caller's resource must have been created. `resourceName` appears in the error.
 */
export function requireOpenDevice(resourceName: string): GPUDevice {
  if (currentDevice) return currentDevice;
  throw createArgumentError(`no GPU device is open. Create the ${resourceName} on \`await gpuDevice()\`.`);
}

/** Returns the `DeviceLost` error of `device`, or `undefined` if it has not been lost. */
export function getDeviceLossError(device: GPUDevice): TensorspanError | undefined {
  return lossErrors.get(device);
}

/** Adds `bytes`, which is negative for a release, to the tensor memory of `device`. A lost device is not counted. */
export function trackGpuBytes(device: GPUDevice, bytes: number): void {
  if (!lossErrors.has(device)) tensorBytes.set(device, (tensorBytes.get(device) ?? 0) + bytes);
}

export function getLiveGpuBytes(): number {
  const graphBytes = (currentDevice && graphByteCounters.get(currentDevice)?.()) ?? 0;
  return [...tensorBytes.values()].reduce((sum, bytes) => sum + bytes, graphBytes);
}
