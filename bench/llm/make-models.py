"""Writes the GGUF files of the language model benchmark, each in Q4_0, Q4_K_M and Q8_0.

The SmolLM2 files are the published weights, converted and quantized by llama.cpp. The Llama-3.2-1B files have that
model's shapes, tokenizer and mixture of tensor types, with random blocks. embedding/ receives all-MiniLM-L6-v2 in F16,
Q8_0 and Q5_0, for the embedding benchmark. A file that already exists is kept.

Needs a llama.cpp source tree, its `llama-quantize` program, and
`pip install numpy gguf huggingface_hub torch transformers sentencepiece`.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as TensorType
from huggingface_hub import snapshot_download

QUANTIZATIONS = ["Q4_0", "Q4_K_M", "Q8_0"]
REPOSITORIES = {"SmolLM2-135M": "HuggingFaceTB/SmolLM2-135M-Instruct", "SmolLM2-360M": "HuggingFaceTB/SmolLM2-360M-Instruct"}
EMBEDDING_REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"
RANDOM_MODEL = "Llama-3.2-1B-random"
LAYER_COUNT = 16
EMBEDDING_LENGTH = 2048
FEED_FORWARD_LENGTH = 8192
HEAD_COUNT = 32
KV_HEAD_COUNT = 8
HEAD_SIZE = 64
# The float16 scales of a block by byte offset. They give random quants a mean near 0 and a deviation near 0.02.
BLOCK_SCALES = {
    TensorType.Q4_0: {0: 4e-3},
    TensorType.Q8_0: {0: 2.7e-4},
    TensorType.Q4_K: {0: 7e-5, 2: 7.5 * 7e-5},
    TensorType.Q6_K: {208: 1.5e-5},
}


def convert_model(repository: str, targets: dict[str, Path], arguments: argparse.Namespace) -> None:
    """Converts `repository` to F16, then writes each quantization in `targets` to its path."""
    patterns = ["*config.json", "model.safetensors", "tokenizer.json", "special_tokens_map.json", "vocab.json", "merges.txt"]
    model_directory = snapshot_download(repository, allow_patterns=[*patterns, "modules.json", "vocab.txt"])
    with tempfile.TemporaryDirectory(dir=arguments.output_directory) as temporary_directory:
        f16_file = Path(temporary_directory, "f16.gguf")
        quantized_file = Path(temporary_directory, "quantized.gguf")
        converter = arguments.llama_cpp / "convert_hf_to_gguf.py"
        options = ["--outtype", "f16", "--outfile", f16_file, "--model-name", repository.split("/")[1]]
        subprocess.run([sys.executable, converter, model_directory, *options], check=True)
        for quantization, target in targets.items():
            subprocess.run([arguments.quantize, f16_file, quantized_file, quantization], check=True)
            quantized_file.rename(target)


def select_tensor_type(quantization: str, name: str, layer: int) -> TensorType:
    """Returns the type that llama-quantize selects for the matrix `name` of a model with tied embeddings."""
    if quantization != "Q8_0" and name == "token_embd":
        return TensorType.Q6_K
    if quantization != "Q4_K_M":
        return TensorType[quantization]
    edge_count = LAYER_COUNT // 8
    is_wide_layer = not edge_count <= layer < LAYER_COUNT - edge_count or (layer - edge_count) % 3 == 2
    return TensorType.Q6_K if is_wide_layer and name in ("attn_v", "ffn_down") else TensorType.Q4_K


def generate_blocks(rng: np.random.Generator, tensor_type: TensorType, row_count: int, column_count: int) -> np.ndarray:
    block_length, block_bytes = gguf.GGML_QUANT_SIZES[tensor_type]
    blocks = rng.integers(0, 256, (row_count * column_count // block_length, block_bytes), np.uint8)
    for offset, scale in BLOCK_SCALES[tensor_type].items():
        blocks[:, offset : offset + 2] = np.array([scale], "<f2").view(np.uint8)
    if tensor_type == TensorType.Q4_0:
        # Q4_0 quants have a mean of -0.5, which a random sign on the scale cancels.
        blocks[:, 1] |= rng.integers(0, 2, len(blocks), np.uint8) << 7
    return blocks.reshape(row_count, -1)


def write_random_model(quantization: str, target: Path, source_directory: Path) -> None:
    partial_file = target.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial_file, "llama")
    writer.add_name(RANDOM_MODEL)
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quantization}"])
    writer.add_block_count(LAYER_COUNT)
    writer.add_context_length(131072)
    writer.add_embedding_length(EMBEDDING_LENGTH)
    writer.add_feed_forward_length(FEED_FORWARD_LENGTH)
    writer.add_head_count(HEAD_COUNT)
    writer.add_head_count_kv(KV_HEAD_COUNT)
    writer.add_rope_dimension_count(HEAD_SIZE)
    writer.add_rope_freq_base(500000.0)
    writer.add_layer_norm_rms_eps(1e-5)
    vocabulary = gguf.GGUFReader(source_directory / "models/ggml-vocab-llama-bpe.gguf").fields
    for key, field in vocabulary.items():
        if key.startswith("tokenizer."):
            writer.add_key_value(key, field.contents(), field.types[0])
    writer.add_chat_template((source_directory / "models/templates/meta-llama-Llama-3.2-3B-Instruct.jinja").read_text())

    rng = np.random.default_rng(0)

    def add_matrix(prefix: str, name: str, row_count: int, column_count: int, layer: int = 0) -> None:
        tensor_type = select_tensor_type(quantization, name, layer)
        writer.add_tensor(f"{prefix}{name}.weight", generate_blocks(rng, tensor_type, row_count, column_count), raw_dtype=tensor_type)

    writer.add_tensor("rope_freqs.weight", np.clip(np.geomspace(2.0**-15, 2.0**16, HEAD_SIZE // 2), 1, 32).astype(np.float32))
    add_matrix("", "token_embd", len(vocabulary["tokenizer.ggml.tokens"].data), EMBEDDING_LENGTH)
    matrix_shapes = {
        "attn_q": (HEAD_COUNT * HEAD_SIZE, EMBEDDING_LENGTH),
        "attn_k": (KV_HEAD_COUNT * HEAD_SIZE, EMBEDDING_LENGTH),
        "attn_v": (KV_HEAD_COUNT * HEAD_SIZE, EMBEDDING_LENGTH),
        "attn_output": (EMBEDDING_LENGTH, HEAD_COUNT * HEAD_SIZE),
        "ffn_gate": (FEED_FORWARD_LENGTH, EMBEDDING_LENGTH),
        "ffn_up": (FEED_FORWARD_LENGTH, EMBEDDING_LENGTH),
        "ffn_down": (EMBEDDING_LENGTH, FEED_FORWARD_LENGTH),
    }
    for layer in range(LAYER_COUNT):
        for name in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"blk.{layer}.{name}.weight", np.ones(EMBEDDING_LENGTH, np.float32))
        for name, shape in matrix_shapes.items():
            add_matrix(f"blk.{layer}.", name, *shape, layer)
    writer.add_tensor("output_norm.weight", np.ones(EMBEDDING_LENGTH, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial_file.rename(target)


def main() -> None:
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("llama_cpp", type=Path, help="the llama.cpp source tree")
    parser.add_argument("--quantize", default="llama-quantize", help="the path of llama-quantize, if it is not on PATH")
    parser.add_argument("--output-directory", type=Path, default=cache_directory / "tensorspan/gguf", help="receives 4.1 GB")
    parser.add_argument("--only", default="", metavar="REGEX", help="selects files by name")
    arguments = parser.parse_args()
    (arguments.output_directory / "embedding").mkdir(parents=True, exist_ok=True)

    def select_targets(model: str, quantizations: list[str]) -> dict[str, Path]:
        paths = {quantization: arguments.output_directory / f"{model}.{quantization}.gguf" for quantization in quantizations}
        return {key: path for key, path in paths.items() if re.search(arguments.only, path.name, re.I) and not path.exists()}

    if targets := select_targets("embedding/MiniLM", ["F16", "Q8_0", "Q5_0"]):
        convert_model(EMBEDDING_REPOSITORY, targets, arguments)
    for model in [*REPOSITORIES, RANDOM_MODEL]:
        targets = select_targets(model, QUANTIZATIONS)
        if model == RANDOM_MODEL:
            for quantization, target in targets.items():
                write_random_model(quantization, target, arguments.llama_cpp)
        elif targets:
            convert_model(REPOSITORIES[model], targets, arguments)


if __name__ == "__main__":
    main()
