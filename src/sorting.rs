//! Sorts that share one copy of the algorithm. Each instantiation of the standard sort adds 2 to 4 kB to a gzipped
//! wasm module.

use std::cmp::Ordering;
use std::collections::BTreeSet;

/// Stably sorts `indices`, which must be ascending and non-negative, by the elements that `compare` looks up.
#[inline(never)]
pub fn sort_indices(indices: &mut [i64], compare: &dyn Fn(usize, usize) -> Ordering) {
    indices.sort_unstable_by(|&a, &b| compare(a as usize, b as usize).then(a.cmp(&b)));
}

/// Like [`slice::sort_by`].
pub fn sort_by<T>(items: &mut [T], compare: impl Fn(&T, &T) -> Ordering) {
    if items.is_sorted_by(|a, b| compare(a, b).is_le()) {
        return;
    }
    for (a, b) in list_sorting_swaps(items.len(), &|a, b| compare(&items[a], &items[b])) {
        items.swap(a, b);
    }
}

/// Like [`slice::sort_by_key`].
pub fn sort_by_key<T, K: Ord>(items: &mut [T], get_key: impl Fn(&T) -> K) {
    sort_by(items, |a, b| get_key(a).cmp(&get_key(b)));
}

/// Like [`Iterator::collect`], which would instantiate a sort.
pub fn collect_set<T: Ord>(items: impl Iterator<Item = T>) -> BTreeSet<T> {
    let mut set = BTreeSet::new();
    set.extend(items);
    set
}

/// Returns the pairs of indices whose swaps, in order, sort `item_count` items.
#[inline(never)]
fn list_sorting_swaps(item_count: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<(usize, usize)> {
    let mut sources: Vec<i64> = (0..item_count as i64).collect();
    sort_indices(&mut sources, compare);
    let mut swaps = Vec::new();
    for cycle_start in 0..item_count {
        let mut target = cycle_start;
        loop {
            let source = std::mem::replace(&mut sources[target], target as i64) as usize;
            if source == cycle_start {
                break;
            }
            swaps.push((target, source));
            target = source;
        }
    }
    swaps
}

#[cfg(test)]
mod tests {
    #[test]
    fn sorts_like_the_standard_stable_sort() {
        let mut rng = fastrand::Rng::with_seed(1);
        for item_count in 0..100 {
            let mut actual: Vec<_> = (0..item_count).map(|index| (rng.u8(..20), index)).collect();
            let mut expected = actual.clone();
            expected.sort_by_key(|item| item.0);
            super::sort_by_key(&mut actual, |item| item.0);
            assert_eq!(actual, expected);
        }
    }
}
