// operators.mjs: regenerates the tables in docs/operators.md from the operator definitions in src/onnx/ops/.
import { runProgram } from "./process.mjs";

process.env.WRITE_DOCS = "1";
runProgram("cargo", ["test", "--locked", "--lib", "--no-default-features", "--features=onnx", "ops::documentation"]);
