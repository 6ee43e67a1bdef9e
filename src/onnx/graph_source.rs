//! Supplies an ONNX model's graphs to the runtime.

use std::rc::Rc;
use std::sync::Arc;

use super::cache::describe_decoder;
use super::document::{Document, ValueInfo};
use super::import::{CustomCall, ImportOptions, ValueEncoding};
use crate::Result;
use crate::graph::EvaluateFn;
use crate::runtime::{CompileOptions, GraphSource, HostCall, SourceGraph, SpecializationKey};

/// The inputs and outputs of a model, as compiled.
#[derive(Clone, Debug, Default, serde::Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub struct ModelSignature {
    /// The inputs.
    pub inputs: Vec<ValueInfo>,
    /// The outputs.
    pub outputs: Vec<ValueInfo>,
    /// The meaning of the inputs and outputs that are not numeric tensors.
    pub encoding: ValueEncoding,
    /// Whether the model carries state from step to step, and so supports sessions.
    pub is_decoder: bool,
}

/// The [`GraphSource`] of an ONNX model. The operator of each [`HostCall`] is a [`super::CustomNode`].
pub struct OnnxGraphSource {
    /// The result of [`super::ModelHeaderParser`], which is much smaller than its decoded form.
    header: Vec<u8>,
    /// Kept only for a model with probes, which builds many graphs.
    decoded: Option<Document>,
    options: ImportOptions,
    evaluate: EvaluateFn,
    signature: Option<ModelSignature>,
}

impl OnnxGraphSource {
    /// Creates the source of the model whose header is `header`. `evaluate` computes constants while a graph is built.
    pub fn new(header: Vec<u8>, options: ImportOptions, evaluate: EvaluateFn) -> Self {
        OnnxGraphSource { header, decoded: None, options, evaluate, signature: None }
    }

    /// The part of the import options that the runtime applies.
    pub fn get_compile_options(&self) -> CompileOptions {
        CompileOptions { fuse: self.options.optimize, weight_budget: self.options.weight_budget }
    }

    /// The signature of the first graph, once that has been built.
    pub fn signature(&self) -> Option<&ModelSignature> {
        self.signature.as_ref()
    }
}

impl GraphSource for OnnxGraphSource {
    fn build_graph(&mut self, key: &SpecializationKey) -> Result<SourceGraph> {
        let document = self.decoded.take().map_or_else(|| Document::decode(&self.header), Ok)?;
        let options =
            ImportOptions { exact_zeros: self.options.exact_zeros || key.exact_zeros, ..self.options.clone() };
        let probe_results: Vec<Arc<[u8]>> = key.probe_results().map(Arc::from).collect();
        let imported = document.import(&options, self.evaluate, &probe_results)?;
        let decoder = describe_decoder(&document.cache(), &imported.inputs, &imported.outputs);
        self.decoded = (!probe_results.is_empty()).then_some(document);
        let is_decoder = decoder.is_some();
        self.signature.get_or_insert(ModelSignature {
            inputs: imported.inputs,
            outputs: imported.outputs,
            encoding: imported.encoding,
            is_decoder,
        });
        let create_call = |CustomCall { node, arguments, results }| HostCall {
            name: node.name.clone(),
            operator: Rc::new(node),
            arguments,
            results,
        };
        let calls = imported.calls.into_iter().map(create_call).collect();
        Ok(SourceGraph { graph: imported.graph, is_probe: imported.is_probe, files: imported.files, calls, decoder })
    }
}
