//! Appends sampling to the graphs of an imported decoder, so that a step reads back only its token IDs.

use std::cell::Cell;
use std::rc::Rc;

use crate::graph::{Builder, EvaluateFn, FakeTensor, SampleSettings, SymInt};
use crate::runtime::{GraphSource, SourceGraph, SpecializationKey, select_last_positions};
use crate::tensor::DType;
use crate::{Result, error};

/// The number of inputs that [`DecoderSource`] appends.
pub const SAMPLING_INPUT_COUNT: usize = 3;

/// The properties of a decoder's logits.
#[derive(Clone, Copy)]
pub struct LogitsInfo {
    /// The index of the output.
    pub output: usize,
    /// The number of logits for each token.
    pub vocabulary_size: usize,
    /// Whether the model computes the logits of its last position alone.
    pub is_last_position_only: bool,
}

/// Appends three inputs to each graph: the `settings: [R, 5]` and the `adjustments` of [`crate::graph::Kernel::Sample`],
/// and an empty `logit_rows: [L, 0]`. The logits become `[L, vocabulary_size]` for the last `L` tokens, and a new last
/// output holds the tokens that are sampled after the last `R`. Where both counts are nonzero, they must be equal.
pub struct DecoderSource {
    pub inner: Box<dyn GraphSource>,
    pub evaluate: EvaluateFn,
    /// The graph of `inner` for the default key, which the first call takes instead of building it again.
    pub first_graph: Option<SourceGraph>,
    /// It is set by each graph that is not a probe.
    pub logits_info: Rc<Cell<Option<LogitsInfo>>>,
}

impl GraphSource for DecoderSource {
    fn build_graph(&mut self, key: &SpecializationKey) -> Result<SourceGraph> {
        let mut source = self.first_graph.take().map_or_else(|| self.inner.build_graph(key), Ok)?;
        let first_input = source.graph.inputs.len();
        let builder = Builder::resume(source.graph, self.evaluate);
        let add_table_input = |name: &str, width: usize| {
            let row_count = builder.add_input_dim(name, 0);
            builder.add_input(name, FakeTensor::new(DType::F32, [row_count.clone(), (width as i64).into()]))?;
            Result::<SymInt>::Ok(row_count)
        };
        let sample_count = add_table_input("settings", SampleSettings::WIDTH)?;
        add_table_input("adjustments", 2)?;
        let logit_count = add_table_input("logit_rows", 0)?;
        source.graph = builder.finish();

        let decoder = source.decoder.as_mut().expect("every graph of a decoder has a signature");
        if !source.is_probe {
            select_last_positions(&mut source.graph, decoder, &source.calls, Some(&sample_count.maximum(&logit_count)));
        }
        // The runtime must not add its own selection.
        let Some(output) = decoder.logits.take().filter(|_| !source.is_probe) else { return Ok(source) };

        let builder = Builder::resume(source.graph, self.evaluate);
        builder.set_origin("sample");
        let logits = builder.get_output(output).cast(DType::F32)?;
        let vocabulary_size = logits.dim(-1)?.as_constant().filter(|&size| size > 0 && logits.rank() >= 2);
        let vocabulary_size = vocabulary_size
            .ok_or_else(|| error!(Unsupported, "expected logits with a fixed vocabulary size, got {}", logits.ty()))?;
        let is_last_position_only = logits.rank() == 2 || logits.dim(-2)?.equals_constant(1);
        let rows = logits.flatten(0..logits.rank() - 1)?;
        let [settings, adjustments] = [0, 1].map(|offset| builder.get_input(first_input + offset));
        builder.add_output("token_ids", rows.narrow(0, 0, sample_count)?.sample(settings, adjustments)?);
        let logits_node = rows.narrow(0, 0, logit_count)?.node_id();
        source.graph = builder.finish();
        source.graph.outputs[output].node = logits_node;
        let vocabulary_size = vocabulary_size as usize;
        self.logits_info.set(Some(LogitsInfo { output, vocabulary_size, is_last_position_only }));
        Ok(source)
    }
}
