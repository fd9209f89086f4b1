"""The generated C, compiled for this machine."""

import ctypes
import shutil
import subprocess
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.common.child import Remote
from lce_convert.common.files import scratch_folder
from lce_convert.firmware.sources import sources
from lce_convert.flatbuffer import Model
from lce_convert.runtime.backend import Switches

IN_C = Switches(xnnpack=False, kernel="c")
_FLAGS = ("-std=c99", "-O2", "-shared", "-fPIC")


def compiler() -> str | None:
    return next(filter(None, map(shutil.which, ("cc", "gcc", "clang"))), None)


class OnC:
    """Generated C as a back end. It runs only when it is asked for, and in another process."""

    KERNELS: ClassVar[Sequence[str]] = ("c",)

    @staticmethod
    def runtime_for(model: Model) -> str:
        return "c"

    @staticmethod
    def kernels(model: Model, switches: Switches) -> Sequence[str]:
        return OnC.KERNELS if switches.kernel in OnC.KERNELS else ()

    def __init__(self, model: Model, content: bytes | None, switches: Switches) -> None:
        (self.signature,) = model.entry_points().values()
        with scratch_folder() as folder:
            library = Path(folder, "model.so")
            library.write_bytes(_compiled(tuple(sources(model, "model").items())))
            self.function = Remote(_Function, str(library), "model_run")

    def run(self, key: str, inputs: Sequence[Array]) -> list[Array]:
        pairs = zip(inputs, self.signature.inputs.values(), strict=True)
        given = [np.ascontiguousarray(x, t.dtype).reshape(t.shape) for x, t in pairs]
        results = [(y.shape, y.dtype) for y in self.signature.outputs.values()]
        return list(self.function.call(given, results))


@lru_cache(maxsize=2)
def _compiled(files: tuple[tuple[str, str], ...]) -> bytes:
    """The shared library of these files, cached since a model with a state is loaded often."""
    with scratch_folder() as folder:
        for name, text in files:
            Path(folder, name).write_text(text)
        command = [str(compiler()), *_FLAGS, "model.c", "-o", "model.so", "-lm"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        return Path(folder, "model.so").read_bytes()


class _Function:
    def __init__(self, library: str, name: str) -> None:
        self.function = ctypes.CDLL(library)[name]

    def call(self, inputs: list[Array], results: list[tuple[Any, str]]) -> list[Array]:
        outputs = [np.empty(shape, dtype) for shape, dtype in results]
        self.function(*(ctypes.c_void_p(array.ctypes.data) for array in (*inputs, *outputs)))
        return outputs
