//! Translates the sizes of an image processor's config into the resize, crop and padding steps of a [`Transform`].

use super::config_value::ConfigValue;
use super::options::{Fill, Fit, Padding, Patches, Size, SizeRule, Transform};
use super::pixels::Sample;
use super::processor_class::{ProcessorClass, ProcessorKind};
use super::resize::Filter;
use crate::{Error, Result, bail, error};

/// From this `shortest_edge` on, ConvNext stretches the image to a square and ignores `crop_pct`.
const CONVNEXT_STRETCH_EDGE: u32 = 384;
const DETR_LONGEST_EDGE: u32 = 1333;
const DONUT_SIZE: Size = Size { height: 2560, width: 1920 };
const QWEN_PIXEL_RANGE: [u32; 2] = [56 * 56, 28 * 28 * 1280];
const SWIN2SR_MULTIPLE: u32 = 8;
const YOLOS_MULTIPLE: u32 = 16;

#[derive(Clone, Copy)]
enum ParsedSize {
    Exact(Size),
    /// `max_height` and `max_width`.
    Bounds(Size),
    Edges {
        shortest: Option<u32>,
        longest: Option<u32>,
    },
}

pub fn create_unsupported_error(kind: &str, name: &str) -> Error {
    error!(Unsupported, "{kind} `{name}` is not supported. Pass the preprocessing steps as options instead of `config`")
}

fn create_square(edge: u32) -> Size {
    Size { height: edge, width: edge }
}

/// A single integer is both sides if `is_square`, and otherwise the shortest edge.
fn expand_edge(edge: u32, is_square: bool) -> ParsedSize {
    if is_square {
        ParsedSize::Exact(create_square(edge))
    } else {
        ParsedSize::Edges { shortest: Some(edge), longest: None }
    }
}

/// Parses the `value` of `key`, in any of the forms that transformers has written: an integer, a list or an object.
fn parse_size(key: &str, value: &ConfigValue, is_square: bool) -> Result<ParsedSize> {
    const SIZE_KEYS: [&str; 6] = ["height", "width", "shortest_edge", "longest_edge", "max_height", "max_width"];
    if let ConfigValue::Number(_) = value {
        return Ok(expand_edge(value.to_integer(key)?, is_square));
    }
    if let ConfigValue::List(values) = value
        && let [height, width] = &values[..]
    {
        return Ok(ParsedSize::Exact(Size { height: height.to_integer(key)?, width: width.to_integer(key)? }));
    }
    let mut lengths = [None; 6];
    for (name, length) in value.entries().iter().filter(|entry| !matches!(entry.1, ConfigValue::Null)) {
        let index = SIZE_KEYS.iter().position(|size_key| size_key == name);
        lengths[index.ok_or_else(|| create_unsupported_error("a size with", name))?] = Some(length.to_integer(key)?);
    }
    match lengths {
        [Some(height), Some(width), None, None, None, None] => Ok(ParsedSize::Exact(Size { height, width })),
        [None, None, None, None, Some(height), Some(width)] => Ok(ParsedSize::Bounds(Size { height, width })),
        [None, None, shortest, longest, None, None] if shortest.or(longest).is_some() => {
            Ok(ParsedSize::Edges { shortest, longest })
        }
        _ => bail!(InvalidArgument, "`{key}` must have either a height and a width, or a shortest_edge"),
    }
}

/// Returns the height and width in `key`, or a square of `default_edge` if the key is absent.
fn parse_exact_size(config: &ConfigValue, key: &str, default_edge: Option<u32>) -> Result<Option<Size>> {
    match config.get(key).map(|value| parse_size(key, value, true)).transpose()? {
        None => Ok(default_edge.map(create_square)),
        Some(ParsedSize::Exact(size)) => Ok(Some(size)),
        Some(_) => bail!(InvalidArgument, "`{key}` must have a height and a width"),
    }
}

fn resolve_size(config: &ConfigValue, class: ProcessorClass) -> Result<ParsedSize> {
    use ProcessorKind::{Detr, Qwen2Vl, RtDetr, Sam, Siglip, Undeclared, Yolos};
    if config.get_parameter("use_square_size", false)? {
        // transformers takes the edge from the class default, not from `size`.
        return Ok(expand_edge(class.edge, true));
    }
    let is_square = match class.kind {
        // Without a class, a single integer before a crop is the shortest edge, as in CLIP.
        Undeclared => !config.get_parameter("do_center_crop", false)?,
        Siglip | RtDetr => false,
        _ => class.is_square,
    };
    Ok(match (class.kind, config.get("size")) {
        (Detr | Yolos, None) => ParsedSize::Edges { shortest: Some(class.edge), longest: Some(DETR_LONGEST_EDGE) },
        (Detr | Yolos, Some(size @ ConfigValue::Number(_))) => {
            let has_max_size = config.get_nullable("max_size").is_some();
            let longest = if has_max_size { config.get_integer("max_size")? } else { Some(DETR_LONGEST_EDGE) };
            ParsedSize::Edges { shortest: Some(size.to_integer("size")?), longest }
        }
        (Sam, None) => ParsedSize::Edges { shortest: None, longest: Some(class.edge) },
        (Qwen2Vl, size) => {
            let get_pixel_count = |key, size_key, default| -> Result<_> {
                let in_size = size.and_then(|size| size.get(size_key).or(size.get(key)));
                config.get(key).or(in_size).map_or(Ok(default), |value| value.to_integer(key)).map(Some)
            };
            ParsedSize::Edges {
                shortest: get_pixel_count("min_pixels", "shortest_edge", QWEN_PIXEL_RANGE[0])?,
                longest: get_pixel_count("max_pixels", "longest_edge", QWEN_PIXEL_RANGE[1])?,
            }
        }
        (_, Some(size)) => parse_size("size", size, config.get_parameter("default_to_square", is_square)?)?,
        (_, None) => expand_edge(class.edge, class.is_square),
    })
}

pub fn parse_patches(config: &ConfigValue) -> Result<Patches> {
    Ok(Patches {
        size: config.get_integer("patch_size")?.unwrap_or(14),
        merge_size: config.get_integer("merge_size")?.unwrap_or(2),
        repeat_count: config.get_integer("temporal_patch_size")?.unwrap_or(2),
    })
}

fn parse_filter(config: &ConfigValue, class: ProcessorClass) -> Result<Filter> {
    use Filter::{Bicubic, Bilinear, Box, Gaussian, Hamming, Lanczos, Nearest};
    Ok(match config.get_integer("resample")? {
        _ if class.kind == ProcessorKind::Owlv2 => Gaussian,
        None => class.filter,
        Some(code @ ..6) => [Nearest, Lanczos, Bilinear, Bicubic, Box, Hamming][code as usize],
        Some(code) => bail!(Unsupported, "`resample` must be a Pillow filter from 0 to 5, got {code}"),
    })
}

/// Returns the rule by which the class applies `size`, and the rule's multiple.
fn choose_size_rule(config: &ConfigValue, kind: ProcessorKind, size: ParsedSize) -> Result<Option<(SizeRule, u32)>> {
    Ok(Some(match (kind, size) {
        (_, ParsedSize::Bounds(_)) => (SizeRule::InsideFloor, 1),
        (ProcessorKind::Dpt, ParsedSize::Exact(_)) => {
            let keeps_aspect_ratio = config.get_parameter("keep_aspect_ratio", false)?;
            let rule = if keeps_aspect_ratio { SizeRule::LeastScaling } else { SizeRule::Nearest };
            (rule, config.get_integer("ensure_multiple_of")?.unwrap_or(1))
        }
        (ProcessorKind::Yolos, ParsedSize::Edges { .. }) => (SizeRule::EdgesFloor, YOLOS_MULTIPLE),
        (ProcessorKind::Sam, _) => (SizeRule::LongestHalfUp, 1),
        (ProcessorKind::Qwen2Vl, _) => {
            let patches = parse_patches(config)?;
            (SizeRule::Area, patches.size.saturating_mul(patches.merge_size))
        }
        (_, ParsedSize::Edges { shortest: None, .. }) => {
            return Err(create_unsupported_error("a size with only", "longest_edge"));
        }
        _ => return Ok(None),
    }))
}

fn add_resize(config: &ConfigValue, class: ProcessorClass, transform: &mut Transform) -> Result<()> {
    let mut size = resolve_size(config, class)?;
    if let (ProcessorKind::ConvNext, ParsedSize::Edges { shortest: Some(edge), .. }) = (class.kind, size) {
        size = expand_edge(edge, true);
        if edge < CONVNEXT_STRETCH_EDGE {
            size = expand_edge((f64::from(edge) / config.get_number("crop_pct")?.unwrap_or(0.875)) as u32, false);
            transform.crop = Some(create_square(edge));
        }
    }
    (transform.size_rule, transform.size_multiple) = choose_size_rule(config, class.kind, size)?.unzip();
    match size {
        ParsedSize::Edges { shortest, longest } => {
            transform.shortest_edge = shortest;
            transform.longest_edge = longest;
        }
        ParsedSize::Exact(Size { height, width }) | ParsedSize::Bounds(Size { height, width }) => {
            transform.height = Some(height);
            transform.width = Some(width);
            transform.fit = Some(Fit::Stretch);
        }
    }
    Ok(())
}

/// Without `pad_size`, most classes pad a batch to its largest image, which leaves a single image unchanged.
fn parse_padding(config: &ConfigValue, class: ProcessorClass) -> Result<Option<Padding>> {
    let pad_to_multiple = |multiple, min_increase, is_centered, fill| Padding {
        size: create_square(multiple),
        min_increase: Some(min_increase),
        is_centered,
        fill,
    };
    let divisor = config.get_integer("size_divisor")?;
    Ok(match class.kind {
        ProcessorKind::Dpt => divisor.map(|multiple| pad_to_multiple(multiple, 0, true, Fill::Zero)),
        ProcessorKind::Swin2Sr => {
            let multiple = divisor.or(config.get_integer("pad_size")?).unwrap_or(SWIN2SR_MULTIPLE);
            Some(pad_to_multiple(multiple, 1, false, Fill::Symmetric))
        }
        kind => parse_exact_size(config, "pad_size", (kind == ProcessorKind::Sam).then_some(class.edge))?
            .map(|size| Padding { size, min_increase: None, is_centered: false, fill: Fill::Zero }),
    })
}

/// Donut's one `size` is the target of its rotation, of both its resizes and of its padding.
fn add_donut_steps(config: &ConfigValue, transform: &mut Transform) -> Result<()> {
    let mut size = parse_exact_size(config, "size", None)?.unwrap_or(DONUT_SIZE);
    if let Some(ConfigValue::List(_)) = config.get("size") {
        size = Size { height: size.width, width: size.height };
    }
    transform.align_long_axis = config.get_parameter("do_align_long_axis", false)?.then_some(size);
    transform.shortest_edge = config.get_parameter("do_resize", true)?.then_some(size.height.min(size.width));
    transform.thumbnail = config.get_parameter("do_thumbnail", true)?.then_some(size);
    let padding = Padding { size, min_increase: None, is_centered: true, fill: Fill::Background };
    transform.padding = config.get_parameter("do_pad", true)?.then_some(padding);
    Ok(())
}

pub fn add_geometry_steps(config: &ConfigValue, class: ProcessorClass, transform: &mut Transform) -> Result<()> {
    transform.filter = Some(parse_filter(config, class)?);
    if class.kind == ProcessorKind::Donut {
        // Its second resize replaces `NEAREST`, whose code is 0, with bicubic.
        if transform.filter == Some(Filter::Nearest) {
            return Err(create_unsupported_error("the setting", "resample: 0"));
        }
        return add_donut_steps(config, transform);
    }
    if class.kind != ProcessorKind::Swin2Sr && config.get_parameter("do_resize", true)? {
        add_resize(config, class, transform)?;
    }
    if class.supports_crop() && config.get_parameter("do_center_crop", class.crops_by_default)? {
        let Some(size) = parse_exact_size(config, "crop_size", class.crop_edge)? else {
            bail!(InvalidArgument, "`do_center_crop` requires a `crop_size` with a height and a width");
        };
        transform.outer_crop = transform.crop.replace(size);
    }
    let pads = config.get_parameter("do_pad", class.pads_by_default)?;
    if class.kind == ProcessorKind::Owlv2 {
        // It pads and resizes after it rescales, so nothing is rounded to 8 bits.
        transform.dtype = Some(Sample::Float32);
        transform.pad_to_square = pads;
    } else if pads {
        transform.padding = parse_padding(config, class)?;
    }
    Ok(())
}
