"""Choose a runtime and a kernel for a model, and call it."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from lce_convert import flatbuffer
from lce_convert.common.arrays import Array
from lce_convert.common.child import CrashError, Remote
from lce_convert.common.data import Specs
from lce_convert.common.text import gist, plain
from lce_convert.errors import InterpreterError
from lce_convert.flatbuffer import Model, lce
from lce_convert.runtime.backend import Backend, Switches
from lce_convert.runtime.on_c import OnC
from lce_convert.runtime.on_delegate import OnDelegate
from lce_convert.runtime.on_lce import OnLce
from lce_convert.runtime.on_litert import OnLitert
from lce_convert.targets.obstacles import xnnpack_refuses

BACKENDS: tuple[type[Backend], ...] = (OnC, OnDelegate, OnLce, OnLitert)  # preferred first


class MissingKernelError(InterpreterError):
    """The file may well be right, but nothing that is installed has one of its ops."""


class RuntimeCrashError(InterpreterError):
    """The runtime has crashed. Only an isolated runner lives to raise this."""


def choose(model: Model, switches: Switches) -> tuple[type[Backend], str | None]:
    """The kernel that was asked for if its runtime can run the model, or else the fastest."""
    able = {
        backend: kernels for backend in BACKENDS if (kernels := backend.kernels(model, switches))
    }
    if switches.kernel:
        for backend, kernels in able.items():
            if switches.kernel in (*backend.KERNELS, *kernels):
                return backend, switches.kernel
    fastest = next(iter(able))
    return fastest, able[fastest][0]


class Runner:
    """A model on the runtime that suits it. Threads may share one, and then take turns."""

    def __init__(
        self,
        model: Model,
        switches: Switches | None = None,
        content: bytes | None = None,
        *,
        isolated: bool = False,
    ) -> None:
        """Load a model, of which `content` may be the bytes. An isolated runtime may crash."""
        if unknown := lce.unknown_ops(model):
            raise MissingKernelError(
                f"The file has the custom op {plain(unknown[0].code)}. "
                "Run it in a build of LiteRT that registers it."
            )
        switches = switches or Switches()
        self.signatures = model.entry_points()
        self.lock = threading.Lock()
        backend, self.kernel = choose(model, switches)
        self.runtime = backend.runtime_for(model)
        xnnpack = switches.xnnpack and not xnnpack_refuses(model)
        switches = replace(switches, kernel=self.kernel, xnnpack=xnnpack)
        self.load: Callable[[], Any] = partial(backend, model, content, switches)
        if isolated and backend is not OnC:  # which never runs in this process
            self.load = partial(Remote, _open, backend, content or model, switches)
        self.reset()

    def reset(self) -> None:
        """Reset the state by loading the file again, since no runtime can reset every kind."""
        try:
            with self.lock:
                self.backend = self.load()
        except (RuntimeError, ValueError) as error:
            raise error if isinstance(error, InterpreterError) else self._failure(error) from error

    def specs(self, key: str) -> Specs:
        return {name: (t.dtype, t.dims) for name, t in self.signatures[key].inputs.items()}

    def run(self, key: str, inputs: Mapping[str, Array]) -> dict[str, Array]:
        signature = self.signatures[key]
        results = self.call(key, [inputs[name] for name in signature.inputs])
        return dict(zip(signature.outputs, results, strict=True))

    def call(self, key: str, inputs: Sequence[Array]) -> list[Array]:
        try:
            with self.lock:
                return list(self.backend.run(key, inputs))
        except (RuntimeError, ValueError, MemoryError) as error:
            raise self._failure(error) from error

    def _failure(self, error: Exception) -> InterpreterError:
        if isinstance(error, CrashError):
            return RuntimeCrashError(f"It crashes the {self.runtime} runtime.")
        if "Select TensorFlow op" in str(error):
            return MissingKernelError(
                "The file has Select TF ops, and this TensorFlow has no delegate for them. "
                "Run it with TensorFlow 2.16 to 2.19."
            )
        cause = "it refused the file or its inputs" if self.runtime == "lce" else gist(error)
        return InterpreterError(
            f"The {self.runtime} runtime failed: {cause}. "
            "Check that ids are in range, that no input is too short, and that the file is whole."
        )


def _open(backend: type[Backend], file: Model | bytes, switches: Switches) -> Backend:
    if isinstance(file, Model):
        return backend(file, None, switches)
    return backend(flatbuffer.read(file), file, switches)
