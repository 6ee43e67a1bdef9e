import { RuntimeHost } from "../runtime/host.js";
import { type Runtime, runtimeModule } from "../runtime/module.js";
import { OperationRunner, type Placement } from "../runtime/operation-runner.js";
import type { WeightFiles } from "../runtime/weight-reader.js";
import type { ImportOptions, LanguageModelHandle, LanguageModelInfo, LoadOptions, ModelFile } from "../wasm/runtime.js";
import type { Tokenizer } from "./tokenizer.js";

/** Everything that a language model is loaded from, and loaded again from if its device is lost. */
export interface LoadContext extends Placement {
  readonly file: ModelFile;
  readonly files: WeightFiles;
  /** The serialized `TokenPieces`. */
  readonly pieces: Uint8Array;
  readonly options: LoadOptions;
  /** For an ONNX model, its graph. `file` then has only the metadata from the configuration files. */
  readonly onnx?: { readonly header: Uint8Array; readonly options: Partial<ImportOptions> };
}

/** A model of which everything but the weights has been read. */
export interface OpenedModel extends Pick<LoadContext, "file" | "files" | "onnx"> {
  readonly tokenizer: Tokenizer;
  /** Stores in the download cache the weights that are read only during generation, so that it works offline. */
  readonly prefetch?: () => Promise<void>;
}

/** The Rust runtime's `LanguageModel`. */
export class LoadedLanguageModel extends OperationRunner<LanguageModelHandle> {
  private constructor(runtime: Runtime, context: LoadContext) {
    const host = new RuntimeHost(runtime, context.files, undefined);
    super(host, context, (glue) => new glue.LanguageModelHandle(host));
  }

  static async load(context: LoadContext, signal?: AbortSignal): Promise<[LoadedLanguageModel, LanguageModelInfo]> {
    const model = new LoadedLanguageModel(await runtimeModule.load(), context);
    try {
      return [model, (await model.#runLoad(context, context.pieces, signal)) as LanguageModelInfo];
    } catch (error) {
      model.dispose();
      throw error;
    }
  }

  /** Runs the checks that precede the first read of a weight. Returns the context length of a generative model. */
  static async checkHeader(context: LoadContext, signal?: AbortSignal): Promise<number | undefined> {
    const model = new LoadedLanguageModel(await runtimeModule.load(), context);
    const contextLength = await model.#runLoad(context, undefined, signal).finally(() => model.dispose());
    return (contextLength as number | null) ?? undefined;
  }

  async #runLoad({ device, file, options, onnx }: LoadContext, pieces: Uint8Array | undefined, signal?: AbortSignal) {
    const backend = await this.createBackend(device);
    const start = () => this.handle.startLoad(file, pieces, options, backend, onnx?.header, onnx?.options);
    return (await this.runOperation(start, signal)).result;
  }
}
