//! Selects the width of the GEMM's register tile for the processor.

use wide::f32x4;

use crate::tensor::simd::{F32x4Ext, OpaqueZero};

/// The number of panels in a register tile of four rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TileWidth {
    /// 8 accumulators and 6 operands, for processors with 16 vector registers.
    OnePanel,
    /// 16 accumulators and 8 operands, for processors with 32 vector registers, of which V8 allocates 28 on AArch64.
    /// Four FMA units with a latency of four cycles need that many accumulators.
    TwoPanels,
}

impl TileWidth {
    /// Wasm cannot query the architecture, so this tells it from two results that differ between processors.
    #[inline(always)]
    pub fn detect() -> TileWidth {
        let zero = OpaqueZero::new();
        TileWidth::from_probes((zero.splat(f32::INFINITY) * zero.splat(0.0)).first_lane(), || {
            (zero.splat(f32::MIN_POSITIVE) * f32x4::splat(0.5)).first_lane()
        })
    }

    /// `default_nan` is the result of an invalid operation, whose sign bit is set only on x86. `compute_subnormal`
    /// returns a subnormal vector product, which 32-bit ARM, with its 16 vector registers, flushes to zero.
    #[inline(always)]
    fn from_probes(default_nan: f32, compute_subnormal: impl FnOnce() -> f32) -> TileWidth {
        let has_16_registers = default_nan.is_sign_negative() || compute_subnormal().to_bits() == 0;
        if has_16_registers { TileWidth::OnePanel } else { TileWidth::TwoPanels }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn probe_results_identify_the_architecture() {
        let classify = |nan_bits: u32, subnormal: f32| TileWidth::from_probes(f32::from_bits(nan_bits), || subnormal);
        assert_eq!(classify(0xffc0_0000, 1e-40), TileWidth::OnePanel, "x86");
        assert_eq!(classify(0x7fc0_0000, 1e-40), TileWidth::TwoPanels, "AArch64");
        assert_eq!(classify(0x7fc0_0000, 0.0), TileWidth::OnePanel, "32-bit ARM");
    }

    #[test]
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    fn detection_agrees_with_the_compilation_target() {
        assert_eq!(TileWidth::detect() == TileWidth::TwoPanels, cfg!(target_arch = "aarch64"));
    }
}
