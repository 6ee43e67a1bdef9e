// Wasm modules of independent multiply-adds in registers. Their throughput is an upper bound for matmul kernels.
import binaryen from "binaryen";

const ACCUMULATOR_COUNT = 12;
const FACTORS = "(local.get $factors)";

/** Each kernel has the number of operations in one multiply-add, and the expression that updates the accumulator `sum`. */
const KERNELS = {
  float32: [8, (sum) => `(f32x4.add (f32x4.mul ${sum} ${FACTORS}) ${FACTORS})`],
  relaxedFloat32: [8, (sum) => `(f32x4.relaxed_madd ${FACTORS} ${FACTORS} ${sum})`],
  int16: [16, (sum) => `(i32x4.add (i32x4.dot_i16x8_s ${sum} ${FACTORS}) ${FACTORS})`],
  relaxedInt8: [32, (sum) => `(i16x8.add (i16x8.relaxed_dot_i8x16_i7x16_s ${sum} ${FACTORS}) ${FACTORS})`],
  relaxedInt8Accumulate: [32, (sum) => `(i32x4.relaxed_dot_i8x16_i7x16_add_s ${sum} ${FACTORS} ${FACTORS})`],
};

/** Returns the binary form of the wasm module `text`, as an array that can be passed to a page. */
export function assembleModule(text) {
  const module = binaryen.parseText(text);
  module.setFeatures(binaryen.Features.All);
  return [...module.emitBinary()];
}

/** Returns the `bytes` of a module whose `spin(steps, factor)` executes `operationsPerStep` operations per step. */
export function buildPeakThroughputModule(kernelName) {
  const [operationCount, emitMultiplyAdd] = KERNELS[kernelName];
  const accumulators = Array.from({ length: ACCUMULATOR_COUNT }, (_, index) => `$sum${index}`);
  const bytes = assembleModule(`(module
    (func (export "spin") (param $steps i32) (param $factor f32) (result f32)
      (local $factors v128) ${accumulators.map((sum) => `(local ${sum} v128)`).join(" ")}
      (local.set $factors (f32x4.splat (local.get $factor)))
      ${accumulators.map((sum, index) => `(local.set ${sum} (f32x4.splat (f32.const ${index})))`).join(" ")}
      (loop $step
        ${accumulators.map((sum) => `(local.set ${sum} ${emitMultiplyAdd(`(local.get ${sum})`)})`).join(" ")}
        (br_if $step (local.tee $steps (i32.sub (local.get $steps) (i32.const 1)))))
      (f32x4.extract_lane 0 ${accumulators.map((sum) => `(local.get ${sum})`).reduce((a, b) => `(f32x4.add ${a} ${b})`)})))`);
  return { bytes, operationsPerStep: operationCount * ACCUMULATOR_COUNT };
}
