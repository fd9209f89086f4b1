"""What the user sees, and what they are spared."""

import contextlib
import io
import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator

from absl import logging as absl_logging

from lce_convert.common.text import plain

_ERASE_LINE = "\r\x1b[K"


def complain(kind: str, message: str, code: str = "") -> None:
    lines = (f"    {plain(line)}" for line in code.splitlines())
    print(f"lce-convert: {kind}: {plain(message)}", *lines, sep="\n", file=sys.stderr)


def discard_output() -> None:
    """Send stdout nowhere once its reader has gone, or Python would complain again on exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextlib.contextmanager
def quiet(*, unless: bool) -> Iterator[None]:
    """Silence TensorFlow and the runtimes, which log from Python and from C++."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # clean up on `kill` as on Ctrl-C
            earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, earlier)
        if unless:
            absl_logging.use_absl_handler()
            absl_logging.set_verbosity(absl_logging.INFO)
        else:
            logging.disable(logging.CRITICAL)
            stack.callback(logging.disable, logging.NOTSET)
            stack.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore")
            stack.enter_context(_without_native_stderr())
        yield


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """A line that names the current step, on a terminal only."""
    is_shown = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"

    def show(step: str) -> None:
        absl_logging.info("lce-convert: %s", step)
        if is_shown:
            print(f"{_ERASE_LINE}{plain(step)}...", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if is_shown:
            print(_ERASE_LINE, end="", file=sys.stderr, flush=True)


@contextlib.contextmanager
def _without_native_stderr() -> Iterator[None]:
    """A scope in which descriptor 2 goes nowhere, while `sys.stderr` still reaches the user."""
    sys.stderr.flush()
    with (
        open(os.dup(2), "w", buffering=1, errors="backslashreplace") as real,
        open(os.devnull, "w") as nowhere,
    ):
        os.dup2(nowhere.fileno(), 2)
        try:
            with contextlib.redirect_stderr(real if sys.stderr is sys.__stderr__ else sys.stderr):
                yield
        finally:
            os.dup2(real.fileno(), 2)
