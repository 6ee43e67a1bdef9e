#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| tensorspan_fuzz::video::index_padded(file));
