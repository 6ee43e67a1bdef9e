// Keeps `convert` from replacing an input file with an output that holds less.
import fs from "node:fs";
import path from "node:path";
import { TensorspanError } from "tensorspan";
import { readSpans } from "../analysis/chunks.js";
import { countElements } from "../analysis/collections.js";
import { type Conversion, describeDataLoss } from "../analysis/convert.js";
import { hasStatus } from "../analysis/errors.js";
import type { Job } from "../analysis/job.js";
import type { Model } from "../analysis/model.js";

const MULTI_FILE_NAME = /-\d+-of-0*([2-9]|[1-9]\d+)\.\w+$/;

/** Returns an ID that all paths and links to one file share, or `undefined` if `filePath` does not exist. */
function getFileId(filePath: string): string | undefined {
  const stats = fs.existsSync(filePath) ? fs.statSync(filePath, { bigint: true }) : undefined;
  return stats && `${stats.dev}:${stats.ino}`;
}

/** Reads the first elements of every tensor. ONNX opens an external data file only when one of its tensors is read. */
async function openExternalDataFiles(model: Model, job: Job): Promise<void> {
  for (const { name, shape } of model.tensors) {
    const spans = [{ start: 0, count: Math.min(8, countElements(shape)) }];
    try {
      for await (const chunk of readSpans(model, name, spans, job)) chunk.dispose();
    } catch (error) {
      if (!hasStatus(error, "NotFound")) throw error;
    }
  }
}

export class OutputGuard {
  readonly #outputPath: string;
  readonly #outputId: string | undefined;
  readonly #inputFiles = new Set<string>();

  constructor(outputPath: string) {
    this.#outputPath = outputPath;
    this.#outputId = getFileId(outputPath);
  }

  readonly recordRead = (fileName: string): void => {
    this.#inputFiles.add(fileName);
  };

  /** Throws `OutputIsInput` if writing `conversion` would destroy data. `recordRead` must have seen `model` open. */
  async check(model: Model, conversion: Conversion, job: Job): Promise<void> {
    if (this.#outputId === undefined) return;
    const isRemote = [...this.#inputFiles].some((name) => getFileId(name) === undefined);
    if (model.onnx && !isRemote) await openExternalDataFiles(model, job);
    const inputIds = new Set(Array.from(this.#inputFiles, getFileId));
    const isInput = inputIds.has(this.#outputId);
    const isNamedAsPart = [this.#outputPath, fs.realpathSync(this.#outputPath)].some((filePath) =>
      MULTI_FILE_NAME.test(path.basename(filePath)),
    );
    if (isNamedAsPart || (isInput && inputIds.size > 1)) this.#reject("is one part of a split model");
    const dataLoss = isInput ? describeDataLoss(model, conversion) : undefined;
    if (dataLoss) this.#reject(`is the input file, and the conversion ${dataLoss}`);
  }

  #reject(reason: string): never {
    throw new TensorspanError("OutputIsInput", `the output ${this.#outputPath} ${reason}. Write to a new file`);
  }
}
