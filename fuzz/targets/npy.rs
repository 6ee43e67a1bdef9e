#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| tensorspan_fuzz::checkpoint::fuzz_npy(file));
