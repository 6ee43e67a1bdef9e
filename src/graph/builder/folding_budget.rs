//! Keeps the cost of computing weights linear in the size of the graph.
//!
//! Each weight is computed separately from all of its constant ancestors. If many nodes of one long constant chain have
//! non-constant consumers, the chain would be evaluated again for each of them, at quadratic cost.

use crate::graph::ir::{Graph, NodeId};

/// The ancestor subgraphs of all weights together may have this many nodes per node of the graph.
const BUDGET_PER_NODE: usize = 64;

impl Graph {
    /// If the weights exceed the budget, marks the constants with many ancestors as computed in every run.
    pub(super) fn enforce_folding_budget(&mut self) {
        if self.are_weights_within_budget(BUDGET_PER_NODE * self.nodes.len()) {
            return;
        }
        // A shared input counts once per consumer, so the cost of a node is never less than the cost of an input.
        let mut costs: Vec<usize> = Vec::with_capacity(self.nodes.len());
        for (node, is_constant) in self.nodes.iter().zip(&mut self.is_constant) {
            let cost = node.inputs.iter().fold(1usize, |sum, &input| sum.saturating_add(costs[input]));
            *is_constant &= cost <= BUDGET_PER_NODE;
            costs.push(cost);
        }
    }

    /// Whether the ancestor subgraphs of the constants that a run reads have at most `budget` nodes in total.
    fn are_weights_within_budget(&self, mut budget: usize) -> bool {
        let dynamic_nodes = self.nodes.iter().zip(&self.is_constant).filter(|(_, is_constant)| !**is_constant);
        let outputs = self.outputs.iter().map(|port| &port.node);
        let consumed = dynamic_nodes.flat_map(|(node, _)| &node.inputs).chain(outputs);
        let mut roots: Vec<NodeId> = consumed.copied().filter(|&id| self.is_constant[id]).collect();
        roots.sort_unstable();
        roots.dedup();
        let mut last_visiting_root = vec![NodeId::MAX; self.nodes.len()];
        for root in roots {
            let mut pending = vec![root];
            while let Some(id) = pending.pop() {
                if std::mem::replace(&mut last_visiting_root[id], root) != root {
                    let Some(remaining) = budget.checked_sub(1) else { return false };
                    budget = remaining;
                    pending.extend(&self.nodes[id].inputs);
                }
            }
        }
        true
    }
}
