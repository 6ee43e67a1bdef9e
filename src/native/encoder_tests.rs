//! The models are BERTs with random weights. The expected embeddings and scores are llama.cpp's.

use super::{EmbedOptions, LanguageModel, RerankOptions};
use crate::Status;
use crate::llm::LoadOptions;

const EMBEDDER: &str = "tests/llm/fixtures/bert-q8_0.gguf";
const RERANKER: &str = "tests/llm/fixtures/bert-rerank.gguf";

/// Returns the texts, and the expected row of each for the case `name`.
fn read_reference(name: &str) -> (Vec<String>, Vec<Vec<f32>>) {
    let text = std::fs::read_to_string("tests/llm/fixtures/embeddings.json").unwrap();
    let mut json: serde_json::Value = serde_json::from_str(&text).unwrap();
    (serde_json::from_value(json["texts"].take()).unwrap(), serde_json::from_value(json[name]["rows"].take()).unwrap())
}

#[test]
fn embeddings_have_unit_length_and_the_direction_of_the_reference() {
    let (texts, expected_rows) = read_reference("bert-q8_0");
    let embeddings = LanguageModel::open(EMBEDDER).unwrap().embed(&texts, EmbedOptions::default()).unwrap();
    assert_eq!(embeddings.shape(), [texts.len(), 32]);
    for (actual, expected) in embeddings.to_vec::<f32>().unwrap().chunks(32).zip(expected_rows) {
        let compute_dot_product = |row: &[f32]| row.iter().zip(&expected).map(|(a, b)| a * b).sum::<f32>();
        let similarity = compute_dot_product(actual) / compute_dot_product(&expected).sqrt();
        assert!((similarity - 1.0).abs() < 1e-3, "the cosine similarity is {similarity}");
    }
}

#[test]
fn scores_match_the_reference_in_descending_order() {
    let (texts, expected_rows) = read_reference("bert-rerank");
    let mut model = LanguageModel::open(RERANKER).unwrap();
    let results = model.rerank("where is the station?", &texts, RerankOptions::default()).unwrap();
    assert_eq!(results.len(), texts.len());
    assert!(results.is_sorted_by(|a, b| a.score >= b.score));
    assert!(results.iter().all(|result| (result.score - expected_rows[result.index][0]).abs() < 0.02), "{results:?}");
    assert_eq!(model.embed(&texts, EmbedOptions::default()).unwrap_err().status, Status::Unsupported);
}

#[test]
fn a_long_text_is_rejected_unless_it_is_truncated() {
    let options = LoadOptions { context_length: Some(8), ..LoadOptions::default() };
    let mut model = LanguageModel::open_with(EMBEDDER, options).unwrap();
    assert_eq!(model.embed(&["abcdefghij"], EmbedOptions::default()).unwrap_err().status, Status::InvalidArgument);
    let options = EmbedOptions { truncate: true, ..EmbedOptions::default() };
    let [truncated, expected] =
        ["abcdefghij", "abcdef"].map(|text| model.embed(&[text], options).unwrap().to_vec::<f32>().unwrap());
    assert_eq!(truncated, expected);
}
