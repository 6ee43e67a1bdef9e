//! Reads a tensor's elements while the graph is being built, as shape rules require.
//!
//! An integer that only determines a size stays symbolic, even if a run computes it. A value that determines the
//! graph's structure, such as an axis or a branch condition, is computed by a specialization probe, and the graph is
//! built once for each distinct result.

use std::sync::Arc;

use super::state::{Builder, Value};
use crate::graph::fake::FakeTensor;
use crate::graph::guard::SymbolSource;
use crate::graph::ir::{Data, Kernel, Op};
use crate::graph::sym::SymInt;
use crate::tensor::{DType, DTypeKind};
use crate::{Result, bail, ensure, error};

/// The maximum number of elements in a tensor that the builder folds, or tracks as symbolic integers.
pub(super) const MAX_FOLDED_ELEMENTS: u64 = 256;
/// The maximum number of elements that a specialization probe computes. Each element may become a size, an axis or a
/// node, even if the model file is small.
const MAX_PROBE_ELEMENTS: i64 = 100_000;

impl Builder {
    /// Adds an int64 vector whose elements are `sizes`.
    pub fn add_sizes(&self, sizes: &[SymInt]) -> Result<Value<'_>> {
        self.add_integer_tensor(sizes.to_vec(), FakeTensor::new(DType::I64, [SymInt::from(sizes.len() as i64)]))
    }

    /// Returns the concrete value of `size`, and specializes the graph on it if necessary; see
    /// [`Value::specialize_bytes`].
    pub fn specialize_size(&self, size: &SymInt) -> Result<i64> {
        size.as_constant().map_or_else(|| self.add_sizes(std::slice::from_ref(size))?.specialize_int(), Ok)
    }

    /// Adds a tensor of `elements`. The dtype of `ty` must be int64, int32 or bool.
    pub(super) fn add_integer_tensor(&self, elements: Vec<SymInt>, ty: FakeTensor) -> Result<Value<'_>> {
        let element_bytes = ty.dtype.bits() / 8;
        match elements.iter().map(SymInt::as_constant).collect::<Option<Vec<i64>>>() {
            Some(values) => {
                let bytes = values.iter().flat_map(|value| value.to_le_bytes().into_iter().take(element_bytes));
                self.add_constant(ty, Data::Inline(bytes.collect()))
            }
            None => self.add_node(Op::Kernel(Kernel::Sizes), &[], elements, ty),
        }
    }
}

impl<'g> Value<'g> {
    /// Returns the elements of a small int64, int32 or bool tensor, if they are already available as expressions.
    pub(super) fn try_get_symbolic_elements(&self) -> Option<Vec<SymInt>> {
        let ty = self.ty();
        ty.static_numel().filter(|&count| count <= MAX_FOLDED_ELEMENTS)?;
        if let Some(symbols) = self.builder.state.borrow().read_sizes.get(&self.id) {
            return Some(symbols.clone());
        }
        let decode_element = |bytes: &[u8]| match ty.dtype {
            DType::I64 => bytemuck::pod_read_unaligned(bytes),
            DType::I32 => bytemuck::pod_read_unaligned::<i32>(bytes).into(),
            _ => i64::from(bytes[0] != 0),
        };
        self.with_node(|node| match (&node.op, ty.dtype) {
            (Op::Kernel(Kernel::Sizes), _) => Some(node.params.clone()),
            (Op::Constant(Data::Inline(bytes)), DType::I64 | DType::I32 | DType::Bool) => {
                Some(bytes.chunks(ty.dtype.bits() / 8).map(|element| decode_element(element).into()).collect())
            }
            _ => None,
        })
    }

    /// Reads the elements of a small integer tensor. An element that only a run can compute becomes a symbol.
    pub fn read_sizes(&self) -> Result<Vec<SymInt>> {
        self.read_bounded_sizes((i64::MIN, i64::MAX))
    }

    /// Like [`Self::read_sizes`], for a tensor of exactly one element.
    pub fn read_size(&self) -> Result<SymInt> {
        take_single_element(self.read_sizes()?)
    }

    /// Like [`Self::read_size`], for the size of a dimension, which is from 0 to [`SymInt::MAX_DIM`].
    pub fn read_dim_size(&self) -> Result<SymInt> {
        take_single_element(self.cast(DType::I64)?.read_bounded_sizes((0, SymInt::MAX_DIM))?)
    }

    /// Like [`Self::read_sizes`], but a run fails if it computes an element outside the inclusive `bounds`.
    pub fn read_bounded_sizes(&self, bounds: (i64, i64)) -> Result<Vec<SymInt>> {
        let is_integer = matches!(self.dtype().kind(), DTypeKind::Signed | DTypeKind::Unsigned | DTypeKind::Bool);
        ensure!(is_integer, DtypeMismatch, "expected an integer tensor, got {}", self.ty());
        let values = self.cast(DType::I64)?;
        if let Some(sizes) = values.try_get_symbolic_elements() {
            return Ok(sizes);
        }
        let Some(count) = values.ty().static_numel().filter(|&count| count <= MAX_FOLDED_ELEMENTS) else {
            return Ok(values.specialize_ints()?.into_iter().map(SymInt::from).collect());
        };
        let first_id = self.builder.state.borrow().graph.symbols.len();
        let create_symbol = |_| {
            let id = self.builder.add_symbol(SymbolSource::Read(bounds));
            SymInt::internal_symbol(id, &format!("value{id}"), bounds)
        };
        let sizes: Vec<SymInt> = (0..count).map(create_symbol).collect();
        let kernel = Kernel::ReadSizes(first_id..first_id + sizes.len());
        self.builder.add_kernel(kernel, &[values], Vec::new(), DType::I64, [SymInt::from(0)])?;
        self.builder.state.borrow_mut().read_sizes.insert(values.id, sizes.clone());
        Ok(sizes)
    }

    /// Returns the packed elements. If only a run can compute them, this consumes the next entry of the specialization
    /// key. If no entry remains, it returns an error and turns the graph into a specialization probe: the caller runs
    /// the probe, appends its output to the key, and builds the graph again.
    pub fn specialize_bytes(&self) -> Result<Arc<[u8]>> {
        if let Op::Constant(Data::Inline(bytes)) = self.op() {
            return Ok(bytes);
        }
        let count = self.ty().numel();
        let limit = MAX_PROBE_ELEMENTS.into();
        let message = "a computed list of sizes or axes has {} elements, which is over the limit of {}";
        self.builder.require(count.less_or_equal(&limit), message, &[&count, &limit])?;
        let mut state = self.builder.state.borrow_mut();
        if let Some(bytes) = state.specialized_values.get(&self.id) {
            return Ok(bytes.clone());
        }
        let is_loop_variant =
            state.loop_scopes.first().is_some_and(|&scope| state.find_loop_variant_nodes(scope).contains(&self.id));
        ensure!(!is_loop_variant, Unsupported, "the structure of the loop body changes between iterations");
        let Some(bytes) = state.specialization_key.pop_front() else {
            state.probe_output = Some(self.id);
            bail!(Unavailable, "the graph's structure depends on a value that is computed at run time");
        };
        state.specialized_values.insert(self.id, bytes.clone());
        Ok(bytes)
    }

    /// Returns the elements as concrete integers; see [`Self::specialize_bytes`].
    pub fn specialize_ints(&self) -> Result<Vec<i64>> {
        Ok(self.cast(DType::I64)?.specialize_bytes()?.chunks_exact(8).map(bytemuck::pod_read_unaligned).collect())
    }

    /// Returns the only element as a concrete integer; see [`Self::specialize_bytes`].
    pub fn specialize_int(&self) -> Result<i64> {
        take_single_element(self.specialize_ints()?)
    }

    /// Returns the elements as concrete floats; see [`Self::specialize_bytes`].
    pub fn specialize_floats(&self) -> Result<Vec<f64>> {
        Ok(self.cast(DType::F64)?.specialize_bytes()?.chunks_exact(8).map(bytemuck::pod_read_unaligned).collect())
    }

    /// Returns the only element as a concrete float; see [`Self::specialize_bytes`].
    pub fn specialize_float(&self) -> Result<f64> {
        take_single_element(self.specialize_floats()?)
    }

    /// Returns the value of a one-element inline constant, or `None` for any other node. It never specializes the
    /// graph.
    pub fn as_literal(&self) -> Option<f64> {
        let is_literal = matches!(self.op(), Op::Constant(Data::Inline(_))) && self.has_one_element();
        is_literal.then(|| self.specialize_float().ok())?
    }
}

fn take_single_element<T>(elements: Vec<T>) -> Result<T> {
    let count = elements.len();
    let [element] = elements.try_into().map_err(|_| error!(ShapeMismatch, "expected 1 element, got {count}"))?;
    Ok(element)
}
