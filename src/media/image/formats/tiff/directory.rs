//! Reads the fields of the first image file directory of a TIFF or BigTIFF file.

use crate::Result;
use crate::media::decode_error::create_corrupt_error;
use crate::source::SparseFile;

pub mod tag {
    pub const IMAGE_WIDTH: u16 = 256;
    pub const IMAGE_LENGTH: u16 = 257;
    pub const BITS_PER_SAMPLE: u16 = 258;
    pub const COMPRESSION: u16 = 259;
    pub const PHOTOMETRIC_INTERPRETATION: u16 = 262;
    pub const FILL_ORDER: u16 = 266;
    pub const STRIP_OFFSETS: u16 = 273;
    pub const ORIENTATION: u16 = 274;
    pub const SAMPLES_PER_PIXEL: u16 = 277;
    pub const ROWS_PER_STRIP: u16 = 278;
    pub const STRIP_BYTE_COUNTS: u16 = 279;
    pub const PLANAR_CONFIGURATION: u16 = 284;
    pub const T4_OPTIONS: u16 = 292;
    pub const PREDICTOR: u16 = 317;
    pub const COLOR_MAP: u16 = 320;
    pub const TILE_WIDTH: u16 = 322;
    pub const TILE_LENGTH: u16 = 323;
    pub const TILE_OFFSETS: u16 = 324;
    pub const TILE_BYTE_COUNTS: u16 = 325;
    pub const EXTRA_SAMPLES: u16 = 338;
    pub const SAMPLE_FORMAT: u16 = 339;
    pub const JPEG_TABLES: u16 = 347;
}

/// Real directories have a few dozen entries.
const MAX_ENTRIES: u64 = 4096;
/// Offsets and counts are clamped to this, so that their sums cannot overflow.
const MAX_VALUE: u64 = 1 << 52;

/// An array of unsigned integers in the file.
#[derive(Clone, Copy, Default)]
pub struct Field {
    pub offset: u64,
    pub count: u64,
    value_bytes: u64,
}

pub struct Directory<'a> {
    pub file: &'a SparseFile,
    pub is_big_endian: bool,
    fields: Vec<(u16, Field)>,
}

impl<'a> Directory<'a> {
    pub fn read(file: &'a SparseFile) -> Result<Self> {
        let mut directory = Self { file, is_big_endian: file.read_array(0)? == *b"MM", fields: Vec::new() };
        let is_big_tiff = directory.read_uint(2, 2)? == 43;
        let (offset_bytes, count_bytes) = if is_big_tiff { (8, 8) } else { (4, 2) };
        let start = directory.read_uint(offset_bytes, offset_bytes)?;
        for index in 0..directory.read_uint(start, count_bytes)?.min(MAX_ENTRIES) {
            let entry = start + count_bytes + index * (4 + 2 * offset_bytes);
            // The types BYTE and UNDEFINED, SHORT, LONG, and LONG8. No field of another type is needed.
            let value_bytes = match directory.read_uint(entry + 2, 2)? {
                1 | 7 => 1,
                3 => 2,
                4 => 4,
                16 => 8,
                _ => continue,
            };
            let count = directory.read_uint(entry + 4, offset_bytes)?;
            let mut offset = entry + 4 + offset_bytes;
            if count * value_bytes > offset_bytes {
                offset = directory.read_uint(offset, offset_bytes)?;
            }
            directory.fields.push((directory.read_uint(entry, 2)? as u16, Field { offset, count, value_bytes }));
        }
        Ok(directory)
    }

    #[inline(never)]
    fn read_uint(&self, offset: u64, byte_count: u64) -> Result<u64> {
        let bytes = self.file.read_exact(offset, byte_count as usize)?.iter();
        let append_byte = |value, &byte| value << 8 | u64::from(byte);
        Ok(if self.is_big_endian { bytes.fold(0, append_byte) } else { bytes.rfold(0, append_byte) }.min(MAX_VALUE))
    }

    /// Returns the field with `tag`, which is empty if it is absent.
    pub fn get_field(&self, tag: u16) -> Field {
        self.fields.iter().find(|entry| entry.0 == tag).map(|entry| entry.1).unwrap_or_default()
    }

    pub fn read_element(&self, field: Field, index: usize) -> Result<u64> {
        if index as u64 >= field.count {
            let cause = format_args!("expected more than {index} values in a TIFF field, got {}", field.count);
            return Err(create_corrupt_error(cause));
        }
        self.read_uint(field.offset + index as u64 * field.value_bytes, field.value_bytes)
    }

    /// Returns the first value of the field with `tag`, or `default` if it is absent.
    #[inline(never)]
    pub fn read_value(&self, tag: u16, default: usize) -> Result<usize> {
        let field = self.get_field(tag);
        if field.count == 0 { Ok(default) } else { Ok(self.read_element(field, 0)?.min(u32::MAX.into()) as usize) }
    }
}
