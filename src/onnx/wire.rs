//! The header of a protobuf field, for the code that scans an encoded model without decoding it.

use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};

/// The key and length prefix of a field.
pub(super) struct FieldHeader {
    pub number: u32,
    pub wire_type: WireType,
    /// The length of the content. A varint's value counts as part of the header.
    pub length: u64,
}

impl FieldHeader {
    /// Consumes a header from the start of `bytes`. Returns `None` if it is corrupt or a group, which the schema lacks.
    pub fn decode(bytes: &mut &[u8]) -> Option<FieldHeader> {
        let (number, wire_type) = decode_key(bytes).ok()?;
        let length = match wire_type {
            WireType::Varint => decode_varint(bytes).ok().map(|_| 0)?,
            WireType::LengthDelimited => decode_varint(bytes).ok()?,
            WireType::SixtyFourBit => 8,
            WireType::ThirtyTwoBit => 4,
            WireType::StartGroup | WireType::EndGroup => return None,
        };
        Some(FieldHeader { number, wire_type, length })
    }
}

/// Encodes the header of the length-delimited field `number`, whose content has `length` bytes.
pub(super) fn encode_delimited_header(number: u32, length: u64) -> Vec<u8> {
    let mut header = Vec::new();
    encode_key(number, WireType::LengthDelimited, &mut header);
    encode_varint(length, &mut header);
    header
}
