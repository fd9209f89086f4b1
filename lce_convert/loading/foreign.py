"""Recognize the files of other frameworks by their first bytes, and say how to export them."""

import re
from pathlib import Path

_TORCH = (
    "In a separate environment, run `pip install litert-torch`, build the model in Python, and "
    'call `litert_torch.convert(model.eval(), (sample,)).export("model.tflite")`. '
    "Then give lce-convert that file."
)
_ONNX = (
    "Run `pip install onnx2tf`, and then `onnx2tf -i model.onnx -o exported`. "
    "Then give lce-convert the file exported/model_float32.tflite."
)
_TORCH_HEAD = re.compile(rb"(?s)PK.*/(data\.pkl|data/|version|\.data/)|\x80.\x8a\x0al\xfc\x9cF")
_ONNX_HEAD = re.compile(rb"\x08[\x03-\x0f][\x12\x1a\x22\x28\x3a]")  # its version, and a later field
_SAFETENSORS_HEAD = re.compile(rb'(?s).{4}\0{4}\{\s*"')


def recipe_for(path: Path, head: bytes) -> str | None:
    """Nothing is unpickled, since that would run the file."""
    suffix = path.suffix.lower()
    if _TORCH_HEAD.match(head) or suffix in (".pt", ".pth", ".pt2"):
        return f"is a PyTorch file, which must be exported first. {_TORCH}"
    if _SAFETENSORS_HEAD.match(head) or suffix == ".safetensors":
        return f"is a safetensors file, with weights but no architecture. {_TORCH}"
    if _ONNX_HEAD.match(head) or suffix == ".onnx":
        return f"is an ONNX file, which must be exported first. {_ONNX}"
    return None
