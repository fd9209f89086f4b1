"""Where a command's results go."""

import os
from collections.abc import Sequence
from pathlib import Path

from lce_convert.common import files
from lce_convert.errors import OutputError
from lce_convert.firmware.sources import MARK, file_names
from lce_convert.loading.files import Found, ModelFile, OnnxFile, TfliteFile


def usual_path(model: Found, *, in_c: bool) -> Path:
    """The default output, which lies beside the model."""
    path = model.path if model.path.name not in ("", "..") else model.path.resolve()
    stem = path.stem if isinstance(model, ModelFile | OnnxFile | TfliteFile) else path.name
    if in_c:
        return path.with_name(stem if stem != path.name else f"{stem}_c")
    suffix = ".small.tflite" if isinstance(model, TfliteFile) else ".tflite"
    return path.with_name(stem + suffix)


def file_path(given: str | None, usual: Path) -> Path:
    """The file to write. A folder, or a name that ends in a slash, gets one of the usual name."""
    if not given:
        return usual
    is_folder = given.endswith(("/", os.sep)) or os.path.isdir(given)
    return Path(given, usual.name) if is_folder else Path(given)


def check(path: Path, given: str | None, inputs: Sequence[Path]) -> None:
    """Refuse an output that cannot be written. A folder named with a slash need not exist yet."""
    is_new = path != Path(given or path) and not path.parent.exists()
    files.check_writable(path.parent if is_new else path, inputs, folder=is_new)


def check_c_folder(folder: Path, inputs: Sequence[Path]) -> None:
    """Check the folder for C. It may hold other firmware, and C that an earlier run wrote."""
    if folder.is_file():
        raise OutputError(
            f"The C would go in the folder {str(folder)!r}, but that is a file. "
            "Name another folder with -o."
        )
    if not folder.is_dir():
        files.check_writable(folder, inputs, folder=True)
        return
    for name in file_names(folder.resolve().name):
        path = folder / name
        files.check_writable(path, inputs)
        if path.exists() and not path.read_bytes().startswith(MARK.encode()):
            raise OutputError(
                f"{str(path)!r} was not written by lce-convert, and would be lost. "
                "Move it, or choose another folder."
            )


def write(path: Path, content: bytes) -> None:
    if path.parent.exists():
        files.write_file(path, content)
    else:
        files.write_files(path.parent, {path.name: content})
