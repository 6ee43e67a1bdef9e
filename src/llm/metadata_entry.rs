//! One value of a model's metadata.

/// One metadata value.
#[derive(Clone, Debug, Default, serde::Deserialize, serde::Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
pub struct MetadataEntry {
    /// The full key, such as `llama.block_count`.
    pub key: String,
    /// A scalar as one item, or the items of an array. Booleans are 0 and 1.
    pub numbers: Vec<f64>,
    /// The value of a string.
    #[cfg_attr(feature = "bindings", tsify(optional))]
    pub text: Option<String>,
}
