//! Primitives that rearrange elements.
//!
//! A permutation is moved after the operations that consume it wherever possible, so that it cancels with its inverse.

use std::ops::Range;

use super::state::{Builder, Value};
use super::value::resolve_axis;
use crate::graph::fake::{FakeTensor, Shape, format_shape};
use crate::graph::ir::{Data, Op, StoredRange};
use crate::graph::sym::SymInt;
use crate::tensor::DType;
use crate::{Result, ensure, error};

pub(super) fn invert_permutation(order: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; order.len()];
    order.iter().enumerate().for_each(|(index, &axis)| inverse[axis] = index);
    inverse
}

/// Returns the permutation that produced all of `values`, if there is one. Constants are ignored, because permuting
/// them has no run-time cost.
pub(super) fn find_common_permutation<'g>(values: impl Iterator<Item = Value<'g>>) -> Option<Vec<usize>> {
    let mut orders =
        values.filter(|value| !value.is_constant()).map(|value| value.match_permute().map(|(_, order)| order));
    let first = orders.next()??;
    orders.all(|order| order.as_ref() == Some(&first)).then_some(first)
}

/// Whether `order` makes a channels-first view of a channels-last image, and the reshape from `source` to `target`
/// changes only the spatial axes, of which at least one remains.
fn is_spatial_reshape_of_image(order: &[usize], source: &[SymInt], target: &[SymInt]) -> bool {
    let is_channels_last = order.len() > 2 && order[..2] == [0, order.len() - 1] && order[2..].is_sorted();
    is_channels_last && target.len() > 2 && target.starts_with(&source[..2])
}

/// Whether `order` swaps only the last two axes, and the reshape from `source` to `target` changes only the others.
fn is_batch_reshape_of_transpose(order: &[usize], source: &[SymInt], target: &[SymInt]) -> bool {
    let batch_rank = order.len() - 2;
    order[..batch_rank].iter().copied().eq(0..batch_rank) && target.ends_with(&source[batch_rank..])
}

impl<'g> Value<'g> {
    fn add_view(self, op: Op, params: Vec<SymInt>, shape: impl Into<Shape>) -> Result<Value<'g>> {
        self.builder.add_node(op, &[self], params, FakeTensor::new(self.dtype(), shape))
    }

    /// If this is a permutation, returns its operand and its axis order. The operand has the data's memory layout.
    pub fn match_permute(self) -> Option<(Value<'g>, Vec<usize>)> {
        let Op::Permute(order) = self.op() else { return None };
        Some((self.inputs()[0], order))
    }

    /// Returns the operand of a reshape, or `self` for any other node.
    pub fn skip_reshape(self) -> Value<'g> {
        if self.op() == Op::Reshape { self.inputs()[0] } else { self }
    }

    /// Reshapes to `shape`, which must have the same number of elements.
    pub fn reshape(self, shape: &[SymInt]) -> Result<Value<'g>> {
        let source = self.ty();
        if *source.shape == *shape {
            return Ok(self);
        }
        let target = FakeTensor::new(source.dtype, shape);
        if let (Some(source_count), Some(target_count)) = (source.static_numel(), target.static_numel()) {
            ensure!(
                source_count == target_count,
                ShapeMismatch,
                "cannot reshape {} ({source_count} elements) to {} ({target_count} elements)",
                format_shape(&source.shape),
                format_shape(shape)
            );
        }
        let message = "cannot reshape {} elements to a shape of {} elements";
        self.builder.require_equal(&source.numel(), &target.numel(), message)?;
        match self.op() {
            Op::Reshape => self.inputs()[0].reshape(shape),
            // A model may flatten the batch axes, transpose, and restore them. This keeps the transpose last.
            Op::Permute(order) if is_batch_reshape_of_transpose(&order, &source.shape, shape) => {
                let mut untransposed_shape = shape.to_vec();
                untransposed_shape.swap(shape.len() - 2, shape.len() - 1);
                self.inputs()[0].reshape(&untransposed_shape)?.transpose()
            }
            // Vision transformers convert between images and sequences this way.
            Op::Permute(order) if is_spatial_reshape_of_image(&order, &source.shape, shape) => {
                self.inputs()[0].reshape(&[&shape[..1], &shape[2..], &shape[1..2]].concat())?.move_axis(-1, 1)
            }
            _ => self.add_view(Op::Reshape, Vec::new(), shape),
        }
    }

    /// Permutes the axes, so that axis `i` of the result is axis `order[i]` of `self`.
    pub fn permute(self, order: &[usize]) -> Result<Value<'g>> {
        let shape = self.shape();
        ensure!(
            order.len() == shape.len() && (0..order.len()).all(|axis| order.contains(&axis)),
            ShapeMismatch,
            "expected a permutation of the {} axes of {}, got {order:?}",
            shape.len(),
            format_shape(&shape)
        );
        if order.is_sorted() {
            return Ok(self);
        }
        if let Some((source, inner_order)) = self.match_permute() {
            return source.permute(&order.iter().map(|&axis| inner_order[axis]).collect::<Vec<_>>());
        }
        let permuted_shape: Shape = order.iter().map(|&axis| shape[axis].clone()).collect();
        self.add_view(Op::Permute(order.to_vec()), Vec::new(), permuted_shape)
    }

    /// Moves the axis `source` to the index `destination`. A negative axis counts from the end.
    pub fn move_axis(self, source: i64, destination: i64) -> Result<Value<'g>> {
        let mut order: Vec<usize> = (0..self.rank()).collect();
        let axis = order.remove(self.axis(source)?);
        order.insert(self.axis(destination)?, axis);
        self.permute(&order)
    }

    /// Swaps the last two axes.
    pub fn transpose(self) -> Result<Value<'g>> {
        self.move_axis(-1, -2)
    }

    /// Selects the `count` indices `start + i * step` of `axis`. The caller must keep them in range.
    pub fn slice(self, axis: usize, start: &SymInt, step: &SymInt, count: &SymInt) -> Result<Value<'g>> {
        let mut shape = self.shape().to_vec();
        if start.equals_constant(0) && step.equals_constant(1) && *count == self.dim(axis as i64)? {
            return Ok(self);
        }
        if let Some((source, order)) = self.match_permute() {
            return source.slice(order[axis], start, step, count)?.permute(&order);
        }
        shape[self.axis(axis as i64)?] = count.clone();
        self.add_view(Op::Slice(axis), vec![start.clone(), step.clone()], shape)
    }

    /// Selects the indices `start..start + count` of `axis`, and requires them to be in range.
    pub fn narrow(self, axis: i64, start: impl Into<SymInt>, count: impl Into<SymInt>) -> Result<Value<'g>> {
        let start = start.into();
        let count = count.into();
        let dim = self.dim(axis)?;
        let is_in_range = start.less(0).not() * count.less(0).not() * (&start + &count).less_or_equal(&dim);
        let message = "a slice of length {} at index {} is out of range for an axis of size {}";
        self.builder.require(is_in_range, message, &[&count, &start, &dim])?;
        self.slice(self.axis(axis)?, &start, &1.into(), &count)
    }

    /// Splits a constant that occupies more than `max_bytes` of a file along its first axis. Returns each chunk with
    /// the index of its first row, or `None` if this is no such constant.
    pub fn split_stored_rows(self, max_bytes: u64) -> Result<Option<Vec<(i64, Value<'g>)>>> {
        let row_count = self.shape().first().and_then(SymInt::as_constant).filter(|_| self.dtype().bits() >= 8);
        let (Op::Constant(Data::Stored(range)), Some(row_count @ 2..)) = (self.op(), row_count) else {
            return Ok(None);
        };
        let row_bytes = range.length / row_count as u64;
        let chunk_count = range.length.div_ceil(max_bytes.max(1)).max(1);
        let rows_per_chunk = (row_count as u64).div_ceil(chunk_count) as i64;
        if rows_per_chunk >= row_count {
            return Ok(None);
        }
        let create_chunk = |first_row: i64| {
            let chunk_rows = rows_per_chunk.min(row_count - first_row);
            let mut shape = self.shape().to_vec();
            shape[0] = chunk_rows.into();
            let offset = range.offset + first_row as u64 * row_bytes;
            let data = Data::Stored(StoredRange { offset, length: chunk_rows as u64 * row_bytes, ..range });
            Ok((first_row, self.builder.add_constant(FakeTensor::new(self.dtype(), shape), data)?))
        };
        (0..row_count).step_by(rows_per_chunk as usize).map(create_chunk).collect::<Result<_>>().map(Some)
    }

    /// Reverses `axis`.
    pub fn flip(self, axis: i64) -> Result<Value<'g>> {
        let dim = self.dim(axis)?;
        self.slice(self.axis(axis)?, &(&dim - 1), &(-1).into(), &dim)
    }

    /// Broadcasts to exactly `shape`.
    pub fn expand(self, shape: &[SymInt]) -> Result<Value<'g>> {
        self.builder.require_broadcast(&self.shape(), shape)?;
        if *self.shape() == *shape { Ok(self) } else { self.add_view(Op::Expand, Vec::new(), shape) }
    }

    /// Inserts an axis of size 1, which becomes `axis` of the result.
    pub fn unsqueeze(self, axis: i64) -> Result<Value<'g>> {
        let mut shape = self.shape().to_vec();
        shape.insert(resolve_axis(axis, shape.len() + 1)?, 1.into());
        self.reshape(&shape)
    }

    /// Removes `axis`, which must have size 1.
    pub fn squeeze(self, axis: i64) -> Result<Value<'g>> {
        let mut shape = self.shape().to_vec();
        let dim = shape.remove(self.axis(axis)?);
        self.builder.require(dim.equals(1), "expected a squeezed axis to have size 1, got {}", &[&dim])?;
        self.reshape(&shape)
    }

    /// Inserts axes of size 1 until the rank is at least `rank`: at the end if `is_trailing`, and otherwise at the
    /// start.
    pub fn expand_rank(self, rank: usize, is_trailing: bool) -> Result<Value<'g>> {
        let shape = self.shape();
        let ones = vec![SymInt::from(1); rank.saturating_sub(self.rank())];
        self.reshape(&if is_trailing { [&shape[..], &ones] } else { [&ones, &shape[..]] }.concat())
    }

    /// Reshapes the range `axes` to `dims`, which must have the same number of elements.
    pub fn reshape_axes(self, axes: Range<usize>, dims: &[SymInt]) -> Result<Value<'g>> {
        let shape = self.shape();
        ensure!(
            axes.start <= axes.end && axes.end <= shape.len(),
            ShapeMismatch,
            "expected a tensor of rank {} or more, got {}",
            axes.start.max(axes.end),
            self.ty()
        );
        self.reshape(&[&shape[..axes.start], dims, &shape[axes.end..]].concat())
    }

    /// Merges the range `axes` into one axis.
    pub fn flatten(self, axes: Range<usize>) -> Result<Value<'g>> {
        let merged = SymInt::product(self.shape().get(axes.clone()).unwrap_or_default());
        self.reshape_axes(axes, &[merged])
    }

    /// Reinterprets the packed bytes as a tensor of `dtype` and `shape`.
    pub fn bitcast(self, dtype: DType, shape: &[SymInt]) -> Result<Value<'g>> {
        let ty = FakeTensor::new(dtype, shape);
        self.builder.require_equal(
            &self.ty().byte_size(),
            &ty.byte_size(),
            "cannot bitcast {} bytes to a tensor of {} bytes",
        )?;
        self.builder.add_node(Op::Bitcast, &[self], Vec::new(), ty)
    }
}

impl Builder {
    /// Returns the shape that `shapes` broadcast to. It does not check that they are compatible; see
    /// [`Self::require_broadcast`].
    pub fn broadcast_shape(&self, shapes: &[Shape]) -> Vec<SymInt> {
        let mut result = vec![SymInt::from(1); shapes.iter().map(|shape| shape.len()).max().unwrap_or(0)];
        for shape in shapes {
            for (target, dim) in result.iter_mut().rev().zip(shape.iter().rev()) {
                *target = self.abbreviate_size(&target.broadcast(dim));
            }
        }
        result
    }

    /// Requires the shape `source` to broadcast to exactly `target`; see [`Self::require`].
    pub fn require_broadcast(&self, source: &[SymInt], target: &[SymInt]) -> Result<()> {
        let format_context = || format!("cannot broadcast {} to {}", format_shape(source), format_shape(target));
        ensure!(
            source.len() <= target.len(),
            ShapeMismatch,
            "{}: expected a rank of at most {}, got {}",
            format_context(),
            target.len(),
            source.len()
        );
        let dim_pairs = source.iter().rev().zip(target.iter().rev());
        for (source_dim, target_dim) in dim_pairs.filter(|(source_dim, target_dim)| source_dim != target_dim) {
            let is_compatible = source_dim.equals(1).maximum(source_dim.equals(target_dim));
            self.require(is_compatible, "a dimension of {} does not broadcast to {}", &[source_dim, target_dim])
                .map_err(|error| error.with_context(format_context()))?;
        }
        Ok(())
    }

    /// Concatenates `inputs` along `axis`. As in PyTorch's `cat`, an input of shape `[0]` is ignored, whatever the rank
    /// of the others.
    pub fn concat<'g>(&'g self, inputs: &[Value<'g>], axis: i64) -> Result<Value<'g>> {
        let first =
            *inputs.first().ok_or_else(|| error!(InvalidArgument, "expected a tensor to concatenate, got none"))?;
        let is_empty_vector = |input: &Value<'_>| matches!(&input.shape()[..], [dim] if dim.equals_constant(0));
        let inputs: Vec<Value<'g>> = inputs.iter().copied().filter(|input| !is_empty_vector(input)).collect();
        let [first, _, ..] = inputs[..] else { return Ok(inputs.first().copied().unwrap_or(first)) };
        let axis = first.axis(axis)?;
        let mut shape = first.shape().to_vec();
        for input in &inputs[1..] {
            let format_mismatch = |property: &str| {
                format!("expected concatenated tensors of the same {property}, got {} and {}", first.ty(), input.ty())
            };
            ensure!(input.dtype() == first.dtype(), DtypeMismatch, "{}", format_mismatch("dtype"));
            ensure!(input.rank() == first.rank(), ShapeMismatch, "{}", format_mismatch("rank"));
            for (index, (dim, input_dim)) in shape.iter_mut().zip(input.shape().iter()).enumerate() {
                if index == axis {
                    *dim = self.abbreviate_size(&(&*dim + input_dim));
                    continue;
                }
                let message = "expected concatenated tensors to match on every other axis, got the sizes {} and {}";
                self.require_equal(dim, input_dim, message)?;
                // Of two equal sizes, the rest of the graph most likely uses the one whose symbols are defined first.
                if input_dim.max_symbol_id() <= dim.max_symbol_id() {
                    *dim = input_dim.clone();
                }
            }
        }
        if let Some(order) = find_common_permutation(inputs.iter().copied()) {
            let inverse = invert_permutation(&order);
            let sources: Vec<_> = inputs.iter().map(|input| input.permute(&inverse)).collect::<Result<_>>()?;
            return self.concat(&sources, order[axis] as i64)?.permute(&order);
        }
        self.add_node(Op::Concat(axis), &inputs, Vec::new(), FakeTensor::new(first.dtype(), shape))
    }

    /// Concatenates `inputs` along a new `axis`.
    pub fn stack<'g>(&'g self, inputs: &[Value<'g>], axis: i64) -> Result<Value<'g>> {
        self.concat(&inputs.iter().map(|input| input.unsqueeze(axis)).collect::<Result<Vec<_>>>()?, axis)
    }
}
