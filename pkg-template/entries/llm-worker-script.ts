// The script of the worker that `loadLanguageModelInWorker` starts.
import { serveLanguageModel } from "../llm/worker/server.js";
import { openGpuDevice } from "../runtime/gpu-context.js";
import { setGpuProvider } from "../tensor/gpu/device.js";

setGpuProvider(openGpuDevice);
serveLanguageModel(self);
