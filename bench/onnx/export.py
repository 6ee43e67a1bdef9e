"""Exports other architectures, with seeded random weights, for `npm run bench onnx -- --cases DIRECTORY`.

Usage: python export.py DIRECTORY. Requires torch, transformers, onnx and onnxruntime.
"""

import json
import pathlib
import sys

import onnxruntime
import torch
import transformers
from onnxruntime import quantization
from torch import nn


class FirstOutput(nn.Module):
    """Returns only the first output of `model`."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x)[0]


class UNet(nn.Module):
    """Group norms and SiLU, upsampling by bilinear resizing and by transposed convolution."""

    def __init__(self):
        super().__init__()

        def build_stage(in_channels, out_channels, stride=1):
            return nn.Sequential(nn.Conv2d(in_channels, out_channels, 3, stride, 1), nn.GroupNorm(8, out_channels), nn.SiLU())

        self.down = nn.ModuleList([build_stage(3, 32), build_stage(32, 64, 2), build_stage(64, 128, 2)])
        self.upsample = nn.ModuleList([nn.Upsample(scale_factor=2, mode="bilinear"), nn.ConvTranspose2d(64, 32, 2, 2)])
        self.up = nn.ModuleList([build_stage(192, 64), build_stage(64, 32)])
        self.head = nn.Conv2d(32, 3, 1)

    def forward(self, x):
        skips = [x := stage(x) for stage in self.down][:-1]
        for upsample, stage in zip(self.upsample, self.up):
            x = stage(torch.cat([upsample(x), skips.pop()], 1))
        return self.head(x)


def build_generator():
    widths = [256, 128, 64, 32]
    layers = [(nn.ConvTranspose2d(a, b, 4, 2, 1), nn.BatchNorm2d(b), nn.ReLU()) for a, b in zip(widths, widths[1:])]
    return nn.Sequential(*sum(layers, ()), nn.ConvTranspose2d(32, 3, 4, 2, 1), nn.Tanh())


def build_odd_sized_mlp():
    return nn.Sequential(nn.Linear(301, 517), nn.GELU(), nn.Linear(517, 203), nn.LayerNorm(203), nn.Linear(203, 37))


def build_resnet18():
    config = transformers.ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512])
    return FirstOutput(transformers.ResNetModel(config))


class CausalDecoder(nn.Module):
    """Runs a decoder without a KV cache. The explicit mask avoids the mask builder of transformers, which cannot be traced."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        mask = torch.full((x.shape[1], x.shape[1]), torch.finfo(x.dtype).min).triu(1)[None, None]
        return self.model(inputs_embeds=x, attention_mask=mask, use_cache=False)[0]


def build_llama():
    sizes = {"hidden_size": 384, "intermediate_size": 1024, "num_hidden_layers": 4, "vocab_size": 2000}
    config = transformers.LlamaConfig(num_attention_heads=6, num_key_value_heads=2, attn_implementation="eager", **sizes)
    return CausalDecoder(transformers.LlamaForCausalLM(config))


def build_efficientnet():
    config = transformers.EfficientNetConfig(width_coefficient=1.0, depth_coefficient=1.0, hidden_dim=1280, initializer_range=0.2)
    model = transformers.EfficientNetModel(config)
    for norm in (module for module in model.modules() if isinstance(module, nn.BatchNorm2d)):
        nn.init.ones_(norm.weight)
    return FirstOutput(model)


def build_vocoder():
    config = transformers.SpeechT5HifiGanConfig(upsample_initial_channel=128, initializer_range=0.05)
    return transformers.SpeechT5HifiGan(config)


IMAGE_SHAPE = [1, 3, 224, 224]
MODELS = {
    "mobilenet-v2": (lambda: FirstOutput(transformers.MobileNetV2Model(transformers.MobileNetV2Config(initializer_range=0.2))), IMAGE_SHAPE),
    "convnext": (lambda: FirstOutput(transformers.ConvNextModel(transformers.ConvNextConfig(hidden_sizes=[40, 80, 160, 320], depths=[2, 2, 6, 2]))), IMAGE_SHAPE),
    "regnet": (lambda: FirstOutput(transformers.RegNetModel(transformers.RegNetConfig(hidden_sizes=[48, 104, 208, 440], depths=[1, 3, 6, 6], groups_width=8))), IMAGE_SHAPE),
    "swin": (lambda: FirstOutput(transformers.SwinModel(transformers.SwinConfig(embed_dim=48, depths=[2, 2, 2, 2]))), IMAGE_SHAPE),
    "wav2vec2": (lambda: FirstOutput(transformers.Wav2Vec2Model(transformers.Wav2Vec2Config(hidden_size=256, num_hidden_layers=2, num_attention_heads=4, intermediate_size=1024, conv_dim=[256] * 7))), [1, 32000]),
    "lstm": (lambda: FirstOutput(nn.LSTM(80, 256, 2, bidirectional=True)), [100, 1, 80]),
    "lstm-200": (lambda: FirstOutput(nn.LSTM(120, 200, 2, bidirectional=True)), [150, 1, 120]),
    "gru": (lambda: FirstOutput(nn.GRU(60, 100, 2)), [200, 1, 60]),
    "unet": (UNet, [1, 3, 128, 128]),
    "generator": (build_generator, [1, 256, 12, 12]),
    "odd-sizes": (build_odd_sized_mlp, [77, 301]),
    "llama": (build_llama, [1, 45, 384]),
    "segformer": (lambda: FirstOutput(transformers.SegformerForSemanticSegmentation(transformers.SegformerConfig(num_labels=19))), IMAGE_SHAPE),
    "efficientnet": (build_efficientnet, IMAGE_SHAPE),
    "mobilevit": (lambda: FirstOutput(transformers.MobileViTModel(transformers.MobileViTConfig(hidden_sizes=[64, 80, 96], neck_hidden_sizes=[16, 16, 24, 48, 64, 80, 320], expand_ratio=2.0, initializer_range=0.1))), [1, 3, 256, 256]),
    "vocoder": (build_vocoder, [1, 40, 80]),
    "resnet18": (build_resnet18, IMAGE_SHAPE),
}


class CalibrationSamples(quantization.CalibrationDataReader):
    def __init__(self, x):
        self.feeds = iter([{"x": x}])

    def get_next(self):
        return next(self.feeds, None)


def write_case(output_directory, name, x, tolerance):
    """Writes the input and ONNX Runtime's output, and returns the entry for cases.json."""
    [y] = onnxruntime.InferenceSession(output_directory / f"{name}.onnx").run(None, {"x": x})

    def write_tensor(port, array):
        array.tofile(output_directory / f"{name}.{port}.bin")
        return [{"name": port, "dtype": "float32", "shape": array.shape, "file": f"{name}.{port}.bin"}]

    ports = {"inputs": write_tensor("x", x), "outputs": write_tensor("y", y)}
    return {"why": name, "file": f"{name}.onnx", **ports, "maxRelativeError": tolerance}


def main(output_directory):
    output_directory.mkdir(parents=True, exist_ok=True)
    cases = []
    for name, (build, shape) in MODELS.items():
        torch.manual_seed(0)
        model = build().eval()
        x = torch.randn(shape)
        # Biases start as zeros, which the exporter would share or drop.
        for bias in (tensor for key, tensor in model.named_parameters() if key.endswith("bias")):
            nn.init.normal_(bias, std=0.1)
        torch.onnx.export(model, (x,), output_directory / f"{name}.onnx", input_names=["x"], output_names=["y"], opset_version=17, dynamo=False)
        cases.append(write_case(output_directory, name, x.numpy(), 1e-4))
    x = torch.randn(IMAGE_SHAPE).numpy()
    for name, quant_format in [("resnet18-qdq", quantization.QuantFormat.QDQ), ("resnet18-qlinear", quantization.QuantFormat.QOperator)]:
        options = {"quant_format": quant_format, "per_channel": True, "activation_type": quantization.QuantType.QUInt8}
        quantization.quantize_static(output_directory / "resnet18.onnx", output_directory / f"{name}.onnx", CalibrationSamples(x), **options)
        cases.append(write_case(output_directory, name, x, 0.1))
    (output_directory / "cases.json").write_text(json.dumps(cases))


main(pathlib.Path(sys.argv[1]))
