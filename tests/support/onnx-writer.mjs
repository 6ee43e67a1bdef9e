// Writes ONNX files without the package under test. Field numbers are those of onnx.proto.

const ELEMENT_TYPES = { float32: 1, uint8: 2, float16: 10, int64: 7, bool: 9 };

export function encodeVarint(value) {
  const bytes = [];
  let remaining = BigInt.asUintN(64, BigInt(value));
  for (; remaining > 127n; remaining >>= 7n) bytes.push(Number(remaining & 127n) | 128);
  return Buffer.from([...bytes, Number(remaining)]);
}

/** Encodes one protobuf field: an integer, text, or the bytes of a typed array. An array repeats the field. */
function encodeField(number, value) {
  if (Array.isArray(value)) return Buffer.concat(value.map((item) => encodeField(number, item)));
  if (typeof value === "number") return Buffer.concat([encodeVarint(number << 3), encodeVarint(value)]);
  const bytes =
    typeof value === "string" ? Buffer.from(value) : Buffer.from(value.buffer, value.byteOffset, value.byteLength);
  return Buffer.concat([encodeVarint((number << 3) | 2), encodeVarint(bytes.length), bytes]);
}

/** Encodes a protobuf message from `fields`, which maps field numbers to values. */
export const encodeMessage = (fields) =>
  Buffer.concat(Object.entries(fields).map(([number, value]) => encodeField(number, value)));

const OPSETS = [encodeMessage({ 2: 17 }), encodeMessage({ 1: "local", 2: 1 })];

function encodeAttribute([name, value]) {
  if (value instanceof OnnxWriter) return encodeMessage({ 1: name, 6: value.encodeGraph(), 20: 5 });
  if (value.from) return encodeMessage({ 1: name, 20: 2, 21: value.from });
  return encodeMessage(Array.isArray(value) ? { 1: name, 8: value, 20: 7 } : { 1: name, 3: value, 20: 2 });
}

function encodeValueInfo(name, dtype, shape) {
  const dims = shape.map((dim) => encodeMessage(typeof dim === "string" ? { 2: dim } : { 1: dim }));
  return encodeMessage({
    1: name,
    2: encodeMessage({ 1: encodeMessage({ 1: ELEMENT_TYPES[dtype], 2: encodeMessage({ 1: dims }) }) }),
  });
}

/** A graph at opset 17, built node by node. Values are named by strings, and a string in a shape is a dynamic size. */
export class OnnxWriter {
  #inputs = [];
  #outputs = [];
  #weights = [];
  #nodes = [];
  #functions = [];
  #prefix;

  /** A subgraph needs a unique `prefix` for the names that it generates. */
  constructor(prefix = "") {
    this.#prefix = prefix;
  }

  /** Declares an input and returns its name. */
  addInput(name, dtype, shape) {
    this.#inputs.push(encodeValueInfo(name, dtype, shape));
    return name;
  }

  /** Adds a `Float32Array`, a `BigInt64Array` or a `Uint16Array` of float16 bits as an initializer and returns its name. */
  addWeight(shape, data) {
    const name = `${this.#prefix}weight${this.#weights.length}`;
    const type = ELEMENT_TYPES[{ BigInt64Array: "int64", Uint16Array: "float16" }[data.constructor.name] ?? "float32"];
    this.#weights.push(encodeMessage({ 1: shape, 2: type, 8: name, 9: data }));
    return name;
  }

  /** Adds a float32 initializer whose data is at `{ location, offset, length }`, and returns its name. */
  addExternalWeight(shape, externalData) {
    const name = `weight${this.#weights.length}`;
    const entries = Object.entries(externalData).map(([key, value]) => encodeMessage({ 1: key, 2: `${value}` }));
    this.#weights.push(encodeMessage({ 1: shape, 2: ELEMENT_TYPES.float32, 8: name, 13: entries, 14: 1 }));
    return name;
  }

  /** Adds a node and returns the name of its one output. Attributes are integers, arrays of them, or writers. */
  addNode(op, inputs, attributes = {}) {
    const name = `${this.#prefix}${op}${this.#nodes.length}`;
    this.#nodes.push({ op, name, inputs, attributes, output: name });
    return name;
  }

  /** Adds a node with `count` outputs and returns their names. */
  addMultiOutputNode(count, op, inputs, attributes) {
    const name = this.addNode(op, inputs, attributes);
    this.#nodes.at(-1).output = Array.from({ length: count }, (_, index) => `${name}.${index}`);
    return this.#nodes.at(-1).output;
  }

  /** Makes any value an output of the graph. */
  addIdentityOutput(value, name, dtype, shape) {
    this.addNode("Identity", [value]);
    this.addOutput(name, dtype, shape);
  }

  /** Makes the result of the last node an output of the graph. */
  addOutput(name, dtype, shape) {
    this.#nodes.at(-1).output = name;
    this.#outputs.push(encodeValueInfo(name, dtype, shape));
  }

  /**
   * Adds a model-local function, and returns the operator that calls it. `build` takes a writer and the inputs' names,
   * and returns the outputs'. An attribute `{ from: name }` refers to the caller's attribute, or to `defaults`.
   */
  addFunction(name, inputs, build, defaults = {}) {
    const body = new OnnxWriter();
    const outputs = build(body, ...inputs);
    const attributes = Object.entries(defaults).map(encodeAttribute);
    this.#functions.push(
      encodeMessage({ 1: name, 4: inputs, 5: outputs, 7: body.#encodeNodes(), 9: OPSETS, 10: "local", 11: attributes }),
    );
    return `local:${name}`;
  }

  #encodeNodes() {
    return this.#nodes.map(({ op, name, inputs, attributes, output }) => {
      const [type, ...domain] = op.split(":").reverse();
      return encodeMessage({
        1: inputs,
        2: output,
        3: name,
        4: type,
        5: Object.entries(attributes).map(encodeAttribute),
        7: domain,
      });
    });
  }

  /** Encodes the `GraphProto`. */
  encodeGraph() {
    return encodeMessage({ 1: this.#encodeNodes(), 2: "main", 5: this.#weights, 11: this.#inputs, 12: this.#outputs });
  }

  /** Encodes the `ModelProto`. */
  encode() {
    const opsets = this.#functions.length > 0 ? OPSETS : OPSETS[0];
    return encodeMessage({ 1: 8, 7: this.encodeGraph(), 8: opsets, 25: this.#functions });
  }
}
