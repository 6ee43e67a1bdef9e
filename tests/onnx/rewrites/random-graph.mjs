// A seeded generator of ONNX graphs. It imports nothing, so that it runs both in Node and in a page.

const NON_FINITE_VALUES = [NaN, Infinity, -Infinity];

const countElements = (shape) => shape.reduce((product, size) => product * size, 1);

/** Adds nodes to an `OnnxModel`, and collects a random tensor for each input. Values are identified by their names. */
export class RandomGraph {
  /** The tensor for each input, by name. */
  inputs = {};
  #Tensor;
  #state;
  #nameCount = 0;
  #intermediates = [];
  #hasDynamicShapes;
  #hasNonFiniteInputs;

  constructor({ Tensor }, model, seed) {
    this.#Tensor = Tensor;
    this.model = model;
    this.#state = Math.imul(seed + 1, 0x9e3779b1);
    this.#hasDynamicShapes = this.nextBoolean(0.3);
    this.#hasNonFiniteInputs = this.nextBoolean();
  }

  /** Returns a float from 0 to 1, from a Weyl sequence that is hashed with two xorshift-multiply rounds. */
  nextFloat() {
    this.#state = (this.#state + 0x9e3779b9) | 0;
    let hash = Math.imul(this.#state ^ (this.#state >>> 16), 0x85ebca6b);
    hash = Math.imul(hash ^ (hash >>> 13), 0xc2b2ae35);
    return ((hash ^ (hash >>> 16)) >>> 0) / 2 ** 32;
  }

  nextBoolean(probability = 0.5) {
    return this.nextFloat() < probability;
  }

  /** Returns an integer from `min` to `max`, inclusive. */
  nextInteger(min, max) {
    return min + Math.floor(this.nextFloat() * (max - min + 1));
  }

  pickOne(choices) {
    return choices[this.nextInteger(0, choices.length - 1)];
  }

  /** Returns a shape that broadcasts to `shape`: some sizes become 1, and some leading axes are dropped. */
  pickBroadcastShape(shape) {
    return shape.slice(this.nextInteger(0, shape.length)).map((size) => (this.nextBoolean(0.7) ? size : 1));
  }

  /** Returns floats from -1 to 1. */
  createFloats(shape) {
    return Float32Array.from({ length: countElements(shape) }, () => 2 * this.nextFloat() - 1);
  }

  /** Returns random quants that cover the range of `dtype`: int4, uint4, int8 or uint8. */
  createQuants(shape, dtype) {
    const levelCount = dtype.endsWith("4") ? 16 : 256;
    const min = dtype.startsWith("u") ? 0 : -levelCount / 2;
    return Array.from({ length: countElements(shape) }, () => min + this.nextInteger(0, levelCount - 1));
  }

  /** Adds a float32 input. In half of the graphs, up to two of its elements are NaN or infinite. */
  addFloatInput(shape) {
    const values = this.createFloats(shape);
    for (let count = this.#hasNonFiniteInputs ? this.nextInteger(0, 2) : 0; count > 0; count--) {
      values[this.nextInteger(0, values.length - 1)] = this.pickOne(NON_FINITE_VALUES);
    }
    return this.addInput(shape, values);
  }

  /** Adds an input. In some graphs, its first dimension is dynamic. */
  addInput(shape, values, dtype = "float32") {
    const name = this.#createName("input");
    const declaredShape = shape.map((size, axis) => (axis === 0 && this.#hasDynamicShapes ? `size_${size}` : size));
    this.model.addInput(name, { dtype, shape: declaredShape });
    this.inputs[name] = this.#Tensor.from(values, shape, { dtype });
    return name;
  }

  addConstant(shape, values = this.createFloats(shape), dtype = "float32") {
    const name = this.#createName("constant");
    this.model.addInitializer(name, this.#Tensor.from(values, shape, { dtype }));
    return name;
  }

  /** Adds a one-element float32 constant of rank 0 or 1. */
  addScalar(value) {
    return this.addConstant(this.pickOne([[], [], [1]]), [value]);
  }

  addIntegers(values) {
    return this.addConstant([values.length], values.map(BigInt), "int64");
  }

  /** Adds a node and returns the name of its output, which begins with `opType`. */
  addNode(opType, inputs, attributes = {}, domain = "") {
    const name = this.#createName(opType);
    this.model.addNode({ name, opType, inputs, outputs: [name], attributes, domain });
    this.#intermediates.push(name);
    return name;
  }

  /** Adds a commutative node with its two operands in a random order. */
  addCommutative(opType, lhs, rhs) {
    return this.addNode(opType, this.nextBoolean() ? [lhs, rhs] : [rhs, lhs]);
  }

  /** Multiplies `x` by `factor`, with either a Mul or a Div node. */
  addScale(x, factor) {
    if (this.nextBoolean()) return this.addCommutative("Mul", x, this.addScalar(factor));
    return this.addNode("Div", [x, this.addScalar(1 / factor)]);
  }

  /** Makes `result` an output. In some graphs an intermediate value is an output too, which gives it a second consumer. */
  addOutputs(result) {
    const extraOutputs = this.nextBoolean(0.3) ? [this.pickOne(this.#intermediates)] : [];
    for (const name of new Set([result, ...extraOutputs])) this.model.addOutput(name);
  }

  #createName(prefix) {
    return `${prefix}_${this.#nameCount++}`;
  }
}
