// A workgroup selects the token of one row. Each filter keeps the keys from some threshold up, which a radix select
// finds. Only the blocks whose maximum reaches the current threshold are read.
//
// Histograms hold integers, so that the order of atomic additions does not change the result.

const BLOCKS_PER_THREAD = MAX_BLOCK_COUNT / WORKGROUP_SIZE;

var<workgroup> listed_blocks: array<u32, MAX_BLOCK_COUNT>;
var<workgroup> histogram: array<atomic<u32>, WORKGROUP_SIZE>;
var<workgroup> thread_values: array<f32, WORKGROUP_SIZE>;
var<workgroup> segment_sums: array<f32, 16>;
var<workgroup> shared_max: atomic<u32>;

var<private> thread: u32;
// The index in `scratch` at which the row starts.
var<private> row_start: u32;
var<private> max_logit: f32;
var<private> threshold: u32;
// The number of vec4s in the listed blocks.
var<private> listed_length: u32;

// Returns the sum of `value` over the earlier threads, and over all threads.
fn scan_threads(value: f32) -> vec2f {
    thread_values[thread] = value;
    workgroupBarrier();
    var earlier_sum = 0.0;
    for (var index = thread & ~15u; index < thread; index++) { earlier_sum += thread_values[index]; }
    if thread % 16u == 15u { segment_sums[thread / 16u] = earlier_sum + value; }
    workgroupBarrier();
    var sums = vec2f(earlier_sum, 0.0);
    for (var index = 0u; index < 16u; index++) { sums += vec2f(f32(index < thread / 16u), 1.0) * segment_sums[index]; }
    return sums;
}

fn find_max_over_threads(value: u32) -> u32 {
    workgroupBarrier();
    if thread == 0u { atomicStore(&shared_max, 0u); }
    workgroupBarrier();
    if value > 0u { atomicMax(&shared_max, value); }
    workgroupBarrier();
    return atomicLoad(&shared_max);
}

fn load_block_max(index: u32) -> u32 {
    let block = thread * BLOCKS_PER_THREAD + index;
    return select(EXCLUDED_KEY, scratch[row_start + block / 4u][block % 4u], block < params.block_count);
}

// Lists, in order, the blocks that reach `threshold`.
fn list_blocks() {
    var count = 0u;
    for (var index = 0u; index < BLOCKS_PER_THREAD; index++) { count += u32(load_block_max(index) >= threshold); }
    let counts = vec2u(scan_threads(f32(count)));
    var list_index = counts.x;
    for (var index = 0u; index < BLOCKS_PER_THREAD; index++) {
        if load_block_max(index) >= threshold {
            listed_blocks[list_index] = thread * BLOCKS_PER_THREAD + index;
            list_index++;
        }
    }
    listed_length = counts.y * params.block_length / 4u;
    workgroupBarrier();
}

// Returns the first of the four tokens at `index` among the listed vec4s.
fn get_listed_token(index: u32) -> u32 {
    return listed_blocks[4u * index / params.block_length] * params.block_length + 4u * index % params.block_length;
}

fn load_listed_keys(index: u32) -> vec4u { return scratch[row_start + (MAX_BLOCK_COUNT + get_listed_token(index)) / 4u]; }

// Returns `exp((logit - max_logit) * scale)` for the keys that reach `threshold`, and 0 for the others.
fn compute_weights(keys: vec4u, scale: f32) -> vec4f {
    let distances = max(0.5 * decode_keys(keys) - 0.5 * max_logit, vec4f(-1e37)) * scale;
    return select(vec4f(), exp_shifted_vec4(2.0 * max(distances, vec4f(-100.0)), 0.0), keys >= vec4u(threshold));
}

// Raises `threshold` to the largest key such that the keys from it up have a weight of at least `min_weight`. A weight
// is `factor` times the result of `compute_weights`. With `uses_block_maxima`, only 16 bits of their keys are examined.
fn raise_threshold(min_weight: f32, scale: f32, factor: f32, uses_block_maxima: bool) {
    var remaining = max(min_weight, 0.5);
    var prefix = 0u;
    for (var shift = 24i; shift >= select(0i, 16i, uses_block_maxima); shift -= 8i) {
        atomicStore(&histogram[thread], 0u);
        workgroupBarrier();
        for (var index = thread; index < select(listed_length, ceil_div(params.block_count, 4u), uses_block_maxima); index += WORKGROUP_SIZE) {
            var keys = select(vec4u(), scratch[row_start + index], are_in_bounds(4u * index, params.block_count));
            if !uses_block_maxima { keys = load_listed_keys(index); }
            let weights = vec4u(compute_weights(keys, scale) * factor + 0.5);
            let digits = (keys ^ vec4u(prefix)) >> vec4u(u32(shift));
            for (var lane = 0u; lane < 4u; lane++) {
                if digits[lane] < 256u && weights[lane] > 0u { atomicAdd(&histogram[255u - digits[lane]], weights[lane]); }
            }
        }
        workgroupBarrier();
        let weight = f32(atomicLoad(&histogram[thread]));
        let sums = scan_threads(weight);
        thread_values[thread] = sums.x;
        let bin = find_max_over_threads(select(0u, thread, weight > 0.0 && sums.x < remaining));
        // Fewer than k blocks put no bound on the k-th largest key.
        let is_unbounded = uses_block_maxima && sums.y < remaining;
        prefix |= select(255u - bin, 0u, is_unbounded) << u32(shift);
        remaining -= select(thread_values[bin], 0.0, is_unbounded);
    }
    workgroupBarrier();
    threshold = max(threshold, prefix);
}

// Returns the first kept token whose cumulative weight exceeds `fraction` times the total, to every thread.
fn draw_token(scale: f32, fraction: f32) -> u32 {
    let chunk_length = ceil_div(listed_length, WORKGROUP_SIZE);
    let start = thread * chunk_length;
    let end = min(start + chunk_length, listed_length);
    var weight = 0.0;
    for (var index = start; index < end; index++) { weight += sum_components(compute_weights(load_listed_keys(index), scale)); }
    let sums = scan_threads(weight);
    var remaining = fraction * sums.y - sums.x;
    // The result is the last token with a positive weight whose predecessors do not exceed the target.
    var token = 0u;
    let is_drawing_thread = find_max_over_threads(select(0u, thread, weight > 0.0 && remaining >= 0.0)) == thread;
    for (var index = start; is_drawing_thread && index < end && remaining >= 0.0; index++) {
        let weights = compute_weights(load_listed_keys(index), scale);
        for (var lane = 0u; lane < 4u; lane++) {
            if weights[lane] > 0.0 && remaining >= 0.0 { token = get_listed_token(index) + lane; }
            remaining -= weights[lane];
        }
    }
    return find_max_over_threads(token);
}

fn run_workgroup(row: u32, thread_index: u32) {
    thread = thread_index;
    row_start = row * params.row_length / 4u;
    let top_k = load_settings(5u * row);
    let top_p = load_settings(5u * row + 1u);
    let min_p = load_settings(5u * row + 2u);
    let temperature = load_settings(5u * row + 3u);
    let is_greedy = bitcast<i32>(temperature) <= 0i;

    var max_key = EXCLUDED_KEY;
    for (var index = 0u; index < BLOCKS_PER_THREAD; index++) { max_key = max(max_key, load_block_max(index)); }
    max_key = find_max_over_threads(max_key);
    let is_valid = max_key != EXCLUDED_KEY && max_key != INVALID_KEY;
    max_logit = decode_keys(vec4u(max_key)).x;
    threshold = select(MIN_KEY, max(max_key, MIN_KEY), is_greedy || !is_valid);
    if !is_greedy && top_k >= 1.0 {
        raise_threshold(top_k, 0.0, 1.0, true);
        list_blocks();
        raise_threshold(top_k, 0.0, 1.0, false);
    }
    if !is_greedy && top_p < 1.0 {
        list_blocks();
        var weight = 0.0;
        for (var index = thread; index < listed_length; index += WORKGROUP_SIZE) { weight += sum_components(compute_weights(load_listed_keys(index), 1.0)); }
        let total = scan_threads(weight).y;
        // The tokens below this bound have less than the excluded probability in total.
        threshold = max(threshold, encode_key(max_logit + min(log(0.25 * (1.0 - max(top_p, 0.0)) * total / f32(listed_length)), 0.0)));
        list_blocks();
        raise_threshold(top_p * 0x1p31f, 1.0, 0x1p31f / total, false);
    }
    if min_p > 0.0 { threshold = max(threshold, encode_key(max_logit + f32_log(min(min_p, 1.0)))); }
    list_blocks();
    let token = draw_token(1.0 / clamp(temperature, 1e-37, 1e37), select(load_settings(5u * row + 4u), 0.0, is_greedy));
    if thread == 0u { store_output(row, select(-1i, i32(token), is_valid)); }
}
