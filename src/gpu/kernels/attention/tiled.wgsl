// A workgroup processes `QUERY_TILE` queries against `KEY_TILE` keys at a time. A thread has four queries, one per vector
// component. It first scores them against four keys, and then accumulates `THREAD_VEC4S` vec4s of their outputs.
//
// `$q` unrolls over a thread's four queries or keys, `$c` over its output vec4s, `$k` over the keys that it stages, and `$s`
// over the subgroup shuffles of a reduction.

const KEY_TILE = 32u;
const KV_START = QUERY_TILE * LANE_COUNT;
const MAXIMA_START = KV_START + KEY_TILE * LANE_COUNT;

// While scoring, it holds 32 columns of the queries and keys, and each thread's maxima. While accumulating, it holds the
// softmax weights and the values.
var<workgroup> staging: array<vec4f, max(MAXIMA_START + WORKGROUP_SIZE, KV_START + KEY_TILE * LANE_COUNT * THREAD_VEC4S)>;

// Both indices are swizzled by `key`, so that threads with different keys have no bank conflicts.
fn get_staged_key_index(key: u32, vec4_index: u32) -> u32 { return KV_START + key * LANE_COUNT + (vec4_index ^ (key / 4u)); }

fn get_staged_weight_index(key: u32, group: u32) -> u32 { return group * KEY_TILE + (key ^ (key / 8u)); }

fn multiply_accumulate(sum: vec4f, keys: mat4x4f, query: vec4f) -> vec4f {
    return sum + keys[0] * query.x + keys[1] * query.y + keys[2] * query.z + keys[3] * query.w;
}

// Returns the maximum of `maxima` over the `LANE_COUNT` threads that share the queries of `thread`.
fn reduce_maxima(thread: u32, maxima: vec4f) -> vec4f {
    var total = maxima;
    total = max(total, subgroupShuffleXor(total, 1u << $su));
    if !USES_SHUFFLES {
        staging[MAXIMA_START + thread] = maxima;
        workgroupBarrier();
        for (var index = 1u; index < LANE_COUNT; index++) { total = max(total, staging[MAXIMA_START + (thread ^ index)]); }
        workgroupBarrier();
    }
    return total;
}

fn run_workgroup(workgroup_index: u32, thread: u32) {
    let query_tile_count = ceil_div(params.query_count, QUERY_TILE);
    let value_tile_count = ceil_div(params.value_size, VALUE_TILE);
    // Under a causal mask the last queries have the most work, so they are scheduled first.
    let first_query = (query_tile_count - 1u - workgroup_index % query_tile_count) * QUERY_TILE;
    let first_column = workgroup_index / query_tile_count % value_tile_count * VALUE_TILE;
    let head = get_head(workgroup_index / query_tile_count / value_tile_count);
    var key_start = 0xffffffffu;
    var key_end = 0u;
    for (var query = first_query; query < min(first_query + QUERY_TILE, params.query_count); query++) {
        let range = get_key_range(query);
        key_start = min(key_start, range.x);
        key_end = max(key_end, range.y);
    }
    let lane = thread % LANE_COUNT;
    let group = thread / LANE_COUNT;
    let query = first_query + 4u * group;
    let staged_key$k = group + $ku * (WORKGROUP_SIZE / LANE_COUNT);

    var max_scores = vec4f(f32_lowest());
    var weight_sums = vec4f();
    var weighted_values$c_$q = vec4f();
    for (var first_key = key_start; first_key < key_end; first_key += KEY_TILE) {
        let value$c_$k = load_value(head, first_key + staged_key$k, first_column + 4u * (lane + $cu * LANE_COUNT));
        var dot_products$q = vec4f();
        for (var column = 0u; column < get_head_size(); column += 4u * LANE_COUNT) {
            staging[(4u * group + $qu) * LANE_COUNT + lane] = load_query(head, query + $qu, column + 4u * lane);
            staging[get_staged_key_index(staged_key$k, lane)] = load_key(head, first_key + staged_key$k, column + 4u * lane);
            workgroupBarrier();
            for (var index = 0u; index < LANE_COUNT; index++) {
                let keys = transpose(mat4x4f(
                    staging[get_staged_key_index(4u * lane + $qu, index)],
                ));
                dot_products$q = multiply_accumulate(dot_products$q, keys, staging[(4u * group + $qu) * LANE_COUNT + index]);
            }
            workgroupBarrier();
        }
        let scores = transpose(mat4x4f(
            compute_scores(dot_products$q, head, query + $qu, first_key + 4u * lane),
        ));
        let new_max = max(max_scores, reduce_maxima(thread, max(max(scores[0], scores[1]), max(scores[2], scores[3]))));

        let rescale_factors = exp_shifted_vec4(max_scores - new_max, 0.0);
        max_scores = new_max;
        let weights$q = exp_shifted_vec4(scores[$q] - new_max, 0.0);
        weight_sums = weight_sums * rescale_factors + (weights0 + weights1) + (weights2 + weights3);
        weighted_values$c_$q *= rescale_factors[$q];
        staging[get_staged_weight_index(4u * lane + $qu, group)] = weights$q;
        staging[KV_START + (staged_key$k * THREAD_VEC4S + $cu) * LANE_COUNT + lane] = select(vec4f(), value$c_$k, first_key + staged_key$k < key_end);
        workgroupBarrier();
        for (var key = 0u; key < KEY_TILE; key++) {
            let weights = staging[get_staged_weight_index(key, group)];
            let staged_value$c = staging[KV_START + (key * THREAD_VEC4S + $cu) * LANE_COUNT + lane];
            weighted_values$c_$q += weights[$q] * staged_value$c;
        }
        workgroupBarrier();
    }
    staging[thread] = weight_sums;
    workgroupBarrier();
    var totals = vec4f();
    for (var index = 0u; index < LANE_COUNT; index++) { totals += staging[group * LANE_COUNT + index]; }
    store_results(head, query + $qu, first_column + 4u * (lane + $cu * LANE_COUNT), weighted_values$c_$q, totals[$q]);
}
