// Convolution as an implicit GEMM, in which `lhs` is never materialized. A row is one window, a batch is one group, and
// `k` ranges over the kernel elements and the group's input channels.

// The window's origin, and the offset that the group's first channel would have there. Both may lie in the padding.
struct LhsRow { origin: vec3u, base: u32 }

fn locate_lhs_row(batch: u32, row: u32) -> LhsRow {
    let origin = get_window_origin(row);
    let pixel_index = ravel_index(origin.batch, origin.coords, get_image_shape());
    return LhsRow(origin.coords, pixel_index * params.input_channels + batch * params.group_channels);
}

// Returns zero for an element in the padding.
fn load_padded_input(lhs_row: LhsRow, k: u32) -> InputValue {
    let kernel_index = k / params.group_channels;
    let kernel_offset = get_kernel_offset(kernel_index);
    let pixel_offset = ravel_index(0u, kernel_offset, get_image_shape()) * params.input_channels;
    let offset = pixel_offset + k - kernel_index * params.group_channels;
    var value = InputValue();
    if all(lhs_row.origin + kernel_offset < get_image_shape()) { value = load_input(lhs_row.base + offset); }
    return value;
}
