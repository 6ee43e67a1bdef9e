"""Exports Keras models, with seeded random weights, as .tflite and .onnx for `npm run bench litert -- --keras DIRECTORY`.

Usage: python export.py DIRECTORY. Requires tensorflow and tf2onnx.
"""

import json
import pathlib
import sys

import keras
import numpy
import tensorflow
import tf2onnx

IMAGE_SHAPE = [1, 224, 224, 3]
IMAGE_OPTIONS = {"weights": None, "classifier_activation": None}


def build_dense_stack():
    return keras.Sequential([keras.Input([1024]), *(keras.layers.Dense(1024, "relu") for _ in range(6)), keras.layers.Dense(1000)])


MODELS = {
    "resnet50": (lambda: keras.applications.ResNet50(**IMAGE_OPTIONS), IMAGE_SHAPE),
    "mobilenet-v2": (lambda: keras.applications.MobileNetV2(**IMAGE_OPTIONS), IMAGE_SHAPE),
    "mobilenet-v3": (lambda: keras.applications.MobileNetV3Large(input_shape=IMAGE_SHAPE[1:], **IMAGE_OPTIONS), IMAGE_SHAPE),
    "dense-64-rows": (build_dense_stack, [64, 1024]),
    "dense-1-row": (build_dense_stack, [1, 1024]),
}


def calibrate_batch_norms(model, x):
    """Sets the statistics of each norm to those of `x`. With the initial ones, the activations vanish or explode."""
    for norm in (layer for layer in model.layers if isinstance(layer, keras.layers.BatchNormalization)):
        norm.momentum = 0.0
        norm.beta.assign(keras.random.normal(norm.beta.shape, stddev=0.1))
    model(x, training=True)


def export_model(output_directory, name, build, shape):
    """Writes both files and the input, and returns the entry for cases.json."""
    keras.utils.set_random_seed(0)
    model = build()
    x = numpy.random.standard_normal(shape).astype("float32")
    calibrate_batch_norms(model, x)
    signature = [tensorflow.TensorSpec(shape, name="x")]
    function = tensorflow.function(lambda x: model(x, training=False), input_signature=signature)
    tf2onnx.convert.from_function(function, signature, opset=17, output_path=str(output_directory / f"{name}.onnx"))
    converter = tensorflow.lite.TFLiteConverter.from_concrete_functions([function.get_concrete_function()])
    (output_directory / f"{name}.tflite").write_bytes(converter.convert())
    x.tofile(output_directory / f"{name}.x.bin")
    return {"why": name, "file": f"{name}.onnx", "inputs": [{"name": "x", "dtype": "float32", "shape": shape, "file": f"{name}.x.bin"}]}


def main(output_directory):
    output_directory.mkdir(parents=True, exist_ok=True)
    cases = [export_model(output_directory, name, build, shape) for name, (build, shape) in MODELS.items()]
    (output_directory / "cases.json").write_text(json.dumps(cases))


main(pathlib.Path(sys.argv[1]))
