//! Random access to bytes: the protocol of resumable parsers, the rules of HTTP, sibling paths and limits.

mod content;
pub mod http;
mod limits;
mod parser;
mod range;
mod request;
mod sibling;
mod sparse_file;

pub use content::{create_wrong_format_error, describe_file_type, is_placeholder};
pub use limits::Limits;
#[cfg(feature = "checkpoint")]
pub(crate) use limits::MAX_NESTING_DEPTH;
pub use parser::{Parser, run_parser};
pub use range::{ByteRange, coalesce_ranges};
pub use request::{ParseStep, ReadRequest};
pub use sibling::split_sibling_path;
pub use sparse_file::{SparseCursor, SparseFile, check_file_size};
