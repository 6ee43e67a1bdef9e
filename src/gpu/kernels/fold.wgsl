// Fold (col2im). For four channels of one pixel, a thread sums the contributions of every window that covers it.

fn run_thread(thread_index: u32) {
    let vec4_count = ceil_div(params.output_width, 4u);
    let channel = thread_index % vec4_count * 4u;
    let pixel = unravel_index(thread_index / vec4_count, get_image_shape());
    var total = vec4f();
    for (var kernel_index = 0u; kernel_index < KERNEL_SIZE; kernel_index++) {
        let padded_origin = pixel.coords + get_padding() - get_kernel_offset(kernel_index);
        let grid_coords = padded_origin / STRIDES;
        let is_on_grid = all(vec3i(padded_origin) >= vec3i()) && all(grid_coords * STRIDES == padded_origin);
        if is_on_grid && all(grid_coords < get_grid_shape()) {
            let window_index = ravel_index(pixel.batch, grid_coords, get_grid_shape());
            total += load_input((window_index * KERNEL_SIZE + kernel_index) * params.output_width + channel);
        }
    }
    store_with_epilogue(thread_index / vec4_count, channel, total, params.output_width - channel);
}
