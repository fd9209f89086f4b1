"""Choose a runtime and a kernel for a model, and call it."""

import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lce_convert import flatbuffer
from lce_convert.arrays import Array, words
from lce_convert.data import Specs
from lce_convert.errors import InterpreterError, ModelError
from lce_convert.flatbuffer import Model, Operator, lce, repeatability, support
from lce_convert.flatbuffer.expansion import expand_binary_ops
from lce_convert.flatbuffer.model import Signature
from lce_convert.runtime.backends import LceBackend, LiteBackend, has_litert, lce_extension
from lce_convert.text import gist, plain

_LCE_TYPES = ("float32", "uint8", "int8", "int16", "int32", "int64", "bool")


class MissingKernelError(InterpreterError):
    """The file may well be right, but nothing that is installed has one of its ops."""


@dataclass(frozen=True)
class Switches:
    threads: int = 1
    xnnpack: bool = True
    kernel: str | None = None  # default, indirect or reference; None for the fastest correct one
    delegates: Sequence[Any] = ()


class Runner:
    def __init__(
        self, model: Model, switches: Switches | None = None, content: bytes | None = None
    ) -> None:
        """`content`, if given, is the model as written."""
        switches = switches or Switches()
        if unknown := support.unknown_ops(model):
            raise MissingKernelError(
                f"The file has the custom op {plain(unknown[0].code)}. "
                "Run it in a build of LiteRT that registers it."
            )
        self.signatures = entry_points(model)
        self.kernel: str | None = None
        self.backend: LceBackend | LiteBackend
        if runs_on_lce(model, switches):
            self.runtime, self.kernel = "lce", _choose_kernel(model, switches.kernel)
            self.backend = LceBackend(model, switches.threads, self.kernel, switches.xnnpack)
            return
        if lce.is_used(model):
            model, content, self.kernel = model.copy(), None, "builtin"
            expand_binary_ops(model)
        in_tensorflow = bool(support.select_tf_ops(model)) or not has_litert()
        self.runtime = "tensorflow" if in_tensorflow else "litert"
        try:
            content = content or flatbuffer.write(model)
            self.backend = LiteBackend(
                content,
                switches.threads,
                switches.xnnpack,
                switches.delegates,
                in_tensorflow=in_tensorflow,
            )
        except (RuntimeError, ValueError) as error:
            raise error if isinstance(error, InterpreterError) else self._failure(error) from error

    def specs(self, key: str) -> Specs:
        return {name: (t.dtype, t.dims) for name, t in self.signatures[key].inputs.items()}

    def run(self, key: str, inputs: Mapping[str, Array]) -> dict[str, Array]:
        signature = self.signatures[key]
        try:
            results = self.backend.run(key, signature, [inputs[name] for name in signature.inputs])
        except (RuntimeError, ValueError, MemoryError) as error:
            raise self._failure(error) from error
        return dict(zip(signature.outputs, results, strict=True))

    def _failure(self, error: Exception) -> InterpreterError:
        if "Select TensorFlow op" in str(error):
            return MissingKernelError(
                "The file has Select TF ops, and this TensorFlow has no delegate for them. "
                "Run it with TensorFlow 2.16 to 2.19."
            )
        cause = "it refused the file or its inputs" if self.runtime == "lce" else gist(error)
        return InterpreterError(
            f"The {self.runtime} runtime failed: {cause}. "
            "Check that ids are in range and the file is whole."
        )


def entry_points(model: Model) -> dict[str, Signature]:
    """The signatures, with inputs and outputs in the file's order. A file without any gets one."""
    if not model.signatures:
        main = model.subgraphs[0]
        return {"serving_default": Signature(main, _named(main.inputs), _named(main.outputs))}
    ordered = {}
    for key, signature in sorted(
        model.signatures.items(), key=lambda item: model.subgraphs.index(item[1].subgraph)
    ):
        subgraph = signature.subgraph
        if set(signature.inputs.values()) != set(subgraph.inputs) or not set(
            signature.outputs.values()
        ) <= set(subgraph.outputs):
            raise ModelError(
                f"The file's signature {key!r} is damaged. Copy or convert the file again."
            )
        ordered[key] = Signature(
            subgraph,
            _in_order(signature.inputs, subgraph.inputs),
            _in_order(signature.outputs, subgraph.outputs),
        )
    return ordered


def runs_on_lce(model: Model, switches: Switches) -> bool:
    signatures = entry_points(model).values()
    ends = [t for s in signatures for t in (*s.inputs.values(), *s.outputs.values())]
    # Each signature and each batch size has an interpreter of its own, and so its own state.
    is_split = len(signatures) > 1 or any(tensor.resizable for tensor in ends)
    keeps_state = any(
        op.code == "ASSIGN_VARIABLE" for s in signatures for op in s.subgraph.operators
    )
    return (
        lce.is_used(model)
        and not (
            switches.delegates or support.select_tf_ops(model) or support.too_new_for_lce(model)
        )
        and all(tensor.dtype in _LCE_TYPES for tensor in ends)
        and not (is_split and keeps_state)
        and not (
            any(t.resizable for t in ends)
            and any(op.code == lce.DEQUANTIZE for op in model.operators())
        )
        and lce_extension() is not None
    )


def _choose_kernel(model: Model, wanted: str | None) -> str:
    convs = [op for op in model.operators() if op.code == lce.CONV]
    is_safe = repeatability.suits_indirect_kernel(model)
    if wanted == "indirect" and not is_safe:
        raise InterpreterError(
            "LCE's indirect kernel gives wrong results where a binary layer is in a loop or beside "
            "a tensor of varying size. Leave use_indirect_bgemm unset."
        )
    if wanted:
        return wanted
    if any(map(_is_grouped, convs)):  # which the default kernel refuses
        return "indirect" if is_safe else "reference"
    # On ARM the default kernel has assembly for every output type, and the indirect one has not.
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return "indirect" if is_x86 and is_safe else "default"


def _is_grouped(conv: Operator) -> bool:
    return conv.input(1).shape[-1] != words(lce.options(conv)["channels_in"])


def _named(tensors: list[flatbuffer.Tensor]) -> dict[str, flatbuffer.Tensor]:
    names = [tensor.name for tensor in tensors]
    return {
        n if n and names.count(n) == 1 else f"{n}_{i}": t
        for i, (n, t) in enumerate(zip(names, tensors, strict=True))
    }


def _in_order(
    named: dict[str, flatbuffer.Tensor], order: list[flatbuffer.Tensor]
) -> dict[str, flatbuffer.Tensor]:
    if list(named.values()) == order:
        return named
    return dict(sorted(named.items(), key=lambda item: order.index(item[1])))
