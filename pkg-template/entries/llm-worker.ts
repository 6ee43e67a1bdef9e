// The root entry point does not export this one, so that only a program that uses a worker bundles its script.
export { loadLanguageModelInWorker, type WorkerModelOptions } from "../llm/worker/client.js";
export * from "./common.js";
