#![no_main]

mod onnx_mutator;

libfuzzer_sys::fuzz_target!(|file: &[u8]| tensorspan_fuzz::onnx::fuzz_compile(file));
