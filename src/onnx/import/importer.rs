//! Resolves names and attributes, and lowers one node at a time.

use std::collections::{HashMap, HashSet};

use super::custom::{CustomCall, CustomOperators};
use super::invocation::{Invocation, SubgraphImporter};
use super::scope::{Binding, Frame, Item};
use super::strings::{StringTable, get_data_strings, get_tensor_strings, select_output_kind};
use super::{chunked_weights, structural};
use crate::graph::{Builder, Data, Indexing, StoredRange, SymInt, Value};
use crate::onnx::document::Document;
use crate::onnx::document::{canonical_domain, is_string_tensor};
use crate::onnx::names::{describe_node, get_node_name};
use crate::onnx::ops::{Attribute, ML_DOMAIN, OpContext, find_operator};
use crate::onnx::order::sort_for_lowering;
use crate::onnx::proto::attribute_proto::AttributeType;
use crate::onnx::proto::{
    AttributeProto, FunctionProto, GraphProto, NodeProto, SparseTensorProto, TensorProto, ValueInfoProto,
};
use crate::onnx::tensor::Elements;
use crate::source::Limits;
use crate::tensor::DType;
use crate::{Result, ensure, error};

fn bind_initializers<'g>(graph: &GraphProto) -> impl Iterator<Item = (&str, Binding<'_, 'g>)> {
    let dense = graph.initializer.iter().map(|tensor| (tensor.name(), Binding::Initializer(tensor)));
    let sparse = graph
        .sparse_initializer
        .iter()
        .filter_map(|tensor| Some((tensor.values.as_ref()?.name(), Binding::Sparse(tensor))));
    dense.chain(sparse)
}

/// The model's local functions, by domain, name and overload.
pub(super) struct Functions<'d>(HashMap<(&'d str, &'d str, &'d str), &'d FunctionProto>);

impl<'d> Functions<'d> {
    pub fn new(document: &'d Document) -> Self {
        let to_entry = |function: &'d FunctionProto| {
            ((canonical_domain(function.domain()), function.name(), function.overload()), function)
        };
        Functions(document.model.functions.iter().map(to_entry).collect())
    }

    pub fn find(&self, node: &'d NodeProto) -> Option<&'d FunctionProto> {
        self.0.get(&(canonical_domain(node.domain()), node.op_type(), node.overload())).copied()
    }
}

pub(super) struct Importer<'d, 'g> {
    builder: &'g Builder,
    functions: Functions<'d>,
    model_opsets: &'d [crate::onnx::proto::OperatorSetIdProto],
    frame: Frame<'d, 'g>,
    depth: u64,
    lowered_count: u64,
    file_indices: HashMap<&'d str, u32>,
    custom: &'d CustomOperators,
    /// See [`chunked_weights::get_max_chunk_bytes`].
    pub max_chunk_bytes: Option<u64>,
    pub calls: Vec<CustomCall>,
    pub files: Vec<String>,
    pub strings: StringTable,
}

impl<'d, 'g> Importer<'d, 'g> {
    pub fn new(document: &'d Document, builder: &'g Builder, custom: &'d CustomOperators) -> Self {
        let model_opsets = &document.model.opset_import;
        let frame = Frame { scopes: Vec::new(), opsets: model_opsets, attributes: HashMap::new() };
        Importer {
            builder,
            functions: Functions::new(document),
            model_opsets,
            frame,
            depth: 0,
            lowered_count: 0,
            file_indices: HashMap::new(),
            custom,
            max_chunk_bytes: None,
            calls: Vec::new(),
            files: Vec::new(),
            strings: StringTable::new(document),
        }
    }

    /// Lowers the main graph with `inputs` and returns its outputs.
    pub fn lower_main_graph(
        &mut self,
        graph: &'d GraphProto,
        inputs: Vec<(&'d str, Value<'g>)>,
    ) -> Result<Vec<Value<'g>>> {
        let string_ports = graph.input.iter().filter(|port| is_string_tensor(port));
        let string_names: HashSet<&str> = string_ports.map(|port| port.name()).collect();
        let inputs = inputs.into_iter().map(|(name, value)| {
            (name, if string_names.contains(name) { Item::Strings(value) } else { Item::Tensor(value) })
        });
        let get_output = |(port, item): (&ValueInfoProto, Item<'g>)| {
            let result = match (&item, is_string_tensor(port)) {
                (Item::Strings(_), false) => item.tensor(),
                (Item::Strings(_), true) | (_, false) => item.get_encoded(),
                _ => Err(error!(DtypeMismatch, "expected a string tensor, as the model declares")),
            };
            result.map_err(|error| error.with_context(format!("output {:?}", port.name())))
        };
        graph.output.iter().zip(self.lower_graph(graph, inputs)?).map(get_output).collect()
    }

    /// Enters the main graph's scope, for a caller that calls [`Self::lower_node`] itself.
    pub fn enter_graph(&mut self, graph: &'d GraphProto) {
        self.frame.scopes.push(bind_initializers(graph).collect());
    }

    /// Binds `name` to `value` in the innermost scope.
    pub fn bind(&mut self, name: &'d str, value: Value<'g>) {
        self.frame.scopes.last_mut().expect("a graph is open").insert(name, Binding::Item(Item::Tensor(value)));
    }

    /// Returns the value of `name` if it is a tensor.
    pub fn find_tensor(&mut self, name: &'d str) -> Option<Value<'g>> {
        self.resolve_name(name).ok()??.tensor().ok()
    }

    fn lower_graph(
        &mut self,
        graph: &'d GraphProto,
        inputs: impl Iterator<Item = (&'d str, Item<'g>)>,
    ) -> Result<Vec<Item<'g>>> {
        let names = bind_initializers(graph).chain(inputs.map(|(name, item)| (name, Binding::Item(item))));
        self.lower_in_scope(names.collect(), &graph.node, graph.output_names().collect())
    }

    fn lower_in_scope(
        &mut self,
        names: HashMap<&'d str, Binding<'d, 'g>>,
        nodes: &'d [NodeProto],
        outputs: Vec<&'d str>,
    ) -> Result<Vec<Item<'g>>> {
        let limits = &self.builder.limits;
        limits.check_nesting(self.depth + 1, "levels of graphs and functions")?;
        self.lowered_count += (nodes.len() + names.len()).max(1) as u64;
        Limits::check(self.lowered_count, "nodes and tensors", limits.nodes, "nodes")?;
        self.frame.scopes.push(names);
        self.depth += 1;
        let mut lower = || {
            for node in sort_for_lowering(nodes, outputs.iter().copied())? {
                self.lower_node(node).map_err(|error| error.with_context(describe_node(node)))?;
            }
            outputs.iter().map(|name| Ok(self.resolve_name(name)?.unwrap_or(Item::EmptyOptional))).collect()
        };
        let results = lower();
        self.depth -= 1;
        self.frame.scopes.pop();
        results
    }

    pub fn lower_node(&mut self, node: &'d NodeProto) -> Result<()> {
        self.builder.set_origin(get_node_name(node));
        let inputs: Vec<_> = node.input.iter().map(|name| self.resolve_name(name)).collect::<Result<_>>()?;
        let resolve = |attribute: &'d AttributeProto| match attribute.ref_attr_name() {
            "" => Some((attribute.name(), attribute)),
            outer => Some((attribute.name(), *self.frame.attributes.get(outer)?)),
        };
        let attributes: Vec<_> = node.attribute.iter().filter_map(resolve).collect();
        let outputs = match self.functions.find(node) {
            _ if self.custom.contains(node) => {
                let tensors = inputs.iter().map(|input| input.as_ref().map(Item::tensor).transpose());
                let tensors: Vec<_> = tensors.collect::<Result<_>>()?;
                let (call, results) = self.custom.lower(self.builder, node, &tensors, &attributes)?;
                self.calls.push(call);
                results.into_iter().map(Item::Tensor).collect()
            }
            Some(function) => self.lower_function_call(function, node, inputs, attributes)?,
            None => self.lower_operator(node, inputs, attributes)?,
        };
        let scope = self.frame.scopes.last_mut().expect("a node is in a graph");
        for (index, name) in node.output.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            ensure!(index < outputs.len(), UnsupportedOperator, "output {name:?} at index {index} is not supported");
            scope.insert(name, Binding::Item(outputs[index].clone()));
        }
        Ok(())
    }

    fn lower_operator(
        &mut self,
        node: &'d NodeProto,
        inputs: Vec<Option<Item<'g>>>,
        attributes: Vec<(&'d str, &'d AttributeProto)>,
    ) -> Result<Vec<Item<'g>>> {
        let domain = canonical_domain(node.domain());
        let opset =
            self.frame.opsets.iter().chain(self.model_opsets).find(|opset| canonical_domain(opset.domain()) == domain);
        let version =
            opset.ok_or_else(|| error!(InvalidArgument, "the model imports no opset for domain {domain:?}"))?.version();
        let tensors: Vec<_> = inputs.iter().map(|input| input.as_ref()?.get_encoded().ok()).collect();
        if let Some(result) =
            self.max_chunk_bytes.map_or(Ok(None), |limit| chunked_weights::lower_node(node, &tensors, limit))?
        {
            return Ok(vec![Item::Tensor(result)]);
        }
        let values = attributes
            .iter()
            .map(|&(name, value)| Ok((name.into(), self.import_attribute(node, value)?)))
            .collect::<Result<_>>()?;
        let requested_outputs = node.output.iter().map(|name| !name.is_empty()).collect();
        let op = OpContext::new(self.builder, version, tensors, requested_outputs, values);
        if let Some(lower) = structural::find_lowering(domain, node.op_type()) {
            let invocation = Invocation { op, inputs, attributes };
            let outputs = lower(self, &invocation)?;
            return invocation.op.check_attributes_read().map(|()| outputs);
        }
        let operator = find_operator(domain, node.op_type())
            .ok_or_else(|| error!(UnsupportedOperator, "the operator is not supported"))?;
        let create_item = select_output_kind(node, &inputs)?;
        // Only a classifier has outputs of different kinds: its labels, and then its scores.
        let uniform_count = if domain == ML_DOMAIN { 1 } else { usize::MAX };
        let outputs = operator.lower(&op)?.into_iter().enumerate();
        Ok(outputs
            .map(|(index, value)| if index < uniform_count { create_item(value) } else { Item::Tensor(value) })
            .collect())
    }

    fn lower_function_call(
        &mut self,
        function: &'d FunctionProto,
        node: &NodeProto,
        mut inputs: Vec<Option<Item<'g>>>,
        attributes: Vec<(&'d str, &'d AttributeProto)>,
    ) -> Result<Vec<Item<'g>>> {
        ensure!(
            inputs.len() <= function.input.len(),
            InvalidArgument,
            "the function takes {} inputs, got {}",
            function.input.len(),
            inputs.len()
        );
        inputs.resize(function.input.len(), None);
        let bindings = inputs.into_iter().map(|input| input.map_or(Binding::Omitted, Binding::Item));
        let names = function.input.iter().map(String::as_str).zip(bindings).collect();
        let attributes =
            function.attribute_proto.iter().map(|default| (default.name(), default)).chain(attributes).collect();
        let caller = std::mem::replace(
            &mut self.frame,
            Frame { scopes: Vec::new(), opsets: &function.opset_import, attributes },
        );
        let requested_outputs = function
            .output
            .iter()
            .zip(&node.output)
            .map(|(output_name, name)| if name.is_empty() { "" } else { output_name.as_str() });
        let outputs = self.lower_in_scope(names, &function.node, requested_outputs.collect());
        self.frame = caller;
        outputs
    }

    /// Returns the value of `name`, or `None` for an omitted input.
    fn resolve_name(&mut self, name: &'d str) -> Result<Option<Item<'g>>> {
        let Some(level) =
            self.frame.scopes.iter().rposition(|scope| scope.contains_key(name)).filter(|_| !name.is_empty())
        else {
            ensure!(
                name.is_empty(),
                InvalidArgument,
                "tensor {name:?} is not an input, an initializer or a node output"
            );
            return Ok(None);
        };
        let binding = self.frame.scopes[level][name].clone();
        let is_text = matches!(binding, Binding::Initializer(tensor) if get_tensor_strings(tensor).is_some());
        let value = match binding {
            Binding::Item(item) => return Ok(Some(item)),
            Binding::Omitted => return Ok(None),
            Binding::Initializer(tensor) => self.import_tensor(tensor),
            Binding::Sparse(tensor) => self.import_sparse_tensor(tensor),
        };
        let value = value.map_err(|error| error.with_context(format!("initializer {name:?}")))?;
        let item = if is_text { Item::Strings(value) } else { Item::Tensor(value) };
        self.frame.scopes[level].insert(name, Binding::Item(item.clone()));
        Ok(Some(item))
    }

    fn import_tensor(&mut self, tensor: &'d TensorProto) -> Result<Value<'g>> {
        if let Some(strings) = get_tensor_strings(tensor) {
            return self
                .import_strings(strings)?
                .reshape(&tensor.dims.iter().map(|&dim| dim.into()).collect::<Vec<_>>());
        }
        let data = match tensor.elements()? {
            Elements::Inline(bytes) => Data::Inline(bytes),
            Elements::External { location, offset, length } => {
                let file = *self.file_indices.entry(location).or_insert_with(|| {
                    self.files.push(location.into());
                    self.files.len() as u32 - 1
                });
                Data::Stored(StoredRange { file, offset, length })
            }
        };
        self.builder.add_constant(tensor.ty()?, data)
    }

    fn import_strings(&self, strings: &[Vec<u8>]) -> Result<Value<'g>> {
        self.builder.add_vector(DType::I32, &self.strings.find_indices(strings))
    }

    fn import_sparse_tensor(&mut self, tensor: &'d SparseTensorProto) -> Result<Value<'g>> {
        let (values, indices) = tensor
            .values
            .as_ref()
            .zip(tensor.indices.as_ref())
            .ok_or_else(|| error!(CorruptFile, "the sparse tensor lacks its values or indices"))?;
        let values = self.import_tensor(values)?;
        let indices = self.import_tensor(indices)?;
        let shape: Vec<SymInt> = tensor.dims.iter().map(|&dim| dim.into()).collect();
        let mut zeros = self.builder.full(&shape, 0, values.dtype())?;
        let mut coordinates = vec![indices];
        if indices.rank() == 1 {
            zeros = zeros.flatten(0..shape.len())?;
        } else {
            coordinates =
                (0..shape.len() as i64).map(|axis| indices.narrow(1, axis, 1)?.squeeze(1)).collect::<Result<_>>()?;
        }
        let indexing = Indexing { data_axes: vec![None], indexed_axes: (0..coordinates.len()).collect() };
        zeros.scatter(indexing, &coordinates, values, None)?.reshape(&shape)
    }

    fn import_attribute(&mut self, node: &NodeProto, attribute: &'d AttributeProto) -> Result<Attribute<'g>> {
        if let Some(strings) = get_data_strings(node, attribute).filter(|_| attribute.t.is_none()) {
            return self.import_strings(strings).map(Attribute::Tensor);
        }
        let decode_text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ok(match (attribute.r#type(), &attribute.t, &attribute.sparse_tensor) {
            (AttributeType::Int, ..) => Attribute::Int(attribute.i()),
            (AttributeType::Float, ..) => Attribute::Float(attribute.f()),
            (AttributeType::String, ..) => Attribute::String(decode_text(attribute.s())),
            (AttributeType::Ints, ..) => Attribute::Ints(attribute.ints.clone()),
            (AttributeType::Floats, ..) => Attribute::Floats(attribute.floats.clone()),
            (AttributeType::Strings, ..) => {
                Attribute::Strings(attribute.strings.iter().map(|bytes| decode_text(bytes)).collect())
            }
            (AttributeType::Tensor, Some(tensor), _) => Attribute::Tensor(self.import_tensor(tensor)?),
            (AttributeType::SparseTensor, _, Some(tensor)) => Attribute::Tensor(self.import_sparse_tensor(tensor)?),
            _ => Attribute::Other,
        })
    }
}

impl<'d, 'g> SubgraphImporter<'d, 'g> for Importer<'d, 'g> {
    fn lower_subgraph(&mut self, graph: &'d GraphProto, inputs: Vec<Item<'g>>) -> Result<Vec<Item<'g>>> {
        let expected_count = graph.input.len();
        let actual_count = inputs.len();
        let is_valid = (actual_count..=actual_count + graph.initializer.len()).contains(&expected_count);
        ensure!(is_valid, InvalidArgument, "the subgraph takes {expected_count} inputs, got {actual_count}");
        self.lower_graph(graph, graph.input.iter().map(|input| input.name()).zip(inputs))
    }
}
