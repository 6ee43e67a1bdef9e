//! The accessors of a [`Value`], and the conversion of numbers to values.

use super::state::{Builder, Value};
use crate::graph::fake::{FakeTensor, Shape};
use crate::graph::ir::{Node, NodeId, Op};
use crate::graph::sym::SymInt;
use crate::tensor::DType;
use crate::{Result, error};

impl PartialEq for Value<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl<'g> Value<'g> {
    /// The builder that owns the node.
    pub fn builder(&self) -> &'g Builder {
        self.builder
    }

    /// The ID of the node in the finished graph.
    pub fn node_id(&self) -> NodeId {
        self.id
    }

    /// The dtype and shape.
    pub fn ty(&self) -> FakeTensor {
        self.with_node(|node| node.ty.clone())
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.with_node(|node| node.ty.dtype)
    }

    /// The dimensions.
    pub fn shape(&self) -> Shape {
        self.ty().shape
    }

    /// The number of dimensions.
    pub fn rank(&self) -> usize {
        self.with_node(|node| node.ty.shape.len())
    }

    /// Returns the non-negative index of `axis`. A negative `axis` counts from the end.
    pub fn axis(&self, axis: i64) -> Result<usize> {
        resolve_axis(axis, self.rank())
    }

    /// The size of `axis`. A negative `axis` counts from the end.
    pub fn dim(&self, axis: i64) -> Result<SymInt> {
        Ok(self.shape()[self.axis(axis)?].clone())
    }

    /// The dimensions. Returns an error unless the rank is `N`.
    pub fn dims<const N: usize>(&self) -> Result<[SymInt; N]> {
        let dims = self.shape().to_vec().try_into();
        dims.map_err(|_| error!(ShapeMismatch, "expected a tensor of rank {N}, got {}", self.ty()))
    }

    /// Whether the value is the same in every run.
    pub fn is_constant(&self) -> bool {
        self.builder.state.borrow().graph.is_constant[self.id]
    }

    /// Whether the tensor has exactly one element in every run.
    pub fn has_one_element(&self) -> bool {
        self.with_node(|node| node.ty.static_numel() == Some(1))
    }

    /// Whether the dtype is int8 or uint8.
    pub fn is_8bit_integer(&self) -> bool {
        matches!(self.dtype(), DType::I8 | DType::U8)
    }

    /// Calls `read` with the node. The builder's state is borrowed during the call, so `read` must not add nodes.
    pub(super) fn with_node<T>(&self, read: impl FnOnce(&Node) -> T) -> T {
        read(&self.builder.state.borrow().graph.nodes[self.id])
    }

    pub(super) fn op(&self) -> Op {
        self.with_node(|node| node.op.clone())
    }

    pub(super) fn inputs(&self) -> Vec<Value<'g>> {
        self.with_node(|node| node.inputs.iter().map(|&id| self.builder.get_value(id)).collect())
    }
}

/// Converts `index` to the range `0..length`, or returns `None` if it is out of range. A negative `index` counts from
/// the end.
pub fn resolve_index(index: i64, length: usize) -> Option<usize> {
    usize::try_from(if index < 0 { index + length as i64 } else { index }).ok().filter(|&index| index < length)
}

/// Converts `axis` to the range `0..rank`. A negative `axis` counts from the end.
pub(super) fn resolve_axis(axis: i64, rank: usize) -> Result<usize> {
    resolve_index(axis, rank).ok_or_else(|| error!(ShapeMismatch, "axis {axis} is out of range for rank {rank}"))
}

/// An operand of [`Value`] arithmetic: another value, or a number that adopts the other operand's dtype.
pub trait IntoValue<'g> {
    /// Converts a number to a scalar of `dtype`. A value is returned unchanged.
    fn into_value(self, builder: &'g Builder, dtype: DType) -> Result<Value<'g>>;
}

impl<'g> IntoValue<'g> for Value<'g> {
    fn into_value(self, _: &'g Builder, _: DType) -> Result<Value<'g>> {
        Ok(self)
    }
}

impl<'g> IntoValue<'g> for f64 {
    fn into_value(self, builder: &'g Builder, dtype: DType) -> Result<Value<'g>> {
        let vector = match dtype {
            DType::F32 => builder.add_vector(dtype, &[self as f32])?,
            _ => builder.add_vector(DType::F64, &[self])?.cast(dtype)?,
        };
        vector.reshape(&[])
    }
}

impl<'g> IntoValue<'g> for SymInt {
    fn into_value(self, builder: &'g Builder, dtype: DType) -> Result<Value<'g>> {
        builder.add_sizes(&[self])?.reshape(&[])?.cast(dtype)
    }
}

impl<'g> IntoValue<'g> for &SymInt {
    fn into_value(self, builder: &'g Builder, dtype: DType) -> Result<Value<'g>> {
        self.clone().into_value(builder, dtype)
    }
}

impl<'g> IntoValue<'g> for i64 {
    fn into_value(self, builder: &'g Builder, dtype: DType) -> Result<Value<'g>> {
        SymInt::from(self).into_value(builder, dtype)
    }
}
