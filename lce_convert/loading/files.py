"""Tell what a file is by its content, and refuse what is wrong with it, without TensorFlow."""

import json
import os
import re
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from lce_convert.common.child import CrashError, child
from lce_convert.common.text import gist, size
from lce_convert.errors import ModelError
from lce_convert.flatbuffer.reader import IDENTIFIER, content_of, read
from lce_convert.loading.foreign import recipe_for
from lce_convert.loading.keras_config import screen

if TYPE_CHECKING:
    from lce_convert.loading.onnx.network import Network

LARGEST_UNPACKED = 16 << 30
LARGEST_CONFIG = 64 << 20
LARGEST_RATIO = 200  # of unpacked to packed size, once past LARGEST_CONFIG
_HDF5, _ZIP, _LFS = b"\x89HDF\r\n\x1a\n", b"PK\x03\x04", b"version https://git-lfs"
_ONNX = re.compile(rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a]")  # its version, and a later field
_AGAIN = "Copy or download it again."
_GIVE_A_MODEL = "Give a SavedModel, a .h5, a .keras, a .onnx or a .tflite."
_SAVE_WHOLE = "Build the model, load these weights into it, and save it with model.save()."


@dataclass(frozen=True)
class ModelFile:
    path: Path
    suffix: str  # that Keras expects for this content
    keras: int  # the major version that saved it
    config: dict[str, Any]


@dataclass(frozen=True)
class SavedModelFolder:
    path: Path


@dataclass(frozen=True)
class TfliteFile:
    path: Path


@dataclass(frozen=True)
class OnnxFile:
    path: Path
    network: "Network"


Found = ModelFile | SavedModelFolder | TfliteFile | OnnxFile


def identify(path: str | os.PathLike[str], *, allow_lambda: bool = False) -> Found:
    path = Path(path)
    try:
        found = _identify(path)
    except ModelError as error:
        raise ModelError(f"{str(path)!r} {error}") from error.__cause__
    except OSError as error:
        raise ModelError(f"Cannot read {str(path)!r}: {error.strerror}. Check the path.") from error
    if isinstance(found, ModelFile):
        screen(found.config, allow_lambda=allow_lambda)
    if isinstance(found, TfliteFile):
        read(content_of(path))  # which refuses a damaged one
    return found


def _identify(path: Path) -> Found:
    if path.is_dir():
        return _saved_model(path)
    head = _head(path)
    if path.name.lower() == "saved_model.pb":
        return _saved_model(path.absolute().parent)
    if head.startswith(_HDF5):
        return _h5(path)
    if head[4:8] == IDENTIFIER:
        return TfliteFile(path)
    if recipe := recipe_for(path, head):
        raise ModelError(recipe)
    if head.startswith(_ZIP):
        return _archive(path)
    if _ONNX.match(head) or path.suffix.lower() == ".onnx":
        from lce_convert.loading.onnx import network

        return OnnxFile(path, network.read(path))
    if head.lstrip().startswith(b"{"):
        raise ModelError("is JSON, with no weights. Save the whole model with model.save().")
    if path.suffix == ".index" or ".data-" in path.name:
        raise ModelError(f"is a checkpoint, with weights but no architecture. {_SAVE_WHOLE}")
    raise ModelError(
        "is not a Keras file, a SavedModel, an ONNX file or a .tflite. Give one of those."
    )


def _head(path: Path) -> bytes:
    if path.exists() and not path.is_file():
        raise ModelError("is not a regular file. Save the model to a file first.")
    with path.open("rb") as file:
        head = file.read(64)
    if not head:
        raise ModelError(f"is empty. {_AGAIN}")
    if head.startswith(_LFS):
        raise ModelError("is a Git LFS pointer, not the model. Run `git lfs pull`.")
    return head


def _saved_model(folder: Path) -> SavedModelFolder:
    if not (folder / "saved_model.pb").exists():
        inner = sorted(path.parent for path in folder.glob("*/saved_model.pb"))
        cure = f"Did you mean {str(inner[-1])!r}?" if inner else _GIVE_A_MODEL
        raise ModelError(f"is a folder without a saved_model.pb. {cure}")
    for file in (folder / "saved_model.pb", *folder.glob("variables/variables.index")):
        try:
            _head(file)
        except ModelError as error:
            raise ModelError(f"has a {file.name} that {error}") from None
    return SavedModelFolder(folder)


def _h5(path: Path) -> ModelFile:
    import h5py

    _try_elsewhere(path)
    try:
        with h5py.File(path, "r") as file:
            _screen_h5(file)
            config, version = file.attrs.get("model_config"), file.attrs.get("keras_version", "2")
            has_weights = "layer_names" in file.attrs or "layers" in file or "vars" in file
    except (OSError, KeyError, RuntimeError) as error:
        raise ModelError(f"is truncated or damaged. {_AGAIN}") from error
    if config is None and has_weights:
        raise ModelError(f"holds weights but no architecture. {_SAVE_WHOLE}")
    if config is None:
        raise ModelError(
            "is an HDF5 file, but not one of Keras. Give a file that model.save() wrote."
        )
    return ModelFile(path, ".h5", _major(version), _parse(config))


def _try_elsewhere(path: Path, *member: str) -> None:
    """Read an HDF5 file in another process first, and refuse it if that crashes."""
    from lce_convert.common.hdf5_trial import read_heaps

    try:
        child().call(read_heaps, str(path.absolute()), *member)
    except CrashError as error:
        raise ModelError(f"is truncated or damaged. {_AGAIN}") from error


def _screen_h5(file: Any) -> None:
    """Refuse an HDF5 file that points into other files, or declares too much data."""
    import h5py

    total = 0
    pending = [file]
    seen = {file.id}
    while pending:
        group = pending.pop()
        for name in group:
            if not isinstance(group.get(name, getlink=True), h5py.HardLink):
                raise ModelError(
                    "has a link, which may lead to another file. Save it again with Keras."
                )
            item = group[name]
            if isinstance(item, h5py.Dataset):
                if item.external or item.is_virtual:
                    raise ModelError("keeps weights in another file. Save it again with Keras.")
                total += item.nbytes if item.shape else 0
            elif isinstance(item, h5py.Group) and item.id not in seen:
                seen.add(item.id)
                pending.append(item)
    _check_unpacked(total)


def _archive(path: Path) -> ModelFile:
    import h5py

    try:
        with zipfile.ZipFile(path) as archive:
            members = {member.filename: member for member in archive.infolist()}
            _screen_archive(members)
            config = archive.read("config.json")
            metadata = _parse(archive.read("metadata.json")) if "metadata.json" in members else {}
            _try_elsewhere(path, "model.weights.h5")
            with archive.open("model.weights.h5") as weights, h5py.File(weights, "r") as file:
                _screen_h5(file)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, KeyError, RuntimeError) as error:
        raise ModelError(f"is truncated or damaged. {_AGAIN}") from error
    return ModelFile(path, ".keras", _major(metadata.get("keras_version", "3")), _parse(config))


def _screen_archive(members: dict[str, zipfile.ZipInfo]) -> None:
    if not {"config.json", "model.weights.h5"} <= members.keys():
        raise ModelError(
            "is a zip archive, but not a .keras one. Unpack it and give the model inside."
        )
    for name in members:
        parts = PurePosixPath(name.replace("\\", "/"))
        if parts.is_absolute() or ".." in parts.parts:
            raise ModelError(f"would unpack {name!r} outside its folder. Save it again with Keras.")
    unpacked = sum(member.file_size for member in members.values())
    packed = sum(member.compress_size for member in members.values())
    _check_unpacked(unpacked)
    text = max(
        members[name].file_size for name in members.keys() & {"config.json", "metadata.json"}
    )
    if text > LARGEST_CONFIG or unpacked > max(LARGEST_CONFIG, LARGEST_RATIO * packed):
        raise ModelError(
            f"unpacks to {size(unpacked)} from {size(packed)}, past the limit of {LARGEST_RATIO} "
            "times its size and 64 MiB of configuration. Save it again with Keras."
        )


def _check_unpacked(total: int) -> None:
    if total > LARGEST_UNPACKED:
        raise ModelError(f"unpacks to {size(total)}, past the limit of 16 GiB. Split the model.")


def _parse(text: Any) -> dict[str, Any]:
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError, RecursionError) as error:
        raise ModelError(f"has a damaged configuration ({gist(error)}). {_AGAIN}") from error


def _major(version: Any) -> int:
    text = version.decode() if isinstance(version, bytes) else str(version)
    return 3 if text.startswith("3") else 2
