//! Properties of symbolic layouts that hold for every input size.

use crate::graph::SymInt;
use crate::graph::plan::View;
use crate::tensor::DType;

/// Whether `value` is a multiple of `factor` for all values of its symbols.
pub fn is_multiple(value: &SymInt, factor: i64) -> bool {
    value.div_floor(factor) * factor == *value
}

/// Returns the fewest `(size, stride)` axes that visit the same elements in the same order. There is at least one.
pub fn merge_axes(shape: &[SymInt], strides: &[SymInt]) -> Vec<(SymInt, SymInt)> {
    let mut axes: Vec<(SymInt, SymInt)> = Vec::new();
    for (size, stride) in shape.iter().zip(strides).filter(|(size, _)| !size.equals_constant(1)) {
        match axes.last_mut() {
            Some(outer) if outer.1 == size * stride => *outer = (&outer.0 * size, stride.clone()),
            _ => axes.push((size.clone(), stride.clone())),
        }
    }
    if axes.is_empty() { vec![(1.into(), 0.into())] } else { axes }
}

/// Returns `view` with an integer dtype of the same width, so that a shader moves its elements bit for bit.
pub fn reinterpret_as_integer(view: &View) -> Option<View> {
    let dtype =
        [DType::U8, DType::U16, DType::U32, DType::I64].into_iter().find(|dtype| dtype.bits() == view.dtype.bits())?;
    Some(View { dtype, ..view.clone() })
}

/// Whether every row of `view` along `axis` starts at a multiple of four elements from the view's first element.
pub fn has_aligned_rows(view: &View, axis: usize) -> bool {
    (0..view.shape.len())
        .all(|other| other == axis || view.shape[other].equals_constant(1) || is_multiple(&view.strides[other], 4))
}
