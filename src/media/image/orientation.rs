//! The mapping from stored pixels to displayed pixels.

/// The stored image is first mirrored along its own axes, and then transposed if `transposes` is set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Orientation {
    pub mirrors_rows: bool,
    pub mirrors_columns: bool,
    pub transposes: bool,
}

impl Orientation {
    /// Reads the Orientation tag of an EXIF block. A missing or malformed tag is the identity.
    pub fn from_exif(exif: &[u8]) -> Self {
        let tiff = exif.strip_prefix(b"Exif\0\0").unwrap_or(exif);
        let tag = image::metadata::Orientation::from_exif_chunk(tiff).map_or(1, |orientation| orientation.to_exif());
        Self::from_tag(tag.into())
    }

    /// Converts the value of an Orientation tag. An invalid value is the identity.
    pub fn from_tag(tag: usize) -> Self {
        Self {
            mirrors_rows: matches!(tag, 3 | 4 | 6 | 7),
            mirrors_columns: matches!(tag, 2 | 3 | 7 | 8),
            transposes: matches!(tag, 5..=8),
        }
    }

    /// Appends a clockwise rotation by 90 degrees, which mirrors the displayed rows and then transposes.
    pub fn rotate_clockwise(self) -> Self {
        Self {
            mirrors_rows: self.mirrors_rows == self.transposes,
            mirrors_columns: self.mirrors_columns != self.transposes,
            transposes: !self.transposes,
        }
    }

    /// Converts a pair of per-axis values from stored order to displayed order, or the reverse.
    pub fn swap_axes<T>(self, [rows, columns]: [T; 2]) -> [T; 2] {
        if self.transposes { [columns, rows] } else { [rows, columns] }
    }
}
