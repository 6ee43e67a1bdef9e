use fastrand::Rng;

use crate::Result;
use crate::cpu::tests::{Array, compile_model, run_executor, run_model};
use crate::graph::{Reduction, Value};
use crate::tensor::DType;

#[derive(Debug)]
enum Transform {
    SwapAxes(usize, usize),
    Flip(usize),
    SliceWithStepTwo(usize),
    MergeWithNextAxis(usize),
    BroadcastNewAxis,
    ConcatWithSelf(usize),
    Negate,
}

impl Transform {
    fn generate(rng: &mut Rng, rank: usize) -> Transform {
        let axis = rng.usize(..rank);
        match rng.usize(..7) {
            0 => Transform::Flip(axis),
            1 => Transform::SliceWithStepTwo(axis),
            2 if axis + 1 < rank => Transform::MergeWithNextAxis(axis),
            3 => Transform::BroadcastNewAxis,
            4 => Transform::ConcatWithSelf(axis),
            5 => Transform::Negate,
            _ => Transform::SwapAxes(axis, rng.usize(..rank)),
        }
    }

    fn apply_to_value<'g>(&self, x: Value<'g>) -> Result<Value<'g>> {
        match *self {
            Transform::SwapAxes(a, b) => {
                x.permute(&copy_and_modify(&(0..x.rank()).collect::<Vec<_>>(), |order| order.swap(a, b)))
            }
            Transform::Flip(axis) => x.flip(axis as i64),
            Transform::SliceWithStepTwo(axis) => x.slice(axis, &0.into(), &2.into(), &x.shape()[axis].div_ceil(2)),
            Transform::MergeWithNextAxis(axis) => x.flatten(axis..axis + 2),
            Transform::BroadcastNewAxis => x.expand(&[&[2.into()], &x.shape()[..]].concat()),
            Transform::ConcatWithSelf(axis) => x.builder().concat(&[x, x], axis as i64),
            Transform::Negate => x.neg(),
        }
    }

    /// The reference implementation.
    fn apply_to_array(&self, x: &Array) -> Array {
        let remap = |map_shape: &dyn Fn(&mut Vec<usize>), map_index: &dyn Fn(&mut Vec<usize>)| {
            Array::from_fn(&copy_and_modify(&x.shape, map_shape), |index| x.at(&copy_and_modify(index, map_index)))
        };
        match *self {
            Transform::SwapAxes(a, b) => remap(&|shape| shape.swap(a, b), &|index| index.swap(a, b)),
            Transform::Flip(axis) => remap(&|_| {}, &|index| index[axis] = x.shape[axis] - 1 - index[axis]),
            Transform::SliceWithStepTwo(axis) => {
                remap(&|shape| shape[axis] = shape[axis].div_ceil(2), &|index| index[axis] *= 2)
            }
            Transform::MergeWithNextAxis(axis) => {
                let shape = copy_and_modify(&x.shape, |shape| shape[axis] *= shape.remove(axis + 1));
                Array { shape, ..x.clone() }
            }
            Transform::BroadcastNewAxis => remap(&|shape| shape.insert(0, 2), &|_| {}),
            Transform::ConcatWithSelf(axis) => remap(&|shape| shape[axis] *= 2, &|index| index[axis] %= x.shape[axis]),
            Transform::Negate => Array::from_fn(&x.shape, |index| -x.at(index)),
        }
    }
}

fn copy_and_modify(values: &[usize], modify: impl Fn(&mut Vec<usize>)) -> Vec<usize> {
    let mut values = values.to_vec();
    modify(&mut values);
    values
}

fn apply_transforms<'g>(transforms: &[Transform], x: Value<'g>) -> Result<Value<'g>> {
    transforms.iter().try_fold(x, |x, transform| transform.apply_to_value(x))
}

#[test]
fn chains_of_views_match_the_reference() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..300 {
        let shape = [4, 4, 5].map(|max| rng.usize(1..=max));
        let input = Array::random_integers(&mut rng, &shape, -99..99, DType::F32);
        let mut expected = input.clone();
        let mut transforms = Vec::new();
        for _ in 0..5 {
            let transform = Transform::generate(&mut rng, expected.shape.len());
            expected = transform.apply_to_array(&expected);
            transforms.push(transform);
        }
        let mut executor =
            compile_model(&[(DType::F32, vec!["a", "b", "c"])], |_, x| apply_transforms(&transforms, x[0])).unwrap();
        run_executor(&mut executor, &[&input]).unwrap()[0].assert_near(&expected, 0.0, ("dynamic", &transforms));
        for (dtype, constant_count) in [(DType::F32, 0), (DType::F32, 1), (DType::I64, 1)] {
            let input = Array { dtype, ..input.clone() };
            let actual = run_model(&[&input], constant_count, |_, x| apply_transforms(&transforms, x[0]));
            actual.assert_near(&expected, 0.0, (dtype, constant_count, &transforms));
        }
    }
}

#[test]
fn argmax_over_transposed_axes_indexes_the_transposed_tensor() {
    let input = Array::from_fn(&[2, 3], |index| f64::from(index == [0, 2]));
    // In the `[3, 2]` transpose, the maximum is at `[2, 0]`.
    assert_eq!(run_model(&[&input], 0, |_, x| x[0].transpose()?.reduce(Reduction::ArgMax, &[0, 1])).values, [4.0]);
}
