//! Parses the subset of Oniguruma's syntax that tokenizers use.

use super::class::{CharacterSet, Class, get_category_mask};
use crate::{Error, Result, error};

const MAX_GROUP_DEPTH: usize = 16;

pub(super) enum Node {
    Class(Box<Class>),
    Sequence(Vec<Node>),
    Alternation(Vec<Node>),
    /// A greedy repetition. A possessive one, which must repeat a class, does not backtrack.
    Repeat {
        node: Box<Node>,
        min: u32,
        max: u32,
        is_possessive: bool,
    },
    Lookahead {
        node: Box<Node>,
        is_negated: bool,
    },
    Anchor(Anchor),
}

#[derive(Clone, Copy)]
pub(super) enum Anchor {
    TextStart,
    TextEnd,
    LineStart,
    LineEnd,
}

struct Parser<'a> {
    pattern: &'a str,
    remainder: &'a str,
    ignores_case: bool,
}

pub(super) fn parse_pattern(pattern: &str) -> Result<Node> {
    let mut parser = Parser { pattern, remainder: pattern, ignores_case: false };
    let node = parser.parse_alternation(0)?;
    if parser.remainder.is_empty() { Ok(node) } else { Err(parser.create_error()) }
}

impl Parser<'_> {
    fn create_error(&self) -> Error {
        let offset = self.pattern.len() - self.remainder.len();
        error!(Unsupported, "the regular expression {:?} has unsupported syntax near byte {offset}", self.pattern)
    }

    fn accept(&mut self, prefix: &str) -> bool {
        self.remainder.strip_prefix(prefix).map(|remainder| self.remainder = remainder).is_some()
    }

    fn read_character(&mut self) -> Result<char> {
        let character = self.remainder.chars().next().ok_or_else(|| self.create_error())?;
        self.remainder = &self.remainder[character.len_utf8()..];
        Ok(character)
    }

    /// Reads through the next `}`, and converts the text before it with `parse`.
    fn read_braced<T>(&mut self, parse: impl FnOnce(&str) -> Option<T>) -> Result<T> {
        let (content, remainder) = self.remainder.split_once('}').ok_or_else(|| self.create_error())?;
        self.remainder = remainder;
        parse(content).ok_or_else(|| self.create_error())
    }

    fn parse_alternation(&mut self, depth: usize) -> Result<Node> {
        let mut alternatives = Vec::new();
        loop {
            let mut sequence = Vec::new();
            while !self.remainder.is_empty() && !self.remainder.starts_with(['|', ')']) {
                let atom = self.parse_atom(depth)?;
                sequence.push(self.parse_quantifier(atom)?);
            }
            alternatives.push(Node::Sequence(sequence));
            if !self.accept("|") {
                return Ok(Node::Alternation(alternatives));
            }
        }
    }

    fn parse_quantifier(&mut self, node: Node) -> Result<Node> {
        let (min, max) = if self.accept("?") {
            (0, 1)
        } else if self.accept("*") {
            (0, u32::MAX)
        } else if self.accept("+") {
            (1, u32::MAX)
        } else if self.accept("{") {
            self.read_braced(|bounds| {
                let (min, max) = bounds.split_once(',').unwrap_or((bounds, bounds));
                let bounds = (min.parse().ok()?, if max.is_empty() { u32::MAX } else { max.parse().ok()? });
                (bounds.0 <= bounds.1).then_some(bounds)
            })?
        } else {
            return Ok(node);
        };
        let is_possessive = matches!(node, Node::Class(_)) && self.accept("+");
        Ok(Node::Repeat { node: Box::new(node), min, max, is_possessive })
    }

    fn parse_atom(&mut self, depth: usize) -> Result<Node> {
        let mut set = CharacterSet { ignores_case: self.ignores_case, ..CharacterSet::default() };
        match self.read_character()? {
            '(' if depth < MAX_GROUP_DEPTH => return self.parse_group(depth + 1),
            '(' | '?' | '*' | '+' | '{' => return Err(self.create_error()),
            '^' => return Ok(Node::Anchor(Anchor::LineStart)),
            '$' => return Ok(Node::Anchor(Anchor::LineEnd)),
            '\\' if self.accept("A") => return Ok(Node::Anchor(Anchor::TextStart)),
            '\\' if self.accept("z") => return Ok(Node::Anchor(Anchor::TextEnd)),
            '.' => set = CharacterSet { is_negated: true, ..CharacterSet::from_character('\n') },
            '[' => self.parse_bracket(&mut set)?,
            first => {
                let literal = self.parse_member(first, &mut set)?;
                set.ranges.extend(literal.map(|character| (character, character)));
            }
        }
        Ok(Node::Class(Box::new(Class::new(set))))
    }

    fn parse_group(&mut self, depth: usize) -> Result<Node> {
        let outer_ignores_case = self.ignores_case;
        let is_negated = self.accept("?!");
        let is_lookahead = is_negated || self.accept("?=");
        if !is_lookahead && !self.accept("?:") {
            self.ignores_case |= self.accept("?i:");
        }
        let node = self.parse_alternation(depth)?;
        self.ignores_case = outer_ignores_case;
        if !self.accept(")") {
            return Err(self.create_error());
        }
        Ok(if is_lookahead { Node::Lookahead { node: Box::new(node), is_negated } } else { node })
    }

    /// Parses the rest of a bracketed class. A nested class is a union.
    fn parse_bracket(&mut self, set: &mut CharacterSet) -> Result<()> {
        set.is_negated = self.accept("^");
        let mut depth = 1;
        while depth > 0 {
            match self.read_character()? {
                '[' if self.remainder.starts_with(['^', ':']) => return Err(self.create_error()),
                '&' if self.remainder.starts_with('&') => return Err(self.create_error()),
                '[' => depth += 1,
                ']' => depth -= 1,
                character => {
                    let Some(first) = self.parse_member(character, set)? else { continue };
                    let mut last = first;
                    if !self.remainder.starts_with("-]") && self.accept("-") {
                        let character = self.read_character()?;
                        last = self.parse_member(character, set)?.ok_or_else(|| self.create_error())?;
                    }
                    set.ranges.push((first, last));
                }
            }
        }
        Ok(())
    }

    /// Parses the literal or escape that starts with `first`. Returns a literal, or adds a named class to `set`.
    fn parse_member(&mut self, first: char, set: &mut CharacterSet) -> Result<Option<char>> {
        if first != '\\' {
            return Ok(Some(first));
        }
        let parse_code = |digits: &str| char::from_u32(u32::from_str_radix(digits, 16).ok()?);
        let letter = self.read_character()?;
        let mask = match letter {
            'n' => return Ok(Some('\n')),
            'r' => return Ok(Some('\r')),
            't' => return Ok(Some('\t')),
            'f' => return Ok(Some('\x0C')),
            'v' => return Ok(Some('\x0B')),
            'x' if self.accept("{") => return self.read_braced(parse_code).map(Some),
            'x' | 'u' => {
                let length = if letter == 'x' { 2 } else { 4 };
                let character = self.remainder.get(..length).and_then(parse_code).ok_or_else(|| self.create_error())?;
                self.remainder = &self.remainder[length..];
                return Ok(Some(character));
            }
            's' | 'S' => {
                *(if letter == 's' { &mut set.has_whitespace } else { &mut set.has_non_whitespace }) = true;
                return Ok(None);
            }
            'd' | 'D' => get_category_mask("Nd"),
            'w' | 'W' => ["L", "M", "Nd", "Nl", "Pc"].into_iter().map(get_category_mask).sum(),
            'p' | 'P' if self.accept("{") => {
                self.read_braced(|name| Some(get_category_mask(name)).filter(|&mask| mask != 0))?
            }
            _ if letter.is_ascii_alphanumeric() => return Err(self.create_error()),
            _ => return Ok(Some(letter)),
        };
        set.category_mask |= if letter.is_ascii_uppercase() { !mask } else { mask };
        Ok(None)
    }
}
