//! Intra prediction (RFC 6386, section 12).

use bytemuck::cast;
use wide::{i16x8, u8x16};

use super::modes::Mode;
use crate::tensor::simd::U8x16Ext;

/// The unfiltered pixels around the luma plane (`N` = 16) or both chroma planes (`N` = 8) of a macroblock.
pub struct Neighbors<'a, const N: usize> {
    /// The rows of the macroblock to the left.
    pub left: &'a [u8x16; N],
    /// The last row of the macroblock above.
    pub top: u8x16,
    /// The last row of the macroblock above and to the left.
    pub top_left: u8x16,
    pub has_left: bool,
    pub has_top: bool,
}

impl<const N: usize> Neighbors<'_, N> {
    #[inline(always)]
    pub fn predict(&self, mode: Mode, rows: &mut [u8x16; N]) {
        let last_column: u8x16 = cast([[N as u8 - 1; 8], [15; 8]]);
        match mode {
            Mode::Dc => *rows = [self.compute_means(); N],
            Mode::Vertical => *rows = [self.top; N],
            _ => {
                let corner = self.top_left.shuffle_zeroing(last_column);
                let top = if mode == Mode::TrueMotion { self.top } else { corner };
                for (row, left) in rows.iter_mut().zip(self.left) {
                    *row = left.shuffle_zeroing(last_column).add_difference(top, corner);
                }
            }
        }
    }

    /// Returns the mean of the neighbors that are inside the frame, for each plane.
    #[inline(always)]
    fn compute_means(&self) -> u8x16 {
        let mut sums = [0u32; 2];
        if self.has_top {
            sums[0] += i16x8::from_u8x16_low(self.top).reduce_add() as u32;
            sums[1] += i16x8::from_u8x16_high(self.top).reduce_add() as u32;
        }
        if self.has_left {
            for row in self.left {
                sums[0] += if N == 8 { row.as_array()[7].into() } else { 0 };
                sums[1] += u32::from(row.as_array()[15]);
            }
        }
        if N == 16 {
            sums = [sums[0] + sums[1]; 2];
        }
        let shift = match (self.has_top, self.has_left) {
            (false, false) => return u8x16::splat(128),
            (true, true) => N.ilog2() + 1,
            _ => N.ilog2(),
        };
        let broadcast_mean = |sum: u32| u64::from((sum + (1 << (shift - 1))) >> shift) * 0x0101_0101_0101_0101;
        cast([broadcast_mean(sums[0]), broadcast_mean(sums[1])])
    }
}

/// Returns the index in a subblock's `edge` vector of the pixel at `position` along its border. The corner is at 0, the
/// row above is at 1 to 8, and the left column is at -1 to -4. The pixels at both ends repeat.
const fn get_edge_index(position: i32) -> u8 {
    match position {
        ..-4 => 3,
        -4..0 => (-1 - position) as u8,
        0..=8 => 7 + position as u8,
        _ => 15,
    }
}

/// Returns the border positions `[a, b, c]` that predict pixel (`x`, `y`) as `(a + 2 * b + c + 2) / 4`. For TrueMotion,
/// they are the left, top and corner pixels.
const fn get_source_positions(mode: Mode, x: i32, y: i32) -> [i32; 3] {
    const fn smooth(center: i32) -> [i32; 3] {
        [center - 1, center, center + 1]
    }
    const fn average(first: i32) -> [i32; 3] {
        [first, first + 1, first]
    }
    match mode {
        Mode::Dc | Mode::TrueMotion => [-1 - y, 1 + x, 0],
        Mode::Vertical => smooth(1 + x),
        Mode::Horizontal => smooth(-1 - y),
        Mode::DownLeft => smooth(2 + x + y),
        Mode::DownRight => smooth(x - y),
        Mode::VerticalRight if x == 0 && y >= 2 => smooth(1 - y),
        Mode::VerticalRight if y % 2 == 0 => average(x - y / 2),
        Mode::VerticalRight => smooth(x - y / 2),
        Mode::VerticalLeft if x == 3 && y >= 2 => smooth(4 + y),
        Mode::VerticalLeft if y % 2 == 0 => average(1 + x + y / 2),
        Mode::VerticalLeft => smooth(2 + x + y / 2),
        Mode::HorizontalDown if y == 0 && x >= 2 => smooth(x - 1),
        Mode::HorizontalDown if x % 2 == 0 => average(x / 2 - y - 1),
        Mode::HorizontalDown => smooth(x / 2 - y),
        Mode::HorizontalUp if x % 2 == 0 => average(-2 - y - x / 2),
        Mode::HorizontalUp => smooth(-2 - y - x / 2),
    }
}

const MODES: [Mode; 10] = [
    Mode::Dc,
    Mode::TrueMotion,
    Mode::Vertical,
    Mode::Horizontal,
    Mode::DownLeft,
    Mode::DownRight,
    Mode::VerticalRight,
    Mode::VerticalLeft,
    Mode::HorizontalDown,
    Mode::HorizontalUp,
];

/// [`get_source_positions`] as three swizzles of `edge` for each mode.
static SOURCE_INDICES: [[[u8; 16]; 3]; 10] = {
    let mut indices = [[[0; 16]; 3]; 10];
    let mut entry = 0;
    while entry < 10 * 3 * 16 {
        let mode = MODES[entry / 48];
        let operand = entry / 16 % 3;
        let pixel = entry % 16;
        let positions = get_source_positions(mode, pixel as i32 % 4, pixel as i32 / 4);
        indices[mode as usize][operand][pixel] = get_edge_index(positions[operand]);
        entry += 1;
    }
    indices
};

/// Predicts 4×4 pixels. `edge` has the left column in bytes 0 to 3, the corner in byte 7, and the row above in bytes 8
/// to 15.
#[inline(always)]
pub fn predict_subblock(mode: Mode, edge: u8x16) -> u8x16 {
    let [a, b, c] = &SOURCE_INDICES[mode as usize];
    let a = edge.shuffle_zeroing(u8x16::from_array(*a));
    let b = edge.shuffle_zeroing(u8x16::from_array(*b));
    let c = edge.shuffle_zeroing(u8x16::from_array(*c));
    match mode {
        Mode::Dc => {
            let [left, _, top, _] = edge.sum_quads().to_array();
            u8x16::splat(((left + top + 4) >> 3) as u8)
        }
        Mode::TrueMotion => a.add_difference(b, c),
        _ => a.average_floor(c).average_ceil(b),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::media::image::formats::webp::lossy::macroblock::Macroblock;

    /// The pixels of each directional mode, as the neighbors that it averages. A to H are above, I to L are to the left,
    /// and X is the corner. The middle one of three has twice the weight.
    const DIRECTIONAL_MODES: [(Mode, &str); 8] = [
        (Mode::Vertical, "XAB ABC BCD CDE XAB ABC BCD CDE XAB ABC BCD CDE XAB ABC BCD CDE"),
        (Mode::Horizontal, "XIJ XIJ XIJ XIJ IJK IJK IJK IJK JKL JKL JKL JKL KLL KLL KLL KLL"),
        (Mode::DownLeft, "ABC BCD CDE DEF BCD CDE DEF EFG CDE DEF EFG FGH DEF EFG FGH GHH"),
        (Mode::DownRight, "IXA XAB ABC BCD JIX IXA XAB ABC KJI JIX IXA XAB LKJ KJI JIX IXA"),
        (Mode::VerticalRight, "XA AB BC CD IXA XAB ABC BCD JIX XA AB BC KJI IXA XAB ABC"),
        (Mode::VerticalLeft, "AB BC CD DE ABC BCD CDE DEF BC CD DE EFG BCD CDE DEF FGH"),
        (Mode::HorizontalDown, "IX IXA XAB ABC JI JIX IX IXA KJ KJI JI JIX LK LKJ KJ KJI"),
        (Mode::HorizontalUp, "IJ IJK JK JKL JK JKL KL KLL KL KLL LL LL LL LL LL LL"),
    ];

    #[test]
    fn subblock_modes_match_scalar_formulas() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..100 {
            let edge: [u8; 16] = std::array::from_fn(|_| random.u8(..));
            let get_neighbor = |name: char| i32::from(edge["IJKL---XABCDEFGH".find(name).unwrap()]);
            let predict = |mode| predict_subblock(mode, cast(edge)).to_array().map(i32::from);
            for (mode, formulas) in DIRECTIONAL_MODES {
                let evaluate = |formula: &str| match formula.chars().map(get_neighbor).collect::<Vec<_>>()[..] {
                    [a, b, c] => (a + 2 * b + c + 2) / 4,
                    ref pair => (pair[0] + pair[1] + 1) / 2,
                };
                assert_eq!(predict(mode)[..], formulas.split(' ').map(evaluate).collect::<Vec<_>>(), "{mode:?}");
            }
            assert_eq!(predict(Mode::Dc), [("ABCDIJKL".chars().map(get_neighbor).sum::<i32>() + 4) / 8; 16]);
            let extrapolate = |i: usize| i32::from(edge[i / 4]) + i32::from(edge[8 + i % 4]) - get_neighbor('X');
            assert_eq!(predict(Mode::TrueMotion), std::array::from_fn(|index| extrapolate(index).clamp(0, 255)));
        }
    }

    fn check_whole_block_modes<const N: usize>(neighbors: Neighbors<N>) {
        for mode in [Mode::Dc, Mode::TrueMotion, Mode::Vertical, Mode::Horizontal] {
            let mut rows = [u8x16::ZERO; N];
            neighbors.predict(mode, &mut rows);
            for (y, x) in (0..N).flat_map(|y| (0..16).map(move |x| (y, x))) {
                let first_column = x / N * N;
                let get_last = |row: &u8x16| i32::from(row.as_array()[first_column + N - 1]);
                let top = neighbors.top.to_array().map(i32::from);
                let mut border = Vec::new();
                border.extend(neighbors.left.iter().map(get_last).filter(|_| neighbors.has_left));
                border.extend(top[first_column..][..N].iter().filter(|_| neighbors.has_top));
                let count = border.len() as i32;
                let expected = match mode {
                    Mode::Dc => (border.iter().sum::<i32>() + count / 2).checked_div(count).unwrap_or(128),
                    Mode::Vertical => top[x],
                    Mode::Horizontal => get_last(&neighbors.left[y]),
                    _ => (get_last(&neighbors.left[y]) + top[x] - get_last(&neighbors.top_left)).clamp(0, 255),
                };
                assert_eq!(i32::from(rows[y].as_array()[x]), expected, "{mode:?}");
            }
        }
    }

    #[test]
    fn whole_block_modes_match_scalar_formulas() {
        let mut random = fastrand::Rng::with_seed(5);
        for round in 0..20 {
            let left = Macroblock::generate(&mut random, 255);
            let [top, top_left, ..] = Macroblock::generate(&mut random, 255).luma;
            let has_left = round & 1 != 0;
            let has_top = round & 2 != 0;
            check_whole_block_modes(Neighbors { left: &left.luma, top, top_left, has_left, has_top });
            check_whole_block_modes(Neighbors { left: &left.chroma, top, top_left, has_left, has_top });
        }
    }
}
