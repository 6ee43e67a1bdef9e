//! Generates the Rust types of the ONNX schema, with no need for `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=src/onnx/onnx.proto");
    #[cfg(feature = "onnx")]
    prost_build::Config::new().compile_fds(protox::compile(["onnx.proto"], ["src/onnx"])?)?;
    Ok(())
}
