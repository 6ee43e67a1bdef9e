// One file encodes a model, its compile options and its inputs, in the convention of fuzz/harness/onnx.rs.
import { encodeMessage } from "../../support/onnx-writer.mjs";
import { getFieldValues, parseMessage, serializeMessage } from "./protobuf.mjs";

// biome-ignore format: one table
export const ELEMENT_TYPES = {
  float32: 1, uint8: 2, int8: 3, uint16: 4, int16: 5, int32: 6, int64: 7, bool: 9, float16: 10, float64: 11,
  uint32: 12, uint64: 13, bfloat16: 16,
};

/** The bits of `model_version`, a field that the package ignores. */
export const MODES = { dynamicSizes: 1, constantInputs: 2, unoptimized: 4, channelsLast: 8, streamed: 16 };

export const setMode = (file, mode) => Buffer.concat([file, encodeMessage({ 5: mode })]);

const getStringField = (bytes, number) =>
  String(Buffer.from(getFieldValues(parseMessage(bytes) ?? [], number).at(-1) ?? ""));

/** Splits `file` into the model, its compile options, and its input tensors: the initializers that are also inputs. */
export function decodeTestCase(file) {
  const model = parseMessage(file) ?? [];
  const graph = parseMessage(Buffer.concat(getFieldValues(model, 7)));
  if (!graph?.length) return { model: file, options: {}, inputTensors: [] };
  const hasMode = (mode) => ((getFieldValues(model, 5, "bigint").at(-1) ?? 0n) & BigInt(mode)) !== 0n;
  const inputs = hasMode(MODES.constantInputs)
    ? []
    : getFieldValues(graph, 11).map((input) => getStringField(input, 1));
  const tensors = getFieldValues(graph, 5).filter((tensor) => inputs.includes(getStringField(tensor, 8)));
  const inputTensors = tensors.map((tensor) => {
    const fields = parseMessage(tensor) ?? [];
    const shape = getFieldValues(fields, 1, "bigint").map((size) => Number(BigInt.asUintN(32, size)));
    return { name: getStringField(tensor, 8), shape, bytes: getFieldValues(fields, 9).at(-1) };
  });
  const createSpec = ({ name, shape }) => [
    name,
    { shape: shape.map((size, axis) => (hasMode(MODES.dynamicSizes) ? `${name}_${axis}` : size)) },
  ];
  const options = {
    specs: Object.fromEntries(inputTensors.map(createSpec)),
    optimize: !hasMode(MODES.unoptimized),
    allowPermutingInputsChannelsLast: hasMode(MODES.channelsLast),
    allowPermutingOutputsToChannelsLast: hasMode(MODES.channelsLast),
    weights: hasMode(MODES.streamed) ? { budgetBytes: 64, sticky: true } : undefined,
  };
  const graphWithoutInputs = serializeMessage(graph.filter(([, value]) => !tensors.includes(value)));
  const otherFields = serializeMessage(model.filter(([key]) => key >>> 3 !== 7));
  return { model: Buffer.concat([otherFields, encodeMessage({ 7: graphWithoutInputs })]), options, inputTensors };
}
