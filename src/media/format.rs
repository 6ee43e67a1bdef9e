//! Detects the format of a media file from its first bytes.

use std::fmt;

use crate::source::create_wrong_format_error;
use crate::{Error, error};

/// The length of the prefix that [`Format::sniff`] inspects.
pub const SNIFF_BYTES: usize = 512;

/// The kind of media that a decoder reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// Still images.
    Image,
    /// Audio without video.
    Audio,
    /// Video, with or without audio.
    Video,
}

macro_rules! formats {
    ($($name:ident $description:literal $($family:ident)+,)+) => {
        /// A media format that is detected, whether or not it can be decoded.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Format {
            $(#[doc = $description] $name,)+
        }

        impl Format {
            /// Whether a file of this format may contain media of `family`. A container has several families.
            pub fn may_contain(self, family: Family) -> bool {
                match self {
                    $(Self::$name => matches!(family, $(Family::$family)|+),)+
                }
            }
        }

        impl fmt::Display for Format {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self {
                    $(Self::$name => $description,)+
                })
            }
        }
    };
}

formats! {
    Jpeg "a JPEG image" Image,
    Png "a PNG image" Image,
    Gif "a GIF image" Image,
    Bmp "a BMP image" Image,
    Tga "a TGA image" Image,
    Psd "a PSD image" Image,
    Hdr "a Radiance HDR image" Image,
    Pnm "a PNM image" Image,
    Pic "a Softimage PIC image" Image,
    WebP "a WebP image" Image,
    Tiff "a TIFF image" Image,
    Avif "an AVIF image" Image,
    Heic "a HEIC image" Image,
    JpegXl "a JPEG XL image" Image,
    Jpeg2000 "a JPEG 2000 image" Image,
    Exr "an OpenEXR image" Image,
    Qoi "a QOI image" Image,
    Ico "an ICO image" Image,
    Svg "an SVG image" Image,
    Wav "WAV audio" Audio,
    Flac "FLAC audio" Audio,
    Mp3 "MP3 audio" Audio,
    OggVorbis "Ogg Vorbis audio" Audio,
    OggOpus "Ogg Opus audio" Audio,
    OggFlac "Ogg FLAC audio" Audio,
    OggSpeex "Ogg Speex audio" Audio,
    Mp2 "MPEG Layer I or II audio" Audio,
    Aac "AAC audio" Audio,
    M4a "M4A audio (AAC or ALAC in MP4)" Audio,
    Aiff "AIFF audio" Audio,
    Caf "CAF audio" Audio,
    Au "Sun AU audio" Audio,
    Amr "AMR audio" Audio,
    Wave64 "Wave64 audio" Audio,
    Mp4 "MP4 or QuickTime video or audio" Video Audio,
    Matroska "WebM or Matroska video or audio" Video Audio,
    Ogg "Ogg video or audio" Video Audio,
    Asf "Windows Media video or audio" Video Audio,
    Avi "AVI video" Video,
    Flv "FLV video" Video,
    MpegStream "MPEG program or transport stream video" Video,
}

/// Offset, magic bytes and format. The first match wins.
const SIGNATURES: &[(usize, &[u8], Format)] = &[
    (0, b"\xFF\xD8\xFF", Format::Jpeg),
    (0, b"\x89PNG", Format::Png),
    (0, b"GIF8", Format::Gif),
    (0, b"8BPS", Format::Psd),
    (0, b"#?RADIANCE", Format::Hdr),
    (0, b"#?RGBE", Format::Hdr),
    (0, b"\x53\x80\xF6\x34", Format::Pic),
    (8, b"WEBP", Format::WebP),
    (0, b"II*\0", Format::Tiff),
    (0, b"MM\0*", Format::Tiff),
    (0, b"II+\0", Format::Tiff),
    (0, b"MM\0+", Format::Tiff),
    (0, b"\xFF\x0A", Format::JpegXl),
    (4, b"JXL \r\n", Format::JpegXl),
    (4, b"jP  \r\n", Format::Jpeg2000),
    (0, b"\xFF\x4F\xFF\x51", Format::Jpeg2000),
    (0, b"\x76\x2F\x31\x01", Format::Exr),
    (0, b"qoif", Format::Qoi),
    (8, b"WAVE", Format::Wav),
    (0, b"fLaC", Format::Flac),
    (0, b"ID3", Format::Mp3),
    (28, b"\x01vorbis", Format::OggVorbis),
    (28, b"OpusHead", Format::OggOpus),
    (28, b"\x7FFLAC", Format::OggFlac),
    (28, b"Speex   ", Format::OggSpeex),
    (0, b"OggS", Format::Ogg),
    (8, b"AIFF", Format::Aiff),
    (8, b"AIFC", Format::Aiff),
    (0, b"caff", Format::Caf),
    (0, b".snd", Format::Au),
    (0, b"#!AMR", Format::Amr),
    (0, b"riff\x2E\x91", Format::Wave64),
    (4, b"moov", Format::Mp4),
    (4, b"mdat", Format::Mp4),
    (4, b"wide", Format::Mp4),
    (4, b"free", Format::Mp4),
    (4, b"styp", Format::Mp4),
    (0, b"\x1A\x45\xDF\xA3", Format::Matroska),
    (0, b"\x30\x26\xB2\x75", Format::Asf),
    (8, b"AVI ", Format::Avi),
    (0, b"FLV\x01", Format::Flv),
    (0, b"\0\0\x01\xBA", Format::MpegStream),
];

impl Format {
    /// Returns the format of a file that starts with `prefix`. A leading ID3 tag is reported as MP3.
    pub fn sniff(prefix: &[u8]) -> Option<Self> {
        let prefix = &prefix[..prefix.len().min(SNIFF_BYTES)];
        let contains_at =
            |offset: usize, magic: &[u8]| prefix.get(offset..).is_some_and(|rest| rest.starts_with(magic));
        if let Some(&(.., format)) = SIGNATURES.iter().find(|(offset, magic, _)| contains_at(*offset, magic)) {
            return Some(format);
        }
        Some(match *prefix {
            _ if contains_at(4, b"ftyp") => detect_by_brand(prefix),
            [b'B', b'M', _, _, _, _, _, _, _, _, _, _, _, _, 12..=124, 0, 0, 0, ..] => Self::Bmp,
            [b'P', b'1'..=b'7', b' ' | b'\t' | b'\r' | b'\n' | b'#', ..] => Self::Pnm,
            [0xFF, 0xF0 | 0xF1 | 0xF8 | 0xF9, ..] => Self::Aac,
            [0xFF, 0xE2 | 0xE3 | 0xF2 | 0xF3 | 0xFA | 0xFB, ..] => Self::Mp3,
            // FF FE is excluded, because it is the byte order mark of UTF-16.
            [0xFF, 0xF4 | 0xF5 | 0xFC | 0xFD, ..] => Self::Mp2,
            _ if [0, 188, 376].iter().all(|&offset| contains_at(offset, b"\x47")) => Self::MpegStream,
            _ if is_svg(prefix) => Self::Svg,
            _ if is_tga(prefix) => Self::Tga,
            [0, 0, 1, 0, 1..=255, 0, ..] => Self::Ico,
            _ => return None,
        })
    }
}

/// Distinguishes the ISO base media formats by the brands in the `ftyp` box.
fn detect_by_brand(prefix: &[u8]) -> Format {
    let end = usize::from(prefix[3]).clamp(8, prefix.len());
    let has_any_brand = |brands: &[&[u8; 4]]| prefix[8..end].as_chunks().0.iter().any(|brand| brands.contains(&brand));
    if has_any_brand(&[b"avif", b"avis"]) {
        Format::Avif
    } else if has_any_brand(&[b"heic", b"heix", b"mif1", b"msf1"]) {
        Format::Heic
    } else if prefix[8..].starts_with(b"M4A ") || prefix[8..].starts_with(b"M4B ") {
        Format::M4a
    } else {
        Format::Mp4
    }
}

fn is_svg(prefix: &[u8]) -> bool {
    let contains_tag = |tag: &[u8]| prefix.windows(tag.len()).any(|window| window.eq_ignore_ascii_case(tag));
    prefix.trim_ascii_start().starts_with(b"<") && contains_tag(b"<svg") && !contains_tag(b"<html")
}

/// TGA has no magic bytes, so every field of its header is validated.
fn is_tga(prefix: &[u8]) -> bool {
    let Some(header) = prefix.first_chunk::<18>() else { return false };
    let is_valid_layout = matches!(
        (header[1], header[2], header[7], header[16]),
        (1, 1 | 9, 15 | 16 | 24 | 32, 8 | 16) | (0 | 1, 2 | 10, _, 15 | 16 | 24 | 32) | (0, 3 | 11, _, 8 | 16)
    );
    is_valid_layout && header[12..14] != [0, 0] && header[14..16] != [0, 0] && header[17] < 0x40
}

/// Creates the error for a file that starts with `prefix` and that the decoder of `family` cannot read.
///
/// Another format of the same family is `Unsupported`, and the message suggests `supported_formats`. Anything else is
/// `WrongFormat`.
pub fn create_format_error(prefix: &[u8], family: Family, supported_formats: &str) -> Error {
    let expected = match family {
        Family::Image => "an image",
        Family::Audio => "audio",
        Family::Video => "a video",
    };
    match Format::sniff(prefix) {
        Some(format) if format.may_contain(family) => {
            error!(Unsupported, "the file contains {format}, which is not supported. Convert it to {supported_formats}")
        }
        Some(format) => error!(WrongFormat, "expected {expected}, got {format}"),
        None => create_wrong_format_error(prefix, expected),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Status::{InvalidArgument, Unsupported};

    #[test]
    fn format_error_names_the_format_and_has_its_status() {
        let cases: &[(&[u8], _, _, &str)] = &[
            (b"\0\0\0\x1Cftypmif1\0\0\0\0mif1avifmiaf", Family::Image, Unsupported, "AVIF"),
            (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", Family::Image, Unsupported, "HEIC"),
            (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", Family::Video, InvalidArgument, "HEIC"),
            (b"\0\0\0\x14ftypisom\0\0\0\0isom", Family::Audio, Unsupported, "MP4"),
            (b"\0\0\0\x14ftypisom\0\0\0\0isom", Family::Image, InvalidArgument, "MP4"),
            (b"MM\0*\0\0\0\x08", Family::Image, Unsupported, "TIFF"),
            (b"<?xml version='1.0'?>\n<svg>", Family::Image, Unsupported, "SVG"),
            (b"<!DOCTYPE html><html><svg>", Family::Image, InvalidArgument, "HTML"),
            (b"\xFF\xFB\x90\x00", Family::Image, InvalidArgument, "MP3 audio"),
            (b"\xFF\xF1\x50\x80", Family::Audio, Unsupported, "AAC"),
            (b"BMW is a make of car", Family::Image, InvalidArgument, "BMW"),
        ];
        for &(prefix, family, status, expected_text) in cases {
            let error = create_format_error(prefix, family, "another");
            assert_eq!(error.status, status, "{error}");
            assert!(error.message.contains(expected_text), "{error}");
        }
    }

    #[test]
    fn random_bytes_are_rarely_detected_as_media() {
        let mut random = fastrand::Rng::with_seed(1);
        let prefixes = (0..20_000).map(|_| (0..random.usize(..40)).map(|_| random.u8(..)).collect::<Vec<_>>());
        assert!(prefixes.filter(|prefix| Format::sniff(prefix).is_some()).count() < 20);
    }
}
