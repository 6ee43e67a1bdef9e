import type { LoadPolicy } from "../checkpoint/table.js";
import type { Limits } from "../source/types.js";
import type { Tensor } from "../tensor/tensor.js";
import type * as bindings from "../wasm/runtime.js";
import type { CustomOps } from "./custom.js";

/** An input or an output. A string in a shape names a size that may change from run to run. */
export type OnnxValueInfo = bindings.ValueInfo;

/** A `past…` input, with its `present…` output, its sequence axis and its shape. */
export type OnnxCacheEntry = bindings.CacheEntry;

/** Tensors by name. */
export type NamedTensors = Record<string, Tensor>;

/** The options of `compile`. */
export interface CompileOptions {
  /** `"auto"`, the default, selects WebGPU only on a hardware adapter. `"webgpu"` requires any adapter. */
  device?: "auto" | "cpu" | "webgpu";
  /**
   * The number of threads of a CPU run, including the caller's. The default depends on the core count. It is always 1
   * where memory cannot be shared: in a page that is not cross-origin isolated, and in edge workers.
   */
  threads?: number;
  /** Shapes for inputs. A number fixes a size wherever the model uses its name; a string keeps it dynamic. */
  specs?: Record<string, { shape: readonly (number | string)[]; dtype?: bindings.DType }>;
  /** Tensors whose shapes serve as `specs`, for the inputs that have none. Their values are not read. */
  sampleInputs?: NamedTensors;
  /** Whether to fuse nodes. True by default. */
  optimize?: boolean;
  /** Whether tensors that depend only on fixed sizes, such as masks, are computed once and stored like weights. */
  specialize?: boolean;
  /** Lays out each input that feeds a convolution or pooling as `[N, spatial..., C]`. See `graph.inputs`. */
  allowPermutingInputsChannelsLast?: boolean;
  /** Lays out each output of a convolution or pooling as `[N, spatial..., C]`. See `graph.outputs`. */
  allowPermutingOutputsToChannelsLast?: boolean;
  /** The device and the byte budget of resident weights. Weights beyond the budget are streamed in each run. */
  weights?: LoadPolicy;
  /** User-defined operators, by `domain.Name`, or by `Name` alone in the standard domain. */
  customOps?: CustomOps;
  /** Replaces some of the limits that the model was opened with. */
  limits?: Partial<Limits>;
  /** Stops the loading of weights. */
  signal?: AbortSignal;
}

/** The options of a run, or of a session's step. */
export interface RunOptions {
  /** Stops the run, with the signal's reason. */
  signal?: AbortSignal;
  /** The device of the outputs. The default is `"cpu"`. */
  outputDevice?: "cpu" | "webgpu";
}

/** The options of a session's step. */
export interface StepOptions extends RunOptions {
  /** With `"last"`, the output `logits` has only the last position, and no other is computed. The default is `"all"`. */
  logits?: "all" | "last";
}

/** One kernel call of a compiled graph. */
export interface ExplainedStep {
  /** The kernel family, such as `"matmul"`, `"convolution"` or `"attention"`. */
  kind: string;
  /** The device of the step. A WebGPU graph may have steps on the CPU. */
  device: "cpu" | "webgpu";
  /** The names of the model nodes that the step computes. */
  nodes: string[];
}

/** A step, with its time. */
export interface ProfiledStep extends ExplainedStep {
  /** The duration in the profiled run. */
  milliseconds: number;
  /** On the CPU, the number of multiplications and additions of a matmul, convolution or attention; otherwise 0. */
  operations?: number;
}

/** A step, with the difference between the two devices. */
export interface VerifiedStep extends ExplainedStep {
  /** The norm of the difference between WebGPU and CPU results for equal operands, divided by the CPU result's norm. */
  relativeError: number;
  /** The element with the largest difference, by its index in the step's output layout. */
  worst?: { element: number; cpu: number; webgpu: number };
}

/** The result of `verify`. */
export interface Verification {
  /** The error of each step. */
  steps: VerifiedStep[];
  /** The first step whose error exceeds the tolerance. */
  departure: VerifiedStep | undefined;
}
