//! The crate's SIMD layer: the vector types of `wide`, extended with the wasm instructions that `wide` does not expose.
//!
//! This is the only file that uses `std::arch`. Each extension is one wasm instruction, with a portable equivalent.
#![allow(unsafe_code)]
#![cfg_attr(
    not(all(feature = "cpu", feature = "image")),
    allow(dead_code, reason = "each area uses only some extensions")
)]

use bytemuck::{Pod, cast};
use wide::{f32x4, i8x16, i16x8, i32x4, u8x16, u16x8, u32x4, u64x2};

/// Whether this is a wasm build with relaxed SIMD.
pub const HAS_RELAXED_SIMD: bool = cfg!(all(target_arch = "wasm32", target_feature = "relaxed-simd"));

/// Like [`std::array::from_fn`], for hot code. The standard function calls `get_element` through a wrapper that has no
/// inlining hint, so the size-limited wasm builds leave one call for each element.
#[inline(always)]
pub fn create_array<T, const N: usize>(mut get_element: impl FnMut(usize) -> T) -> [T; N] {
    let mut elements = std::mem::MaybeUninit::<[T; N]>::uninit();
    let mut index = 0;
    while index < N {
        // SAFETY: `index` is inside the array.
        unsafe { elements.as_mut_ptr().cast::<T>().add(index).write(get_element(index)) };
        index += 1;
    }
    // SAFETY: the loop has written every element.
    unsafe { elements.assume_init() }
}

/// A zero that is known only at run time. Combining a value with it hides that value from LLVM and from the engine.
#[derive(Clone, Copy)]
pub struct OpaqueZero(u32);

impl OpaqueZero {
    #[inline(always)]
    pub fn new() -> OpaqueZero {
        // SAFETY: a reference is valid for reads.
        OpaqueZero(unsafe { std::ptr::read_volatile(&0) })
    }

    /// Broadcasts `value`. The result is loop-invariant, whereas V8 rematerializes a vector literal at each use.
    #[inline(always)]
    pub fn splat(self, value: f32) -> f32x4 {
        f32x4::splat(f32::from_bits(value.to_bits() ^ self.0))
    }

    /// Returns `pointer`. It is no induction variable for LLVM, so constant offsets from it fold into wasm loads.
    #[inline(always)]
    pub fn hide_pointer<T>(self, pointer: *const T) -> *const T {
        pointer.map_addr(|address| address ^ self.0 as usize)
    }
}

/// Evaluates to the wasm instruction if the target has `$feature`, and to `$portable` otherwise.
macro_rules! instruction_or {
    ($feature:literal, $instruction:ident($($operand:expr),+), $portable:expr) => {{
        #[cfg(all(target_arch = "wasm32", target_feature = $feature))]
        let result = cast(std::arch::wasm32::$instruction($(cast($operand)),+));
        #[cfg(not(all(target_arch = "wasm32", target_feature = $feature)))]
        let result = $portable;
        result
    }};
}

/// Extensions of [`f32x4`]. Use these minimums and maximums: `wide`'s `min` and `max` drop NaN, and its `fast_min` and
/// `fast_max` leave the result for NaN unspecified.
pub trait F32x4Ext: Sized {
    /// `self * factor + addend`. With relaxed SIMD it may round once instead of twice.
    fn madd(self, factor: Self, addend: Self) -> Self;
    /// The minimum, which is NaN if either operand is.
    fn minimum(self, other: Self) -> Self;
    /// The maximum, which is NaN if either operand is.
    fn maximum(self, other: Self) -> Self;
    /// `other < self ? other : self`. Cheaper than `minimum` on x86, but propagates only the NaN of `self`.
    fn pmin(self, other: Self) -> Self;
    /// `self < other ? other : self`. Cheaper than `maximum` on x86, but propagates only the NaN of `self`.
    fn pmax(self, other: Self) -> Self;
    /// Broadcasts a constant with one load. V8 rematerializes a vector literal at each use, in three instructions.
    fn load_constant(value: &'static f32) -> Self;
    /// Loads `values[..4]`.
    fn load(values: &[f32]) -> Self;
    /// Stores to `values[..4]`.
    fn store(self, values: &mut [f32]);
    /// # Safety
    /// Four floats at `source` must be readable.
    unsafe fn load_unchecked(source: *const f32) -> Self;
    /// Like [`Self::load_unchecked`], but LLVM cannot merge it with an earlier load, whose result would occupy a register.
    ///
    /// # Safety
    /// Four floats at `source` must be readable.
    unsafe fn load_volatile(source: *const f32) -> Self;
    /// # Safety
    /// Four floats at `target` must be writable.
    unsafe fn store_unchecked(self, target: *mut f32);
    /// Lane 0.
    fn first_lane(self) -> f32;
    /// The pairwise sum of the lanes.
    fn sum_lanes(self) -> f32;
}

impl F32x4Ext for f32x4 {
    #[inline(always)]
    fn madd(self, factor: Self, addend: Self) -> Self {
        instruction_or!("relaxed-simd", f32x4_relaxed_madd(self, factor, addend), self * factor + addend)
    }

    #[inline(always)]
    fn minimum(self, other: Self) -> Self {
        instruction_or!("simd128", f32x4_min(self, other), (self.is_nan() | self.simd_lt(other)).select(self, other))
    }

    #[inline(always)]
    fn maximum(self, other: Self) -> Self {
        instruction_or!("simd128", f32x4_max(self, other), (self.is_nan() | other.simd_lt(self)).select(self, other))
    }

    #[inline(always)]
    fn pmin(self, other: Self) -> Self {
        instruction_or!("simd128", f32x4_pmin(self, other), other.simd_lt(self).select(other, self))
    }

    #[inline(always)]
    fn pmax(self, other: Self) -> Self {
        instruction_or!("simd128", f32x4_pmax(self, other), self.simd_lt(other).select(other, self))
    }

    #[inline(always)]
    fn load_constant(value: &'static f32) -> Self {
        // SAFETY: a reference is valid for reads.
        f32x4::splat(unsafe { std::ptr::read_volatile(value) })
    }

    #[inline(always)]
    fn load(values: &[f32]) -> Self {
        // SAFETY: the slicing checks that four floats exist.
        unsafe { Self::load_unchecked(values[..4].as_ptr()) }
    }

    #[inline(always)]
    fn store(self, values: &mut [f32]) {
        // SAFETY: the slicing checks that four floats exist.
        unsafe { self.store_unchecked(values[..4].as_mut_ptr()) }
    }

    #[inline(always)]
    unsafe fn load_unchecked(source: *const f32) -> Self {
        // SAFETY: guaranteed by the caller.
        unsafe { source.cast::<f32x4>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn load_volatile(source: *const f32) -> Self {
        #[repr(C, packed(4))]
        struct Unaligned(f32x4);
        // SAFETY: guaranteed by the caller. `Unaligned` has the alignment of a float.
        unsafe { source.cast::<Unaligned>().read_volatile() }.0
    }

    #[inline(always)]
    unsafe fn store_unchecked(self, target: *mut f32) {
        // SAFETY: guaranteed by the caller.
        unsafe { target.cast::<f32x4>().write_unaligned(self) }
    }

    #[inline(always)]
    fn first_lane(self) -> f32 {
        self.to_array()[0]
    }

    #[inline(always)]
    fn sum_lanes(self) -> f32 {
        let [a, b, c, d] = self.to_array();
        (a + b) + (c + d)
    }
}

/// Dot products of the narrow integers that are packed in each 32-bit lane.
pub trait I32x4Ext: Sized {
    /// Treats each lane as two int16, and returns the sum of their products with those of `other`.
    fn dot_i16(self, other: Self) -> Self;
    /// Treats each lane as four int8, and adds their products with the bytes of `other` to `sums`.
    ///
    /// The CPU decides whether the bytes of `other` are signed; native builds treat them as signed, as ARM does.
    /// A wasm build without relaxed SIMD returns `sums` unchanged, so probe the result before relying on it.
    fn relaxed_dot_i8(self, other: Self, sums: Self) -> Self;
    /// Treats each 16-bit lane as two int8, and returns the sum of their products with the bytes of `other`. It is one
    /// instruction only if [`HAS_RELAXED_SIMD`].
    ///
    /// The CPU decides what a byte of `other` above 127 means. Native builds read it as uint8 and saturate the sum, as
    /// x86 does.
    fn relaxed_dot_i8_pairs(self, other: Self) -> Self;
    /// Adds the 16-bit lanes, and wraps on overflow.
    fn add_i16(self, other: Self) -> Self;
    /// Sign-extends the even bytes, and the odd bytes, to int16.
    fn deinterleave_i8(self) -> [Self; 2];
}

impl I32x4Ext for i32x4 {
    #[inline(always)]
    fn dot_i16(self, other: Self) -> Self {
        i16x8::dot(cast(self), cast(other))
    }

    #[inline(always)]
    fn relaxed_dot_i8(self, other: Self, sums: Self) -> Self {
        instruction_or!("relaxed-simd", i32x4_relaxed_dot_i8x16_i7x16_add(self, other, sums), {
            let [even, odd] = self.deinterleave_i8();
            let [other_even, other_odd] = other.deinterleave_i8();
            if cfg!(target_arch = "wasm32") { sums } else { sums + even.dot_i16(other_even) + odd.dot_i16(other_odd) }
        })
    }

    #[inline(always)]
    fn relaxed_dot_i8_pairs(self, other: Self) -> Self {
        instruction_or!("relaxed-simd", i16x8_relaxed_dot_i8x16_i7x16(self, other), {
            let [even, odd] = self.deinterleave_i8().map(cast::<_, i16x8>);
            let other: u16x8 = cast(other);
            let [other_even, other_odd] = [other & u16x8::splat(0xff), other >> 8].map(cast::<_, i16x8>);
            cast((even * other_even).saturating_add(odd * other_odd))
        })
    }

    #[inline(always)]
    fn add_i16(self, other: Self) -> Self {
        cast(cast::<_, i16x8>(self) + cast::<_, i16x8>(other))
    }

    #[inline(always)]
    fn deinterleave_i8(self) -> [Self; 2] {
        let pairs: i16x8 = cast(self);
        [cast((pairs << 8) >> 8), cast(pairs >> 8)]
    }
}

/// Arithmetic on 8-bit samples.
pub trait U8x16Ext: Sized {
    /// `(self + other + 1) / 2`.
    fn average_ceil(self, other: Self) -> Self;
    /// `(self + other) / 2`.
    fn average_floor(self, other: Self) -> Self;
    /// `self / 2`.
    fn halve(self) -> Self;
    /// `|self - other|`.
    fn abs_diff(self, other: Self) -> Self;
    /// `self + plus - minus`, clamped.
    fn add_difference(self, plus: Self, minus: Self) -> Self;
    /// The sum of the four bytes of each 32-bit lane.
    fn sum_quads(self) -> i32x4;
}

impl U8x16Ext for u8x16 {
    #[inline(always)]
    fn average_ceil(self, other: Self) -> Self {
        instruction_or!("simd128", u8x16_avgr(self, other), (self | other) - ((self ^ other) >> 1))
    }

    #[inline(always)]
    fn average_floor(self, other: Self) -> Self {
        !(!self).average_ceil(!other)
    }

    #[inline(always)]
    fn halve(self) -> Self {
        self - self.average_ceil(Self::ZERO)
    }

    #[inline(always)]
    fn abs_diff(self, other: Self) -> Self {
        self.saturating_sub(other) | other.saturating_sub(self)
    }

    #[inline(always)]
    fn add_difference(self, plus: Self, minus: Self) -> Self {
        self.saturating_add(plus.saturating_sub(minus)).saturating_sub(minus.saturating_sub(plus))
    }

    #[inline(always)]
    fn sum_quads(self) -> i32x4 {
        let pair_sums: i16x8 = instruction_or!("simd128", i16x8_extadd_pairwise_u8x16(self), {
            let pairs: u16x8 = cast(self);
            cast(((pairs << 8) >> 8) + (pairs >> 8))
        });
        instruction_or!("simd128", i32x4_extadd_pairwise_i16x8(pair_sums), pair_sums.dot(i16x8::splat(1)))
    }
}

/// Sign-extends 16 bytes to int16, in order.
#[inline(always)]
pub fn widen_to_i16(bytes: i8x16) -> [i16x8; 2] {
    [
        instruction_or!(
            "simd128",
            i16x8_extend_low_i8x16(bytes),
            interleave::<1, i16x8>(cast(bytes), cast(bytes))[0] >> 8
        ),
        instruction_or!(
            "simd128",
            i16x8_extend_high_i8x16(bytes),
            interleave::<1, i16x8>(cast(bytes), cast(bytes))[1] >> 8
        ),
    ]
}

/// Converts the lanes of `low` and then `high` to int16, with saturation.
#[inline(always)]
pub fn narrow_to_i16(low: i32x4, high: i32x4) -> i16x8 {
    instruction_or!("simd128", i16x8_narrow_i32x4(low, high), i16x8::from_i32x8_saturate(cast([low, high])))
}

/// Converts the lanes of `low` and then `high` to int8, with saturation, and returns their bytes. The unsigned conversion
/// is 4 instructions slower, because LLVM keeps a minimum and a maximum before it.
#[inline(always)]
pub fn narrow_to_i8(low: i16x8, high: i16x8) -> u8x16 {
    instruction_or!("simd128", i8x16_narrow_i16x8(low, high), cast(i8x16::from_i16x16_saturate(cast([low, high]))))
}

/// Sign-extends 16 bytes to int32, in order.
#[inline(always)]
pub fn sign_extend(bytes: i8x16) -> [i32x4; 4] {
    #[inline(always)]
    fn extend_half(half: i16x8) -> [i32x4; 2] {
        [
            instruction_or!(
                "simd128",
                i32x4_extend_low_i16x8(half),
                interleave::<2, i32x4>(cast(half), cast(half))[0] >> 16
            ),
            instruction_or!(
                "simd128",
                i32x4_extend_high_i16x8(half),
                interleave::<2, i32x4>(cast(half), cast(half))[1] >> 16
            ),
        ]
    }
    let [low, high] = widen_to_i16(bytes);
    let [first, second] = extend_half(low);
    let [third, fourth] = extend_half(high);
    [first, second, third, fourth]
}

/// Interleaves the `SIZE`-byte elements of `a` and `b`: their low halves, then their high halves. `V` has 16 bytes.
#[inline(always)]
pub fn interleave<const SIZE: usize, V: Pod>(a: V, b: V) -> [V; 2] {
    macro_rules! interleave_as {
        ($lanes:ty) => {{
            let a: $lanes = cast(a);
            let b: $lanes = cast(b);
            [cast(a.interleave_low(b)), cast(a.interleave_high(b))]
        }};
    }
    match SIZE {
        1 => interleave_as!(u8x16),
        2 => interleave_as!(u16x8),
        4 => interleave_as!(u32x4),
        _ => interleave_as!(u64x2),
    }
}

/// Interleaves the `SIZE`-byte elements of the first half of `vectors` with those of the second half.
///
/// This rotates the bits of each element's index left by one, so `k` rounds transpose a matrix of 2^`k` rows.
#[inline(always)]
pub fn interleave_halves<const SIZE: usize, const N: usize>(vectors: [u8x16; N]) -> [u8x16; N] {
    create_array(
        #[inline(always)]
        |index| interleave::<SIZE, _>(vectors[index / 2], vectors[index / 2 + N / 2])[index % 2],
    )
}
