//! Bounds the nesting of a template's syntax and of its values.
//!
//! minijinja compiles, prints, compares and drops both recursively, and a stack overflow aborts a native program.

use std::sync::Arc;

use minijinja::machinery::{Instruction, Instructions, Token, tokenize};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{DynObject, Enumerator, Object, ObjectRepr, Tuple, ValueOrKwargs};
use minijinja::{Environment, Error, ErrorKind, State, Value, functions};

/// The limit on the tokens along one branch of an expression, and on the `elif` tags of a template.
const MAX_SYNTAX_DEPTH: usize = 512;
/// The limit on the levels that a template adds to a value that it stores.
const MAX_VALUE_DEPTH: usize = 64;
/// One unit of fuel pays for 64 bytes of data.
const VALUES_PER_FUEL: usize = 3;

// A template cannot spell these names.
const NEEDS_CHECK_TEST: &str = "$needs_check";
const VARIABLE_FILTER: &str = "$variable";
const ATTRIBUTE_FILTER: &str = "$attribute";
/// The `LocalId` of a filter or a test whose lookup is not cached.
const UNCACHED: u8 = u8::MAX;

/// Rejects the chains that minijinja's parser turns into deep trees without counting them toward its recursion limit.
pub(super) fn check_syntax_depth(source: &str, syntax: SyntaxConfig) -> Result<(), Error> {
    let mut elif_count = 0;
    let mut depth = 0;
    // For each open bracket, the depth at which its items start and the largest depth of a finished item.
    let mut brackets = Vec::new();
    for token in tokenize(source, false, syntax) {
        // The parser reports the error with its line.
        let Ok((token, _)) = token else { break };
        depth += 1;
        match token {
            Token::BlockStart | Token::VariableStart => depth = 0,
            Token::Ident("elif") => elif_count += 1,
            Token::BracketOpen | Token::ParenOpen | Token::BraceOpen => brackets.push((depth, depth)),
            Token::Comma if let Some((start_depth, max_depth)) = brackets.last_mut() => {
                *max_depth = std::mem::replace(&mut depth, *start_depth).max(*max_depth);
            }
            Token::BracketClose | Token::ParenClose | Token::BraceClose => {
                depth = brackets.pop().map_or(depth, |(_, max_depth)| depth.max(max_depth));
            }
            _ => {}
        }
        if depth.max(elif_count) > MAX_SYNTAX_DEPTH {
            let message = format!("more than {MAX_SYNTAX_DEPTH} tokens in one expression, or as many elif tags");
            return Err(Error::new(ErrorKind::SyntaxError, message));
        }
    }
    Ok(())
}

/// An immutable list or map whose depth is known, so that storing it again takes constant time.
#[derive(Debug)]
struct CheckedContainer {
    items: DynObject,
    depth: usize,
    /// Whether it is an item of the `groupby` filter's result, whose two items also have names.
    is_group: bool,
}

impl Object for CheckedContainer {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        self.items.repr()
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let index = ["grouper", "list"].iter().position(|&name| self.is_group && key.as_str() == Some(name));
        self.items.get_value(index.map(Value::from).as_ref().unwrap_or(key))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        self.items.enumerate()
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        self.items.enumerator_len()
    }
}

fn wrap_container(container: Value, depth: usize, is_group: bool) -> Value {
    let Some(items) = container.as_object().cloned() else { return container };
    Value::from_object(CheckedContainer { items, depth, is_group })
}

/// Exempts a value of the template's input from [`copy_value`].
pub(super) fn mark_input(value: Value) -> Value {
    wrap_container(value, 0, false)
}

/// What an object can refer to.
#[derive(PartialEq)]
enum ObjectClass {
    /// A function or a macro, which refers to no value.
    Callable,
    /// A namespace or a `loop`. It is mutable, so it cannot be copied, and storing it in a value could form a cycle.
    Mutable,
    Container,
}

/// minijinja's own types are private, and differ only in how they enumerate their keys.
fn classify_object(object: &DynObject) -> ObjectClass {
    match (object.repr(), object.enumerate()) {
        (ObjectRepr::Plain, _) => ObjectClass::Callable,
        (ObjectRepr::Map, Enumerator::Str(keys)) if !keys.contains(&"index0") => ObjectClass::Callable,
        (ObjectRepr::Map, Enumerator::Str(_) | Enumerator::Values(_)) => ObjectClass::Mutable,
        _ => ObjectClass::Container,
    }
}

/// Returns a copy of `value` and its depth, which is at most `max_depth`. A lazy sequence, such as a slice, becomes a
/// list, because it keeps values alive that it does not enumerate.
fn copy_value(state: &State, value: Value, max_depth: usize) -> Result<(Value, usize), Error> {
    let create_error = |message: String| Err(Error::new(ErrorKind::InvalidOperation, message));
    let Some(object) = value.as_object() else { return Ok((value, 0)) };
    let checked_depth = object.downcast_ref::<CheckedContainer>().map(|container| container.depth);
    if checked_depth.unwrap_or(1) > max_depth {
        return create_error(format!("cannot store a value that nests more than {MAX_VALUE_DEPTH} levels"));
    }
    if let Some(depth) = checked_depth {
        return Ok((value, depth));
    }
    match classify_object(object) {
        ObjectClass::Callable => return Ok((value, 0)),
        ObjectClass::Mutable => return create_error("cannot store a namespace or a loop inside another value".into()),
        ObjectClass::Container => {}
    }
    let mut depth = 1;
    let mut item_count = 0;
    let mut copy_item = |item: Value| {
        state.consume_fuel((item_count % VALUES_PER_FUEL == 0).into())?;
        item_count += 1;
        let (copy, item_depth) = copy_value(state, item, max_depth - 1)?;
        depth = depth.max(item_depth + 1);
        Ok(copy)
    };
    let is_map = object.repr() == ObjectRepr::Map;
    let copy = if is_map {
        let pairs = object.try_iter_pairs().into_iter().flatten();
        let pairs = pairs.map(|(key, item)| Ok((copy_item(key)?, copy_item(item)?)));
        Value::from_pairs(pairs.collect::<Result<Vec<_>, Error>>()?)
    } else {
        let items = value.try_iter()?.map(copy_item).collect::<Result<Vec<_>, Error>>()?;
        if value.is_tuple() {
            // minijinja recognizes a tuple by its type.
            return Ok((Tuple::new(items).into(), depth));
        }
        items.into()
    };
    let is_group = !is_map && object.get_value_by_str("grouper").is_some();
    Ok((wrap_container(copy, depth, is_group), depth))
}

fn copy_attribute(state: &State, value: Value) -> Result<Value, Error> {
    Ok(copy_value(state, value, MAX_VALUE_DEPTH)?.0)
}

/// Adds the functions that the result of [`instrument_stores`] calls, and checks the initial values of a namespace.
pub(super) fn add_store_checks(environment: &mut Environment) {
    environment.add_test(NEEDS_CHECK_TEST, |value: ValueOrKwargs| {
        value.into_value().as_object().is_some_and(|object| object.downcast_ref::<CheckedContainer>().is_none())
    });
    environment.add_filter(ATTRIBUTE_FILTER, copy_attribute);
    environment.add_filter(VARIABLE_FILTER, |state: &State, value: ValueOrKwargs| {
        let value = value.into_value();
        let is_mutable = value.as_object().is_some_and(|object| classify_object(object) == ObjectClass::Mutable);
        if is_mutable { Ok(value) } else { copy_attribute(state, value) }
    });
    environment.add_function("namespace", |state: &mut State, defaults: Option<ValueOrKwargs>| {
        let defaults = defaults.map(|defaults| copy_attribute(state, defaults.into_value())).transpose()?;
        Value::from_function(functions::namespace).call(state, defaults.as_slice())
    });
}

/// Returns a program that passes each object through [`copy_value`] before it stores it in a variable or a namespace.
/// A value can then only outgrow the limit within one expression.
///
/// A store becomes a jump to instructions after the end of the program, so the other jumps keep their targets.
pub(super) fn instrument_stores<'a>(program: &Instructions<'a>) -> Instructions<'a> {
    use Instruction::{ApplyFilter, DupTop, Jump, JumpIfFalse, PerformTest, SetAttr, StoreLocal, Swap};

    let mut output = Instructions::new(program.name(), program.source());
    let get_line = |index: u32| program.get_line(index).unwrap_or(0) as u16;
    for (index, instruction) in (0..).map_while(|index| Some((index, program.get(index)?))) {
        output.add_with_line(instruction.clone(), get_line(index));
    }
    let exit_index = output.add(Jump(u32::MAX));
    let mut next_index = exit_index + 1;
    for index in 0..exit_index {
        let Some(slot @ (StoreLocal(_) | SetAttr(_))) = output.get_mut(index) else { continue };
        let store = std::mem::replace(slot, Jump(next_index));
        // The operands of `SetAttr` are the value and, above it, the namespace.
        let swap = matches!(store, SetAttr(_)).then_some(Swap);
        let filter = if swap.is_some() { ATTRIBUTE_FILTER } else { VARIABLE_FILTER };
        // A filter consumes fuel for the length of any value, even if it does nothing.
        let check = [
            DupTop,
            PerformTest(NEEDS_CHECK_TEST, Some(1), UNCACHED),
            JumpIfFalse(next_index + u32::from(swap.is_some()) + 4),
            ApplyFilter(filter, Some(1), UNCACHED),
        ];
        for instruction in swap.clone().into_iter().chain(check).chain(swap).chain([store, Jump(index + 1)]) {
            next_index = output.add_with_line(instruction, get_line(index)) + 1;
        }
    }
    output
}

#[cfg(test)]
mod tests {
    use super::super::{ChatOptions, TemplateInput, render_template};
    use super::MAX_SYNTAX_DEPTH;
    use crate::{ErrorCode, Result};

    fn render_source(source: &str) -> Result<String> {
        let options = ChatOptions::default();
        let escape_text = &|text: &str| text.into();
        render_template(source, TemplateInput { messages: &[], options: &options, special_tokens: vec![], escape_text })
    }

    #[test]
    fn deep_nesting_is_an_error_instead_of_a_stack_overflow() {
        let create_loop = |expression: &str| {
            format!(
                "{{% set s = namespace(x=[1]) %}}{{% for i in range(99999) %}}{{% set s.x = {expression} %}}{{% endfor %}}"
            )
        };
        let mut sources = ["[s.x]", "(s.x,)", "{'a': s.x}", "s.x|batch(1)", "namespace(x=s.x)", "s", "loop"]
            .map(create_loop)
            .to_vec();
        sources.extend([
            "{% set x = [[[[x]]]] %}".repeat(100),
            "{% set x = namespace(x=x) %}".repeat(100),
            "{% macro f(x) %}{{ f([[[[[[[[x]]]]]]]]) }}{% endmacro %}{{ f(1) }}".into(),
            format!("{{{{ a{} }}}}", "+a".repeat(300_000)),
            format!("{{{{ {}a }}}}", "not ".repeat(200_000)),
            format!("{{% if a %}}{}{{% endif %}}", "{% elif a %}".repeat(50_000)),
        ]);
        for source in sources {
            let error = render_source(&source).unwrap_err();
            let is_nesting_error = error.message.contains("cannot store") || error.message.contains("512 tokens");
            assert!(error.code == ErrorCode::InvalidArgument && is_nesting_error, "{source:.100}: {error}");
        }
        // Each empty slice would keep the previous one alive.
        assert_eq!(render_source(&(create_loop("[s.x][:0]") + "{{ s.x }}")).unwrap(), "[]");
    }

    #[test]
    fn syntax_within_the_limit_fits_the_stack() {
        let condition = format!("{}true", "not ".repeat(MAX_SYNTAX_DEPTH - 4));
        let branches = "{% elif false %}".repeat(MAX_SYNTAX_DEPTH - 1);
        let items = "1 + 1, ".repeat(5000);
        let source = format!("{{% if false %}}{branches}{{% elif {condition} %}}{{{{ [{items}]|sum }}}}{{% endif %}}");
        assert_eq!(render_source(&source).unwrap(), "10000");
    }

    #[test]
    fn a_stored_value_behaves_as_in_jinja() {
        for (source, expected) in [
            ("{% set x = {'a': [1, (2, 'b')]} %}{{ x }}{{ x == {'a': [1, (2, 'b')]} }}", "{'a': [1, (2, 'b')]}True"),
            ("{% set x = [1, 2, 3][1:] %}{{ x[-1] }}{{ x + [4] }}", "3[2, 3, 4]"),
            ("{% for g in [{'k': 1}, {'k': 1}]|groupby('k') %}{{ g.grouper }}{{ g.list|length }}{% endfor %}", "12"),
            ("{% macro f(n) %}{% set n.x = 2 %}{% endmacro %}{% set s = namespace(x=1) %}{{ f(s) }}{{ s.x }}", "2"),
            ("{% macro f() %}a{% endmacro %}{% set x = {'f': f} %}{{ x['f']() }}", "a"),
            ("{% for a in 'xy' %}{% set outer = loop %}{{ outer.cycle(7, 8) }}{% endfor %}", "78"),
            ("{% set x = {'a': 1} %}{% set s = namespace(x) %}{{ s.a }}{{ x.get('a') }}{{ dict(**x) }}", "11{'a': 1}"),
        ] {
            assert_eq!(render_source(source).unwrap(), expected, "{source}");
        }
    }
}
