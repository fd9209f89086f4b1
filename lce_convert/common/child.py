"""Work in another process, where a crash or a hang cannot take us along.

Each thread has one child, which lives until it crashes or we exit.
"""

import contextlib
import importlib
import itertools
import os
import pickle
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

_own = threading.local()
_numbers = itertools.count()
_objects: dict[int, Any] = {}  # in the child


class CrashError(RuntimeError):
    """The child died, and with it every object that it held."""


class Child:
    def __init__(self, *modules: str) -> None:
        """Start the process, which imports the modules while we go on."""
        path = os.pathsep.join(map(os.path.abspath, filter(None, sys.path)))
        self.process = subprocess.Popen(
            [sys.executable, "-c", f"import {__name__} as child; child.serve()", *modules],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": path},
            cwd=os.path.dirname(sys.executable),  # files in the current one would shadow imports
        )
        self.parent, self.lock, self.unwanted = os.getpid(), threading.Lock(), list[int]()
        self.stop = weakref.finalize(self, _stop, self.process, self.parent)

    @property
    def is_alive(self) -> bool:
        return self.parent == os.getpid() and self.process.poll() is None

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The function's result or its exception."""
        assert self.process.stdin
        assert self.process.stdout
        with self.lock:
            unwanted, self.unwanted = self.unwanted, []
            try:
                pickle.dump((unwanted, function, arguments), self.process.stdin, protocol=5)
                self.process.stdin.flush()
                result, error = pickle.load(self.process.stdout)
            except (EOFError, OSError, ValueError, pickle.UnpicklingError) as cause:
                self.stop()
                raise CrashError("it crashed") from cause
            except BaseException:  # as on Ctrl-C: its answer would be taken for the next one's
                self.stop()
                raise
        if error:
            raise error
        return result

    def release(self, number: int) -> None:
        """Garbage may be collected in the middle of a call. It then waits for the next."""
        self.unwanted.append(number)
        if self.is_alive and not self.lock.locked():
            with contextlib.suppress(CrashError):
                self.call(bool)


class Remote:
    """An object that is made in the child, and whose methods run there."""

    def __init__(self, make: Callable[..., Any], *arguments: Any) -> None:
        self._child, self._number = child(), next(_numbers)
        self._child.call(_keep, self._number, make, arguments)
        weakref.finalize(self, self._child.release, self._number).atexit = False

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return lambda *arguments: self._child.call(_invoke, self._number, method, arguments)


def child(*modules: str) -> Child:
    found: Child | None = getattr(_own, "child", None)
    if found is None or not found.is_alive:
        found = _own.child = Child(*modules)
    return found


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library may print
    for module in sys.argv[1:]:
        importlib.import_module(module)
    while _answer(answers):
        answers.flush()


def _answer(answers: Any) -> bool:
    try:
        unwanted, function, arguments = pickle.load(sys.stdin.buffer)
    except EOFError:
        return False
    for number in unwanted:
        del _objects[number]
    answer: tuple[Any, Exception | None]
    try:
        answer = function(*arguments), None
    except Exception as error:
        answer = None, error
    pickle.dump(answer, answers, protocol=5)
    return True


def _keep(number: int, make: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    _objects[number] = make(*arguments)


def _invoke(number: int, method: str, arguments: tuple[Any, ...]) -> Any:
    return getattr(_objects[number], method)(*arguments)


def _stop(process: "subprocess.Popen[bytes]", parent: int) -> None:
    if parent == os.getpid():  # and not a fork of it
        with contextlib.suppress(OSError), process:
            process.kill()
