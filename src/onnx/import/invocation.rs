//! The interface between the importer and the operators on sequences, optionals and subgraphs.

use super::scope::Item;
use crate::onnx::ops::OpContext;
use crate::onnx::proto::{AttributeProto, GraphProto};
use crate::{Result, error};

/// Lowers the subgraphs of control-flow operators.
pub(super) trait SubgraphImporter<'d, 'g> {
    /// Lowers `graph` with `inputs` and returns its outputs. The names of the enclosing scopes are visible in it.
    fn lower_subgraph(&mut self, graph: &'d GraphProto, inputs: Vec<Item<'g>>) -> Result<Vec<Item<'g>>>;
}

/// A node with its inputs and attributes resolved.
pub(super) struct Invocation<'d, 'g> {
    /// The context of the node, in which inputs that are not tensors appear as omitted.
    pub op: OpContext<'g>,
    pub inputs: Vec<Option<Item<'g>>>,
    pub attributes: Vec<(&'d str, &'d AttributeProto)>,
}

impl<'d, 'g> Invocation<'d, 'g> {
    pub fn get_input(&self, index: usize) -> Result<&Item<'g>> {
        let input = self.inputs.get(index).and_then(Option::as_ref);
        input.ok_or_else(|| error!(InvalidArgument, "input {index} is missing"))
    }

    pub fn get_inputs_from(&self, first_index: usize) -> Result<Vec<Item<'g>>> {
        (first_index..self.inputs.len()).map(|index| self.get_input(index).cloned()).collect()
    }

    /// Returns the graph in the attribute `name`, and marks that attribute as read.
    pub fn get_subgraph(&self, name: &str) -> Result<&'d GraphProto> {
        self.op.ignore_attributes(&[name]);
        let attribute = self.attributes.iter().find(|(attribute_name, _)| *attribute_name == name);
        let graph = attribute.and_then(|(_, attribute)| attribute.g.as_ref());
        graph.ok_or_else(|| error!(InvalidArgument, "graph attribute {name:?} is missing"))
    }
}
