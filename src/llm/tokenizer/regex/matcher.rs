//! Runs a compiled pattern over text.

use std::ops::Range;

use super::class::{CharacterSet, Class};
use super::parser::{Anchor, Node, parse_pattern};
use super::program::{Instruction, compile_program, find_first_characters};
use crate::{Result, ensure};

const MAX_PATTERN_BYTES: usize = 4096;
/// The step limit is this many for each byte of text. The patterns of published tokenizers take fewer than 40.
const MAX_STEPS_PER_BYTE: u64 = 256;
const MAX_BACKTRACK_DEPTH: usize = 1 << 22;

pub(in crate::llm::tokenizer) struct Regex {
    program: Vec<Instruction>,
    first_characters: Box<[bool; 128]>,
}

/// A choice point: resume at `instruction_index` with each character boundary from `offset` down to `min_offset`.
struct Frame {
    instruction_index: usize,
    min_offset: usize,
    offset: usize,
}

struct Matcher<'a> {
    program: &'a [Instruction],
    text: &'a str,
    stack: Vec<Frame>,
    /// Reaches 0 when a limit is exceeded, which makes every match fail.
    remaining_steps: u64,
}

fn check_pattern_length(pattern: &str) -> Result<()> {
    let length = pattern.len();
    ensure!(
        length <= MAX_PATTERN_BYTES,
        LimitExceeded,
        "expected a pattern of at most {MAX_PATTERN_BYTES} bytes, got {length}"
    );
    Ok(())
}

/// Whether the character at `offset` is ASCII and is absent from `table`.
#[inline(always)]
fn is_excluded(table: &[bool; 128], text: &str, offset: usize) -> bool {
    text.as_bytes().get(offset).is_some_and(|&byte| table.get(byte as usize) == Some(&false))
}

impl Regex {
    pub fn new(pattern: &str) -> Result<Self> {
        check_pattern_length(pattern)?;
        Self::compile(&parse_pattern(pattern)?)
    }

    /// Creates a pattern that matches exactly `text`.
    pub fn from_literal(text: &str) -> Result<Self> {
        check_pattern_length(text)?;
        let create_node = |character| Node::Class(Box::new(Class::new(CharacterSet::from_character(character))));
        Self::compile(&Node::Sequence(text.chars().map(create_node).collect()))
    }

    fn compile(node: &Node) -> Result<Self> {
        Ok(Self { program: compile_program(node)?, first_characters: find_first_characters(node) })
    }

    /// Partitions `text` into its non-empty matches and the gaps between them. `emit` gets each range in order, and
    /// whether it is a match.
    pub fn split(&self, text: &str, emit: &mut dyn FnMut(Range<usize>, bool) -> Result<()>) -> Result<()> {
        let max_steps = (text.len() as u64 + 16) * MAX_STEPS_PER_BYTE;
        let mut matcher = Matcher { program: &self.program, text, stack: Vec::new(), remaining_steps: max_steps };
        let mut gap_start = 0;
        let mut offset = 0;
        while offset < text.len() {
            if is_excluded(&self.first_characters, text, offset) {
                offset += 1;
                continue;
            }
            let end = matcher.run(0, offset);
            ensure!(
                matcher.remaining_steps > 0,
                LimitExceeded,
                "a regular expression of the tokenizer exceeds its backtracking limit on {} bytes of text",
                text.len()
            );
            let Some(end) = end.filter(|&end| end > offset) else {
                offset = self.find_next_start(text, offset);
                continue;
            };
            if gap_start < offset {
                emit(gap_start..offset, false)?;
            }
            emit(offset..end, true)?;
            gap_start = end;
            offset = end;
        }
        if gap_start < text.len() { emit(gap_start..text.len(), false) } else { Ok(()) }
    }

    /// Returns the next offset to try after a failure at `offset`. A pattern that starts with an unbounded repetition,
    /// such as `\s+$`, also fails in the rest of that run.
    fn find_next_start(&self, text: &str, offset: usize) -> usize {
        let mut run_end = offset;
        if let Some(Instruction::Repeat { class, max: u32::MAX, .. }) = self.program.first() {
            while let Some(next) = class.match_character(text, run_end) {
                run_end = next;
            }
        }
        text.ceil_char_boundary(run_end.max(offset + 1))
    }
}

impl Matcher<'_> {
    /// Returns the end of the first match that starts at `offset` and at the instruction `index`.
    fn run(&mut self, mut index: usize, mut offset: usize) -> Option<usize> {
        let Self { program, text, .. } = *self;
        let base_depth = self.stack.len();
        loop {
            self.remaining_steps = self.remaining_steps.checked_sub(1)?;
            let instruction = &program[index];
            index += 1;
            let is_success = match *instruction {
                Instruction::Repeat { ref class, min, max, is_possessive } => {
                    let mut count = 0;
                    let mut min_offset = offset;
                    while count < max
                        && let Some(next) = class.match_character(text, offset)
                    {
                        offset = next;
                        count += 1;
                        min_offset = if count == min { offset } else { min_offset };
                    }
                    self.remaining_steps = self.remaining_steps.saturating_sub(count.into());
                    if count > min && !is_possessive {
                        self.push_frame(index, min_offset, offset - 1);
                    }
                    count >= min
                }
                Instruction::Branch { alternative, ref first_characters } => {
                    match is_excluded(first_characters, text, offset) {
                        true => index = alternative,
                        false => self.push_frame(alternative, offset, offset),
                    }
                    true
                }
                Instruction::Jump(target) => {
                    index = target;
                    true
                }
                Instruction::Lookahead { next, is_negated } => {
                    self.run(std::mem::replace(&mut index, next), offset).is_some() != is_negated
                }
                Instruction::Anchor(Anchor::TextStart) => offset == 0,
                Instruction::Anchor(Anchor::TextEnd) => offset == text.len(),
                Instruction::Anchor(Anchor::LineStart) => offset == 0 || text[..offset].ends_with('\n'),
                Instruction::Anchor(Anchor::LineEnd) => offset == text.len() || text[offset..].starts_with('\n'),
                Instruction::Accept => {
                    self.stack.truncate(base_depth);
                    return Some(offset);
                }
            };
            if !is_success {
                let frame = self.stack[base_depth..].last_mut()?;
                index = frame.instruction_index;
                offset = text.floor_char_boundary(frame.offset);
                if offset > frame.min_offset {
                    frame.offset = offset - 1;
                } else {
                    self.stack.pop();
                }
            }
        }
    }

    #[inline(always)]
    fn push_frame(&mut self, instruction_index: usize, min_offset: usize, offset: usize) {
        if self.stack.len() == MAX_BACKTRACK_DEPTH {
            self.remaining_steps = 0;
        } else {
            self.stack.push(Frame { instruction_index, min_offset, offset });
        }
    }
}
