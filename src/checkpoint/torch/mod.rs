//! torch's zip format: `data.pkl` describes tensors as views of the storages in `data/`.

mod flatten;
mod globals;
mod numpy;
mod object;
mod parser;
mod pickle;
mod record;

pub(super) use parser::TorchParser;
