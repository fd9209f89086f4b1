"""Samples from the user: match them to a model's inputs, and cut them into calls."""

import copy
import itertools
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lce_convert.common.arrays import Array, Shape
from lce_convert.common.data_files import load_arrays
from lce_convert.common.text import gist, plain
from lce_convert.errors import UsageError

Specs = Mapping[str, tuple[str, Shape]]  # input -> dtype and shape
Encode = Callable[[str, Array], Array]  # what an input makes of the numbers, before their cast
LABELS = ("y_test", "y", "labels")
SAMPLES_A_CALL = 8  # where the batch is open

_ONE_CALL = "Give that shape, or convert with another --input-shape or --batch-size."
_MANY_SAMPLES = "The first axis counts the samples, and may have any length."


def loaded(data: Any) -> Any:
    """The data in memory. A path is read, and so is an archive that NumPy has only opened."""
    if isinstance(data, str | os.PathLike):
        return load_arrays(data)
    return dict(data) if isinstance(data, Mapping) else data


def replayable(data: Any) -> Any:
    """The loaded data, in a form that can be gone through more than once."""
    if not isinstance(data, Iterator):
        return loaded(data)
    (kept,) = itertools.tee(data, 1)
    return lambda: copy.copy(kept)


def of_signature(data: Any, key: str) -> Any:
    """The samples for one signature. A dataset may yield `(signature, inputs)`."""
    source = getattr(data, "input_gen", data)

    def items() -> Iterator[Any]:
        for item in source():
            is_keyed = isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], str)
            if not is_keyed or item[0] == key:
                yield item[1] if is_keyed else item

    return items if callable(source) else source


def labels_in(data: Any, inputs: Collection[str]) -> Any:
    """The labels that an archive holds beside its samples, or None."""
    if not isinstance(data, Mapping) or len(data) < 2:
        return None
    names: Sequence[str] = LABELS
    if "x_test" in data:  # which `by_name` takes, unless the archive names every input
        is_taken = "x_test" in inputs or not data.keys() >= set(inputs)
        names = LABELS[:1] if is_taken else LABELS[1:]
    found = {name: data[name] for name in names if name in data and name not in inputs}
    return only_labels(found) if found else None


def only_labels(archive: Mapping[str, Any]) -> Any:
    names = list(archive) if len(archive) == 1 else [name for name in LABELS if name in archive]
    if not names:
        raise UsageError(f"The archive holds {_names(archive)}. Name the array of labels 'y'.")
    if not all(np.array_equal(archive[name], archive[names[0]]) for name in names[1:]):
        raise UsageError(
            f"The archive holds {_names(names)}, each of which could be the labels. "
            "Save the right one in a file of its own, and give that with --labels."
        )
    return archive[names[0]]


def by_name(data: Any, specs: Specs, encode: Encode = lambda name, x: x) -> dict[str, Array]:
    """Each input's array, of that input's type, from an array, a list in their order, or a dict."""
    names = list(specs)
    if isinstance(data, Mapping):
        data = _in_order_of_inputs(data, specs)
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


def _in_order_of_inputs(data: Mapping[str, Any], specs: Specs) -> list[Any]:
    """The arrays of a dict that go with the inputs, without any labels or training samples."""
    names = list(specs)
    if not data.keys() >= specs.keys() and len(data) > 1:
        data = {n: x for n, x in data.items() if n in specs or n not in LABELS}
        if "x_test" in data:
            data = {"x_test": data["x_test"]}
    if data.keys() >= specs.keys():
        return [data[name] for name in names]
    is_unnamed = list(data) == [f"arr_{i}" for i in range(len(names))]
    if is_unnamed or len(data) == len(names) == 1:
        return list(data.values())
    raise UsageError(
        f"The data holds {_names(data)}, but the model's inputs are {_names(names)}. "
        f"Name each array after its input, as in numpy.savez(file, {plain(names[0])}=x), "
        "and any labels y."
    )


def check_shapes(arrays: Mapping[str, Array], specs: Specs) -> None:
    for name, (_, shape) in specs.items():
        if not _fits(arrays[name].shape, shape):
            raise _wrong_shape(name, arrays[name], shape, _ONE_CALL)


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
    arrays = {name: _with_all_axes(arrays[name], shape) for name, shape in shapes.items()}
    for name, shape in shapes.items():
        if not shape or not _fits(arrays[name].shape, (None, *shape[1:])):
            raise _wrong_shape(name, arrays[name], shape, _MANY_SAMPLES)
    batches = {shape[0] for shape in shapes.values()}
    is_uneven = len({len(array) for array in arrays.values()}) > 1
    if len(batches) > 1 or (is_uneven and batches == {None}):  # so this can only be one call
        check_shapes(arrays, specs)
        yield dict(arrays), None
        return
    total = _common_length(arrays)
    fixed_batch = batches.pop()
    step = fixed_batch or dynamic_batch
    for start in range(0, total, step):
        end = start + step
        if fixed_batch and end > total:  # The last sample is repeated to fill the batch.
            rows = np.minimum(range(start, end), total - 1)
            yield {name: x[rows] for name, x in arrays.items()}, total - start
        else:
            yield {name: x[start:end] for name, x in arrays.items()}, None


def counted_samples(
    data: Any, specs: Specs, encode: Encode = lambda name, x: x
) -> Iterator[tuple[dict[str, Array], int | None]]:
    """What `calls` gives for a file, for arrays, or for a `representative_dataset`."""
    data = loaded(getattr(data, "input_gen", data))
    if callable(data):
        items = data()
    elif isinstance(data, Iterator):
        items = data
    else:
        items = [data]
    for item in items:
        yield from calls(by_name(item, specs, encode), specs, SAMPLES_A_CALL)


def samples(
    data: Any, specs: Specs, encode: Encode = lambda name, x: x
) -> Iterator[dict[str, Array]]:
    return (call for call, _ in counted_samples(data, specs, encode))


def shapes_of_a_call(data: Any, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
    """The shapes of the first call, or none if there is no data that suits these open shapes."""
    specs = {name: ("float32", shape) for name, shape in shapes.items()}
    if data is None or not suits(data, specs):
        return {}
    return {name: x.shape for name, x in next(samples(data, specs)).items()}


def suits(data: Any, specs: Specs, *, sure: bool = False) -> bool:
    """Whether the data is meant for these inputs, and not for another signature's."""
    try:
        return sure or next(samples(data, specs), None) is not None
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


def _with_all_axes(array: Array, shape: Shape) -> Array:
    """The array with the batch axis, or an image's single channel, if it lacks them."""
    forms = [array, array[None]]
    if shape[-1:] == (1,):
        forms += [array[..., None], array[None, ..., None]]
    return next((form for form in forms if _fits(form.shape, (None, *shape[1:]))), array)


def _fits(actual: Sequence[int], shape: Shape) -> bool:
    """Whether an array has this shape. Only an open batch must not be empty, unlike a cache."""
    if len(actual) != len(shape) or (shape[:1] == (None,) and not actual[0]):
        return False
    return all(size in (None, own) for own, size in zip(actual, shape, strict=True))


def _common_length(arrays: Mapping[str, Array]) -> int:
    lengths = {len(array) for array in arrays.values()}
    if len(lengths) > 1 or 0 in lengths:
        counts = " and ".join(map(str, sorted(lengths)))
        raise UsageError(
            f"The inputs hold {counts} samples. Give each the same "
            "number, at least one. If they make up one call, as a graph's nodes and edges do, "
            "convert with --batch-size dynamic."
        )
    return lengths.pop()


def _wrong_shape(name: str, array: Array, shape: Shape, cure: str) -> UsageError:
    return UsageError(f"Input {name!r} takes the shape {shape}, not {array.shape}. {cure}")


def _names(names: Any) -> str:
    return plain(", ".join(map(str, names)))
