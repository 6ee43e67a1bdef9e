//! The `tojson` filter of Transformers, which is Python's `json.dumps` with `ensure_ascii=False` as the default.

use std::fmt::Write;

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, ErrorKind, State, Value};

/// A Unicode noncharacter that annotates the preceding character of the content. Filters must preserve it.
pub(in crate::llm) const MARKER: char = '\u{FDD0}';
/// Precedes a marker character that is part of the content.
pub(in crate::llm) const LITERAL_MARKER: char = '\u{FDD1}';

const MAX_NESTING_DEPTH: usize = 128;
/// The bytes of output that cost one unit of fuel, as in minijinja.
pub(super) const BYTES_PER_FUEL: usize = 64;

struct JsonWriter<'a> {
    state: &'a State<'a, 'a>,
    output: String,
    /// The length of `output` that fuel has been consumed for.
    charged_length: usize,
    escapes_non_ascii: bool,
    sorts_keys: bool,
    indent: Option<String>,
    item_separator: String,
    key_separator: String,
}

fn create_error(message: String) -> Error {
    Error::new(ErrorKind::InvalidOperation, message)
}

pub(super) fn convert_to_json(
    state: &State,
    value: &Value,
    ensure_ascii: Option<bool>,
    options: Kwargs,
) -> Result<String, Error> {
    let indent = options.get::<Option<Value>>("indent")?.map(|indent| match indent.as_str() {
        Some(text) => text.into(),
        None => " ".repeat(indent.as_usize().unwrap_or(0).min(MAX_NESTING_DEPTH)),
    });
    let [item_separator, key_separator] = match options.get::<Option<Value>>("separators")? {
        Some(pair) => [pair.get_item_by_index(0)?.to_string(), pair.get_item_by_index(1)?.to_string()],
        None => [if indent.is_some() { "," } else { ", " }.into(), ": ".into()],
    };
    let mut writer = JsonWriter {
        state,
        output: String::new(),
        charged_length: 0,
        escapes_non_ascii: options.get::<Option<bool>>("ensure_ascii")?.or(ensure_ascii).unwrap_or(false),
        sorts_keys: options.get::<Option<bool>>("sort_keys")?.unwrap_or(false),
        indent,
        item_separator,
        key_separator,
    };
    options.assert_all_used()?;
    writer.write_value(value, 0)?;
    Ok(writer.output)
}

/// Formats a float as Python's `json` module does.
fn format_float(number: f64) -> String {
    let scientific = format!("{number:e}");
    match scientific.split_once('e').and_then(|(mantissa, exponent)| Some((mantissa, exponent.parse::<i32>().ok()?))) {
        Some((_, -4..16)) => Value::from(number).to_string(),
        Some((mantissa, exponent)) => format!("{mantissa}e{exponent:+03}"),
        None => scientific.replace("inf", "Infinity"),
    }
}

impl JsonWriter<'_> {
    /// Consumes fuel for one step and for the output since the previous call.
    fn consume_fuel(&mut self) -> Result<(), Error> {
        let length = self.output.len() - std::mem::replace(&mut self.charged_length, self.output.len());
        self.state.consume_fuel(1 + (length / BYTES_PER_FUEL) as u64)
    }

    fn write_string(&mut self, text: &str) {
        self.output.push('"');
        for character in text.chars() {
            match character {
                '"' | '\\' => self.output.extend(['\\', character]),
                '\n' => self.output.push_str("\\n"),
                '\r' => self.output.push_str("\\r"),
                '\t' => self.output.push_str("\\t"),
                '\x08' => self.output.push_str("\\b"),
                '\x0C' => self.output.push_str("\\f"),
                ' '..='~' | MARKER => self.output.push(character),
                '\x7F'.. if !self.escapes_non_ascii => self.output.push(character),
                _ => {
                    character.encode_utf16(&mut [0; 2]).iter().for_each(|unit| _ = write!(self.output, "\\u{unit:04x}"))
                }
            }
        }
        self.output.push('"');
    }

    fn write_line_break(&mut self, depth: usize) -> Result<(), Error> {
        if let Some(indent) = &self.indent {
            self.state.consume_fuel((indent.len() / BYTES_PER_FUEL) as u64 * depth as u64)?;
            self.output.push('\n');
            self.output.extend(std::iter::repeat_n(indent.as_str(), depth));
        }
        Ok(())
    }

    fn write_value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        match value.kind() {
            ValueKind::None | ValueKind::Undefined => self.output.push_str("null"),
            ValueKind::Bool => self.output.push_str(if value.is_true() { "true" } else { "false" }),
            ValueKind::Number if value.is_integer() => _ = write!(self.output, "{value}"),
            ValueKind::Number => self.output.push_str(&format_float(value.clone().try_into()?)),
            ValueKind::String => self.write_string(value.as_str().unwrap_or_default()),
            ValueKind::Seq | ValueKind::Iterable | ValueKind::Map => self.write_container(value, depth)?,
            kind => return Err(create_error(format!("tojson cannot serialize a value of type {kind}"))),
        }
        self.consume_fuel()
    }

    fn write_container(&mut self, container: &Value, depth: usize) -> Result<(), Error> {
        if depth == MAX_NESTING_DEPTH {
            return Err(create_error(format!("tojson got a value that nests more than {MAX_NESTING_DEPTH} levels")));
        }
        let is_map = container.kind() == ValueKind::Map;
        let mut items: Box<dyn Iterator<Item = Value>> = Box::new(container.try_iter()?);
        if is_map && self.sorts_keys {
            items = Box::new(items.collect::<std::collections::BinaryHeap<_>>().into_sorted_vec().into_iter());
        }
        self.output.push(if is_map { '{' } else { '[' });
        let mut is_empty = true;
        for item in items {
            if !std::mem::take(&mut is_empty) {
                self.output.push_str(&self.item_separator);
            }
            self.write_line_break(depth + 1)?;
            if is_map {
                self.write_string(&item.to_string());
                self.output.push_str(&self.key_separator);
            }
            self.write_value(&if is_map { container.get_item(&item)? } else { item }, depth + 1)?;
        }
        if !is_empty {
            self.write_line_break(depth)?;
        }
        self.output.push(if is_map { '}' } else { ']' });
        Ok(())
    }
}
