//! Generates only the shader variants that some input size can select.

use crate::gpu::shader::ShaderVariant;
use crate::graph::SymInt;

/// Calls `generate` for each reachable configuration in `candidates`, which pairs each with its condition.
///
/// Every configuration must be correct for all sizes, and all but the last must be meant for small sizes. A condition
/// that is false even when every symbol is 1 is therefore treated as unreachable.
pub fn generate_variants<Config>(
    candidates: impl IntoIterator<Item = (SymInt, Config)>,
    generate: impl Fn(Config) -> Option<ShaderVariant>,
) -> Option<Vec<ShaderVariant>> {
    let mut variants = Vec::new();
    for (condition, config) in candidates {
        let symbol_count = condition.max_symbol_id().map_or(0, |id| id + 1);
        if condition.evaluate(&vec![1; symbol_count]) == 0 {
            continue;
        }
        let is_always_true = condition.equals_constant(1);
        variants.push(ShaderVariant { condition, ..generate(config)? });
        if is_always_true {
            break;
        }
    }
    Some(variants)
}
