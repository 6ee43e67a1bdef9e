//! Sessions of a real decoder export, against the logits of Transformers and ONNX Runtime.

use std::ops::Range;

use tensorspan::ErrorCode;
use tensorspan::native::{Model, Session, Tensor};
use tensorspan::runtime::RunOptions;

use crate::support::{assert_close, create_options, get_fixture_path, read_json_fixture};

struct Reference {
    token_ids: Vec<i64>,
    logits: Vec<Vec<f32>>,
}

impl Reference {
    fn read(file: &str) -> Self {
        let expected = read_json_fixture("llama/expected.json");
        Reference {
            token_ids: serde_json::from_value(expected["tokenIds"].clone()).unwrap(),
            logits: serde_json::from_value(expected["logits"][file].clone()).unwrap(),
        }
    }

    /// Feeds the tokens in `range`, and checks their logits and the session's length.
    #[track_caller]
    fn assert_step(&self, session: &mut Session, range: Range<usize>, last_position_only: bool) {
        let tokens = create_tokens(&self.token_ids[range.clone()]);
        let options = RunOptions { last_position_only, ..RunOptions::default() };
        let outputs = session.step_with(&[("input_ids", &tokens)], options).unwrap();
        assert_eq!(outputs.keys().collect::<Vec<_>>(), ["logits"]);
        let first_position = if last_position_only { range.end - 1 } else { range.start };
        assert_close(&outputs["logits"].to_vec().unwrap(), &self.logits[first_position..range.end].concat());
        assert_eq!(session.token_count(), range.end);
    }
}

fn create_tokens(ids: &[i64]) -> Tensor {
    Tensor::new(&[1, ids.len()], ids).unwrap()
}

/// Calls `check` for each export, with resident and with streamed weights.
fn for_each_model(check: impl Fn(&Model, &Reference)) {
    for file in ["model.onnx", "model_q4.onnx"] {
        for weight_budget in [None, Some(1)] {
            let model = Model::open_with(get_fixture_path(&format!("llama/{file}")), create_options(weight_budget));
            check(&model.unwrap(), &Reference::read(file));
        }
    }
}

#[test]
fn interleaved_sessions_match_the_reference() {
    for_each_model(|model, reference| {
        let mut first = model.create_session().unwrap();
        let mut second = model.create_session().unwrap();
        reference.assert_step(&mut first, 0..4, false);
        reference.assert_step(&mut second, 0..2, true);
        reference.assert_step(&mut first, 4..5, false);
        drop(first);
        reference.assert_step(&mut second, 2..9, true);
        reference.assert_step(&mut second, 9..10, false);
    });
}

#[test]
fn truncation_discards_the_later_tokens() {
    for_each_model(|model, reference| {
        let mut session = model.create_session().unwrap();
        reference.assert_step(&mut session, 0..3, false);
        session.step(&[("input_ids", &create_tokens(&[11, 12, 13]))]).unwrap();
        assert_eq!(session.truncate(7).unwrap_err().code, ErrorCode::InvalidArgument);
        session.truncate(3).unwrap();
        reference.assert_step(&mut session, 3..8, false);
        session.truncate(0).unwrap();
        reference.assert_step(&mut session, 0..2, false);
    });
}

#[test]
fn failed_step_adds_no_tokens() {
    for_each_model(|model, reference| {
        let mut session = model.create_session().unwrap();
        // The failed first step has another batch size than the sequence.
        let out_of_vocabulary = Tensor::new(&[2, 1], &[1i64, 320]).unwrap();
        assert!(session.step(&[("input_ids", &out_of_vocabulary)]).is_err());
        reference.assert_step(&mut session, 0..3, false);
        assert!(session.step(&[("input_ids", &create_tokens(&[5, 320]))]).is_err());
        assert_eq!(session.step(&[]).unwrap_err().code, ErrorCode::MissingInput);
        reference.assert_step(&mut session, 3..6, false);
    });
}

#[test]
fn cache_keeps_its_contents_as_it_grows() {
    let model = Model::open(get_fixture_path("llama/model.onnx")).unwrap();
    let ids: Vec<i64> = (0..300).map(|index| index * 37 % 320).collect();
    let decode = |chunk_size: usize| {
        let mut session = model.create_session().unwrap();
        let options = RunOptions { last_position_only: true, ..RunOptions::default() };
        let steps =
            ids.chunks(chunk_size).map(|chunk| session.step_with(&[("input_ids", &create_tokens(chunk))], options));
        steps.map(Result::unwrap).fold(Vec::new(), |_, outputs| outputs["logits"].to_vec::<f32>().unwrap())
    };
    assert_close(&decode(50), &decode(300));
}

#[test]
fn model_without_a_cache_has_no_session() {
    let model = Model::open(get_fixture_path("document.onnx")).unwrap();
    assert_eq!(model.create_session().err().map(|error| error.code), Some(ErrorCode::InvalidArgument));
}
