//! Translates the regular expressions of JSON Schema, which are ECMAScript's, to the syntax of `regex-syntax`.

/// The members of ECMAScript's `\s`.
const WHITESPACE: &str = r"\t-\r \xA0\x{1680}\x{2000}-\x{200A}\x{2028}\x{2029}\x{202F}\x{205F}\x{3000}\x{FEFF}";

/// Rewrites the constructs that both syntaxes accept with different meanings. llguidance itself translates `\d` and
/// `\w`, and rejects lookaround and backreferences.
pub fn translate_pattern(pattern: &str) -> String {
    let mut translated = String::new();
    let mut is_in_class = false;
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => match characters.next() {
                Some('s') => translated.extend(["[", WHITESPACE, "]"]),
                Some('S') => translated.extend(["[^", WHITESPACE, "]"]),
                Some('b') if is_in_class => translated += r"\x08",
                Some(literal @ ('<' | '>')) => translated.push(literal),
                escaped => translated.extend([character].into_iter().chain(escaped)),
            },
            '[' | '&' | '~' if is_in_class => translated.extend(['\\', character]),
            '-' if is_in_class && translated.ends_with('-') && !translated.ends_with(r"\-") => translated += r"\-",
            '[' if characters.as_str().starts_with("^]") => {
                translated += "(?s:.)";
                characters.nth(1);
            }
            '.' if !is_in_class => translated += r"[^\n\r\x{2028}\x{2029}]",
            _ => {
                is_in_class = character == '[' || (is_in_class && character != ']');
                translated.push(character);
            }
        }
    }
    translated
}

/// Lists the characters that `pattern` matches on their own, as opposed to in a class with others. It may also list
/// letters of its syntax.
pub fn list_pattern_literals(pattern: &str) -> Vec<char> {
    let mut literals = Vec::new();
    // The index in `literals` of the open class's first character.
    let mut class_start = None;
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        match (character, class_start) {
            ('\\', _) => literals.push(match characters.next() {
                Some('v') => '\x0B',
                Some(prefix @ ('x' | 'u')) => {
                    let digits: String = if characters.as_str().starts_with('{') {
                        characters.by_ref().skip(1).take_while(|&digit| digit != '}').collect()
                    } else {
                        characters.by_ref().take(if prefix == 'x' { 2 } else { 4 }).collect()
                    };
                    u32::from_str_radix(&digits, 16).ok().and_then(char::from_u32).unwrap_or(prefix)
                }
                escaped => escaped.unwrap_or(character),
            }),
            ('[', None) => class_start = Some(literals.len()),
            (']', Some(start)) => {
                class_start = None;
                if literals.len() > start + 1 {
                    literals.truncate(start);
                }
            }
            _ => literals.push(character),
        }
    }
    literals
}

/// Returns a pattern that the strings of `format` must also match, where llguidance accepts invalid ones.
pub fn get_format_pattern(format: &str) -> Option<&'static str> {
    // February 29 needs a leap year, and a leap second is excluded.
    macro_rules! date_pattern {
        () => {
            r"^(\d{4}-(0[^2]-..|1.-..|02-([01].|2[0-8]))|(\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)-02-29)"
        };
    }
    match format {
        "date" => Some(date_pattern!()),
        "date-time" => Some(concat!(date_pattern!(), "T..:..:[0-5]")),
        "time" => Some("^..:..:[0-5]"),
        "email" => Some(r"@[a-zA-Z0-9-]+\.[a-zA-Z0-9.-]+$"),
        // These labels and their dots total at most 253 characters.
        "hostname" => Some(r"^[^.]{1,63}(\.[^.]{1,30}){0,6}$"),
        "uri" => Some("^[^:]+:[^?#]"),
        _ => None,
    }
}
