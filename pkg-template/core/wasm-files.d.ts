/** The build turns the import of a .wasm file into what the host can load. */
declare module "*.wasm" {
  const file: import("./wasm.js").WasmFile;
  export default file;
}

/** The build turns the import of a .txt file into its text. */
declare module "*.txt" {
  const text: string;
  export default text;
}
