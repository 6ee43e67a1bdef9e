import { availableMemory } from "#host";
import { checkByteCount, checkOptions } from "../core/arguments.js";
import { checkDevice } from "../tensor/convert.js";
import type { Device } from "../tensor/description.js";
import { checkContainer, type TensorsContainer } from "./container.js";
import type { LoadPolicy } from "./table.js";

/** The fraction of available memory that weights may use. The rest is left for activations and other allocations. */
const WEIGHT_MEMORY_FRACTION = 0.8;

/** A recommendation for loading a checkpoint on a device. */
export interface LoadPlan {
  /** The options with which to open the checkpoint. */
  policy: LoadPolicy;
  /** The number of bytes of weights to keep on the device, or 0 if the available memory is unknown. */
  budgetBytes: number;
}

/** The options of `recommendedLoadPlan`. */
export interface PlanOptions {
  /** The device's free memory. It is detected only for the CPU, and only in Node, Deno and Bun. */
  availableBytes?: number;
}

/** Recommends caching every tensor if they fit in 80% of the available memory, and otherwise a sticky budget of 80%. */
export function recommendedLoadPlan(
  container: TensorsContainer,
  device: Device = "cpu",
  options: PlanOptions = {},
): LoadPlan {
  checkOptions(options);
  checkContainer("recommendedLoadPlan", container);
  checkDevice(device);
  checkByteCount("availableBytes", options.availableBytes);
  const availableBytes = options.availableBytes ?? (device === "cpu" ? availableMemory() : undefined);
  if (availableBytes === undefined) return { policy: { device, sticky: false }, budgetBytes: 0 };
  const budgetBytes = Math.floor(availableBytes * WEIGHT_MEMORY_FRACTION);
  const { totalBytes } = container;
  if (totalBytes <= budgetBytes) return { policy: { device, sticky: false }, budgetBytes: totalBytes };
  return { policy: { device, sticky: true, budgetBytes }, budgetBytes };
}

/** Returns the `policy` of `recommendedLoadPlan`. */
export function recommendedLoadPolicy(container: TensorsContainer, device?: Device, options?: PlanOptions): LoadPolicy {
  return recommendedLoadPlan(container, device, options).policy;
}
