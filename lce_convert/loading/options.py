"""How to read a model, and which shapes to give its inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any

from lce_convert.common import data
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
    input_values: Mapping[str, Any] = field(default_factory=dict)
    channels_last: bool = False
    fixed_for: str = ""  # what needs every size but the batch to be fixed, if anything does
    samples: Any = None  # which then supply the sizes
    spares_memory: bool = False  # as a microcontroller needs it, even at the cost of speed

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
        self,
        declared: Mapping[Any, Shape | None],
        names: Mapping[Any, str],
        batch_axes: Mapping[Any, int | None] | None = None,
    ) -> dict[Any, Shape]:
        """The shape that each input gets in the file. Its batch is the first axis by default."""
        if UNNAMED in self.input_shapes:
            return self._named(set(names.values())).settle(declared, names, batch_axes)
        for name in self.input_shapes.keys() - names.values():
            raise UsageError(
                f"The model has no input {name!r}. {choose_from(name, set(names.values()))}"
            )
        axes = batch_axes or dict.fromkeys(declared, 0)
        free = {key: x for key, x in declared.items() if names[key] not in self.input_shapes}
        batches = _batches(free, axes)
        if batches and self.batch_size and not batches & {None, self.batch_size}:
            raise UsageError(
                f"The model's batch size is fixed at {batches.pop()}. Leave out --batch-size, "
                "or build the model without one."
            )
        shapes = {key: self._settle(names[key], x, axes[key]) for key, x in declared.items()}
        settled = self._with_needed_sizes(shapes, names, axes)
        taken = {size or DYNAMIC for size in _batches(settled, axes)}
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

    def _settle(self, name: str, declared: Shape | None, batch: int | None) -> Shape | None:
        shape = self.given_shape(name) if name in self.input_shapes else declared
        if shape is not None and declared is not None and not _refines(shape, declared):
            raise UsageError(
                f"--input-shape gives {name!r} the shape {_as_text(shape)}, but the model declares "
                f"{_as_text(declared)}. Give every size, the batch first, and change only a '?'."
            )
        if shape is None or self.batch_size == DYNAMIC:
            return shape
        return tuple(
            n or (int(self.batch_size or 1) if i == batch else None) for i, n in enumerate(shape)
        )

    def _with_needed_sizes(
        self, shapes: dict[Any, Shape | None], names: Mapping[Any, str], axes: Mapping[Any, Any]
    ) -> dict[Any, Shape]:
        """The shapes, with the sizes of the samples where sizes must be fixed."""
        ranked = {key: shape for key, shape in shapes.items() if shape is not None}
        lacking = [key for key in shapes if key not in ranked]
        if self.fixed_for:
            lacking += [key for key, shape in ranked.items() if _is_open(shape, axes[key])]
        if not lacking:
            return ranked
        found = data.shapes_of_a_call(self.samples, {names[key]: x for key, x in ranked.items()})
        if all(names[key] in found for key in lacking):
            return ranked | {
                key: _filled(ranked[key], found[names[key]], axes[key]) for key in lacking
            }
        examples = {names[key]: _example(shapes[key], axes[key]) for key in lacking}
        flags = " ".join(f"--input-shape {plain(name)}={text}" for name, text in examples.items())
        listed, why = ", ".join(map(repr, examples)), self.fixed_for or "a model of unknown rank"
        raise ModelError(
            f"The sizes of {listed} are not known, and must be fixed for {why}. Give {flags}"
            + (", or --data with samples of those sizes." if len(ranked) == len(shapes) else ".")
        )


def _batches(shapes: Mapping[Any, Shape | None], axes: Mapping[Any, Any]) -> set[int | None]:
    return {shape[axes[key]] for key, shape in shapes.items() if shape and axes[key] is not None}


def _is_open(shape: Shape, batch: int | None) -> bool:
    return any(size is None for axis, size in enumerate(shape) if axis != batch)


def _filled(shape: Shape, like: Shape, batch: int | None) -> Shape:
    return tuple(shape[axis] if axis == batch else size for axis, size in enumerate(like))


def _example(shape: Shape | None, batch: int | None) -> str:
    if shape is None:
        return "1,224,224,3"
    return ",".join(str(size or (1 if axis == batch else "N")) for axis, size in enumerate(shape))


def _is_size(size: Any) -> bool:
    return hasattr(size, "__index__") and not isinstance(size, bool) and 0 < size < 1 << 31


def _refines(shape: Shape, declared: Shape) -> bool:
    return len(shape) == len(declared) and all(
        d in (None, s) for s, d in zip(shape, declared, strict=True)
    )


def _as_text(shape: Shape) -> str:
    return ",".join("?" if size is None else str(size) for size in shape)
