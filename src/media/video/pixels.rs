//! Converts decoded frames to RGB as displayed.

use super::color::{ColorTags, IDENTITY};
use super::host_color::BlueCorrection;
use super::tone_map::ToneMapper;
use super::track::{Track, check_frame_size};
use crate::media::image::{Emit, Pipeline, Raster, Sample, Transform};
use crate::source::Limits;
use crate::tensor::{YuvCoefficients, YuvPlane, yuv_to_rgb};
use crate::{Result, bail, ensure};

/// Rows are converted in strips of about this size, which stay in the cache.
const STRIP_BYTES: usize = 128 << 10;

/// The format of a decoded frame, whose planes are contiguous and unpadded.
#[derive(Clone, Debug, serde::Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub struct FrameFormat {
    /// A WebCodecs pixel format, `RGB`, or `I400` for monochrome.
    pub format: String,
    /// In pixels.
    pub width: u32,
    /// In pixels.
    pub height: u32,
    /// The video's color tags.
    pub color: ColorTags,
    /// If the browser converted the frame to RGB: its result for [`create_color_probe`](super::create_color_probe).
    pub probe_rgb: Option<[u8; 3]>,
    /// Whether to convert the frame to BT.709, if the track is HLG or PQ.
    #[serde(default)]
    pub tone_map: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum PixelLayout {
    Rgb,
    /// Four bytes per pixel, with red, green and blue at these offsets.
    Rgbx([usize; 3]),
    Gray,
    Nv12,
    Planar {
        is_half_width: bool,
        is_half_height: bool,
    },
}

const I444: PixelLayout = PixelLayout::Planar { is_half_width: false, is_half_height: false };

/// Returns the layout and the bit depth of a pixel format.
fn parse_pixel_format(format: &str) -> Result<(PixelLayout, u32)> {
    use PixelLayout::*;
    let (name, bit_depth) = format.split_once('P').unwrap_or((format, "8"));
    Ok(match (name, bit_depth.parse::<u32>()) {
        ("RGB", _) => (Rgb, 8),
        ("RGBA" | "RGBX", _) => (Rgbx([0, 1, 2]), 8),
        ("BGRA" | "BGRX", _) => (Rgbx([2, 1, 0]), 8),
        ("NV12", Ok(8)) => (Nv12, 8),
        ("I400", Ok(depth @ 8..=12)) => (Gray, depth),
        ("I420" | "I420A", Ok(depth @ 8..=12)) => (Planar { is_half_width: true, is_half_height: true }, depth),
        ("I422" | "I422A", Ok(depth @ 8..=12)) => (Planar { is_half_width: true, is_half_height: false }, depth),
        ("I444" | "I444A", Ok(depth @ 8..=12)) => (I444, depth),
        _ => bail!(Unsupported, "the decoder's pixel format {format} is not supported"),
    })
}

/// Converts one frame to RGB, strip by strip.
struct RgbConverter<'a> {
    layout: PixelLayout,
    width: usize,
    /// Above 8, each sample takes two bytes.
    bit_depth: u32,
    planes: Vec<YuvPlane<'a>>,
    /// `None` unless the planes are YUV.
    coefficients: Option<YuvCoefficients>,
    correction: Option<BlueCorrection>,
    color: ColorTags,
}

impl<'a> RgbConverter<'a> {
    fn new(frame: &FrameFormat, mut bytes: &'a [u8], limits: &Limits) -> Result<Self> {
        use PixelLayout::*;
        check_frame_size(frame.width, frame.height, limits)?;
        let width = frame.width as usize;
        let height = frame.height as usize;
        let (layout, bit_depth) = parse_pixel_format(&frame.format)?;
        let subsample = |length: usize, is_half: bool| if is_half { length.div_ceil(2) } else { length };
        let plane_shapes = match layout {
            Rgb => vec![(3 * width, height)],
            Rgbx(_) => vec![(4 * width, height)],
            Gray => vec![(width, height)],
            Nv12 => vec![(width, height), (width.next_multiple_of(2), height.div_ceil(2))],
            Planar { is_half_width, is_half_height } => {
                let chroma_shape = (subsample(width, is_half_width), subsample(height, is_half_height));
                vec![(width, height), chroma_shape, chroma_shape]
            }
        };
        let mut planes = Vec::new();
        for (column_count, row_count) in plane_shapes {
            let stride = column_count << usize::from(bit_depth > 8);
            ensure!(bytes.len() >= stride * row_count, Internal, "a decoded {} frame is incomplete", frame.format);
            planes.push(YuvPlane { bytes, stride });
            bytes = &bytes[stride * row_count..];
        }
        let mut color = frame.color;
        if color.matrix == Some(IDENTITY) && !matches!(layout, Rgb | Rgbx(_) | I444) {
            color.matrix = None;
        }
        let (coefficients, correction) = match (layout, frame.probe_rgb) {
            _ if color.matrix == Some(IDENTITY) => (None, None),
            (Rgbx(_), Some(probe_rgb)) => (None, BlueCorrection::from_probe(color, probe_rgb)?),
            (Rgb | Rgbx(_), _) => (None, None),
            _ => (Some(color.get_coefficients()?), None),
        };
        Ok(Self { layout, width, bit_depth, planes, coefficients, correction, color })
    }

    /// Returns `row_count` rows of each plane from `first_row` on. Samples above 8 bits are rounded into `scratch`.
    fn get_strip<'s>(&'s self, first_row: usize, row_count: usize, scratch: &'s mut [Vec<u8>; 3]) -> Vec<YuvPlane<'s>> {
        let is_half_height =
            matches!(self.layout, PixelLayout::Nv12 | PixelLayout::Planar { is_half_height: true, .. });
        let strip = self.planes.iter().zip(scratch).enumerate().map(|(plane_index, (plane, narrowed))| {
            let divisor = if plane_index > 0 && is_half_height { 2 } else { 1 };
            let bytes =
                &plane.bytes[first_row / divisor * plane.stride..][..row_count.div_ceil(divisor) * plane.stride];
            if self.bit_depth == 8 {
                return YuvPlane { bytes, stride: plane.stride };
            }
            let shift = self.bit_depth - 8;
            let half = 1 << (shift - 1);
            let narrow = |sample: &[u8; 2]| (u16::from_le_bytes(*sample).saturating_add(half) >> shift).min(255) as u8;
            narrowed.clear();
            narrowed.extend(bytes.as_chunks().0.iter().map(narrow));
            YuvPlane { bytes: narrowed, stride: plane.stride / 2 }
        });
        strip.collect()
    }

    /// Like [`Self::convert_rows`], and then tone-maps. Planar YUV keeps its full precision until then.
    fn tone_map_rows(
        &self,
        mapper: &ToneMapper,
        first_row: usize,
        rgb: &mut [u8],
        scratch: &mut [Vec<u8>; 3],
    ) -> Result<()> {
        let (PixelLayout::Planar { is_half_width, is_half_height }, Some(_), 9..) =
            (self.layout, self.coefficients, self.bit_depth)
        else {
            self.convert_rows(first_row, rgb, scratch)?;
            let pixels = rgb.as_chunks_mut::<3>().0;
            pixels.iter_mut().for_each(|pixel| *pixel = mapper.map_pixel(pixel.map(|value| f32::from(value) / 255.0)));
            return Ok(());
        };
        let [red_weight, blue_weight] = self.color.get_luma_weights()?.map(|weight| weight as f32);
        let unit = (1 << (self.bit_depth - 8)) as f32;
        let [black, luma_range, chroma_range] = if self.color.has_full_range() {
            [0.0, 256.0 * unit - 1.0, 256.0 * unit - 1.0]
        } else {
            [16.0 * unit, 219.0 * unit, 224.0 * unit]
        };
        let luma_scale = luma_range.recip();
        let red_gain = 2.0 * (1.0 - red_weight) / chroma_range;
        let blue_gain = 2.0 * (1.0 - blue_weight) / chroma_range;
        let green_scale = (1.0 - red_weight - blue_weight).recip();
        let load = |samples: &[u8], index: usize| f32::from(u16::from_le_bytes(samples.as_chunks().0[index]));
        for (row, pixels) in (first_row..).zip(rgb.chunks_exact_mut(3 * self.width)) {
            let [y, u, v] = [0, 1, 2].map(|plane| {
                let YuvPlane { bytes, stride } = self.planes[plane];
                &bytes[(row >> usize::from(plane > 0 && is_half_height)) * stride..]
            });
            for (column, pixel) in pixels.as_chunks_mut::<3>().0.iter_mut().enumerate() {
                let chroma_column = column >> usize::from(is_half_width);
                let luma = (load(y, column) - black) * luma_scale;
                let red = (load(v, chroma_column) - 128.0 * unit) * red_gain;
                let blue = (load(u, chroma_column) - 128.0 * unit) * blue_gain;
                let green = -(red_weight * red + blue_weight * blue) * green_scale;
                *pixel = mapper.map_pixel([luma + red, luma + green, luma + blue]);
            }
        }
        Ok(())
    }

    /// Fills `rgb` with the rows from `first_row` on, which must be even.
    fn convert_rows(&self, first_row: usize, rgb: &mut [u8], scratch: &mut [Vec<u8>; 3]) -> Result<()> {
        let width = self.width;
        let strip = self.get_strip(first_row, rgb.len() / 3 / width, scratch);
        let get_row =
            |plane: usize, row: usize| YuvPlane { bytes: &strip[plane].bytes[row * strip[plane].stride..], stride: 0 };
        let pixels = rgb.as_chunks_mut::<3>().0;
        match (self.layout, self.coefficients) {
            (PixelLayout::Rgb, _) => rgb.copy_from_slice(strip[0].bytes),
            (PixelLayout::Rgbx(offsets), _) => {
                let input = strip[0].bytes.as_chunks::<4>().0;
                pixels
                    .iter_mut()
                    .zip(input)
                    .for_each(|(pixel, input)| *pixel = offsets.map(|offset| input[offset & 3]));
                if let Some(correction) = self.correction {
                    pixels.iter_mut().for_each(|pixel| *pixel = correction.apply(*pixel));
                }
            }
            // The planes are green, blue and red.
            (_, None) => {
                let planes = [strip[2].bytes, strip[0].bytes, strip[1].bytes];
                pixels.iter_mut().enumerate().for_each(|(index, pixel)| *pixel = planes.map(|plane| plane[index]));
            }
            (PixelLayout::Gray, Some(coefficients)) => {
                let neutral_chroma = YuvPlane { bytes: &vec![128; width + 1], stride: 0 };
                yuv_to_rgb(&[strip[0], neutral_chroma], width, coefficients, rgb)?;
            }
            // The SIMD kernel needs half-width chroma, which 4:4:4 has once each luma sample is duplicated.
            (I444, Some(coefficients)) => {
                let mut luma = vec![[0; 2]; width];
                let mut pixel_pairs = vec![[0; 6]; width];
                for (row, pixels) in pixels.chunks_exact_mut(width).enumerate() {
                    luma.iter_mut().zip(get_row(0, row).bytes).for_each(|(pair, &sample)| *pair = [sample; 2]);
                    let planes = [YuvPlane { bytes: luma.as_flattened(), stride: 0 }, get_row(1, row), get_row(2, row)];
                    yuv_to_rgb(&planes, 2 * width, coefficients, pixel_pairs.as_flattened_mut())?;
                    pixels.iter_mut().zip(&pixel_pairs).for_each(|(pixel, &[r, g, b, ..])| *pixel = [r, g, b]);
                }
            }
            (PixelLayout::Planar { is_half_height: false, .. }, Some(coefficients)) => {
                for (row, rgb) in rgb.chunks_exact_mut(3 * width).enumerate() {
                    yuv_to_rgb(&[0, 1, 2].map(|plane| get_row(plane, row)), width, coefficients, rgb)?;
                }
            }
            (_, Some(coefficients)) => yuv_to_rgb(&strip, width, coefficients, rgb)?,
        }
        Ok(())
    }
}

fn create_rgb_raster([width, height]: [u32; 2]) -> Raster {
    Raster { height: height as usize, width: width as usize, channels: 3, dtype: Sample::Uint8 }
}

impl Track {
    fn create_pipeline(&self, transform: &Transform, limits: &Limits) -> Result<Pipeline> {
        Pipeline::with_orientation(
            create_rgb_raster(self.description.size),
            self.description.orientation,
            transform,
            limits,
        )
    }

    /// Returns the height and width of the frames that [`Track::render_frame`] outputs.
    pub fn get_output_size(&self, transform: &Transform, limits: &Limits) -> Result<[usize; 2]> {
        let raster = self.create_pipeline(transform, limits)?.output_raster();
        Ok([raster.height, raster.width])
    }

    /// Converts the decoded frame `bytes` to RGB, applies the track's orientation and `transform`, and passes the rows to
    /// `emit`. A frame whose size differs from the track's is first resized to it.
    pub fn render_frame(
        &self,
        frame: &FrameFormat,
        bytes: &[u8],
        transform: &Transform,
        limits: &Limits,
        emit: Emit,
    ) -> Result<()> {
        let converter = RgbConverter::new(frame, bytes, limits)?;
        let mapper = frame.tone_map.then(|| ToneMapper::new(self.description.display)).flatten();
        let mut pipeline = self.create_pipeline(transform, limits)?;
        let size = [frame.width, frame.height];
        let [width, height] = self.description.size.map(Some);
        let create_resizer =
            || Pipeline::new(create_rgb_raster(size), &Transform { width, height, ..Transform::default() }, limits);
        let mut resizer = (size != self.description.size).then(create_resizer).transpose()?;

        let row_bytes = 3 * converter.width;
        let row_count = frame.height as usize;
        let strip_rows = STRIP_BYTES.div_ceil(row_bytes).next_multiple_of(2).min(row_count);
        let mut strip = vec![0; strip_rows * row_bytes];
        let mut scratch = Default::default();
        let mut resized = Vec::new();
        for first_row in (0..row_count).step_by(strip_rows) {
            let strip = &mut strip[..strip_rows.min(row_count - first_row) * row_bytes];
            match &mapper {
                Some(mapper) => converter.tone_map_rows(mapper, first_row, strip, &mut scratch)?,
                None => converter.convert_rows(first_row, strip, &mut scratch)?,
            }
            match &mut resizer {
                Some(resizer) => resizer.push(strip, &mut |_, rows| resized.extend_from_slice(rows))?,
                None => pipeline.push(strip, emit)?,
            }
        }
        resizer.map_or(Ok(()), |_| pipeline.push(&resized, emit))
    }
}
