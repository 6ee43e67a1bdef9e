// Resolves the `device` option of `compile`.
import { createArgumentError } from "../core/error.js";
import type { Device } from "../tensor/description.js";
import { gpuDevice } from "../tensor/gpu/device.js";
import { requireHardwareAdapter } from "./gpu-context.js";

export interface DeviceSelection {
  readonly device: Device;
  /** Why `"auto"` selected the CPU. It is absent if WebGPU was selected or the CPU was requested. */
  readonly fallbackReason?: string;
}

/** Selects the device for `requested`, and opens it if it is WebGPU. `"cpu"` calls no GPU API. */
export async function selectDevice(requested: Device | "auto" = "auto"): Promise<DeviceSelection> {
  if (requested === "cpu") return { device: "cpu" };
  if (requested === "webgpu") return gpuDevice().then(() => ({ device: "webgpu" }));
  if (requested !== "auto") {
    throw createArgumentError(`device must be "auto", "cpu" or "webgpu", got "${String(requested)}"`);
  }
  try {
    await requireHardwareAdapter();
    await gpuDevice();
    return { device: "webgpu" };
  } catch (error) {
    return { device: "cpu", fallbackReason: error instanceof Error ? error.message : String(error) };
  }
}
