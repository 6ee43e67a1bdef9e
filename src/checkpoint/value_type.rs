//! The types of GGUF metadata values.

use std::fmt;

use crate::{Error, Result, error};

macro_rules! define_value_kinds {
    ($($variant:ident $name:literal $min_bytes:literal,)+) => {
        /// GGUF's `gguf_type`. A variant's discriminant is its id in the file.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum ValueKind {
            $(#[doc = $name] $variant,)+
        }

        impl ValueKind {
            pub(super) const ALL: &[Self] = &[$(Self::$variant),+];

            fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)+ }
            }

            /// The encoded size of a number, or of an empty string or array.
            pub(super) fn min_bytes(self) -> u64 {
                match self { $(Self::$variant => $min_bytes,)+ }
            }
        }
    };
}

define_value_kinds! {
    U8 "uint8" 1,
    I8 "int8" 1,
    U16 "uint16" 2,
    I16 "int16" 2,
    U32 "uint32" 4,
    I32 "int32" 4,
    F32 "float32" 4,
    Bool "bool" 1,
    String "string" 8,
    Array "array" 12,
    U64 "uint64" 8,
    I64 "int64" 8,
    F64 "float64" 8,
}

impl ValueKind {
    pub(super) fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// Whether this kind, which must be an integer, can represent `number`.
    pub(super) fn can_represent(self, number: i128) -> bool {
        let bits = 8 * self.min_bytes() as u32;
        if self.is_signed() { matches!(number >> (bits - 1), 0 | -1) } else { number >> bits == 0 }
    }
}

/// A kind inside `depth` nested arrays, written like `string[]`. `array[]` leaves the inner types unspecified.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ValueType {
    /// The innermost kind.
    pub kind: ValueKind,
    /// The number of enclosing arrays.
    pub depth: usize,
}

impl fmt::Display for ValueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.kind.name(), "[]".repeat(self.depth))
    }
}

impl std::str::FromStr for ValueType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim_end_matches("[]");
        let kind = ValueKind::ALL.iter().copied().find(|kind| kind.name() == name);
        let kind =
            kind.ok_or_else(|| error!(InvalidArgument, "expected a GGUF type like uint32 or string[], got {text}"))?;
        Ok(Self { kind, depth: (text.len() - name.len()) / 2 })
    }
}
