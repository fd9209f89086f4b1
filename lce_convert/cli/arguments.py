"""The flags of each command."""

import argparse
import re
from collections.abc import Callable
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
    parser.add_argument(
        "--debug", action="store_true", help="show tracebacks and TensorFlow's logs"
    )
    parser.add_argument("--version", action="version", version=f"lce-convert {__version__}")
    args = parser.parse_args(_joined(argv))
    args.given = {word.partition("=")[0] for word in argv if word.startswith("--")}
    return command, args


def _convert(parser: Any) -> None:
    """Convert a Keras file or a SavedModel to a .tflite, verify it, and explain its size."""
    parser.usage = "%(prog)s MODEL [-o OUT] [options]"
    parser.add_argument("model", type=Path, metavar="MODEL", help="a .h5, a .keras or a SavedModel")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="OUT", help="default: beside the model"
    )
    add = parser.add_argument_group("what to make").add_argument
    add(
        "--passes",
        action="append",
        metavar="LIST",
        help="such as default,cluster:clusters=8; default means fuse_bsign,fold_sparse",
    )
    add(
        "--target",
        choices=TARGETS,
        default="lce",
        help="; ".join(f"{t.names[0]}: {t.summary}" for t in dict.fromkeys(TARGETS.values())),
    )
    add(
        "--format",
        choices=("tflite", "saved_model"),
        default="tflite",
        help="saved_model casts TFRA tables in a copy",
    )
    add(
        "--select-tf-ops",
        action="store_true",
        help="use TensorFlow's kernels where LiteRT has none",
    )
    add("--allow-custom-ops", action="store_true", help="keep ops that your runtime registers")
    for end in ("input", "output"):
        add(
            f"--inference-{end}-type",
            choices=("float32", "int8", "uint8"),
            default="float32",
            help=f"the type of each float {end}",
        )
    add(
        "--default-int8-range",
        dest="experimental_default_int8_range",
        type=_range,
        metavar="LOW,HIGH",
        help="guess every range, for latency tests",
    )
    add = parser.add_argument_group("how to load").add_argument
    _imports(add)
    add("--allow-lambda", action="store_true", help="run the bytecode of Lambda layers")
    add("--batch-size", type=_batch_size, metavar="N|dynamic", help="default: 1")
    add(
        "--input-shape",
        dest="input_shapes",
        type=_input_shape,
        action="append",
        default=[],
        metavar="NAME=1,224,224,3",
        help="fix unknown sizes",
    )
    add("--signature", action="append", default=[], metavar="KEY", help="default: all of them")
    add = parser.add_argument_group("checks and reports").add_argument
    add(
        "--data",
        type=Path,
        metavar="FILE",
        help=".npy or .npz samples, to verify and to calibrate quantize",
    )
    add(
        "--tolerance",
        type=_tolerance,
        metavar="X",
        help="the error allowed, as a share of the largest output",
    )
    add("--no-verify", dest="verify", action="store_false", help="do not compare with the source")
    add("--strict", action="store_true", help="fail if a binary layer stays float")
    add("--explain", action="store_true", help="list every declined rewrite")
    add("--dump-dir", type=Path, metavar="DIR", help="save the graph after each stage")
    _report_flags(add)


def _inspect(parser: Any) -> None:
    """Show where the bytes of any .tflite go."""
    parser.add_argument("file", type=Path, metavar="FILE")
    _report_flags(parser.add_argument)


def _run(parser: Any) -> None:
    """Run any .tflite on the samples in a .npy, or a .npz with an array for each input."""
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument("input", type=Path, metavar="INPUT")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="OUT", help="a .npy or .npz; default: print"
    )
    parser.add_argument("--signature", metavar="KEY", help="default: the first")
    parser.add_argument("--threads", type=_count, default=1, metavar="N")


def _benchmark(parser: Any) -> None:
    """Measure the latency of any .tflite by kernel, XNNPACK and threads."""
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument(
        "--threads", type=_counts, default=[1, 2], metavar="LIST", help="default: 1,2"
    )
    parser.add_argument("--runs", type=_count, default=10, metavar="N", help="default: 10")
    parser.add_argument("--profile", action="store_true", help="also time each binary layer")


def _passes(parser: Any) -> None:
    """List the passes, with their options."""
    _imports(parser.add_argument)


def _imports(add: Callable[..., Any]) -> None:
    add(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="MODULE_OR_FILE",
        help="supplies layers, quantizers and passes by name",
    )


def _report_flags(add: Callable[..., Any]) -> None:
    add("--json", type=Path, metavar="FILE", help="write the report")
    add("--netron", action="store_true", help="serve the file in Netron until Ctrl-C")


_COMMANDS = {
    "convert": _convert,
    "inspect": _inspect,
    "run": _run,
    "benchmark": _benchmark,
    "passes": _passes,
}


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
def _input_shape(text: str) -> tuple[str, tuple[int | None, ...]]:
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
