"""Measure everything, and write docs/benchmarks.md. `run.py PART...` measures only those parts."""

import functools
import json
import math
import runpy
import statistics
import subprocess
import sys
import timeit
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import page
from browser import measure as in_chromium
from catalog import MICRO, ON_LITERT, REPORTED, WORK, ZOO, converters_of

from lce_convert import Interpreter, _kernels, flatbuffer
from lce_convert.flatbuffer import lce
from lce_convert.runtime import timing
from lce_convert.runtime.backend import Switches
from lce_convert.runtime.runner import Runner

Figures = dict[str, Any]
EXAMPLES = Path(__file__).parent.parent / "examples"
LCE_SETTINGS = [
    Switches(1, xnnpack, k) for k in ("indirect", "default") for xnnpack in (True, False)
]


def worker(*arguments: object) -> Figures:
    print(*arguments, flush=True)
    command = [sys.executable, str(Path(__file__).with_name("worker.py")), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr[-3000:])
    return dict(json.loads(done.stdout.splitlines()[-1]))


def file_of(name: str, variant: str) -> Path:
    return WORK / f"{name}.{variant}.tflite"


def call_of(path: Path, switches: Switches) -> Callable[[], Any]:
    return timing.one_call(Runner(flatbuffer.read(path.read_bytes()), switches))


def milliseconds(calls: dict[str, Callable[[], Any]], runs: int) -> dict[str, float]:
    seconds = timing.interleaved(list(calls.values()), runs)
    return {name: 1e3 * min(s) for name, s in zip(calls, seconds, strict=True)}


def fastest_on_lce(path: Path) -> Callable[[], Any]:
    calls = {str(switches): call_of(path, switches) for switches in LCE_SETTINGS}
    trial = milliseconds(calls, 2)
    return calls[min(trial, key=trial.__getitem__)]


def conversions() -> Figures:
    return {
        name: {c: worker("convert", name, c, file_of(name, c)) for c in converters_of(name)}
        for name in (*ZOO, *REPORTED)
    }


def multiply_adds(path: Path) -> dict[str, int]:
    counts = {"binary": 0, "float": 0}
    for op in flatbuffer.read(path.read_bytes()).operators():
        if op.code == lce.CONV:
            pixels, filters = math.prod(op.output.shape[:3]), op.input(1).shape
            channels = min(lce.options(op)["channels_in"], 32 * filters[3])
            counts["binary"] += pixels * math.prod(filters[:3]) * channels
        elif op.code in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"):
            counts["float"] += math.prod(op.output.shape[:-1]) * op.input(1).size
    return counts


def latency() -> Figures:
    results: Figures = {}
    gauges = {kind: file_of(kind, "rate") for kind in ("binary", "float")}
    for kind, path in gauges.items():
        worker("convert", f"{kind} rate", "ours", path)
    for name in (*ZOO, *REPORTED):
        ours = file_of(name, "ours")
        calls = {isa: call_of(ours, Switches(kernel=isa)) for isa in _kernels.instruction_sets()}
        calls["two threads"] = call_of(ours, Switches(2))
        calls["ours on LCE"] = fastest_on_lce(ours)
        if "lce" in converters_of(name):
            calls["LCE"] = fastest_on_lce(file_of(name, "lce"))
        calls["stock"] = call_of(file_of(name, "stock"), Switches())
        calls |= {kind: call_of(path, Switches()) for kind, path in gauges.items()}
        ms = results[name] = milliseconds(calls, 12 if name in ZOO else 200)
        counts = multiply_adds(ours)
        ms["limit"] = sum(ms[k] * counts[k] / multiply_adds(path)[k] for k, path in gauges.items())
    return results


def rivals() -> Figures:
    files = {name: file_of(name, "rival") for name in ("ours", "MobileNet")}
    worker("rivals", *files.values())
    return milliseconds({name: call_of(path, Switches()) for name, path in files.items()}, 300)


def on_tuned_kernels(path: Path) -> dict[str, Callable[[], Any]]:
    tuned = [isa for isa in _kernels.instruction_sets() if isa != "portable"]
    return {isa: call_of(path, Switches(kernel=isa)) for isa in tuned}


def planes() -> Figures:
    results = {}
    files = {form: file_of("planes", form) for form in ("planes", "integers", "float")}
    for inputs, kernel in ((2, 1), (3, 1), (2, 2), (4, 2), (4, 4)):
        worker("planes", inputs, kernel, *files.values())
        calls = {"float": call_of(files["float"], Switches())}
        for form in ("planes", "integers"):
            calls |= {f"{form} {isa}": c for isa, c in on_tuned_kernels(files[form]).items()}
        results[f"{inputs} x {kernel}"] = milliseconds(calls, 200)
    return results


def widths() -> Figures:
    results = {}
    for name in worker("widths")["names"]:
        others = "float", "lce", "int8", "narrow"
        calls = {variant: call_of(file_of(name, variant), Switches()) for variant in others}
        calls |= on_tuned_kernels(file_of(name, "delegate"))
        if (peer := WORK / f"{name}.onnx").exists():
            calls["onnxruntime"] = on_onnxruntime(peer)
        results[name] = milliseconds(calls, 200)
    return results


def on_onnxruntime(path: Path) -> Callable[[], Any]:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    (x,) = session.get_inputs()
    return functools.partial(session.run, None, {x.name: np.ones(x.shape, np.float32)})


def litert() -> Figures:
    results = {}
    for name in ON_LITERT:
        files = {each: file_of(name, each) for each in ("litert", "stock")}
        worker("convert", name, "litert", files["litert"])
        calls = {each: call_of(file, Switches()) for each, file in files.items()}
        ms = milliseconds(calls, 25 if name in ZOO else 200)
        results[name] = {
            each: {"bytes": f.stat().st_size, "ms": ms[each]} for each, f in files.items()
        }
    return results


def budgets() -> Figures:
    return worker("budgets")


def firmware() -> Figures:
    board, results = runpy.run_path(str(EXAMPLES / "firmware/emulate.py")), {}
    for name in (*MICRO, "MNIST"):
        shape = worker("firmware", name, folder := WORK / "network")["shape"]
        sample = np.random.default_rng(0).uniform(-100, 100, tuple(shape))
        runs = {core: board["emulate"](folder, sample, core) for core in board["CORES"]}
        flash, ram = board["footprint"](folder)
        given = sample.size * (1 if name in MICRO else 4)
        results[name] = {core: run.instructions for core, run in runs.items()}
        results[name] |= {"RAM": ram + runs["M4"].stack + given, "Flash": flash}
    return results


def browser() -> Figures:
    subprocess.run([sys.executable, EXAMPLES / "digits.py", WORK / "demo"], check=True)
    source, site = WORK / "demo/model.h5", WORK / "site"
    worker("command", source, "--format", "c", "-o", WORK / "network")
    runpy.run_path(str(EXAMPLES / "browser/build.py"))["build"](WORK / "network", site)
    worker("command", source, "--target", "litert", "-o", site / "model.tflite")
    return in_chromium(site)


def call_overhead() -> Figures:
    """The microseconds of one sample through the MLP, by `predict` and by LiteRT's own calls."""
    from ai_edge_litert.interpreter import Interpreter as LiteRT

    path = file_of("MLP", "ours")
    ours, bare = Interpreter(path), LiteRT(str(path), experimental_delegates=[_kernels.delegate()])
    bare.allocate_tensors()
    x = np.ones(ours.input_shapes[0], np.float32)
    calls = {"predict": lambda: ours.predict(x), "invoke": bare.invoke}
    return {n: 1e3 * min(timeit.repeat(call, number=1000, repeat=30)) for n, call in calls.items()}


def scaling() -> Figures:
    names = "16 blocks", "160 blocks", "16 blocks, 10 times the weights", "2.4 GB of float weights"
    return {name: worker("convert", name, "ours", file_of(name, "ours")) for name in names}


def tables() -> Figures:
    worker("save", "1,000,000 rows", source := WORK / "table.h5")
    flags = "--passes", "cast_tables", "-o", file_of("table", "command")
    results = {"command": worker("command", source, *flags)}
    variants = {"float32": ("ours", "default"), "stock float16": ("stock float16", "default")}
    variants |= {
        f"cast_tables:dtype={t}": ("ours", f"cast_tables:dtype={t}")
        for t in ("float16", "int8", "int4")
    }
    for variant, (converter, passes) in variants.items():
        file = file_of("table", "variant")
        results[variant] = worker("convert", "1,000,000 rows", converter, file, passes)
        results[variant]["running"] = worker("infer", file)["peak"]
    return results


def shrinking() -> Figures:
    results = {}
    results["cluster"] = worker(
        "convert", "10 million float weights", "ours", file_of("float", "cluster"), "cluster"
    )
    results["quantize"] = worker(
        "convert", "QuickNet", "ours", file_of("QuickNet", "int8"), "default,quantize"
    )
    call_of(file_of("QuickNet", "int8"), Switches())
    return results


def start_up() -> Figures:
    runs = [worker("start_up") for _ in range(3)]
    return {key: statistics.median(run[key] for run in runs) for key in runs[0]}


def main(chosen: list[str]) -> None:
    WORK.mkdir(parents=True, exist_ok=True)
    parts = (
        *(conversions, latency, rivals, widths, planes, litert, budgets, firmware, browser),
        *(call_overhead, scaling, tables, shrinking, start_up),
    )
    for part in parts:
        if not chosen or part.__name__ in chosen:
            (WORK / f"{part.__name__}.json").write_text(json.dumps(part(), indent=1))
    paths = {part.__name__: WORK / f"{part.__name__}.json" for part in parts}
    if all(path.exists() for path in paths.values()):
        software = (
            f"TensorFlow {version('tensorflow')}, LiteRT {version('ai-edge-litert')} "
            f"and LCE {version('larq-compute-engine')}"
        )
        results = {name: json.loads(path.read_text()) for name, path in paths.items()}
        page.write(results, f"{timing.platform_name()}, with {software}")


if __name__ == "__main__":
    main(sys.argv[1:])
