// Validates the compile options and converts them to the compiler's form.
import { checkByteCount } from "../core/arguments.js";
import { createArgumentError } from "../core/error.js";
import { mergeLimits } from "../source/limits.js";
import type { Limits } from "../source/types.js";
import type { ImportOptions, InputSpec } from "../wasm/runtime.js";
import { CustomOperators } from "./custom.js";
import { checkShape } from "./pending-edits.js";
import type { CompileOptions } from "./types.js";

/** The options of a plan. They are copies, so later changes by the caller have no effect. */
export type PlanOptions = ImportOptions & { custom?: CustomOperators };

export function getRequestedDevice({ device = "auto", weights }: CompileOptions): CompileOptions["device"] {
  if (device !== "auto" && weights?.device !== undefined && weights.device !== device) {
    throw createArgumentError(`the weights cannot be on "${weights.device}" for a graph on "${device}"`);
  }
  return weights?.device ?? device;
}

export function createPlanOptions(options: CompileOptions, device: "cpu" | "webgpu", limits: Limits): PlanOptions {
  const { specs = {}, sampleInputs = {}, weights = {}, customOps } = options;
  for (const [name, value] of Object.entries({ specs, sampleInputs, weights })) {
    if (typeof value === "object" && value !== null) continue;
    throw createArgumentError(`\`${name}\` must be an object, got ${String(value)}`);
  }
  // The first spec that covers a named dimension determines it for the other inputs.
  const samples = Object.entries(sampleInputs).filter(([name]) => !Object.hasOwn(specs, name));
  const inputSpecs = [...Object.entries(specs), ...samples].map(([name, spec]) => {
    checkShape(`the specified shape of input "${name}"`, spec?.shape);
    return { name, shape: [...spec.shape], dtype: spec.dtype } as InputSpec;
  });
  checkByteCount("weights.budgetBytes", weights.budgetBytes);
  // A load plan's budget is 0 where the available memory is unknown.
  const budget = weights.budgetBytes || (weights.sticky ? 0 : Infinity);
  return {
    specs: inputSpecs,
    optimize: options.optimize ?? true,
    specialize: options.specialize ?? false,
    channelsLastInputs: options.allowPermutingInputsChannelsLast ?? false,
    channelsLastOutputs: options.allowPermutingOutputsToChannelsLast ?? false,
    weightBudget: budget < Number.MAX_SAFE_INTEGER ? Math.ceil(budget) : undefined,
    exactZeros: false,
    limits: mergeLimits(limits, options.limits),
    custom: customOps && new CustomOperators(customOps, device),
  };
}
