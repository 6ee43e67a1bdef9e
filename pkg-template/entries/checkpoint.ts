export { type AdaptCompose, type AdaptRename, adapt, type TensorsAdapter } from "../checkpoint/adapt.js";
export type {
  Checkpoint,
  CheckpointFormat,
  CheckpointJson,
  CheckpointSummary,
  Totals,
} from "../checkpoint/checkpoint.js";
export { Metadata } from "../checkpoint/metadata.js";
export * from "../checkpoint/open.js";
export * from "../checkpoint/plan.js";
export * from "../checkpoint/write.js";
export * from "./common.js";
