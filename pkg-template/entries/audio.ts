export * from "../audio/index.js";
export * from "./common.js";
