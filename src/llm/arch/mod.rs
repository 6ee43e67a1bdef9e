//! The architectures. Each builds a model's outputs from the blocks in [`super::network`].

mod bert;
mod gemma3;
mod gemma4;
mod granite;
mod lfm2;
mod llama;
mod phi3;
mod qwen2;
mod qwen3;
mod qwen35;
mod qwen3moe;
mod smollm3;

use super::network::Network;
use crate::graph::Value;
use crate::{Result, error};

/// One value of `general.architecture`.
pub struct Architecture {
    name: &'static str,
    /// Returns the logits, `[network.output_count, vocabulary_size]`, or the last hidden states if the network has packed
    /// texts.
    pub build_outputs: BuildOutputs,
    /// Whether a token attends to later tokens too, so that the model cannot generate text.
    pub is_bidirectional: bool,
}

type BuildOutputs = for<'g> fn(&Network<'g>) -> Result<Value<'g>>;

const fn define_decoder(name: &'static str, build_outputs: BuildOutputs) -> Architecture {
    Architecture { name, build_outputs, is_bidirectional: false }
}

const fn define_encoder(name: &'static str, build_outputs: BuildOutputs) -> Architecture {
    Architecture { name, build_outputs, is_bidirectional: true }
}

const ARCHITECTURES: &[Architecture] = &[
    define_encoder("bert", bert::build_outputs),
    define_encoder("gemma-embedding", gemma3::build_outputs),
    define_decoder("gemma3", gemma3::build_outputs),
    define_decoder("gemma4", gemma4::build_outputs),
    define_decoder("granite", granite::build_outputs),
    define_decoder("lfm2", lfm2::build_outputs),
    define_decoder("llama", llama::build_outputs),
    define_decoder("phi3", phi3::build_outputs),
    define_decoder("qwen2", qwen2::build_outputs),
    define_decoder("qwen3", qwen3::build_outputs),
    define_decoder("qwen35", qwen35::build_outputs),
    define_decoder("qwen3moe", qwen3moe::build_outputs),
    define_decoder("smollm3", smollm3::build_outputs),
];

/// Returns the architecture `name`, or `Unsupported`.
pub fn get_architecture(name: &str) -> Result<&'static Architecture> {
    ARCHITECTURES.iter().find(|architecture| architecture.name == name).ok_or_else(|| {
        let supported: Vec<&str> = ARCHITECTURES.iter().map(|architecture| architecture.name).collect();
        error!(Unsupported, "the architecture {name:?} is not supported; expected one of {}", supported.join(", "))
    })
}
