//! Controls the code that LLVM generates for the inner loops of kernels.
#![allow(unsafe_code)]

/// Repeats `$body` with `$index` bound to each listed constant. Unlike a loop, it does not depend on LLVM's heuristics.
macro_rules! unroll {
    ($index:ident in [$($value:literal),+] $body:block) => {
        $({
            let $index: usize = $value;
            $body
        })+
    };
}
pub(super) use unroll;

/// Returns `values` with an address that LLVM cannot analyze. Its loop strength reduction otherwise prevents constant
/// offsets from folding into wasm loads, which costs one addition for each load.
#[inline(always)]
pub fn hide_address<T>(values: &[T]) -> &[T] {
    let address = values.as_ptr();
    // SAFETY: the local variable is valid for reads, and the result has the address and the length of `values`.
    unsafe { std::slice::from_raw_parts(std::ptr::read_volatile(&address), values.len()) }
}
