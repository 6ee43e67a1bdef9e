//! Counts the heap allocations of decode steps.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use tensorspan::runtime::{Host, Input, Location, RunOptions, block_on};
use tensorspan::tensor::DType;

use crate::support::{TestModel, create_options, load_model};

thread_local! {
    static ALLOCATION_COUNT: Cell<usize> = const { Cell::new(0) };
}

struct CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

// SAFETY: every call goes to `System` with its arguments unchanged. The provided `realloc` calls `alloc`.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATION_COUNT.set(ALLOCATION_COUNT.get() + 1);
        // SAFETY: the caller upholds the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller upholds the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn count_allocations<T>(action: impl FnOnce() -> T) -> usize {
    let count_before = ALLOCATION_COUNT.get();
    drop(action());
    ALLOCATION_COUNT.get() - count_before
}

#[test]
fn decode_step_allocates_only_the_tensor_that_it_returns() {
    for file in ["llama/model.onnx", "llama/model_q4.onnx"] {
        let TestModel { host, mut model, .. } = load_model(file, create_options(None));
        let tokens_index = model.find_input("input_ids", "int64").unwrap();
        let mut session = model.create_session().unwrap();
        let mut outputs = Vec::new();
        let mut run_step = |ids: &[i64]| {
            let shape = [1, ids.len()];
            let get_provided = |index| (index == tokens_index).then(|| Input::Bytes(&shape, bytemuck::cast_slice(ids)));
            let options = RunOptions { last_position_only: true, ..RunOptions::default() };
            block_on(model.run(&host, &get_provided, Some(&mut session), options, &mut outputs)).unwrap();
        };
        run_step(&[1, 2, 3, 4, 5]);
        run_step(&[6]);
        let output_count =
            count_allocations(|| host.create_tensor(DType::U8, &[1], Location::Host(&[0]), Default::default()));
        let counts: Vec<usize> =
            (0..200).map(|token| count_allocations(|| run_step(&[token])) - output_count).collect();
        assert_eq!(counts, [0; 200], "{file}");
    }
}
