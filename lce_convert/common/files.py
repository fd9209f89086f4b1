"""Keep to the files that we were given, and write results whole or not at all."""

import contextlib
import errno
import os
import re
import secrets
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from lce_convert.errors import Error, ModelError, OutputError

_CANNOT_WRITE = (
    errno.ENOSPC,
    errno.EDQUOT,
    errno.EFBIG,
    errno.EROFS,
    errno.EACCES,
    errno.ENOENT,
    errno.ENOTDIR,
)


def check_writable(path: Path, inputs: Iterable[Path] = (), *, folder: bool = False) -> None:
    """Refuse an output that cannot be written or would destroy an input, before any work."""
    target = path.resolve()
    for source in map(Path.resolve, inputs):
        if target == source or (target.exists() and source.exists() and target.samefile(source)):
            raise OutputError(f"The output {str(path)!r} is also an input. Choose another path.")
        if source in target.parents and (
            folder or (target.exists() and target.suffix not in (".tflite", ".json"))
        ):
            raise OutputError(
                f"The output {str(path)!r} lies inside the input. Choose another path."
            )
    if folder and target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise OutputError(f"{str(path)!r} exists already. Remove it, or choose another path.")
    if not folder and target.exists() and not target.is_file():
        raise OutputError(f"{str(path)!r} is not a regular file. Give the name of a file to write.")
    if not folder and target.is_file() and _is_a_source_model(target):
        raise OutputError(
            f"{str(path)!r} is a saved model, which would be lost. Choose another path."
        )
    if not target.parent.is_dir():
        raise OutputError(
            f"The folder {str(path.parent)!r} does not exist. Create it, or choose another."
        )
    with _staged(path) as trial:
        trial.touch()


def _is_a_source_model(path: Path) -> bool:
    with contextlib.suppress(OSError, zipfile.BadZipFile), path.open("rb") as file:
        head = file.read(4)
        is_keras = head == b"PK\x03\x04" and "config.json" in zipfile.ZipFile(file).namelist()
        return (
            is_keras
            or head == b"\x89HDF"
            or (any(path.parent.glob("saved_model.pb")) and path.suffix == ".pb")
        )
    return False


def inside(folder: Path, path: Path) -> Path:
    """The path, if it leads to a file of this SavedModel."""
    if not path.resolve().is_relative_to(folder.resolve()):
        raise ModelError(
            f"{str(path)!r} lies outside the SavedModel. "
            "If it is a link that you trust, copy the folder with `cp -rL`."
        )
    return path


def write_file(path: Path, content: bytes) -> None:
    with _staged(path) as staged:
        with staged.open("wb") as file:
            file.write(content)
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, staged)
        staged.replace(path.resolve())


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A folder to fill, which takes the place of `path` once it is complete."""
    with _staged(path) as staged:
        staged.mkdir()
        yield staged
        staged.replace(path.resolve())


def write_files(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Write files into a folder that may hold others. None appears until all are written."""
    with contextlib.ExitStack() as stack:
        target = folder if folder.is_dir() else stack.enter_context(new_folder(folder))
        staged = {name: stack.enter_context(_staged(target / name)) for name in contents}
        for name, path in staged.items():
            path.write_bytes(contents[name])
        for name, path in staged.items():
            path.replace(target / name)


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    where = "a temporary folder"
    try:
        where = repr(tempfile.gettempdir())
        with tempfile.TemporaryDirectory(
            prefix="lce-convert-", ignore_cleanup_errors=True
        ) as folder:
            yield Path(folder)
    except OSError as error:
        if isinstance(error, Error) or error.errno not in _CANNOT_WRITE:
            raise
        raise OutputError(
            f"Cannot write a temporary file in {where}: {error.strerror}. "
            "Make room there, or set TMPDIR to another folder."
        ) from error


@contextlib.contextmanager
def alias(path: Path, name: str) -> Iterator[Path]:
    """The same file or folder under another name, for a library that would misread its own."""
    with scratch_folder() as folder:
        if sys.platform != "win32":
            os.symlink(path.absolute(), folder / name)
        elif path.is_dir():
            shutil.copytree(path.absolute(), folder / name)
        else:
            shutil.copyfile(path.absolute(), folder / name)
        yield folder / name


def readable_by_tensorflow(folder: Path) -> contextlib.AbstractContextManager[Path]:
    """The folder under a path that TensorFlow does not take for a shell pattern."""
    is_pattern = re.search(r"[][*?]", str(folder.absolute()))
    return alias(folder, "model") if is_pattern else contextlib.nullcontext(folder)


@contextlib.contextmanager
def _staged(path: Path) -> Iterator[Path]:
    staged = path.resolve().with_name(f".lce-convert-{secrets.token_hex(4)}")
    try:
        yield staged
    except OSError as error:
        cause = error.strerror or error
        raise OutputError(f"Cannot write {str(path)!r}: {cause}. Choose another path.") from error
    finally:
        shutil.rmtree(staged, ignore_errors=True)
        with contextlib.suppress(OSError):
            staged.unlink()
