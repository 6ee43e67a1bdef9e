//! Creates the attributes and constant tensors that conversions add.

use crate::onnx::document::get_dtype_code;
use crate::onnx::proto::attribute_proto::AttributeType;
use crate::onnx::proto::{AttributeProto, TensorProto};
use crate::tensor::DType;

/// The value of an attribute that a conversion writes or compares.
#[derive(Clone, Copy)]
pub(super) enum Literal<'a> {
    Int(i64),
    Float(f32),
    String(&'a str),
    Ints(&'a [i64]),
    Floats(&'a [f32]),
    Tensor(&'a TensorProto),
}

impl Literal<'_> {
    /// The attribute called `name` that has this value.
    pub fn to_attribute(self, name: &str) -> AttributeProto {
        let create = |kind: AttributeType| AttributeProto {
            name: Some(name.into()),
            r#type: Some(kind.into()),
            ..AttributeProto::default()
        };
        match self {
            Literal::Int(value) => AttributeProto { i: Some(value), ..create(AttributeType::Int) },
            Literal::Float(value) => AttributeProto { f: Some(value), ..create(AttributeType::Float) },
            Literal::String(value) => AttributeProto { s: Some(value.into()), ..create(AttributeType::String) },
            Literal::Ints(values) => AttributeProto { ints: values.into(), ..create(AttributeType::Ints) },
            Literal::Floats(values) => AttributeProto { floats: values.into(), ..create(AttributeType::Floats) },
            Literal::Tensor(tensor) => AttributeProto { t: Some(tensor.clone()), ..create(AttributeType::Tensor) },
        }
    }

    /// Whether `attribute` has this value.
    pub fn matches(self, attribute: &AttributeProto) -> bool {
        match self {
            Literal::Int(value) => attribute.i() == value,
            Literal::Float(value) => attribute.f() == value,
            Literal::String(value) => attribute.s() == value.as_bytes(),
            Literal::Ints(values) => attribute.ints == values,
            Literal::Floats(values) => attribute.floats == values,
            Literal::Tensor(tensor) => attribute.t.as_ref() == Some(tensor),
        }
    }
}

/// Creates a vector of `elements`, whose Rust type is that of `dtype`.
pub(super) fn create_vector<T: bytemuck::Pod>(dtype: DType, elements: &[T]) -> TensorProto {
    TensorProto {
        data_type: Some(get_dtype_code(dtype)),
        dims: vec![elements.len() as i64],
        raw_data: Some(bytemuck::cast_slice(elements).to_vec()),
        ..TensorProto::default()
    }
}

/// Creates a scalar of `value`, whose Rust type is that of `dtype`.
pub(super) fn create_scalar<T: bytemuck::Pod>(dtype: DType, value: T) -> TensorProto {
    TensorProto { dims: Vec::new(), ..create_vector(dtype, &[value]) }
}

/// Returns the tensor that `attribute` of a `Constant` node describes, unless it is sparse, a string or a reference.
pub(super) fn get_constant_value(attribute: &AttributeProto) -> Option<TensorProto> {
    match attribute.name() {
        _ if !attribute.ref_attr_name().is_empty() => None,
        "value" => attribute.t.clone(),
        "value_int" => Some(create_scalar(DType::I64, attribute.i())),
        "value_float" => Some(create_scalar(DType::F32, attribute.f())),
        "value_ints" => Some(create_vector(DType::I64, &attribute.ints)),
        "value_floats" => Some(create_vector(DType::F32, &attribute.floats)),
        _ => None,
    }
}
