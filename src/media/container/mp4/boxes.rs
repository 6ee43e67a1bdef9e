//! Box headers, and lookup of nested boxes.

use std::fmt::Display;

use mp4_atom::Atom;

use crate::{Error, Result, error};

pub fn create_corruption_error(cause: impl Display) -> Error {
    error!(CorruptFile, "the MP4 index is corrupt: {cause}")
}

pub struct BoxHeader {
    pub kind: [u8; 4],
    pub header_size: u64,
    /// `None` if the body extends to the end of its parent.
    pub body_size: Option<u64>,
}

impl BoxHeader {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let kind = *bytes.get(4..)?.first_chunk()?;
        let (header_size, size) = match u32::from_be_bytes(*bytes.first_chunk()?) {
            0 => return Some(Self { kind, header_size: 8, body_size: None }),
            1 => (16, u64::from_be_bytes(*bytes[8..].first_chunk()?)),
            size => (8, size.into()),
        };
        Some(Self { kind, header_size, body_size: Some(size.checked_sub(header_size)?) })
    }
}

/// The body of a box.
#[derive(Clone, Copy, Default)]
pub struct BoxBody<'a>(pub &'a [u8]);

impl<'a> BoxBody<'a> {
    /// Each child's type and body. It stops at the first child that overflows this box.
    pub fn children(mut self) -> impl Iterator<Item = ([u8; 4], &'a [u8])> {
        std::iter::from_fn(move || {
            let header = BoxHeader::parse(self.0)?;
            let rest = &self.0[header.header_size as usize..];
            let body;
            (body, self.0) = rest.split_at_checked(header.body_size.map_or(Ok(rest.len()), usize::try_from).ok()?)?;
            Some((header.kind, body))
        })
    }

    pub fn find_all(self, kind: &[u8; 4]) -> impl Iterator<Item = BoxBody<'a>> + use<'a> {
        let kind = *kind;
        self.children().filter(move |child| child.0 == kind).map(|child| BoxBody(child.1))
    }

    /// Returns the first child of type `kind`, or an empty box.
    pub fn get_child(self, kind: &[u8; 4]) -> BoxBody<'a> {
        self.find_all(kind).next().unwrap_or_default()
    }

    /// Decodes this box as a leaf. Bytes after its last field are ignored.
    pub fn decode<T: Atom>(mut self) -> Result<T> {
        T::decode_body(&mut self.0)
            .map_err(|_| create_corruption_error(format_args!("the {} box cannot be decoded", T::KIND)))
    }

    pub fn decode_optional<T: Atom>(self) -> Result<Option<T>> {
        self.find_all(T::KIND.as_ref()).next().map(BoxBody::decode).transpose()
    }

    pub fn decode_required<T: Atom>(self) -> Result<T> {
        self.decode_optional()?.ok_or_else(|| create_corruption_error(format_args!("the {} box is missing", T::KIND)))
    }
}
