//! Creates a document: an empty one, an edited or converted copy of another, or a subgraph of another.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};

use serde::Deserialize;

use super::document::{Document, ValueInfo, canonical_domain};
use super::import::ImportOptions;
use super::listing::{AttributeValue, NodeInfo, TensorInfo};
use super::names::FreshNames;
use super::ops::{MAX_OPSET, ONNX_DOMAIN};
use super::opset::convert_model;
use super::proto::{GraphProto, ModelProto, NodeProto, OperatorSetIdProto, StringStringEntryProto, ValueInfoProto};
use crate::graph::EvaluateFn;
use crate::{Result, bail, ensure, error};

/// An element of an edited list, which is unchanged, new or modified.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
pub struct Entry<T> {
    /// The element's index in the original list, unless it is new. Fields that `value` lacks, such as the doc string,
    /// are copied from the original.
    pub origin: Option<usize>,
    /// The new value, unless the element is unchanged.
    pub value: Option<T>,
}

/// The complete contents of a main graph after any number of edits.
#[derive(Clone, Debug, Default, Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
pub struct Edits {
    /// Pairs of an old and a new tensor name. They apply to everything that is copied from the original.
    pub renames: Vec<(String, String)>,
    /// The graph's inputs.
    pub inputs: Vec<Entry<ValueInfo>>,
    /// The graph's outputs.
    pub outputs: Vec<Entry<ValueInfo>>,
    /// The initializers, with their names.
    pub initializers: Vec<Entry<(String, TensorInfo)>>,
    /// The nodes, in any order. They are interpreted in the original document's opset.
    pub nodes: Vec<Entry<NodeInfo>>,
    /// Each domain and its version. If the standard domain's version changes, the nodes are converted to it.
    pub opsets: Vec<(String, u32)>,
    /// The model's metadata properties.
    pub metadata: Vec<(String, String)>,
}

/// Returns the oldest IR version that supports `opset` and does not require initializers to be listed as inputs.
fn get_min_ir_version(opset: i64) -> i64 {
    /// The first opset of each IR version from 5.
    const FIRST_OPSETS: [i64; 9] = [10, 11, 12, 15, 19, 21, 23, 24, 25];
    4 + FIRST_OPSETS.partition_point(|&first| first <= opset) as i64
}

/// Builds the list that `entries` describe. `merge` combines an element of `original`, or a default, with its new
/// value.
fn apply_entries<Proto: Clone + Default, Info>(
    original: &[Proto],
    entries: Vec<Entry<Info>>,
    mut merge: impl FnMut(Proto, Info) -> Result<Proto>,
) -> Result<Vec<Proto>> {
    let apply_entry = |entry: Entry<Info>| {
        let element = entry.origin.and_then(|index| original.get(index)).cloned().unwrap_or_default();
        match entry.value {
            Some(value) => merge(element, value),
            None => Ok(element),
        }
    };
    entries.into_iter().map(apply_entry).collect()
}

fn merge_value_info(original: ValueInfoProto, edited: &ValueInfo) -> ValueInfoProto {
    ValueInfoProto { doc_string: original.doc_string, metadata_props: original.metadata_props, ..edited.to_proto() }
}

fn merge_node(original: NodeProto, edited: NodeInfo) -> Result<NodeProto> {
    // A graph attribute is listed without its value, so it is copied from the original.
    let merge_attribute = |(name, value): (String, AttributeValue)| {
        let find_original = || original.attribute.iter().find(|attribute| attribute.name() == name).cloned();
        value
            .into_proto(&name)
            .or_else(find_original)
            .ok_or_else(|| error!(InvalidArgument, "attribute {name:?} has no value"))
    };
    let attribute = edited.attributes.into_iter().map(merge_attribute).collect::<Result<_>>()?;
    let omit_if_empty = |text: String| (!text.is_empty()).then_some(text);
    Ok(NodeProto {
        overload: original.overload.clone().filter(|_| original.op_type() == edited.op_type),
        name: omit_if_empty(edited.name),
        op_type: Some(edited.op_type),
        domain: omit_if_empty(edited.domain),
        input: edited.inputs,
        output: edited.outputs,
        attribute,
        ..original
    })
}

impl Document {
    /// Creates an empty model whose graph is called `name`, and that imports version `opset` of the standard domain.
    pub fn create(name: &str, opset: i64) -> Result<Document> {
        ensure!((1..=MAX_OPSET).contains(&opset), InvalidArgument, "opset must be from 1 to {MAX_OPSET}, got {opset}");
        let model = ModelProto {
            ir_version: Some(get_min_ir_version(opset)),
            producer_name: Some(env!("CARGO_PKG_NAME").into()),
            producer_version: Some(env!("CARGO_PKG_VERSION").into()),
            opset_import: vec![OperatorSetIdProto { domain: Some(ONNX_DOMAIN.into()), version: Some(opset) }],
            ..ModelProto::default()
        };
        Ok(Document { model, graph: GraphProto { name: Some(name.into()), ..GraphProto::default() } })
    }

    /// Returns the document with `edits` applied. The result may still be invalid; see [`Self::finish`].
    pub fn edit(mut self, edits: Edits) -> Result<Document> {
        let graph = &mut self.graph;
        // A tensor that is renamed to a removed tensor's name may have another type.
        let new_names: HashSet<&str> = edits.renames.iter().map(|(_, new_name)| new_name.as_str()).collect();
        let mut changed_names: HashSet<String> =
            graph.defined_names().filter(|name| new_names.contains(name)).map(String::from).collect();
        graph
            .rename(&edits.renames.iter().map(|(old_name, new_name)| (old_name.as_str(), new_name.as_str())).collect());
        graph.input = apply_entries(&graph.input, edits.inputs, |original, edited| {
            changed_names.insert(edited.name.clone());
            Ok(merge_value_info(original, &edited))
        })?;
        graph.output =
            apply_entries(&graph.output, edits.outputs, |original, edited| Ok(merge_value_info(original, &edited)))?;
        graph.initializer = apply_entries(&graph.initializer, edits.initializers, |original, (name, tensor)| {
            let mut edited = tensor.into_proto(Some(name.clone()));
            // Inline data may hold sizes or axes, which determine the types of other tensors.
            if original.dims != edited.dims || original.data_type != edited.data_type || edited.raw_data.is_some() {
                changed_names.insert(name);
            }
            edited.doc_string = original.doc_string;
            edited.metadata_props = original.metadata_props;
            Ok(edited)
        })?;
        graph.node = apply_entries(&graph.node, edits.nodes, |original, edited| {
            changed_names.extend(edited.outputs.iter().cloned());
            merge_node(original, edited)
        })?;
        graph.remove_stale_value_info(changed_names);

        let standard_import = edits.opsets.iter().find(|(domain, _)| canonical_domain(domain) == ONNX_DOMAIN);
        if let Some(&(_, version)) = standard_import
            && self.standard_opset() != i64::from(version)
        {
            self = convert_model(&self, version.into(), &|_| None)?;
            self.raise_ir_version(version.into());
        }
        if self.info().opsets != edits.opsets {
            let create_import = |(domain, version): (String, u32)| OperatorSetIdProto {
                domain: Some(domain),
                version: Some(version.into()),
            };
            self.model.opset_import = edits.opsets.into_iter().map(create_import).collect();
            self.raise_ir_version(self.standard_opset());
        }
        // An edit may add an initializer that is not listed as an input.
        self.raise_ir_version(1);
        let create_property = |(key, value)| StringStringEntryProto { key: Some(key), value: Some(value) };
        self.model.metadata_props = edits.metadata.into_iter().map(create_property).collect();
        Ok(self)
    }

    /// Returns the document with its standard nodes converted to `opset`, in subgraphs and functions too.
    ///
    /// # Errors
    /// If a node has no equivalent in `opset`.
    pub fn convert_opset(&self, opset: i64, options: &ImportOptions, evaluate: EvaluateFn) -> Result<Document> {
        ensure!(opset > 0, InvalidArgument, "opset must be positive, got {opset}");
        // Few conversions need a type, and a model that is still being edited may have none.
        let types: LazyCell<HashMap<_, _>, _> = LazyCell::new(|| {
            let values = self.infer_types(options, evaluate).map(|inference| inference.values).unwrap_or_default();
            values.into_iter().map(|value| (value.name.clone(), value)).collect()
        });
        let mut converted = convert_model(self, opset, &|name| types.get(name).cloned())?;
        converted.raise_ir_version(opset);
        Ok(converted)
    }

    /// Returns the model that computes `outputs` from `inputs`. Without `inputs`, it keeps those of this model's inputs
    /// that `outputs` depend on.
    pub fn extract(
        mut self,
        inputs: Option<&[String]>,
        outputs: &[String],
        options: &ImportOptions,
        evaluate: EvaluateFn,
    ) -> Result<Document> {
        ensure!(!outputs.is_empty(), InvalidArgument, "outputs must name at least one tensor, got an empty list");
        let inferred = self.infer_types(options, evaluate)?.values;
        let inferred: HashMap<&str, &ValueInfo> = inferred.iter().map(|value| (value.name.as_str(), value)).collect();
        let graph = &mut self.graph;
        let new_inputs = graph.declare_values(inputs.unwrap_or_default(), &inferred)?;
        graph.output = graph.declare_values(outputs, &inferred)?;

        // Each new input replaces the node output, initializer or input that has its name.
        let input_names: HashSet<&str> = new_inputs.iter().map(|input| input.name()).collect();
        let mut fresh_names = FreshNames::for_graph(graph);
        for name in
            graph.node.iter_mut().flat_map(|node| &mut node.output).filter(|name| input_names.contains(name.as_str()))
        {
            *name = fresh_names.reserve_name(format!("{name}/unused"));
        }
        graph.initializer.retain(|tensor| !input_names.contains(tensor.name()));
        graph.input.retain(|input| !input_names.contains(input.name()));
        graph.prune()?;
        let consumed_names: HashSet<&str> = graph.node.iter().flat_map(NodeProto::dependencies).collect();
        graph
            .input
            .retain(|input| consumed_names.contains(input.name()) || outputs.iter().any(|name| name == input.name()));
        if let Some(input) = self.required_inputs().next().filter(|_| inputs.is_some()) {
            bail!(InvalidArgument, "the outputs also depend on {:?}: add it to the inputs", input.name());
        }
        self.graph.input.splice(..0, new_inputs);
        self.model.training_info.clear();
        Ok(self)
    }

    /// The version of the standard domain, or 0 if the model does not import it.
    pub(super) fn standard_opset(&self) -> i64 {
        let import = self.model.opset_import.iter().find(|import| canonical_domain(import.domain()) == ONNX_DOMAIN);
        import.map_or(0, OperatorSetIdProto::version)
    }

    fn raise_ir_version(&mut self, opset: i64) {
        self.model.ir_version = Some(self.model.ir_version().max(get_min_ir_version(opset)));
    }
}

impl GraphProto {
    /// Declares each tensor in `names`, with the type of the graph's own input or output, or else the `inferred` one.
    fn declare_values(&self, names: &[String], inferred: &HashMap<&str, &ValueInfo>) -> Result<Vec<ValueInfoProto>> {
        let defined_names: HashSet<&str> = self.defined_names().collect();
        let declarations: HashMap<&str, _> =
            self.input.iter().chain(&self.output).map(|value| (value.name(), value)).collect();
        let mut seen_names = HashSet::new();
        let declare_value = |name: &String| {
            ensure!(defined_names.contains(name.as_str()), NotFound, "the graph has no tensor {name:?}");
            ensure!(seen_names.insert(name.clone()), InvalidArgument, "tensor {name:?} is listed twice");
            let declared =
                declarations.get(name.as_str()).filter(|value| value.is_complete()).map(|&value| value.clone());
            let create_untyped = || ValueInfoProto { name: Some(name.clone()), ..ValueInfoProto::default() };
            Ok(declared.or(inferred.get(name.as_str()).map(|value| value.to_proto())).unwrap_or_else(create_untyped))
        };
        names.iter().map(declare_value).collect()
    }

    /// Removes the `value_info` of each tensor that no longer exists, is in `changed_names`, or depends on one that is.
    fn remove_stale_value_info(&mut self, mut changed_names: HashSet<String>) {
        if self.value_info.is_empty() {
            return;
        }
        for node in self.sorted_nodes().unwrap_or_else(|_| self.node.iter().collect()) {
            if node.dependencies().any(|name| changed_names.contains(name)) {
                changed_names.extend(node.output_names().map(String::from));
            }
        }
        let unchanged_names: HashSet<String> =
            self.defined_names().filter(|&name| !changed_names.contains(name)).map(String::from).collect();
        self.value_info.retain(|value| unchanged_names.contains(value.name()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_that_changes_the_opset_converts_the_nodes() {
        let mut document = Document::create("main", 12).unwrap();
        document.graph.node.push(NodeProto::new_standard("Softmax", &["x"], "y", Vec::new()));
        let nodes = vec![Entry { origin: Some(0), value: None }];
        let edited =
            document.edit(Edits { nodes, opsets: vec![(ONNX_DOMAIN.into(), 13)], ..Edits::default() }).unwrap();
        let op_types: Vec<&str> = edited.graph.node.iter().map(NodeProto::op_type).collect();
        assert_eq!(op_types, ["Shape", "Flatten", "Softmax", "Reshape"]);
        assert_eq!(edited.standard_opset(), 13);
    }
}
