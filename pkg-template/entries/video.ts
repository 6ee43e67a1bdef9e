export * from "../video/index.js";
export * from "./common.js";
