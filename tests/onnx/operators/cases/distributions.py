"""Random operators. The tests compare the mean and the standard deviation of their samples."""

from math import log, sqrt

from case_builder import *

SAMPLE_COUNT = 4001
make_filled = lambda value: make_node("Expand", make_input(value, "float32"), [SAMPLE_COUNT])

CASES = [
    make_node("RandomNormal", shape=[SAMPLE_COUNT], mean=3.0, scale=2.0, seed=1.0, moments=[3, 2]),
    make_node("RandomNormalLike", make_filled(0), dtype=11, moments=[0, 1]),
    make_node("RandomUniform", shape=[SAMPLE_COUNT], low=-1.0, high=5.0, moments=[2, sqrt(3)]),
    make_node("RandomUniformLike", make_filled(0), seed=2.0, moments=[0.5, sqrt(1 / 12)]),
    make_node("Bernoulli", make_filled(0.2), moments=[0.2, 0.4]),
    make_node(
        "Multinomial", make_input([[log(0.2), -99, log(0.8)]], "float32"), sample_size=SAMPLE_COUNT, moments=[1.6, 0.8]
    ),
    make_node("Dropout", make_filled(1), 0.2, np.array(True), seed=3, moments=[1, 0.5]),
]
