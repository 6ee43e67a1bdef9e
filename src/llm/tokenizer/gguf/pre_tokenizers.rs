//! The split patterns that the names in `tokenizer.ggml.pre` stand for. Each is from a model's `tokenizer.json`.

use crate::llm::tokenizer::pre_tokenizer::{GPT2_PATTERN as GPT2, PreTokenizer, SplitBehavior};
use crate::{Result, bail};

/// Expands to the pattern of GPT-4, with other patterns for words, numbers and punctuation.
macro_rules! create_gpt4_pattern {
    ($word:literal, $number:literal, $punctuation:literal) => {
        concat!(
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?",
            $word,
            "|",
            $number,
            "| ?",
            $punctuation,
            r"|\s*[\r\n]+|\s+(?!\S)|\s+"
        )
    };
}

/// Expands to the pattern of GPT-4o, which splits words at case changes, with another word suffix and number pattern.
macro_rules! create_gpt4o_pattern {
    ($suffix:literal, $number:literal) => {
        concat!(
            r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
            $suffix,
            r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
            $suffix,
            "|",
            $number,
            r"| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
        )
    };
}

const LLAMA3: &str = create_gpt4_pattern!(r"\p{L}+", r"\p{N}{1,3}", r"[^\s\p{L}\p{N}]+[\r\n]*");
pub const QWEN2: &str = create_gpt4_pattern!(r"\p{L}+", r"\p{N}", r"[^\s\p{L}\p{N}]+[\r\n]*");
const QWEN35: &str = create_gpt4_pattern!(r"[\p{L}\p{M}]+", r"\p{N}", r"[^\s\p{L}\p{M}\p{N}]+[\r\n]*");
const SEED_CODER: &str = create_gpt4_pattern!(r"\p{L}+", r"\p{N}", r"[^\s\p{L}\p{N}\r\n]+");
const GPT4O: &str = create_gpt4o_pattern!("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", r"\p{N}{1,3}");
const TEKKEN: &str = create_gpt4o_pattern!("", r"\p{N}");
const BLOOM: &str = r" ?[^(\s|.,!?…。，、।۔،)]+";
const DIGIT: &str = r"\p{N}";
const THREE_DIGITS: &str = "[0-9]{3}";
const NEWLINE: &str = r"[\r\n]";
pub(super) const LINES: &str = r"[^\n]+|\n+";
const DEEPSEEK_CJK: &str = r"[\u0800-\u9FA5\uAC00-\uD7FF]+";
const DEEPSEEK_WORD: &str = concat!(
    r"\s?[A-Za-z\u00B5\u00C0-\u00D6\u00D8-\u00F6\u00F8-\u01BA\u01BC-\u01BF\u01C4-\u0293\u0295-\u02AF\u0370-\u0373",
    r"\u0376\u0377\u037B-\u037D\u037F\u0386\u0388-\u038A\u038C\u038E-\u03A1\u03A3-\u03F5\u03F7-\u0481\u048A-\u052F",
    r"\u0531-\u0556\u10A0-\u10C5\u13A0-\u13F5\u13F8-\u13FD\u1C90-\u1CBA\u1CBD-\u1CBF\u1D00-\u1D2B\u1D6B-\u1D77\u1D79",
    r"-\u1D9A\u1E00-\u1F15\u1F18-\u1F1D\u1F20-\u1F45\u1F48-\u1F4D\u1F50-\u1F57\u1F59\u1F5B\u1F5D\u1F5F-\u1F7D\u1F80-",
    r"\u1FB4\u1FB6-\u1FBC\u1FBE\u1FC2-\u1FC4\u1FC6-\u1FCC\u1FD0-\u1FD3\u1FD6-\u1FDB\u1FE0-\u1FEC\u1FF2-\u1FF4\u1FF6-",
    r"\u1FFC\u2102\u2107\u210A-\u2113\u2115\u2119-\u211D\u2124\u2126\u2128\u212A-\u212D\u212F-\u2134\u2139\u213C-",
    r"\u213F\u2145-\u2149\u214E\u2183\u2184\u2C00-\u2C7B\u2C7E-\u2CE4\u2CEB-\u2CEE\u2CF2\u2CF3\uA640-\uA66D\uA680-",
    r"\uA69B\uA722-\uA76F\uA771-\uA787\uA78B-\uA78E\uAB70-\uABBF\uFB00-\uFB06\uFB13-\uFB17\uFF21-\uFF3A\uFF41-\uFF5A",
    r"\x{10400}-\x{1044F}\x{104B0}-\x{104D3}\x{104D8}-\x{104FB}\x{10C80}-\x{10CB2}\x{10CC0}-\x{10CF2}\x{118A0}-",
    r"\x{118DF}\x{1E900}-\x{1E943}]+",
);
const DEEPSEEK_PUNCTUATION: &str = r"\s?[!-/:-~\uFF01-\uFF0F\uFF1A-\uFF5E\u2018-\u201F\u3000-\u3002]+";
const DEEPSEEK_V3: [&str; 3] = [
    r"\p{N}{1,3}",
    r"[\u4E00-\u9FA5\u3040-\u30FF]+",
    r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
];

/// The behavior that a pre-tokenizer name implies.
pub(super) struct NamedPreTokenizer {
    /// Each pattern splits the results of the preceding one.
    pub patterns: &'static [&'static str],
    /// Whether a word that is a token bypasses the merges.
    pub ignores_merges: bool,
    /// The default of `tokenizer.ggml.add_bos_token`.
    pub adds_bos: bool,
}

pub(super) fn find_pre_tokenizer(name: &str) -> Result<NamedPreTokenizer> {
    let create_llama3_style = |patterns| Ok(NamedPreTokenizer { patterns, ignores_merges: true, adds_bos: true });
    let patterns: &[&str] = match name {
        "llama3" | "llama-v3" | "llama-bpe" | "falcon3" | "falcon-h1" | "lfm2" | "midm-2.0" | "jina-v5-nano" => {
            return create_llama3_style(&[LLAMA3]);
        }
        "tekken" | "pixtral" => return create_llama3_style(&[TEKKEN]),
        "dbrx" | "smaug-bpe" | "chatglm-bpe" | "glm4" | "glm5" => &[LLAMA3],
        "minicpm5" => &[r"\p{N}{1,3}", LLAMA3],
        "qwen2" | "deepseek-r1-qwen" | "stablelm2" | "hunyuan" | "solar-open" | "grok-2" | "megrez" | "kormo"
        | "f2llmv2" => &[QWEN2],
        "bailingmoe" | "bailingmoe2" | "llada-moe" => &[QWEN2],
        "laguna" => &[LINES, QWEN2],
        "qwen35" => &[QWEN35],
        "seed-coder" => &[SEED_CODER],
        "gpt-4o" | "llama4" | "minimax-m2" | "kanana2" | "granite-embed-multi-97m" => &[GPT4O],
        "gpt-2" | "phi-2" | "mpt" | "olmo" | "jais" | "trillion" | "granite-docling" | "exaone4" | "gigachat"
        | "a.x-4.0" | "mellum" | "modern-bert" | "roberta-bpe" | "jina-es" | "jina-de" | "jina-v1-en"
        | "jina-v2-es" | "jina-v2-de" | "jina-v2-code" => &[GPT2],
        "smollm" | "starcoder" | "refact" | "command-r" | "codeshell" | "exaone" | "minerva-7b" | "mellum2" => {
            &[DIGIT, GPT2]
        }
        "falcon" => &[r"[\p{P}$+<=>^~|`]+", GPT2, THREE_DIGITS],
        "default" => &[r"[\p{P}$+<=>^~|]+", GPT2, r"\p{N}+", THREE_DIGITS],
        "bloom" | "poro-chat" | "gpt3-finnish" => &[BLOOM],
        "viking" => &[BLOOM, DIGIT],
        "deepseek-coder" => &[NEWLINE, r"\s?\p{L}+", r"\s?\p{P}+", DEEPSEEK_CJK, DIGIT],
        "deepseek-llm" => &[NEWLINE, DEEPSEEK_WORD, DEEPSEEK_PUNCTUATION, r"\s+\z", DEEPSEEK_CJK, r"\p{N}+"],
        "deepseek-v3" | "hunyuan-dense" | "joyai-llm" => &DEEPSEEK_V3,
        _ => bail!(Unsupported, "the pre-tokenizer {name:?} in tokenizer.ggml.pre is not supported"),
    };
    let ignores_merges = matches!(name, "glm4" | "glm5" | "minicpm5" | "granite-embed-multi-97m");
    Ok(NamedPreTokenizer { patterns, ignores_merges, adds_bos: false })
}

/// Compiles stages that isolate the matches of each pattern.
pub(super) fn compile_patterns(patterns: &[&str]) -> Result<Vec<PreTokenizer>> {
    patterns.iter().map(|pattern| PreTokenizer::from_pattern(pattern, SplitBehavior::Isolated)).collect()
}
