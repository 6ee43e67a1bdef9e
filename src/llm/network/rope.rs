//! The angles of rotary position embeddings (RoPE), with linear, YaRN, LongRoPE and per-frequency scaling.

use std::f64::consts::{FRAC_PI_2, TAU};

use super::context::Network;
use crate::graph::{RopeLayout, Unary, Value};
use crate::tensor::DType;
use crate::{Result, bail, ensure};

const DEFAULT_BASE: f64 = 10_000.0;
const MAX_ROTARY_SIZE: usize = 4096;

/// How the frequencies change for a context that is longer than the one that the model was first trained on.
#[derive(Clone, Copy)]
struct Yarn {
    original_length: f64,
    /// Pairs that turn at least this often within `original_length` are not scaled.
    fast_turn_count: f64,
    /// Pairs that turn at most this often are scaled in full.
    slow_turn_count: f64,
}

/// The parameters of one set of rotations.
#[derive(Clone, Copy)]
pub struct RopeSpec<'g> {
    layout: RopeLayout,
    /// The number of elements of each head that are rotated.
    rotary_size: usize,
    base: f64,
    /// Divides the frequencies.
    scaling_factor: f64,
    yarn: Option<Yarn>,
    /// Multiplies the rotated elements.
    magnitude: f64,
    /// A vector that divides each pair's frequency.
    pair_factors: Option<Value<'g>>,
}

impl<'g> RopeSpec<'g> {
    fn new(layout: RopeLayout, rotary_size: usize, base: Option<f64>) -> Result<Self> {
        ensure!(
            (2..=MAX_ROTARY_SIZE).contains(&rotary_size) && rotary_size.is_multiple_of(2),
            CorruptFile,
            "expected an even RoPE dimension count from 2 to {MAX_ROTARY_SIZE}, got {rotary_size}"
        );
        let base = base.unwrap_or(DEFAULT_BASE);
        Ok(RopeSpec { layout, rotary_size, base, scaling_factor: 1.0, yarn: None, magnitude: 1.0, pair_factors: None })
    }

    /// Reads the parameters of the layers that attend to the whole context, whose heads have `head_size` elements.
    pub fn read(network: &Network<'g>, layout: RopeLayout, head_size: usize) -> Result<Self> {
        let config = network.config;
        let rotary_size = config.find_count("rope.dimension_count")?.unwrap_or(head_size);
        let mut spec = Self::new(layout, rotary_size, config.find_positive("rope.freq_base")?)?;
        let factor = config.find_positive("rope.scaling.factor")?.or(config.find_positive("rope.scale_linear")?);
        let original_length = match config.find_count("rope.scaling.original_context_length")? {
            Some(length @ 1..) => length,
            _ => config.get_count("context_length")?,
        };
        spec.scaling_factor = factor.unwrap_or(1.0);
        spec.magnitude = config.find_number("rope.scaling.attn_factor")?.unwrap_or(1.0);
        match config.find_text("rope.scaling.type").unwrap_or("linear") {
            "none" => spec.scaling_factor = 1.0,
            "linear" | "longrope" => {}
            "yarn" => {
                spec.magnitude *= 1.0 + 0.1 * spec.scaling_factor.max(1.0).ln();
                spec.yarn = Some(Yarn {
                    original_length: original_length as f64,
                    fast_turn_count: config.find_positive("rope.scaling.yarn_beta_fast")?.unwrap_or(32.0),
                    slow_turn_count: config.find_positive("rope.scaling.yarn_beta_slow")?.unwrap_or(1.0),
                });
            }
            other => bail!(Unsupported, "expected the RoPE scaling none, linear, yarn or longrope, got {other:?}"),
        }
        let find_factors = |name: &str| network.weights.find_vector(name, rotary_size / 2);
        spec.pair_factors = find_factors("rope_freqs.weight")?;
        if let Some(short_factors) = find_factors("rope_factors_short.weight")? {
            let long_factors = network.weights.get_tensor("rope_factors_long.weight", &[rotary_size / 2])?;
            // The long factors degrade short texts, so only a caller who asks for a long context gets them.
            let is_long = network.options.context_length.is_some_and(|length| length > original_length);
            network.max_context_length.set((!is_long).then_some(original_length));
            spec.pair_factors = Some(if is_long { long_factors } else { short_factors });
        }
        Ok(spec)
    }

    /// Reads the parameters of the sliding-window layers, which are never scaled.
    pub fn read_sliding(network: &Network<'g>, layout: RopeLayout, head_size: usize) -> Result<Self> {
        let config = network.config;
        let rotary_size = config.find_count("rope.dimension_count_swa")?.or(config.find_count("rope.dimension_count")?);
        Self::new(layout, rotary_size.unwrap_or(head_size), config.find_positive("rope.freq_base_swa")?)
    }

    /// Returns the angle per position of each pair, before `pair_factors`.
    fn compute_frequencies(&self) -> Vec<f64> {
        let rotary_size = self.rotary_size as f64;
        let ramp = self.yarn.map(|Yarn { original_length, fast_turn_count, slow_turn_count }| {
            let find_pair =
                |turn_count: f64| rotary_size / 2.0 * (original_length / (turn_count * TAU)).ln() / self.base.ln();
            (find_pair(fast_turn_count).floor().max(0.0), find_pair(slow_turn_count).ceil().min(rotary_size - 1.0))
        });
        let compute_frequency = |pair: usize| {
            let pair = pair as f64;
            let scaled_share =
                ramp.map_or(1.0, |(start, end)| ((pair - start) / (end - start).max(0.001)).clamp(0.0, 1.0));
            self.base.powf(-2.0 * pair / rotary_size) * (1.0 - scaled_share + scaled_share / self.scaling_factor)
        };
        (0..self.rotary_size / 2).map(compute_frequency).collect()
    }

    /// Returns the layout and the `rotations` operand for the tokens at `positions`.
    ///
    /// The angles are float64, which keeps them on the host. WGSL's `cos` is only accurate up to an angle of π.
    pub fn compute_rotations(&self, positions: Value<'g>) -> Result<(RopeLayout, Value<'g>)> {
        let graph = positions.builder();
        graph.set_origin("rope");
        let mut frequencies = graph.add_vector(DType::F64, &self.compute_frequencies())?;
        if let Some(factors) = self.pair_factors {
            frequencies = frequencies.div(factors.cast(DType::F64)?)?;
        }
        let pair_count = self.rotary_size / 2;
        let phases = graph.add_vector(DType::F64, &[vec![0.0; pair_count], vec![FRAC_PI_2; pair_count]].concat())?;
        let angles = positions.unsqueeze(1)?.cast(DType::F64)?.mul(graph.concat(&[frequencies, frequencies], 0)?)?;
        let rotations = angles.sub(phases)?.unary(Unary::Cos)?.mul(self.magnitude)?.cast(DType::F32)?;
        Ok((self.layout, rotations))
    }
}
