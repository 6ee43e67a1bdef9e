import { openGpuDevice } from "../runtime/gpu-context.js";
import { setGpuProvider } from "../tensor/gpu/device.js";

export type { OnnxAttribute, OnnxAttributeInput } from "../onnx/attributes.js";
export type { CustomCall, CustomOp, CustomOps } from "../onnx/custom.js";
export type { WgslKernel } from "../onnx/custom-wgsl.js";
export { FakeTensor } from "../onnx/fake-tensor.js";
export { ModelGraph } from "../onnx/graph.js";
export { type CreateOptions, type ExtractOptions, OnnxModel, type OnnxModelOptions } from "../onnx/model.js";
export type { OnnxNodeInfo, OnnxNodeSpec, OnnxValueType } from "../onnx/pending-edits.js";
export type { SaveOptions } from "../onnx/save.js";
export { ModelSession } from "../onnx/session.js";
export { type SizeLike, SymInt } from "../onnx/sym-int.js";
export type * from "../onnx/types.js";
export type { PlainValue } from "../onnx/values.js";
export * from "./common.js";

setGpuProvider(openGpuDevice);
