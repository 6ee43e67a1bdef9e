use fastrand::Rng;

use super::array::{Array, list_indices};
use super::harness::run_model;
use crate::graph::{PoolKind, SymInt, Window};

/// The spatial sizes of a sliding-window operator.
#[derive(Debug)]
struct Case {
    window: Window,
    padding: Vec<i64>,
    image_dims: Vec<usize>,
    position_dims: Vec<usize>,
}

impl Case {
    fn random(random: &mut Rng) -> Case {
        let rank = random.usize(1..=3);
        let mut create_dims = |max: usize| (0..rank).map(|_| random.usize(1..=max)).collect::<Vec<_>>();
        Case {
            window: Window { kernel: create_dims(3), strides: create_dims(2), dilations: create_dims(2) },
            padding: create_dims(3).iter().map(|&size| size as i64 - 1).collect(),
            image_dims: create_dims(7),
            position_dims: create_dims(4),
        }
    }

    /// A square kernel of stride 1, with "same" padding.
    fn square(kernel_size: usize, dims: [usize; 2]) -> Case {
        let window = Window { kernel: vec![kernel_size; 2], strides: vec![1; 2], dilations: vec![1; 2] };
        Case {
            window,
            padding: vec![kernel_size as i64 / 2; 2],
            image_dims: dims.to_vec(),
            position_dims: dims.to_vec(),
        }
    }

    /// A 1-D kernel of stride 1.
    fn one_dimensional(kernel_size: usize, dilation: usize, padding: i64, image_len: usize, output_len: usize) -> Case {
        let window = Window { kernel: vec![kernel_size], strides: vec![1], dilations: vec![dilation] };
        Case { window, padding: vec![padding], image_dims: vec![image_len], position_dims: vec![output_len] }
    }

    /// Returns the kernel index and the pixel of each element of the window at `position` that is inside the image.
    fn list_window_elements(&self, position: &[usize]) -> Vec<(Vec<usize>, Vec<usize>)> {
        let Window { kernel, strides, dilations } = &self.window;
        let find_pixel = |kernel_index: &[usize]| {
            let find_coordinate = |axis: usize| {
                let padded = (position[axis] * strides[axis] + kernel_index[axis] * dilations[axis]) as i64;
                usize::try_from(padded - self.padding[axis])
                    .ok()
                    .filter(|&coordinate| coordinate < self.image_dims[axis])
            };
            (0..kernel.len()).map(find_coordinate).collect::<Option<_>>()
        };
        list_indices(kernel).into_iter().filter_map(|index| Some((index.clone(), find_pixel(&index)?))).collect()
    }

    fn symbolic_padding(&self) -> Vec<SymInt> {
        self.padding.iter().map(|&size| size.into()).collect()
    }

    /// `counts` is the batch size, the group count, and the input and output channels of a group.
    fn check_convolution(&self, random: &mut Rng, counts: [usize; 4], tolerance: f64) {
        self.check_modified_convolution(random, counts, tolerance, |_, _| {});
    }

    /// `modify` may change the random image and weights.
    fn check_modified_convolution(
        &self,
        random: &mut Rng,
        counts: [usize; 4],
        tolerance: f64,
        modify: impl FnOnce(&mut Array, &mut Array),
    ) {
        let [batch_size, group_count, input_channels, output_channels] = counts;
        let mut image = Array::random(random, &join_dims(batch_size, &self.image_dims, group_count * input_channels));
        let mut weights = Array::random(
            random,
            &[&[group_count * output_channels, input_channels], &self.window.kernel[..]].concat(),
        );
        modify(&mut image, &mut weights);
        let shape = join_dims(batch_size, &self.position_dims, group_count * output_channels);
        let residual = Array::random(random, &shape);
        let bias = Array::random(random, &[group_count * output_channels]);
        let actual = run_model(&[&image, &residual, &bias, &weights], 2 * random.usize(..2), |_, x| {
            let output_dims = to_symbolic(&self.position_dims);
            let convolved = x[0].convolve(
                x[3].move_axis(1, -1)?,
                &self.window,
                group_count,
                &self.symbolic_padding(),
                &output_dims,
            )?;
            convolved.add(x[2])?.add(x[1])?.max(-1)?.mul(-2)
        });
        let expected = Array::from_fn(&shape, |index| {
            let channel_axis = index.len() - 1;
            let output_channel = index[channel_axis];
            let mut sum = bias.at(index) + residual.at(index);
            for (kernel_index, pixel) in self.list_window_elements(&index[1..]) {
                let mut image_index = join_dims(index[0], &pixel, 0);
                let mut weight_index = [&[output_channel, 0], &kernel_index[..]].concat();
                for channel in 0..input_channels {
                    image_index[channel_axis] = output_channel / output_channels * input_channels + channel;
                    weight_index[1] = channel;
                    sum += image.at(&image_index) * weights.at(&weight_index);
                }
            }
            -2.0 * if sum < -1.0 { -1.0 } else { sum }
        });
        actual.assert_near(&expected, tolerance, (self, counts));
    }
}

fn join_dims(batch: usize, spatial: &[usize], channel: usize) -> Vec<usize> {
    [&[batch], spatial, &[channel]].concat()
}

fn to_symbolic(dims: &[usize]) -> Vec<SymInt> {
    dims.iter().map(|&dim| (dim as i64).into()).collect()
}

#[test]
fn direct_convolution_matches_the_reference() {
    let mut random = Rng::with_seed(1);
    for _ in 0..40 {
        let counts = [2, 3, 6, 10].map(|max| random.usize(1..=max));
        Case::random(&mut random).check_convolution(&mut random, counts, 1e-5);
    }
    for _ in 0..15 {
        let counts = [random.usize(1..3), random.usize(1..4), random.usize(8..20), random.usize(1..20)];
        Case::random(&mut random).check_convolution(&mut random, counts, 1e-5);
    }
    // Several blocks along k: with im2col, with an indirection buffer, and with a single segment.
    Case::square(11, [2, 3]).check_convolution(&mut random, [1, 1, 7, 9], 1e-5);
    Case::square(3, [2, 3]).check_convolution(&mut random, [1, 2, 150, 9], 1e-5);
    let strided = Window { strides: vec![2; 2], ..Case::square(1, [0; 2]).window };
    Case { window: strided, ..Case::square(1, [2, 3]) }.check_convolution(&mut random, [1, 1, 601, 9], 1e-5);
    // Several tasks along the rows or the columns.
    Case::square(5, [7, 45]).check_convolution(&mut random, [1, 1, 9, 3], 1e-5);
    Case::square(1, [9, 31]).check_convolution(&mut random, [2, 2, 5, 9], 1e-5);
    Case::square(3, [9, 9]).check_convolution(&mut random, [1, 1, 2, 140], 1e-5);
}

#[test]
fn depthwise_convolution_matches_the_reference() {
    let mut random = Rng::with_seed(2);
    for _ in 0..20 {
        let channel_count = random.usize(2..40);
        Case::random(&mut random).check_convolution(&mut random, [2, channel_count, 1, 1], 1e-5);
    }
    // Each kernel that shares pixels between outputs, with partial tiles of both outputs and channels.
    for (kernel_size, stride) in [(3, 1), (3, 2), (5, 1), (5, 2), (7, 1)] {
        let mut case = Case::square(kernel_size, [3, 9 + kernel_size]);
        case.window.strides = vec![stride; 2];
        case.position_dims[1] = case.image_dims[1].div_ceil(stride) - 1;
        case.check_convolution(&mut random, [1, 19, 1, 1], 1e-5);
    }
    // A row that is split into several tasks.
    Case::one_dimensional(3, 1, 1, 70, 70).check_convolution(&mut random, [2, 300, 1, 1], 1e-5);
}

#[test]
fn narrow_convolution_matches_the_reference() {
    let mut random = Rng::with_seed(8);
    for _ in 0..12 {
        let counts = [random.usize(1..3), 1, 8 * random.usize(1..4), random.usize(1..4)];
        Case::random(&mut random).check_convolution(&mut random, counts, 1e-5);
    }
    Case::one_dimensional(3, 1, 1, 301, 301).check_convolution(&mut random, [1, 1, 8, 2], 1e-5);
}

#[test]
fn winograd_2d_matches_the_reference() {
    let mut random = Rng::with_seed(3);
    Case::square(3, [10, 11]).check_convolution(&mut random, [1, 1, 16, 20], 2e-5);
    let asymmetric = Case { padding: vec![0, 2], image_dims: vec![11, 43], ..Case::square(3, [9, 45]) };
    asymmetric.check_convolution(&mut random, [2, 1, 16, 16], 2e-5);
    // Several blocks along k, the last of which is shorter.
    Case::square(3, [7, 6]).check_convolution(&mut random, [1, 1, 52, 28], 2e-5);
}

#[test]
fn winograd_2d_accepts_channels_last_weights() {
    let mut random = Rng::with_seed(9);
    let case = Case::square(3, [35, 33]);
    let image = Array::random(&mut random, &[1, 35, 33, 16]);
    let weights = Array::random(&mut random, &[20, 3, 3, 16]);
    let convolve = |group_count: usize, image: &Array, weights: &Array| {
        run_model(&[image, weights], 1, |_, x| {
            x[0].convolve(x[1], &case.window, group_count, &case.symbolic_padding(), &to_symbolic(&case.position_dims))
        })
    };
    // Two groups that read copies of the same channels give the same results by direct convolution.
    let repeated_image = Array::from_fn(&[1, 35, 33, 32], |index| image.at(&[0, index[1], index[2], index[3] % 16]));
    convolve(1, &image, &weights).assert_near(&convolve(2, &repeated_image, &weights), 2e-5, "several passes");
}

#[test]
fn winograd_1d_matches_the_reference() {
    let mut random = Rng::with_seed(5);
    for (kernel_size, dilation, len) in [(3, 1, 301), (4, 2, 33), (5, 3, 50), (6, 4, 67), (7, 5, 83), (11, 1, 34)] {
        let case = Case::one_dimensional(kernel_size, dilation, random.i64(-1..9), len + 2, len);
        case.check_convolution(
            &mut random,
            [1 + kernel_size % 2, 1, 32, if kernel_size == 4 { 132 } else { 36 }],
            2e-5,
        );
    }
}

#[test]
fn winograd_confines_non_finite_inputs_to_their_windows() {
    let mut random = Rng::with_seed(6);
    let create_causal = |kernel_size: usize, dilation: usize| {
        Case::one_dimensional(kernel_size, dilation, ((kernel_size - 1) * dilation) as i64, 50, 50)
    };
    for (case, counts) in [
        (Case::square(3, [10, 11]), [2, 1, 16, 16]),
        (create_causal(3, 1), [2, 1, 32, 32]),
        (create_causal(4, 2), [1, 1, 32, 68]),
        (create_causal(5, 1), [1, 1, 32, 32]),
        (create_causal(7, 3), [1, 1, 32, 32]),
    ] {
        case.check_modified_convolution(&mut random, counts, 2e-5, |image, weights| {
            let len = image.values.len();
            image.values[len / 7] = f64::INFINITY;
            image.values[len / 2 + 77] = f64::NEG_INFINITY;
            image.values[len - 1] = f64::NAN;
            // A zero weight turns an infinity into NaN.
            weights.values.iter_mut().step_by(11).for_each(|weight| *weight = 0.0);
        });
    }
}

#[test]
fn winograd_recomputes_tiles_that_overflow_or_have_an_infinite_weight() {
    let mut random = Rng::with_seed(7);
    let unpadded_2d = Case { padding: vec![0; 2], image_dims: vec![12, 12], ..Case::square(3, [10, 10]) };
    for (case, counts) in [(unpadded_2d, [1, 1, 16, 16]), (Case::one_dimensional(3, 1, 0, 42, 40), [1, 1, 32, 32])] {
        case.check_modified_convolution(&mut random, counts, 2e-5, |image, weights| {
            image.values.iter_mut().for_each(|value| *value *= 2f64.powi(126));
            weights.values.iter_mut().for_each(|weight| *weight /= 1024.0);
        });
        case.check_modified_convolution(&mut random, counts, 2e-5, |_, weights| weights.values[100] = f64::INFINITY);
    }
}

#[test]
fn pooling_and_col2im_match_the_reference() {
    let mut random = Rng::with_seed(4);
    let mut cases: Vec<_> = (0..30).map(|_| (Case::random(&mut random), random.usize(1..10))).collect();
    // Large enough for col2im to split a row into several tasks.
    let window = Window { kernel: vec![5], strides: vec![2], dilations: vec![2] };
    cases.push((Case { window, padding: vec![3], image_dims: vec![131], position_dims: vec![64] }, 260));
    // More windows span a row than have an element in it.
    let window = Window { kernel: vec![2, 1], strides: vec![2, 1], dilations: vec![7, 1] };
    cases.push((Case { window, padding: vec![1, 0], image_dims: vec![20, 2], position_dims: vec![9, 2] }, 3));
    for (case, channel_count) in cases {
        let padding = case.symbolic_padding();
        let image = Array::random(&mut random, &join_dims(2, &case.image_dims, channel_count));
        for (kind, identity, combine) in
            [(PoolKind::Max, f64::NEG_INFINITY, f64::max as fn(_, _) -> _), (PoolKind::Sum, 0.0, |a, b| a + b)]
        {
            let actual = run_model(&[&image], 0, |_, x| {
                x[0].pool(kind, &case.window, &padding, &to_symbolic(&case.position_dims))
            });
            let expected = Array::from_fn(&join_dims(2, &case.position_dims, channel_count), |index| {
                let get_value =
                    |(_, pixel): (_, Vec<usize>)| image.at(&join_dims(index[0], &pixel, index[index.len() - 1]));
                case.list_window_elements(&index[1..]).into_iter().map(get_value).fold(identity, combine)
            });
            actual.assert_near(&expected, 1e-6, (&case, kind));
        }

        let kernel_indices = list_indices(&case.window.kernel);
        let window_dims = [&case.position_dims[..], &[kernel_indices.len()]].concat();
        let windows = Array::random(&mut random, &join_dims(1, &window_dims, channel_count));
        let bias = Array::random(&mut random, &[channel_count]);
        let actual = run_model(&[&windows, &bias], 1, |_, x| {
            x[0].col2im(&case.window, &padding, &to_symbolic(&case.image_dims))?.add(x[1])?.neg()
        });
        let mut expected = Array::from_fn(&join_dims(1, &case.image_dims, channel_count), |index| -bias.at(index));
        for position in list_indices(&case.position_dims) {
            for (kernel_index, pixel) in case.list_window_elements(&position) {
                let flat_kernel_index = kernel_indices.iter().position(|index| *index == kernel_index).unwrap();
                let window_index = [&position[..], &[flat_kernel_index]].concat();
                let flat_pixel = pixel.iter().zip(&case.image_dims).fold(0, |flat, (index, dim)| flat * dim + index);
                for channel in 0..channel_count {
                    expected.values[flat_pixel * channel_count + channel] -=
                        windows.at(&join_dims(0, &window_index, channel));
                }
            }
        }
        actual.assert_near(&expected, 1e-6, &case);
    }
}
