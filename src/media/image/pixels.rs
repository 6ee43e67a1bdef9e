//! The memory layout of pixels, and conversions between channel counts and sample types.

use crate::source::Limits;
use crate::{Result, ensure, error};

/// The maximum width or height, which bounds the tables and row buffers whose size depends on one side only.
pub(super) const MAX_SIDE: usize = 1 << 20;

/// A callback that receives one or more complete rows.
pub(super) type RowSink<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

/// The type of one channel of one pixel. Multi-byte samples are little-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "lowercase")]
pub enum Sample {
    /// From 0 to 255.
    Uint8,
    /// From 0 to 65,535.
    Uint16,
    /// 1 is white. HDR images have larger values.
    Float32,
}

impl Sample {
    /// The size of one sample in bytes.
    pub fn byte_size(self) -> usize {
        match self {
            Self::Uint8 => 1,
            Self::Uint16 => 2,
            Self::Float32 => 4,
        }
    }

    /// The value of white, and of opaque alpha.
    pub(super) fn white_level(self) -> f32 {
        match self {
            Self::Uint8 => 255.0,
            Self::Uint16 => 65535.0,
            Self::Float32 => 1.0,
        }
    }

    #[inline(always)]
    pub(super) fn load(self, samples: &[u8], index: usize) -> f32 {
        match self {
            Self::Uint8 => samples[index].into(),
            Self::Uint16 => u16::from_le_bytes(samples.as_chunks().0[index]).into(),
            Self::Float32 => f32::from_le_bytes(samples.as_chunks().0[index]),
        }
    }

    /// For integer types, `value` is rounded and clamped.
    #[inline(always)]
    pub(super) fn store(self, samples: &mut [u8], index: usize, value: f64) {
        match self {
            Self::Uint8 => samples[index] = (value + 0.5) as u8,
            Self::Uint16 => samples.as_chunks_mut().0[index] = ((value + 0.5) as u16).to_le_bytes(),
            Self::Float32 => samples.as_chunks_mut().0[index] = (value as f32).to_le_bytes(),
        }
    }
}

/// The shape and sample type of a contiguous HWC image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
pub struct Raster {
    /// The number of rows.
    pub height: usize,
    /// The number of columns.
    pub width: usize,
    /// 1 is gray, 2 is gray and alpha, 3 is RGB, and 4 is RGBA.
    pub channels: usize,
    /// The sample type.
    pub dtype: Sample,
}

impl Raster {
    /// The size of one pixel in bytes.
    pub fn pixel_bytes(self) -> usize {
        self.channels * self.dtype.byte_size()
    }

    /// The size of one row in bytes.
    pub fn row_bytes(self) -> usize {
        self.width * self.pixel_bytes()
    }

    /// The size of the image in bytes.
    pub fn bytes(self) -> usize {
        self.height * self.row_bytes()
    }

    pub(super) fn has_alpha(self) -> bool {
        matches!(self.channels, 2 | 4)
    }

    /// Rejects an image that is empty or too large. The size arithmetic of a validated raster cannot overflow.
    pub(super) fn validate(self, limits: &Limits) -> Result<()> {
        let Self { height, width, channels, .. } = self;
        ensure!((1..=4).contains(&channels), InvalidArgument, "`channels` must be from 1 to 4, got {channels}");
        ensure!(height > 0 && width > 0, InvalidArgument, "expected at least 1×1 pixels, got {width}×{height}");
        let pixel_count = (height as u64).saturating_mul(width as u64);
        Limits::check(pixel_count, &format!("pixels ({width}×{height})"), limits.pixels, "pixels")?;
        ensure!(
            height.max(width) <= MAX_SIDE && pixel_count * (self.pixel_bytes() as u64) < 1 << 31,
            LimitExceeded,
            "an image of {width}×{height} exceeds the limit of 2 GiB, or of {MAX_SIDE} pixels per side"
        );
        Ok(())
    }
}

/// Returns an empty buffer with a capacity of `byte_count`, or `OutOfMemory`.
pub(super) fn allocate_capacity(byte_count: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(byte_count).map_err(|_| error!(OutOfMemory, "cannot allocate {byte_count} bytes"))?;
    Ok(bytes)
}

pub(super) fn allocate_zeroed(byte_count: usize) -> Result<Vec<u8>> {
    let mut bytes = allocate_capacity(byte_count)?;
    bytes.resize(byte_count, 0);
    Ok(bytes)
}

/// The Rec. 601 weights of red, green and blue, with 16 fraction bits.
const LUMA_WEIGHTS: [u32; 3] = [19595, 38470, 7471];

/// Returns `a * b / 255`, rounded to nearest.
#[inline(always)]
pub(super) fn multiply_unorm8(a: u8, b: u8) -> u8 {
    let product = u32::from(a) * u32::from(b) + 128;
    ((product + (product >> 8)) >> 8) as u8
}

#[inline(always)]
fn convert_channels<T: Copy>(pixel: &[T], output: &mut [T], opaque: T, to_gray: impl Fn([T; 3]) -> T) {
    let alpha = if matches!(pixel.len(), 2 | 4) { pixel[pixel.len() - 1] } else { opaque };
    let color = if pixel.len() < 3 { [pixel[0]; 3] } else { [pixel[0], pixel[1], pixel[2]] };
    let converted = match (pixel.len(), output.len()) {
        (_, 3..) => [color[0], color[1], color[2], alpha],
        (3.., _) => [to_gray(color), alpha, alpha, alpha],
        _ => [pixel[0], alpha, alpha, alpha],
    };
    output.copy_from_slice(&converted[..output.len()]);
}

fn convert_channels_u8<const FROM: usize, const TO: usize>(input: &[u8], output: &mut [u8]) {
    let to_gray =
        |color: [u8; 3]| ((0..3).fold(0x8000, |sum, i| sum + LUMA_WEIGHTS[i] * u32::from(color[i])) >> 16) as u8;
    for (pixel, output) in input.as_chunks::<FROM>().0.iter().zip(output.as_chunks_mut::<TO>().0) {
        convert_channels(pixel, output, 255, to_gray);
    }
}

/// Converts `input` from the channel count and sample type of `from` to those of `to`, preserving the white level.
pub(super) fn convert_pixels(from: Raster, input: &[u8], to: Raster, output: &mut [u8]) {
    macro_rules! dispatch_channel_counts {
        ($(($from:literal, $to:literal)),+) => {
            match (from.channels, to.channels) {
                $(($from, $to) => return convert_channels_u8::<$from, $to>(input, output),)+
                _ => {}
            }
        };
    }
    if (from.channels, from.dtype) == (to.channels, to.dtype) {
        return output.copy_from_slice(input);
    }
    if (from.dtype, to.dtype) == (Sample::Uint8, Sample::Uint8) {
        dispatch_channel_counts!(
            (1, 3),
            (1, 4),
            (2, 1),
            (2, 3),
            (2, 4),
            (3, 1),
            (3, 2),
            (3, 4),
            (4, 1),
            (4, 2),
            (4, 3)
        );
    }
    let scale = f64::from(to.dtype.white_level()) / f64::from(from.dtype.white_level());
    let to_gray = |color: [f64; 3]| (0..3).map(|i| f64::from(LUMA_WEIGHTS[i]) / 65536.0 * color[i]).sum();
    let opaque = from.dtype.white_level().into();
    let mut pixel = [0.0; 4];
    let mut converted = [0.0; 4];
    for (input, output) in input.chunks_exact(from.pixel_bytes()).zip(output.chunks_exact_mut(to.pixel_bytes())) {
        (0..from.channels).for_each(|channel| pixel[channel] = from.dtype.load(input, channel).into());
        convert_channels(&pixel[..from.channels], &mut converted[..to.channels], opaque, to_gray);
        (0..to.channels).for_each(|channel| to.dtype.store(output, channel, converted[channel] * scale));
    }
}

pub(super) fn swap_red_and_blue(raster: Raster, pixels: &mut [u8]) {
    let sample_bytes = raster.dtype.byte_size();
    for pixel in pixels.chunks_exact_mut(raster.pixel_bytes()) {
        (0..sample_bytes).for_each(|byte| pixel.swap(byte, 2 * sample_bytes + byte));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uint8_channel_conversion_matches_the_generic_path() {
        let mut random = fastrand::Rng::with_seed(3);
        let create_raster = |channels, dtype| Raster { height: 1, width: 50, channels, dtype };
        let convert = |from: Raster, input: &[u8], to: Raster| {
            let mut output = vec![0; to.bytes()];
            convert_pixels(from, input, to, &mut output);
            output
        };
        for (input_channels, output_channels) in (1..=4).flat_map(|from| (1..=4).map(move |to| (from, to))) {
            let row_u8: Vec<u8> = (0..50 * input_channels).map(|_| random.u8(..)).collect();
            let raster_u8 = create_raster(input_channels, Sample::Uint8);
            let raster_u16 = create_raster(input_channels, Sample::Uint16);
            let row_u16 = convert(raster_u8, &row_u8, raster_u16);
            let output = create_raster(output_channels, Sample::Uint8);
            assert_eq!(convert(raster_u8, &row_u8, output), convert(raster_u16, &row_u16, output));
        }
    }
}
