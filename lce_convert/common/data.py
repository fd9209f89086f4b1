"""Samples from the user: read them, match them to a model's inputs, and cut them into calls."""

import io
import os
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lce_convert.common.arrays import Array, Shape
from lce_convert.common.text import gist, plain
from lce_convert.errors import UsageError

Specs = Mapping[str, tuple[str, Shape]]  # input -> dtype and shape
Encode = Callable[[str, Array], Array]  # what an input makes of the numbers, before their cast
SAMPLES_A_CALL = 8  # where the batch is open


def load_arrays(path: str | os.PathLike[str]) -> Array | dict[str, Array]:
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            return dict(loaded)
    except OSError as error:
        raise UsageError(
            f"Cannot read {os.fspath(path)!r}: {error.strerror or error}. Check the path."
        ) from error
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise UsageError(
            f"{os.fspath(path)!r} is not a whole .npy or .npz of numbers. "
            "Write it with numpy.save or numpy.savez."
        ) from error


def as_npy(array: Array) -> bytes:
    file = io.BytesIO()
    np.save(file, array, allow_pickle=False)
    return file.getvalue()


def as_npz(arrays: Mapping[str, Array]) -> bytes:
    """Unlike `numpy.savez`, for any names. None of them becomes a path in the archive."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            archive.writestr(re.sub(r"[/\\]", "_", plain(name)) + ".npy", as_npy(array))
    return file.getvalue()


def by_name(data: Any, specs: Specs, encode: Encode = lambda name, x: x) -> dict[str, Array]:
    """An array, a list in the inputs' order, or a dict, with each array of its input's type."""
    names = list(specs)
    if isinstance(data, Mapping):
        unnamed = list(data) == [f"arr_{i}" for i in range(len(names))]
        if not data.keys() >= specs.keys() and not unnamed and not len(data) == len(names) == 1:
            raise UsageError(
                f"The data holds {_names(data)}, but the model's inputs are {_names(names)}. "
                "Name each array after its input."
            )
        data = (
            [data[name] for name in names] if data.keys() >= specs.keys() else list(data.values())
        )
    elif not isinstance(data, list | tuple) or (len(names) == 1 and len(data) != 1):
        data = [data]
    if len(data) != len(names):
        raise UsageError(
            f"The model takes {len(names)} inputs ({_names(names)}), not {len(data)}. "
            "Give one array for each."
        )
    return {
        name: _as_type(name, array, specs[name][0], encode)
        for name, array in zip(names, data, strict=True)
    }


def check_shapes(arrays: Mapping[str, Array], specs: Specs) -> None:
    for name, (_, shape) in specs.items():
        if not _fits(arrays[name].shape, shape):
            raise _wrong_shape(name, arrays[name], shape)


def calls(
    arrays: Mapping[str, Array], specs: Specs, dynamic_batch: int
) -> Iterator[tuple[dict[str, Array], int | None]]:
    """The inputs of each call, and how many samples of a padded last batch are real."""
    shapes = {name: shape for name, (_, shape) in specs.items()}
    if all(arrays[name].shape == shape for name, shape in shapes.items()):
        yield dict(arrays), None
        return
    if all(
        _fits(arrays[name].shape[1:], shape) and arrays[name].ndim for name, shape in shapes.items()
    ):
        for index in range(_common_length(arrays)):  # a stack of whole calls
            yield {name: array[index, ...] for name, array in arrays.items()}, None
        return
    for name, shape in shapes.items():
        if not shape or not _fits(arrays[name].shape, (None, *shape[1:])):
            raise _wrong_shape(name, arrays[name], shape)
    batches = {shape[0] for shape in shapes.values()}
    if len(batches) > 1:  # some inputs are not batched, so this can only be one call
        check_shapes(arrays, specs)
        yield dict(arrays), None
        return
    total, fixed = _common_length(arrays), batches.pop()
    step = fixed or dynamic_batch
    for start in range(0, total, step):
        missing = max(0, start + step - total) if fixed else 0
        end = start + step
        rows = np.minimum(range(start, end), total - 1) if missing else slice(start, end)
        yield {name: x[rows] for name, x in arrays.items()}, step - missing if missing else None


def samples(
    data: Any, specs: Specs, encode: Encode = lambda name, x: x
) -> Iterator[dict[str, Array]]:
    """The calls in a file, in arrays, or in what a `representative_dataset` yields."""
    if isinstance(data, str | os.PathLike):
        data = load_arrays(data)
    data = getattr(data, "input_gen", data)
    items = data() if callable(data) else data if isinstance(data, Iterator) else [data]
    for item in items:
        for call, _ in calls(by_name(item, specs, encode), specs, SAMPLES_A_CALL):
            yield call


def suits(data: Any, specs: Specs) -> bool:
    """Whether the data is meant for these inputs, and not for another signature's."""
    try:
        return next(samples(data, specs), None) is not None
    except UsageError:
        return False


def _as_type(name: str, given: Any, dtype: str, encode: Encode) -> Array:
    try:
        array = np.asarray(given)
    except ValueError as error:
        raise UsageError(
            f"The data for {name!r} is not an array ({gist(error)}). Give a NumPy array."
        ) from error
    if dtype == "string" and array.dtype.kind in "OSU":
        words = [
            word.encode() if isinstance(word, str) else word for word in array.ravel().tolist()
        ]
        return np.array(words, object).reshape(array.shape)
    if dtype != "string" and array.dtype.kind in "biuf":
        with np.errstate(invalid="ignore"):
            array = encode(name, array)
            cast = array.astype(dtype, copy=False)
        if cast is array or cast.dtype.kind in "fc" or (cast == array).all():
            return cast
    raise UsageError(
        f"Input {name!r} takes {dtype}, which cannot hold these {array.dtype} values. "
        "Convert them first."
    )


def _fits(actual: Sequence[int], shape: Shape) -> bool:
    return len(actual) == len(shape) and all(
        n == s or (s is None and n) for n, s in zip(actual, shape, strict=True)
    )


def _common_length(arrays: Mapping[str, Array]) -> int:
    lengths = {len(array) for array in arrays.values()}
    if len(lengths) > 1 or 0 in lengths:
        raise UsageError(
            f"The inputs hold {sorted(lengths)} samples. Give each the same number, at least one."
        )
    return lengths.pop()


def _wrong_shape(name: str, array: Array, shape: Shape) -> UsageError:
    return UsageError(
        f"Input {name!r} takes the shape {shape}, not {array.shape}. "
        "The first axis counts the samples."
    )


def _names(names: Any) -> str:
    return plain(", ".join(map(str, names)))
