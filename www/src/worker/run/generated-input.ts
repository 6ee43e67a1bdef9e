// Generates the values of an input that has no file.
import { Tensor } from "tensorspan";
import { countElements } from "../../../../analysis/collections.js";
import { isAttentionMask } from "./dimensions.js";
import type { ModelInput } from "./inputs.js";

export interface SequenceState {
  /** The number of new tokens, or of audio samples or frames. */
  length: number;
  /** The number of tokens in a decoder's cache. */
  pastLength: number;
  sampleRate: number;
}

/** Returns the value at each flat index. */
function selectGenerator(
  { name, dtype }: ModelInput,
  rowLength: number,
  state: SequenceState,
): (index: number) => number {
  const { length, pastLength, sampleRate } = state;
  if (isAttentionMask(name)) return () => 1;
  if (dtype?.includes("float")) return Math.random;
  if (/position/.test(name)) return (index) => pastLength + (index % rowLength);
  if (/token_type|segment/.test(name)) return () => 0;
  if (name === "use_cache_branch") return () => Number(pastLength > 0);
  if (/^(sr|sampl(e|ing)_rate)$/.test(name)) return () => sampleRate;
  if (!/(^|_)(len|length)s?$/.test(name)) return () => 1;
  return () => (name.includes("past") ? pastLength : name.includes("total") ? pastLength + length : length);
}

/** Creates a float32 tensor, which the caller casts to the dtype of the input. */
export function generateInput(input: ModelInput, shape: number[], state: SequenceState): Tensor {
  const getValue = selectGenerator(input, shape.at(-1) ?? 1, state);
  return Tensor.from(
    new Float32Array(countElements(shape)).map((_, index) => getValue(index)),
    shape,
  );
}
