//! Converts frames and audio samples to what a host's encoders accept.

use super::color::{BT601, BT709};

/// Returns the H.273 code of the matrix in which `codec` is written. VP8 cannot signal one, and is decoded as BT.601.
pub(super) fn get_output_matrix(codec: &str) -> u8 {
    if codec == "vp8" { BT601 } else { BT709 }
}

/// Multiplies `samples` by `scale`, and clamps them to the range from -1 to 1. NaN becomes zero.
pub fn normalize_samples(samples: &mut [f32], scale: f32) {
    for sample in samples {
        *sample = if sample.is_nan() { 0.0 } else { (*sample * scale).clamp(-1.0, 1.0) };
    }
}

/// Converts a frame `width` pixels wide to limited-range I420 for `codec`. Chroma is the mean of each 2×2 block.
pub fn convert_rgb_to_i420(rgb: &[u8], width: usize, codec: &str) -> Vec<u8> {
    // The weights of red, green and blue in Y, U and V, times 2^16.
    let weights: [[i32; 3]; 3] = match get_output_matrix(codec) {
        BT601 => [[16829, 33039, 6416], [-9714, -19070, 28784], [28784, -24103, -4681]],
        _ => [[11966, 40254, 4064], [-6596, -22188, 28784], [28784, -26145, -2639]],
    };
    let dot = |plane: usize, [r, g, b]: [i32; 3]| weights[plane][0] * r + weights[plane][1] * g + weights[plane][2] * b;
    let pixels = rgb.as_chunks::<3>().0;
    let mut planes = Vec::with_capacity(pixels.len() * 3 / 2);
    planes.extend(pixels.iter().map(|pixel| ((dot(0, pixel.map(i32::from)) + (33 << 15)) >> 16) as u8));
    let mut v_plane = Vec::with_capacity(pixels.len() / 4);
    for row_pair in pixels.chunks(2 * width.max(1)) {
        let top = &row_pair[..width.min(row_pair.len())];
        let bottom = &row_pair[row_pair.len().saturating_sub(width)..];
        for (top, bottom) in top.chunks(2).zip(bottom.chunks(2)) {
            let block = [top[0], top[top.len() - 1], bottom[0], bottom[bottom.len() - 1]];
            let sum = [0, 1, 2].map(|channel| block.iter().map(|pixel| i32::from(pixel[channel])).sum());
            let get_chroma = |plane| ((dot(plane, sum) + (257 << 17)) >> 18) as u8;
            planes.push(get_chroma(1));
            v_plane.push(get_chroma(2));
        }
    }
    planes.extend(v_plane);
    planes
}
