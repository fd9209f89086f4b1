"""Read and write the files that hold samples, labels and outputs."""

import io
import json
import os
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.common.text import plain
from lce_convert.errors import RecipeError, UsageError

DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": " "}
_FROM_TEXT = """\
import numpy as np
x = np.loadtxt({path!r}, delimiter={delimiter!r}, ndmin=2)  # with a header, add skiprows=1
np.save("samples.npy", x)  # first take out any labels, and scale and reshape as in training"""
_FROM_IMAGES = """\
import numpy as np, {module}
from PIL import Image
files = {files}
x = np.stack([np.asarray(Image.open(file)) for file in files]).astype("float32")
np.save("samples.npy", x / 255)  # resize and scale as in training"""
_IMAGES = "('.png', '.jpg', '.jpeg', '.bmp')"
_IN_A_FOLDER = "sorted(p for p in pathlib.Path({!r}).rglob('*') if p.suffix.lower() in {})"
_IN_A_ZIP = "[z.open(n) for z in [zipfile.ZipFile({!r})] for n in sorted(z.namelist()) if n.lower().endswith({})]"  # noqa: E501


def load_arrays(path: str | os.PathLike[str]) -> Array | dict[str, Array]:
    name = os.fspath(path)
    if os.path.isdir(name):
        raise _recipe(name, "a folder", "pathlib", _IN_A_FOLDER)
    try:
        loaded = np.load(name, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            arrays = dict(loaded)
    except (FileNotFoundError, PermissionError) as error:
        raise UsageError(f"Cannot read {name!r}: {error.strerror}. Check the path.") from error
    except Exception as error:  # each layer of a damaged archive has errors of its own
        if delimiter := DELIMITERS.get(Path(name).suffix.lower()):
            code = _FROM_TEXT.format(path=name, delimiter=delimiter.strip(" ") or None)
            raise RecipeError(_needs_an_array(name, "text"), code) from error
        raise UsageError(
            f"{name!r} is damaged, or is not a .npy or .npz of numbers. "
            "Copy it again, or write it with numpy.save or numpy.savez."
        ) from error
    if not any(isinstance(array, np.ndarray) for array in arrays.values()):
        raise _recipe(name, "a zip archive without arrays", "zipfile", _IN_A_ZIP)
    return {key: array for key, array in arrays.items() if isinstance(array, np.ndarray)}


def encoded(outputs: Mapping[str, Array], suffix: str) -> bytes:
    """The outputs in the format that the suffix names. A .npy or a text holds one array."""
    file = io.BytesIO()
    if suffix == ".json":
        listed = {
            n: (y.astype(str) if y.dtype.kind == "S" else y).tolist() for n, y in outputs.items()
        }
        return json.dumps(listed).encode()
    if suffix == ".npz":  # unlike `numpy.savez`, for any names; none becomes a path in the archive
        with zipfile.ZipFile(file, "w") as archive:
            for name, y in outputs.items():
                member = re.sub(r"[/\\]", "_", plain(name)) + ".npy"
                archive.writestr(member, encoded({name: y}, ".npy"))
        return file.getvalue()
    (y,) = outputs.values()
    if suffix in DELIMITERS:
        np.savetxt(file, y.reshape(len(y), -1).astype(str), "%s", DELIMITERS[suffix])
    else:
        np.save(file, y, allow_pickle=False)
    return file.getvalue()


def _recipe(name: str, what: str, module: str, files: str) -> RecipeError:
    code = _FROM_IMAGES.format(module=module, files=files.format(name, _IMAGES))
    return RecipeError(_needs_an_array(name, what), code)


def _needs_an_array(name: str, what: str) -> str:
    return (
        f"{name!r} is {what}, and only you know how the model's inputs are prepared. "
        "Make a NumPy array with lines like these, and give that file:"
    )
