//! Decides from a model's header whether it fits its device, and how long its context can be.

use super::network::CacheSize;
use crate::graph::TOKEN_CAPACITY_STEP;
use crate::{Result, ensure};

/// The allowance for activations, scratch memory and one weight that is being repacked.
const WORKING_BYTES: u64 = 64 << 20;
/// A default context's KV cache stays below this size, since no host reports how much memory is free.
const MAX_DEFAULT_CACHE_BYTES: u64 = 1 << 30;
/// A default context is at least this long if the device can hold it, whatever the size of its KV cache.
const MIN_DEFAULT_CONTEXT_LENGTH: usize = 4096;

/// What a model needs, and what its device has.
pub struct MemoryBudget<'a> {
    /// The size of the weights in the file.
    pub weight_bytes: u64,
    /// The KV cache of each layer.
    pub caches: &'a [CacheSize],
    /// The memory that the model may use.
    pub available_bytes: u64,
    /// The maximum size of one layer's KV cache.
    pub max_buffer_bytes: u64,
}

fn format_megabytes(bytes: u64) -> String {
    format!("{} MB", bytes.div_ceil(1_000_000))
}

impl MemoryBudget<'_> {
    fn list_cache_bytes(&self, context_length: usize) -> impl Iterator<Item = u64> {
        let capacity = context_length.next_multiple_of(TOKEN_CAPACITY_STEP);
        self.caches.iter().map(move |cache| {
            cache.token_bytes as u64 * cache.ring.map_or(capacity, |(_, ring_size)| ring_size.min(capacity)) as u64
        })
    }

    /// Returns the memory that a full context needs. Repacking may enlarge the weights by a tenth.
    fn get_required_bytes(&self, context_length: usize) -> u64 {
        let cache_bytes: u64 = self.list_cache_bytes(context_length).sum();
        self.weight_bytes.saturating_add(self.weight_bytes / 10 + WORKING_BYTES + cache_bytes)
    }

    fn can_hold(&self, context_length: usize) -> bool {
        self.get_required_bytes(context_length) <= self.available_bytes
            && self.list_cache_bytes(context_length).all(|bytes| bytes <= self.max_buffer_bytes)
    }

    /// Returns the `requested` context length if it fits, or else by default the longest one up to `max_length` that does.
    pub fn choose_context_length(&self, requested: Option<usize>, max_length: usize) -> Result<usize> {
        let longest = find_longest(requested.unwrap_or(max_length), |length| self.can_hold(length));
        let available = format_megabytes(self.available_bytes);
        let min_bytes = self.get_required_bytes(TOKEN_CAPACITY_STEP);
        let fitting_weight_bytes = (self.weight_bytes + self.weight_bytes / 10 + self.available_bytes.min(min_bytes))
            .saturating_sub(min_bytes);
        ensure!(
            longest > 0,
            OutOfMemory,
            "the model needs {} of memory, but the device has {available}. Weights of up to {} would fit: choose a \
             smaller quantization or a smaller model",
            format_megabytes(min_bytes),
            format_megabytes(fitting_weight_bytes / 11 * 10)
        );
        let Some(requested) = requested else {
            let is_modest = |length| self.list_cache_bytes(length).sum::<u64>() <= MAX_DEFAULT_CACHE_BYTES;
            return Ok(find_longest(longest, is_modest).max(MIN_DEFAULT_CONTEXT_LENGTH).min(longest));
        };
        ensure!(
            longest == requested,
            OutOfMemory,
            "a contextLength of {requested} needs {} of memory and {} for one layer's KV cache, but the device has \
             {available} and {}. A contextLength of {longest} would fit",
            format_megabytes(self.get_required_bytes(requested)),
            format_megabytes(self.list_cache_bytes(requested).max().unwrap_or(0)),
            format_megabytes(self.max_buffer_bytes)
        );
        Ok(requested)
    }
}

/// Returns the largest length up to `max_length` that the monotonic `is_accepted` accepts, or 0.
fn find_longest(max_length: usize, is_accepted: impl Fn(usize) -> bool) -> usize {
    let mut accepted = 0;
    let mut rejected = max_length + 1;
    while rejected - accepted > 1 {
        let middle = accepted.midpoint(rejected);
        *(if is_accepted(middle) { &mut accepted } else { &mut rejected }) = middle;
    }
    accepted
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorCode;

    const MIB: u64 = 1 << 20;
    /// 64 KiB for each token.
    const CACHES: [CacheSize; 16] = [CacheSize { token_bytes: 4096, ring: None }; 16];

    fn create_budget(available_bytes: u64) -> MemoryBudget<'static> {
        MemoryBudget { weight_bytes: 1000 * MIB, caches: &CACHES, available_bytes, max_buffer_bytes: 128 * MIB }
    }

    #[test]
    fn the_default_context_fits_the_model_the_device_and_the_cache_limit() {
        assert_eq!(create_budget(4096 * MIB).choose_context_length(None, 2048), Ok(2048));
        assert_eq!(create_budget(4096 * MIB).choose_context_length(None, 131_072), Ok(16_384));
        assert_eq!(create_budget((1100 + 64 + 64) * MIB).choose_context_length(None, 131_072), Ok(1024));
    }

    #[test]
    fn a_rejection_says_what_would_fit() {
        let error = create_budget(u64::MAX).choose_context_length(Some(40_000), 131_072).unwrap_err();
        assert_eq!(error.code, ErrorCode::OutOfMemory);
        assert!(error.message.contains("A contextLength of 32768 would fit"), "{error}");
        let error = create_budget((550 + 64 + 16) * MIB).choose_context_length(None, 131_072).unwrap_err();
        assert!(error.message.contains("needs 1238 MB") && error.message.contains("up to 525 MB"), "{error}");
    }

    #[test]
    fn a_sliding_window_layer_stops_growing() {
        let caches = [CacheSize { token_bytes: 4096, ring: Some((512, 768)) }; 16];
        let budget = MemoryBudget { caches: &caches, ..create_budget(1300 * MIB) };
        assert_eq!(budget.choose_context_length(None, 131_072), Ok(131_072));
    }
}
