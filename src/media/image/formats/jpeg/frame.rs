//! The frame header: the size of the image and the sampling of its components.

use super::header::parse_frame_header;
use crate::media::decode_error::create_corrupt_error;
use crate::media::image::pixels::Raster;
use crate::{Result, ensure};

/// One color component. Each pair is horizontal, then vertical.
#[derive(Clone, Copy)]
pub struct Component {
    pub id: u8,
    /// The blocks in one MCU (minimum coded unit), from 1 to 4. Each divides [`Frame::max_sampling`].
    pub sampling: [usize; 2],
    pub quantization_index: usize,
}

pub struct Frame {
    pub raster: Raster,
    pub is_progressive: bool,
    pub components: Vec<Component>,
    pub max_sampling: [usize; 2],
}

impl Frame {
    pub fn parse(segment: &[u8], is_progressive: bool) -> Result<Self> {
        let (&header, fields) = segment
            .split_first_chunk::<6>()
            .filter(|(header, fields)| fields.len() == 3 * usize::from(header[5]))
            .ok_or_else(|| create_corrupt_error("expected 3 bytes for each component in the JPEG frame header"))?;
        let raster = parse_frame_header(header)?;
        let mut components = Vec::new();
        for &[id, factors, quantization_index] in fields.as_chunks().0 {
            let [horizontal @ 1..=4, vertical @ 1..=4] = [factors >> 4, factors & 15].map(usize::from) else {
                return Err(create_corrupt_error(format_args!(
                    "expected JPEG sampling factors from 1 to 4, got {factors:#04x}"
                )));
            };
            // The factors are relative to those of the other components.
            let sampling = if raster.channels == 1 { [1, 1] } else { [horizontal, vertical] };
            components.push(Component { id, sampling, quantization_index: quantization_index.into() });
        }
        let max_sampling = [0, 1].map(|axis| components.iter().fold(1, |max, other| other.sampling[axis].max(max)));
        ensure!(
            components.iter().all(|component| (0..2).all(|axis| max_sampling[axis] % component.sampling[axis] == 0)),
            UnsupportedCodec,
            "JPEG with fractional sampling ratios is not supported"
        );
        Ok(Self { raster, is_progressive, components, max_sampling })
    }

    /// Returns the columns and rows of samples in a component with `sampling`, if each block has `block_side` per side.
    pub fn count_samples(&self, sampling: [usize; 2], block_side: usize) -> [usize; 2] {
        let size = [self.raster.width, self.raster.height];
        [0, 1].map(|axis| (size[axis] * sampling[axis] * block_side).div_ceil(8 * self.max_sampling[axis]))
    }

    /// Returns the columns and rows of MCUs.
    pub fn count_mcus(&self) -> [usize; 2] {
        self.count_samples([1, 1], 1)
    }
}
