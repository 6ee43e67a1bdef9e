//! Resolves each input's dtype and shape from the model's declaration and the caller's specs.

use std::collections::HashMap;

use crate::graph::{Builder, FakeTensor, Shape, SymInt, Value, format_shape};
use crate::onnx::cache::{CacheEntry, TOKEN_INPUT_NAMES};
use crate::onnx::document::{Dim, Document, ValueInfo, is_string_tensor};
use crate::runtime::CacheKind;
use crate::tensor::DType;
use crate::{Result, bail, ensure, error};

/// The caller's shape for one input.
#[derive(Clone, Debug, serde::Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
pub struct InputSpec {
    /// The input's name.
    pub name: String,
    /// Sizes to fix, and names for the dimensions that stay dynamic.
    pub shape: Vec<Dim>,
    /// If present, it must equal the declared dtype.
    #[serde(default)]
    pub dtype: Option<DType>,
}

impl std::fmt::Display for Dim {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Dim::Size(size) => size.fmt(f),
            Dim::Name(name) => name.fmt(f),
        }
    }
}

/// Whether `name` is an exporter's placeholder for an unknown size. Dimensions that share one need not be equal.
fn is_placeholder(name: &str) -> bool {
    matches!(name, "?" | "None" | "-1" | "*")
}

/// The replacement for each named dimension of the model. The first spec that covers a name takes precedence.
type Replacements = HashMap<String, Dim>;

/// Returns the required inputs with `specs` applied. Replacing a named dimension affects every input that has it.
pub(super) fn resolve_inputs(document: &Document, specs: &[InputSpec]) -> Result<Vec<ValueInfo>> {
    let describe_input = |port| {
        let info = ValueInfo::from_proto(port);
        ValueInfo { dtype: if is_string_tensor(port) { Some(DType::I32) } else { info.dtype }, ..info }
    };
    let mut inputs: Vec<ValueInfo> = document.required_inputs().map(describe_input).collect();
    let input_indices: HashMap<String, usize> = inputs.iter().map(|input| input.name.clone()).zip(0..).collect();
    let cache: Vec<(usize, CacheEntry)> =
        document.cache().into_iter().map(|entry| (input_indices[&entry.past], entry)).collect();
    for (index, entry) in &cache {
        inputs[*index].shape = Some(entry.shape.clone());
    }
    let mut replacements = Replacements::new();
    let mut has_spec = vec![false; inputs.len()];
    for spec in specs {
        let Some(&index) = input_indices.get(&spec.name) else {
            let names: Vec<&str> = inputs.iter().map(|input| input.name.as_str()).collect();
            bail!(InvalidArgument, "the model has no input {:?}; its inputs are {names:?}", spec.name);
        };
        apply_spec(spec, &mut inputs[index], &mut replacements)?;
        has_spec[index] = true;
    }
    for (input, _) in inputs.iter_mut().zip(has_spec).filter(|(_, has_spec)| !has_spec) {
        for dim in input.shape.iter_mut().flatten() {
            if let Some(replacement) = replacements.get(&dim.to_string()).filter(|_| matches!(dim, Dim::Name(_))) {
                *dim = replacement.clone();
            }
        }
    }
    if !specs.is_empty() {
        derive_cache_sizes(&mut inputs, &cache);
    }
    Ok(inputs)
}

fn apply_spec(spec: &InputSpec, input: &mut ValueInfo, replacements: &mut Replacements) -> Result<()> {
    let name = &spec.name;
    if let (Some(declared), Some(provided)) = (input.dtype, spec.dtype) {
        ensure!(declared == provided, DtypeMismatch, "input {name:?} must be {declared}, got {provided}");
    }
    let declared = input.shape.take().unwrap_or_else(|| vec![Dim::Name("?".into()); spec.shape.len()]);
    let is_conflict = |pair: (&Dim, &Dim)| matches!(pair, (Dim::Size(fixed), Dim::Size(size)) if fixed != size);
    if declared.len() != spec.shape.len() || declared.iter().zip(&spec.shape).any(is_conflict) {
        bail!(
            ShapeMismatch,
            "input {name:?} must have shape {}, got {}",
            format_shape(&declared),
            format_shape(&spec.shape)
        );
    }
    let choose_dim = |(declared, provided): (&Dim, &Dim)| match declared {
        Dim::Size(_) => declared.clone(),
        Dim::Name(dim_name) if is_placeholder(dim_name) => provided.clone(),
        Dim::Name(dim_name) => {
            replacements.entry(dim_name.clone()).or_insert_with(|| provided.clone());
            provided.clone()
        }
    };
    input.shape = Some(declared.iter().zip(&spec.shape).map(choose_dim).collect());
    input.dtype = input.dtype.or(spec.dtype);
    Ok(())
}

/// Fixes the KV cache dimensions that the other inputs imply: the batch size is that of the tokens, and the length is
/// the attention mask's length minus the token count. If the mask is dynamic, the length stays dynamic.
fn derive_cache_sizes(inputs: &mut [ValueInfo], cache: &[(usize, CacheEntry)]) {
    let get_size = |input: &ValueInfo, axis: usize| match input.shape.as_ref()?.get(axis)? {
        Dim::Size(size) => Some(*size),
        Dim::Name(_) => None,
    };
    let find_input = |names: &[&str]| names.iter().find_map(|&name| inputs.iter().find(|input| input.name == name));
    let tokens = find_input(&TOKEN_INPUT_NAMES);
    // In a model with cross-attention, `attention_mask` may belong to the encoder.
    let has_encoder = cache.iter().any(|(_, entry)| entry.kind == CacheKind::Cross);
    let mask = find_input(&["decoder_attention_mask", "attention_mask"][..if has_encoder { 1 } else { 2 }]);
    let mask = mask.filter(|mask| mask.shape.as_ref().is_some_and(|shape| shape.len() == 2));
    let iter_growing = || cache.iter().filter(|(_, entry)| entry.kind == CacheKind::Growing);
    let specified_length = iter_growing().find_map(|(index, entry)| get_size(&inputs[*index], entry.sequence_axis?));
    let length = specified_length.or_else(|| get_size(mask?, 1)?.checked_sub(get_size(tokens?, 1)?));
    let batch = tokens.and_then(|tokens| get_size(tokens, 0));

    for (index, entry) in cache {
        let shape = inputs[*index].shape.iter_mut().flatten();
        for (axis, dim) in shape.enumerate() {
            let Dim::Name(name) = dim else { continue };
            let derived = match entry.sequence_axis == Some(axis) {
                true => length.filter(|_| entry.kind == CacheKind::Growing),
                // At rank 3, axis 0 may be `batch_size * head_count`.
                false => batch.filter(|_| name == "batch_size" || (axis == 0 && entry.shape.len() == 4)),
            };
            if let Some(size) = derived {
                *dim = Dim::Size(size);
            }
        }
    }
}

/// Adds an input to the graph.
pub(super) fn add_input<'g>(builder: &'g Builder, input: &ValueInfo) -> Result<Value<'g>> {
    let name = &input.name;
    let dtype = input.dtype.ok_or_else(|| error!(Unsupported, "input {name:?} is not a numeric tensor"))?;
    let create_shape_error = || error!(InvalidArgument, "input {name:?} declares no shape: provide one in `specs`");
    let to_sym_int = |(axis, dim): (usize, &Dim)| match dim {
        Dim::Size(size) => SymInt::from(i64::from(*size)),
        Dim::Name(dim_name) if is_placeholder(dim_name) => {
            builder.get_or_add_input_dim(&format!("{name}[{axis}]"), axis)
        }
        Dim::Name(dim_name) => builder.get_or_add_input_dim(dim_name, axis),
    };
    let shape: Shape =
        input.shape.as_ref().ok_or_else(create_shape_error)?.iter().enumerate().map(to_sym_int).collect();
    builder
        .add_input(name, FakeTensor::new(dtype, shape))
        .map_err(|error| error.with_context(format!("input {name:?}")))
}
