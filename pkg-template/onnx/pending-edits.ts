// The main graph as editable lists. An edit does not call wasm and visits only what it changes. All edits are applied
// to the model header together, when the header is next needed.
import { createArgumentError, describeType, TensorspanError } from "../core/error.js";
import { type DenseDType, isDense, isQuantized } from "../tensor/dtype.js";
import { Tensor } from "../tensor/tensor.js";
import type { AttributeValue, Edits, Listing, NodeInfo, TensorInfo, ValueInfo } from "../wasm/runtime.js";
import { copyAttributes, type OnnxAttribute, type OnnxAttributeInput, parseAttribute } from "./attributes.js";
import { createMemoryLocation, type InMemoryBytes } from "./files.js";

/** Tensor data up to this size is stored in the model header, where shape rules can read it. */
const MAX_INLINE_BYTES = 2048;

/** The type of an input or an output. A string in the shape names a dynamic size; `"?"` leaves it unnamed. */
export interface OnnxValueType {
  /** The element type. */
  dtype?: DenseDType;
  /** The size of each axis. */
  shape?: readonly (number | string)[];
}

/** A node to add. */
export interface OnnxNodeSpec {
  /** The operator, such as `"Relu"`. */
  opType: string;
  /** The names of the input tensors, which need not exist yet. An omitted optional input is `""`. */
  inputs?: readonly string[];
  /** The names of the output tensors. */
  outputs: readonly string[];
  /** Plain values, or each as `{ type, value }`. */
  attributes?: Readonly<Record<string, OnnxAttributeInput>>;
  /** The name that identifies the node in `node` and in error messages. */
  name?: string;
  /** Empty for the standard domain, which is the default. */
  domain?: string;
}

/** A node of a model's main graph. */
export interface OnnxNodeInfo extends Required<OnnxNodeSpec> {
  /** The names of the input tensors. An omitted optional input is `""`. */
  inputs: string[];
  /** The names of the output tensors. */
  outputs: string[];
  /** The attributes, each with its type. */
  attributes: Record<string, OnnxAttribute>;
}

/** A tensor's name. All references to the tensor share one object, so a rename is one assignment. */
interface TensorName {
  text: string;
  /** Set when another tensor is renamed to this name. References then resolve to that tensor. */
  successor?: TensorName;
  input?: Port;
  output?: Port;
  initializer?: Initializer;
  producer?: Node;
  isSparse?: boolean;
}

interface ListEntry {
  /** The entry's index in the model header's list, unless an edit added it. */
  readonly origin?: number;
  isChanged: boolean;
}

interface Port extends ListEntry {
  readonly tensorName: TensorName;
  type: Omit<ValueInfo, "name">;
}

interface Initializer extends ListEntry {
  readonly tensorName: TensorName;
  tensor: TensorInfo | null | undefined;
}

interface Node extends ListEntry {
  info: Omit<NodeInfo, "inputs" | "outputs">;
  inputs: TensorName[];
  outputs: TensorName[];
}

export type PortKind = "input" | "output";

function resolveName(tensorName: TensorName): string {
  let current = tensorName;
  while (current.successor) current = current.successor;
  return current.text;
}

const toValueInfo = ({ tensorName, type: { dtype, shape } }: Port): ValueInfo => ({
  name: resolveName(tensorName),
  dtype,
  shape: shape?.slice(),
});

export function checkString(description: string, text: unknown, allowEmpty = false): asserts text is string {
  if (typeof text !== "string") throw createArgumentError(`${description} must be a string, got ${String(text)}`);
  if (text === "" && !allowEmpty) throw createArgumentError(`${description} must not be empty`);
}

export function checkNames(description: string, names: unknown): asserts names is readonly string[] {
  if (!Array.isArray(names))
    throw createArgumentError(`${description} must be an array of names, got ${describeType(names)}`);
  for (const name of names) checkString(`each of ${description}`, name, true);
}

export function checkShape(description: string, shape: unknown): asserts shape is readonly (number | string)[] {
  const isSize = (size: unknown) =>
    typeof size === "string" ? size !== "" : typeof size === "number" && size >= 0 && (size | 0) === size;
  if (Array.isArray(shape) && [...shape].every(isSize)) return;
  throw createArgumentError(`${description} must be an array of sizes and dimension names, got [${String(shape)}]`);
}

const isDefined = (name: TensorName) => Boolean(name.input ?? name.initializer ?? name.producer ?? name.isSparse);

const createNotFoundError = (description: string, name: unknown) =>
  new TensorspanError("NotFound", `the model has no ${description} "${String(name)}"`);

function checkDenseDType(description: string, dtype: string): DenseDType {
  if (isDense(dtype)) return dtype;
  const advice = isQuantized(dtype) ? ". Use `dequantize()` first" : "";
  throw createArgumentError(`${description} has dtype ${String(dtype)}, which ONNX does not support${advice}`);
}

export class PendingEdits {
  readonly #tensorNames = new Map<string, TensorName>();
  readonly #originalNames: [string, TensorName][];
  readonly #subgraphNames: ReadonlySet<string>;
  readonly #ports = { input: new Set<Port>(), output: new Set<Port>() };
  readonly #initializers = new Set<Initializer>();
  readonly #nodes = new Set<Node>();
  readonly #nodesByName = new Map<string, Node>();
  readonly #addedData = new WeakMap<TensorInfo, [string, InMemoryBytes]>();

  constructor(listing: Listing) {
    for (const kind of ["input", "output"] as const) {
      for (const [index, { name, ...type }] of listing[`${kind}s`].entries()) this.#insertPort(kind, name, type, index);
    }
    for (const [index, [name, tensor]] of listing.initializers.entries()) this.#insertInitializer(name, tensor, index);
    for (const name of listing.sparseNames) this.#internName(name).isSparse = true;
    for (const [origin, node] of listing.nodes.entries())
      this.#linkNode({ ...this.#internNodeNames(node), origin, isChanged: false });
    this.#subgraphNames = new Set(listing.subgraphNames);
    this.#originalNames = [...this.#tensorNames];
  }

  /** Returns the outputs, or the inputs that have no initializer. */
  listPorts(kind: PortKind): ValueInfo[] {
    const listed = [...this.#ports[kind]].filter(({ tensorName }) => kind === "output" || !tensorName.initializer);
    return listed.map(toValueInfo);
  }

  /** Returns the initializers that are numeric tensors. */
  listInitializers(): [string, TensorInfo][] {
    const initializers = [...this.#initializers];
    return initializers.flatMap(({ tensorName, tensor }) => (tensor ? [[resolveName(tensorName), tensor]] : []));
  }

  listNodes(): OnnxNodeInfo[] {
    return [...this.#nodes].map((node) => this.#toNodeInfo(node));
  }

  getNode(key: string | OnnxNodeInfo): OnnxNodeInfo {
    return this.#toNodeInfo(this.#findNode(key));
  }

  addPort(kind: PortKind, name: string, type: OnnxValueType = {}): void {
    const checked = this.#parsePortType(kind, name, Object(type));
    if (kind === "input" && !checked.shape) throw createArgumentError(`input "${name}" needs a shape`);
    if (kind === "input") this.#checkNameUnused(name);
    else if (this.#tensorNames.get(name)?.output) throw createArgumentError(`"${name}" is already an output`);
    this.#insertPort(kind, name, checked);
  }

  replacePort(kind: PortKind, name: string, type: OnnxValueType): void {
    const port = this.#findEntry(kind, name);
    port.type = this.#parsePortType(kind, name, { ...port.type, ...type });
    port.isChanged = true;
  }

  removePort(kind: PortKind, name: string): void {
    this.#ports[kind].delete(this.#findEntry(kind, name));
    this.#internName(name)[kind] = undefined;
  }

  addInitializer(name: string, tensor: Tensor): void {
    this.#checkNameUnused(name);
    this.#insertInitializer(name, this.#copyTensor(`"${name}"`, tensor));
  }

  replaceInitializer(name: string, tensor: Tensor): void {
    const initializer = this.#findEntry("initializer", name);
    initializer.tensor = this.#copyTensor(`"${name}"`, tensor);
    initializer.isChanged = true;
    if (initializer.tensorName.input) this.replacePort("input", name, initializer.tensor);
  }

  removeInitializer(name: string): void {
    const initializer = this.#findEntry("initializer", name);
    this.#initializers.delete(initializer);
    initializer.tensorName.initializer = undefined;
    // Older files list every initializer among the inputs too.
    if (initializer.tensorName.input) this.removePort("input", name);
  }

  /** Returns the node's domain. */
  addNode(spec: OnnxNodeSpec): string {
    const node = this.#internNodeNames(this.#parseNode(spec));
    this.#linkNode({ ...node, isChanged: true });
    return node.info.domain;
  }

  /** Returns the node's domain. */
  replaceNode(key: string | OnnxNodeInfo, changes: Partial<OnnxNodeSpec>): string {
    const node = this.#findNode(key);
    const replacement = this.#parseNode({ ...this.#toNodeInfo(node), ...changes }, node);
    this.#unlinkNode(node);
    this.#linkNode(Object.assign(node, this.#internNodeNames(replacement), { isChanged: true }));
    return node.info.domain;
  }

  removeNode(key: string | OnnxNodeInfo): void {
    const node = this.#findNode(key);
    this.#unlinkNode(node);
    this.#nodes.delete(node);
  }

  rename(from: string, to: string): void {
    const tensorName = this.#tensorNames.get(from);
    if (!tensorName || !(isDefined(tensorName) || tensorName.output)) throw createNotFoundError("tensor", from);
    if (from === to) return;
    this.#checkNameUnused(to);
    const reference = this.#tensorNames.get(to);
    if (reference?.output && tensorName.output) throw createArgumentError(`"${from}" and "${to}" are both outputs`);
    if (reference) reference.successor = tensorName;
    tensorName.output ??= reference?.output;
    tensorName.text = to;
    this.#tensorNames.delete(from);
    this.#tensorNames.set(to, tensorName);
  }

  /** Returns the current lists, and the bytes of the large tensors that edits have added. */
  serialize(): { lists: Omit<Edits, "opsets" | "metadata">; addedData: Map<string, InMemoryBytes> } {
    const addedData = new Map<string, InMemoryBytes>();
    const collectData = (tensor: TensorInfo) => {
      const entry = this.#addedData.get(tensor);
      if (entry) addedData.set(...entry);
      return tensor;
    };
    const toEntries = <T extends ListEntry, V>(list: Set<T>, getValue: (item: T) => V) =>
      [...list].map((item) => ({ origin: item.origin, value: item.isChanged ? getValue(item) : undefined }));
    const toNodeInfo = ({ info, inputs, outputs }: Node) => {
      for (const [, attribute] of info.attributes) if (attribute.type === "tensor") collectData(attribute.value);
      return { ...info, inputs: inputs.map(resolveName), outputs: outputs.map(resolveName) };
    };
    const renames = this.#originalNames.map(([old, tensorName]): [string, string] => [old, resolveName(tensorName)]);
    const lists = {
      renames: renames.filter(([old, current]) => old !== current),
      inputs: toEntries(this.#ports.input, toValueInfo),
      outputs: toEntries(this.#ports.output, toValueInfo),
      initializers: toEntries(this.#initializers, ({ tensorName, tensor }): [string, TensorInfo] => [
        resolveName(tensorName),
        collectData(tensor as TensorInfo),
      ]),
      nodes: toEntries(this.#nodes, toNodeInfo),
    };
    return { lists, addedData };
  }

  /** Returns the bytes of `tensor` if it is a large tensor that an edit added. */
  getAddedBytes(tensor: TensorInfo): InMemoryBytes | undefined {
    return this.#addedData.get(tensor)?.[1];
  }

  #internName(text: string): TensorName {
    const tensorName = this.#tensorNames.get(text) ?? { text };
    this.#tensorNames.set(text, tensorName);
    return tensorName;
  }

  #internNodeNames({ inputs, outputs, ...info }: NodeInfo): Pick<Node, "info" | "inputs" | "outputs"> {
    const intern = (name: string) => this.#internName(name);
    return { info, inputs: inputs.map(intern), outputs: outputs.map(intern) };
  }

  #checkNameUnused(name: string): void {
    checkString("a tensor's name", name);
    const tensorName = this.#tensorNames.get(name);
    if (tensorName && isDefined(tensorName)) throw createArgumentError(`tensor "${name}" already exists`);
    if (this.#subgraphNames.has(name)) throw createArgumentError(`tensor "${name}" already exists in a subgraph`);
  }

  #findEntry<K extends PortKind | "initializer">(kind: K, name: string): NonNullable<TensorName[K]> {
    const entry = this.#tensorNames.get(name)?.[kind];
    if (!entry) throw createNotFoundError(kind, name);
    return entry;
  }

  #findNode(key: string | OnnxNodeInfo): Node {
    const findProducer = (name: string | undefined) => this.#tensorNames.get(name ?? "")?.producer;
    const isName = typeof key !== "object" || key === null;
    const node = isName
      ? (this.#nodesByName.get(key) ?? findProducer(key))
      : (findProducer(key.outputs?.find(Boolean)) ?? this.#nodesByName.get(key.name));
    if (!node) throw createNotFoundError("node or node output named", isName ? key : key.name || key.outputs);
    return node;
  }

  #parsePortType(kind: PortKind, name: string, { dtype, shape }: OnnxValueType): Port["type"] {
    checkString(`an ${kind}'s name`, name);
    if (shape !== undefined) checkShape(`the shape of ${kind} "${name}"`, shape);
    if (dtype === undefined && (kind === "input" || shape))
      throw createArgumentError(`${kind} "${name}" needs a dtype`);
    return { dtype: dtype && checkDenseDType(`${kind} "${name}"`, dtype), shape: shape?.slice() };
  }

  #insertPort(kind: PortKind, name: string, type: Port["type"], origin?: number): void {
    const port = { tensorName: this.#internName(name), type, origin, isChanged: origin === undefined };
    port.tensorName[kind] = port;
    this.#ports[kind].add(port);
  }

  #insertInitializer(name: string, tensor: TensorInfo | null | undefined, origin?: number): void {
    const initializer = { tensorName: this.#internName(name), tensor, origin, isChanged: origin === undefined };
    initializer.tensorName.initializer = initializer;
    this.#initializers.add(initializer);
  }

  #linkNode(node: Node): void {
    for (const tensorName of node.outputs) if (tensorName.text !== "") tensorName.producer = node;
    if (node.info.name !== "") this.#nodesByName.set(node.info.name, node);
    this.#nodes.add(node);
  }

  #unlinkNode(node: Node): void {
    for (const tensorName of node.outputs) tensorName.producer = undefined;
    if (this.#nodesByName.get(node.info.name) === node) this.#nodesByName.delete(node.info.name);
  }

  #toNodeInfo({ info, inputs, outputs }: Node): OnnxNodeInfo {
    const attributes = copyAttributes(info.attributes);
    return { ...info, inputs: inputs.map(resolveName), outputs: outputs.map(resolveName), attributes };
  }

  /** Validates a new node, or the replacement for `old`. */
  #parseNode(spec: OnnxNodeSpec, old?: Node): NodeInfo {
    const { opType, inputs = [], outputs, name = "", domain = "", attributes = {} } = Object(spec) as OnnxNodeSpec;
    checkString("a node's opType", opType);
    checkString("a node's name", name, true);
    checkString("a node's domain", domain, true);
    checkNames(`the inputs of ${opType}`, inputs);
    checkNames(`the outputs of ${opType}`, outputs);
    const results = outputs.filter(Boolean);
    if (results.length === 0) throw createArgumentError(`the ${opType} node needs an output`);
    if (new Set(results).size < results.length) throw createArgumentError(`the ${opType} node lists an output twice`);
    for (const result of results)
      if (!old || this.#tensorNames.get(result)?.producer !== old) this.#checkNameUnused(result);
    if (name !== old?.info.name && this.#nodesByName.has(name))
      throw createArgumentError(`node "${name}" already exists`);
    const parseEntry = ([key, input]: [string, OnnxAttributeInput]): [string, AttributeValue] => {
      const provided = parseAttribute(opType, key, input, (tensor) => this.#copyTensor(`attribute "${key}"`, tensor));
      const value = provided ?? old?.info.attributes.find(([attributeName]) => attributeName === key)?.[1];
      if (!value) throw createArgumentError(`attribute "${key}" of ${opType} has no value`);
      return [key, value];
    };
    const info = { name, opType, domain: domain === "ai.onnx" ? "" : domain };
    return {
      ...info,
      inputs: [...inputs],
      outputs: [...outputs],
      attributes: Object.entries(attributes ?? {}).map(parseEntry),
    };
  }

  /** Copies `tensor`, so that later changes to it do not affect the model. */
  #copyTensor(description: string, tensor: Tensor): TensorInfo {
    if (!(tensor instanceof Tensor))
      throw createArgumentError(`${description} must be a Tensor, got ${describeType(tensor)}. Use Tensor.from`);
    const type = { dtype: checkDenseDType(description, tensor.dtype), shape: [...tensor.shape] };
    checkShape(`the shape of ${description}`, type.shape);
    const hostBytes = tensor.peekBytes()?.slice();
    if (hostBytes && hostBytes.length <= MAX_INLINE_BYTES) return { ...type, data: { bytes: hostBytes } };
    const location = createMemoryLocation();
    const bytes = hostBytes ?? tensor.bytes();
    // A failure is reported when the bytes are read.
    if (bytes instanceof Promise) bytes.catch(() => {});
    const info = { ...type, data: { range: { location, offset: 0, length: tensor.byteLength } } };
    this.#addedData.set(info, [location, bytes]);
    return info;
  }
}
