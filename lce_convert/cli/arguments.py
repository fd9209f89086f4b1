"""The flags of each command."""

import argparse
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from absl.flags import argparse_flags

from lce_convert import __version__
from lce_convert.cli import terminal
from lce_convert.common.text import byte_count
from lce_convert.targets import TARGETS

_OTHER_COMMANDS = """other commands, each with its own --help:
  lce-convert inspect FILE     show where the bytes of a .tflite go
  lce-convert run FILE INPUT   run a .tflite on the samples in a .npy or .npz
  lce-convert benchmark FILE   measure the latency of a .tflite
  lce-convert passes           list the passes and their options"""
_PASS = re.compile(r"\w[\w,-]*([:=].*)?")


class _Parser(argparse_flags.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        terminal.complain("error", f"{message}. See `{self.prog} --help`.")
        raise SystemExit(2)


def parse(argv: list[str]) -> tuple[str, argparse.Namespace]:
    argv = ["--help"] if argv == ["help"] and not Path("help").exists() else argv
    command = argv.pop(0) if argv and argv[0] in _COMMANDS else "convert"
    define = _COMMANDS[command]
    parser = _Parser(
        prog="lce-convert" if command == "convert" else f"lce-convert {command}",
        description=define.__doc__,
        epilog=_OTHER_COMMANDS if command == "convert" else None,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
        inherited_absl_flags=None,
        add_help=False,  # absl would list a --helpfull that says no more
    )
    for flag in ("-h", "--help", "--helpshort", "--helpfull"):
        parser.add_argument(flag, action="help", help=argparse.SUPPRESS)
    define(parser)
    _add(parser, "--debug", "show tracebacks and TensorFlow's logs")
    parser.add_argument("--version", action="version", version=f"lce-convert {__version__}")
    args, rest = parser.parse_known_args(_joined(argv))
    if rest:
        is_output = hasattr(args, "output") and not rest[0].startswith("-")
        hint = ". An output needs -o" if is_output else ""
        parser.error(f"unrecognized arguments: {' '.join(rest)}{hint}")
    args.given = {word.partition("=")[0] for word in argv if word.startswith("--")}
    return command, args


def _add(group: Any, usage: str, meaning: str | None = None, **options: Any) -> None:
    """`usage` is as --help shows it. A flag without a value is a switch."""
    flags = [word for word in usage.split() if word.startswith("-")]
    if value := usage.split()[len(flags) :]:
        options["metavar"] = value[0]
    elif "choices" not in options:
        options.setdefault("action", "store_true")
    group.add_argument(*flags or [usage.lower()], help=meaning, **options)


def _convert(parser: Any) -> None:
    """Convert a model to a small .tflite or to C, check the result, and explain its size."""
    parser.usage = "%(prog)s MODEL [-o OUT] [options]"
    _add(
        parser,
        "MODEL",
        "a Keras file (.h5 or .keras), a SavedModel, a .onnx or a .tflite",
        type=Path,
    )

    add = partial(_add, parser.add_argument_group("common options"))
    add("-o --output OUT", "the file or folder to write; by default, beside the model")
    targets = "; ".join(f"{t.names[0]} is for {t.summary}" for t in dict.fromkeys(TARGETS.values()))
    where = f"where the file will run: {targets}. The default is lce, or delegate for --format c"
    add("--target NAME", where, choices=TARGETS, type=str.lower)
    add("--data FILE", "real samples, as a .npy or .npz, to check the result with", type=Path)
    add("--labels FILE", "the samples' labels, so that the report gives the accuracy", type=Path)
    add("--expect FILE", "the outputs that your own framework gave for the samples", type=Path)
    add("--max-size SIZE", "find the passes that fit in a size such as 32KB", type=_size)
    add("--max-ram SIZE", "with --format c, the RAM that a call may take", type=_size)
    passes = "the rewrites to apply, such as default,quantize; `lce-convert passes` lists them"
    add("--passes LIST", passes, action="append")
    formats = "tflite (the default), c for firmware, or saved_model for float16 TFRA tables"
    add("--format NAME", formats, choices=("tflite", "c", "saved_model"), type=str.lower)

    _imports(group := parser.add_argument_group("loading the model"))
    add, add_many = partial(_add, group), partial(_add, group, action="append", default=[])
    add("--allow-lambda", "run the Python code in Lambda layers; only for a file that you trust")
    batch = "how many samples one call takes, or dynamic for any number; the default is 1"
    add("--batch-size N", batch, type=_batch_size)
    shape = "set sizes that the model leaves open, as in 1,224,224,3 or image=-1,224,224,3"
    add_many("--input-shape SHAPE", shape, dest="input_shapes", type=_shape)
    add_many("--signature KEY", "convert only this entry point of a model that has several")

    add = partial(_add, group := parser.add_argument_group("checks and reports"))
    add("--tolerance X", "the error allowed, as a share of a channel's peak", type=_tolerance)
    loss = "the points of accuracy that a lossy pass may cost on your samples; the default is 5"
    add(
        "--max-loss N",
        f"{loss}. Without labels, the percent of answers that may change: 20",
        type=_percent,
    )
    add("--no-verify", "do not compare with the source", dest="verify", action="store_false")
    add("--strict", "fail if a layer of few values stays float")
    add("--explain", "list every rewrite that was declined, with the reason")
    add("--dump-dir DIR", "save the model after each stage", type=Path)
    _report_flags(group)

    add = partial(_add, parser.add_argument_group("types and special ops"))
    for end in ("input", "output"):
        types = ["float32", "int8", "uint8"] + (["bits"] if end == "output" else [])
        meaning = f"give each float {end} another type: {', '.join(types[1:])}"
        add(f"--inference-{end}-type TYPE", meaning, choices=types, type=str.lower)
    guess = partial(add, dest="experimental_default_int8_range", type=_range)
    guess("--default-int8-range LOW,HIGH", "guess every int8 range, only to measure latency")
    add("--select-tf-ops", "use TensorFlow's own kernels for the ops that LiteRT lacks")
    add("--allow-custom-ops", "keep ops that you will register with the runtime yourself")


def _inspect(parser: Any) -> None:
    """Show where the bytes of any .tflite go."""
    _add(parser, "FILE", "a .tflite, from any converter", type=Path)
    _report_flags(parser)


def _run(parser: Any) -> None:
    """Run any .tflite on the samples in a .npy, or a .npz with an array for each input."""
    _add(parser, "FILE", "a .tflite, from any converter", type=Path)
    _add(parser, "INPUT", "the samples", type=Path)
    _add(
        parser,
        "-o --output OUT",
        "a .npy, .npz, .csv or .json; by default, the outputs are printed",
    )
    _add(parser, "--signature KEY", "the entry point to run; by default, the first")
    _add(parser, "--threads N", "how many threads to use; the default is 1", type=_count, default=1)


def _benchmark(parser: Any) -> None:
    """Measure the latency of any .tflite on each kernel, with and without XNNPACK."""
    _add(parser, "FILE", "a .tflite, from any converter", type=Path)
    _add(
        parser,
        "--threads LIST",
        "the numbers of threads to try; the default is 1,2",
        type=_counts,
        default=[1, 2],
    )
    _add(parser, "--runs N", "how many calls to time; the default is 10", type=_count, default=10)
    _add(parser, "--profile", "also time each binary layer")


def _passes(parser: Any) -> None:
    """List the passes, with their options."""
    _imports(parser)


def _imports(group: Any) -> None:
    meaning = "a Python file or module that defines your own layers, quantizers or passes"
    _add(group, "--import FILE", meaning, dest="imports", action="append", default=[])


def _report_flags(group: Any) -> None:
    _add(group, "--json FILE", "also write the report as JSON", type=Path)
    _add(group, "--netron", "show the graph in Netron, a viewer in the browser, until Ctrl-C")


_COMMANDS = {f.__name__[1:]: f for f in (_convert, _inspect, _run, _benchmark, _passes)}


def _joined(argv: list[str]) -> list[str]:
    """argparse would take -3,3 for a flag, and the second word of a pass list for a model."""
    words: list[str] = []
    for word in argv:
        last = words[-1] if words else ""
        if last in ("--default-int8-range", "--input-shape", "--passes") and word[:2] != "--":
            words[-1] += f"={word}"
        elif last.startswith("--passes=") and _PASS.fullmatch(word) and not Path(word).exists():
            words[-1] += f" {word}"
        else:
            words.append(word)
    return words


def _reading(expected: str) -> Callable[[Callable[[str], Any]], Callable[[str], Any]]:
    def decorate(read: Callable[[str], Any]) -> Callable[[str], Any]:
        def checked(text: str) -> Any:
            try:
                return read(text)
            except (ValueError, argparse.ArgumentTypeError):
                raise argparse.ArgumentTypeError(f"{text!r} is not {expected}") from None

        return checked

    return decorate


@_reading("a whole number from 1")
def _count(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


@_reading("a list such as 1,2,4")
def _counts(text: str) -> list[int]:
    return [_count(word) for word in text.split(",")]


@_reading("a whole number from 1, or 'dynamic'")
def _batch_size(text: str) -> int | str:
    return "dynamic" if text.lower() == "dynamic" else _count(text)


@_reading("a shape such as 1,224,224,3 or NAME=1,224,224,3")
def _shape(text: str) -> tuple[str, tuple[int | None, ...]]:
    name, _, sizes = text.rpartition("=")
    words = re.split(r"\s*[,x ]\s*", sizes.strip("()[] ").rstrip(",").lower())
    return name.strip(), tuple(None if w in ("?", "none", "-1") else _count(w) for w in words)


_size = _reading("a size such as 32000, 32KB or 1.5MiB")(byte_count)


@_reading("a number from 0")
def _tolerance(text: str) -> float:
    if not 0 <= float(text) < float("inf"):
        raise ValueError
    return float(text)


@_reading("a percentage from 0 to 100")
def _percent(text: str) -> float:
    if not 0 <= (percent := float(text.removesuffix("%"))) <= 100:
        raise ValueError
    return percent


@_reading("of the form LOW,HIGH")
def _range(text: str) -> tuple[float, float]:
    low, high = map(float, text.split(","))
    return low, high
