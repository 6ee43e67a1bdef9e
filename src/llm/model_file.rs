//! The metadata and the tensor table of a GGUF model, which are all that is needed to plan it.

use super::metadata_entry::MetadataEntry;
use crate::{Result, error};

/// The longest metadata array that an architecture reads. Longer ones belong to the tokenizer.
pub const MAX_METADATA_ARRAY_LENGTH: usize = 4096;

/// The type and the location of one tensor.
#[derive(Clone, Debug, serde::Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
pub struct TensorEntry {
    /// The name in the file.
    pub name: String,
    /// The name of a dtype or of a block format.
    pub dtype: String,
    /// The dimensions, fastest-varying first.
    pub shape: Vec<u64>,
    /// The index of the file in [`ModelFile::locations`].
    pub file: u32,
    /// The offset of the data in that file.
    pub offset: u64,
    /// The size of the data.
    pub length: u64,
}

/// The header of a little-endian GGUF file, or of all the parts of a split one.
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
pub struct ModelFile {
    /// Every value except the arrays that are longer than [`MAX_METADATA_ARRAY_LENGTH`].
    pub metadata: Vec<MetadataEntry>,
    /// Every tensor.
    pub tensors: Vec<TensorEntry>,
    /// The location of each part, as the host knows it.
    pub locations: Vec<String>,
}

/// The metadata values whose keys start with one prefix, such as the architecture's name.
#[derive(Clone, Copy)]
pub struct Config<'a> {
    entries: &'a [MetadataEntry],
    prefix: &'a str,
}

impl ModelFile {
    /// Returns the values whose keys start with `prefix` and a period.
    pub(super) fn get_config<'a>(&'a self, prefix: &'a str) -> Config<'a> {
        Config { entries: &self.metadata, prefix }
    }

    /// Returns `general.architecture`.
    pub(super) fn get_architecture(&self) -> Result<&str> {
        self.get_config("general")
            .find_text("architecture")
            .ok_or_else(|| error!(WrongFormat, "expected a model, got a GGUF file without general.architecture"))
    }
}

impl<'a> Config<'a> {
    fn find_entry(self, name: &str) -> Option<&'a MetadataEntry> {
        let get_name = |key: &'a str| key.strip_prefix(self.prefix)?.strip_prefix('.');
        self.entries.iter().find(|entry| get_name(&entry.key) == Some(name))
    }

    fn create_error(self, name: &str, expected: &str, actual: impl std::fmt::Display) -> crate::Error {
        error!(CorruptFile, "expected {expected} in the metadata key {}.{name}, got {actual}", self.prefix)
    }

    /// Returns a string, if the key has one.
    pub fn find_text(self, name: &str) -> Option<&'a str> {
        self.find_entry(name)?.text.as_deref()
    }

    /// Returns the items of an array, or a scalar as one item.
    pub fn find_numbers(self, name: &str) -> Option<&'a [f64]> {
        self.find_entry(name).map(|entry| &entry.numbers[..])
    }

    /// Returns a finite, non-negative number, or `None` if the key is absent. An array has one item for each layer, and
    /// `layer_index` selects it.
    fn find_layer_number(self, name: &str, layer_index: usize) -> Result<Option<f64>> {
        let Some(entry) = self.find_entry(name) else { return Ok(None) };
        let number = match entry.numbers[..] {
            [number] => number,
            [] => return Err(self.create_error(name, "a number", "another type")),
            ref numbers => *numbers.get(layer_index).ok_or_else(|| {
                self.create_error(name, "one item for each layer", format_args!("{} items", numbers.len()))
            })?,
        };
        if !(number.is_finite() && number >= 0.0) {
            return Err(self.create_error(name, "a finite, non-negative number", number));
        }
        Ok(Some(number))
    }

    /// Returns a finite, non-negative number, or `None` if the key is absent.
    pub fn find_number(self, name: &str) -> Result<Option<f64>> {
        self.find_layer_number(name, 0)
    }

    /// [`Self::find_number`], for a key in which 0 also means that the value is absent.
    pub fn find_positive(self, name: &str) -> Result<Option<f64>> {
        Ok(self.find_number(name)?.filter(|&number| number > 0.0))
    }

    /// [`Self::find_number`], for a required key.
    pub fn get_number(self, name: &str) -> Result<f64> {
        self.find_number(name)?.ok_or_else(|| self.create_error(name, "a number", "no such key"))
    }

    /// Returns an integer below 2^31 for the layer with this index, or `None` if the key is absent.
    pub fn find_layer_count(self, name: &str, layer_index: usize) -> Result<Option<usize>> {
        let to_count = |number: f64| match number.fract() == 0.0 && number <= f64::from(i32::MAX) {
            true => Ok(number as usize),
            false => Err(self.create_error(name, "an integer below 2^31", number)),
        };
        self.find_layer_number(name, layer_index)?.map(to_count).transpose()
    }

    /// Returns an integer below 2^31, or `None` if the key is absent.
    pub fn find_count(self, name: &str) -> Result<Option<usize>> {
        self.find_layer_count(name, 0)
    }

    /// Returns a required positive integer for the layer with this index.
    pub fn get_layer_count(self, name: &str, layer_index: usize) -> Result<usize> {
        match self.find_layer_count(name, layer_index)? {
            Some(0) => Err(self.create_error(name, "a positive integer", 0)),
            count => count.ok_or_else(|| self.create_error(name, "a positive integer", "no such key")),
        }
    }

    /// Returns a required positive integer.
    pub fn get_count(self, name: &str) -> Result<usize> {
        self.get_layer_count(name, 0)
    }
}
