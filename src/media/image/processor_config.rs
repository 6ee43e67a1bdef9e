//! Translates a Hugging Face `preprocessor_config.json` into a [`Transform`].
//!
//! The reference is the Pillow backend of transformers 5.27.

use serde::{Deserialize, Deserializer};

use super::config_value::ConfigValue;
use super::options::{Centering, Normalize, Transform};
use super::processor_class::{ProcessorClass, ProcessorKind};
use super::processor_geometry::{add_geometry_steps, create_unsupported_error, parse_patches};
use crate::{Result, bail};

/// Keys that are supported for every class. [`find_unsupported_key`] checks those that depend on the class.
const SUPPORTED_KEYS: &[&str] = &[
    "crop_size",
    "default_to_square",
    "do_center_crop",
    "do_convert_rgb",
    "do_normalize",
    "do_rescale",
    "do_resize",
    "feature_extractor_type",
    "image_mean",
    "image_processor_type",
    "image_std",
    "resample",
    "rescale_factor",
    "size",
];
/// Keys that transformers writes and that do not affect the pixels of an image.
const METADATA_KEYS: &[&str] = &[
    "auto_map",
    "device",
    "disable_grouping",
    "do_convert_annotations",
    "do_reduce_labels",
    "format",
    "id2label",
    "ignore_index",
    "image_seq_length",
    "input_data_format",
    "label2id",
    "model_input_names",
    "model_type",
    "name_or_path",
    "num_labels",
    "pad_and_return_pixel_mask",
    "reduce_labels",
    "return_tensors",
];
/// Suffixes of further metadata keys, such as `processor_class` and `transformers_version`.
const METADATA_SUFFIXES: &[&str] = &["_class", "_token", "_tokens", "_version"];

/// The content of a `preprocessor_config.json`, or of a `processor_config.json` that nests one.
#[derive(Clone, Debug)]
pub struct ProcessorConfig(ConfigValue);

impl<'de> Deserialize<'de> for ProcessorConfig {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        ConfigValue::parse(deserializer).map(Self)
    }
}

impl ProcessorConfig {
    /// Returns the steps that the processor applies to one image.
    ///
    /// An unknown processor class, and any setting that affects pixels and is not implemented, is `Unsupported`.
    pub fn to_transform(&self) -> Result<Transform> {
        let config = self.0.get("image_processor").unwrap_or(&self.0);
        let class = match config.get_text("image_processor_type")?.or(config.get_text("feature_extractor_type")?) {
            Some(name) => ProcessorClass::from_name(name).ok_or_else(|| create_unsupported_error("the class", name))?,
            None if config.get("size").or(config.get("crop_size")).is_some() => ProcessorClass::UNDECLARED,
            None => bail!(InvalidArgument, "not an image processor config: expected `image_processor_type` or `size`"),
        };
        let swaps_channels =
            class.kind == ProcessorKind::MobileVit && config.get_parameter("do_flip_channel_order", true)?;
        if let Some(key) = find_unsupported_key(config, class, swaps_channels)? {
            return Err(create_unsupported_error("the setting", key));
        }

        let mut transform = Transform {
            channels: Some(3),
            composite_on_white: config.get_parameter("do_convert_rgb", class.converts_rgb)?,
            centering: Centering::Transformers,
            bgr: swaps_channels,
            normalize: Some(build_normalize(config, class)?),
            ..Transform::default()
        };
        add_geometry_steps(config, class, &mut transform)?;
        Ok(transform)
    }
}

fn is_metadata_key(key: &str) -> bool {
    key.starts_with('_') || METADATA_KEYS.contains(&key) || METADATA_SUFFIXES.iter().any(|end| key.ends_with(end))
}

/// Returns a key that may affect pixels and that [`ProcessorConfig::to_transform`] does not apply.
fn find_unsupported_key(config: &ConfigValue, class: ProcessorClass, swaps_channels: bool) -> Result<Option<&str>> {
    for (key, value) in config.entries() {
        let key = key.as_str();
        let is_unsupported = match key {
            // The former name of `do_flip_channel_order`, which Apple's MobileViT configs have.
            "do_flip_channels" => matches!(*value, ConfigValue::Bool(flips) if flips != swaps_channels),
            _ if matches!(value, ConfigValue::Null | ConfigValue::Bool(false)) => false,
            _ if class.extra_keys.contains(&key) => false,
            // Donut crops after it pads, whereas the pipeline pads last.
            "do_center_crop" => class.kind == ProcessorKind::Donut,
            // A declared class ignores the keys of other classes. Without a class, such a key may be in effect.
            "do_pad" | "crop_pct" | "max_size" | "do_flip_channel_order" => class.kind == ProcessorKind::Undeclared,
            "size_divisor" | "ensure_multiple_of" => value.to_integer(key)? > 1,
            "data_format" => config.get_text(key)? != Some("channels_first"),
            _ => !SUPPORTED_KEYS.contains(&key) && !is_metadata_key(key),
        };
        if is_unsupported {
            return Ok(Some(key));
        }
    }
    Ok(None)
}

fn parse_channel_values(config: &ConfigValue, key: &str, default: [f32; 3]) -> Result<Vec<f32>> {
    let values = match config.get(key) {
        None => return Ok(default.to_vec()),
        Some(ConfigValue::List(values)) => values,
        Some(value) => std::slice::from_ref(value),
    };
    values.iter().map(|value| Ok(value.to_number(key)? as f32)).collect()
}

fn build_normalize(config: &ConfigValue, class: ProcessorClass) -> Result<Normalize> {
    let rescale =
        if config.get_parameter("do_rescale", true)? { config.get_number("rescale_factor")? } else { Some(1.0) };
    let patches = if class.kind == ProcessorKind::Qwen2Vl { Some(parse_patches(config)?) } else { None };
    let mut normalize = Normalize { rescale, planar: true, patches, ..Normalize::default() };
    if let Some(defaults) = class.statistics
        && config.get_parameter("do_normalize", class.kind != ProcessorKind::RtDetr)?
    {
        normalize.mean = parse_channel_values(config, "image_mean", defaults.mean)?;
        normalize.std = parse_channel_values(config, "image_std", defaults.std)?;
    }
    Ok(normalize)
}
