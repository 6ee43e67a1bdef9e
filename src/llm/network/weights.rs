//! Looks up a model's tensors by name, checks their types and shapes, and records which ones were used.

use std::cell::Cell;
use std::collections::HashMap;

use super::matrix::Matrix;
use crate::graph::{Builder, Data, FakeTensor, StoredRange, SymInt, Value, WeightFormat};
use crate::llm::model_file::TensorEntry;
use crate::tensor::{BlockType, DType};
use crate::{Result, ensure, error};

/// The tensors of one model.
pub struct Weights<'g> {
    graph: &'g Builder,
    entries: &'g [TensorEntry],
    index_by_name: HashMap<&'g str, usize>,
    is_used: Vec<Cell<bool>>,
    /// The size of the tensors that [`Self::skip_tensors`] has excluded.
    skipped_bytes: Cell<u64>,
    max_part_bytes: u64,
}

fn get_range(entry: &TensorEntry) -> StoredRange {
    StoredRange { file: entry.file, offset: entry.offset, length: entry.length }
}

fn get_format(entry: &TensorEntry) -> Result<WeightFormat> {
    let float = DType::from_name(&entry.dtype).filter(|dtype| matches!(dtype, DType::F32 | DType::F16 | DType::BF16));
    let format =
        float.map(WeightFormat::Float).or_else(|| BlockType::from_name(&entry.dtype).map(WeightFormat::Blocks));
    format.ok_or_else(|| {
        let TensorEntry { name, dtype, .. } = entry;
        error!(Unsupported, "expected float32, float16, bfloat16 or a block format in tensor {name:?}, got {dtype}")
    })
}

impl<'g> Weights<'g> {
    pub(super) fn new(graph: &'g Builder, entries: &'g [TensorEntry], max_part_bytes: u64) -> Self {
        let index_by_name = entries.iter().map(|entry| entry.name.as_str()).zip(0..).collect();
        Weights {
            graph,
            entries,
            index_by_name,
            is_used: vec![Cell::new(false); entries.len()],
            skipped_bytes: Cell::new(0),
            max_part_bytes,
        }
    }

    /// Whether the model has the tensor `name`.
    pub fn contains(&self, name: &str) -> bool {
        self.index_by_name.contains_key(name)
    }

    /// Returns the entry of the tensor `name`, and marks it as used.
    pub fn take_entry(&self, name: &str) -> Result<&'g TensorEntry> {
        let index = *self
            .index_by_name
            .get(name)
            .ok_or_else(|| error!(CorruptFile, "the tensor {name:?}, which the architecture requires, is missing"))?;
        self.is_used[index].set(true);
        Ok(&self.entries[index])
    }

    /// Accepts the unused tensors whose names start with `prefix`, and excludes them from [`Self::get_loaded_bytes`].
    pub fn skip_tensors(&self, prefix: &str) {
        for (entry, is_used) in self.entries.iter().zip(&self.is_used) {
            if entry.name.starts_with(prefix) && !is_used.replace(true) {
                self.skipped_bytes.set(self.skipped_bytes.get().saturating_add(entry.length));
            }
        }
    }

    /// Returns the size in the file of the tensors that the device holds.
    pub fn get_loaded_bytes(&self) -> u64 {
        self.entries.iter().map(|entry| entry.length).fold(0, u64::saturating_add) - self.skipped_bytes.get()
    }

    /// Returns the float tensor `name` as float32 of `shape`, outermost first. Axes of size 1 may differ in the file.
    pub fn get_tensor(&self, name: &str, shape: &[usize]) -> Result<Value<'g>> {
        let entry = self.take_entry(name)?;
        let WeightFormat::Float(dtype) = get_format(entry)? else {
            return Err(error!(Unsupported, "expected a float type in tensor {name:?}, got {}", entry.dtype));
        };
        let expected: Vec<u64> = shape.iter().rev().map(|&size| size as u64).collect();
        let is_significant = |size: &&u64| **size != 1;
        ensure!(
            entry.shape.iter().filter(is_significant).eq(expected.iter().filter(is_significant)),
            CorruptFile,
            "expected tensor {name:?} to have shape {expected:?}, got {:?}",
            entry.shape
        );
        let shape: Vec<SymInt> = shape.iter().map(|&size| (size as i64).into()).collect();
        self.graph.add_constant(FakeTensor::new(dtype, shape), Data::Stored(get_range(entry)))?.cast(DType::F32)
    }

    /// [`Self::get_tensor`] for an optional vector of `length` elements.
    pub fn find_vector(&self, name: &str, length: usize) -> Result<Option<Value<'g>>> {
        self.contains(name).then(|| self.get_tensor(name, &[length])).transpose()
    }

    /// Returns the matrix `name`, which must have `column_count` inputs and, if present, `row_count` outputs.
    pub fn get_matrix(&self, name: &str, row_count: Option<usize>, column_count: usize) -> Result<Matrix> {
        self.get_stack(name, 1, row_count, column_count)
    }

    /// Returns the rows of all `matrix_count` matrices of the tensor `name`; see [`Self::get_matrix`].
    pub fn get_stack(
        &self,
        name: &str,
        matrix_count: usize,
        row_count: Option<usize>,
        column_count: usize,
    ) -> Result<Matrix> {
        let entry = self.take_entry(name)?;
        let format = get_format(entry)?;
        let matrix_rows = entry.shape.get(1).copied().unwrap_or(1);
        let actual_rows = matrix_rows.saturating_mul(matrix_count as u64);
        let column_count = column_count as u64;
        let expected_bytes = format.get_row_bytes(column_count).and_then(|bytes| bytes.checked_mul(actual_rows));
        ensure!(
            entry.shape.first() == Some(&column_count)
                && row_count.is_none_or(|count| count as u64 == matrix_rows)
                && (1..=i32::MAX as u64).contains(&actual_rows)
                && entry.length > 0
                && expected_bytes == Some(entry.length),
            CorruptFile,
            "expected tensor {name:?} to have shape [{column_count}, {}{}], got {:?}",
            row_count.map_or("rows".into(), |count| count.to_string()),
            if matrix_count > 1 { format!(", {matrix_count}") } else { String::new() },
            entry.shape
        );
        let range = get_range(entry);
        Ok(Matrix { format, range, max_part_bytes: self.max_part_bytes, row_count: actual_rows, column_count })
    }

    /// Fails if the architecture did not use a tensor, since the model would then compute something else.
    pub fn check_all_used(&self) -> Result<()> {
        let mut unused = self.entries.iter().zip(&self.is_used).filter(|(_, is_used)| !is_used.get());
        let Some((first, _)) = unused.next() else { return Ok(()) };
        Err(error!(
            Unsupported,
            "this variant of the architecture is not supported: it has the unknown tensor {:?}, and {} more",
            first.name,
            unused.count()
        ))
    }
}
