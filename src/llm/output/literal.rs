//! Reads the values in a tool call, which are JSON, Python literals or Gemma's notation, and writes them as JSON.

use crate::checkpoint::Value;

const MAX_NESTING_DEPTH: usize = 64;

/// A position in a call's text. A method that returns `None` leaves the position unspecified.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    pub rest: &'a str,
    /// The delimiter of a string without escapes, or an empty string.
    pub quote: &'static str,
}

pub fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '-' | '.')
}

impl<'a> Cursor<'a> {
    /// Consumes whitespace and `prefix`, or nothing if `prefix` does not follow.
    pub fn consume(&mut self, prefix: &str) -> Option<()> {
        self.rest = self.rest.trim_start().strip_prefix(prefix)?;
        Some(())
    }

    /// Returns the text before `terminator`, and consumes both.
    pub fn read_until(&mut self, terminator: &str) -> Option<&'a str> {
        let text;
        (text, self.rest) = self.rest.split_once(terminator)?;
        Some(text)
    }

    /// Reads a name, a keyword or a number.
    pub fn read_word(&mut self) -> Option<&'a str> {
        let text = self.rest.trim_start();
        let is_end = |character: char| character.is_ascii() && !is_name_character(character) && character != '+';
        let word;
        (word, self.rest) = text.split_at(text.find(is_end).unwrap_or(text.len()));
        (!word.is_empty()).then_some(word)
    }

    /// Calls `read_item` for each item of a comma-separated list, and consumes `close`.
    pub fn read_items(&mut self, close: &str, read_item: &mut dyn FnMut(&mut Self) -> Option<()>) -> Option<()> {
        while self.consume(close).is_none() {
            read_item(self)?;
            if self.consume(",").is_none() {
                return self.consume(close);
            }
        }
        Some(())
    }

    /// Reads pairs of a key, `separator` and a value, and consumes `close`.
    pub fn read_members(&mut self, separator: &str, close: &str, depth: usize) -> Option<Value> {
        let mut members = Vec::new();
        self.read_items(close, &mut |cursor| {
            let key = if cursor.is_at_string() { cursor.read_string()? } else { cursor.read_word()?.into() };
            cursor.consume(separator)?;
            members.push((key, cursor.read_value(depth + 1)?));
            Some(())
        })?;
        Some(Value::Map(members))
    }

    /// Reads a value that is inside `depth` others.
    pub fn read_value(&mut self, depth: usize) -> Option<Value> {
        if depth > MAX_NESTING_DEPTH {
            return None;
        }
        if self.is_at_string() {
            return self.read_string().map(Value::Text);
        }
        if self.consume("{").is_some() {
            return self.read_members(":", "}", depth);
        }
        if let Some(close) = self.consume("[").map(|()| "]").or_else(|| self.consume("(").map(|()| ")")) {
            let mut items = Vec::new();
            self.read_items(close, &mut |cursor| cursor.read_value(depth + 1).map(|item| items.push(item)))?;
            return Some(Value::List(items));
        }
        match self.read_word()? {
            "null" | "None" => Some(Value::Null),
            "true" | "True" => Some(Value::Bool(true)),
            "false" | "False" => Some(Value::Bool(false)),
            number => match number.parse() {
                Ok(integer) => Some(Value::Int(integer)),
                Err(_) => number.parse().ok().filter(|float: &f64| float.is_finite()).map(Value::Float),
            },
        }
    }

    fn is_at_string(&self) -> bool {
        let text = self.rest.trim_start();
        text.starts_with(['"', '\'']) || (!self.quote.is_empty() && text.starts_with(self.quote))
    }

    fn read_string(&mut self) -> Option<String> {
        if !self.quote.is_empty() && self.consume(self.quote).is_some() {
            return self.read_until(self.quote).map(String::from);
        }
        let mut characters = self.rest.trim_start().chars();
        let delimiter = characters.next()?;
        // An escape may be half of a surrogate pair.
        let mut code_units = Vec::new();
        loop {
            let character = match characters.next()? {
                character if character == delimiter => break,
                '\\' => match characters.next()? {
                    'n' => '\n',
                    'r' => '\r',
                    't' => '\t',
                    'b' => '\u{8}',
                    'f' => '\u{c}',
                    escape @ ('u' | 'x') => {
                        let (digits, rest) = characters.as_str().split_at_checked(if escape == 'u' { 4 } else { 2 })?;
                        code_units.push(u16::from_str_radix(digits, 16).ok()?);
                        characters = rest.chars();
                        continue;
                    }
                    escape @ ('"' | '\'' | '\\' | '/') => escape,
                    // As in Python, an unknown escape keeps its backslash.
                    other => {
                        code_units.push(b'\\'.into());
                        other
                    }
                },
                character => character,
            };
            code_units.extend_from_slice(character.encode_utf16(&mut [0; 2]));
        }
        self.rest = characters.as_str();
        Some(String::from_utf16_lossy(&code_units))
    }
}

pub fn quote_json(text: &str) -> String {
    serde_json::to_string(text).expect("a string is serializable")
}

/// Returns `value` as JSON without whitespace. A value that JSON lacks becomes `null`.
pub fn format_json(value: &Value) -> String {
    match value {
        Value::Bool(flag) => flag.to_string(),
        Value::Int(integer) => integer.to_string(),
        Value::Float(float) if float.is_finite() => format!("{float:?}"),
        Value::Text(text) => quote_json(text),
        Value::List(items) => format!("[{}]", items.iter().map(format_json).collect::<Vec<_>>().join(",")),
        Value::Map(members) => {
            let format_member = |(key, value): &(String, Value)| format!("{}:{}", quote_json(key), format_json(value));
            format!("{{{}}}", members.iter().map(format_member).collect::<Vec<_>>().join(","))
        }
        _ => "null".into(),
    }
}
