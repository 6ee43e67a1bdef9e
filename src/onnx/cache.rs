//! Recognizes the inputs and outputs that carry a decoder's state from one step to the next.
//!
//! Exporters share a convention: the input starts with `past` or `past_key_values`, and its output with `present`:
//! `past_key_values.0.decoder.key` and `present.0.decoder.key`, `past_key_self_0` and `present_key_self_0`.

use std::collections::HashMap;

use super::document::{Dim, Document, ValueInfo};
use crate::graph::{CachedInput, Graph};
use crate::runtime::{CacheInput, CacheKind, DecoderSignature};

/// The names of the input that holds a decoder's new tokens, in order of preference.
pub(super) const TOKEN_INPUT_NAMES: [&str; 3] = ["decoder_input_ids", "input_ids", "inputs_embeds"];

/// Multimodal RoPE gives each token a position in time, height and width, and sometimes one in the text.
const MAX_POSITION_STREAMS: u32 = 4;

/// An input that receives an output of the previous step.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub struct CacheEntry {
    /// The input's name.
    pub past: String,
    /// The output with the input's next value. A cross-attention entry may lack one if another model supplies it.
    pub present: Option<String>,
    /// How the entry changes between steps.
    pub kind: CacheKind,
    /// The sequence axis, unless `kind` is `Fixed`.
    pub sequence_axis: Option<usize>,
    /// The declared shape. A symbolic head size is replaced by its value if the graph determines it.
    pub shape: Vec<Dim>,
}

/// Returns the part of `name` after `prefix` and an optional `_key_values`.
fn strip_cache_prefix<'a>(name: &'a str, prefix: &str) -> Option<&'a str> {
    let suffix = name.strip_prefix(prefix)?;
    Some(suffix.strip_prefix("_key_values").unwrap_or(suffix).trim_start_matches(['.', '_']))
}

/// Returns the axis that is named as a sequence length, or else the last dynamic axis that is no batch or head axis.
fn find_sequence_axis(shape: &[Dim]) -> Option<usize> {
    let find_axis = |predicate: &dyn Fn(usize, &str) -> bool| {
        let is_accepted =
            |axis: &usize| matches!(&shape[*axis], Dim::Name(name) if predicate(*axis, &name.to_lowercase()));
        (0..shape.len()).rfind(is_accepted)
    };
    let contains_any = |name: &str, words: &[&str]| words.iter().any(|word| name.contains(word));
    let may_be_sequence = |axis: usize, name: &str| axis > 0 && !contains_any(name, &["batch", "head", "dim"]);
    find_axis(&|_, name| contains_any(name, &["seq", "past", "len"]))
        .or_else(|| find_axis(&|axis, name| axis + 2 == shape.len() && may_be_sequence(axis, name)))
        .or_else(|| find_axis(&may_be_sequence))
}

/// The shape of the zeros that `entry` starts as, where `None` is the batch size, if the model determines it.
/// `compiled` is the input's shape after the caller's specs.
fn find_initial_shape(entry: &CacheEntry, compiled: &[Dim]) -> Option<Vec<Option<usize>>> {
    entry.present.as_ref()?;
    let mut shape = Vec::new();
    for (axis, declared) in entry.shape.iter().enumerate() {
        shape.push(match (compiled.get(axis), declared) {
            (Some(&Dim::Size(size)), _) => Some(size as usize),
            _ if entry.sequence_axis == Some(axis) => Some(0),
            (_, &Dim::Size(size)) => Some(size as usize),
            (_, Dim::Name(name)) if shape.contains(&None) || name.to_lowercase().contains("head") => return None,
            (_, Dim::Name(_)) => None,
        });
    }
    Some(shape)
}

/// Assigns the compiled `inputs` and `outputs` their roles in a session, if the model has a `cache`.
pub(super) fn describe_decoder(
    cache: &[CacheEntry],
    inputs: &[ValueInfo],
    outputs: &[ValueInfo],
) -> Option<DecoderSignature> {
    cache.first()?;
    let find_input = |name: &str| inputs.iter().position(|input| input.name == name);
    let find_output = |name: &str| outputs.iter().position(|output| output.name == name);
    let describe_entry = |entry: &CacheEntry| {
        let input = find_input(&entry.past)?;
        Some(CacheInput {
            input,
            output: entry.present.as_deref().and_then(find_output),
            kind: entry.kind,
            sequence_axis: entry.sequence_axis,
            initial_shape: find_initial_shape(entry, inputs[input].shape.as_deref().unwrap_or_default()),
        })
    };
    let position_ids = find_input("position_ids");
    Some(DecoderSignature {
        cache: cache.iter().filter_map(describe_entry).collect(),
        tokens: TOKEN_INPUT_NAMES.into_iter().filter_map(find_input).collect(),
        persistent: (0..inputs.len()).filter(|&index| inputs[index].name.starts_with("encoder_")).collect(),
        attention_mask: find_input("decoder_attention_mask").or_else(|| find_input("attention_mask")),
        position_ids,
        position_stream_count: position_ids.and_then(|input| match inputs[input].shape.as_deref()? {
            &[Dim::Size(count @ 1..=MAX_POSITION_STREAMS), _, _] => Some(count as usize),
            _ => None,
        }),
        cache_position: find_input("cache_position"),
        use_cache_branch: find_input("use_cache_branch"),
        logits: find_output("logits"),
    })
}

impl Document {
    /// Returns the inputs of `graph`, which was imported from this model, that an executor can update in place.
    pub(super) fn find_carried_inputs(&self, graph: &Graph, is_probe: bool) -> Vec<CachedInput> {
        let to_carried = |entry: CacheEntry| {
            let input = graph.inputs.iter().position(|port| port.name == entry.past)?;
            let axis = entry.sequence_axis?;
            let ty = &graph.nodes[graph.inputs[input].node].ty;
            let output = graph.outputs.iter().position(|port| Some(&port.name) == entry.present.as_ref());
            let output = output.filter(|_| entry.kind == CacheKind::Growing && !is_probe);
            (ty.shape.get(axis)?.as_constant().is_none() && ty.dtype.bits() >= 8).then_some(CachedInput {
                input,
                output,
                axis,
            })
        };
        self.cache().into_iter().filter_map(to_carried).collect()
    }

    /// The model's KV cache and other carried state, in the order of its inputs.
    pub fn cache(&self) -> Vec<CacheEntry> {
        let present_outputs: HashMap<&str, &str> = self
            .graph
            .output
            .iter()
            .filter_map(|item| Some((strip_cache_prefix(item.name(), "present")?, item.name())))
            .collect();
        let mut head_sizes = None;
        let to_entry = |input: &super::proto::ValueInfoProto| {
            let key = strip_cache_prefix(input.name(), "past")?;
            let mut shape = ValueInfo::from_proto(input).shape?;
            let is_cross = key.split(['.', '_']).any(|word| matches!(word, "encoder" | "cross"));
            let present = present_outputs.get(key).map(|&name| name.to_owned());
            if present.is_none() && !is_cross {
                return None;
            }
            if let Some(last @ Dim::Name(_)) = shape.get_mut(3)
                && let Some(&size) = head_sizes.get_or_insert_with(|| self.find_head_sizes()).get(input.name())
            {
                *last = Dim::Size(size);
            }
            let sequence_axis = find_sequence_axis(&shape);
            let kind = match sequence_axis {
                _ if is_cross => CacheKind::Cross,
                Some(_) => CacheKind::Growing,
                None => CacheKind::Fixed,
            };
            let sequence_axis = sequence_axis.or(shape.len().checked_sub(2).filter(|_| is_cross));
            Some(CacheEntry { past: input.name().into(), present, kind, sequence_axis, shape })
        };
        self.required_inputs().filter_map(to_entry).collect()
    }

    /// Returns the head size for each input of a fused attention node, whose output is `[batch, tokens, heads * size]`.
    fn find_head_sizes(&self) -> HashMap<&str, u32> {
        let declared: HashMap<&str, _> =
            self.graph.value_info.iter().chain(&self.graph.output).map(|info| (info.name(), info)).collect();
        let mut sizes = HashMap::new();
        for node in self.graph.node.iter().filter(|node| node.op_type() == "GroupQueryAttention") {
            let head_count =
                node.attribute.iter().find(|item| item.name() == "num_heads").and_then(|item| item.i().try_into().ok());
            let result = node.output.first().and_then(|name| declared.get(name.as_str()));
            let width = result.and_then(|info| ValueInfo::from_proto(info).shape?.pop());
            if let (Some(Dim::Size(width)), Some(head_count @ 1u32..)) = (width, head_count) {
                sizes.extend(node.input.iter().map(|name| (name.as_str(), width / head_count)));
            }
        }
        sizes
    }
}

#[cfg(test)]
mod tests {
    use super::CacheKind::*;
    use super::*;
    use crate::onnx::proto::{AttributeProto, GraphProto, ModelProto, NodeProto, ValueInfoProto};
    use crate::tensor::DType;

    fn declare_value(name: &str, shape: &str) -> ValueInfoProto {
        let parse_dim = |text: &str| text.parse().map_or_else(|_| Dim::Name(text.into()), Dim::Size);
        ValueInfo { name: name.into(), dtype: Some(DType::F32), shape: Some(shape.split(',').map(parse_dim).collect()) }
            .to_proto()
    }

    fn create_document(past: &str, shape: &str, present: &str) -> Document {
        let input = vec![declare_value("ids", "b,s"), declare_value(past, shape)];
        let output = vec![declare_value(present, shape)];
        Document { model: ModelProto::default(), graph: GraphProto { input, output, ..GraphProto::default() } }
    }

    #[test]
    fn pairs_past_and_present_names_of_each_exporter() {
        let cases = [
            ("past_key_values.0.key", "batch_size,3,past_sequence_length,64", "present.0.key", Growing, Some(2)),
            ("past_key_values.0.key", "batch x heads,64,past_sequence_length", "present.0.key", Growing, Some(2)),
            ("past_key_values.0.key_value", "batch,past_sequence_length,128", "present.0.key_value", Growing, Some(1)),
            ("past_key_values.1.decoder.value", "b,6,s17,64", "present.1.decoder.value", Growing, Some(2)),
            (
                "past_key_values.1.encoder.key",
                "b,6,encoder_sequence_length_out,64",
                "present.1.encoder.key",
                Cross,
                Some(2),
            ),
            ("past_key_values.2.key", "?,?,?,?", "present_key_values.2.key", Growing, Some(2)),
            ("past_key_self_0", "batch_size,6,past_sequence_length,64", "present_key_self_0", Growing, Some(2)),
            ("past_key_cross_0", "batch_size,6,1500,64", "present_key_cross_0", Cross, Some(2)),
            ("past_11", "2,batch_size,12,past_seq_len,64", "present_11", Growing, Some(3)),
            ("past_conv.0", "batch_size,1024,3", "present_conv.0", Fixed, None),
        ];
        for (past, shape, present, kind, axis) in cases {
            let [entry] = &create_document(past, shape, present).cache()[..] else { panic!("{past} was missed") };
            assert_eq!(
                (entry.present.as_deref(), entry.kind, entry.sequence_axis),
                (Some(present), kind, axis),
                "{past}"
            );
        }
    }

    #[test]
    fn only_cross_attention_may_lack_an_output() {
        assert_eq!(create_document("past_values", "batch,length", "forecast").cache(), []);
        let cache = create_document("past_key_values.0.encoder.key", "b,6,frames,64", "logits").cache();
        assert_eq!((cache[0].kind, &cache[0].present), (Cross, &None));
    }

    #[test]
    fn resolves_a_symbolic_head_size() {
        let mut document =
            create_document("past_key_values.0.key", "b,3,past_sequence_length,kv_cache_dim", "present.0.key");
        document.graph.value_info.push(declare_value("attended", "b,s,576"));
        document.graph.node.push(NodeProto {
            op_type: Some("GroupQueryAttention".into()),
            input: ["qkv", "", "", "past_key_values.0.key"].map(String::from).into(),
            output: vec!["attended".into()],
            attribute: vec![AttributeProto { name: Some("num_heads".into()), i: Some(9), ..AttributeProto::default() }],
            ..NodeProto::default()
        });
        assert_eq!(document.cache()[0].shape[3], Dim::Size(64));
    }
}
