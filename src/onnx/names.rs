//! The tensor names that a graph defines and reads, including those in its subgraphs, and renaming.

use std::collections::{HashMap, HashSet};

use super::proto::{GraphProto, NodeProto};

/// Returns the name that identifies `node` in errors and `explain()`: its own, or else that of its first output.
pub(super) fn get_node_name(node: &NodeProto) -> &str {
    node.name.as_ref().filter(|name| !name.is_empty()).or(node.output.first()).map_or("", String::as_str)
}

/// Returns the operator and name of `node`, for error messages.
pub(super) fn describe_node(node: &NodeProto) -> String {
    format!("{} node {:?}", node.op_type(), get_node_name(node))
}

impl NodeProto {
    /// The graphs in the node's attributes.
    pub(super) fn subgraphs(&self) -> impl Iterator<Item = &GraphProto> {
        self.attribute.iter().flat_map(|attribute| attribute.g.iter().chain(&attribute.graphs))
    }

    /// The names that the node's subgraphs read from enclosing scopes.
    pub(super) fn captures(&self) -> Vec<&str> {
        let mut names = Vec::new();
        for graph in self.subgraphs() {
            let local_names: HashSet<&str> = graph.defined_names().collect();
            let read_names = graph.node.iter().flat_map(NodeProto::dependencies).chain(graph.output_names());
            names.extend(read_names.filter(|name| !local_names.contains(name)));
        }
        names
    }

    /// The inputs that are not omitted, and the captures.
    pub(super) fn dependencies(&self) -> impl Iterator<Item = &str> {
        self.input.iter().map(String::as_str).filter(|name| !name.is_empty()).chain(self.captures())
    }

    /// The outputs that are not omitted.
    pub(super) fn output_names(&self) -> impl Iterator<Item = &str> {
        self.output.iter().map(String::as_str).filter(|name| !name.is_empty())
    }
}

impl GraphProto {
    pub(super) fn output_names(&self) -> impl Iterator<Item = &str> {
        self.output.iter().map(|output| output.name())
    }

    pub(super) fn sparse_names(&self) -> impl Iterator<Item = &str> {
        self.sparse_initializer.iter().filter_map(|tensor| Some(tensor.values.as_ref()?.name()))
    }

    /// The inputs and initializers. One name may be both.
    pub(super) fn input_and_initializer_names(&self) -> impl Iterator<Item = &str> {
        let initializers = self.initializer.iter().map(|tensor| tensor.name()).chain(self.sparse_names());
        self.input.iter().map(|input| input.name()).chain(initializers)
    }

    pub(super) fn defined_names(&self) -> impl Iterator<Item = &str> {
        self.input_and_initializer_names().chain(self.node.iter().flat_map(NodeProto::output_names))
    }

    /// The names that subgraphs define, at any depth.
    pub(super) fn subgraph_names(&self) -> Vec<&str> {
        let subgraphs = self.node.iter().flat_map(NodeProto::subgraphs);
        subgraphs.flat_map(|graph| graph.defined_names().chain(graph.subgraph_names())).collect()
    }

    /// Applies `renames` simultaneously to every reference, except where a subgraph shadows the name.
    pub(super) fn rename(&mut self, renames: &HashMap<&str, &str>) {
        let rename_tensor = |name: &mut String| {
            if let Some(&new_name) = renames.get(name.as_str()) {
                *name = new_name.into();
            }
        };
        let values = self.input.iter_mut().chain(&mut self.output).chain(&mut self.value_info);
        values.flat_map(|value| &mut value.name).for_each(rename_tensor);
        let sparse = self.sparse_initializer.iter_mut().flat_map(|tensor| &mut tensor.values);
        self.initializer.iter_mut().chain(sparse).flat_map(|tensor| &mut tensor.name).for_each(rename_tensor);
        for annotation in &mut self.quantization_annotation {
            let parameters = annotation.quant_parameter_tensor_names.iter_mut().flat_map(|entry| &mut entry.value);
            parameters.chain(&mut annotation.tensor_name).for_each(rename_tensor);
        }
        for node in &mut self.node {
            let shardings = node.device_configurations.iter_mut().flat_map(|item| &mut item.sharding_spec);
            let sharded = shardings.flat_map(|sharding| &mut sharding.tensor_name);
            node.input.iter_mut().chain(&mut node.output).chain(sharded).for_each(rename_tensor);
            for graph in node.attribute.iter_mut().flat_map(|item| item.g.iter_mut().chain(&mut item.graphs)) {
                let shadowed_names: Vec<&str> =
                    graph.defined_names().filter(|name| renames.contains_key(name)).collect();
                let mut visible = std::borrow::Cow::Borrowed(renames);
                for name in shadowed_names {
                    visible.to_mut().remove(name);
                }
                graph.rename(&visible);
            }
        }
    }
}

/// Generates tensor names that a graph does not use.
pub(super) struct FreshNames(HashSet<String>);

impl FreshNames {
    pub fn for_graph(graph: &GraphProto) -> FreshNames {
        FreshNames(graph.defined_names().chain(graph.subgraph_names()).map(String::from).collect())
    }

    /// Reserves and returns `name`, with underscores appended until it is unique.
    pub fn reserve_name(&mut self, mut name: String) -> String {
        while !self.0.insert(name.clone()) {
            name.push('_');
        }
        name
    }
}
