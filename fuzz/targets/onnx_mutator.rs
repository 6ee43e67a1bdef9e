use libfuzzer_sys::{fuzz_crossover, fuzz_mutator, fuzzer_mutate};
use tensorspan_fuzz::onnx_mutator::{cross_over, mutate};

fuzz_mutator!(|file: &mut [u8], size: usize, max_size: usize, seed: u32| {
    mutate(&mut file[..max_size], size, seed).unwrap_or_else(|| fuzzer_mutate(file, size, max_size))
});

fuzz_crossover!(|first: &[u8], second: &[u8], output: &mut [u8], seed: u32| {
    cross_over(first, second, output, seed).unwrap_or(0)
});
