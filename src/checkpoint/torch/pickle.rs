//! An unpickler that builds only data. It executes nothing: `globals` emulates a few callables,
//! and the call of any other becomes an inert record.

use std::collections::HashMap;

use super::globals::{call_global, consume_copy_budget, find_global, load_storage};
use super::numpy::{NumpyArray, decode_array};
use super::object::{Object, ObjectId, create_pickle_error};
use crate::checkpoint::input::decode_uint;
use crate::{Result, bail, error};

#[derive(Default)]
struct Unpickler<'a> {
    remaining: &'a [u8],
    objects: Vec<Object>,
    stack: Vec<ObjectId>,
    marks: Vec<usize>,
    memo: HashMap<u64, ObjectId, foldhash::fast::RandomState>,
    /// The number of items that calls may still copy from their arguments. A pickle could otherwise repeat a large copy.
    copy_budget: usize,
}

/// Returns all the objects of `pickle`, including those that the root does not reference, and the id of the root.
pub fn load_pickle(pickle: &[u8]) -> Result<(Vec<Object>, ObjectId)> {
    let mut unpickler =
        Unpickler { remaining: pickle, copy_budget: pickle.len().saturating_mul(4), ..Unpickler::default() };
    loop {
        match unpickler.read_bytes(1)?[0] {
            b'.' => return unpickler.pop().map(|root| (unpickler.objects, root)),
            opcode => unpickler.execute_opcode(opcode)?,
        }
    }
}

impl<'a> Unpickler<'a> {
    fn read_bytes(&mut self, length: u64) -> Result<&'a [u8]> {
        let bytes = usize::try_from(length).ok().and_then(|length| self.remaining.split_off(..length));
        bytes.ok_or_else(|| create_pickle_error("the STOP opcode is missing"))
    }

    fn read_uint(&mut self, width: u64) -> Result<u64> {
        self.read_bytes(width).map(decode_uint)
    }

    /// Reads bytes that are preceded by their length, which is `width` bytes wide.
    fn read_counted_bytes(&mut self, width: u64) -> Result<&'a [u8]> {
        let length = self.read_uint(width)?;
        self.read_bytes(length)
    }

    fn read_text(&mut self, width: u64) -> Result<Object> {
        Ok(Object::Text(String::from_utf8_lossy(self.read_counted_bytes(width)?).into()))
    }

    fn read_line(&mut self) -> Result<std::borrow::Cow<'a, str>> {
        let length = self.remaining.iter().position(|&byte| byte == b'\n').unwrap_or(self.remaining.len());
        Ok(String::from_utf8_lossy(&self.read_bytes(length as u64 + 1)?[..length]))
    }

    fn peek_top(&self) -> Result<ObjectId> {
        self.stack.last().copied().ok_or_else(|| create_pickle_error("the stack is empty"))
    }

    fn pop(&mut self) -> Result<ObjectId> {
        self.peek_top().inspect(|_| self.stack.truncate(self.stack.len() - 1))
    }

    fn pop_many(&mut self, count: usize) -> Result<Vec<ObjectId>> {
        let start = self.stack.len().checked_sub(count).ok_or_else(|| create_pickle_error("the stack is empty"))?;
        Ok(self.stack.split_off(start))
    }

    fn pop_to_mark(&mut self) -> Result<Vec<ObjectId>> {
        let count = self.marks.pop().and_then(|mark| self.stack.len().checked_sub(mark));
        self.pop_many(count.ok_or_else(|| create_pickle_error("a MARK opcode is missing"))?)
    }

    fn execute_opcode(&mut self, opcode: u8) -> Result<()> {
        let object = match opcode {
            b'N' => Object::None,
            0x88 | 0x89 => Object::Bool(opcode == 0x88),
            b'K' => Object::Int(self.read_uint(1)? as i64),
            b'M' => Object::Int(self.read_uint(2)? as i64),
            b'J' => Object::Int((self.read_uint(4)? as i32).into()),
            0x8A => decode_long(self.read_counted_bytes(1)?),
            0x8B => decode_long(self.read_counted_bytes(4)?),
            b'G' => Object::Float(f64::from_bits(self.read_uint(8)?.swap_bytes())),
            b'U' | 0x8C => self.read_text(1)?,
            b'T' | b'X' => self.read_text(4)?,
            b'C' => Object::Bytes(self.read_counted_bytes(1)?.into()),
            b'B' => Object::Bytes(self.read_counted_bytes(4)?.into()),
            0x8E | 0x96 => Object::Bytes(self.read_counted_bytes(8)?.into()),
            b')' | b']' | 0x8F => Object::List(Vec::new()),
            b't' | 0x91 => Object::List(self.pop_to_mark()?),
            0x85..=0x87 => Object::List(self.pop_many(usize::from(opcode - 0x84))?),
            b'}' => Object::Dict(Vec::new()),
            b'c' => find_global(&self.read_line()?, &self.read_line()?)?,
            0x93 => {
                let name = self.pop()?;
                let module = self.pop()?;
                let (Object::Text(module), Object::Text(name)) = (&self.objects[module], &self.objects[name]) else {
                    return Err(create_pickle_error("a global's name is not a string"));
                };
                find_global(module, name)?
            }
            b'Q' => self.pop().and_then(|id| load_storage(&self.objects, id))?,
            b'R' | 0x81 | 0x92 => {
                if opcode == 0x92 {
                    // NEWOBJ_EX has keyword arguments. An object's attributes are also in its state.
                    self.pop()?;
                }
                let arguments = self.pop()?;
                let callable = self.pop()?;
                call_global(&self.objects, callable, arguments, &mut self.copy_budget)?
            }
            _ => return self.execute_stack_opcode(opcode),
        };
        let id = self.add_object(object)?;
        self.stack.push(id);
        self.expand_numpy_array(id)
    }

    fn add_object(&mut self, object: Object) -> Result<ObjectId> {
        self.objects
            .try_reserve(1)
            .map_err(|_| error!(OutOfMemory, "cannot allocate memory for the objects of the pickle"))?;
        self.objects.push(object);
        Ok(self.objects.len() - 1)
    }

    /// Replaces the object `id` with a number or with nested lists, if it is a complete NumPy scalar or array.
    fn expand_numpy_array(&mut self, id: ObjectId) -> Result<()> {
        let Object::Record(record) = &self.objects[id] else { return Ok(()) };
        let Some(NumpyArray { shape, mut elements }) = decode_array(&self.objects, record) else { return Ok(()) };
        consume_copy_budget(&mut self.copy_budget, elements.len())?;
        for size in shape.into_iter().rev() {
            let ids = elements.into_iter().map(|element| self.add_object(element)).collect::<Result<Vec<_>>>()?;
            elements = ids.chunks(size).map(|row| Object::List(row.to_vec())).collect();
        }
        self.objects[id] = elements.swap_remove(0);
        Ok(())
    }

    /// Executes an opcode that creates no object.
    fn execute_stack_opcode(&mut self, opcode: u8) -> Result<()> {
        match opcode {
            0x80 => drop(self.read_bytes(1)?),
            0x95 => drop(self.read_bytes(8)?),
            b'(' => self.marks.push(self.stack.len()),
            b'0' => drop(self.pop()?),
            b'1' => drop(self.pop_to_mark()?),
            b'b' => {
                let state = self.pop()?;
                let target = self.peek_top()?;
                // Other states are a state dict's `_metadata` or a tensor's attributes, neither of which is needed.
                if let Object::Record(record) = &mut self.objects[target] {
                    record.state = Some(state);
                    self.expand_numpy_array(target)?;
                }
            }
            b'q' | b'r' | 0x94 => {
                let memo_key = match opcode {
                    b'q' => self.read_uint(1)?,
                    b'r' => self.read_uint(4)?,
                    _ => self.memo.len() as u64,
                };
                self.memo.insert(memo_key, self.peek_top()?);
            }
            b'h' | b'j' => {
                let memo_key = self.read_uint(if opcode == b'h' { 1 } else { 4 })?;
                self.stack
                    .push(*self.memo.get(&memo_key).ok_or_else(|| create_pickle_error("a memo key is undefined"))?);
            }
            b'a' | b'e' | 0x90 | b's' | b'u' => {
                let new_items = match opcode {
                    b'a' => self.pop_many(1)?,
                    b's' => self.pop_many(2)?,
                    _ => self.pop_to_mark()?,
                };
                let container = self.peek_top()?;
                let has_pairs = new_items.len().is_multiple_of(2);
                match (&mut self.objects[container], opcode) {
                    (Object::List(items), b'a' | b'e' | 0x90) => items.extend(new_items),
                    (Object::Dict(entries), b's' | b'u') if has_pairs => entries.extend(new_items),
                    (Object::Record(record), b'a' | b'e' | 0x90) => record.items.extend(new_items),
                    (Object::Record(record), _) if has_pairs => record.entries.extend(new_items),
                    _ => return Err(create_pickle_error("items are added to an object that is not a container")),
                }
            }
            b'F'
            | b'I'
            | b'L'
            | b'P'
            | b'S'
            | b'V'
            | b'd'
            | b'g'
            | b'i'
            | b'l'
            | b'o'
            | b'p'
            | b'2'
            | 0x82..=0x84
            | 0x8D
            | 0x97
            | 0x98 => {
                bail!(Unsupported, "the pickle uses opcode {opcode:#04x}, which is not supported. Save a state_dict()")
            }
            _ => return Err(create_pickle_error(&format!("{opcode:#04x} is not an opcode"))),
        }
        Ok(())
    }
}

/// Decodes a little-endian two's complement integer. One that exceeds `i128` remains bytes.
fn decode_long(bytes: &[u8]) -> Object {
    if bytes.len() > 16 {
        return Object::Bytes(bytes.into());
    }
    let sign = if bytes.last().is_some_and(|byte| *byte >= 0x80) { -1 } else { 0 };
    let number = bytes.iter().rfold(sign, |number: i128, &byte| number << 8 | i128::from(byte));
    Object::from_integer(number)
}
