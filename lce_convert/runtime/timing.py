"""Measure latency."""

import itertools
import platform
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lce_convert import flatbuffer
from lce_convert.common.arrays import Array
from lce_convert.errors import InterpreterError
from lce_convert.flatbuffer import Tensor
from lce_convert.runtime.backend import Switches
from lce_convert.runtime.runner import BACKENDS, Runner


@dataclass(frozen=True)
class Timing:
    runtime: str
    kernel: str | None
    xnnpack: bool
    threads: int
    ms: float


def benchmark(content: bytes, threads: Sequence[int], runs: int) -> list[Timing]:
    """Time each combination of kernel, XNNPACK and threads that can run the file."""
    model = flatbuffer.read(content)
    *tuned, expanded = (backend.kernels(model, Switches()) for backend in BACKENDS)
    kernels = [kernel for offered in tuned for kernel in offered] or expanded
    ready = []
    failure = None
    for kernel, xnnpack, count in itertools.product(kernels, (True, False), threads):
        try:
            runner = Runner(model, Switches(count, xnnpack, kernel), content)
            ready.append((runner, xnnpack, count, one_call(runner)))
        except InterpreterError as error:
            failure = error
    if failure and not ready:
        raise failure
    samples = interleaved([call for *_, call in ready], runs)
    return [
        Timing(runner.runtime, runner.kernel, xnnpack, count, 1e3 * statistics.median(seconds))
        for (runner, xnnpack, count, _), seconds in zip(ready, samples, strict=True)
    ]


def one_call(runner: Runner) -> Callable[[], Any]:
    """A call of the first signature on made-up inputs, warmed up."""
    key, signature = next(iter(runner.signatures.items()))
    call = partial(runner.call, key, list(map(made_up, signature.inputs.values())))
    call()
    return call


def interleaved(calls: Sequence[Callable[[], Any]], runs: int) -> list[list[float]]:
    """The seconds that each call took. They take turns, so that noise hits them alike."""
    seconds: list[list[float]] = [[] for _ in calls]
    for _ in range(runs):
        for call, taken in zip(calls, seconds, strict=True):
            call()  # so that the timed one finds its own weights in the cache
            start = time.perf_counter()
            call()
            taken.append(time.perf_counter() - start)
    return seconds


def platform_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    named = (line for line in lines if line.lower().startswith(("model name", "model\t\t: r")))
    processor = next((line.partition(":")[2].strip() for line in named), platform.processor())
    return f"{platform.system()} {platform.machine()}, {processor}".rstrip(", ")


def made_up(tensor: Tensor, whole_number: int = 0) -> Array:
    if tensor.dtype == "string":
        return np.full(tensor.shape, b"", object)
    if tensor.dtype.startswith("float"):  # within (0, 1), in case the floats are ids
        return np.random.default_rng(0).random(tensor.shape).astype(tensor.dtype)
    return np.full(tensor.shape, whole_number, tensor.dtype)
