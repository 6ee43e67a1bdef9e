//! Splits a Matroska block into the packets that are laced in it.

use crate::media::container::matroska::cluster::LACING_MASK;
use crate::media::container::matroska::ebml::parse_varint;

const XIPH_LACING: u8 = 0x02;
const FIXED_LACING: u8 = 0x04;

/// Returns the packets in `data`, which follows a block header with `flags`, or `None` if their sizes are invalid.
pub fn split_laced_packets(flags: u8, mut data: &[u8]) -> Option<Vec<&[u8]>> {
    let lacing = flags & LACING_MASK;
    // The size of the last packet is implicit.
    let size_count = if lacing == 0 { 0 } else { usize::from(*data.split_off_first()?) };
    let mut sizes: Vec<u64> = Vec::new();
    for _ in 0..size_count {
        sizes.push(match lacing {
            FIXED_LACING => data.len().is_multiple_of(size_count + 1).then_some(data.len() / (size_count + 1))? as u64,
            XIPH_LACING => {
                let digits = data.split_off(..data.iter().position(|&byte| byte < 255)? + 1)?;
                digits.iter().map(|&byte| u64::from(byte)).sum()
            }
            _ => {
                let (value, length) = parse_varint(data)?;
                data = &data[length..];
                // After the first size, each value is a difference with a bias of half its range.
                let bias = (1 << (7 * length - 1)) - 1;
                sizes.last().map_or(Some(value), |previous| (previous + value).checked_sub(bias))?
            }
        });
    }
    let mut packets =
        sizes.iter().map(|&size| data.split_off(..usize::try_from(size).ok()?)).collect::<Option<Vec<_>>>()?;
    packets.push(data);
    Some(packets)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get_sizes(flags: u8, header: &[u8], data_bytes: usize) -> Option<Vec<usize>> {
        let block = [header, &vec![0; data_bytes]].concat();
        Some(split_laced_packets(flags, &block)?.iter().map(|packet| packet.len()).collect())
    }

    /// The examples of RFC 9559, section 10.3.
    #[test]
    fn each_lacing_yields_the_sizes_of_the_specification() {
        assert_eq!(get_sizes(0x80, &[], 800), Some(vec![800]));
        assert_eq!(get_sizes(0x02, &[2, 0xFF, 0xFF, 0xFF, 0x23, 0xFF, 0xF5], 2300), Some(vec![800, 500, 1000]));
        assert_eq!(get_sizes(0x06, &[2, 0x43, 0x20, 0x5E, 0xD3], 2300), Some(vec![800, 500, 1000]));
        assert_eq!(get_sizes(0x04, &[2], 2400), Some(vec![800; 3]));
    }

    #[test]
    fn sizes_that_do_not_fit_the_block_are_rejected() {
        assert_eq!(get_sizes(0x04, &[2], 2401), None);
        assert_eq!(get_sizes(0x06, &[2, 0x43, 0x20, 0x5E, 0xD3], 1299), None);
        assert_eq!(get_sizes(0x06, &[2, 0x81, 0x80], 100), None);
    }
}
