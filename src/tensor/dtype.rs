//! The dense element types, under their NumPy and ml_dtypes names.

use std::fmt;

/// How the bits of an element are interpreted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DTypeKind {
    /// One byte. Any nonzero value is true.
    Bool,
    /// A two's complement integer.
    Signed,
    /// An unsigned integer.
    Unsigned,
    /// A real floating-point number.
    Float,
    /// A pair of floats: real, imaginary.
    Complex,
}

macro_rules! define_dtypes {
    ($($variant:ident $name:literal $bits:literal $kind:ident,)+) => {
        /// A dense element type. Elements narrower than a byte pack low bits first.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
        #[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
        pub enum DType {
            $(#[doc = $name] #[serde(rename = $name)] $variant,)+
        }

        impl DType {
            /// Every dtype.
            pub const ALL: &[DType] = &[$(DType::$variant),+];

            /// The NumPy or ml_dtypes name.
            pub const fn name(self) -> &'static str {
                match self { $(DType::$variant => $name,)+ }
            }

            /// The number of bits in one element.
            pub const fn bits(self) -> usize {
                match self { $(DType::$variant => $bits,)+ }
            }

            /// How the bits are interpreted.
            pub const fn kind(self) -> DTypeKind {
                match self { $(DType::$variant => DTypeKind::$kind,)+ }
            }
        }
    };
}

define_dtypes! {
    Bool "bool" 8 Bool,
    I2 "int2" 2 Signed,
    I4 "int4" 4 Signed,
    I8 "int8" 8 Signed,
    I16 "int16" 16 Signed,
    I32 "int32" 32 Signed,
    I64 "int64" 64 Signed,
    U2 "uint2" 2 Unsigned,
    U4 "uint4" 4 Unsigned,
    U8 "uint8" 8 Unsigned,
    U16 "uint16" 16 Unsigned,
    U32 "uint32" 32 Unsigned,
    U64 "uint64" 64 Unsigned,
    F4E2M1Fn "float4_e2m1fn" 4 Float,
    F6E2M3Fn "float6_e2m3fn" 6 Float,
    F6E3M2Fn "float6_e3m2fn" 6 Float,
    F8E4M3Fn "float8_e4m3fn" 8 Float,
    F8E4M3FnUz "float8_e4m3fnuz" 8 Float,
    F8E5M2 "float8_e5m2" 8 Float,
    F8E5M2FnUz "float8_e5m2fnuz" 8 Float,
    F8E8M0Fnu "float8_e8m0fnu" 8 Float,
    F16 "float16" 16 Float,
    BF16 "bfloat16" 16 Float,
    F32 "float32" 32 Float,
    F64 "float64" 64 Float,
    C64 "complex64" 64 Complex,
    C128 "complex128" 128 Complex,
}

impl DType {
    /// The dtype with this NumPy or ml_dtypes name.
    pub fn from_name(name: &str) -> Option<DType> {
        DType::ALL.iter().copied().find(|dtype| dtype.name() == name)
    }

    /// The size in bytes of `count` packed elements, or `None` if it overflows `u64`.
    pub fn packed_bytes(self, count: u64) -> Option<u64> {
        (u128::from(count) * self.bits() as u128).div_ceil(8).try_into().ok()
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
