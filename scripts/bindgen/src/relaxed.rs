//! Removes the relaxed SIMD instructions that the source did not request.
//!
//! With the feature enabled, LLVM lowers `pmin` and `pmax` to relaxed instructions, which do not propagate NaN on x86.

use std::error::Error;

use wasmparser::{Operator, Parser, Payload};

/// The second byte of every relaxed SIMD opcode, which is a two-byte LEB128 after [`VECTOR_PREFIX`].
const RELAXED_OPCODE_HIGH_BYTE: u8 = 0x02;
const VECTOR_PREFIX: u8 = 0xfd;

/// Replaces relaxed `min` and `max` in `wasm` by `pmin` and `pmax`. Any other unexpected relaxed instruction is an error.
pub fn replace_implicit_instructions(wasm: &mut [u8]) -> Result<(), Box<dyn Error>> {
    let mut patches = Vec::new();
    for payload in Parser::new(0).parse_all(wasm) {
        let Payload::CodeSectionEntry(body) = payload? else { continue };
        for entry in body.get_operators_reader()?.into_iter_with_offsets() {
            let (operator, offset) = entry?;
            let opcode = match operator {
                Operator::F32x4RelaxedMin => 0xea,
                Operator::F32x4RelaxedMax => 0xeb,
                Operator::F64x2RelaxedMin => 0xf6,
                Operator::F64x2RelaxedMax => 0xf7,
                Operator::F32x4RelaxedMadd
                | Operator::I16x8RelaxedDotI8x16I7x16S
                | Operator::I32x4RelaxedDotI8x16I7x16AddS => continue,
                other if matches!(wasm[offset..], [VECTOR_PREFIX, 0x80..=0xff, RELAXED_OPCODE_HIGH_BYTE, ..]) => {
                    return Err(format!("the compiler emitted {other:?}, whose result depends on the processor").into());
                }
                _ => continue,
            };
            patches.push((offset, [VECTOR_PREFIX, opcode, 0x01]));
        }
    }
    patches.into_iter().for_each(|(offset, bytes)| wasm[offset..][..bytes.len()].copy_from_slice(&bytes));
    Ok(())
}
