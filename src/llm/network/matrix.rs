//! A weight matrix in a file, and the graph nodes that multiply by it or read its rows.

use crate::graph::{
    Builder, Data, EncodedMatrix, FakeTensor, GateActivation, MAX_PROJECTION_MATRICES, RmsNorm, StoredRange, SymInt,
    Value, WeightFormat,
};
use crate::tensor::DType;
use crate::{Result, ensure};

/// A part of a matrix has a multiple of this many rows where it can, so that no kernel's tile spans two parts.
const PART_ROW_MULTIPLE: u64 = 256;

/// A matrix with one row for each output. It enters the graph in parts of at most `max_part_bytes`.
#[derive(Clone, Copy)]
pub struct Matrix {
    /// The encoding of each row.
    pub format: WeightFormat,
    /// The location of the rows.
    pub range: StoredRange,
    pub(super) max_part_bytes: u64,
    /// The number of outputs, which is at least 1.
    pub row_count: u64,
    /// The number of inputs, which is at least 1.
    pub column_count: u64,
}

impl Matrix {
    fn row_bytes(self) -> u64 {
        self.range.length / self.row_count
    }

    /// Returns `row_count` rows from `first_row`, which must lie inside the matrix.
    pub fn slice_rows(self, first_row: u64, row_count: u64) -> Matrix {
        let offset = self.range.offset + first_row * self.row_bytes();
        Matrix { row_count, range: StoredRange { offset, length: row_count * self.row_bytes(), ..self.range }, ..self }
    }

    /// Returns the row count of parts that are within the limit and about equal.
    fn get_part_row_count(self) -> u64 {
        let max_row_count = (self.max_part_bytes / self.row_bytes()).max(1);
        if self.row_count <= max_row_count || max_row_count < PART_ROW_MULTIPLE {
            return max_row_count.min(self.row_count);
        }
        let part_count = self.row_count.div_ceil(max_row_count / PART_ROW_MULTIPLE * PART_ROW_MULTIPLE);
        self.row_count.div_ceil(part_count).next_multiple_of(PART_ROW_MULTIPLE)
    }

    /// Adds the parts as constants. Equal constants are merged, so a tied embedding is loaded once.
    fn add_parts(self, graph: &Builder, part_row_count: u64) -> Result<Vec<EncodedMatrix<'_>>> {
        let add_part = |first_row: u64| {
            let part = self.slice_rows(first_row, part_row_count.min(self.row_count - first_row));
            let shape = [part.row_count, part.row_bytes()].map(|size| SymInt::from(size as i64));
            let bytes = graph.add_constant(FakeTensor::new(DType::U8, shape), Data::Stored(part.range))?;
            Ok(EncodedMatrix { bytes, format: self.format })
        };
        (0..self.row_count).step_by(part_row_count as usize).map(add_part).collect()
    }

    /// Decodes the rows at the int32 `indices: [T]` to `[T, column_count]`.
    pub fn gather_rows(self, indices: Value<'_>) -> Result<Value<'_>> {
        let part_row_count = self.get_part_row_count();
        let parts = self.add_parts(indices.builder(), part_row_count)?;
        let mut results = parts
            .into_iter()
            .zip(0..)
            .map(|(part, index)| part.gather_rows(indices, self.column_count as i64, index * part_row_count as i64));
        let first = results.next().expect("a matrix has at least one row")?;
        results.try_fold(first, |sum, rows| sum.add(rows?))
    }
}

fn concatenate_columns<'g>(results: &[Value<'g>]) -> Result<Value<'g>> {
    match results {
        &[result] => Ok(result),
        _ => results[0].builder().concat(results, -1),
    }
}

/// Multiplies `x`, after `norm`, by each of `matrices`, and concatenates the results along the last axis.
pub fn project<'g>(x: Value<'g>, matrices: &[Matrix], norm: Option<RmsNorm<'g>>) -> Result<Value<'g>> {
    let mut parts = Vec::new();
    for matrix in matrices {
        parts.extend(matrix.add_parts(x.builder(), matrix.get_part_row_count())?);
    }
    let results = parts.chunks(MAX_PROJECTION_MATRICES).map(|parts| x.matmul_quantized(parts, norm, None));
    concatenate_columns(&results.collect::<Result<Vec<_>>>()?)
}

/// Computes `activation(gate · x) * (up · x)`, after applying `norm` to `x`.
pub fn project_gated<'g>(
    x: Value<'g>,
    [gate, up]: [Matrix; 2],
    norm: Option<RmsNorm<'g>>,
    activation: GateActivation,
) -> Result<Value<'g>> {
    ensure!(
        gate.row_count == up.row_count,
        CorruptFile,
        "expected an up projection with the gate's {} rows, got {}",
        gate.row_count,
        up.row_count
    );
    let part_row_count = gate.get_part_row_count().min(up.get_part_row_count());
    let pairs =
        gate.add_parts(x.builder(), part_row_count)?.into_iter().zip(up.add_parts(x.builder(), part_row_count)?);
    let results = pairs.map(|(gate, up)| x.matmul_quantized(&[gate, up], norm, Some(activation)));
    concatenate_columns(&results.collect::<Result<Vec<_>>>()?)
}

/// Multiplies `x` by the selected experts of `stacks`; see [`Value::matmul_experts`]. No expert spans two parts.
pub fn project_experts<'g>(
    x: Value<'g>,
    stacks: &[Matrix],
    expert_ids: Value<'g>,
    expert_rows: usize,
    gate: Option<GateActivation>,
) -> Result<Value<'g>> {
    let expert_count = stacks[0].row_count / expert_rows as u64;
    let expert_bytes = stacks.iter().fold(0, |max, stack| stack.range.length.max(max)) / expert_count;
    let part_count = expert_count.div_ceil((stacks[0].max_part_bytes / expert_bytes).max(1));
    let part_expert_count = expert_count.div_ceil(part_count) as usize;
    let mut parts = Vec::new();
    for stack in stacks {
        parts.push(stack.add_parts(x.builder(), (part_expert_count * expert_rows) as u64)?);
    }
    let project_part = |index: usize| {
        let matrices: Vec<_> = parts.iter().map(|parts| parts[index]).collect();
        x.matmul_experts(&matrices, expert_ids, expert_rows, index * part_expert_count, gate)
    };
    (1..parts[0].len()).try_fold(project_part(0)?, |sum, index| sum.add(project_part(index)?))
}
