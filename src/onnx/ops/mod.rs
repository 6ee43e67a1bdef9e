//! ONNX's operators. Each is one entry in its file's table: a lowering function that parses the node's attributes and
//! builds the result from [`crate::graph::Builder`] primitives. The primitives also supply the shape rule.

mod activation;
mod arithmetic;
mod attention;
mod block_quantization;
mod constant;
mod context;
mod convolution;
mod detection;
#[cfg(test)]
mod documentation;
mod einsum;
mod fft;
mod fused;
mod grid_sample;
mod group_query_attention;
mod indexing;
mod integer;
mod layout;
mod loss;
mod matmul;
mod mixture_of_experts;
mod ml;
mod multi_head_attention;
mod normalization;
mod operator;
mod packing;
mod pooling;
mod qlinear;
mod quantization;
mod random;
mod recurrent;
mod reduction;
mod resize;
mod rotary;
mod selection;
mod shape;
mod signal;
mod state_space;
mod tfidf;
mod window;

pub use context::{Attribute, OpContext, dtype_from_code};
pub use operator::{MAX_OPSET, MICROSOFT_DOMAIN, ML_DOMAIN, ONNX_DOMAIN, Operator};
pub use random::add_entropy;

const OPERATOR_TABLES: &[&[Operator]] = &[
    activation::OPERATORS,
    arithmetic::OPERATORS,
    attention::OPERATORS,
    block_quantization::OPERATORS,
    constant::OPERATORS,
    convolution::OPERATORS,
    detection::OPERATORS,
    einsum::OPERATORS,
    fused::OPERATORS,
    grid_sample::OPERATORS,
    group_query_attention::OPERATORS,
    indexing::OPERATORS,
    integer::OPERATORS,
    layout::OPERATORS,
    loss::OPERATORS,
    matmul::OPERATORS,
    mixture_of_experts::OPERATORS,
    ml::linear::OPERATORS,
    ml::preprocessing::OPERATORS,
    ml::svm::OPERATORS,
    ml::trees::OPERATORS,
    multi_head_attention::OPERATORS,
    normalization::OPERATORS,
    packing::OPERATORS,
    pooling::OPERATORS,
    qlinear::OPERATORS,
    quantization::OPERATORS,
    random::OPERATORS,
    recurrent::OPERATORS,
    reduction::OPERATORS,
    resize::OPERATORS,
    rotary::OPERATORS,
    selection::OPERATORS,
    shape::OPERATORS,
    signal::OPERATORS,
    state_space::OPERATORS,
    tfidf::OPERATORS,
];

/// Returns every built-in operator.
pub fn list_operators() -> impl Iterator<Item = &'static Operator> {
    OPERATOR_TABLES.iter().copied().flatten()
}

/// Returns the built-in operator called `name` in `domain`, if there is one.
pub fn find_operator(domain: &str, name: &str) -> Option<&'static Operator> {
    list_operators().find(|operator| operator.name == name && operator.domain == domain)
}
