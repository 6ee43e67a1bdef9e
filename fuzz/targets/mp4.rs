#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| tensorspan_fuzz::video::fuzz_index(file));
