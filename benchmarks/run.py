"""Measure everything, and write docs/benchmarks.md. `run.py PART...` measures only those parts."""

import json
import statistics
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

import page
from catalog import REPORTED, WORK, ZOO, converters_of

from lce_convert import flatbuffer
from lce_convert.runtime import timing
from lce_convert.runtime.runner import Runner, Switches

Figures = dict[str, Any]
KERNELS = {"default": ("default", False), "indirect": ("indirect", True)}  # and XNNPACK or not


def worker(*arguments: object) -> Figures:
    print(*arguments, flush=True)
    command = [sys.executable, str(Path(__file__).with_name("worker.py")), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr[-3000:])
    return dict(json.loads(done.stdout.splitlines()[-1]))


def file_of(name: str, variant: str) -> Path:
    return WORK / f"{name}.{variant}.tflite"


def milliseconds(files: dict[str, Path], switches: Switches, runs: int) -> dict[str, float]:
    runners = [Runner(flatbuffer.read(path.read_bytes()), switches) for path in files.values()]
    seconds = timing.interleaved([timing.one_call(runner) for runner in runners], runs)
    return {name: 1e3 * min(s) for name, s in zip(files, seconds, strict=True)}


def conversions() -> Figures:
    return {
        name: {c: worker("convert", name, c, file_of(name, c)) for c in converters_of(name)}
        for name in (*ZOO, *REPORTED)
    }


def latency() -> Figures:
    results: Figures = {}
    for name in (*ZOO, *REPORTED):
        for kernel, (choice, xnnpack) in KERNELS.items():
            files = {c: file_of(name, c) for c in converters_of(name) if xnnpack or c != "stock"}
            runs = 200 if name not in ZOO else 40 if xnnpack else 15
            for threads in (1, 2):
                figures = milliseconds(files, Switches(threads, xnnpack, choice), runs)
                results.setdefault(name, {})[f"{kernel} {threads}"] = figures
    return results


def scaling() -> Figures:
    names = "16 blocks", "160 blocks", "16 blocks, 10 times the weights", "2.4 GB of float weights"
    return {name: worker("convert", name, "ours", file_of(name, "ours")) for name in names}


def tables() -> Figures:
    results = {}
    for name in ("100,000 rows", "1,000,000 rows"):
        for form, source in ((".h5", WORK / "table.h5"), ("SavedModel", WORK / "table")):
            worker("save", name, source)
            flags = "--passes", "cast_tables", "-o", file_of(name, "command")
            results[f"{name}, {form}"] = worker("command", source, *flags)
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
    files = {
        p: file_of("weight-only", str(i))
        for i, p in enumerate(("default", "default,palettize", "default,palettize:xnnpack"))
    }
    results = {
        passes: worker("convert", "weight-only", "ours", file, passes)
        for passes, file in files.items()
    }
    for passes, figure in milliseconds(files, Switches(), 50).items():
        results[passes] |= {"ms": figure, "running": worker("infer", files[passes])["peak"]}
    results["cluster"] = worker(
        "convert", "10 million float weights", "ours", file_of("float", "cluster"), "cluster"
    )
    results["quantize"] = worker(
        "convert", "QuickNet", "ours", file_of("QuickNet", "int8"), "default,quantize"
    )
    timing.one_call(Runner(flatbuffer.read(file_of("QuickNet", "int8").read_bytes())))
    return results


def start_up() -> Figures:
    runs = [worker("start_up") for _ in range(3)]
    return {key: statistics.median(run[key] for run in runs) for key in runs[0]}


def main(chosen: list[str]) -> None:
    WORK.mkdir(parents=True, exist_ok=True)
    parts = (conversions, latency, scaling, tables, shrinking, start_up)
    for part in parts:
        if not chosen or part.__name__ in chosen:
            (WORK / f"{part.__name__}.json").write_text(json.dumps(part(), indent=1))
    paths = {part.__name__: WORK / f"{part.__name__}.json" for part in parts}
    if all(path.exists() for path in paths.values()):
        software = f"TensorFlow {version('tensorflow')} and LCE {version('larq-compute-engine')}"
        results = {name: json.loads(path.read_text()) for name, path in paths.items()}
        page.write(results, f"{timing.platform_name()}, with {software}")


if __name__ == "__main__":
    main(sys.argv[1:])
