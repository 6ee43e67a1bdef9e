//! Compiles a parsed pattern to the instructions of a backtracking matcher.

use super::class::Class;
use super::parser::{Anchor, Node};
use crate::{Result, ensure};

/// Bounds the expansion of counted repetitions.
const MAX_NODE_COUNT: usize = 4096;

pub(super) enum Instruction {
    /// Consumes from `min` to `max` members of `class`, greedily.
    Repeat {
        class: Box<Class>,
        min: u32,
        max: u32,
        is_possessive: bool,
    },
    /// Tries the next instruction, and then `alternative`. The first is skipped if the next character is ASCII and is
    /// not in `first_characters`.
    Branch {
        alternative: usize,
        first_characters: Box<[bool; 128]>,
    },
    Jump(usize),
    /// Runs the following instructions up to their `Accept` without consuming text, and continues at `next`.
    Lookahead {
        next: usize,
        is_negated: bool,
    },
    Anchor(Anchor),
    Accept,
}

/// Adds the ASCII characters that can start a match of `node` to `table`. Returns whether a match can be empty.
fn add_first_characters(node: &Node, table: &mut [bool; 128]) -> bool {
    match node {
        Node::Class(class) => {
            table.iter_mut().zip(class.ascii_table).for_each(|(entry, is_member)| *entry |= is_member);
            false
        }
        Node::Sequence(nodes) => nodes.iter().all(|node| add_first_characters(node, table)),
        Node::Alternation(nodes) => nodes.iter().filter(|node| add_first_characters(node, table)).count() > 0,
        Node::Repeat { node, min, .. } => add_first_characters(node, table) || *min == 0,
        Node::Lookahead { .. } | Node::Anchor(_) => true,
    }
}

/// Returns a superset of the ASCII characters at which `node` can match.
pub(super) fn find_first_characters(node: &Node) -> Box<[bool; 128]> {
    let mut table = [false; 128];
    Box::new(if add_first_characters(node, &mut table) { [true; 128] } else { table })
}

#[derive(Default)]
struct Compiler {
    program: Vec<Instruction>,
    node_count: usize,
}

pub(super) fn compile_program(node: &Node) -> Result<Vec<Instruction>> {
    let mut compiler = Compiler::default();
    compiler.emit_node(node)?;
    compiler.program.push(Instruction::Accept);
    Ok(compiler.program)
}

impl Compiler {
    /// Appends an instruction and returns its index.
    fn push(&mut self, instruction: Instruction) -> usize {
        self.program.push(instruction);
        self.program.len() - 1
    }

    /// Emits a branch followed by `node`, and returns the index of the branch.
    fn emit_branch(&mut self, node: &Node) -> Result<usize> {
        let index = self.push(Instruction::Branch { alternative: 0, first_characters: find_first_characters(node) });
        self.emit_node(node).map(|()| index)
    }

    /// Makes the instruction at `index` continue at the next instruction to be emitted.
    fn patch_target(&mut self, index: usize) {
        let end = self.program.len();
        if let Instruction::Branch { alternative: target, .. }
        | Instruction::Jump(target)
        | Instruction::Lookahead { next: target, .. } = &mut self.program[index]
        {
            *target = end;
        }
    }

    fn emit_node(&mut self, node: &Node) -> Result<()> {
        self.node_count += 1;
        ensure!(
            self.node_count <= MAX_NODE_COUNT,
            LimitExceeded,
            "a regular expression expands to more than {MAX_NODE_COUNT} nodes"
        );
        let mut exits = Vec::new();
        match *node {
            Node::Class(ref class) => {
                self.push(Instruction::Repeat { class: class.clone(), min: 1, max: 1, is_possessive: true });
            }
            Node::Anchor(anchor) => self.program.push(Instruction::Anchor(anchor)),
            Node::Sequence(ref nodes) => nodes.iter().try_for_each(|node| self.emit_node(node))?,
            Node::Alternation(ref nodes) => {
                let Some((last, others)) = nodes.split_last() else { return Ok(()) };
                for node in others {
                    let branch = self.emit_branch(node)?;
                    exits.push(self.push(Instruction::Jump(0)));
                    self.patch_target(branch);
                }
                self.emit_node(last)?;
            }
            Node::Lookahead { ref node, is_negated } => {
                exits.push(self.push(Instruction::Lookahead { next: 0, is_negated }));
                self.emit_node(node)?;
                self.push(Instruction::Accept);
            }
            Node::Repeat { ref node, min, max, is_possessive } => {
                if let Node::Class(class) = &**node {
                    self.push(Instruction::Repeat { class: class.clone(), min, max, is_possessive });
                    return Ok(());
                }
                (0..min).try_for_each(|_| self.emit_node(node))?;
                if max == u32::MAX {
                    let branch = self.emit_branch(node)?;
                    self.push(Instruction::Jump(branch));
                    exits.push(branch);
                } else {
                    exits = (min..max).map(|_| self.emit_branch(node)).collect::<Result<_>>()?;
                }
            }
        }
        exits.into_iter().for_each(|index| self.patch_target(index));
        Ok(())
    }
}
