//! The tags that say how decoded RGB frames are meant to be displayed.

/// The ITU-T H.273 code of the perceptual quantizer of SMPTE ST 2084.
pub const TRANSFER_PQ: u8 = 16;
/// The H.273 code of hybrid log-gamma.
pub const TRANSFER_HLG: u8 = 18;

/// The tags of a bitstream or a container. An unspecified tag is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DisplayTags {
    /// The `ColourPrimaries` code of H.273.
    pub primaries: Option<u8>,
    /// The `TransferCharacteristics` code of H.273.
    pub transfer: Option<u8>,
    /// The width of a pixel divided by its height, before rotation.
    pub pixel_aspect_ratio: Option<f64>,
}

impl DisplayTags {
    pub fn from_codes(primaries: u64, transfer: u64) -> Self {
        let parse_code = |code: u64| matches!(code, 1 | 4..=22).then_some(code as u8);
        Self { primaries: parse_code(primaries), transfer: parse_code(transfer), pixel_aspect_ratio: None }
    }

    /// Parses the three bytes of H.264, HEVC and AV1: the primaries, the transfer function and the matrix.
    pub fn from_color_description(description: u32) -> Self {
        Self::from_codes((description >> 16).into(), (description >> 8 & 0xFF).into())
    }

    /// A zero `width` or `height` leaves the ratio unspecified.
    pub fn with_pixel_size(self, width: f64, height: f64) -> Self {
        Self { pixel_aspect_ratio: (width > 0.0 && height > 0.0).then(|| width / height), ..self }
    }

    /// Completes a container's tags with those of its bitstream. An HDR transfer function prevails, because HLG is
    /// also signaled as a compatible SDR function.
    pub fn merge(self, bitstream: Self) -> Self {
        let hdr_transfer = bitstream.transfer.filter(|&code| matches!(code, TRANSFER_PQ | TRANSFER_HLG));
        Self {
            primaries: self.primaries.or(bitstream.primaries),
            transfer: hdr_transfer.or(self.transfer).or(bitstream.transfer),
            pixel_aspect_ratio: self.pixel_aspect_ratio.or(bitstream.pixel_aspect_ratio),
        }
    }

    /// Returns the name that WebCodecs has for the transfer function, or else the one that ffmpeg has.
    pub fn get_transfer_name(self) -> Option<&'static str> {
        const NAMES: &str = "bt709 - - gamma22 gamma28 smpte170m smpte240m linear log100 log316 iec61966-2-4 bt1361e \
                             iec61966-2-1 bt2020-10 bt2020-12 pq smpte428 hlg";
        NAMES.split(' ').nth(usize::from(self.transfer?) - 1)
    }
}
