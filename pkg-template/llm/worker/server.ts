// The part of `tensorspan/llm/worker` that runs in the worker.
import type { Source } from "../../source/types.js";
import type { Tensor } from "../../tensor/tensor.js";
import { loadLanguageModel } from "../load.js";
import type { LanguageModel } from "../model.js";
import {
  type CallName,
  type ModelProperties,
  type RequestMessage,
  type ResponseMessage,
  type SerializedTensor,
  serializeError,
} from "./protocol.js";

/** The members of a dedicated worker's global scope that are used here. */
interface WorkerScope {
  addEventListener(type: "message", listener: (event: MessageEvent<RequestMessage>) => void): void;
  postMessage(message: ResponseMessage, options?: StructuredSerializeOptions): void;
}

const serializeTensor = ({ data, shape }: Tensor): SerializedTensor => ({ data: data as Float32Array, shape });

/** Answers the messages of one client. */
export function serveLanguageModel(scope: WorkerScope): void {
  const controllers = new Map<number, AbortController>();
  let model: LanguageModel;

  async function runCall(
    name: CallName,
    [input, documents]: unknown[],
    options: object,
    emit: (item: unknown) => void,
  ) {
    switch (name) {
      case "load": {
        model = await loadLanguageModel(input as Source, { ...options, onProgress: emit });
        const { architecture, task, embeddingSize, contextLength, device, fallbackReason } = model;
        return { architecture, task, embeddingSize, contextLength, device, fallbackReason } satisfies ModelProperties;
      }
      case "generate":
        return model.generate(options);
      case "generateStream":
        for await (const chunk of model.generateStream(options)) emit(chunk);
        return undefined;
      case "computeLogits":
        return serializeTensor(await model.computeLogits(input as Uint32Array, options));
      case "embed":
        return serializeTensor(await model.embed(input as string[], options));
      case "rerank":
        return model.rerank(input as string, documents as string[], options);
    }
  }

  scope.addEventListener("message", async ({ data: request }) => {
    const { id } = request;
    if (request.name === "abort") return controllers.get(id)?.abort();
    const controller = new AbortController();
    controllers.set(id, controller);
    try {
      const options = { ...(request.args.at(-1) as object), signal: controller.signal };
      const result = await runCall(request.name, request.args, options, (item) => scope.postMessage({ id, item }));
      scope.postMessage({ id, result }, { transfer: result && "data" in result ? [result.data.buffer] : [] });
    } catch (error) {
      scope.postMessage({ id, error: serializeError(error) });
    } finally {
      controllers.delete(id);
    }
  });
}
