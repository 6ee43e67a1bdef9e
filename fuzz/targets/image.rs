#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| tensorspan_fuzz::image::fuzz_decoder(file));
