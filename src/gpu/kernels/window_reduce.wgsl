// Pooling and depthwise convolution. A thread reduces four channels of one window with `accumulate_pixel`.

fn run_thread(thread_index: u32) {
    let vec4_count = ceil_div(params.output_width, 4u);
    let channel = thread_index % vec4_count * 4u;
    let origin = get_window_origin(thread_index / vec4_count);
    var total = vec4f(get_identity());
    for (var kernel_index = 0u; kernel_index < KERNEL_SIZE; kernel_index++) {
        let coords = origin.coords + get_kernel_offset(kernel_index);
        if all(coords < get_image_shape()) {
            let pixel_offset = ravel_index(origin.batch, coords, get_image_shape()) * params.input_channels;
            total = accumulate_pixel(total, pixel_offset, channel, kernel_index);
        }
    }
    store_with_epilogue(thread_index / vec4_count, channel, total, params.output_width - channel);
}
