//! The values that tensor names are bound to during an import.

use std::collections::HashMap;
use std::rc::Rc;

use crate::graph::Value;
use crate::onnx::proto::{AttributeProto, OperatorSetIdProto, SparseTensorProto, TensorProto};
use crate::{Result, bail};

/// An ONNX value. Sequences and optionals exist only while importing: their lengths are part of the graph's structure.
#[derive(Clone)]
pub(super) enum Item<'g> {
    Tensor(Value<'g>),
    /// A tensor of indices into the model's string table.
    Strings(Value<'g>),
    /// The matrix of the values in a sequence of maps.
    Maps(Value<'g>),
    Sequence(Rc<[Value<'g>]>),
    /// A non-empty optional is represented by its content.
    EmptyOptional,
}

impl<'g> Item<'g> {
    pub fn tensor(&self) -> Result<Value<'g>> {
        match self {
            Item::Tensor(value) => Ok(*value),
            Item::Strings(_) => bail!(UnsupportedOperator, "expected a numeric tensor, got a string tensor"),
            _ => bail!(UnsupportedOperator, "expected a tensor, got a sequence or an empty optional"),
        }
    }

    /// Returns the tensor that represents this value at run time.
    pub fn get_encoded(&self) -> Result<Value<'g>> {
        if let Item::Strings(value) | Item::Maps(value) = self { Ok(*value) } else { self.tensor() }
    }

    pub fn sequence(&self) -> Result<&[Value<'g>]> {
        match self {
            Item::Sequence(values) => Ok(values),
            _ => bail!(InvalidArgument, "expected a sequence, got a tensor or an empty optional"),
        }
    }
}

/// The binding of a name. An initializer is added to the graph when it is first read.
#[derive(Clone)]
pub(super) enum Binding<'d, 'g> {
    Item(Item<'g>),
    Initializer(&'d TensorProto),
    Sparse(&'d SparseTensorProto),
    /// A function input that the caller omitted.
    Omitted,
}

/// The main graph or one function call. Names are not visible across frames.
pub(super) struct Frame<'d, 'g> {
    /// One scope for each enclosing graph, innermost last.
    pub scopes: Vec<HashMap<&'d str, Binding<'d, 'g>>>,
    pub opsets: &'d [OperatorSetIdProto],
    /// The attributes that a function was called with.
    pub attributes: HashMap<&'d str, &'d AttributeProto>,
}
