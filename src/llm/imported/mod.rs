//! Language models whose file contains their graph, as an ONNX file does. The graph comes from a
//! [`crate::runtime::GraphSource`], so nothing here depends on the file format.

mod decoder_source;
mod encoder_source;
mod load;
mod padded_encoder;
mod session_decoder;

pub use load::{ImportedModel, load_model, plan_import};
pub use padded_encoder::PaddedEncoder;
pub use session_decoder::SessionDecoder;
