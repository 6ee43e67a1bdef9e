//! The inputs and attributes of the node that is being lowered.

use std::cell::Cell;

use crate::graph::{Builder, SymInt, Value};
use crate::tensor::DType;
use crate::{Result, bail, ensure, error};

/// The value of a node's attribute.
#[derive(Clone)]
#[allow(missing_docs, reason = "the variants are named after ONNX's attribute types")]
pub enum Attribute<'g> {
    Int(i64),
    Float(f32),
    String(String),
    Ints(Vec<i64>),
    Floats(Vec<f32>),
    Strings(Vec<String>),
    Tensor(Value<'g>),
    /// A type that no operator in this module reads, such as a graph.
    Other,
}

/// The argument of a lowering function. It records which attributes are read, so that none is silently ignored.
pub struct OpContext<'g> {
    /// The graph to add to.
    pub graph: &'g Builder,
    /// The version at which the model imports the operator's domain.
    pub opset: i64,
    inputs: Vec<Option<Value<'g>>>,
    is_output_used: Vec<bool>,
    attributes: Vec<(String, Attribute<'g>, Cell<bool>)>,
}

/// Converts a `TensorProto.DataType` code, as attributes such as `to` hold it.
pub fn dtype_from_code(code: i64) -> Result<DType> {
    use DType::*;
    const BEFORE_STRING: [DType; 7] = [F32, U8, I8, U16, I16, I32, I64];
    const AFTER_STRING: [DType; 20] = [
        Bool, F16, F64, U32, U64, C64, C128, BF16, F8E4M3Fn, F8E4M3FnUz, F8E5M2, F8E5M2FnUz, U4, I4, F4E2M1Fn,
        F8E8M0Fnu, U2, I2, F6E2M3Fn, F6E3M2Fn,
    ];
    match code {
        1..=7 => Ok(BEFORE_STRING[code as usize - 1]),
        8 => bail!(Unsupported, "string tensors are not supported"),
        9..=28 => Ok(AFTER_STRING[code as usize - 9]),
        29.. => bail!(Unsupported, "element type {code} is not supported: expected a code from 1 to 28"),
        _ => bail!(InvalidArgument, "{code} is not an element type: expected a code from 1 to 28"),
    }
}

macro_rules! define_attribute_getters {
    ($($getter:ident $variant:ident $type:ty, $description:literal;)+) => {
        impl Attribute<'_> {
            fn describe_type(&self) -> &'static str {
                match self {
                    $(Attribute::$variant(_) => $description,)+
                    Attribute::Other => "another type",
                }
            }
        }

        impl<'g> OpContext<'g> {$(
            #[doc = concat!("Returns the attribute `name`, which must be ", $description, " if it is present.")]
            pub fn $getter(&self, name: &str) -> Result<Option<$type>> {
                match self.read_attribute(name) {
                    None => Ok(None),
                    Some(Attribute::$variant(value)) => Ok(Some(value.clone())),
                    Some(actual) => bail!(
                        InvalidArgument,
                        "attribute {name:?} must be {}, got {}",
                        $description,
                        actual.describe_type()
                    ),
                }
            }
        )+}
    };
}

define_attribute_getters! {
    get_int Int i64, "an integer";
    get_float Float f32, "a float";
    get_string String String, "a string";
    get_ints Ints Vec<i64>, "a list of integers";
    get_floats Floats Vec<f32>, "a list of floats";
    get_strings Strings Vec<String>, "a list of strings";
    get_tensor Tensor Value<'g>, "a tensor";
}

impl<'g> OpContext<'g> {
    /// `inputs` has `None` for an omitted input, and `is_output_used` has `false` for an omitted output.
    pub fn new(
        graph: &'g Builder,
        opset: i64,
        inputs: Vec<Option<Value<'g>>>,
        is_output_used: Vec<bool>,
        attributes: Vec<(String, Attribute<'g>)>,
    ) -> Self {
        let attributes = attributes.into_iter().map(|(name, value)| (name, value, Cell::new(false))).collect();
        OpContext { graph, opset, inputs, is_output_used, attributes }
    }

    /// The required input at `index`.
    pub fn input(&self, index: usize) -> Result<Value<'g>> {
        self.optional_input(index).ok_or_else(|| error!(InvalidArgument, "required input {index} is missing"))
    }

    /// The input at `index`, unless the node omits it.
    pub fn optional_input(&self, index: usize) -> Option<Value<'g>> {
        self.inputs.get(index).copied().flatten()
    }

    /// Whether the node provides the input at `index`.
    pub fn has_input(&self, index: usize) -> bool {
        self.optional_input(index).is_some()
    }

    /// All inputs of a variadic operator, which requires at least one.
    pub fn variadic_inputs(&self) -> Result<Vec<Value<'g>>> {
        (0..self.inputs.len().max(1)).map(|index| self.input(index)).collect()
    }

    /// The number of outputs that the node lists, including omitted ones.
    pub fn output_count(&self) -> usize {
        self.is_output_used.len()
    }

    /// Whether the node names the output at `index`.
    pub fn has_output(&self, index: usize) -> bool {
        self.is_output_used.get(index) == Some(&true)
    }

    /// Returns the integer attribute `name`, or `default` if it is absent.
    pub fn get_int_or(&self, name: &str, default: i64) -> Result<i64> {
        Ok(self.get_int(name)?.unwrap_or(default))
    }

    /// Returns the required integer attribute `name`, which must be from 1 to [`SymInt::MAX_DIM`].
    pub fn get_positive_int(&self, name: &str) -> Result<i64> {
        let value = self.get_required(name, Self::get_int)?;
        let max = SymInt::MAX_DIM;
        ensure!((1..=max).contains(&value), InvalidArgument, "attribute {name:?} must be from 1 to {max}, got {value}");
        Ok(value)
    }

    /// Returns [`Self::get_positive_int`], or `default` if the attribute is absent.
    pub fn get_positive_int_or(&self, name: &str, default: i64) -> Result<i64> {
        self.get_int(name)?.map_or(Ok(default), |_| self.get_positive_int(name))
    }

    /// Fails unless the integer attribute `name` is absent or is `supported`, which is its default.
    pub fn require_int(&self, name: &str, supported: i64) -> Result<()> {
        let actual = self.get_int_or(name, supported)?;
        ensure!(actual == supported, UnsupportedOperator, "attribute {name:?} must be {supported}, got {actual}");
        Ok(())
    }

    /// Returns the float attribute `name`, or `default` if it is absent.
    pub fn get_float_or(&self, name: &str, default: f32) -> Result<f64> {
        Ok(self.get_float(name)?.unwrap_or(default).into())
    }

    /// Returns whether the integer attribute `name` is non-zero, or `default` if it is absent.
    pub fn get_bool_or(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.get_int(name)?.map_or(default, |value| value != 0))
    }

    /// Returns the string attribute `name`, which must be one of `choices`. The first choice is the default.
    pub fn get_enum(&self, name: &str, choices: &[&'static str]) -> Result<&'static str> {
        let Some(actual) = self.get_string(name)? else { return Ok(choices[0]) };
        let choice = choices.iter().copied().find(|choice| *choice == actual);
        choice
            .ok_or_else(|| error!(UnsupportedOperator, "attribute {name:?} must be one of {choices:?}, got {actual:?}"))
    }

    /// Returns the attribute `name` as a dtype. The code 0 (`UNDEFINED`) is treated as absent.
    pub fn get_dtype(&self, name: &str) -> Result<Option<DType>> {
        self.get_int(name)?.filter(|&code| code != 0).map(dtype_from_code).transpose()
    }

    /// Returns the attribute `name` through `getter`, and fails if it is absent:
    /// `op.get_required("axis", OpContext::get_int)`.
    pub fn get_required<T>(&self, name: &str, getter: impl Fn(&Self, &str) -> Result<Option<T>>) -> Result<T> {
        getter(self, name)?.ok_or_else(|| error!(InvalidArgument, "required attribute {name:?} is missing"))
    }

    /// Returns integers that older opsets pass as the attribute `name`, and newer ones as the input at `index`.
    pub fn get_ints_or_input(&self, name: &str, index: usize) -> Result<Option<Value<'g>>> {
        let attribute = self.get_ints(name)?.map(|values| self.graph.add_vector(DType::I64, &values)).transpose()?;
        Ok(attribute.or(self.optional_input(index)))
    }

    /// Returns the attribute `name` as a vector, if it is a number, a list of numbers or a tensor.
    pub fn get_as_vector(&self, name: &str) -> Result<Option<Value<'g>>> {
        let vector = match self.read_attribute(name) {
            None => return Ok(None),
            Some(Attribute::Int(value)) => self.graph.add_vector(DType::I64, &[*value]),
            Some(Attribute::Ints(values)) => self.graph.add_vector(DType::I64, values),
            Some(Attribute::Float(value)) => self.graph.add_vector(DType::F32, &[*value]),
            Some(Attribute::Floats(values)) => self.graph.add_vector(DType::F32, values),
            Some(Attribute::Tensor(value)) => value.flatten(0..value.rank()),
            Some(actual) => {
                bail!(InvalidArgument, "attribute {name:?} must be numeric, got {}", actual.describe_type())
            }
        };
        vector.map(Some)
    }

    /// Marks the attributes in `names` as read. It is for attributes that cannot change the result.
    pub fn ignore_attributes(&self, names: &[&str]) {
        for name in names {
            self.read_attribute(name);
        }
    }

    /// Fails if an attribute was neither read nor ignored.
    pub fn check_attributes_read(&self) -> Result<()> {
        match self.attributes.iter().find(|(_, _, is_read)| !is_read.get()) {
            Some((name, ..)) => bail!(UnsupportedOperator, "attribute {name:?} is not supported"),
            None => Ok(()),
        }
    }

    fn read_attribute(&self, name: &str) -> Option<&Attribute<'g>> {
        let (_, value, is_read) = self.attributes.iter().find(|(candidate, ..)| candidate == name)?;
        is_read.set(true);
        Some(value)
    }
}
