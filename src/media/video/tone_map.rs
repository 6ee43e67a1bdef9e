//! Converts HLG and PQ frames to BT.709, with the Möbius tone curve of ffmpeg's `tonemap` filter.

use std::sync::OnceLock;

use super::display_tags::{DisplayTags, TRANSFER_HLG, TRANSFER_PQ};

/// The luminance of diffuse white in ITU-R BT.2408, in cd/m². Linear light is relative to it.
const REFERENCE_WHITE_NITS: f32 = 203.0;
/// The nominal peak of an HLG display, and the usual mastering peak of PQ. It becomes white.
const PEAK: f32 = 1000.0 / REFERENCE_WHITE_NITS;
/// Light below this level is unchanged.
const KNEE: f32 = 0.3;
const TABLE_LENGTH: usize = 4096;

const BT2020_LUMA: [f32; 3] = [0.2627, 0.6780, 0.0593];
const IDENTITY: [[f32; 3]; 3] = [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]];
const BT2020_TO_BT709: [[f32; 3]; 3] =
    [[1.660_491, -0.587_641, -0.072_85], [-0.124_55, 1.132_9, -0.008_349], [-0.018_151, -0.100_579, 1.118_73]];
const DISPLAY_P3_TO_BT709: [[f32; 3]; 3] =
    [[1.224_94, -0.224_94, 0.0], [-0.042_057, 1.042_057, 0.0], [-0.019_638, -0.078_636, 1.098_274]];

/// A function on 0 to 1, sampled at equal steps.
struct Table(Box<[f32; TABLE_LENGTH]>);

impl Table {
    fn new(function: fn(f32) -> f32) -> Self {
        Self(Box::new(std::array::from_fn(|index| function(index as f32 / (TABLE_LENGTH - 1) as f32))))
    }

    /// `x` is clamped to the domain.
    #[inline]
    fn evaluate(&self, x: f32) -> f32 {
        self.0[((x * (TABLE_LENGTH - 1) as f32 + 0.5) as usize).min(TABLE_LENGTH - 1)]
    }
}

/// The EOTF of SMPTE ST 2084.
fn decode_pq(signal: f32) -> f32 {
    let power = signal.powf(1.0 / 78.843_75);
    let linear = ((power - 0.835_937_5).max(0.0) / (18.851_562 - 18.6875 * power)).powf(1.0 / 0.159_301_76);
    linear * 10_000.0 / REFERENCE_WHITE_NITS
}

/// The inverse OETF of ITU-R BT.2100, which gives scene light from 0 to 1.
fn decode_hlg(signal: f32) -> f32 {
    if signal <= 0.5 {
        signal * signal / 3.0
    } else {
        (((signal - 0.559_910_7) / 0.178_832_77).exp() + 0.284_668_92) / 12.0
    }
}

/// The last two functions are steep near zero, so their tables take the square root of the argument.
struct Tables {
    pq: Table,
    hlg: Table,
    /// The gain of HLG's OOTF for a scene luminance, with a system gamma of 1.2.
    hlg_gain: Table,
    /// The inverse of BT.1886's gamma of 2.4, plus one half for rounding.
    output: Table,
}

pub struct ToneMapper {
    tables: &'static Tables,
    is_hlg: bool,
    gamut_matrix: [[f32; 3]; 3],
}

fn compute_dot(weights: [f32; 3], [red, green, blue]: [f32; 3]) -> f32 {
    weights[0] * red + weights[1] * green + weights[2] * blue
}

/// The Möbius transform that has a slope of 1 at `KNEE` and maps `PEAK` to 1.
fn compress_light(light: f32) -> f32 {
    const A: f32 = -KNEE * KNEE * (PEAK - 1.0) / (KNEE * KNEE - 2.0 * KNEE + PEAK);
    const B: f32 = (KNEE * KNEE - 2.0 * KNEE * PEAK + PEAK) / (PEAK - 1.0);
    (B + KNEE) * (B + KNEE) / (B - A) * (light + A) / (light + B)
}

impl ToneMapper {
    /// Returns `None` unless the transfer function is HLG or PQ. Other primaries than BT.709 and P3 count as BT.2020.
    pub fn new(tags: DisplayTags) -> Option<Self> {
        static TABLES: OnceLock<Tables> = OnceLock::new();
        let transfer = tags.transfer.filter(|&code| matches!(code, TRANSFER_PQ | TRANSFER_HLG))?;
        let tables = TABLES.get_or_init(|| Tables {
            pq: Table::new(decode_pq),
            hlg: Table::new(decode_hlg),
            hlg_gain: Table::new(|root| PEAK * root.powf(2.0 * 0.2)),
            output: Table::new(|root| 255.0 * root.powf(2.0 / 2.4) + 0.5),
        });
        let gamut_matrix = match tags.primaries {
            Some(1) => IDENTITY,
            Some(12) => DISPLAY_P3_TO_BT709,
            _ => BT2020_TO_BT709,
        };
        Some(Self { tables, is_hlg: transfer == TRANSFER_HLG, gamut_matrix })
    }

    /// `signal` is nonlinear RGB from 0 to 1.
    #[inline]
    pub fn map_pixel(&self, signal: [f32; 3]) -> [u8; 3] {
        let Tables { pq, hlg, hlg_gain, output } = self.tables;
        let input = if self.is_hlg { hlg } else { pq };
        let light = [input.evaluate(signal[0]), input.evaluate(signal[1]), input.evaluate(signal[2])];
        let mut gain = if self.is_hlg { hlg_gain.evaluate(compute_dot(BT2020_LUMA, light).sqrt()) } else { 1.0 };
        let [red, green, blue] = self.gamut_matrix;
        let light = [compute_dot(red, light), compute_dot(green, light), compute_dot(blue, light)];
        // One gain for all three channels preserves the hue.
        let brightest = gain * light[0].max(light[1]).max(light[2]);
        if brightest > KNEE {
            gain *= compress_light(brightest) / brightest;
        }
        let encode = |channel: f32| output.evaluate((channel * gain).max(0.0).sqrt()) as u8;
        [encode(light[0]), encode(light[1]), encode(light[2])]
    }
}
