//! Affine dequantization.

/// Replaces each of `values` with `(value - zero_point) * scale`. Each `group_size` consecutive elements of the tensor
/// share a scale and a zero point, and `values` starts at its element `first_index`.
///
/// `scales` and `zero_points` must not be empty. Each repeats cyclically.
pub fn apply_scales(
    mut values: &mut [f32],
    mut first_index: u64,
    group_size: u64,
    scales: &[f32],
    zero_points: &[f32],
) {
    while !values.is_empty() {
        let get_parameter =
            |parameters: &[f32]| parameters[(first_index / group_size % parameters.len() as u64) as usize];
        let scale = get_parameter(scales);
        let zero_point = get_parameter(zero_points);
        let len = (group_size - first_index % group_size).min(values.len() as u64);
        let (group, remainder) = values.split_at_mut(len as usize);
        group.iter_mut().for_each(|value| *value = (*value - zero_point) * scale);
        values = remainder;
        first_index += len;
    }
}
