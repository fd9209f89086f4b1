"""The flags of each command."""

import argparse
import re
from pathlib import Path
from typing import Any, NoReturn

from absl.flags import argparse_flags

from lce_convert import __version__
from lce_convert.cli import terminal
from lce_convert.common.option_values import count, counts
from lce_convert.options import FLAGS, KEYWORDS, Topic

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
    """Add an argument, with its usage as --help shows it. A flag without a value is a switch."""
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

    groups = {topic: parser.add_argument_group(topic.value) for topic in Topic}
    meaning = "the file or folder to write; by default, beside the model"
    _add(groups[Topic.COMMON], "-o --output OUT", meaning)
    for keyword, name in KEYWORDS.items():
        _add_option(groups[FLAGS[name].topic], keyword)
    checks = groups[Topic.CHECKS]
    _add(
        checks, "--no-verify", "do not compare with the source", dest="verify", action="store_false"
    )
    _add(checks, "--explain", "list every rewrite that was declined, with the reason")
    _report_flags(checks)


def _add_option(group: Any, keyword: str) -> None:
    flag = FLAGS[KEYWORDS[keyword]]
    settings: dict[str, Any] = {"dest": keyword}
    if flag.choices:
        settings |= {"choices": flag.choices, "type": str.lower}
    if flag.read:
        settings["type"] = flag.read
    if flag.is_repeated:
        settings["action"] = "append"
    _add(group, flag.usage, flag.meaning, **settings)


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
    _add(parser, "--threads N", "how many threads to use; the default is 1", type=count, default=1)


def _benchmark(parser: Any) -> None:
    """Measure the latency of any .tflite on each kernel, with and without XNNPACK."""
    _add(parser, "FILE", "a .tflite, from any converter", type=Path)
    _add(
        parser,
        "--threads LIST",
        "the numbers of threads to try; the default is 1,2",
        type=counts,
        default=[1, 2],
    )
    _add(parser, "--runs N", "how many calls to time; the default is 10", type=count, default=10)
    _add(parser, "--profile", "also time each binary layer")


def _passes(parser: Any) -> None:
    """List the passes, with their options."""
    _add_option(parser, "imports")


def _report_flags(group: Any) -> None:
    _add(group, "--json FILE", "also write the report as JSON", type=Path)
    _add(group, "--netron", "show the graph in Netron, a viewer in the browser, until Ctrl-C")


_COMMANDS = {f.__name__[1:]: f for f in (_convert, _inspect, _run, _benchmark, _passes)}


def _joined(argv: list[str]) -> list[str]:
    """Join to their flags the values that argparse would misread: -3,3 or a list with spaces."""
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
