//! Residues: the fine structure of the spectrum, as sums of codebook vectors (section 8).

use std::ops::Range;

use super::bit_reader::{BitReader, create_header_error};
use super::codebook::{Codebook, read_vector_book};
use crate::Result;

const PASS_COUNT: usize = 8;
/// The index of a codebook entry has at most 24 bits, so its digits after this many are zero in any base.
const MAX_ENTRY_DIGITS: usize = 24;

/// The residue types 0, 1 and 2.
#[derive(Clone, Copy, PartialEq)]
enum Format {
    /// The values of a codebook vector are evenly spaced over a partition.
    Strided,
    /// The values of a codebook vector are adjacent.
    Contiguous,
    /// Like `Contiguous`, with all channels interleaved in one vector.
    Interleaved,
}

pub struct Residue {
    format: Format,
    coded_range: Range<usize>,
    partition_size: usize,
    class_book: usize,
    /// The codebook of each class in each pass.
    books: Vec<[Option<u8>; PASS_COUNT]>,
    pass_count: usize,
}

/// The buffers that [`Residue::decode`] reuses.
#[derive(Default)]
pub struct ResidueScratch {
    interleaved: Vec<f32>,
    classes: Vec<u8>,
}

impl Residue {
    pub fn parse(reader: &mut BitReader, codebooks: &[Codebook]) -> Result<Self> {
        let format =
            [Format::Strided, Format::Contiguous, Format::Interleaved][reader.read_index(16, 3, "residue type")?];
        let coded_range = reader.read_field(24)?..reader.read_field(24)?;
        let partition_size = reader.read_field(24)? + 1;
        let class_count = reader.read_field(6)? + 1;
        let class_book = reader.read_index(8, codebooks.len(), "codebook index")?;
        if codebooks[class_book].dimensions == 0 {
            return Err(create_header_error(format_args!("expected at least 1 dimension in codebook {class_book}")));
        }
        let mut pass_masks = Vec::new();
        for _ in 0..class_count {
            pass_masks.push(reader.read_field(3)? | if reader.read_flag()? { reader.read_field(5)? << 3 } else { 0 });
        }
        let mut books = vec![[None; PASS_COUNT]; class_count];
        let mut pass_count = 1;
        for (books, pass_mask) in books.iter_mut().zip(pass_masks) {
            for pass in (0..PASS_COUNT).filter(|pass| pass_mask >> pass & 1 == 1) {
                books[pass] = Some(read_vector_book(reader, codebooks)? as u8);
                pass_count = pass_count.max(pass + 1);
            }
        }
        Ok(Self { format, coded_range, partition_size, class_book, books, pass_count })
    }

    /// Decodes into zeroed spectra of equal length. Each of `channels` has a spectrum and whether it is coded.
    ///
    /// If the packet ends early, the values that were decoded until then remain.
    pub fn decode(
        &self,
        reader: &mut BitReader,
        codebooks: &[Codebook],
        channels: Vec<(&mut [f32], bool)>,
        ResidueScratch { interleaved, classes }: &mut ResidueScratch,
    ) {
        if channels.iter().all(|&(_, is_coded)| !is_coded) {
            return;
        }
        let is_interleaved = self.format == Format::Interleaved && channels.len() > 1;
        let mut spectra: Vec<_> = channels
            .into_iter()
            .filter_map(|(spectrum, is_coded)| (is_coded || is_interleaved).then_some(spectrum))
            .collect();
        if !is_interleaved {
            self.add_passes(reader, codebooks, &mut spectra, classes);
            return;
        }
        let channel_count = spectra.len();
        interleaved.clear();
        interleaved.resize(channel_count * spectra[0].len(), 0.0);
        self.add_passes(reader, codebooks, &mut [interleaved], classes);
        if let [left, right] = &mut spectra[..] {
            let pairs = left.iter_mut().zip(right.iter_mut()).zip(interleaved.as_chunks().0);
            return pairs.for_each(|((left, right), &pair)| [*left, *right] = pair);
        }
        for (channel, spectrum) in spectra.into_iter().enumerate() {
            let pairs = spectrum.iter_mut().zip(interleaved.chunks_exact(channel_count));
            pairs.for_each(|(value, frame)| *value = frame[channel]);
        }
    }

    fn add_passes(
        &self,
        reader: &mut BitReader,
        codebooks: &[Codebook],
        vectors: &mut [&mut [f32]],
        classes: &mut Vec<u8>,
    ) -> Option<()> {
        let partition_count =
            self.coded_range.end.min(vectors[0].len()).checked_sub(self.coded_range.start)? / self.partition_size;
        let class_book = &codebooks[self.class_book];
        let vector_count = vectors.len();
        classes.resize(partition_count * vector_count, 0);
        for pass in 0..self.pass_count {
            let mut classified_count = if pass == 0 { 0 } else { partition_count };
            for partition in 0..partition_count {
                if partition == classified_count {
                    classified_count += class_book.dimensions;
                    for classes in classes.chunks_exact_mut(partition_count) {
                        // The digits of the entry are the classes of the next partitions, most significant first.
                        let mut digits = class_book.read_entry(reader)?;
                        for index in (partition..classified_count.min(partition_count + MAX_ENTRY_DIGITS)).rev() {
                            if let Some(class) = classes.get_mut(index) {
                                *class = (digits % self.books.len()) as u8;
                            }
                            digits /= self.books.len();
                        }
                    }
                }
                let start = self.coded_range.start + partition * self.partition_size;
                for (index, vector) in vectors.iter_mut().enumerate() {
                    if let Some(book) = self.books[usize::from(classes[index * partition_count + partition])][pass] {
                        let values = &mut vector[start..start + self.partition_size];
                        self.add_partition(reader, &codebooks[usize::from(book)], values)?;
                    }
                }
            }
        }
        Some(())
    }

    #[inline(always)]
    fn add_partition(&self, reader: &mut BitReader, codebook: &Codebook, values: &mut [f32]) -> Option<()> {
        if self.format == Format::Strided {
            let stride = values.len() / codebook.dimensions;
            for start in 0..stride {
                let pairs = values[start..].iter_mut().step_by(stride).zip(codebook.read_vector(reader)?);
                pairs.for_each(|(sum, value)| *sum += value);
            }
            return Some(());
        }
        let remainder = match codebook.dimensions {
            1 => add_vectors::<1>(reader, codebook, values)?,
            2 => add_vectors::<2>(reader, codebook, values)?,
            4 => add_vectors::<4>(reader, codebook, values)?,
            8 => add_vectors::<8>(reader, codebook, values)?,
            _ => values,
        };
        for sums in remainder.chunks_mut(codebook.dimensions) {
            sums.iter_mut().zip(codebook.read_vector(reader)?).for_each(|(sum, value)| *sum += value);
        }
        Some(())
    }
}

/// Adds a vector to each whole chunk of `values`, and returns the remainder.
#[inline(never)]
fn add_vectors<'a, const DIMENSIONS: usize>(
    reader: &mut BitReader,
    codebook: &Codebook,
    values: &'a mut [f32],
) -> Option<&'a mut [f32]> {
    let vectors = codebook.vectors.as_chunks::<DIMENSIONS>().0;
    let (chunks, remainder) = values.as_chunks_mut::<DIMENSIONS>();
    // A copy of the reader stays in registers.
    let mut local_reader = *reader;
    let result = chunks.iter_mut().try_for_each(|sums| {
        let vector = vectors[codebook.read_entry(&mut local_reader)?];
        *sums = std::array::from_fn(|index| sums[index] + vector[index]);
        Some(())
    });
    *reader = local_reader;
    result.map(|()| remainder)
}
