//! Elements narrower than a byte, which pack low bits first.

/// Unpacks each `bits`-wide element of `packed` into one byte of `elements`.
/// `packed` must hold `elements.len()` elements.
pub fn unpack_bits(bits: usize, packed: &[u8], elements: &mut [u8]) {
    let mut vectorized_count = 0;
    if bits == 4 {
        for (pair, byte) in elements.as_chunks_mut().0.iter_mut().zip(packed) {
            *pair = ((u16::from(*byte) << 4 | u16::from(*byte)) & 0x0f0f).to_le_bytes();
        }
        vectorized_count = elements.len() & !1;
    }
    for (index, element) in elements.iter_mut().enumerate().skip(vectorized_count) {
        let (byte_offset, shift) = locate_element(index, bits);
        let window = u16::from_le_bytes([packed[byte_offset], packed.get(byte_offset + 1).copied().unwrap_or(0)]);
        *element = (window >> shift) as u8 & ((1 << bits) - 1);
    }
}

/// Packs the low `bits` of each of `elements`, and zeroes the rest of `packed`, which must hold them all.
pub fn pack_bits(bits: usize, elements: &[u8], packed: &mut [u8]) {
    let mut vectorized_count = 0;
    if bits == 4 {
        for (byte, pair) in packed.iter_mut().zip(elements.as_chunks().0) {
            let pair = u16::from_le_bytes(*pair);
            *byte = (pair & 15 | pair >> 4 & 0xf0) as u8;
        }
        vectorized_count = elements.len() & !1;
    }
    packed[vectorized_count / 2..].fill(0);
    for (index, element) in elements.iter().enumerate().skip(vectorized_count) {
        let (byte_offset, shift) = locate_element(index, bits);
        let [low, high] = (u16::from(element & ((1 << bits) - 1)) << shift).to_le_bytes();
        packed[byte_offset] |= low;
        if high != 0 {
            packed[byte_offset + 1] |= high;
        }
    }
}

/// Returns the byte offset of element `index`, and its bit offset within that byte.
fn locate_element(index: usize, bits: usize) -> (usize, usize) {
    (index / 8 * bits + index % 8 * bits / 8, index % 8 * bits % 8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packs_low_bits_first() {
        let cases: [(usize, &[u8], &[u8]); 3] = [
            (4, &[1, 2, 15], &[0x21, 0x0f]),
            (2, &[1, 2, 3, 0, 2], &[0b00_11_10_01, 0b10]),
            (6, &[0x3f, 0x01, 0x20, 0x21, 0x05], &[0x7f, 0x00, 0x86, 0x05]),
        ];
        for (bits, elements, packed) in cases {
            let mut actual_packed = vec![0xff; packed.len()];
            let mut actual_elements = vec![0xff; elements.len()];
            pack_bits(bits, elements, &mut actual_packed);
            unpack_bits(bits, packed, &mut actual_elements);
            assert_eq!(actual_packed, packed);
            assert_eq!(actual_elements, elements);
        }
    }
}
