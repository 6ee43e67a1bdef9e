//! The model is a Gemma 3 with random weights and a sliding window of 9 tokens. The expected logits are llama.cpp's.

use super::{LanguageModel, Prompt};
use crate::Status;
use crate::cpu::tests::allocator::count_allocations;
use crate::llm::{Completion, FinishReason, GenerateOptions, LoadOptions};

const MODEL: &str = "tests/llm/fixtures/gemma3.gguf";
const VOCABULARY_SIZE: usize = 271;

fn create_tokens(count: usize) -> Vec<u32> {
    (0..count).map(|index| ((17 + 83 * index * index + index) % VOCABULARY_SIZE) as u32).collect()
}

fn create_options(max_tokens: usize) -> GenerateOptions {
    GenerateOptions { max_tokens: Some(max_tokens), seed: Some(1), ignore_eos: true, ..GenerateOptions::default() }
}

fn complete_tokens(model: &mut LanguageModel, prompt: &[u32], options: GenerateOptions) -> Completion {
    model.generate(Prompt::Tokens(prompt), options).unwrap()
}

#[test]
fn logits_match_the_reference() {
    const CHECKED_POSITIONS: [usize; 10] = [0, 1, 6, 7, 12, 17, 23, 32, 38, 39];
    let reference = std::fs::read("tests/llm/fixtures/logits/gemma3-small.bin").unwrap();
    let expected = reference.as_chunks().0.iter().map(|&bytes| f32::from(i16::from_le_bytes(bytes)) / 1024.0);
    let logits = LanguageModel::open(MODEL).unwrap().compute_logits(&create_tokens(40)).unwrap();
    assert_eq!(logits.shape(), [40, VOCABULARY_SIZE]);
    let logits = logits.to_vec::<f32>().unwrap();
    let actual = CHECKED_POSITIONS.iter().flat_map(|position| &logits[position * VOCABULARY_SIZE..][..VOCABULARY_SIZE]);
    let mean_error = actual.zip(expected).map(|(actual, expected)| (actual - expected).abs()).sum::<f32>()
        / (CHECKED_POSITIONS.len() * VOCABULARY_SIZE) as f32;
    // The logits have a standard deviation of 2.5.
    assert!(mean_error < 0.1, "the mean error is {mean_error}");
}

#[test]
fn a_prefix_is_reused_only_while_the_window_still_holds_it() {
    let mut model = LanguageModel::open(MODEL).unwrap();
    let tokens = create_tokens(600);
    let options = || GenerateOptions { logprobs: Some(0), temperature: Some(0.0), ..create_options(1) };
    complete_tokens(&mut model, &tokens, options());
    // The ring has 512 slots, so it has overwritten the positions below 88. Position 96 attends to those from 88.
    for (length, expected_cached_count) in [(590, 589), (97, 96), (96, 0)] {
        let continued = complete_tokens(&mut model, &tokens[..length], options());
        assert_eq!(continued.usage.cached_tokens, expected_cached_count);
        let fresh = complete_tokens(&mut LanguageModel::open(MODEL).unwrap(), &tokens[..length], options());
        let [continued, fresh] = [continued, fresh].map(|completion| completion.logprobs.unwrap().remove(0));
        assert_eq!(continued.token_id, fresh.token_id);
        assert!((continued.logprob - fresh.logprob).abs() < 0.02, "{continued:?} after {length} tokens, not {fresh:?}");
    }
}

#[test]
fn a_full_context_ends_the_completion_and_a_longer_prompt_is_rejected() {
    let options = LoadOptions { context_length: Some(12), ..LoadOptions::default() };
    let mut model = LanguageModel::open_with(MODEL, options).unwrap();
    let error = model.generate(Prompt::Tokens(&create_tokens(13)), create_options(1)).unwrap_err();
    assert_eq!(error.status, Status::InvalidArgument);
    assert!(error.message.starts_with(&format!("{MODEL}: the prompt has 13 tokens, but the context length is 12")));
    let completion = complete_tokens(&mut model, &create_tokens(9), create_options(100));
    assert_eq!((completion.token_ids.len(), completion.finish_reason), (3, FinishReason::Length));
}

#[test]
fn a_decode_step_allocates_only_its_text() {
    let mut model = LanguageModel::open(MODEL).unwrap();
    let options = GenerateOptions { speculative_decoding: Some(false), ..create_options(64) };
    let mut chunks = model.generate_stream(Prompt::Tokens(&create_tokens(8)), options).unwrap();
    chunks.nth(3).unwrap().unwrap();
    let allocation_count = count_allocations(|| _ = chunks.nth(49).unwrap().unwrap());
    // Each chunk has a string, and the completion's text and tokens double their capacity a few times.
    assert!(allocation_count <= 50 + 12, "50 steps made {allocation_count} allocations");
}

#[cfg(feature = "constraint")]
#[test]
fn a_schema_constrains_the_text_and_a_forced_call() {
    use crate::llm::{ChatMessage, ChatOptions, OutputOptions, ToolChoice};
    let schema = r#"{"type":"object","properties":{"on":{"type":"boolean"}},"required":["on"]}"#;
    let is_valid = |json: &str| serde_json::from_str::<serde_json::Value>(json).unwrap()["on"].is_boolean();
    let create_options = |output| GenerateOptions { output, seed: Some(1), ..GenerateOptions::default() };
    let mut model = LanguageModel::open(MODEL).unwrap();
    let options = create_options(OutputOptions { json_schema: Some(schema.into()), ..OutputOptions::default() });
    assert!(is_valid(&complete_tokens(&mut model, &[1], options).text));

    let tool = format!(r#"{{"type":"function","function":{{"name":"set","parameters":{schema}}}}}"#);
    let template = Some("<tool_call> tool_calls".into());
    let chat_options =
        ChatOptions { template, tools: vec![serde_json::from_str(&tool).unwrap()], ..Default::default() };
    let options =
        create_options(OutputOptions { tool_choice: ToolChoice::Function("set".into()), ..Default::default() });
    let completion = model.generate(Prompt::Chat(&[ChatMessage::new("user", "Hi")], &chat_options), options).unwrap();
    assert_eq!((completion.finish_reason, &completion.text[..]), (FinishReason::ToolCalls, ""));
    assert!(is_valid(&completion.tool_calls[0].arguments));
}
