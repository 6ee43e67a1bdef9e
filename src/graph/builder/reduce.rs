//! Primitives that operate along axes: reductions, prefix scans, sorting and normalization.

use super::state::Value;
use crate::graph::ir::Kernel;
use crate::graph::kernel_attributes::{Norm, Reduction};
use crate::graph::scalar::Binary;
use crate::tensor::DType;
use crate::{Result, ensure};

impl<'g> Value<'g> {
    /// Reduces `axes` to size 1. A negative axis counts from the end. `ArgMin` and `ArgMax` return the row-major index
    /// within the reduced axes.
    pub fn reduce(self, reduction: Reduction, axes: &[i64]) -> Result<Value<'g>> {
        self.require_arithmetic_dtype()?;
        let mut axes: Vec<usize> = axes.iter().map(|&axis| self.axis(axis)).collect::<Result<_>>()?;
        axes.sort_unstable();
        axes.dedup();
        let (Some(&first_axis), Some(&last_axis)) = (axes.first(), axes.last()) else { return Ok(self) };
        let returns_index = matches!(reduction, Reduction::ArgMin | Reduction::ArgMax);
        if let Some((source, order)) = self.match_permute() {
            let source_axes: Vec<i64> = axes.iter().map(|&axis| order[axis] as i64).collect();
            // Reordering the reduced axes would change the row-major index.
            if !returns_index || source_axes.is_sorted() {
                return source.reduce(reduction, &source_axes)?.permute(&order);
            }
        }
        let rank = self.rank();
        let mut output_shape = self.shape().to_vec();
        axes.iter().for_each(|&axis| output_shape[axis] = 1.into());
        let mut input = self.upcast_to_f32()?;
        let mut kernel_axes = first_axis..last_axis + 1;
        if kernel_axes.len() != axes.len() {
            // The kernel reduces one range of adjacent axes.
            let kept_axes = (0..rank).filter(|axis| !axes.contains(axis));
            input = input.permute(&kept_axes.chain(axes.iter().copied()).collect::<Vec<_>>())?;
            kernel_axes = rank - axes.len()..rank;
        }
        let mut kernel_shape = input.shape().to_vec();
        kernel_shape[kernel_axes.clone()].fill(1.into());
        let dtype = if returns_index { DType::I64 } else { input.dtype() };
        let kernel = Kernel::Reduce(reduction, kernel_axes);
        let result =
            self.builder.add_kernel(kernel, &[input], Vec::new(), dtype, kernel_shape)?.reshape(&output_shape)?;
        if returns_index { Ok(result) } else { result.cast(self.dtype()) }
    }

    /// Computes the sum over `axes`, which remain with size 1.
    pub fn sum(self, axes: &[i64]) -> Result<Value<'g>> {
        self.reduce(Reduction::Sum, axes)
    }

    /// Computes the mean over `axes`, which remain with size 1.
    pub fn mean(self, axes: &[i64]) -> Result<Value<'g>> {
        self.reduce(Reduction::Mean, axes)
    }

    /// Computes the inclusive prefix sum (`Binary::Add`) or prefix product (`Binary::Mul`) along `axis`.
    pub fn prefix_scan(self, op: Binary, axis: i64) -> Result<Value<'g>> {
        self.require_arithmetic_dtype()?;
        let kernel = Kernel::PrefixScan(op, self.axis(axis)?);
        let input = self.upcast_to_f32()?;
        self.builder.add_kernel(kernel, &[input], Vec::new(), input.dtype(), self.shape())?.cast(self.dtype())
    }

    /// Returns the int64 indices of a stable sort along `axis`.
    pub fn argsort(self, axis: i64, descending: bool) -> Result<Value<'g>> {
        self.require_arithmetic_dtype()?;
        let rows = self.upcast_to_f32()?.move_axis(axis, -1)?;
        self.builder
            .add_kernel(Kernel::Sort { descending }, &[rows], Vec::new(), DType::I64, rows.shape())?
            .move_axis(-1, axis)
    }

    /// Applies `norm` along the last axis.
    pub fn normalize(self, norm: Norm) -> Result<Value<'g>> {
        ensure!(self.is_float(), DtypeMismatch, "expected a float tensor to normalize, got {}", self.dtype());
        self.axis(-1)?;
        if self.dtype() == DType::F64 {
            return self.normalize_unfused(norm);
        }
        let kernel = Kernel::Normalize(norm);
        self.builder
            .add_kernel(kernel, &[self.upcast_to_f32()?], Vec::new(), DType::F32, self.shape())?
            .cast(self.dtype())
    }

    /// Computes the softmax along `axis`.
    pub fn softmax(self, axis: i64) -> Result<Value<'g>> {
        self.move_axis(axis, -1)?.normalize(Norm::Softmax)?.move_axis(-1, axis)
    }

    /// Composes `norm` from other primitives, because the fused kernel does not support float64.
    fn normalize_unfused(self, norm: Norm) -> Result<Value<'g>> {
        let divide_by_rms = |x: Value<'g>, epsilon: f32| {
            let mean_square = x.mul(x)?.sum(&[-1])?.div(x.dim(-1)?)?;
            x.div(mean_square.add(f64::from(epsilon))?.sqrt()?)
        };
        match norm {
            Norm::Softmax => {
                let exponentials = self.sub(self.reduce(Reduction::Max, &[-1])?)?.exp()?;
                exponentials.div(exponentials.sum(&[-1])?)
            }
            Norm::Layer(epsilon) => divide_by_rms(self.sub(self.mean(&[-1])?)?, epsilon.get()),
            Norm::Rms(epsilon) => divide_by_rms(self, epsilon.get()),
        }
    }
}
