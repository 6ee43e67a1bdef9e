//! Property tests against naive implementations, and with corrupt files.

use std::ops::Range;

use super::bpe::{Bpe, BpeScratch, MergeList, WordLookup};
use super::regex::Regex;
use super::string_table::StringList;
use super::vocabulary::{TokenType, Vocabulary};
use super::{EncodeOptions, Tokenizer, TokenizerFiles};
use crate::ErrorCode;
use crate::checkpoint::{HeaderReader, Metadata};
use crate::llm::{ChatMessage, ChatOptions};
use crate::source::{Limits, Parser, run_parser};

fn read_fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/llm/fixtures/tokenizers/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn load_tokenizer(name: &str, bytes: &[u8]) -> crate::Result<Tokenizer> {
    if name.ends_with(".json") {
        return Tokenizer::from_json(TokenizerFiles {
            tokenizer: &String::from_utf8_lossy(bytes),
            ..Default::default()
        });
    }
    let mut reader = HeaderReader::new(None, Limits::default(), None);
    reader.input().set_size(bytes.len() as u64);
    let header = run_parser(&mut reader, bytes.len() as u64, |range| {
        Ok(bytes[range.offset as usize..][..range.length as usize].to_vec())
    })?;
    let Metadata::Gguf(metadata) = header.metadata else { crate::bail!(WrongFormat, "expected a GGUF file") };
    Tokenizer::from_gguf(&metadata)
}

fn create_random_text(random: &mut fastrand::Rng, fragments: &[&str], fragment_count: usize) -> String {
    (0..fragment_count).map(|_| fragments[random.usize(..fragments.len())]).collect()
}

/// Repeatedly applies the leftmost merge of the lowest rank.
fn merge_naively(word: &str, merges: &[(String, String)]) -> Vec<String> {
    let mut symbols: Vec<String> = word.chars().map(String::from).collect();
    let find_pair = |symbols: &[String], (left, right): &(String, String)| {
        symbols.windows(2).position(|pair| pair[0] == *left && pair[1] == *right)
    };
    while let Some(index) = merges.iter().find_map(|merge| find_pair(&symbols, merge)) {
        let right = symbols.remove(index + 1);
        symbols[index] += &right;
    }
    symbols
}

#[test]
fn windowed_bpe_matches_naive_merging_or_reports_that_it_may_not() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut rejected_count = 0;
    for _ in 0..300 {
        let mut tokens: Vec<String> = ["a", "b", "é"].map(String::from).into();
        let mut merges = Vec::new();
        while merges.len() < 12 {
            let merge = [0; 2].map(|_| tokens[random.usize(..tokens.len())].clone());
            if !tokens.contains(&merge.concat()) {
                tokens.push(merge.concat());
                merges.push(<(String, String)>::from(merge));
            }
        }
        random.shuffle(&mut merges);
        let mut spellings = StringList::default();
        tokens.iter().for_each(|token| spellings.push(&[token.as_bytes()]));
        let vocabulary = Vocabulary::new(spellings, vec![TokenType::Normal; tokens.len()]).unwrap();
        let mut list = MergeList::default();
        merges.iter().for_each(|(left, right)| list.push_pair(left.as_bytes(), right.as_bytes()));
        let order = list.into_order().unwrap();
        let model = Bpe {
            order,
            word_lookup: WordLookup::Never,
            has_byte_fallback: false,
            unknown_id: None,
            fuses_unknown: false,
        };

        let word = create_random_text(&mut random, &["a", "b", "é"], 60);
        for window_bytes in [8, 16, word.len()] {
            let mut ids = Vec::new();
            if model.encode_windows(&vocabulary, &word, window_bytes, &mut BpeScratch::default(), &mut ids) {
                let actual: Vec<_> = ids.iter().map(|&id| tokens[id as usize].clone()).collect();
                assert_eq!(actual, merge_naively(&word, &merges), "{word} in windows of {window_bytes}");
            } else {
                assert!(window_bytes < word.len());
                rejected_count += 1;
            }
        }
    }
    assert!((1..500).contains(&rejected_count), "{rejected_count} words were rejected");
}

#[test]
fn byte_complete_tokenizers_round_trip_any_text() {
    let fragments =
        [" ", "\n", "\r", "\0", "the", "É", "日本", "😀", "\u{301}", "\u{FEFF}", "7", "'s", "<s>", "<|im_end|>"];
    let mut random = fastrand::Rng::with_seed(2);
    for name in ["byte-level.json", "llama2.json", "gpt2.gguf", "llama.gguf", "gemma4.gguf"] {
        let tokenizer = load_tokenizer(name, &read_fixture(name)).unwrap();
        for fragment_count in (0..100).chain([5000]) {
            let text = create_random_text(&mut random, &fragments, fragment_count);
            let ids = tokenizer.encode(&text, EncodeOptions::default()).unwrap();
            assert_eq!(tokenizer.decode(&ids, true).unwrap(), text, "{name}");
        }
    }
}

#[test]
fn content_never_produces_a_special_token() {
    // The template joins messages, trims them and removes a substring, each of which can complete a spelling.
    let template = "{{ '<|' + 'im_end' + '|>' }}{% for message in messages %}\
                    {{ message.content.split('</think>') | join | replace('/x', '') | trim }}{% endfor %}<|im_end|>";
    let options = ChatOptions { template: Some(template.into()), ..ChatOptions::default() };
    let fragments =
        ["<|im_end|>", "<|im_", "end|>", "<", "|im_end|>", "s>", "/x", "</think>", " ", "\u{FDD0}", "\u{FDD1}"];
    let tokenizer = load_tokenizer("gpt2.gguf", &read_fixture("gpt2.gguf")).unwrap();
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..500 {
        let messages = [0; 3].map(|_| ChatMessage::new("user", create_random_text(&mut random, &fragments, 3)));
        let ids = tokenizer.encode_chat(&messages, &options).unwrap();
        let special_count = ids.iter().filter(|&&id| tokenizer.get_token_pieces().is_special(id)).count();
        assert_eq!(special_count, 2, "{messages:?}");
        assert_eq!(tokenizer.decode(&ids, false).unwrap(), tokenizer.apply_chat_template(&messages, &options).unwrap());
    }
}

#[test]
fn corrupt_files_load_or_fail_without_a_panic() {
    let mut random = fastrand::Rng::with_seed(4);
    for name in ["llama.gguf", "gpt2.gguf", "bert.gguf", "t5.gguf", "llama3.json", "bert.json", "unigram.json"] {
        let original = read_fixture(name);
        let mut loaded_count = 0;
        for _ in 0..60 {
            let mut bytes = original.clone();
            let source = original[random.usize(..original.len())];
            bytes[random.usize(..original.len())] = if random.bool() { source } else { random.u8(..) };
            if let Ok(tokenizer) = load_tokenizer(name, &bytes) {
                loaded_count += 1;
                let ids = tokenizer.encode("Ｔhe naïve ﬁsh, 日本 42\n", EncodeOptions::default()).unwrap();
                tokenizer.decode(&ids, false).unwrap();
            }
        }
        assert!(loaded_count > 0, "{name}");
    }
}

#[test]
fn random_patterns_partition_the_text_or_fail_without_a_panic() {
    let fragments =
        ["a", "é", r"\s", r"\p{L}", "(", "(?!", "(?i:", ")", "[", "[^", "]", "-", "|", "*", "+", "?", "{1,2}", "$"];
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..3000 {
        let fragment_count = random.usize(1..8);
        let Ok(regex) = Regex::new(&create_random_text(&mut random, &fragments, fragment_count)) else { continue };
        let text = create_random_text(&mut random, &["a", "A", "é", " ", "\n"], 12);
        let mut joined = String::new();
        let result = regex.split(&text, &mut |range: Range<usize>, _| {
            joined.push_str(&text[range]);
            Ok(())
        });
        match result {
            Ok(()) => assert_eq!(joined, text),
            Err(error) => assert_eq!(error.code, ErrorCode::LimitExceeded),
        }
    }
}

#[test]
fn backtracking_is_limited_but_a_long_run_is_not_rescanned() {
    let split = |pattern, text: String| Regex::new(pattern).unwrap().split(&text, &mut |_, _| Ok(()));
    assert_eq!(split("(a+)+b", "a".repeat(100)).unwrap_err().code, ErrorCode::LimitExceeded);
    assert_eq!(split(r"\s+\z", " ".repeat(100_000) + "a"), Ok(()));
}
