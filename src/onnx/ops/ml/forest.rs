//! Evaluates an ensemble of decision trees.
//!
//! Each feature value becomes an integer key with the same order, and each kind of condition becomes a range of keys that
//! may wrap around. A step down a tree is then the same few instructions for every node, with no branch to mispredict,
//! and the processor overlaps the steps of several traversals.

use crate::graph::HostTensor;
use crate::tensor::DType;
use crate::{Result, bail, ensure};

/// The number of traversals that advance together.
const LANE_COUNT: usize = 8;
/// The number of rows that pass through one tree while its nodes are in the cache.
const BLOCK_ROWS: usize = 256;
/// A block has fewer rows if it would have more keys than this.
const MAX_BLOCK_KEYS: usize = 1 << 15;
/// The key of NaN. It is the last one, so a range can include it at either end.
const NAN_KEY: u64 = u64::MAX;
/// No value has this key.
const UNUSED_KEY: u64 = u64::MAX - 1;
const END_OF_LIST: u32 = u32::MAX;

/// The conditions, in the order of `TreeEnsemble`'s codes.
pub const MODE_NAMES: [&str; 7] =
    ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER"];

/// How the leaf weights of one target combine.
#[derive(Clone, Copy)]
pub enum Aggregation {
    Average,
    Sum,
    Min,
    Max,
}

#[derive(Clone, Copy)]
struct Node {
    /// The first key that satisfies the condition. Before [`Forest::set_conditions`], it is [`NAN_KEY`] if NaN does.
    first_key: u64,
    /// The number of further keys that satisfy it.
    key_span: u64,
    /// The index in [`Forest::features`].
    column: u32,
    /// The next node if the condition is false, and if it is true. Both are the node itself in a leaf.
    children: [u32; 2],
    /// The first of a leaf's weights.
    first_weight: u32,
}

/// The nodes of all the trees.
pub struct Forest {
    nodes: Vec<Node>,
    roots: Vec<u32>,
    /// The features that some node tests.
    features: Vec<usize>,
    /// For each weight, its target and the next weight of its leaf.
    weight_links: Vec<[u32; 2]>,
    target_count: usize,
    aggregation: Aggregation,
    has_conditions: bool,
}

fn get_key(value: f64) -> u64 {
    // The addition turns -0 into 0.
    let bits = (value + 0.0).to_bits();
    if value.is_nan() { NAN_KEY } else { bits ^ ((bits as i64 >> 63) as u64 | 1 << 63) }
}

/// Returns `index` if it is below `count`.
fn check_index(index: i64, count: usize, description: &str) -> Result<u32> {
    ensure!((0..count as i64).contains(&index), InvalidArgument, "expected {description} below {count}, got {index}");
    Ok(index as u32)
}

impl Forest {
    /// Creates `node_count` leaves without weights.
    pub fn new(node_count: usize, target_count: usize, aggregation: Aggregation) -> Self {
        let create_leaf =
            |index| Node { first_key: 0, key_span: 0, column: 0, children: [index; 2], first_weight: END_OF_LIST };
        Forest {
            nodes: (0..node_count as u32).map(create_leaf).collect(),
            roots: Vec::new(),
            features: Vec::new(),
            weight_links: Vec::new(),
            target_count,
            aggregation,
            has_conditions: false,
        }
    }

    /// Starts a tree at the node `index`.
    pub fn add_root(&mut self, index: i64) -> Result<()> {
        self.roots.push(check_index(index, self.nodes.len(), "a root")?);
        Ok(())
    }

    /// Makes the node `index` test `feature`. `children` are the nodes for false and for true.
    pub fn set_branch(&mut self, index: usize, feature: i64, children: [i64; 2], is_nan_true: bool) -> Result<()> {
        let node_count = self.nodes.len();
        let node = &mut self.nodes[index];
        node.column = check_index(feature, i32::MAX as usize, "a feature index")?;
        node.first_key = if is_nan_true { NAN_KEY } else { 0 };
        for (slot, child) in node.children.iter_mut().zip(children) {
            *slot = check_index(child, node_count, "a child")?;
            ensure!(*slot as usize != index, InvalidArgument, "the node at index {index} is its own child");
        }
        Ok(())
    }

    /// Gives the next weight to the node `index`.
    pub fn add_weight(&mut self, index: usize, target: i64) -> Result<()> {
        let next = std::mem::replace(&mut self.nodes[index].first_weight, self.weight_links.len() as u32);
        self.weight_links.push([check_index(target, self.target_count, "a target")?, next]);
        Ok(())
    }

    /// Checks that every traversal ends, and returns the number of features that a row must have.
    pub fn finish(&mut self) -> Result<usize> {
        // Removing the nodes that have no parent left removes all nodes unless there is a cycle.
        let list_children = |index: usize| self.nodes[index].children.map(|child| child as usize);
        let mut parent_counts = vec![0usize; self.nodes.len()];
        let mut features = Vec::new();
        for (index, node) in self.nodes.iter().enumerate().filter(|(index, _)| list_children(*index)[0] != *index) {
            list_children(index).iter().for_each(|&child| parent_counts[child] += 1);
            features.push(node.column as usize);
        }
        let mut pending: Vec<usize> = (0..self.nodes.len()).filter(|&index| parent_counts[index] == 0).collect();
        while let Some(index) = pending.pop() {
            for child in list_children(index).into_iter().filter(|&child| child != index) {
                parent_counts[child] -= 1;
                pending.extend((parent_counts[child] == 0).then_some(child));
            }
        }
        ensure!(parent_counts.iter().all(|&count| count == 0), InvalidArgument, "the nodes of a tree form a cycle");
        features.sort_unstable();
        features.dedup();
        for node in &mut self.nodes {
            node.column = features.partition_point(|&feature| feature < node.column as usize) as u32;
        }
        self.features = features;
        Ok(self.features.last().map_or(0, |feature| feature + 1))
    }

    /// Makes `key` satisfy the condition of the node `index` too, by a new node on its false branch.
    fn add_alternative(&mut self, index: usize, key: u64) {
        self.nodes.push(Node { first_key: key, key_span: 0, ..self.nodes[index] });
        self.nodes[index].children[0] = self.nodes.len() as u32 - 1;
    }

    /// Sets the conditions of the first nodes, unless they are set. Each mode is an index in [`MODE_NAMES`]. `members` has
    /// the set of each membership test, followed by NaN.
    pub fn set_conditions(&mut self, modes: &[u8], splits: &[f64], members: &[f64]) -> Result<()> {
        if self.has_conditions {
            return Ok(());
        }
        if let Some(mode) = modes.iter().find(|&&mode| usize::from(mode) >= MODE_NAMES.len()) {
            bail!(InvalidArgument, "expected a node mode below {}, got {mode}", MODE_NAMES.len());
        }
        let mut sets = members.split(|member| member.is_nan());
        for (index, (&mode, &split)) in modes.iter().zip(splits).enumerate() {
            let is_nan_true = self.nodes[index].first_key == NAN_KEY;
            let key = if split.is_nan() { UNUSED_KEY } else { get_key(split) };
            let [min_key, max_key] = if is_nan_true { [NAN_KEY; 2] } else { [0, UNUSED_KEY] };
            let [first_key, last_key] = match mode {
                0 | 1 if !split.is_nan() => [min_key, key - u64::from(mode)],
                2 | 3 if !split.is_nan() => [key + u64::from(mode - 2), max_key],
                5 => [key + 1, key - 1],
                _ => {
                    let set = if mode == 6 { sets.next().unwrap_or_default() } else { &[] };
                    set.iter().for_each(|&member| self.add_alternative(index, get_key(member)));
                    if is_nan_true {
                        self.add_alternative(index, NAN_KEY);
                    }
                    [if mode == 6 { UNUSED_KEY } else { key }; 2]
                }
            };
            self.nodes[index].first_key = first_key;
            self.nodes[index].key_span = last_key.wrapping_sub(first_key);
        }
        self.has_conditions = true;
        Ok(())
    }

    /// Follows each lane from its node to a leaf. `key_offsets` has the start of each lane's row in `keys`.
    #[inline(never)]
    fn find_leaves(&self, keys: &[u64], key_offsets: &[usize; LANE_COUNT], indices: &mut [u32; LANE_COUNT]) {
        let nodes = &self.nodes[..];
        loop {
            let mut changed_bits = 0;
            for (index, key_offset) in indices.iter_mut().zip(key_offsets) {
                let node = &nodes[*index as usize];
                let is_true = keys[key_offset + node.column as usize].wrapping_sub(node.first_key) <= node.key_span;
                let next = node.children[usize::from(is_true)];
                changed_bits |= next ^ std::mem::replace(index, next);
            }
            if changed_bits == 0 {
                return;
            }
        }
    }

    /// Combines the weights of the leaf `index` into the `scores` of one row.
    fn add_leaf(&self, index: u32, weights: &[f64], scores: &mut [f64]) {
        let mut link = self.nodes[index as usize].first_weight;
        while let Some(&[target, next]) = self.weight_links.get(link as usize) {
            let weight = weights[link as usize];
            let score = &mut scores[target as usize];
            *score = match self.aggregation {
                Aggregation::Average | Aggregation::Sum => *score + weight,
                Aggregation::Min => score.min(weight),
                Aggregation::Max => score.max(weight),
            };
            link = next;
        }
    }

    /// Writes a row of `scores` for each row of `x`, which is float32 or float64.
    pub fn evaluate(&self, x: HostTensor<'_>, weights: &[f64], scores: &mut [f64]) {
        let target_count = self.target_count;
        let is_sum = matches!(self.aggregation, Aggregation::Average | Aggregation::Sum);
        scores.fill(if is_sum { 0.0 } else { f64::NAN });
        // A leaf reads a key too, so a row has at least one.
        let key_count = self.features.len().max(1);
        let block_rows = (MAX_BLOCK_KEYS / key_count).clamp(1, BLOCK_ROWS);
        let mut keys = vec![0; key_count * block_rows.min(x.shape[0])];
        let (singles, doubles): (&[f32], &[f64]) =
            if x.dtype == DType::F32 { (x.elements(), &[]) } else { (&[], x.elements()) };
        for (block_index, scores) in scores.chunks_mut(block_rows * target_count).enumerate() {
            let row_count = scores.len() / target_count;
            for (row, keys) in keys.chunks_mut(key_count).take(row_count).enumerate() {
                let row_start = (block_index * block_rows + row) * x.shape[1];
                for (key, feature) in keys.iter_mut().zip(&self.features) {
                    let index = row_start + feature;
                    *key = get_key(singles.get(index).map_or_else(|| doubles[index], |&value| value.into()));
                }
            }
            // The lanes take consecutive rows of one tree, and then of the next tree.
            let mut next_tree = 0;
            let mut next_row = 0;
            while next_tree < self.roots.len() {
                let mut rows = [0; LANE_COUNT];
                let mut key_offsets = [0; LANE_COUNT];
                let mut indices = [self.roots[next_tree]; LANE_COUNT];
                let mut lane_count = 0;
                while lane_count < LANE_COUNT && next_tree < self.roots.len() {
                    rows[lane_count] = next_row;
                    key_offsets[lane_count] = next_row * key_count;
                    indices[lane_count] = self.roots[next_tree];
                    lane_count += 1;
                    next_row += 1;
                    if next_row == row_count {
                        next_row = 0;
                        next_tree += 1;
                    }
                }
                self.find_leaves(&keys, &key_offsets, &mut indices);
                for (&index, row) in indices.iter().zip(&rows).take(lane_count) {
                    self.add_leaf(index, weights, &mut scores[row * target_count..]);
                }
            }
        }
        match self.aggregation {
            Aggregation::Sum => {}
            Aggregation::Average => scores.iter_mut().for_each(|score| *score /= self.roots.len().max(1) as f64),
            _ => scores.iter_mut().filter(|score| score.is_nan()).for_each(|score| *score = 0.0),
        }
    }
}
