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
from lce_convert.targets import TARGETS

_OTHER_COMMANDS = """other commands, each with its own --help:
  lce-convert inspect FILE     where the bytes of a .tflite go
  lce-convert run FILE INPUT   run it on a .npy or .npz
  lce-convert benchmark FILE   its latency by kernel, XNNPACK and threads
  lce-convert passes           the passes and their options"""


class _Parser(argparse_flags.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        terminal.complain("error", f"{message}. See `{self.prog} --help`.")
        raise SystemExit(2)


def parse(argv: list[str]) -> tuple[str, argparse.Namespace]:
    command = argv.pop(0) if argv and argv[0] in _COMMANDS else "convert"
    define = _COMMANDS[command]
    parser = _Parser(
        prog="lce-convert" + f" {command}" * (command != "convert"),
        description=define.__doc__,
        epilog=_OTHER_COMMANDS if command == "convert" else None,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
        inherited_absl_flags=None,
    )
    define(parser)
    _add(parser, "--debug", "show tracebacks and TensorFlow's logs")
    parser.add_argument("--version", action="version", version=f"lce-convert {__version__}")
    args = parser.parse_args(_joined(argv))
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
    """Convert a Keras file or a SavedModel to a .tflite, verify it, and explain its size."""
    parser.usage = "%(prog)s MODEL [-o OUT] [options]"
    _add(parser, "MODEL", "a .h5, a .keras or a SavedModel", type=Path)
    _add(parser, "-o --output OUT", "default: beside the model", type=Path)

    add = partial(_add, parser.add_argument_group("what to make"))
    passes = "such as default,cluster:clusters=8; default means fuse_bsign,fold_sparse"
    add("--passes LIST", passes, action="append")
    targets = "; ".join(f"{t.names[0]}: {t.summary}" for t in dict.fromkeys(TARGETS.values()))
    add("--target", f"{targets}. Default: lce", choices=TARGETS, default="lce")
    add("--format", "saved_model casts TFRA tables in a copy", choices=("tflite", "saved_model"))
    add("--select-tf-ops", "use TensorFlow's kernels where LiteRT has none")
    add("--allow-custom-ops", "keep ops that your runtime registers")
    for end in ("input", "output"):
        types = ["float32", "int8", "uint8"] + ["bits"] * (end == "output")
        add(f"--inference-{end}-type", f"the type of each float {end}", choices=types)
    guess = partial(add, dest="experimental_default_int8_range", type=_range)
    guess("--default-int8-range LOW,HIGH", "guess every range, for latency tests")

    _imports(group := parser.add_argument_group("how to load"))
    add, add_many = partial(_add, group), partial(_add, group, action="append", default=[])
    add("--allow-lambda", "run the bytecode of Lambda layers")
    add("--batch-size N|dynamic", "default: 1", type=_batch_size)
    add_many(
        "--input-shape NAME=1,224,224,3", "fix unknown sizes", dest="input_shapes", type=_shape
    )
    add_many("--signature KEY", "default: all of them")

    add = partial(_add, group := parser.add_argument_group("checks and reports"))
    add("--data FILE", ".npy or .npz samples, to verify and to calibrate quantize", type=Path)
    add("--tolerance X", "the error allowed, as a share of the largest output", type=_tolerance)
    add("--no-verify", "do not compare with the source", dest="verify", action="store_false")
    add("--strict", "fail if a binary layer stays float")
    add("--explain", "list every declined rewrite")
    add("--dump-dir DIR", "save the model after each stage", type=Path)
    _report_flags(group)


def _inspect(parser: Any) -> None:
    """Show where the bytes of any .tflite go."""
    _add(parser, "FILE", type=Path)
    _report_flags(parser)


def _run(parser: Any) -> None:
    """Run any .tflite on the samples in a .npy, or a .npz with an array for each input."""
    _add(parser, "FILE", type=Path)
    _add(parser, "INPUT", type=Path)
    _add(parser, "-o --output OUT", "a .npy or .npz; default: print", type=Path)
    _add(parser, "--signature KEY", "default: the first")
    _add(parser, "--threads N", type=_count, default=1)


def _benchmark(parser: Any) -> None:
    """Measure the latency of any .tflite by kernel, XNNPACK and threads."""
    _add(parser, "FILE", type=Path)
    _add(parser, "--threads LIST", "default: 1,2", type=_counts, default=[1, 2])
    _add(parser, "--runs N", "default: 10", type=_count, default=10)
    _add(parser, "--profile", "also time each binary layer")


def _passes(parser: Any) -> None:
    """List the passes, with their options."""
    _imports(parser)


def _imports(group: Any) -> None:
    meaning = "supplies layers, quantizers and passes by name"
    _add(group, "--import MODULE_OR_FILE", meaning, dest="imports", action="append", default=[])


def _report_flags(group: Any) -> None:
    _add(group, "--json FILE", "write the report", type=Path)
    _add(group, "--netron", "serve the file in Netron until Ctrl-C")


_COMMANDS = {f.__name__[1:]: f for f in (_convert, _inspect, _run, _benchmark, _passes)}


def _joined(argv: list[str]) -> list[str]:
    """argparse would take the range -3,3 for a flag."""
    words = iter(argv)
    return [
        f"{word}={next(words, '')}" if word == "--default-int8-range" else word for word in words
    ]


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


@_reading("of the form NAME=1,224,224,3")
def _shape(text: str) -> tuple[str, tuple[int | None, ...]]:
    name, sizes = text.rsplit("=", 1)
    words = re.split(r"\s*[,x]\s*", sizes.strip("()[] ").rstrip(","))
    return name.strip(), tuple(None if word in ("?", "None") else _count(word) for word in words)


@_reading("a number from 0")
def _tolerance(text: str) -> float:
    if not 0 <= float(text) < float("inf"):
        raise ValueError
    return float(text)


@_reading("of the form LOW,HIGH")
def _range(text: str) -> tuple[float, float]:
    low, high = map(float, text.split(","))
    return low, high
