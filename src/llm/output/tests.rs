//! The sample calls follow the syntax that each family's chat template writes.

use super::call_parser::CallParser;
use super::format::{CallFormat, ReasoningMarkers};
use super::stream_parser::{OutputParser, ParsedOutput};
use super::tools::parse_tools;
use crate::checkpoint::Value;

const TOOLS: &str = r#"[{"type": "function", "function": {"name": "find", "parameters": {"properties": {
    "query": {"type": "string"}, "limit": {"type": "integer"}, "note": {"type": ["string", "null"]}}}}}]"#;
const ARGUMENTS: &str = r#"{"query":"a \"b\"\né","limit":3,"filter":{"tags":["x",1.5],"open":true,"owner":null}}"#;
const CALLS: [(CallFormat, &str); 10] = [
    (CallFormat::Hermes, "<tool_call>\n{\"name\": \"find\", \"arguments\": JSON}\n</tool_call>"),
    (CallFormat::Llama, r#"{"name": "find", "parameters": JSON}"#),
    (CallFormat::Llama, r#"<|python_tag|>{"type": "function", "name": "find", "parameters": JSON}"#),
    (CallFormat::Phi, r#"<|tool_call|>[{"name": "find", "arguments": JSON}]<|/tool_call|>"#),
    (CallFormat::Phi, r#"functools[{"name": "find", "arguments": JSON}]"#),
    (CallFormat::Lfm, "<|tool_call_start|>[find(JSON)]<|tool_call_end|>"),
    (
        CallFormat::QwenXml,
        "<tool_call>\n<function=find>\n<parameter=query>\na \"b\"\né\n</parameter>\n<parameter=limit>\n3\n</parameter>\n\
         <parameter=filter>\n{\"tags\": [\"x\", 1.5], \"open\": true, \"owner\": null}\n</parameter>\n</function>\n</tool_call>",
    ),
    (
        CallFormat::Gemma4,
        "<|tool_call>call:find{query:<|\"|>a \"b\"\né<|\"|>,limit:3,filter:{tags:[<|\"|>x<|\"|>,1.5],open:true,owner:null}}\
         <tool_call|>",
    ),
    (
        CallFormat::FunctionGemma,
        "<start_function_call>call:find{query:<escape>a \"b\"\né<escape>,limit:3,filter:{tags:[<escape>x<escape>,1.5],\
         open:true,owner:null}}<end_function_call>",
    ),
    (
        CallFormat::Lfm,
        r#"<|tool_call_start|>[find(query='a "b"\n\xe9', limit=3, filter={'tags': ['x', 1.5], 'open': True, 'owner': None})]<|tool_call_end|>"#,
    ),
];

fn create_parser(format: CallFormat, starts_in_reasoning: bool) -> OutputParser {
    let functions = parse_tools(serde_json::from_str::<Value>(TOOLS).unwrap().as_list()).unwrap();
    let markers = ReasoningMarkers::ALL[usize::from(format == CallFormat::Gemma4)];
    OutputParser::new(
        markers,
        starts_in_reasoning,
        Some(CallParser { format, functions, is_constrained: false }),
        false,
        0,
    )
}

/// Parses `text` whole and in random chunks, and checks that the chunks add up to the same result.
fn parse_text(format: CallFormat, starts_in_reasoning: bool, text: &str) -> ParsedOutput {
    let expected = create_parser(format, starts_in_reasoning).parse_chunk(text, true);
    let characters: Vec<char> = text.chars().collect();
    let mut random = fastrand::Rng::with_seed(text.len() as u64);
    for max_chunk_length in [1, 3, 8, 30] {
        let mut parser = create_parser(format, starts_in_reasoning);
        let mut actual = ParsedOutput::default();
        let mut rest = &characters[..];
        loop {
            let chunk = rest.split_off(..random.usize(..=max_chunk_length.min(rest.len()))).unwrap();
            let is_last = rest.is_empty() && random.bool();
            let parts = parser.parse_chunk(&String::from_iter(chunk), is_last);
            actual.text += &parts.text;
            actual.reasoning += &parts.reasoning;
            actual.tool_calls.extend(parts.tool_calls);
            if is_last {
                break;
            }
        }
        assert_eq!((&actual, parser.output()), (&expected, &expected), "{format:?}: {text:?}");
    }
    expected
}

fn list_arguments(output: &ParsedOutput) -> Vec<&str> {
    output.tool_calls.iter().map(|call| &call.arguments[..]).collect()
}

#[test]
fn every_format_gives_the_same_call_after_reasoning() {
    for (format, call) in CALLS {
        let reasoning = match format {
            CallFormat::Gemma4 => "<|channel>thought\nI need <data>.\n<channel|>",
            _ => "<think>\nI need <data>.\n</think>\n\n",
        };
        let output = parse_text(format, false, &[reasoning, &call.replace("JSON", ARGUMENTS)].concat());
        assert_eq!((&output.text[..], &output.reasoning[..]), ("", "I need <data>."), "{call}");
        assert_eq!((list_arguments(&output), &output.tool_calls[0].name[..]), (vec![ARGUMENTS], "find"));
    }
}

#[test]
fn text_may_precede_several_calls() {
    for (format, call) in CALLS.into_iter().filter(|(_, call)| call.starts_with('<')) {
        let call = call.replace("JSON", ARGUMENTS);
        let output = parse_text(format, false, &format!("One moment.\n\n{call}\n{call}\n"));
        assert_eq!((&output.text[..], list_arguments(&output)), ("One moment.", vec![ARGUMENTS; 2]));
        assert_ne!(output.tool_calls[0].id, output.tool_calls[1].id);
    }
}

#[test]
fn a_truncated_call_is_returned_as_text() {
    for (format, call) in CALLS {
        let call = call.replace("JSON", ARGUMENTS);
        for (length, _) in call.char_indices().take_while(|&(length, _)| !call[..length].contains("owner")) {
            let expected = ParsedOutput { text: call[..length].into(), ..ParsedOutput::default() };
            assert_eq!(parse_text(format, false, &call[..length]), expected);
        }
    }
}

#[test]
fn a_malformed_call_does_not_hide_the_next_one() {
    let malformed = "<tool_call>{\"name\": find}}</tool_call>";
    let output = parse_text(CallFormat::Hermes, false, &format!("Hi {malformed}<tool_call>{{\"name\": \"find\"}}"));
    assert_eq!((&output.text, list_arguments(&output)), (&format!("Hi {malformed}"), vec!["{}"]));
}

#[test]
fn a_string_may_contain_the_closing_marker() {
    let call = r#"<tool_call>{"name": "find", "arguments": {"query": "</tool_call>\ud83d\ude00"}}</tool_call>"#;
    assert_eq!(list_arguments(&parse_text(CallFormat::Hermes, false, call)), [r#"{"query":"</tool_call>😀"}"#]);
}

#[test]
fn the_schema_decides_the_type_of_an_xml_argument() {
    for (parameter, text, expected) in [
        ("query", "12", "\"12\""),
        ("limit", "12", "12"),
        ("limit", "1 2", "\"1 2\""),
        ("note", "None", "null"),
        ("note", "1", "\"1\""),
    ] {
        let call = format!("<tool_call><function=find><parameter={parameter}>\n{text}\n</parameter></function>");
        let output = parse_text(CallFormat::QwenXml, false, &call);
        assert_eq!(list_arguments(&output), [format!("{{\"{parameter}\":{expected}}}")]);
    }
}

#[test]
fn json_without_a_known_function_name_is_an_answer() {
    let answer = r#"{"name": "Ada", "parameters": {}}"#;
    assert_eq!(
        parse_text(CallFormat::Llama, false, answer),
        ParsedOutput { text: answer.into(), ..Default::default() }
    );
}

#[test]
fn reasoning_starts_only_at_the_start_or_in_the_prompt() {
    let get_parts = |starts_in_reasoning, text| {
        let output = parse_text(CallFormat::Hermes, starts_in_reasoning, text);
        [output.reasoning, output.text]
    };
    assert_eq!(get_parts(true, "Hmm.\n</think>\n\nYes "), ["Hmm.", "Yes "]);
    assert_eq!(get_parts(true, "Hmm </thi"), ["Hmm </thi", ""]);
    assert_eq!(get_parts(false, "\n<think>\n\n</think>\n\nYes"), ["", "Yes"]);
    assert_eq!(get_parts(false, " Use <think> tags"), ["", " Use <think> tags"]);
}

#[test]
fn random_fragments_parse_independently_of_their_chunks() {
    let mut random = fastrand::Rng::with_seed(9);
    for _ in 0..1500 {
        let (format, call) = CALLS[random.usize(..CALLS.len())];
        let call = call.replace("JSON", "{}");
        let markers = format.get_markers();
        let fragments = [
            &call[..],
            markers.open,
            markers.close,
            "<think>",
            "</think>",
            "<|channel>",
            "<channel|>",
            " ",
            "\n",
            "é",
            "<",
            "{",
            "\"",
        ];
        let mut choose_fragment = |_| {
            let fragment = fragments[random.usize(..fragments.len())];
            fragment.get(..random.usize(..4 * fragment.len() + 1)).unwrap_or(fragment)
        };
        let text: String = (0..6).map(&mut choose_fragment).collect();
        parse_text(format, random.bool(), &text);
    }
}

#[test]
fn deep_nesting_is_a_malformed_call() {
    let text = format!("<tool_call>{}", "{\"a\":[".repeat(50_000));
    assert_eq!(create_parser(CallFormat::Hermes, false).parse_chunk(&text, true).text, text);
}
