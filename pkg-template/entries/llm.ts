import { openGpuDevice } from "../runtime/gpu-context.js";
import { setGpuProvider } from "../tensor/gpu/device.js";

export type { ChatContentPart, ChatMessage, ChatTemplateOptions, Tool, ToolCall } from "../llm/chat.js";
export { loadLanguageModel, peekLanguageModel } from "../llm/load.js";
export { LanguageModel } from "../llm/model.js";
export type { LanguageModelLike } from "../llm/model-interface.js";
export { createOpenAiHandler, type OpenAiHandler, type OpenAiHandlerOptions } from "../llm/openai/handler.js";
export { type DecodeTextOptions, type EncodeTextOptions, Tokenizer } from "../llm/tokenizer.js";
export { loadTokenizer } from "../llm/tokenizer-load.js";
export type * from "../llm/types.js";
export * from "./common.js";

setGpuProvider(openGpuDevice);
