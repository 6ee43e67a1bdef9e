//! GGUF versions 2 and 3, in either byte order: typed key-value pairs, tensor infos, and aligned tensor data.

mod cursor;
mod decode;
mod encode;
mod format;
mod parser;
mod split;
mod writer;

pub use decode::{DecodedValue, convert_to_little_endian, decode_value, list_strings};
pub use encode::encode_value;
pub(super) use parser::GgufParser;
pub use split::list_part_names;
pub use writer::encode_header;
