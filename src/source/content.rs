//! Identifies the type of a file that is not in the expected format.

use crate::{Error, error};

const LFS_POINTER: &[u8] = b"version https://git-lfs";

/// The offset of the magic bytes, the magic bytes, and a description of the file type.
const SIGNATURES: &[(usize, &[u8], &str)] = &[
    (0, LFS_POINTER, "a Git LFS pointer (run `git lfs pull`, or use the host's download URL)"),
    (0, b"GGUF", "a GGUF checkpoint"),
    (0, b"\x93NUMPY", "a NumPy .npy array"),
    (0, b"PK\x03\x04", "a zip archive, such as a torch checkpoint or an .npz"),
    (0, b"\x89PNG", "a PNG image"),
    (0, b"\xFF\xD8\xFF", "a JPEG image"),
    (0, b"GIF8", "a GIF image"),
    (8, b"WEBP", "a WebP image"),
    (8, b"WAVE", "WAV audio"),
    (0, b"fLaC", "FLAC audio"),
    (0, b"OggS", "an Ogg stream"),
    (0, b"ID3", "MP3 audio"),
    (4, b"ftyp", "an MP4 container"),
    (0, b"\x1A\x45\xDF\xA3", "a WebM or Matroska container"),
    (0, b"\x89HDF", "an HDF5 file"),
    (0, b"%PDF", "a PDF document"),
    (0, b"\x1F\x8B\x08", "gzip data (decompress it first)"),
    (0, b"\x28\xB5\x2F\xFD", "Zstandard data (decompress it first)"),
    (0, b"\xFF\xFE{\0", "UTF-16 text (save it as UTF-8)"),
    (0, b"\xFE\xFF\0{", "UTF-16 text (save it as UTF-8)"),
    (257, b"ustar", "a tar archive"),
    (7, b"\0{", "a safetensors checkpoint"),
];

fn is_markup(prefix: &[u8]) -> bool {
    let text = prefix.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(prefix).trim_ascii_start();
    let starts_with_tag =
        |tag: &str| text.get(..tag.len()).is_some_and(|start| start.eq_ignore_ascii_case(tag.as_bytes()));
    ["<!doctype", "<html", "<head", "<body", "<!--", "<meta", "<script", "<title", "<?xml"]
        .into_iter()
        .any(starts_with_tag)
}

/// Whether a file that starts with `prefix` is a substitute for the real one: empty, a login page or a Git LFS pointer.
pub fn is_placeholder(prefix: &[u8]) -> bool {
    prefix.is_empty() || is_markup(prefix) || prefix.starts_with(LFS_POINTER)
}

/// Returns a description such as "a PNG image" of the file that starts with `prefix`, if its type is recognized.
pub fn describe_file_type(prefix: &[u8]) -> Option<&'static str> {
    if prefix.is_empty() {
        return Some("an empty file");
    }
    if is_markup(prefix) {
        return Some("an HTML or XML web page, perhaps an error or login page (check the URL and your access)");
    }
    let matches = |offset: usize, magic: &[u8]| prefix.get(offset..).is_some_and(|rest| rest.starts_with(magic));
    SIGNATURES.iter().find(|(offset, magic, _)| matches(*offset, magic)).map(|(.., description)| *description)
}

/// Creates the error for a file that starts with `prefix` and is not `expected`, such as "an ONNX model".
pub fn create_wrong_format_error(prefix: &[u8], expected: &str) -> Error {
    match describe_file_type(prefix) {
        Some(actual) => error!(WrongFormat, "expected {expected}, but found {actual}"),
        None => {
            let start = prefix[..prefix.len().min(16)].escape_ascii();
            error!(WrongFormat, "expected {expected}, but the file starts with \"{start}\"")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_error_names_the_actual_file_type() {
        let cases: &[(&[u8], &str)] = &[
            (b"", "empty"),
            (b"\xEF\xBB\xBF\r\n<!DOCTYPE html>", "HTML"),
            (b"version https://git-lfs.github.com/spec/v1", "LFS"),
            (b"RIFF\0\0\0\0WAVEfmt ", "WAV"),
            (b"\x01\x02hello", "\\x01\\x02hello"),
        ];
        for (prefix, expected_text) in cases {
            assert!(create_wrong_format_error(prefix, "a model").message.contains(expected_text), "{expected_text}");
        }
    }
}
