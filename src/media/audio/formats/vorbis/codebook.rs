//! Codebooks: Huffman codes whose entries are scalars or vectors (section 3).

use super::bit_reader::{BitReader, count_significant_bits, create_header_error};
use crate::{Result, error};

/// The maximum length of the codewords that one table lookup decodes.
const MAX_TABLE_BITS: u32 = 10;

#[derive(Clone, Copy, Default)]
struct Symbol(u32);

impl Symbol {
    fn new(entry: usize, length: u8) -> Self {
        Self((entry as u32) << 8 | u32::from(length))
    }

    fn entry(self) -> usize {
        (self.0 >> 8) as usize
    }

    /// The length of the codeword, or 0 for no symbol.
    fn length(self) -> u32 {
        self.0 & 0xFF
    }
}

pub struct Codebook {
    pub dimensions: usize,
    /// `dimensions` values for each entry, or nothing if the entries are scalars.
    pub vectors: Vec<f32>,
    /// The symbol for each value of the next bits. Its length is a power of two.
    table: Vec<Symbol>,
    /// The codewords that are too long for `table`, aligned to the most significant bit and sorted.
    long_codewords: Vec<(u32, Symbol)>,
}

impl Codebook {
    /// Parses a codebook, and subtracts the number of its values from `value_budget`.
    pub fn parse(reader: &mut BitReader, value_budget: &mut usize) -> Result<Self> {
        if reader.read_field(24)? != 0x56_4342 {
            return Err(create_header_error("expected a codebook sync pattern"));
        }
        let dimensions = reader.read_field(16)?;
        let entry_count = reader.read_field(24)?;
        *value_budget = value_budget.checked_sub(entry_count.saturating_mul(dimensions.max(1))).ok_or_else(|| {
            error!(
                LimitExceeded,
                "a Vorbis codebook of {entry_count}×{dimensions} values is too large for the size of its header"
            )
        })?;
        let lengths = parse_lengths(reader, entry_count)?;
        let mut codebook = Self::from_lengths(&lengths)?;
        codebook.dimensions = dimensions;
        codebook.vectors = parse_vectors(reader, entry_count, dimensions)?;
        Ok(codebook)
    }

    /// Assigns to each entry, in order, the lowest free codeword of its length. An entry of length 0 is unused.
    fn from_lengths(lengths: &[u8]) -> Result<Self> {
        let table_bits = u32::from(lengths.iter().copied().max().unwrap_or(0)).min(MAX_TABLE_BITS);
        let mut table = vec![Symbol::default(); 1 << table_bits];
        let mut long_codewords = Vec::new();
        // At most one subtree is free at each depth, and a deeper one has lower codewords.
        let mut free_subtrees = [None; 33];
        free_subtrees[0] = Some(0u32);
        let used_entries = || lengths.iter().enumerate().filter(|&(_, &length)| length > 0);
        for (entry, &length) in used_entries() {
            let (depth, codeword) = (0..=usize::from(length))
                .rev()
                .find_map(|depth| Some((depth, free_subtrees[depth].take()?)))
                .ok_or_else(|| create_header_error("a Huffman code is overspecified"))?;
            (depth + 1..=length.into()).for_each(|depth| free_subtrees[depth] = Some(codeword | 1 << (32 - depth)));
            let symbol = Symbol::new(entry, length);
            if symbol.length() > table_bits {
                long_codewords.push((codeword, symbol));
            } else {
                table[codeword.reverse_bits() as usize..]
                    .iter_mut()
                    .step_by(1 << length)
                    .for_each(|slot| *slot = symbol);
            }
        }
        long_codewords.sort_unstable_by_key(|&(codeword, _)| codeword);
        if used_entries().nth(1).is_none() {
            // Any bits decode to the only entry.
            table =
                vec![used_entries().next().map_or(Symbol::default(), |(entry, &length)| Symbol::new(entry, length))];
        } else if free_subtrees.iter().any(Option::is_some) {
            return Err(create_header_error("a Huffman code is underspecified"));
        }
        Ok(Self { dimensions: 0, vectors: Vec::new(), table, long_codewords })
    }

    /// Reads the index of an entry. Returns `None` at the end of the packet, or if the codebook has no entries.
    #[inline(always)]
    pub fn read_entry(&self, reader: &mut BitReader) -> Option<usize> {
        let bits = reader.peek();
        let mut symbol = self.table[bits as usize & (self.table.len() - 1)];
        if symbol.length() == 0 {
            symbol = self.find_long_codeword(bits)?;
        }
        reader.skip(symbol.length()).map(|()| symbol.entry())
    }

    #[cold]
    #[inline(never)]
    fn find_long_codeword(&self, bits: u32) -> Option<Symbol> {
        let bits = bits.reverse_bits();
        let index = self.long_codewords.partition_point(|&(codeword, _)| codeword <= bits).checked_sub(1)?;
        Some(self.long_codewords[index].1)
    }

    /// Like [`Codebook::read_entry`], for a codebook from [`read_vector_book`].
    #[inline(always)]
    pub fn read_vector(&self, reader: &mut BitReader) -> Option<&[f32]> {
        Some(&self.vectors[self.read_entry(reader)? * self.dimensions..][..self.dimensions])
    }
}

/// Reads from a header the index of a codebook that must have vectors.
pub fn read_vector_book(reader: &mut BitReader, codebooks: &[Codebook]) -> Result<usize> {
    let index = reader.read_index(8, codebooks.len(), "codebook index")?;
    if codebooks[index].vectors.is_empty() {
        return Err(create_header_error(format_args!("expected vectors in codebook {index}")));
    }
    Ok(index)
}

/// Returns the codeword length of each entry, from 0 to 32.
fn parse_lengths(reader: &mut BitReader, entry_count: usize) -> Result<Vec<u8>> {
    let is_ordered = reader.read_flag()?;
    let mut lengths = Vec::with_capacity(entry_count);
    if !is_ordered {
        let is_sparse = reader.read_flag()?;
        for _ in 0..entry_count {
            lengths.push(if !is_sparse || reader.read_flag()? { reader.read_field(5)? as u8 + 1 } else { 0 });
        }
        return Ok(lengths);
    }
    for length in reader.read_field(5)? as u8 + 1..=32 {
        let remaining = entry_count - lengths.len();
        let run_length = reader.read_index(count_significant_bits(remaining), remaining + 1, "codeword count")?;
        lengths.resize(lengths.len() + run_length, length);
    }
    if lengths.len() < entry_count {
        return Err(create_header_error("expected codewords of at most 32 bits"));
    }
    Ok(lengths)
}

fn read_float(reader: &mut BitReader) -> Result<f32> {
    let bits = reader.read_field(32)? as u64;
    let scale = f64::from_bits(((bits >> 21 & 0x3FF) + 1023 - 788) << 52);
    let magnitude = ((bits & 0x1F_FFFF) as f64 * scale) as f32;
    Ok(if bits >> 31 == 1 { -magnitude } else { magnitude })
}

fn parse_vectors(reader: &mut BitReader, entry_count: usize, dimensions: usize) -> Result<Vec<f32>> {
    let lookup_type = reader.read_index(4, 3, "codebook lookup type")?;
    if lookup_type == 0 {
        return Ok(Vec::new());
    }
    if dimensions == 0 {
        return Err(create_header_error("expected vectors of at least 1 dimension"));
    }
    let minimum = read_float(reader)?;
    let delta = read_float(reader)?;
    let value_bits = reader.read_field(4)? as u32 + 1;
    let is_cumulative = reader.read_flag()?;
    let is_lattice = lookup_type == 1;
    let fits_lattice = |side: &usize| side.checked_pow(dimensions as u32).is_some_and(|count| count <= entry_count);
    let value_count = if is_lattice { (1..).take_while(fits_lattice).count() } else { entry_count * dimensions };
    let mut values: Vec<f32> =
        (0..value_count).map(|_| Ok(reader.read_field(value_bits)? as f32 * delta + minimum)).collect::<Result<_>>()?;
    if is_lattice {
        // The digits of an entry's index in base `value_count`, least significant first, select its values.
        let mut digits = vec![0; if entry_count == 0 { 0 } else { dimensions }];
        let lattice_values = std::mem::replace(&mut values, Vec::with_capacity(entry_count * dimensions));
        for _ in 0..entry_count {
            values.extend(digits.iter().map(|&digit| lattice_values[digit]));
            for digit in &mut digits {
                *digit = if *digit + 1 == value_count { 0 } else { *digit + 1 };
                if *digit != 0 {
                    break;
                }
            }
        }
    }
    if is_cumulative {
        for vector in values.chunks_exact_mut(dimensions) {
            (1..dimensions).for_each(|index| vector[index] += vector[index - 1]);
        }
    }
    Ok(values)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the codewords of `lengths` as strings of bits, by a search for the lowest one that is free.
    fn assign_codewords(lengths: &[u8]) -> Vec<Vec<bool>> {
        fn find_free(prefix: Vec<bool>, length: usize, assigned: &[Vec<bool>]) -> Option<Vec<bool>> {
            if assigned.contains(&prefix) {
                return None;
            }
            if prefix.len() == length {
                return assigned.iter().all(|codeword| !codeword.starts_with(&prefix)).then_some(prefix);
            }
            [false, true].into_iter().find_map(|bit| find_free([&prefix[..], &[bit]].concat(), length, assigned))
        }
        let mut codewords = Vec::new();
        for &length in lengths {
            codewords.push(find_free(Vec::new(), length.into(), &codewords).unwrap());
        }
        codewords
    }

    #[test]
    fn random_huffman_codes_decode_to_their_entries() {
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..60 {
            let mut lengths = vec![1, 1];
            for _ in 0..round {
                // Splitting the newest leaf makes long codewords.
                let index = if random.u8(..8) > 0 { lengths.len() - 1 } else { random.usize(..lengths.len()) };
                if lengths[index] < 32 {
                    lengths[index] += 1;
                    lengths.push(lengths[index]);
                }
            }
            random.shuffle(&mut lengths);
            let bits = assign_codewords(&lengths).concat();
            let pack_byte = |bits: &[bool]| bits.iter().rfold(0, |byte, &bit| byte << 1 | u8::from(bit));
            let mut scratch = Vec::new();
            let mut reader = BitReader::new(&bits.chunks(8).map(pack_byte).collect::<Vec<_>>(), &mut scratch);
            let codebook = Codebook::from_lengths(&lengths).unwrap();
            (0..lengths.len()).for_each(|entry| assert_eq!(codebook.read_entry(&mut reader), Some(entry)));
            assert!((0..8).any(|_| codebook.read_entry(&mut reader).is_none()));
        }
    }

    #[test]
    fn a_code_must_be_complete_unless_it_has_one_entry() {
        assert!(Codebook::from_lengths(&[1, 1, 1]).is_err());
        assert!(Codebook::from_lengths(&[1, 2]).is_err());
        let mut scratch = Vec::new();
        let mut reader = BitReader::new(&[0b01], &mut scratch);
        let codebook = Codebook::from_lengths(&[0, 0, 1]).unwrap();
        assert_eq!([(); 2].map(|()| codebook.read_entry(&mut reader)), [Some(2); 2]);
        assert_eq!(Codebook::from_lengths(&[0]).unwrap().read_entry(&mut reader), None);
    }
}
