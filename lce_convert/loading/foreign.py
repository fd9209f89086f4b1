"""Recognize the files of other frameworks by their first bytes, and say how to export them."""

import re
from pathlib import Path

_TORCH = (
    'Build the model in Python, and call `torch.onnx.export(model.eval(), (sample,), "model.onnx")`'
    ", or Brevitas's `export_qonnx`. Then give lce-convert that file."
)
_TORCH_HEAD = re.compile(rb"(?s)PK.*/(data\.pkl|data/|version|\.data/)|\x80.\x8a\x0al\xfc\x9cF")
_SAFETENSORS_HEAD = re.compile(rb'(?s).{4}\0{4}\{\s*"')


def recipe_for(path: Path, head: bytes) -> str | None:
    """How to export a file of another framework. Unpickling would run it, so none is done."""
    suffix = path.suffix.lower()
    if _TORCH_HEAD.match(head) or suffix in (".pt", ".pth", ".pt2"):
        return f"is a PyTorch file, which must be exported first. {_TORCH}"
    if _SAFETENSORS_HEAD.match(head) or suffix == ".safetensors":
        return f"is a safetensors file, with weights but no architecture. {_TORCH}"
    return None
