//! The definition of one operator, and the constructors that the operator tables use.

use super::context::OpContext;
use crate::Result;
use crate::graph::Value;

/// The domain of the standard ONNX operators.
pub const ONNX_DOMAIN: &str = "";
/// The domain of ONNX Runtime's contrib operators.
pub const MICROSOFT_DOMAIN: &str = "com.microsoft";
/// The domain of the classical machine learning operators.
pub const ML_DOMAIN: &str = "ai.onnx.ml";
/// The newest version of [`ONNX_DOMAIN`] whose semantics are implemented.
pub const MAX_OPSET: i64 = 29;

type LowerSingleOutput = for<'g> fn(&OpContext<'g>) -> Result<Value<'g>>;
type LowerMultiOutput = for<'g> fn(&OpContext<'g>) -> Result<Vec<Value<'g>>>;

/// An operator's name and lowering function.
#[derive(Clone, Copy)]
pub struct Operator {
    /// The domain, such as `com.microsoft`.
    pub domain: &'static str,
    /// The name within the domain.
    pub name: &'static str,
    /// The parts of its specification that are not implemented. Empty if it is complete.
    pub limits: &'static str,
    lowering: Lowering,
}

#[derive(Clone, Copy)]
enum Lowering {
    SingleOutput(LowerSingleOutput),
    MultiOutput(LowerMultiOutput),
}

/// Defines an operator of [`ONNX_DOMAIN`] with one output.
pub(super) const fn define_op(name: &'static str, lower: LowerSingleOutput) -> Operator {
    Operator { domain: ONNX_DOMAIN, name, limits: "", lowering: Lowering::SingleOutput(lower) }
}

/// Defines an operator of [`ONNX_DOMAIN`] with several outputs. `lower` may return outputs that the node omits: the
/// planner drops them.
pub(super) const fn define_multi_output_op(name: &'static str, lower: LowerMultiOutput) -> Operator {
    Operator { domain: ONNX_DOMAIN, name, limits: "", lowering: Lowering::MultiOutput(lower) }
}

impl Operator {
    pub(super) const fn in_microsoft_domain(self) -> Operator {
        Operator { domain: MICROSOFT_DOMAIN, ..self }
    }

    pub(super) const fn in_ml_domain(self) -> Operator {
        Operator { domain: ML_DOMAIN, ..self }
    }

    pub(super) const fn with_limits(self, limits: &'static str) -> Operator {
        Operator { limits, ..self }
    }

    /// Adds the node that `op` describes to the graph, and returns its outputs. An attribute that the lowering function
    /// did not read is an error.
    pub fn lower<'g>(&self, op: &OpContext<'g>) -> Result<Vec<Value<'g>>> {
        let outputs = match self.lowering {
            Lowering::SingleOutput(lower) => vec![lower(op)?],
            Lowering::MultiOutput(lower) => lower(op)?,
        };
        op.check_attributes_read()?;
        Ok(outputs)
    }
}
