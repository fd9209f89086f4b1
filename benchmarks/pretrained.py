"""A trained ResNet-18 and a trained MiniLM from Hugging Face, with samples for each.

The tests use these too. Nothing that is downloaded is kept in the repository.
"""

import pydoc_data.topics
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import skimage
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from onnxruntime import quantization
from safetensors.numpy import load_file
from tokenizers import Tokenizer

Arrays = dict[str, Any]
Run = Callable[[Arrays], Any]  # from the inputs of a call to its first output

RESNET, MINILM = "timm/resnet18.a1_in1k", "Xenova/all-MiniLM-L6-v2"
_PHOTOS_TO_FIT = (
    "astronaut",
    "coffee",
    "rocket",
    "camera",
    "immunohistochemistry",
    "grass",
    "gravel",
)
_PHOTOS_TO_JUDGE = "chelsea", "coins", "brick", "clock", "page", "retina", "hubble_deep_field"
_MEAN, _SPREAD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
_TOKENS = 64


@dataclass
class Pretrained:
    path: Path
    fit: Arrays  # the samples that a quantizer gets
    unseen: Arrays

    def outputs(self, run: Run) -> Any:
        """A row for each unseen sample. For a sentence it is the mean over its own tokens."""
        rows = []
        for call in calls_of(self.unseen):
            y = run(call)[0]
            rows.append(y[call["attention_mask"][0] > 0].mean(axis=0) if y.ndim == 2 else y)
        return np.array(rows)

    def error_of(self, run: Run) -> float:
        """The root mean square error, as a share of the spread of the float model's outputs."""
        if "_wanted" not in vars(self):
            self._wanted = self.outputs(on_onnxruntime(self.path))
        return float(
            np.sqrt(np.mean(np.square(self.outputs(run) - self._wanted))) / self._wanted.std()
        )


def calls_of(samples: Arrays) -> Iterator[Arrays]:
    for rows in zip(*samples.values(), strict=True):
        yield {name: row[None] for name, row in zip(samples, rows, strict=True)}


def on_onnxruntime(path: Path) -> Run:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    return lambda inputs: session.run(None, inputs)[0]


def quantize_statically(source: Path, result: Path, samples: Arrays, **options: Any) -> Path:
    class Reader(quantization.CalibrationDataReader):
        calls = calls_of(samples)

        def get_next(self) -> Arrays | None:
            return next(self.calls, None)

    quantization.quantize_static(source, result, Reader(), **options)
    return result


def minilm(folder: Path, fit: int, unseen: int) -> Pretrained:
    """The sentences come from Python's own manual."""
    path = Path(shutil.copyfile(hf_hub_download(MINILM, "onnx/model.onnx"), folder / "minilm.onnx"))
    manual = " ".join(" ".join(pydoc_data.topics.topics.values()).split())
    sentences = sorted(set(re.findall(r"[A-Z][a-z ,]{30,200}\.", manual)))
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    chosen = np.random.default_rng(0).permutation(sentences)[: fit + unseen].tolist()
    ids = np.zeros((len(chosen), _TOKENS), np.int64)  # which is the id of padding
    for row, sentence in zip(ids, chosen, strict=True):
        own = tokenizer.encode(sentence).ids[:_TOKENS]
        row[: len(own)] = own

    def inputs(rows: Any) -> Arrays:
        return {"input_ids": rows, "attention_mask": np.sign(rows), "token_type_ids": 0 * rows}

    return Pretrained(path, inputs(ids[:fit]), inputs(ids[fit:]))


def resnet18(folder: Path, fit: int, unseen: int) -> Pretrained:
    """The images are crops of scikit-image's photographs, with other ones for each set."""
    onnx.save(
        _ResNet(load_file(hf_hub_download(RESNET, "model.safetensors"))).model(),
        path := folder / "resnet18.onnx",
    )
    return Pretrained(path, _crops(_PHOTOS_TO_FIT, fit), _crops(_PHOTOS_TO_JUDGE, unseen))


def _crops(names: tuple[str, ...], count: int) -> Arrays:
    rng, images = np.random.default_rng(0), []
    photos = [getattr(skimage.data, name)() for name in names]
    for number in range(count):
        photo = np.atleast_3d(photos[number % len(photos)])
        side = rng.integers(min(photo.shape[:2]) // 2, min(photo.shape[:2]))
        top, left = rng.integers(0, np.subtract(photo.shape[:2], side))
        pixels = skimage.transform.resize(photo[top:, left:][:side, :side], (224, 224))
        images.append(((pixels - _MEAN) / _SPREAD).transpose(2, 0, 1))
    return {"image": np.array(images, np.float32)}


class _ResNet:
    """Writes ResNet-18 as ONNX, with each batch norm folded into its convolution."""

    def __init__(self, weights: Arrays) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def model(self) -> onnx.ModelProto:
        x = self._op("Relu", self._conv("image", "conv1", "bn1", 2))
        x = self._op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for stage in range(1, 5):
            x = self._block(self._block(x, f"layer{stage}.0"), f"layer{stage}.1")
        x = self._op("Flatten", self._op("GlobalAveragePool", x))
        parameters = (self._constant(name, self.weights[name]) for name in ("fc.weight", "fc.bias"))
        self.nodes.append(helper.make_node("Gemm", [x, *parameters], ["scores"], transB=1))
        image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, 224, 224])
        scores = helper.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, [1, 1000])
        graph = helper.make_graph(self.nodes, "resnet18", [image], [scores], self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)

    def _block(self, x: str, name: str) -> str:
        shrinks = f"{name}.downsample.0.weight" in self.weights
        y = self._op("Relu", self._conv(x, f"{name}.conv1", f"{name}.bn1", 2 if shrinks else 1))
        y = self._conv(y, f"{name}.conv2", f"{name}.bn2", 1)
        if shrinks:
            x = self._conv(x, f"{name}.downsample.0", f"{name}.downsample.1", 2)
        return self._op("Relu", self._op("Add", x, y))

    def _conv(self, x: str, name: str, norm: str, stride: int) -> str:
        parts = ("weight", "bias", "running_mean", "running_var")
        gamma, beta, mean, variance = (self.weights[f"{norm}.{part}"] for part in parts)
        kernel, factor = self.weights[f"{name}.weight"], gamma / np.sqrt(variance + 1e-5)
        w = self._constant(f"{name}.weight", kernel * factor.reshape(-1, 1, 1, 1))
        bias = self._constant(f"{name}.bias", beta - mean * factor)
        return self._op("Conv", x, w, bias, strides=[stride] * 2, pads=[kernel.shape[3] // 2] * 4)

    def _constant(self, name: str, array: Any) -> str:
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def _op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(kind, inputs, [f"t{len(self.nodes)}"], **attributes))
        return str(self.nodes[-1].output[0])
