// Sampling works on keys: unsigned integers in the order of the adjusted logits.

const EXCLUDED_KEY = 0u;
// The key of the lowest finite logit.
const MIN_KEY = 0x00800000u;
// The key of a logit that is not finite.
const INVALID_KEY = 0xffffffffu;

// Clamps `logit` to the finite range. Both zeros have the same key.
fn encode_key(logit: f32) -> u32 {
    let magnitude = min(abs_bits(logit), 0x7f7fffffu);
    return select(magnitude | 0x80000000u, 0x7fffffffu - magnitude, logit < 0.0);
}

fn decode_keys(keys: vec4u) -> vec4f {
    return bitcast<vec4f>(select(~keys, keys & vec4u(0x7fffffffu), keys >= vec4u(0x80000000u)));
}
