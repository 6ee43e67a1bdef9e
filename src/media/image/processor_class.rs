//! The defaults of the supported image processor classes of transformers.

use super::resize::Filter;

const CLASS_SUFFIXES: [&str; 4] = ["ImageProcessor", "ImageProcessorFast", "ImageProcessorPil", "FeatureExtractor"];

/// The default `image_mean` and `image_std`.
#[derive(Clone, Copy)]
pub struct Statistics {
    pub mean: [f32; 3],
    pub std: [f32; 3],
}

const HALF: Statistics = Statistics { mean: [0.5; 3], std: [0.5; 3] };
const IMAGENET: Statistics = Statistics { mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225] };
const CLIP: Statistics =
    Statistics { mean: [0.481_454_66, 0.457_827_5, 0.408_210_73], std: [0.268_629_54, 0.261_302_6, 0.275_777_1] };

/// Identifies the classes whose behavior differs from the base class's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ProcessorKind {
    Generic,
    /// The config names no class.
    Undeclared,
    Blip,
    Clip,
    ConvNext,
    Detr,
    Donut,
    Dpt,
    MobileVit,
    Owlv2,
    Qwen2Vl,
    RtDetr,
    Sam,
    Segformer,
    Siglip,
    Swin2Sr,
    Yolos,
}

/// The values that a class uses for the keys that a config omits.
#[derive(Clone, Copy)]
pub struct ProcessorClass {
    pub kind: ProcessorKind,
    /// The default `size`: both sides if `is_square`, and otherwise the shortest edge.
    pub edge: u32,
    pub is_square: bool,
    pub filter: Filter,
    /// Both sides of the default `crop_size`.
    pub crop_edge: Option<u32>,
    pub crops_by_default: bool,
    pub pads_by_default: bool,
    pub converts_rgb: bool,
    /// `None` if the class never normalizes.
    pub statistics: Option<Statistics>,
    /// The keys that this class reads, or that do not affect its pixels, in addition to those of every class.
    pub extra_keys: &'static [&'static str],
}

impl ProcessorClass {
    const VIT: Self = Self {
        kind: ProcessorKind::Generic,
        edge: 224,
        is_square: true,
        filter: Filter::Bilinear,
        crop_edge: None,
        crops_by_default: false,
        pads_by_default: false,
        converts_rgb: false,
        extra_keys: &[],
        statistics: Some(HALF),
    };
    pub const UNDECLARED: Self = Self { kind: ProcessorKind::Undeclared, crop_edge: Some(224), ..Self::VIT };

    /// Looks up a class by its full name, such as `CLIPImageProcessor`.
    pub fn from_name(class_name: &str) -> Option<Self> {
        use ProcessorKind::*;
        let bicubic = Self { filter: Filter::Bicubic, ..Self::VIT };
        let cropping = Self { is_square: false, crop_edge: Some(224), crops_by_default: true, ..bicubic };
        let clip_like = Self { converts_rgb: true, statistics: Some(CLIP), ..cropping };
        let imagenet = Self { statistics: Some(IMAGENET), ..Self::VIT };
        let padding = Self { pads_by_default: true, ..Self::VIT };
        let detector =
            Self { edge: 800, is_square: false, pads_by_default: true, extra_keys: &["pad_size"], ..imagenet };
        Some(match CLASS_SUFFIXES.iter().find_map(|suffix| class_name.strip_suffix(suffix))? {
            "ViT" => Self::VIT,
            "Beit" => Self { crop_edge: Some(224), ..bicubic },
            "Siglip" => Self { kind: Siglip, converts_rgb: true, ..bicubic },
            "DeiT" => Self { edge: 256, is_square: true, ..cropping },
            "DPT" => Self {
                kind: Dpt,
                edge: 384,
                extra_keys: &["ensure_multiple_of", "keep_aspect_ratio", "size_divisor"],
                ..bicubic
            },
            "Blip" => Self {
                kind: Blip,
                edge: 384,
                converts_rgb: true,
                extra_keys: &["size_divisor"],
                statistics: Some(CLIP),
                ..bicubic
            },
            "Segformer" => Self { kind: Segformer, edge: 512, ..imagenet },
            "CLIP" => Self { kind: Clip, extra_keys: &["use_square_size"], ..clip_like },
            "ChineseCLIP" | "Bit" => clip_like,
            "ConvNext" => Self { kind: ConvNext, edge: 384, is_square: false, ..bicubic },
            "MobileNetV1" | "MobileNetV2" => Self { edge: 256, filter: Filter::Bilinear, ..cropping },
            "MobileViT" => Self { kind: MobileVit, crop_edge: Some(256), statistics: None, ..cropping },
            "Detr" | "ConditionalDetr" | "DeformableDetr" => Self { kind: Detr, ..detector },
            "Yolos" => Self { kind: Yolos, ..detector },
            "RTDetr" => Self { kind: RtDetr, edge: 640, is_square: true, pads_by_default: false, ..detector },
            "Sam" => Self {
                kind: Sam,
                edge: 1024,
                converts_rgb: true,
                extra_keys: &["mask_pad_size", "mask_size", "pad_size"],
                ..detector
            },
            "Donut" => Self { kind: Donut, extra_keys: &["do_align_long_axis", "do_thumbnail"], ..padding },
            "Owlv2" => Self { kind: Owlv2, edge: 960, converts_rgb: true, statistics: Some(CLIP), ..padding },
            "Swin2SR" => Self { kind: Swin2Sr, statistics: None, extra_keys: &["pad_size", "size_divisor"], ..padding },
            "Qwen2VL" | "Qwen2_5_VL" => Self {
                kind: Qwen2Vl,
                is_square: false,
                extra_keys: &["max_pixels", "merge_size", "min_pixels", "patch_size", "temporal_patch_size"],
                crops_by_default: false,
                ..clip_like
            },
            _ => return None,
        })
    }

    /// Whether the class reads `do_center_crop`.
    pub fn supports_crop(self) -> bool {
        use ProcessorKind::*;
        !matches!(self.kind, Detr | Dpt | Owlv2 | Qwen2Vl | RtDetr | Segformer | Swin2Sr | Yolos)
    }
}
