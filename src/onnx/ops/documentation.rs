//! Checks that the tables in docs/operators.md match the operator definitions, or rewrites them if `WRITE_DOCS` is set.

use super::operator::{MICROSOFT_DOMAIN, ML_DOMAIN, ONNX_DOMAIN, Operator};

const PAGE_PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/operators.md");
const MARKER: &str = "<!-- generated -->\n";

fn format_tables(mut operators: Vec<&Operator>) -> String {
    operators.sort_by_key(|operator| (operator.domain, operator.name));
    let is_duplicate = |pair: &[&Operator]| (pair[0].domain, pair[0].name) == (pair[1].domain, pair[1].name);
    assert!(!operators.windows(2).any(is_duplicate), "an operator is defined twice");
    let mut text = String::new();
    for (domain, title) in [(ONNX_DOMAIN, "ai.onnx"), (ML_DOMAIN, ML_DOMAIN), (MICROSOFT_DOMAIN, MICROSOFT_DOMAIN)] {
        let in_domain = operators.iter().copied().filter(|operator| operator.domain == domain);
        let (complete, limited): (Vec<&Operator>, Vec<_>) = in_domain.partition(|operator| operator.limits.is_empty());
        let complete_names: Vec<&str> = complete.iter().map(|operator| operator.name).collect();
        text += &format!("\n### {title}\n\n| Operators | Limits |\n|---|---|\n");
        for names in complete_names.chunk_by(|a, b| a[..1] == b[..1]) {
            text += &format!("| {} | |\n", names.join(", "));
        }
        for operator in limited {
            text += &format!("| {} | {} |\n", operator.name, operator.limits);
        }
    }
    text + "\n"
}

#[test]
fn documented_tables_match_the_definitions() {
    let page = std::fs::read_to_string(PAGE_PATH).unwrap().replace("\r\n", "\n");
    let [before, actual, after] = page.split(MARKER).collect::<Vec<_>>()[..] else { panic!("expected two markers") };
    let expected = format_tables(super::list_operators().collect());
    match std::env::var_os("WRITE_DOCS") {
        Some(_) => std::fs::write(PAGE_PATH, [before, &expected, after].join(MARKER)).unwrap(),
        None => assert_eq!(actual, expected, "run `node scripts/operators.mjs`"),
    }
}
