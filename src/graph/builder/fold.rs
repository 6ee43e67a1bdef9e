//! Folds small nodes as they are added: shape arithmetic symbolically, and other constants with an executor.
//! Larger constants are left to the planner, which computes them when the weights are loaded.

use super::sizes::MAX_FOLDED_ELEMENTS;
use super::state::{Builder, Value};
use super::value::resolve_index;
use crate::Result;
use crate::graph::ir::{Data, Kernel, Node, Op};
use crate::graph::kernel_attributes::Reduction;
use crate::graph::scalar::{Binary, ScalarOp, Unary};
use crate::graph::sym::SymInt;
use crate::tensor::DType;

/// A small integer tensor with a static shape and symbolic elements.
struct SymbolicTensor {
    shape: Vec<usize>,
    elements: Vec<SymInt>,
}

impl SymbolicTensor {
    fn from_value(value: &Value<'_>) -> Option<SymbolicTensor> {
        Some(SymbolicTensor { elements: value.try_get_symbolic_elements()?, shape: value.ty().static_shape()? })
    }

    /// Returns the element at `coordinates`, which refer to a shape that this tensor broadcasts to.
    fn get(&self, coordinates: &[usize]) -> &SymInt {
        let trailing = &coordinates[coordinates.len() - self.shape.len()..];
        &self.elements[self.shape.iter().zip(trailing).fold(0, |offset, (&dim, &index)| offset * dim + index % dim)]
    }
}

impl Builder {
    /// Returns a constant or a `Sizes` node that equals `node`, or `None` if `node` cannot be folded now.
    pub(super) fn fold_node<'g>(&'g self, node: &Node, inputs: &[Value<'g>]) -> Result<Option<Value<'g>>> {
        let is_leaf =
            matches!(node.op, Op::Input(_) | Op::Constant(_) | Op::Kernel(Kernel::Sizes | Kernel::ReadSizes(_)));
        if is_leaf || node.ty.static_numel().is_none_or(|count| count > MAX_FOLDED_ELEMENTS) {
            return Ok(None);
        }
        if matches!(node.ty.dtype, DType::I64 | DType::I32 | DType::Bool)
            && let Some(elements) = fold_symbolically(self, node, inputs)
            && !self.may_wrap(node, &elements)?
        {
            return self.add_integer_tensor(elements, node.ty.clone()).map(Some);
        }
        let get_inline_bytes = |input: &Value<'_>| match input.op() {
            Op::Constant(Data::Inline(bytes)) => Some(bytes),
            _ => None,
        };
        let are_inputs_inline = inputs.iter().all(|input| get_inline_bytes(input).is_some());
        if !are_inputs_inline || !self.state.borrow().graph.is_foldable(node) {
            return Ok(None);
        }
        let bytes = match (&node.op, inputs.first().and_then(get_inline_bytes)) {
            (Op::Reshape | Op::Bitcast, Some(bytes)) => bytes,
            _ => {
                let root = self.push_node(node.clone())?;
                let subgraph = self.state.borrow().graph.extract_ancestor_subgraph(root.id);
                (self.evaluate)(&subgraph)?.into()
            }
        };
        self.add_constant(node.ty.clone(), Data::Inline(bytes)).map(Some)
    }

    /// Whether `node` is int32 arithmetic whose int64 `elements` may be out of range, so that a kernel must compute it.
    fn may_wrap(&self, node: &Node, elements: &[SymInt]) -> Result<bool> {
        if node.ty.dtype != DType::I32 || !matches!(node.op, Op::Scalar(_) | Op::Kernel(_)) {
            return Ok(false);
        }
        for element in elements {
            let is_in_range = element.less(i64::from(i32::MIN)).not() * element.less_or_equal(i64::from(i32::MAX));
            if !self.speculate(is_in_range)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Returns the elements of an integer node, if all inputs have symbolic elements and the operation has a symbolic form.
fn fold_symbolically(builder: &Builder, node: &Node, inputs: &[Value<'_>]) -> Option<Vec<SymInt>> {
    let operands: Vec<SymbolicTensor> = inputs.iter().map(SymbolicTensor::from_value).collect::<Option<_>>()?;
    let shape = node.ty.static_shape()?;
    let fold_at_offset = |offset: usize| {
        let mut coordinates = vec![0; shape.len()];
        let mut outer_offset = offset;
        for (coordinate, dim) in coordinates.iter_mut().zip(&shape).rev() {
            *coordinate = outer_offset % dim;
            outer_offset /= dim;
        }
        fold_element(builder, node, &operands, offset, coordinates)
    };
    (0..node.ty.static_numel()? as usize).map(fold_at_offset).collect()
}

/// Returns the output element at `coordinates`, whose row-major offset is `offset`.
fn fold_element(
    builder: &Builder,
    node: &Node,
    operands: &[SymbolicTensor],
    offset: usize,
    mut coordinates: Vec<usize>,
) -> Option<SymInt> {
    let first = operands.first();
    Some(match &node.op {
        Op::Reshape => first?.elements.get(offset)?.clone(),
        Op::Expand => first?.get(&coordinates).clone(),
        Op::Permute(order) => {
            let mut source_coordinates = coordinates.clone();
            order.iter().zip(coordinates).for_each(|(&axis, index)| source_coordinates[axis] = index);
            first?.get(&source_coordinates).clone()
        }
        Op::Slice(axis) => {
            let [start, step] = &node.params[..] else { return None };
            coordinates[*axis] = (step * coordinates[*axis] as i64 + start).as_constant()?.try_into().ok()?;
            first.filter(|source| coordinates[*axis] < source.shape[*axis])?.get(&coordinates).clone()
        }
        Op::Concat(axis) => {
            let operand = operands.iter().find(|operand| {
                let index_in_next = coordinates[*axis].checked_sub(operand.shape[*axis]);
                coordinates[*axis] = index_in_next.unwrap_or(coordinates[*axis]);
                index_in_next.is_none()
            });
            operand?.get(&coordinates).clone()
        }
        Op::Gather(indexing) => {
            let data = first?;
            let mut data_coordinates = vec![0; data.shape.len()];
            for (data_axis, &index) in indexing.data_axes.iter().zip(&coordinates) {
                if let Some(axis) = *data_axis {
                    data_coordinates[axis] = index;
                }
            }
            for (&axis, indices) in indexing.indexed_axes.iter().zip(&operands[1..]) {
                data_coordinates[axis] = resolve_index(indices.get(&coordinates).as_constant()?, data.shape[axis])?;
            }
            data.get(&data_coordinates).clone()
        }
        Op::Scalar(op) => {
            let values: Vec<&SymInt> = operands.iter().map(|operand| operand.get(&coordinates)).collect();
            fold_scalar_op(builder, *op, node.ty.dtype, &values)?
        }
        Op::Kernel(Kernel::Iota) => (offset as i64).into(),
        Op::Kernel(Kernel::Reduce(reduction, _)) if node.ty.static_numel() == Some(1) => {
            let elements = first?.elements.iter().cloned();
            match (reduction, node.ty.dtype) {
                (_, DType::Bool) => return None,
                (Reduction::Product, _) if elements.len() <= 8 => elements.reduce(|lhs, rhs| lhs * rhs)?,
                (Reduction::Sum, _) => elements.reduce(|lhs, rhs| lhs + rhs)?,
                _ => return None,
            }
        }
        _ => return None,
    })
}

fn fold_scalar_op(builder: &Builder, op: ScalarOp, dtype: DType, operands: &[&SymInt]) -> Option<SymInt> {
    let is_bool = dtype == DType::Bool;
    let can_divide = |dividend: &SymInt, divisor: &SymInt| {
        !divisor.equals_constant(0) && !divisor.equals_constant(i64::MIN) && !dividend.equals_constant(i64::MIN)
    };
    // A model may compute a sliding window's output size as `dividend / divisor + 1`. If a guard already requires that
    // size to be positive, `dividend` is not negative, and truncating division equals floor division.
    let is_window_count = |dividend: &SymInt, divisor: &SymInt| {
        divisor.bounds().0 > 0
            && builder
                .state
                .borrow()
                .guarded_conditions
                .contains(&SymInt::from(0).less(dividend.div_floor(divisor) + 1))
    };
    Some(match (op, operands) {
        (ScalarOp::Cast, &[x]) if is_bool => x.equals(0).not(),
        (ScalarOp::Cast, &[x]) => x.clone(),
        (ScalarOp::Select, &[condition, if_true, if_false]) => condition.select(if_true, if_false),
        (ScalarOp::Unary(Unary::Not), &[x]) if is_bool => x.not(),
        (ScalarOp::Unary(Unary::Neg), &[x]) if !is_bool => -x,
        (ScalarOp::Unary(Unary::Abs), &[x]) => x.maximum(-x),
        (ScalarOp::Binary(op), &[lhs, rhs]) => match op {
            Binary::Add if !is_bool => lhs + rhs,
            Binary::Sub if !is_bool => lhs - rhs,
            Binary::Mul => lhs * rhs,
            Binary::Div if is_window_count(lhs, rhs) => lhs.div_floor(rhs),
            Binary::Div if can_divide(lhs, rhs) => lhs.div_trunc(rhs),
            Binary::Rem if can_divide(lhs, rhs) => lhs - lhs.div_trunc(rhs) * rhs,
            Binary::Min => lhs.minimum(rhs),
            Binary::Max => lhs.maximum(rhs),
            Binary::And if is_bool => lhs * rhs,
            Binary::Or if is_bool => lhs.maximum(rhs),
            Binary::Xor if is_bool => lhs.equals(rhs).not(),
            Binary::Equal => lhs.equals(rhs),
            Binary::Less => lhs.less(rhs),
            Binary::LessOrEqual => lhs.less_or_equal(rhs),
            _ => return None,
        },
        _ => return None,
    })
}
