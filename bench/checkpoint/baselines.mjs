// The baseline libraries, in one module that can be bundled for a page.
export { gguf } from "@huggingface/gguf";
export { parseSafetensorsMetadata } from "@huggingface/hub";
export { ggufMetadata } from "hyllama";
