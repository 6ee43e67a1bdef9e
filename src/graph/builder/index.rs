//! Gather and scatter: primitives that address elements through index tensors.

use super::state::Value;
use crate::graph::fake::FakeTensor;
use crate::graph::ir::{Indexing, Op};
use crate::graph::scalar::Binary;
use crate::graph::sym::SymInt;
use crate::tensor::{DType, DTypeKind};
use crate::{Result, ensure};

impl<'g> Value<'g> {
    /// Gathers a tensor of `shape` from the elements that `indexing` and the broadcast `indices` address.
    pub fn gather(self, indexing: Indexing, indices: &[Value<'g>], shape: &[SymInt]) -> Result<Value<'g>> {
        let inputs = [vec![self], self.prepare_indices(&indexing, indices, shape)?].concat();
        self.builder.add_node(Op::Gather(indexing), &inputs, Vec::new(), FakeTensor::new(self.dtype(), shape))
    }

    /// Returns a copy in which `updates` replace the elements that the corresponding gather would read. If `reduction`
    /// is provided, it combines each update with the old element instead.
    pub fn scatter(
        self,
        indexing: Indexing,
        indices: &[Value<'g>],
        updates: Value<'g>,
        reduction: Option<Binary>,
    ) -> Result<Value<'g>> {
        ensure!(
            updates.dtype() == self.dtype(),
            DtypeMismatch,
            "expected updates with the data's dtype {}, got {}",
            self.dtype(),
            updates.dtype()
        );
        if reduction.is_some() {
            self.require_arithmetic_dtype()?;
        }
        let inputs = [vec![self, updates], self.prepare_indices(&indexing, indices, &updates.shape())?].concat();
        self.builder.add_node(Op::Scatter(indexing, reduction), &inputs, Vec::new(), self.ty())
    }

    /// Gathers along `axis`, which the axes of `indices` replace, as NumPy's `take` does.
    pub fn take(self, axis: i64, indices: Value<'g>) -> Result<Value<'g>> {
        let data_shape = self.shape();
        let axis = self.axis(axis)?;
        let shape = [&data_shape[..axis], &indices.shape(), &data_shape[axis + 1..]].concat();
        // One constant index makes a view. Constant or symbolic data keeps the gather, which is folded.
        if let Some([index]) = indices.try_get_symbolic_elements().as_deref()
            && let Some(index) = index.as_constant()
            && self.try_get_symbolic_elements().is_none()
            && !self.is_constant()
        {
            let start = if index < 0 { &data_shape[axis] + index } else { index.into() };
            return self.narrow(axis as i64, start, 1)?.reshape(&shape);
        }
        if let Some((source, order)) = self.match_permute().filter(|_| indices.rank() == 1) {
            return source.take(order[axis] as i64, indices)?.permute(&order);
        }
        let index_axes = std::iter::repeat_n(None, indices.rank());
        let data_axes = (0..axis).map(Some).chain(index_axes).chain((axis + 1..data_shape.len()).map(Some)).collect();
        let indices = indices.expand_rank(shape.len() - axis, true)?;
        self.gather(Indexing { data_axes, indexed_axes: vec![axis] }, &[indices], &shape)
    }

    /// Gathers one element for each element of `indices`, which replaces the coordinate on `axis`, as NumPy's
    /// `take_along_axis` does.
    pub fn take_along_axis(self, axis: i64, indices: Value<'g>) -> Result<Value<'g>> {
        self.gather(self.create_axis_indexing(axis, indices)?, &[indices], &indices.shape())
    }

    /// Returns the [`Indexing`] that [`Self::take_along_axis`] uses.
    pub fn create_axis_indexing(self, axis: i64, indices: Value<'g>) -> Result<Indexing> {
        let indexed_axis = self.axis(axis)?;
        let rank = self.rank();
        ensure!(
            indices.rank() == rank,
            ShapeMismatch,
            "expected indices with the data's rank {rank}, got {}",
            indices.ty()
        );
        let data_axes = (0..rank).map(|axis| (axis != indexed_axis).then_some(axis)).collect();
        Ok(Indexing { data_axes, indexed_axes: vec![indexed_axis] })
    }

    /// Checks `indexing` and `indices` against this tensor and the addressed `shape`. Returns the indices as int32 or
    /// int64.
    fn prepare_indices(self, indexing: &Indexing, indices: &[Value<'g>], shape: &[SymInt]) -> Result<Vec<Value<'g>>> {
        ensure!(
            indexing.data_axes.len() == shape.len() && indexing.indexed_axes.len() == indices.len(),
            ShapeMismatch,
            "expected {} index tensors that address a shape of rank {}, got {} and rank {}",
            indexing.indexed_axes.len(),
            indexing.data_axes.len(),
            indices.len(),
            shape.len()
        );
        for &axis in &indexing.indexed_axes {
            self.axis(axis as i64)?;
        }
        for (data_axis, size) in indexing.data_axes.iter().zip(shape) {
            if let Some(axis) = *data_axis {
                let dim = self.dim(axis as i64)?;
                let message = "expected an index dimension of at most the data's size {}, got {}";
                self.builder.require(size.less_or_equal(&dim), message, &[&dim, size])?;
            }
        }
        let prepare_index = |index: &Value<'g>| {
            let is_integer = matches!(index.dtype().kind(), DTypeKind::Signed | DTypeKind::Unsigned);
            ensure!(is_integer, DtypeMismatch, "expected integer indices, got {}", index.dtype());
            self.builder.require_broadcast(&index.shape(), shape)?;
            if index.dtype() == DType::I32 { Ok(*index) } else { index.cast(DType::I64) }
        };
        indices.iter().map(prepare_index).collect()
    }
}
