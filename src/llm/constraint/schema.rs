//! Checks a JSON Schema and rewrites it for llguidance, which ignores unknown keywords and misreads some known ones.
//!
//! Every rewrite keeps or narrows the set of valid values, so a generated value is valid for the original schema.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use super::pattern::{get_format_pattern, list_pattern_literals, translate_pattern};
use crate::{Result, bail, ensure, error};

const MAX_SCHEMA_BYTES: usize = 1 << 20;
/// llguidance recurses once for each property of an object, and once for each level of nesting.
const MAX_PROPERTY_COUNT: usize = 500;
const MAX_DEPTH: usize = 128;
/// The maximum of `minItems`, `minLength` and `minProperties`.
const MAX_MINIMUM_SIZE: u64 = 10_000;

const ANNOTATIONS: [&str; 14] = [
    "$comment",
    "$schema",
    "contentEncoding",
    "contentMediaType",
    "default",
    "deprecated",
    "description",
    "discriminator",
    "example",
    "examples",
    "propertyOrdering",
    "readOnly",
    "title",
    "writeOnly",
];
const FORMATS: [&str; 10] =
    ["date", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "time", "uri", "uuid"];
const TYPES: [&str; 7] = ["array", "boolean", "integer", "null", "number", "object", "string"];
/// The keywords that apply other schemas to the same value.
const APPLICATORS: [&str; 6] = ["$ref", "allOf", "anyOf", "const", "enum", "oneOf"];

type Schema = Map<String, Value>;

/// A schema that has only keywords that llguidance enforces.
pub struct PreparedSchema {
    /// The schema to generate from.
    pub schema: Value,
    /// The schema before its objects were closed, if llguidance must prove that its `oneOf` alternatives are disjoint.
    pub open_schema: Option<Value>,
    /// Whether a reference points outside `$defs` and `definitions`.
    pub has_root_references: bool,
}

#[derive(Default)]
struct Rewriter {
    /// Whether an object with `properties` but without `additionalProperties` gets no other members.
    closes_objects: bool,
    /// Whether two schemas can describe the members of one object, so that closing either could exclude every value.
    has_intersections: bool,
    has_one_of: bool,
    reference_targets: HashSet<String>,
}

/// Parses and checks the JSON text of a schema. Errors name a location as `name`, followed by a JSON pointer.
pub fn prepare_schema(name: &str, json: &str) -> Result<PreparedSchema> {
    let length = json.len();
    ensure!(
        length <= MAX_SCHEMA_BYTES,
        LimitExceeded,
        "{name} must have at most {MAX_SCHEMA_BYTES} bytes, got {length}"
    );
    let mut original: Value =
        serde_json::from_str(json).map_err(|cause| error!(InvalidArgument, "{name} is not valid JSON: {cause}"))?;
    if let Value::Object(root) = &mut original {
        root.shift_remove("$id");
    }
    let mut rewriter = Rewriter::default();
    let open_schema = rewriter.rewrite_schema(&original, name)?;
    ensure!(
        is_within_depth(&open_schema, &open_schema, MAX_DEPTH, &mut HashSet::new()),
        LimitExceeded,
        "{name} must have at most {MAX_DEPTH} levels of nesting, including those that `$ref` adds"
    );
    rewriter.closes_objects = !rewriter.has_intersections;
    let is_definition = |target: &String| target.starts_with("#/$defs/") || target.starts_with("#/definitions/");
    Ok(PreparedSchema {
        schema: rewriter.rewrite_schema(&original, name)?,
        open_schema: rewriter.has_one_of.then_some(open_schema),
        has_root_references: !rewriter.reference_targets.iter().all(is_definition),
    })
}

/// Whether `value` has at most `depth` levels if, as in llguidance, the first reference to each target is expanded.
fn is_within_depth<'a>(value: &'a Value, root: &'a Value, depth: usize, visited: &mut HashSet<&'a str>) -> bool {
    let Some(depth) = depth.checked_sub(1) else { return false };
    match value {
        Value::Array(items) => items.iter().all(|item| is_within_depth(item, root, depth, visited)),
        Value::Object(members) => members.iter().all(|(key, member)| match (&key[..], member) {
            ("$defs" | "definitions", _) if std::ptr::eq(value, root) => true,
            ("$ref", Value::String(target)) => {
                let schema = target.strip_prefix('#').and_then(|pointer| root.pointer(pointer));
                schema.is_none_or(|schema| !visited.insert(target) || is_within_depth(schema, root, depth, visited))
            }
            _ => is_within_depth(member, root, depth, visited),
        }),
        _ => true,
    }
}

/// Whether `keyword` with `value` accepts every instance.
fn is_unconditional(keyword: &str, value: &Value) -> bool {
    match keyword {
        "uniqueItems" | "nullable" => *value == false,
        "propertyNames" => *value == true || *value == json!({}) || *value == json!({ "type": "string" }),
        _ => ANNOTATIONS.contains(&keyword) || keyword.starts_with("x-"),
    }
}

/// Checks the value of a keyword that contains no schema.
fn check_assertion(keyword: &str, value: &Value, path: &str) -> Result<()> {
    let is_type = |value: &Value| value.as_str().is_some_and(|name| TYPES.contains(&name));
    let is_list_of = |is_item: &dyn Fn(&Value) -> bool| value.as_array().is_some_and(|items| items.iter().all(is_item));
    let (is_valid, expected) = match keyword {
        "const" => (true, ""),
        "enum" => (value.is_array(), "an array"),
        "type" => (is_type(value) || is_list_of(&is_type), "the name of a JSON type, or an array of them"),
        "required" => (is_list_of(&Value::is_string), "an array of strings"),
        "minimum" | "maximum" => (value.is_number(), "a number"),
        "exclusiveMinimum" | "exclusiveMaximum" => (value.is_number() || value.is_boolean(), "a number"),
        "multipleOf" => (value.as_f64().is_some_and(|factor| factor > 0.0), "a positive number"),
        "maxItems" | "maxLength" | "maxProperties" => (value.is_u64(), "a non-negative integer"),
        "minItems" | "minLength" | "minProperties" => (value.is_u64(), "a non-negative integer"),
        "$ref" | "format" | "pattern" => (value.is_string(), "a string"),
        _ => bail!(Unsupported, "{path} has the keyword `{keyword}`, which is not supported"),
    };
    ensure!(is_valid, InvalidArgument, "{path}/{keyword} must be {expected}, got {:.100}", value.to_string());
    let text = value.as_str().unwrap_or("");
    match keyword {
        "const" | "enum" => check_constant(value, &format!("{path}/{keyword}"))?,
        "pattern" => check_characters(list_pattern_literals(text), &format!("{path}/pattern"))?,
        "format" => ensure!(
            FORMATS.contains(&text),
            Unsupported,
            "{path} has the format {text:?}, which is not supported. The formats are {}",
            FORMATS.join(", ")
        ),
        "$ref" => ensure!(
            text == "#" || text.starts_with("#/"),
            Unsupported,
            "{path}/$ref must be a JSON pointer into the same schema, such as \"#/$defs/name\", got {text:?}"
        ),
        "required" => check_property_count(value.as_array().map_or(0, Vec::len), path)?,
        "minItems" | "minLength" | "minProperties" => ensure!(
            value.as_u64() <= Some(MAX_MINIMUM_SIZE),
            LimitExceeded,
            "{path}/{keyword} must be at most {MAX_MINIMUM_SIZE}, got {value}"
        ),
        _ => {}
    }
    Ok(())
}

/// Rejects the characters that llguidance would omit from a string, because the grammar has no `\u` escapes.
fn check_characters(characters: impl IntoIterator<Item = char>, path: &str) -> Result<()> {
    let needs_unicode_escape =
        |&character: &char| character.is_ascii_control() && !"\x08\x0C\n\r\t".contains(character);
    let Some(character) = characters.into_iter().find(needs_unicode_escape) else { return Ok(()) };
    bail!(Unsupported, "{path} has the control character U+{:04X}, which cannot be generated", u32::from(character))
}

fn check_constant(value: &Value, path: &str) -> Result<()> {
    match value {
        Value::String(text) => check_characters(text.chars(), path),
        Value::Array(items) => items.iter().try_for_each(|item| check_constant(item, path)),
        Value::Object(members) => members.values().try_for_each(|member| check_constant(member, path)),
        _ => Ok(()),
    }
}

fn check_property_count(count: usize, path: &str) -> Result<()> {
    ensure!(
        count <= MAX_PROPERTY_COUNT,
        LimitExceeded,
        "{path} must have at most {MAX_PROPERTY_COUNT} properties, got {count}"
    );
    Ok(())
}

/// Rejects the combinations of keywords for which llguidance accepts invalid values.
fn check_combinations(schema: &Schema, path: &str) -> Result<()> {
    let has_tuple_items = schema.get("items").is_some_and(Value::is_array);
    ensure!(
        !schema.contains_key("prefixItems") || !(has_tuple_items || schema.contains_key("additionalItems")),
        Unsupported,
        "{path} combines `prefixItems` with `additionalItems` or an array in `items`, which belong to an earlier draft"
    );
    // A grammar cannot require the keys of additional properties to differ.
    let required_count = schema.get("required").and_then(Value::as_array).map_or(0, Vec::len) as u64;
    let min_count = schema.get("minProperties").and_then(Value::as_u64).unwrap_or(0);
    ensure!(
        min_count <= required_count + 1,
        Unsupported,
        "{path}/minProperties may exceed the length of `required` by at most 1, got {min_count} and {required_count}"
    );
    Ok(())
}

/// Whether `schema` has values without members other than its `properties`.
fn can_close_object(schema: &Schema) -> bool {
    let Some(Value::Object(properties)) = schema.get("properties") else { return false };
    let mut required = schema.get("required").and_then(Value::as_array).into_iter().flatten();
    ["additionalProperties", "patternProperties", "minProperties"].iter().all(|&keyword| !schema.contains_key(keyword))
        && required.all(|name| name.as_str().is_some_and(|name| properties.contains_key(name)))
}

/// Whether `schema` applies more than one description of members or items to a value.
fn is_intersection(schema: &Schema) -> bool {
    const STRUCTURE_KEYWORDS: [&str; 7] = [
        "properties",
        "required",
        "minProperties",
        "patternProperties",
        "additionalProperties",
        "items",
        "prefixItems",
    ];
    let has_structure = STRUCTURE_KEYWORDS.iter().any(|&keyword| schema.contains_key(keyword));
    let count_schemas = |&keyword: &&str| match (keyword, schema.get(keyword)) {
        ("allOf", Some(Value::Array(schemas))) => schemas.len(),
        (_, value) => value.is_some().into(),
    };
    usize::from(has_structure) + APPLICATORS.iter().map(count_schemas).sum::<usize>() > 1
        || (schema.contains_key("properties") && schema.contains_key("patternProperties"))
}

/// llguidance proves `oneOf` alternatives disjoint only after it has resolved their references, which it does when
/// another keyword precedes `$ref`.
fn force_resolution(alternative: &mut Value) {
    if let Value::Object(schema) = alternative
        && schema.contains_key("$ref")
        && !schema.contains_key("type")
    {
        schema.shift_insert(0, "type".into(), TYPES.into_iter().filter(|&name| name != "integer").collect());
    }
}

impl Rewriter {
    fn rewrite_schema(&mut self, schema: &Value, path: &str) -> Result<Value> {
        let schema = match schema {
            Value::Object(schema) => schema,
            Value::Bool(_) => return Ok(schema.clone()),
            _ => bail!(InvalidArgument, "{path} must be an object or a boolean, got {:.100}", schema.to_string()),
        };
        let mut rewritten = Schema::new();
        for (keyword, value) in schema.iter().filter(|(keyword, value)| !is_unconditional(keyword, value)) {
            rewritten.insert(keyword.clone(), self.rewrite_keyword(keyword, value, path)?);
        }
        check_combinations(&rewritten, path)?;
        self.has_intersections |= is_intersection(&rewritten);
        // llguidance combines sibling keywords only if no applicator separates them.
        for keyword in APPLICATORS {
            if let Some(value) = rewritten.shift_remove(keyword) {
                rewritten.insert(keyword.into(), value);
            }
        }
        if self.closes_objects && can_close_object(&rewritten) {
            rewritten.insert("additionalProperties".into(), false.into());
        }
        if let Some(pattern) = rewritten.get("format").and_then(Value::as_str).and_then(get_format_pattern) {
            let schemas = rewritten.entry("allOf").or_insert(json!([]));
            schemas.as_array_mut().expect("`allOf` was checked").push(json!({ "pattern": pattern }));
        }
        Ok(rewritten.into())
    }

    fn rewrite_keyword(&mut self, keyword: &str, value: &Value, parent_path: &str) -> Result<Value> {
        let path = format!("{parent_path}/{keyword}");
        match (keyword, value) {
            ("allOf" | "anyOf" | "oneOf" | "prefixItems" | "items", Value::Array(schemas)) => {
                let rewrite_item = |(index, schema)| self.rewrite_schema(schema, &format!("{path}/{index}"));
                let mut schemas: Vec<Value> = schemas.iter().enumerate().map(rewrite_item).collect::<Result<_>>()?;
                if keyword == "oneOf" {
                    self.has_one_of = true;
                    schemas.iter_mut().for_each(force_resolution);
                }
                Ok(schemas.into())
            }
            ("allOf" | "anyOf" | "oneOf" | "prefixItems", _) => bail!(InvalidArgument, "{path} must be an array"),
            ("items" | "additionalItems" | "additionalProperties", _) => self.rewrite_schema(value, &path),
            ("properties" | "patternProperties" | "$defs" | "definitions", _) => {
                let Value::Object(schemas) = value else { bail!(InvalidArgument, "{path} must be an object") };
                check_property_count(schemas.len(), &path)?;
                let rewrite_member = |(name, schema): (&String, &Value)| {
                    let key = if keyword == "patternProperties" {
                        check_characters(list_pattern_literals(name), &path)?;
                        translate_pattern(name)
                    } else {
                        name.clone()
                    };
                    Ok((key, self.rewrite_schema(schema, &format!("{path}/{name}"))?))
                };
                schemas.iter().map(rewrite_member).collect::<Result<Schema>>().map(Value::from)
            }
            _ => {
                check_assertion(keyword, value, parent_path)?;
                Ok(match (keyword, value) {
                    ("pattern", Value::String(pattern)) => translate_pattern(pattern).into(),
                    ("$ref", Value::String(target)) => {
                        self.reference_targets.insert(target.clone());
                        value.clone()
                    }
                    _ => value.clone(),
                })
            }
        }
    }
}
