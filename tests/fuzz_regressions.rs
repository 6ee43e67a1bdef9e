//! Replays each input in `fuzz/regressions/TARGET/` through that target's harness.
#![cfg(all(feature = "checkpoint", feature = "video", feature = "onnx", feature = "cpu"))]

#[path = "../fuzz/harness/mod.rs"]
#[allow(dead_code, reason = "only the fuzzer mutates")]
mod harness;

use std::path::Path;

use harness::{checkpoint, image, onnx, video};

#[test]
fn regression_inputs_do_not_panic() {
    let mut replayed_count = 0;
    for directory in Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/regressions").read_dir().unwrap() {
        let directory = directory.unwrap();
        let target = match directory.file_name().to_str().unwrap() {
            "gguf" => checkpoint::fuzz_gguf,
            "safetensors" => checkpoint::fuzz_safetensors,
            "pickle" => checkpoint::fuzz_pickle,
            "zip" => checkpoint::fuzz_zip,
            "npy" => checkpoint::fuzz_npy,
            "image" => image::fuzz_decoder,
            "mp4" => video::fuzz_index,
            "matroska" => video::fuzz_padded_index,
            "onnx_document" => onnx::fuzz_document,
            "onnx_compile" => onnx::fuzz_compile,
            other => panic!("{other} is not a fuzz target"),
        };
        for input in directory.path().read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            println!("{}", input.display());
            target(&std::fs::read(input).unwrap());
            replayed_count += 1;
        }
    }
    assert!(replayed_count > 0);
}
