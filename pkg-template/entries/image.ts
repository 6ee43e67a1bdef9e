export * from "../image/index.js";
export * from "./common.js";
