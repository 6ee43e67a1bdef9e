// Chooses the shape of each input of a run, from the model, the user's sizes and the user's files.
import type { OnnxModel } from "tensorspan";
import { groupBy } from "../../../../analysis/collections.js";
import type { Model } from "../../../../analysis/model.js";
import { type Dimension, listDimensions, resolveSizes } from "./dimensions.js";
import { createShapeCheck, listModelInputs, type ModelInput } from "./inputs.js";
import { type MediaSelection, measureAudioAxis, selectMediaLayout } from "./media-input.js";
import { type Preprocessing, readPreprocessing } from "./preprocessing.js";

/** Each alternative costs one shape inference of the graph. */
const MAX_ALTERNATIVE_COUNT = 24;

export interface InputRequest {
  /** The sizes that the user has set. */
  sizes: Map<string, number>;
  /** The files of each input, one for each batch item. The other inputs are generated. */
  files: Map<string, File[]>;
}

type Sizes = ReadonlyMap<string, number>;

export class InputPlanner {
  readonly inputs: ModelInput[];
  readonly preprocessing: Preprocessing;
  readonly #model: Model;
  readonly #dimensions: Map<string, Dimension>;
  readonly #acceptsShapes: ReturnType<typeof createShapeCheck>;
  readonly #defaults: Sizes;

  static async create(model: Model): Promise<InputPlanner> {
    const preprocessing = await readPreprocessing(model);
    return new InputPlanner({ ...model, config: preprocessing.config }, preprocessing);
  }

  private constructor(model: Model, preprocessing: Preprocessing) {
    this.inputs = listModelInputs(model.onnx as OnnxModel);
    this.preprocessing = preprocessing;
    this.#model = model;
    this.#dimensions = listDimensions(model, this.inputs, preprocessing);
    this.#acceptsShapes = createShapeCheck(model.onnx as OnnxModel);
    this.#defaults = this.#findDefaults();
  }

  /** Returns the size of each dimension, the shape of each input, and the layout of each input that has files. */
  async planInputs({ sizes: overrides, files }: InputRequest) {
    const media = new Map<string, MediaSelection>();
    let defaults = this.#defaults;
    for (const input of this.inputs) {
      const inputFiles = files.get(input.name);
      if (!inputFiles) continue;
      const selection = await selectMediaLayout(input, inputFiles);
      media.set(input.name, selection);
      // The files choose the batch size and the duration, unless the graph requires others.
      const fileSizes = [
        { axis: selection.layout.roles.indexOf("batch"), size: inputFiles.length },
        await measureAudioAxis(selection, this.preprocessing),
      ];
      for (const { axis, size } of fileSizes) {
        const name = input.shape?.[axis];
        if (typeof name !== "string" || defaults.get(name) === size) continue;
        const candidate = new Map(defaults).set(name, size);
        if (this.#accepts(candidate, overrides)) defaults = candidate;
      }
    }
    const { sizes, derivedNames } = resolveSizes(this.#model, this.#dimensions, defaults, overrides);
    const dimensions = Array.from(sizes, ([name, size]) => ({ name, size, isDerived: derivedNames.has(name) }));
    return { dimensions, sizes, shapes: this.#getShapes(sizes), media };
  }

  #getShapes(sizes: Sizes): Map<string, number[]> {
    const getSize = (size: number | string) => (typeof size === "number" ? size : (sizes.get(size) as number));
    return new Map(this.inputs.flatMap(({ name, shape }) => (shape ? [[name, shape.map(getSize)]] : [])));
  }

  #accepts(defaults: Sizes, overrides: Sizes = new Map()): boolean {
    const { sizes } = resolveSizes(this.#model, this.#dimensions, defaults, overrides);
    return this.#acceptsShapes(this.#getShapes(sizes));
  }

  /** Returns the first candidates, or else the first change of one group's candidates that the graph accepts. */
  #findDefaults(): Sizes {
    const selectCandidates = (entries: Iterable<[string, Dimension]>, index: number) =>
      Array.from(entries, ([name, { candidates }]) => [name, candidates[index] ?? 1] as const);
    const first = new Map(selectCandidates(this.#dimensions, 0));
    const alternatives = [...groupBy(this.#dimensions, ([, { group }]) => group).values()].flatMap((entries) =>
      (entries[0]?.[1].candidates ?? [])
        .slice(1)
        .map((_, index) => new Map([...first, ...selectCandidates(entries, index + 1)])),
    );
    if (alternatives.length === 0) return first;
    return [first, ...alternatives.slice(0, MAX_ALTERNATIVE_COUNT)].find((sizes) => this.#accepts(sizes)) ?? first;
  }
}

export type InputPlan = Awaited<ReturnType<InputPlanner["planInputs"]>>;
