//! Translates a document to a graph by lowering each node with its operator.

mod chunked_weights;
mod control;
mod custom;
mod flex_attention;
mod importer;
mod inputs;
mod invocation;
mod layout;
mod options;
mod scope;
mod shapes;
mod specialize;
mod strings;
mod structural;
mod support;
#[cfg(all(test, feature = "cpu"))]
mod tests;

use std::sync::Arc;

pub use custom::{CustomCall, CustomNode, CustomOperators, ResultType, SizeExpression, SizeOperator};
pub use inputs::InputSpec;
pub use options::ImportOptions;
pub use strings::ValueEncoding;

use super::document::{Document, ValueInfo};
use crate::Result;
use crate::graph::{Builder, EvaluateFn, Graph, Port};
use crate::source::Limits;

/// The result of [`Document::import`].
pub struct Imported {
    /// The model's graph, or a probe.
    pub graph: Graph,
    /// Whether the graph's only output is a value that the next import needs; see [`crate::graph::Value::specialize_bytes`].
    pub is_probe: bool,
    /// The location of each file, indexed by the graph's stored constants. The model file itself is `""`.
    pub files: Vec<String>,
    /// The inputs as compiled.
    pub inputs: Vec<ValueInfo>,
    /// The outputs as compiled; for a probe, as declared.
    pub outputs: Vec<ValueInfo>,
    /// The meaning of the inputs and outputs that are not numeric tensors.
    pub encoding: ValueEncoding,
    /// The custom nodes in execution order. Each of their results is a graph input that follows the model's inputs.
    pub calls: Vec<CustomCall>,
}

impl Document {
    /// Builds the graph without reading weights. `probe_results` are the outputs of the probes that earlier imports
    /// returned. If operators are unsupported, the error lists all of them.
    pub fn import(
        &self,
        options: &ImportOptions,
        evaluate: EvaluateFn,
        probe_results: &[Arc<[u8]>],
    ) -> Result<Imported> {
        support::check_operators_supported(self, &options.custom)?;
        let description = "computed values that the graph's structure depends on";
        Limits::check(probe_results.len() as u64, description, options.limits.probes, "probes")?;
        let (document, inputs) = self.apply_io_options(options)?;
        let mut builder = Builder::new(evaluate, options.optimize, probe_results.iter().cloned());
        builder.limits = options.limits;
        builder.exact_zeros = options.exact_zeros;
        let mut importer = importer::Importer::new(&document, &builder, &options.custom);
        importer.max_chunk_bytes = chunked_weights::get_max_chunk_bytes(&document, options.weight_budget);
        let values = inputs.iter().map(|input| Ok((input.name.as_str(), inputs::add_input(&builder, input)?)));
        match importer.lower_main_graph(&document.graph, values.collect::<Result<_>>()?) {
            Ok(outputs) => document
                .graph
                .output
                .iter()
                .zip(outputs)
                .for_each(|(port, value)| builder.add_output(port.name(), value)),
            Err(_) if builder.needs_specialization() => {}
            Err(error) => return Err(error),
        }
        let files = importer.files;
        let calls = importer.calls;
        let encoding = importer.strings.into_encoding(&document.graph);
        let is_probe = builder.needs_specialization();
        let mut graph = builder.finish();
        graph.cached_inputs = self.find_carried_inputs(&graph, is_probe);
        if !options.specs.is_empty() && !options.specialize {
            specialize::defer_shape_constants(&mut graph, &document, &inputs);
        }
        let input_count = inputs.len();
        let describe_port = |port: &Port| ValueInfo::from_type(&port.name, &graph.nodes[port.node].ty);
        let inputs = graph.inputs[..input_count].iter().map(describe_port).collect();
        let outputs =
            if is_probe { document.info().outputs } else { graph.outputs.iter().map(describe_port).collect() };
        Ok(Imported { graph, is_probe, files, inputs, outputs, encoding, calls })
    }
}
