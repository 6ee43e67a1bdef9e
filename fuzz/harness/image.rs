//! Fuzzes the image decoders that this crate implements itself.

use tensorspan::media::image::{Header, ImageFormat, Transform};
use tensorspan::source::Limits;
use tensorspan::source::SparseFile;

use super::ignore_expected_error;

/// Decodes `file` if it is a JPEG, PNG, WebP, PIC, PSD or HDR image.
pub fn fuzz_decoder(file: &[u8]) {
    let file = SparseFile::from_bytes(file.into());
    let Some(header) = ignore_expected_error(Header::read(&file, true)) else { return };
    let info = header.info();
    if !matches!(
        info.format,
        ImageFormat::Jpeg
            | ImageFormat::Png
            | ImageFormat::WebP
            | ImageFormat::Pic
            | ImageFormat::Psd
            | ImageFormat::Hdr
    ) {
        return;
    }
    // Run-length encoding lets a short file hold many pixels. This keeps the largest image within the allocator's limit.
    let limits = Limits { pixels: 1 << 18, ..Limits::default() };
    let mut written_bytes = 0;
    let emit = &mut |_, bytes: &[u8]| written_bytes += bytes.len();
    if ignore_expected_error(header.decode(&file, &Transform::default(), &limits, &mut |_| Ok(()), emit)).is_some() {
        assert_eq!(written_bytes, info.height * info.width * info.channels * info.dtype.byte_size());
    }
}
