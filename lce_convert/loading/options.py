"""How to read a model, and which shapes to give its inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any

from lce_convert.common.arrays import Shape
from lce_convert.common.text import choose_from, plain
from lce_convert.errors import ModelError, UsageError

DYNAMIC = "dynamic"
UNNAMED = ""  # stands for the name of a model's only input


@dataclass(frozen=True)
class LoadOptions:
    batch_size: int | str | None = None
    input_shapes: Mapping[str, Any] = field(default_factory=dict)
    signatures: Sequence[str] = ()
    tags: Sequence[str] = ("serve",)
    modules: Sequence[ModuleType] = ()
    allow_lambda: bool = False
    needs_fixed_sizes: bool = False  # even from a .tflite that leaves its batch open

    def __post_init__(self) -> None:
        if self.batch_size not in (None, DYNAMIC) and not _is_size(self.batch_size):
            raise UsageError(
                f"The batch size is {self.batch_size!r}. Give a number from 1, or 'dynamic'."
            )
        for name in self.input_shapes:
            if not all(size is None or _is_size(size) for size in self.given_shape(name)):
                raise UsageError(
                    f"The shape for {name!r} must hold numbers from 1, as in 1,224,224,3."
                )

    def given_shape(self, name: str) -> Shape:
        """A tf.TensorSpec may stand for a shape."""
        given = self.input_shapes[name]
        return tuple(None if size == -1 else size for size in getattr(given, "shape", given))

    def settle(
        self, declared: Mapping[Any, Shape | None], names: Mapping[Any, str]
    ) -> dict[Any, Shape]:
        """The shape that each input gets in the file."""
        if UNNAMED in self.input_shapes:
            return self._named(set(names.values())).settle(declared, names)
        for name in self.input_shapes.keys() - names.values():
            raise UsageError(
                f"The model has no input {name!r}. {choose_from(name, set(names.values()))}"
            )
        free = (shape for key, shape in declared.items() if names[key] not in self.input_shapes)
        batches = {shape[0] for shape in free if shape}
        if batches and self.batch_size and not batches & {None, self.batch_size}:
            raise UsageError(
                f"The model's batch size is fixed at {batches.pop()}. Leave out --batch-size, "
                "or build the model without one."
            )
        settled = {key: self._settle(names[key], shape) for key, shape in declared.items()}
        taken = {shape[0] or DYNAMIC for shape in settled.values() if shape}
        if self.batch_size and self.input_shapes and taken and self.batch_size not in taken:
            raise UsageError(
                f"--batch-size is {self.batch_size}, but --input-shape starts with {taken.pop()}. "
                "Leave out --batch-size, or start the shape with -1."
            )
        return settled

    def _named(self, inputs: set[str]) -> "LoadOptions":
        if len(inputs) != 1 or len(self.input_shapes) > 1:
            raise UsageError(
                f"The model's inputs are {plain(', '.join(sorted(inputs)))}. "
                "Say which one each shape is for, as in --input-shape NAME=1,224,224,3."
            )
        return replace(self, input_shapes={inputs.pop(): self.input_shapes[UNNAMED]})

    def _settle(self, name: str, declared: Shape | None) -> Shape:
        shape = self.given_shape(name) if name in self.input_shapes else declared
        if shape is not None and declared is not None and not _refines(shape, declared):
            raise UsageError(
                f"--input-shape gives {name!r} the shape {_as_text(shape)}, but the model declares "
                f"{_as_text(declared)}. Give every size, the batch first, and change only a '?'."
            )
        if shape is None or None in shape[1:]:
            example = "1,224,224,3" if shape is None else _as_text((shape[0] or 1, *shape[1:]))
            raise ModelError(
                f"Input {name!r} has a size that is not known. "
                f"Fix it with --input-shape {plain(name)}={example.replace('?', 'N')}."
            )
        if shape and shape[0] is None and self.batch_size != DYNAMIC:
            return (int(self.batch_size or 1), *shape[1:])
        return shape


def _is_size(size: Any) -> bool:
    return hasattr(size, "__index__") and not isinstance(size, bool) and 0 < size < 1 << 31


def _refines(shape: Shape, declared: Shape) -> bool:
    return len(shape) == len(declared) and all(
        d in (None, s) for s, d in zip(shape, declared, strict=True)
    )


def _as_text(shape: Shape) -> str:
    return ",".join("?" if size is None else str(size) for size in shape)
