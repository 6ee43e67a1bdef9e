//! Layout operations that many operators share, composed from the view primitives.

use super::state::Value;
use super::value::IntoValue;
use crate::Result;
use crate::graph::ir::{Data, Op};
use crate::graph::sym::SymInt;

impl<'g> Value<'g> {
    /// Selects `index` of `axis`, and removes that axis.
    pub fn select_index(self, axis: i64, index: impl Into<SymInt>) -> Result<Value<'g>> {
        self.narrow(axis, index, 1)?.squeeze(axis)
    }

    /// Returns the int64 indices of `axis`, in a shape that broadcasts against this tensor.
    pub fn create_axis_indices(self, axis: i64) -> Result<Value<'g>> {
        self.builder.iota(self.dim(axis)?)?.expand_rank(self.rank() - self.axis(axis)?, true)
    }

    /// Reshapes `axis` to the two axes `[outer_size, size / outer_size]`.
    pub fn split_axis(self, axis: i64, outer_size: impl Into<SymInt>) -> Result<Value<'g>> {
        let axis_index = self.axis(axis)?;
        let outer_size = outer_size.into();
        let dim = self.dim(axis)?;
        let inner_size = dim.div_floor(&outer_size);
        let is_divisible = SymInt::from(0).less(&outer_size) * (&inner_size * &outer_size).equals(&dim);
        self.builder.require(is_divisible, "an axis of size {} is not divisible by {}", &[&dim, &outer_size])?;
        self.reshape_axes(axis_index..axis_index + 1, &[outer_size, inner_size])
    }

    /// Repeats each index of `axis` `count` times consecutively.
    pub fn repeat_interleave(self, axis: i64, count: impl Into<SymInt>) -> Result<Value<'g>> {
        let axis = self.axis(axis)?;
        let mut shape = self.shape().to_vec();
        shape.insert(axis + 1, count.into());
        self.unsqueeze(axis as i64 + 1)?.expand(&shape)?.flatten(axis..axis + 2)
    }

    /// Pads `axis` with `before` leading and `after` trailing copies of the scalar `fill`. A negative count crops.
    pub fn pad(
        self,
        axis: i64,
        before: impl Into<SymInt>,
        after: impl Into<SymInt>,
        fill: impl IntoValue<'g>,
    ) -> Result<Value<'g>> {
        let builder = self.builder;
        let axis_index = self.axis(axis)?;
        let before = before.into();
        let after = after.into();
        let fill = fill.into_value(builder, self.dtype())?;
        if let Some((source, order)) = self.match_permute() {
            return source.pad(order[axis_index] as i64, before, after, fill)?.permute(&order);
        }
        let dim = self.dim(axis)?;
        let padded_size = &dim + &before + &after;
        let message = "the pads {} and {} remove more elements than an axis of size {} has";
        builder.require(padded_size.less(0).not(), message, &[&before, &after, &dim])?;
        let crop_start = builder.abbreviate_size(&(-&before).maximum(0).minimum(&dim));
        let cropped_size = builder.abbreviate_size(&(dim - &crop_start + after.minimum(0)).maximum(0));
        let leading_size = before.maximum(0).minimum(&padded_size);
        let trailing_size = padded_size - &leading_size - &cropped_size;
        let create_padding = |size: SymInt| {
            let mut shape = self.shape().to_vec();
            shape[axis_index] = size;
            (!shape[axis_index].equals_constant(0)).then(|| fill.expand(&shape)).transpose()
        };
        let cropped = self.slice(axis_index, &crop_start, &1.into(), &cropped_size)?;
        let inputs = [create_padding(leading_size)?, Some(cropped), create_padding(trailing_size)?];
        builder.concat(&inputs.into_iter().flatten().collect::<Vec<_>>(), axis)
    }

    /// Removes the zeros that were concatenated to the spatial axes of this channels-last image, and adds the leading
    /// ones to `leading_padding`. A convolution's output size implies its trailing padding.
    pub(super) fn absorb_zero_padding(self, leading_padding: &mut [SymInt]) -> Result<Value<'g>> {
        let (mut source, order) = self.match_permute().unwrap_or((self, (0..self.rank()).collect()));
        while let Op::Concat(axis) = source.op()
            && let Some(spatial_index) = order.iter().skip(1).take(leading_padding.len()).position(|&it| it == axis)
        {
            let inputs = source.inputs();
            let mut nonzero_indices = (0..inputs.len()).filter(|&index| !inputs[index].is_zero_constant());
            let (Some(image_index), None) = (nonzero_indices.next(), nonzero_indices.next()) else { break };
            for zeros in &inputs[..image_index] {
                leading_padding[spatial_index] = &leading_padding[spatial_index] + zeros.dim(axis as i64)?;
            }
            source = inputs[image_index];
        }
        source.permute(&order)
    }

    fn is_zero_constant(self) -> bool {
        let source = if self.op() == Op::Expand { self.inputs()[0] } else { self };
        matches!(source.op(), Op::Constant(Data::Inline(bytes)) if bytes.iter().all(|&byte| byte == 0))
    }

    /// Returns element `index` of this vector as a scalar. If the vector is a concatenation, the result is a constant
    /// whenever the input that contains the element is.
    pub fn get_element(mut self, mut index: i64) -> Result<Value<'g>> {
        // A model can nest concatenations to any depth, so this does not recurse.
        'descend: while self.op() == Op::Concat(0) && self.rank() == 1 {
            let mut relative_index = index;
            for input in self.inputs() {
                match input.dim(0)?.as_constant() {
                    Some(length) if relative_index < length => {
                        self = input;
                        index = relative_index;
                        continue 'descend;
                    }
                    Some(length) => relative_index -= length,
                    None => break,
                }
            }
            break;
        }
        self.select_index(0, index)?.reshape(&[])
    }
}
