//! The inert objects that a pickle is decoded into.

use std::rc::Rc;

use crate::checkpoint::negation::Negation;
use crate::tensor::DType;
use crate::{Error, error};

/// An index into the list of all objects. Containers hold indices, so shared and cyclic references cost nothing.
pub type ObjectId = usize;

#[derive(Clone, Debug)]
pub enum Object {
    None,
    Bool(bool),
    Int(i64),
    /// An integer of more than 64 bits, such as the state of a random number generator.
    BigInt(Box<i128>),
    Float(f64),
    Text(Rc<str>),
    Bytes(Rc<[u8]>),
    /// A list, tuple or set.
    List(Vec<ObjectId>),
    /// Alternating keys and values.
    Dict(Vec<ObjectId>),
    Global(Global),
    /// A class or function that is not on the allowlist, as `module.name`.
    Foreign(Rc<str>),
    Record(Box<Record>),
    Storage(Box<Storage>),
    Tensor(Box<TensorView>),
}

impl Object {
    pub fn from_integer(number: i128) -> Self {
        i64::try_from(number).map_or_else(|_| Self::BigInt(Box::new(number)), Self::Int)
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn as_list(&self) -> Option<&[ObjectId]> {
        if let Self::List(items) = self { Some(items) } else { None }
    }
}

/// Stands for the result of a foreign call, which is never made. It holds what the pickle passes to that object.
#[derive(Clone, Debug, Default)]
pub struct Record {
    pub callable: ObjectId,
    /// The tuple of positional arguments.
    pub arguments: ObjectId,
    /// The operand of the last BUILD opcode.
    pub state: Option<ObjectId>,
    /// The items that are appended to the object.
    pub items: Vec<ObjectId>,
    /// The alternating keys and values that are set on the object.
    pub entries: Vec<ObjectId>,
}

impl Record {
    /// Returns `None` if the callable is itself the result of a call.
    pub fn get_class_name<'a>(&self, objects: &'a [Object]) -> Option<&'a str> {
        if let Object::Foreign(name) = &objects[self.callable] { Some(name) } else { None }
    }
}

/// A Python class or function on the allowlist.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Global {
    RebuildTensor,
    /// `_rebuild_tensor_v3`, which takes a dtype and an untyped storage.
    RebuildTypedTensor,
    RebuildParameter,
    RebuildFromType,
    TensorClass,
    StorageClass(DType),
    Dtype(&'static str, DType),
    Dict,
    List,
    Device,
    Latin1Bytes,
    Bytes,
    Complex,
}

/// A member of the archive's `data` directory.
#[derive(Clone, Debug)]
pub struct Storage {
    pub key: Rc<str>,
    pub dtype: DType,
    pub bytes: u64,
}

/// A strided view of a storage. `offset` and `strides` are in elements.
#[derive(Clone, Debug)]
pub struct TensorView {
    pub storage: Storage,
    pub dtype: DType,
    pub offset: u64,
    pub shape: Vec<u64>,
    pub strides: Vec<u64>,
    pub negation: Negation,
}

pub fn create_pickle_error(problem: &str) -> Error {
    error!(CorruptFile, "the pickle is corrupt: {problem}")
}
