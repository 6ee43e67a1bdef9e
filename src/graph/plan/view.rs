//! Strided views of buffers: symbolic in a plan, concrete in a run. Offsets and strides count elements.

use crate::graph::{FakeTensor, Indexing, SymInt};
use crate::tensor::DType;

/// An index into [`super::Plan::buffers`].
pub type BufferId = usize;

/// The layout of a tensor in a buffer, with symbolic sizes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View {
    /// The buffer that stores the elements.
    pub buffer: BufferId,
    /// The element type, which after a bitcast is not the buffer's.
    pub dtype: DType,
    /// The offset of the first element, in elements.
    pub offset: SymInt,
    /// The size of each axis.
    pub shape: Vec<SymInt>,
    /// The stride of each axis in elements, which may be zero or negative.
    pub strides: Vec<SymInt>,
}

/// Returns the row-major strides of `shape`.
fn compute_row_major_strides(shape: &[SymInt]) -> Vec<SymInt> {
    let mut strides = vec![SymInt::from(1); shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = &strides[axis] * &shape[axis];
    }
    strides
}

impl View {
    /// Creates a row-major view of all of `buffer`.
    pub fn dense(buffer: BufferId, ty: &FakeTensor) -> View {
        let strides = compute_row_major_strides(&ty.shape);
        View { buffer, dtype: ty.dtype, offset: 0.into(), shape: ty.shape.to_vec(), strides }
    }

    /// Whether the elements are row-major and contiguous for all values of the symbols.
    pub fn is_dense(&self) -> bool {
        let row_major_strides = compute_row_major_strides(&self.shape);
        (0..self.shape.len())
            .all(|axis| self.shape[axis].equals_constant(1) || self.strides[axis] == row_major_strides[axis])
    }

    /// Returns the view whose axis `i` is this view's axis `order[i]`.
    pub fn permute(&self, order: &[usize]) -> View {
        let permute_values = |values: &[SymInt]| order.iter().map(|&axis| values[axis].clone()).collect();
        View { shape: permute_values(&self.shape), strides: permute_values(&self.strides), ..self.clone() }
    }

    pub(super) fn slice(&self, axis: usize, start: &SymInt, step: &SymInt, count: &SymInt) -> View {
        let mut view = self.clone();
        view.offset = &self.offset + start * &self.strides[axis];
        view.shape[axis] = count.clone();
        view.strides[axis] = step * &self.strides[axis];
        view
    }

    pub(super) fn broadcast(&self, shape: &[SymInt]) -> View {
        let added_rank = shape.len() - self.shape.len();
        let get_stride = |axis: usize| match axis.checked_sub(added_rank) {
            None => 0.into(),
            Some(source_axis) if self.shape[source_axis] == shape[axis] => self.strides[source_axis].clone(),
            Some(source_axis) => &self.strides[source_axis] * self.shape[source_axis].equals(1).not(),
        };
        View { shape: shape.to_vec(), strides: (0..shape.len()).map(get_stride).collect(), ..self.clone() }
    }

    /// Returns a view of the same elements with `shape`, or `None` if that requires a copy.
    pub(super) fn reshape(&self, shape: &[SymInt]) -> Option<View> {
        if self.is_dense() {
            return Some(View { shape: shape.to_vec(), strides: compute_row_major_strides(shape), ..self.clone() });
        }
        // Merges adjacent axes whose elements are evenly spaced. Each entry is (length, stride), innermost first.
        let mut merged_axes: Vec<(SymInt, SymInt)> = Vec::new();
        for (dim, stride) in self.shape.iter().zip(&self.strides).rev().filter(|(dim, _)| !dim.equals_constant(1)) {
            match merged_axes.last_mut() {
                Some((length, inner_stride)) if &*length * &*inner_stride == *stride => *length = &*length * dim,
                _ => merged_axes.push((dim.clone(), stride.clone())),
            }
        }
        let mut strides = vec![SymInt::from(0); shape.len()];
        let mut axes = (0..shape.len()).rev();
        for (length, inner_stride) in merged_axes {
            let mut covered_length = SymInt::from(1);
            while covered_length != length {
                let axis = axes.next()?;
                strides[axis] = &covered_length * &inner_stride;
                covered_length = covered_length * &shape[axis];
            }
        }
        axes.all(|axis| shape[axis].equals_constant(1)).then(|| View { shape: shape.to_vec(), strides, ..self.clone() })
    }

    /// Returns the `table` operand of a gather or scatter that iterates over `shape`: the axes of `shape`, followed by
    /// the indexed axes of this view.
    pub(super) fn to_index_table(&self, indexing: &Indexing, shape: &[SymInt]) -> View {
        let iterated_strides =
            indexing.data_axes.iter().map(|data_axis| data_axis.map_or(0.into(), |axis| self.strides[axis].clone()));
        let select_indexed = |values: &'_ [SymInt]| -> Vec<SymInt> {
            indexing.indexed_axes.iter().map(|&axis| values[axis].clone()).collect()
        };
        let strides = iterated_strides.chain(select_indexed(&self.strides)).collect();
        View { shape: [shape, &select_indexed(&self.shape)].concat(), strides, ..self.clone() }
    }

    /// Evaluates the view, or returns `None` if its offset, shape or strides are symbolic.
    pub fn to_constant_operand(&self) -> Option<Operand> {
        let mut parts = self.shape.iter().chain(&self.strides).chain([&self.offset]);
        parts.all(|part| part.as_constant().is_some()).then_some(())?;
        let mut operand = self.create_operand();
        self.evaluate_into(&[], &mut operand).map(|()| operand)
    }

    /// Creates an operand of this view's rank, for [`Self::evaluate_into`] to fill.
    pub(super) fn create_operand(&self) -> Operand {
        let rank = self.shape.len();
        Operand { buffer: self.buffer, dtype: self.dtype, offset: 0, shape: vec![0; rank], strides: vec![0; rank] }
    }

    /// Evaluates the sizes into `operand`. Returns `None` if one is negative or too large to address.
    pub(super) fn evaluate_into(&self, symbols: &[i64], operand: &mut Operand) -> Option<()> {
        let evaluate = |value: &SymInt| i32::try_from(value.evaluate(symbols)).ok();
        for (size, symbolic_size) in operand.shape.iter_mut().zip(&self.shape) {
            *size = evaluate(symbolic_size)?.try_into().ok()?;
        }
        let is_empty = operand.is_empty();
        operand.offset = if is_empty { 0 } else { evaluate(&self.offset)?.try_into().ok()? };
        for (axis, stride) in operand.strides.iter_mut().enumerate() {
            *stride = if is_empty || operand.shape[axis] == 1 { 0 } else { evaluate(&self.strides[axis])? as isize };
        }
        Some(())
    }
}

/// A [`View`] with its sizes evaluated. An axis of size 1 has stride 0; so has every axis of an empty operand.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    /// The buffer that stores the elements.
    pub buffer: BufferId,
    /// The element type.
    pub dtype: DType,
    /// The offset of the first element, in elements.
    pub offset: usize,
    /// The size of each axis.
    pub shape: Vec<usize>,
    /// The stride of each axis in elements, which may be zero or negative.
    pub strides: Vec<isize>,
}

impl Operand {
    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The number of elements. Saturates, which only a broadcast or a `table` can cause.
    pub fn numel(&self) -> usize {
        self.shape.iter().fold(1, |count, &dim| count.saturating_mul(dim))
    }

    /// The byte range of the buffer that a dense operand occupies.
    pub fn byte_range(&self) -> std::ops::Range<usize> {
        let count_bytes = |element_count: usize| (element_count as u64 * self.dtype.bits() as u64).div_ceil(8) as usize;
        count_bytes(self.offset)..count_bytes(self.offset + self.numel())
    }

    /// Whether every element is inside a buffer of `buffer_bytes` bytes.
    pub(super) fn is_in_bounds(&self, buffer_bytes: usize) -> bool {
        let extents = self.shape.iter().zip(&self.strides).map(|(&dim, &stride)| (dim as i128 - 1) * stride as i128);
        let first = self.offset as i128;
        let (min_offset, max_offset) = extents.fold((first, first), |(min_offset, max_offset), extent| {
            (min_offset + extent.min(0), max_offset + extent.max(0))
        });
        self.is_empty() || (min_offset >= 0 && (max_offset + 1) * self.dtype.bits() as i128 <= buffer_bytes as i128 * 8)
    }
}
