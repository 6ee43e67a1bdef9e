//! User-defined operators. The graph has only their shapes: each result is an additional graph input, which the host
//! computes between two stages.

use std::collections::HashMap;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use crate::graph::{Builder, FakeTensor, NodeId, Shape, SymInt, Value};
use crate::onnx::document::canonical_domain;
use crate::onnx::document::{Dim, ValueInfo};
use crate::onnx::listing::AttributeValue;
use crate::onnx::names::get_node_name;
use crate::onnx::proto::{AttributeProto, NodeProto};
use crate::tensor::DType;
use crate::{Result, bail, ensure, error};

/// A node whose operator is user-defined.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
pub struct CustomNode {
    /// The operator, as `domain.Name`, or `Name` in the standard domain.
    pub operator: String,
    /// The node's name.
    pub name: String,
    /// The node's attributes.
    pub attributes: Vec<(String, AttributeValue)>,
    /// The inputs' types; `None` for one that is omitted.
    pub inputs: Vec<Option<ValueInfo>>,
}

/// A [`CustomNode`] in a graph.
#[derive(Clone, Debug)]
pub struct CustomCall {
    /// The node to run.
    pub node: CustomNode,
    /// The graph nodes that produce its inputs; `None` for an omitted input.
    pub arguments: Vec<Option<NodeId>>,
    /// The graph inputs that receive its outputs. There is at least one.
    pub results: Vec<NodeId>,
}

/// A binary operator on sizes.
#[derive(Clone, Copy, Debug, Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs, reason = "the variant names are self-explanatory")]
pub enum SizeOperator {
    Add,
    Sub,
    Mul,
    FloorDiv,
    Min,
    Max,
}

/// A dimension in the result of a shape rule.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub enum SizeExpression {
    /// A fixed size.
    Constant(i64),
    /// The input dimension with this name.
    Named(String),
    /// A data-dependent size that the kernel determines. Equal IDs denote the same size.
    Extent(u32),
    /// An operator applied to two sizes.
    Apply(SizeOperator, Box<SizeExpression>, Box<SizeExpression>),
}

/// The type of an output, as returned by a shape rule.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
pub struct ResultType {
    /// The element type.
    pub dtype: DType,
    /// The dimensions.
    pub shape: Vec<SizeExpression>,
}

type ShapeRule = dyn Fn(&CustomNode) -> Result<Vec<ResultType>>;

/// Operators that the host runs. They override built-in operators and model functions of the same names.
#[derive(Clone, Default)]
pub struct CustomOperators(Option<(Vec<String>, Rc<ShapeRule>)>);

impl std::fmt::Debug for CustomOperators {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.as_ref().map(|(names, _)| names).fmt(f)
    }
}

/// Returns `domain.Name`, or `Name` in the standard domain.
pub(super) fn get_qualified_name(node: &NodeProto) -> String {
    match canonical_domain(node.domain()) {
        "" => node.op_type().into(),
        domain => format!("{domain}.{}", node.op_type()),
    }
}

/// The sizes that a shape rule may refer to.
#[derive(Default)]
struct SizeScope {
    named: HashMap<String, SymInt>,
    extents: HashMap<u32, SymInt>,
}

impl SizeScope {
    /// Describes an input of type `ty`, making the names of different symbolic sizes unique.
    fn describe(&mut self, name: &str, ty: &FakeTensor) -> ValueInfo {
        let mut info = ValueInfo::from_type(name, ty);
        for (dim, size) in info.shape.iter_mut().flatten().zip(ty.shape.iter()) {
            while let Dim::Name(dim_name) = dim
                && self.named.entry(dim_name.clone()).or_insert_with(|| size.clone()) != size
            {
                dim_name.push('\'');
            }
        }
        info
    }

    fn resolve(&self, expression: &SizeExpression) -> Result<SymInt> {
        Ok(match expression {
            SizeExpression::Constant(size) => (*size).into(),
            SizeExpression::Named(name) => match self.named.get(name) {
                Some(size) => size.clone(),
                None => bail!(
                    InvalidArgument,
                    "the shape rule uses the size {name:?}, which is not a dimension of any input"
                ),
            },
            SizeExpression::Extent(id) => self.extents.get(id).cloned().ok_or_else(|| {
                error!(
                    InvalidArgument,
                    "a bounded size must be a dimension of an output before another dimension is computed from it"
                )
            })?,
            SizeExpression::Apply(operator, lhs, rhs) => {
                let lhs = self.resolve(lhs)?;
                let rhs = self.resolve(rhs)?;
                match operator {
                    SizeOperator::Add => lhs + rhs,
                    SizeOperator::Sub => lhs - rhs,
                    SizeOperator::Mul => lhs * rhs,
                    SizeOperator::FloorDiv => lhs.div_floor(rhs),
                    SizeOperator::Min => lhs.minimum(rhs),
                    SizeOperator::Max => lhs.maximum(rhs),
                }
            }
        })
    }
}

impl CustomOperators {
    /// Registers the operators with these [`names`](CustomNode::operator). `rule` computes their output types.
    pub fn new(names: Vec<String>, rule: impl Fn(&CustomNode) -> Result<Vec<ResultType>> + 'static) -> Self {
        CustomOperators(Some((names, Rc::new(rule))))
    }

    pub(super) fn contains(&self, node: &NodeProto) -> bool {
        self.0.as_ref().is_some_and(|(names, _)| names.contains(&get_qualified_name(node)))
    }

    /// Adds a graph input for each output of `node`, for which [`Self::contains`] must be true.
    pub(super) fn lower<'g>(
        &self,
        builder: &'g Builder,
        node: &NodeProto,
        inputs: &[Option<Value<'g>>],
        attributes: &[(&str, &AttributeProto)],
    ) -> Result<(CustomCall, Vec<Value<'g>>)> {
        let Some((_, rule)) = &self.0 else { bail!(Internal, "there are no custom operators") };
        // This error makes the builder unroll the loop.
        ensure!(!builder.is_in_loop(), UnsupportedOperator, "a custom operator cannot run inside a loop body");
        let mut sizes = SizeScope::default();
        let describe =
            |(name, input): (&String, &Option<Value<'_>>)| input.map(|value| sizes.describe(name, &value.ty()));
        let custom_node = CustomNode {
            operator: get_qualified_name(node),
            name: get_node_name(node).into(),
            attributes: attributes
                .iter()
                .map(|&(name, value)| (name.into(), AttributeValue::from_proto(value)))
                .collect(),
            inputs: node.input.iter().zip(inputs).map(describe).collect(),
        };
        let types = rule(&custom_node)?;
        let output_count = node.output.iter().rposition(|name| !name.is_empty()).unwrap_or(0) + 1;
        ensure!(
            types.len() >= output_count,
            InvalidArgument,
            "the shape rule must return {output_count} outputs, got {}",
            types.len()
        );
        let mut results = Vec::new();
        for (index, ResultType { dtype, shape }) in types.iter().enumerate() {
            let name = node.output.get(index).filter(|name| !name.is_empty()).unwrap_or(&custom_node.name);
            for (axis, size) in shape.iter().enumerate() {
                if let SizeExpression::Extent(id) = size {
                    sizes.extents.entry(*id).or_insert_with(|| builder.add_input_dim(&format!("{name}[{axis}]"), axis));
                }
            }
            let shape = shape.iter().map(|size| sizes.resolve(size)).collect::<Result<Shape>>()?;
            results.push(builder.add_input(name, FakeTensor::new(*dtype, shape))?);
        }
        let arguments = inputs.iter().map(|input| input.map(|value| value.node_id())).collect();
        Ok((
            CustomCall { node: custom_node, arguments, results: results.iter().map(Value::node_id).collect() },
            results,
        ))
    }
}
