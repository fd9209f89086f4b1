"""Shrink trained models with lce-convert and its peers, and write docs/trained-models.md."""

import functools
import logging
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import chart
import numpy as np
import onnx
from ai_edge_quantizer import quantizer, recipe
from catalog import WORK
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from pretrained import (
    Pretrained,
    Run,
    calls_of,
    minilm,
    on_onnxruntime,
    quantize_statically,
    resnet18,
)

import lce_convert
from lce_convert import flatbuffer
from lce_convert.runtime import timing

DOCS = Path(__file__).parent.parent / "docs"
OURS, ORT, GOOGLE = "lce-convert", "onnxruntime", "ai-edge-quantizer"
HEADLINE = {
    "onnxruntime, to int8": (ORT, "dynamic int8"),
    "Google's ai-edge-quantizer, to int8": (GOOGLE, "dynamic int8"),
    "lce-convert, with `quantize` and samples": (OURS, "`quantize`"),
    "onnxruntime, to 4 bits": (ORT, "4 bits in blocks"),
    "lce-convert, with `--max-size 12MB`": (OURS, "`--max-size 12MB`"),
}
BUDGETS = {"ResNet-18": ("9MB", "6MB"), "MiniLM": ("14.5MB", "12MB")}


class Variant(NamedTuple):
    tool: str
    setting: str
    path: Path
    seconds: float | None = None  # of our conversion


def ours(model: Pretrained, setting: str, source: Path, *flags: object) -> Variant:
    path = WORK / f"{model.path.stem}.{''.join(filter(str.isalnum, setting))}.tflite"
    command = [sys.executable, "-m", "lce_convert", source, "-o", path, "--no-verify", *flags]
    start = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return Variant(OURS, setting, path, time.perf_counter() - start)


def by_onnxruntime(model: Pretrained) -> Iterator[Variant]:
    """Its int8 file comes first, since the times are measured against that."""
    path = model.path.with_suffix(".int8.onnx")
    if "image" in model.fit:
        as_ops, unsigned = quantization.QuantFormat.QOperator, quantization.QuantType.QUInt8
        options = {"quant_format": as_ops, "activation_type": unsigned, "per_channel": True}
        yield Variant(
            ORT, "static int8", quantize_statically(model.path, path, model.fit, **options)
        )
        return
    quantization.quantize_dynamic(model.path, path, per_channel=True)
    yield Variant(ORT, "dynamic int8", path)
    rounder = MatMulNBitsQuantizer(
        onnx.load(model.path), block_size=32, is_symmetric=True, accuracy_level=4
    )
    rounder.process()
    onnx.save(rounder.model.model, path := model.path.with_suffix(".int4.onnx"))
    yield Variant(ORT, "4 bits in blocks", path)


def by_google(floats: Path) -> Iterator[Variant]:
    model = flatbuffer.read(floats.read_bytes())
    for number, tensor in enumerate(model.subgraphs[0].tensors()):
        tensor.name = f"t{number}"  # It needs a name for each, which our files save.
    (floats := floats.with_suffix(".named.tflite")).write_bytes(flatbuffer.write(model))
    for setting, rules in (
        ("dynamic int8", recipe.dynamic_wi8_afp32),
        ("dynamic int4", recipe.dynamic_wi4_afp32),
    ):
        path = floats.with_suffix(f".{rules.__name__}.tflite")
        path.write_bytes(quantizer.Quantizer(str(floats), rules()).quantize().quantized_model)
        yield Variant(GOOGLE, setting, path)


def variants(name: str, model: Pretrained) -> list[Variant]:
    np.savez(samples := model.path.with_suffix(".npz"), **model.fit)
    found = [*by_onnxruntime(model), floats := ours(model, "float", model.path)]
    found += by_google(floats.path)
    found.append(ours(model, "onnxruntime's int8 file", found[0].path))
    found.append(
        ours(model, "`quantize`", model.path, "--data", samples, "--passes", "default,quantize")
    )
    for size in BUDGETS[name]:
        found.append(
            ours(model, f"`--max-size {size}`", model.path, "--data", samples, "--max-size", size)
        )
    return found


class Result(NamedTuple):
    variant: Variant
    size: int
    error: float
    time: float  # as a share of onnxruntime's in int8


def run_of(path: Path) -> Run:
    if path.suffix == ".onnx":
        return on_onnxruntime(path)
    interpreter = lce_convert.Interpreter(path)
    return lambda inputs: next(iter(interpreter.run(inputs).values()))


def measure(name: str, model: Pretrained) -> list[Result]:
    found, call = variants(name, model), next(calls_of(model.unseen))
    runs = [run_of(variant.path) for variant in found]
    times = [*map(min, timing.interleaved([functools.partial(run, call) for run in runs], 30))]
    return [
        Result(variant, variant.path.stat().st_size, model.error_of(run), seconds / times[0])
        for variant, run, seconds in zip(found, runs, times, strict=True)
    ]


def table_of(results: list[Result]) -> str:
    rows = [
        "| Tool | Setting | Bytes | Error | Time | Seconds to convert |",
        "|---|---|---:|---:|---:|---:|",
    ]
    for variant, size, error, time_taken in results:
        spent = f"{variant.seconds:.0f}" if variant.seconds else "-"
        figures = f"{size:,} | {error:.3f} | {time_taken:.2f} | {spent}"
        rows.append(f"| {variant.tool} | {variant.setting} | {figures} |")
    return "\n".join(rows)


def points_of(results: list[Result]) -> dict[str, chart.Points]:
    """Each tool's points of size and error."""
    shrunk = [x for x in results if x.variant.tool != OURS or x.variant.setting.startswith("`")]
    return {
        tool: [(x.size, x.error) for x in shrunk if x.variant.tool == tool]
        for tool in (OURS, ORT, GOOGLE)
    }


def write_headline(minilm_results: list[Result]) -> None:
    found = {(x.variant.tool, x.variant.setting): x for x in minilm_results}
    readme = DOCS.parent / "README.md"
    text = readme.read_text()
    for title, key in HEADLINE.items():
        _, size, error, time_taken = found[key]
        row = f"| {title} | {size / 1e6:.1f} | {error:.3f} | {time_taken:.2f} |"
        text = re.sub(f"{re.escape(f'| {title} |')}.*", row, text)
    readme.write_text(text)


def main() -> None:
    logging.disable(logging.WARNING)
    WORK.mkdir(parents=True, exist_ok=True)
    models = {"ResNet-18": resnet18(WORK, 32, 63), "MiniLM": minilm(WORK, 128, 64)}
    results = {name: measure(name, model) for name, model in models.items()}
    chart.draw_errors(
        {name: points_of(each) for name, each in results.items()}, DOCS / "trained-models.svg"
    )
    tools = "ai-edge-litert", ORT, GOOGLE
    text = (
        Path(__file__)
        .with_name("trained.md")
        .read_text()
        .format(
            machine=timing.platform_name(),
            versions=", ".join(f"{tool} {version(tool)}" for tool in tools),
            resnet=table_of(results["ResNet-18"]),
            minilm=table_of(results["MiniLM"]),
        )
    )
    (DOCS / "trained-models.md").write_text(text)
    write_headline(results["MiniLM"])


if __name__ == "__main__":
    main()
