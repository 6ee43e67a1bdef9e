// A depthwise convolution over each token and earlier ones. A thread computes one result or one element of the next state.

// Returns an element of the concatenation of `state` and the gated `x`.
fn read_input(batch: u32, index: u32, channel: u32) -> f32 {
    if index < params.state_length { return read_state(vec3u(batch, index, channel)); }
    let indices = vec3u(batch, index - params.state_length, channel);
    return read_x(indices) * read_input_gate(indices);
}

fn run_thread(thread_index: u32) {
    let channel = thread_index % params.channel_count;
    let row = thread_index / params.channel_count;
    let batch = row / (params.state_length + params.token_count);
    let index = row % (params.state_length + params.token_count);
    if index < params.state_length {
        store_output(thread_index, read_input(batch, params.token_count + index, channel));
        return;
    }
    let token = index - params.state_length;
    var sum = 0.0;
    for (var kernel_index = 0u; kernel_index < params.kernel_size; kernel_index++) {
        sum += read_input(batch, token + kernel_index * params.dilation, channel) * read_weights(vec2u(kernel_index, channel));
    }
    if HAS_SILU { sum *= f32_sigmoid(sum); }
    store_output(thread_index, sum * read_output_gate(vec3u(batch, token, channel)));
}
