import type { TensorsContainer } from "../checkpoint/container.js";
import { checkByteCount, checkOptions } from "../core/arguments.js";
import { createArgumentError, describeType } from "../core/error.js";
import { selectDevice } from "../runtime/device.js";
import { type Runtime, runtimeModule } from "../runtime/module.js";
import { resolveThreadCount } from "../runtime/threads.js";
import { mergeLimits } from "../source/limits.js";
import { type IoOptions, type Limits, openSource, type Source } from "../source/open.js";
import type { Target } from "../source/target.js";
import type { Tensor } from "../tensor/tensor.js";
import type { ModelInfo } from "../wasm/runtime.js";
import type { CustomOps } from "./custom.js";
import { ModelFiles } from "./files.js";
import { ModelGraph } from "./graph.js";
import { readHeader } from "./header.js";
import { createInitializerContainer } from "./initializers.js";
import { LoadedModel } from "./loaded-model.js";
import { createPlanOptions, getRequestedDevice, type PlanOptions } from "./options.js";
import {
  checkNames,
  checkString,
  type OnnxNodeInfo,
  type OnnxNodeSpec,
  type OnnxValueType,
  PendingEdits,
} from "./pending-edits.js";
import { encodeModel, type SaveOptions, saveModel } from "./save.js";
import type { CompileOptions, OnnxCacheEntry, OnnxValueInfo } from "./types.js";

/** Supported by all current runtimes, and the first opset with 4-bit weights. */
const DEFAULT_OPSET = 21;
/** `open` reads a larger local file by range instead of into memory. */
const MAX_IN_MEMORY_FILE_BYTES = 2 ** 31 - 1;
/** A larger file probably contains its weights, so its progress is reported before its external data is known. */
const MAX_GRAPH_ONLY_FILE_BYTES = 2 << 20;

const filterOnnxFiles = (names: string[]) => names.filter((name) => /\.onnx$/i.test(name));

/** Options that apply for the lifetime of a model. */
export type OnnxModelOptions = Pick<SaveOptions, "externalDataThreshold"> & Pick<IoOptions, "limits">;

/** The options of `OnnxModel.create`. */
export interface CreateOptions extends OnnxModelOptions {
  /** The version of the standard operators: 21 by default. */
  opset?: number;
  /** The graph's name. */
  name?: string;
}

/** The subgraph that `extract` returns. */
export interface ExtractOptions {
  /** The input tensors of the subgraph. The default is the model inputs that `outputs` depend on. */
  inputs?: readonly string[];
  /** The output tensors of the subgraph. */
  outputs: readonly string[];
  /** Custom operators, whose shape rules provide their output types. */
  customOps?: CustomOps;
}

/** An immutable state of a model. */
interface Snapshot {
  readonly header: Uint8Array;
  readonly files: ModelFiles;
  /** Whether it may differ from the file that was read, and so must be validated before it is written. */
  readonly isEdited: boolean;
}

/** An ONNX model as a document. It is stored in JavaScript memory, and needs no disposal. */
export class OnnxModel {
  readonly #externalDataThreshold: number | undefined;
  readonly #limits: Limits;
  /** The snapshot that `#info` describes and `#pendingEdits` starts from. */
  #base: Snapshot;
  #info: ModelInfo;
  #pendingEdits: PendingEdits | undefined;
  /** `#base` with all edits applied, or `undefined` if it has not been computed since the last edit. */
  #current: Snapshot | undefined;
  #initializers: TensorsContainer | undefined;
  readonly #opsets: Map<string, number>;
  readonly #metadata: Map<string, string>;

  private constructor(snapshot: Snapshot, { externalDataThreshold, limits }: OnnxModelOptions = {}) {
    checkByteCount("externalDataThreshold", externalDataThreshold);
    this.#externalDataThreshold = externalDataThreshold;
    this.#base = this.#current = snapshot;
    const defaultLimits = this.#call((glue) => glue.defaultLimits());
    this.#limits = mergeLimits(defaultLimits, limits);
    this.#info = this.#call((glue) => glue.getModelInfo(snapshot.header));
    this.#opsets = new Map(this.#info.opsets);
    this.#metadata = new Map(this.#info.metadata);
  }

  /** Reads the model file, in one request for a URL. External data is read when it is needed. */
  static open(source: Source, options?: IoOptions & OnnxModelOptions): Promise<OnnxModel> {
    return OnnxModel.#read(source, options, true);
  }

  /** Reads only the graph, with range requests that skip the weights. Weights are read when they are needed. */
  static peek(source: Source, options?: IoOptions & OnnxModelOptions): Promise<OnnxModel> {
    return OnnxModel.#read(source, options, false);
  }

  /** Creates an empty model. */
  static async create(options: CreateOptions = {}): Promise<OnnxModel> {
    const { opset = DEFAULT_OPSET, name = "main" } = checkOptions(options);
    checkString("the graph's name", name);
    checkOpsetVersion(opset);
    const header = (await runtimeModule.load()).call((glue) => glue.createModel(name, opset));
    return new OnnxModel({ header, files: ModelFiles.empty("the model"), isEdited: true }, options);
  }

  /** Creates a model that is equivalent to `graph`, with its inputs and outputs as compiled. */
  static async fromGraph(graph: ModelGraph, options: OnnxModelOptions = {}): Promise<OnnxModel> {
    checkOptions(options);
    if (!(graph instanceof ModelGraph))
      throw createArgumentError(`\`graph\` must be a ModelGraph, as \`compile\` returns, got ${describeType(graph)}`);
    const { header, files, options: compiled } = graph.context;
    const runtime = await runtimeModule.load();
    const exported = runtime.call((glue) => glue.exportModel(header, compiled, graph.outputs), files.name);
    return new OnnxModel({ header: exported, files, isEdited: false }, { limits: compiled.limits, ...options });
  }

  static async #read(
    source: Source,
    options: (IoOptions & OnnxModelOptions) | undefined,
    readEntireFile: boolean,
  ): Promise<OnnxModel> {
    const reader = await openSource(source, options, runtimeModule, filterOnnxFiles);
    const readModel = async () => {
      const contents =
        readEntireFile && (reader.size ?? 0) <= MAX_IN_MEMORY_FILE_BYTES ? await reader.readAll() : undefined;
      const header = await readHeader(await runtimeModule.load(), reader, contents);
      return new OnnxModel({ header, files: ModelFiles.fromReader(reader, contents), isEdited: false }, options);
    };
    return reader.withholdProgress(readModel, readEntireFile ? MAX_GRAPH_ONLY_FILE_BYTES : Infinity);
  }

  /** The required inputs, as declared. */
  get inputs(): readonly OnnxValueInfo[] {
    return this.#pendingEdits?.listPorts("input") ?? this.#info.inputs;
  }

  /** The outputs, as declared. */
  get outputs(): readonly OnnxValueInfo[] {
    return this.#pendingEdits?.listPorts("output") ?? this.#info.outputs;
  }

  /** The main graph's numeric initializers, read on demand. Later edits do not affect a returned container. */
  get initializers(): TensorsContainer {
    this.#initializers ??= createInitializerContainer(this.#getPendingEdits(), this.#base.files);
    return this.#initializers;
  }

  /** The version of each operator domain. The standard domain is `""`. */
  get opsets(): ReadonlyMap<string, number> {
    return new Map(this.#opsets);
  }

  /** The model's metadata properties. */
  get metadata(): ReadonlyMap<string, string> {
    return new Map(this.#metadata);
  }

  /** Returns the inputs that carry a decoder's state from one step to the next, which a session supplies. */
  cacheEntries(): OnnxCacheEntry[] {
    const { header } = this.#getSnapshot();
    return this.#call((glue) => glue.getModelInfo(header)).cache;
  }

  /** Returns the main graph's nodes: those of the file in their order, then those that were added. */
  nodes(): OnnxNodeInfo[] {
    return this.#getPendingEdits().listNodes();
  }

  /** Returns the node called `name`, or else the node that produces the tensor `name`. */
  node(name: string): OnnxNodeInfo {
    return this.#getPendingEdits().getNode(name);
  }

  /** Appends an input. */
  addInput(name: string, type: OnnxValueType): this {
    return this.#edit((edits) => edits.addPort("input", name, type));
  }

  /** Changes an input's dtype, its shape or both. */
  replaceInput(name: string, type: OnnxValueType): this {
    return this.#edit((edits) => edits.replacePort("input", name, type));
  }

  /** Removes an input. Its consumers need another tensor of that name. */
  removeInput(name: string): this {
    return this.#edit((edits) => edits.removePort("input", name));
  }

  /** Makes a tensor an output. An omitted `type` is inferred when the model is saved. */
  addOutput(name: string, type?: OnnxValueType): this {
    return this.#edit((edits) => edits.addPort("output", name, type));
  }

  /** Changes an output's dtype, its shape or both. */
  replaceOutput(name: string, type: OnnxValueType): this {
    return this.#edit((edits) => edits.replacePort("output", name, type));
  }

  /** Removes a tensor from the outputs. The node that produces it stays. */
  removeOutput(name: string): this {
    return this.#edit((edits) => edits.removePort("output", name));
  }

  /** Adds a copy of `tensor`. */
  addInitializer(name: string, tensor: Tensor): this {
    return this.#editInitializers((edits) => edits.addInitializer(name, tensor));
  }

  /** Replaces an initializer with a copy of `tensor`. */
  replaceInitializer(name: string, tensor: Tensor): this {
    return this.#editInitializers((edits) => edits.replaceInitializer(name, tensor));
  }

  /** Removes an initializer. Its consumers need another tensor of that name. */
  removeInitializer(name: string): this {
    return this.#editInitializers((edits) => edits.removeInitializer(name));
  }

  /** Adds a node, in any order. A domain that the model lacks is imported at version 1. */
  addNode(node: OnnxNodeSpec): this {
    return this.#edit((edits) => this.#importDomain(edits.addNode(node)));
  }

  /** Applies `changes` to `node`, which is a name that the method `node` accepts or an element of `nodes()`. */
  replaceNode(node: string | OnnxNodeInfo, changes: Partial<OnnxNodeSpec>): this {
    return this.#edit((edits) => this.#importDomain(edits.replaceNode(node, changes)));
  }

  /** Removes a node. The consumers of its outputs need other tensors of those names before the model is used. */
  removeNode(node: string | OnnxNodeInfo): this {
    return this.#edit((edits) => edits.removeNode(node));
  }

  /** Renames a tensor everywhere, including subgraphs. Consumers of an undefined tensor `to` then read this tensor. */
  rename(from: string, to: string): this {
    return this.#editInitializers((edits) => edits.rename(from, to));
  }

  /**
   * Sets the version of a domain. Nodes of the standard domain are converted so that they compute the same results; if
   * one cannot be, this throws `Unsupported` and changes nothing.
   */
  setOpset(domain: string, version: number): this {
    checkString("a domain", domain, true);
    checkOpsetVersion(version);
    if (domain !== "" && domain !== "ai.onnx") return this.#edit(() => this.#opsets.set(domain, version));
    if (this.#opsets.get("") === version) return this;
    const current = this.#getSnapshot();
    const header = this.#call((glue) => glue.convertOpset(current.header, version, this.#createImportOptions()));
    this.#replaceBase({ ...current, header, isEdited: true });
    this.#opsets.set("", version);
    return this;
  }

  /** Sets a key of the metadata, or with `undefined` removes it. */
  setMetadata(key: string, value: string | undefined): this {
    checkString("a metadata key", key);
    if (value !== undefined) checkString("a metadata value", value, true);
    return this.#edit(() => (value === undefined ? this.#metadata.delete(key) : this.#metadata.set(key, value)));
  }

  /** Returns a new model with only the nodes that compute `outputs` from `inputs`. The models share their weights. */
  extract(options: ExtractOptions): OnnxModel {
    const { inputs, outputs, customOps } = checkOptions(options);
    if (inputs !== undefined) checkNames("the inputs to extract", inputs);
    checkNames("the outputs to extract", outputs);
    const snapshot = this.#getSnapshot();
    const importOptions = this.#createImportOptions(customOps);
    const header = this.#call((glue) =>
      glue.extractModel(snapshot.header, inputs?.slice(), [...outputs], importOptions),
    );
    const modelOptions = { externalDataThreshold: this.#externalDataThreshold, limits: this.#limits };
    return new OnnxModel({ ...snapshot, header, isEdited: true }, modelOptions);
  }

  /** Returns the type of each tensor that can be inferred, and records the types in the model. It reads no weights. */
  inferShapes(options: { customOps?: CustomOps } = {}): Map<string, OnnxValueInfo> {
    const { customOps } = checkOptions(options);
    const snapshot = this.#getSnapshot();
    const importOptions = this.#createImportOptions(customOps);
    const [header, values] = this.#call((glue) => glue.inferShapes(snapshot.header, importOptions));
    this.#replaceBase({ ...snapshot, header });
    return new Map(values.map((value) => [value.name, value]));
  }

  /** Throws one error that lists the problems in the model's structure, nodes and types. It reads no weights. */
  validate(options: { customOps?: CustomOps } = {}): void {
    const importOptions = this.#createImportOptions(checkOptions(options).customOps);
    const { header } = this.#getSnapshot();
    this.#call((glue) => glue.validateModel(header, importOptions));
  }

  /** Encodes the model as one file with inline weights. */
  async encode(options: { signal?: AbortSignal } = {}): Promise<Uint8Array> {
    const { signal } = checkOptions(options);
    const { header, files } = this.#getValidatedSnapshot();
    return encodeModel(header, files, signal);
  }

  /** Writes the model as it is now, with external data if it is large. The target may be the file that was opened. */
  async save(target: Target, options: SaveOptions = {}): Promise<void> {
    checkByteCount("externalDataThreshold", checkOptions(options).externalDataThreshold);
    const { header, files } = this.#getValidatedSnapshot();
    const externalDataThreshold = options.externalData ? undefined : this.#externalDataThreshold;
    await saveModel(header, files, target, { externalDataThreshold, ...options });
  }

  /** Compiles the model in its current state and loads its weights. One error lists all unsupported operators. */
  async compile(options: CompileOptions = {}): Promise<ModelGraph> {
    checkOptions(options).signal?.throwIfAborted();
    const { header, files } = this.#getSnapshot();
    const threads = resolveThreadCount(options.threads);
    const { device, fallbackReason } = await selectDevice(getRequestedDevice(options));
    const planOptions = createPlanOptions(options, device, this.#limits);
    const context = { header, files, options: planOptions, device, threadCount: threads };
    return new ModelGraph(context, ...(await LoadedModel.load(context, options.signal ?? undefined)), fallbackReason);
  }

  #call<T>(action: (glue: Runtime["glue"]) => T): T {
    return runtimeModule.loaded().call(action, this.#base.files.name);
  }

  #createImportOptions(customOps?: CustomOps): PlanOptions {
    return createPlanOptions({ customOps }, "cpu", this.#limits);
  }

  #getPendingEdits(): PendingEdits {
    this.#pendingEdits ??= new PendingEdits(this.#call((glue) => glue.listModel(this.#base.header)));
    return this.#pendingEdits;
  }

  #edit(change: (edits: PendingEdits) => unknown): this {
    change(this.#getPendingEdits());
    this.#current = undefined;
    return this;
  }

  /** Continues from `snapshot`, which must include every pending edit. */
  #replaceBase(snapshot: Snapshot): void {
    this.#info = this.#call((glue) => glue.getModelInfo(snapshot.header));
    this.#base = this.#current = snapshot;
    this.#pendingEdits = undefined;
  }

  #editInitializers(change: (edits: PendingEdits) => void): this {
    this.#edit(change).#initializers = undefined;
    return this;
  }

  #importDomain(domain: string): void {
    if (!this.#opsets.has(domain)) this.#opsets.set(domain, domain === "" ? DEFAULT_OPSET : 1);
  }

  #getSnapshot(): Snapshot {
    if (this.#current) return this.#current;
    const { lists, addedData } = this.#getPendingEdits().serialize();
    const edits = { ...lists, opsets: [...this.#opsets], metadata: [...this.#metadata] };
    const header = this.#call((glue) => glue.editModel(this.#base.header, edits));
    this.#current = { header, files: this.#base.files.withData(addedData), isEdited: true };
    return this.#current;
  }

  #getValidatedSnapshot(): Snapshot {
    const snapshot = this.#getSnapshot();
    if (!snapshot.isEdited) return snapshot;
    return {
      ...snapshot,
      header: this.#call((glue) => glue.finishModel(snapshot.header, this.#createImportOptions())),
    };
  }
}

function checkOpsetVersion(version: number): void {
  if (!(typeof version === "number" && version > 0 && (version | 0) === version))
    throw createArgumentError(`an opset must be a positive integer, got ${String(version)}`);
}
