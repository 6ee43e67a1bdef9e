//! Keeps arithmetic on the 16-bit result of a float32 kernel in float32, and rounds only where a tensor is stored.
//!
//! This is more accurate, and lets a 16-bit model fuse as a float32 model does. An explicit cast in the model rounds.

use super::state::Value;
use crate::Result;
use crate::graph::ir::Op;
use crate::graph::scalar::ScalarOp;
use crate::tensor::DType;

/// The maximum number of views between a cast and the arithmetic that bypasses it.
const MAX_VIEW_DEPTH: usize = 8;

impl<'g> Value<'g> {
    /// If this is a cast from float32 to a 16-bit float, lets later arithmetic use the float32 operand instead.
    pub(super) fn mark_cast_elidable(self) {
        let cast = self.match_permute().map_or(self, |(source, _)| source);
        let is_dynamic_half = matches!(cast.dtype(), DType::F16 | DType::BF16) && !cast.is_constant();
        if is_dynamic_half && cast.op() == Op::Scalar(ScalarOp::Cast) && cast.inputs()[0].dtype() == DType::F32 {
            self.builder.state.borrow_mut().elidable_casts.insert(cast.id);
        }
    }

    /// If this is an elidable cast or a view of one, returns the same view of the cast's float32 operand.
    pub(super) fn try_elide_cast(self) -> Result<Option<Value<'g>>> {
        if !matches!(self.dtype(), DType::F16 | DType::BF16) {
            return Ok(None);
        }
        let mut source = self;
        let mut views = Vec::new();
        while !self.builder.state.borrow().elidable_casts.contains(&source.id) {
            let is_view = source.with_node(|node| node.op.is_view() && node.op != Op::Bitcast);
            if !is_view || views.len() == MAX_VIEW_DEPTH {
                return Ok(None);
            }
            views.push(source);
            source = source.inputs()[0];
        }
        let reapply_view =
            |value: Value<'g>, view: Value<'g>| match (view.op(), &view.with_node(|node| node.params.clone())[..]) {
                (Op::Permute(order), _) => value.permute(&order),
                (Op::Slice(axis), [start, step]) => value.slice(axis, start, step, &view.shape()[axis]),
                (Op::Expand, _) => value.expand(&view.shape()),
                _ => value.reshape(&view.shape()),
            };
        views.into_iter().rev().try_fold(source.inputs()[0], reapply_view).map(Some)
    }
}
