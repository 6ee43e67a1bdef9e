//! Parses the part of a completion that starts with its first tool call.

use super::format::CallFormat;
use super::literal::Cursor;
use super::tools::Function;
use crate::checkpoint::Value;

/// Each malformed call may be read to the end of the text, so this limit keeps the time linear.
const MAX_MALFORMED_CALLS: usize = 64;

/// The name and the arguments of a call.
pub type ParsedCall = (String, Value);

/// The parser of one request's calls.
pub struct CallParser {
    pub format: CallFormat,
    pub functions: Vec<Function>,
    /// Whether a grammar has produced the text.
    pub is_constrained: bool,
}

/// Converts an object with a function's name and arguments.
fn convert_json_call(call: &Value) -> Option<ParsedCall> {
    let call = if call.get("function").as_map().is_empty() { call } else { call.get("function") };
    let name = call.get("name").as_str().or(call.get("function").as_str())?;
    let arguments = match (call.get("arguments"), call.get("parameters")) {
        // Any other member could be a misplaced argument.
        (Value::Null, Value::Null) => {
            let is_known = |key: &str| matches!(key, "name" | "function" | "type" | "arguments" | "parameters");
            call.as_map().iter().all(|(key, _)| is_known(key)).then_some(Value::Map(Vec::new()))?
        }
        (Value::Text(json), _) | (Value::Null, Value::Text(json)) => serde_json::from_str(json).ok()?,
        (Value::Null, arguments) | (arguments, _) => arguments.clone(),
    };
    matches!(arguments, Value::Map(_)).then(|| (name.into(), arguments))
}

/// Reads `name(key=value, ...)` or `name({...})`, or a JSON call.
fn read_python_call(cursor: &mut Cursor) -> Option<ParsedCall> {
    if cursor.clone().consume("{").is_some() {
        return convert_json_call(&cursor.read_value(0)?);
    }
    let name = cursor.read_word()?.into();
    cursor.consume("(")?;
    if cursor.consume("{").is_none() {
        return Some((name, cursor.read_members("=", ")", 0)?));
    }
    let arguments = cursor.read_members(":", "}", 0)?;
    cursor.consume(")").map(|()| (name, arguments))
}

impl CallParser {
    /// Returns the calls in `text`, and the rest of it, which includes each malformed call with its markers.
    pub fn parse_calls(&self, text: &str) -> (Vec<ParsedCall>, String) {
        let markers = self.format.get_markers();
        let mut calls = Vec::new();
        let mut other_text = String::new();
        let mut malformed_count = 0;
        let mut rest = text;
        while !rest.is_empty() && malformed_count < MAX_MALFORMED_CALLS {
            let body = rest.strip_prefix(markers.open);
            let mut cursor = Cursor { rest: body.unwrap_or(rest), quote: markers.quote };
            let is_first = rest.len() == text.len();
            let parsed = if body.is_some() || is_first { self.read_calls(&mut cursor) } else { None };
            // Without markers, only a known name distinguishes a call from an answer in JSON.
            let is_call = |(name, _): &ParsedCall| body.is_some() || self.find_function(name).is_some();
            if let Some(parsed) = parsed.filter(|parsed| !parsed.is_empty() && parsed.iter().all(is_call)) {
                calls.extend(parsed);
                cursor.consume(markers.close);
                rest = cursor.rest;
                continue;
            }
            malformed_count += usize::from(body.is_some());
            let unparsed = body.unwrap_or(rest);
            let next_call = unparsed.find(markers.open).map_or("", |offset| &unparsed[offset..]);
            let skipped = &rest[..rest.len() - next_call.len()];
            other_text += if skipped.trim_start().is_empty() { "" } else { skipped };
            rest = next_call;
        }
        (calls, other_text + rest)
    }

    fn find_function(&self, name: &str) -> Option<&Function> {
        self.functions.iter().find(|function| function.name == name)
    }

    /// Reads the calls between one pair of markers.
    fn read_calls(&self, cursor: &mut Cursor) -> Option<Vec<ParsedCall>> {
        let mut calls = Vec::new();
        cursor.consume("functools");
        if cursor.consume("[").is_some() {
            cursor.read_items("]", &mut |cursor| read_python_call(cursor).map(|call| calls.push(call)))?;
            return Some(calls);
        }
        loop {
            calls.push(if cursor.consume("<function=").is_some() {
                self.read_xml_call(cursor)?
            } else if cursor.consume("call:").is_some() {
                let name = cursor.read_word()?.into();
                cursor.consume("{")?;
                (name, cursor.read_members(":", "}", 0)?)
            } else {
                read_python_call(cursor)?
            });
            cursor.consume(";");
            if ["{", "<function="].iter().all(|start| cursor.clone().consume(start).is_none()) {
                return Some(calls);
            }
        }
    }

    /// Reads the part of a call after `<function=`. Its arguments are `parameter` elements, or one JSON object.
    fn read_xml_call(&self, cursor: &mut Cursor) -> Option<ParsedCall> {
        let name = cursor.read_word()?;
        cursor.consume(">")?;
        let arguments = if cursor.consume("{").is_some() {
            cursor.read_members(":", "}", 0)?
        } else {
            let mut members = Vec::new();
            while cursor.consume("<parameter=").is_some() {
                let parameter = cursor.read_until(">")?;
                members.push((parameter.into(), self.read_xml_argument(cursor, name, parameter)?));
            }
            Value::Map(members)
        };
        cursor.consume("</function>").map(|()| (name.into(), arguments))
    }

    fn read_xml_argument(&self, cursor: &mut Cursor, name: &str, parameter: &str) -> Option<Value> {
        const CLOSE: &str = "</parameter>";
        let mut literal_cursor = *cursor;
        let text = cursor.read_until(CLOSE)?;
        let text = text.strip_prefix('\n').unwrap_or(text);
        let text = text.strip_suffix('\n').unwrap_or(text);
        let is_string = |function: &Function| function.is_string_argument(parameter, text, self.is_constrained);
        if !self.find_function(name).is_some_and(is_string)
            && let Some(value) = literal_cursor.read_value(0)
            && literal_cursor.consume(CLOSE).is_some()
        {
            *cursor = literal_cursor;
            return Some(value);
        }
        Some(Value::Text(text.into()))
    }
}
