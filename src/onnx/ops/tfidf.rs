//! `TfIdfVectorizer`, which counts the n-grams of token sequences.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::context::OpContext;
use super::operator::{Operator, define_op};
use crate::graph::{FakeTensor, SymInt, Value};
use crate::tensor::DType;
use crate::{Result, ensure};

pub(super) const OPERATORS: &[Operator] =
    &[define_op("TfIdfVectorizer", lower_tfidf_vectorizer).with_limits("Tokens must be integers.")];

struct NgramCounter {
    /// The output column of each n-gram in the pool.
    columns: BTreeMap<Vec<i64>, usize>,
    ngram_lengths: RangeInclusive<usize>,
    max_skip_count: usize,
}

impl NgramCounter {
    fn from_attributes(op: &OpContext<'_>, ngram_indexes: &[i64]) -> Result<Self> {
        let has_strings = op.get_strings("pool_strings")?.is_some();
        ensure!(!has_strings, UnsupportedOperator, "attribute \"pool_strings\" is not supported: use \"pool_int64s\"");
        let pool = op.get_required("pool_int64s", OpContext::get_ints)?;
        // Despite its name, this attribute has the offset in the pool of the n-grams of each length.
        let offsets = op.get_required("ngram_counts", OpContext::get_ints)?;
        let pool_length = pool.len() as i64;
        let is_valid = offsets.is_sorted() && offsets.iter().all(|offset| (0..=pool_length).contains(offset));
        ensure!(
            is_valid,
            InvalidArgument,
            "ngram_counts must be ascending offsets from 0 to {pool_length}, got {offsets:?}"
        );
        let ends = offsets.iter().skip(1).copied().chain([pool_length]);
        let sections = offsets.iter().zip(ends).map(|(&start, end)| &pool[start as usize..end as usize]);
        let ngrams: Vec<&[i64]> =
            (1..).zip(sections).flat_map(|(length, section)| section.chunks_exact(length)).collect();
        ensure!(
            ngrams.len() <= ngram_indexes.len()
                && ngram_indexes.iter().all(|column| (0..SymInt::MAX_DIM).contains(column)),
            InvalidArgument,
            "ngram_indexes must have a non-negative output column for each of the {} n-grams",
            ngrams.len()
        );
        let mut columns = BTreeMap::new();
        columns.extend(ngrams.into_iter().zip(ngram_indexes).map(|(ngram, &column)| (ngram.to_vec(), column as usize)));
        let max_length =
            columns.keys().map(Vec::len).max().unwrap_or(0).min(op.get_positive_int("max_gram_length")? as usize);
        let ngram_lengths = op.get_positive_int("min_gram_length")? as usize..=max_length;
        let max_skip_count =
            op.get_required("max_skip_count", OpContext::get_int)?.clamp(0, SymInt::MAX_DIM - 1) as usize;
        Ok(NgramCounter { columns, ngram_lengths, max_skip_count })
    }

    /// Adds the number of occurrences of each n-gram in the non-empty `tokens` to its element of `counts`.
    fn count_ngrams(&self, tokens: &[i64], counts: &mut [f32]) {
        let mut ngram = Vec::new();
        for length in self.ngram_lengths.clone() {
            let max_stride =
                if length == 1 { 1 } else { (self.max_skip_count + 1).min((tokens.len() - 1) / (length - 1)) };
            for stride in 1..=max_stride {
                for start in 0..tokens.len() - (length - 1) * stride {
                    ngram.clear();
                    ngram.extend(tokens[start..].iter().step_by(stride).take(length));
                    if let Some(&column) = self.columns.get(&ngram) {
                        counts[column] += 1.0;
                    }
                }
            }
        }
    }
}

fn lower_tfidf_vectorizer<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let tokens = op.input(0)?.cast(DType::I64)?;
    let ngram_indexes = op.get_required("ngram_indexes", OpContext::get_ints)?;
    let counter = NgramCounter::from_attributes(op, &ngram_indexes)?;
    let column_count = ngram_indexes.iter().max().map_or(0, |max| max + 1);
    let shape = [&tokens.shape()[..tokens.axis(-1)?], &[column_count.into()]].concat();
    let counts = op.graph.add_host_kernel(&[tokens], FakeTensor::new(DType::F32, shape), move |inputs, output| {
        let counts = bytemuck::cast_slice_mut::<u8, f32>(output);
        counts.fill(0.0);
        let sequence_length = inputs[0].shape[inputs[0].shape.len() - 1];
        let sequences = inputs[0].elements::<i64>().chunks(sequence_length.max(1));
        sequences
            .zip(counts.chunks_mut(column_count as usize))
            .for_each(|(tokens, counts)| counter.count_ngrams(tokens, counts));
        Ok(())
    })?;
    let mode = op.get_enum("mode", &["TF", "IDF", "TFIDF"])?;
    let weights = op.get_floats("weights")?.filter(|_| mode != "TF");
    let frequencies = if mode == "IDF" { counts.min(1)? } else { counts };
    weights.map_or(Ok(frequencies), |weights| frequencies.mul(op.graph.add_vector(DType::F32, &weights)?))
}
