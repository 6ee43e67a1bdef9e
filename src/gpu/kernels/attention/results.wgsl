// The last stage of an attention kernel.

// The four results from `column` for a query whose probabilities are all zero: NaN where any value is not finite.
fn multiply_values_by_zero(head: Head, query: u32, column: u32) -> vec4f {
    let range = get_key_range(query);
    var max_abs_bits = vec4u();
    for (var key = range.x; key < range.y; key++) {
        max_abs_bits = max(max_abs_bits, bitcast<vec4u>(load_value(head, key, column)) & vec4u(0x7fffffffu));
    }
    return select(vec4f(f32_nan()), vec4f(), max_abs_bits < vec4u(abs_bits(f32_infinity())));
}

// Normalizes and stores four output columns. `weight_sum` is 0 if every key is masked, and NaN if a score is NaN or
// positive infinity.
fn store_results(head: Head, query: u32, column: u32, weighted_values: vec4f, weight_sum: f32) {
    if query >= params.query_count || column >= params.value_size { return; }
    let range = get_key_range(query);
    let masked_result = select(f32_nan(), 0.0, ZERO_IF_FULLY_MASKED || range.x >= range.y);
    var results = select(weighted_values / weight_sum, vec4f(masked_result), weight_sum == 0.0);
    if ZERO_NAN_PROBABILITIES {
        if !is_finite(weight_sum) {
            results = multiply_values_by_zero(head, query, column);
        } else if weight_sum == 0.0 {
            results = weighted_values;
        }
    }
    let row = (head.batch * params.query_count + query) * params.head_count + head.query_head;
    store_with_epilogue(row, column, results, params.value_size - column);
}
