//! Edits one node, and collects the nodes that are inserted around it.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::attribute::{Literal, create_vector};
use crate::onnx::document::ValueInfo;
use crate::onnx::names::FreshNames;
use crate::onnx::proto::{AttributeProto, NodeProto, TensorProto};
use crate::onnx::tensor::Elements;
use crate::tensor::{CastOptions, DType, cast};
use crate::{Result, bail, ensure, error};

/// The static information about the tensors that are visible in one graph.
pub(super) struct Scope<'a> {
    /// The scope of the enclosing graph.
    pub parent: Option<&'a Scope<'a>>,
    /// Every name that the graph defines, with its value if it is an initializer or the output of a `Constant`.
    pub definitions: HashMap<&'a str, Option<Cow<'a, TensorProto>>>,
    /// The names that a node or an output of the graph reads.
    pub consumed_names: HashSet<&'a str>,
    /// Returns the inferred type of a tensor that the graph defines.
    pub infer_type: &'a dyn Fn(&str) -> Option<ValueInfo>,
}

impl Scope<'_> {
    fn find_defining_scope(&self, name: &str) -> Option<&Scope<'_>> {
        if self.definitions.contains_key(name) { Some(self) } else { self.parent?.find_defining_scope(name) }
    }
}

/// A node during its conversion. The nodes that it inserts must have the same meaning in every opset from 7.
pub(super) struct NodeRewriter<'a> {
    /// The node, with the conversions so far applied.
    pub node: NodeProto,
    /// The node before any conversion.
    pub original: &'a NodeProto,
    /// The opset that the last conversion will reach.
    pub target_opset: i64,
    scope: &'a Scope<'a>,
    fresh_names: &'a mut FreshNames,
    predecessors: Vec<NodeProto>,
    successors: Vec<NodeProto>,
}

impl<'a> NodeRewriter<'a> {
    pub fn new(
        original: &'a NodeProto,
        target_opset: i64,
        scope: &'a Scope<'a>,
        fresh_names: &'a mut FreshNames,
    ) -> Self {
        let node = original.clone();
        NodeRewriter { node, original, target_opset, scope, fresh_names, predecessors: vec![], successors: vec![] }
    }

    /// Returns the node and the inserted nodes, in topological order.
    pub fn into_nodes(self) -> Vec<NodeProto> {
        self.predecessors.into_iter().chain([self.node]).chain(self.successors).collect()
    }

    /// Removes and returns the attribute `name`. Fails if its value comes from the caller of a function.
    pub fn take_attribute(&mut self, name: &str) -> Result<Option<AttributeProto>> {
        let attribute = self.get_attribute(name)?.cloned();
        self.node.attribute.retain(|attribute| attribute.name() != name);
        Ok(attribute)
    }

    /// Returns the attribute `name`. Fails if its value comes from the caller of a function.
    pub fn get_attribute(&self, name: &str) -> Result<Option<&AttributeProto>> {
        let attribute = self.node.attribute.iter().find(|attribute| attribute.name() == name);
        ensure!(
            attribute.is_none_or(|attribute| attribute.ref_attr_name().is_empty()),
            UnsupportedOperator,
            "attribute {name:?} must have a fixed value, but it is a parameter of the function"
        );
        Ok(attribute)
    }

    /// Returns the string attribute `name`, or `default` if it is absent.
    pub fn get_string_or(&self, name: &str, default: &str) -> Result<String> {
        Ok(self.get_attribute(name)?.map_or(default.into(), |attribute| String::from_utf8_lossy(attribute.s()).into()))
    }

    pub fn set_attribute(&mut self, name: &str, value: Literal<'_>) {
        self.node.attribute.retain(|attribute| attribute.name() != name);
        self.node.attribute.push(value.to_attribute(name));
    }

    /// Sets the attribute `name` to `value` if it is absent.
    pub fn set_default_attribute(&mut self, name: &str, value: Literal<'_>) -> Result<()> {
        if self.get_attribute(name)?.is_none() {
            self.set_attribute(name, value);
        }
        Ok(())
    }

    /// The name of the input at `index`, which is empty if the input is omitted.
    pub fn input(&self, index: usize) -> String {
        self.node.input.get(index).cloned().unwrap_or_default()
    }

    pub fn has_input(&self, index: usize) -> bool {
        !self.input(index).is_empty()
    }

    /// Sets the input at `index`. An empty `name` omits it.
    pub fn set_input(&mut self, index: usize, name: String) {
        let inputs = &mut self.node.input;
        inputs.resize(inputs.len().max(index + 1), String::new());
        inputs[index] = name;
        while inputs.pop_if(|name| name.is_empty()).is_some() {}
    }

    /// Omits each output after the first that nothing reads.
    pub fn omit_unused_outputs(&mut self) {
        let optional_outputs = self.node.output.iter_mut().skip(1);
        optional_outputs.filter(|name| !self.scope.consumed_names.contains(name.as_str())).for_each(String::clear);
    }

    /// Returns the inferred type of the original node's first input.
    pub fn infer_input_type(&self) -> Option<ValueInfo> {
        let name = self.original.input.first()?;
        (self.scope.find_defining_scope(name)?.infer_type)(name)
    }

    /// Returns the elements of the input at `index` as `dtype`, whose Rust type is `T`, or `None` if it is omitted.
    /// Fails unless it is a constant whose data is in the graph.
    pub fn get_constant_input<T: bytemuck::Pod>(&self, index: usize, dtype: DType) -> Result<Option<Vec<T>>> {
        let name = self.input(index);
        if name.is_empty() {
            return Ok(None);
        }
        let inserted = self.predecessors.iter().find(|node| node.op_type() == "Constant" && node.output[0] == name);
        let defined = || self.scope.find_defining_scope(&name)?.definitions[name.as_str()].as_deref();
        let not_constant =
            || error!(UnsupportedOperator, "input {index} ({name:?}) must be a small initializer or Constant");
        let tensor = inserted.map_or_else(defined, |node| node.attribute[0].t.as_ref()).ok_or_else(not_constant)?;
        let Elements::Inline(bytes) = tensor.elements()? else { return Err(not_constant()) };
        let ty = tensor.ty()?;
        let (Some(count), true) = (ty.static_numel(), ty.static_byte_size() == Some(bytes.len() as u64)) else {
            bail!(CorruptFile, "input {index} ({name:?}) is {ty}, but has {} bytes of data", bytes.len())
        };
        let mut elements = vec![T::zeroed(); count as usize];
        cast(ty.dtype, &bytes, dtype, bytemuck::cast_slice_mut(&mut elements), count as usize, CastOptions::default())?;
        Ok(Some(elements))
    }

    /// Returns [`Self::get_constant_input`], and omits that input.
    pub fn take_constant_input<T: bytemuck::Pod>(&mut self, index: usize, dtype: DType) -> Result<Option<Vec<T>>> {
        let elements = self.get_constant_input(index, dtype)?;
        self.set_input(index, String::new());
        Ok(elements)
    }

    /// Inserts a node before this one, and returns the name of its output.
    pub fn insert_before(&mut self, op_type: &str, inputs: &[&str], attributes: &[(&str, Literal<'_>)]) -> String {
        let output = self.create_name(op_type);
        self.predecessors.push(create_node(op_type, inputs, &output, attributes));
        output
    }

    /// Inserts a `Constant` before this node, and returns the name of its output.
    pub fn insert_constant(&mut self, tensor: &TensorProto) -> String {
        self.insert_before("Constant", &[], &[("value", Literal::Tensor(tensor))])
    }

    /// Inserts an int64 vector before this node, and returns its name.
    pub fn insert_ints(&mut self, values: &[i64]) -> String {
        self.insert_constant(&create_vector(DType::I64, values))
    }

    /// Passes this node's first output through a new node, which takes over its name. `other_inputs` follow that input.
    pub fn insert_after(&mut self, op_type: &str, other_inputs: &[&str], attributes: &[(&str, Literal<'_>)]) {
        let intermediate = self.create_name(self.original.op_type());
        if let Some(output) = self.node.output.first_mut() {
            let inputs = [&[intermediate.as_str()], other_inputs].concat();
            self.successors.insert(0, create_node(op_type, &inputs, output, attributes));
            *output = intermediate;
        }
    }

    fn create_name(&mut self, op_type: &str) -> String {
        self.fresh_names.reserve_name(format!("{}/{op_type}", self.original.output_names().next().unwrap_or_default()))
    }
}

fn create_node(op_type: &str, inputs: &[&str], output: &str, attributes: &[(&str, Literal<'_>)]) -> NodeProto {
    let attribute = attributes.iter().map(|(name, value)| value.to_attribute(name)).collect();
    NodeProto { attribute, ..NodeProto::new_standard(op_type, inputs, output, Vec::new()) }
}
