//! The reference array type of the kernel tests.

use fastrand::Rng;

use crate::Result;
use crate::graph::{Builder, Data, FakeTensor, Shape, Value};
use crate::tensor::DType;

/// A dense array whose values are stored as float64, whatever its dtype.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub values: Vec<f64>,
}

impl Array {
    pub fn from_fn(shape: &[usize], get_value: impl FnMut(&[usize]) -> f64) -> Array {
        let values = list_indices(shape).iter().map(Vec::as_slice).map(get_value).collect();
        Array { dtype: DType::F32, shape: shape.to_vec(), values }
    }

    /// Uniformly distributed floats from -1 to 1.
    pub fn random(random: &mut Rng, shape: &[usize]) -> Array {
        Array::from_fn(shape, |_| f64::from(random.f32() * 2.0 - 1.0))
    }

    pub fn random_integers(random: &mut Rng, shape: &[usize], range: std::ops::Range<i64>, dtype: DType) -> Array {
        Array { dtype, ..Array::from_fn(shape, |_| random.i64(range.clone()) as f64) }
    }

    /// Returns the element at `index`, with NumPy broadcasting.
    pub fn at(&self, index: &[usize]) -> f64 {
        let index = &index[index.len() - self.shape.len()..];
        self.values[self
            .shape
            .iter()
            .zip(index)
            .fold(0, |flat, (&dim, &coordinate)| flat * dim + if dim == 1 { 0 } else { coordinate })]
    }

    pub fn ty(&self) -> FakeTensor {
        FakeTensor::new(self.dtype, self.shape.iter().map(|&dim| (dim as i64).into()).collect::<Shape>())
    }

    pub fn bytes(&self) -> Vec<u8> {
        let element_size = self.dtype.bits() / 8;
        let encode = |&value: &f64| match self.dtype {
            DType::F32 => (value as f32).to_le_bytes().to_vec(),
            DType::F64 => value.to_le_bytes().to_vec(),
            _ => (value as i64).to_le_bytes()[..element_size].to_vec(),
        };
        self.values.iter().flat_map(encode).collect()
    }

    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: &[u8]) -> Array {
        let decode = |bytes: &[u8]| match dtype {
            DType::F32 => bytemuck::pod_read_unaligned::<f32>(bytes).into(),
            DType::F64 => bytemuck::pod_read_unaligned::<f64>(bytes),
            DType::I64 => bytemuck::pod_read_unaligned::<i64>(bytes) as f64,
            DType::I32 => bytemuck::pod_read_unaligned::<i32>(bytes).into(),
            DType::I8 => (bytes[0] as i8).into(),
            _ => bytes[0].into(),
        };
        Array { dtype, shape: shape.to_vec(), values: bytes.chunks(dtype.bits() / 8).map(decode).collect() }
    }

    pub fn constant<'g>(&self, builder: &'g Builder) -> Result<Value<'g>> {
        builder.add_constant(self.ty(), Data::Inline(self.bytes().into()))
    }

    /// Asserts that each error is at most `tolerance` times the largest finite expected magnitude, or times 1 if that
    /// is larger. NaN and infinities must match exactly.
    #[track_caller]
    pub fn assert_near(&self, expected: &Array, tolerance: f64, case: impl std::fmt::Debug) {
        assert_eq!(self.shape, expected.shape, "{case:?}");
        let scale =
            expected.values.iter().filter(|value| value.is_finite()).fold(1.0, |max: f64, value| max.max(value.abs()));
        for (index, (actual, expected)) in self.values.iter().zip(&expected.values).enumerate() {
            let is_near = actual == expected
                || (actual - expected).abs() <= tolerance * scale
                || (actual.is_nan() && expected.is_nan());
            assert!(is_near, "{case:?}: element {index} is {actual}, expected {expected}");
        }
    }
}

/// Returns every index into `shape`, in row-major order.
pub fn list_indices(shape: &[usize]) -> Vec<Vec<usize>> {
    shape.iter().fold(vec![Vec::new()], |outer, &dim| {
        outer.iter().flat_map(|prefix| (0..dim).map(move |coordinate| [&prefix[..], &[coordinate]].concat())).collect()
    })
}
