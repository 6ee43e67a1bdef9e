//! `bindgen INPUT.wasm OUTPUT_DIRECTORY NAME`: wasm-bindgen's generator, locked by `Cargo.lock` to the crate's version.

mod relaxed;

use wasm_bindgen_cli_support::Bindgen;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [input, output_directory, name] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: bindgen INPUT.wasm OUTPUT_DIRECTORY NAME".into());
    };
    let mut output = Bindgen::new()
        .input_path(input)
        .out_name(name)
        .web(true)?
        .typescript(true)
        .omit_default_module_path(true)
        .remove_producers_section(true)
        .generate_output()?;
    // llguidance exports its C API, which would keep unused code from being removed.
    let exports = &mut output.wasm_mut().exports;
    let unused_ids: Vec<_> =
        exports.iter().filter(|export| export.name.starts_with("llg_")).map(|export| export.id()).collect();
    unused_ids.into_iter().for_each(|id| exports.delete(id));
    output.emit(output_directory)?;
    let path = format!("{output_directory}/{name}_bg.wasm");
    let mut wasm = std::fs::read(&path)?;
    relaxed::replace_implicit_instructions(&mut wasm)?;
    Ok(std::fs::write(path, wasm)?)
}
