//! Deduplicates weights across executors. The specializations of one model mostly load identical weights.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use crate::tensor::AlignedBytes;

type Registry = BTreeMap<u64, Weak<Entry>>;

/// The live weights by fingerprint. If different weights collide, only the first is registered.
static REGISTRY: Mutex<Registry> = Mutex::new(BTreeMap::new());

fn lock_registry() -> MutexGuard<'static, Registry> {
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Hashes the length of `bytes` and evenly spaced samples of them.
fn compute_fingerprint(bytes: &[u8]) -> u64 {
    const SAMPLE_COUNT: usize = 32;
    const SAMPLE_SIZE: usize = 8;
    let mut hasher = DefaultHasher::new();
    bytes.len().hash(&mut hasher);
    for chunk in bytes.chunks(bytes.len().div_ceil(SAMPLE_COUNT).max(SAMPLE_SIZE)) {
        hasher.write(&chunk[..chunk.len().min(SAMPLE_SIZE)]);
    }
    hasher.finish()
}

struct Entry {
    bytes: AlignedBytes,
    fingerprint: u64,
}

impl Drop for Entry {
    fn drop(&mut self) {
        let mut registry = lock_registry();
        if registry.get(&self.fingerprint).is_some_and(|entry| entry.strong_count() == 0) {
            registry.remove(&self.fingerprint);
        }
        // An emptied map keeps its root node, which `memoryStats()` would report as a leak.
        if registry.is_empty() {
            *registry = BTreeMap::new();
        }
    }
}

/// Immutable bytes that are stored once, however many executors load them.
pub struct SharedWeight(Arc<Entry>);

impl SharedWeight {
    pub fn new(bytes: AlignedBytes) -> SharedWeight {
        let fingerprint = compute_fingerprint(&bytes);
        let candidate = lock_registry().get(&fingerprint).and_then(Weak::upgrade);
        if let Some(existing) = candidate.filter(|entry| *entry.bytes == *bytes) {
            return SharedWeight(existing);
        }
        let entry = Arc::new(Entry { bytes, fingerprint });
        lock_registry().entry(fingerprint).or_insert_with(|| Arc::downgrade(&entry));
        SharedWeight(entry)
    }
}

impl Deref for SharedWeight {
    type Target = AlignedBytes;
    fn deref(&self) -> &AlignedBytes {
        &self.0.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_weight(last_byte: u8) -> SharedWeight {
        SharedWeight::new(AlignedBytes::from_slice(&[&[7; 9999][..], &[last_byte]].concat()).unwrap())
    }

    #[test]
    fn only_equal_weights_are_shared() {
        let first = create_weight(1);
        let different = create_weight(2);
        let equal = create_weight(1);
        assert_eq!(first.as_ptr(), equal.as_ptr());
        assert_eq!([first[9999], different[9999]], [1, 2]);
        let fingerprint = first.0.fingerprint;
        drop((first, different));
        assert!(lock_registry().contains_key(&fingerprint));
        drop(equal);
        assert!(!lock_registry().contains_key(&fingerprint));
    }
}
