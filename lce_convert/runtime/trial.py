"""Try an unknown file in another process first. The runtimes crash on some damaged files."""

import hashlib
import threading
from dataclasses import replace

from lce_convert import flatbuffer
from lce_convert.common.arrays import words
from lce_convert.common.child import CrashError, child
from lce_convert.errors import ModelError
from lce_convert.flatbuffer import Model, lce
from lce_convert.runtime.backend import Switches
from lce_convert.runtime.runner import Runner
from lce_convert.runtime.timing import made_up
from lce_convert.targets import obstacles

LARGEST_TENSOR = 1 << 31  # elements
PATIENCE = 120  # seconds; a file that is still running then has not crashed
_DAMAGED = "The .tflite file is damaged: {}. Copy or convert it again."
_survivors: set[tuple[bytes, Switches]] = set()


def refuse_if_unsafe(model: Model, content: bytes, switches: Switches) -> None:
    try:
        _check_sizes(model)
    except (ValueError, KeyError, IndexError, TypeError, ArithmeticError, AssertionError) as error:
        raise ModelError(_DAMAGED.format("its tensors do not fit its ops")) from error
    plain = replace(switches, threads=1, delegates=())
    key = hashlib.blake2b(content).digest(), plain
    if key in _survivors:
        return
    # The first crash may be due to earlier work of the child. The second child is a new one.
    if _crashes(content, plain) and _crashes(content, plain):
        if refused := obstacles.on_litert(model):
            raise ModelError(
                f"The .tflite file has {refused}, which only TFLite Micro runs. "
                "Convert the model that it was made from."
            )
        raise ModelError(_DAMAGED.format("it crashes the runtime"))
    _survivors.add(key)


def _crashes(content: bytes, switches: Switches) -> bool:
    other = child()
    deadline = threading.Timer(PATIENCE, other.process.kill)
    deadline.start()
    try:
        other.call(_call_once, content, switches)
    except CrashError:
        return not deadline.finished.wait(0.01)
    except Exception:  # the caller will meet the same one
        other.stop()  # its memory may be in any state
    finally:
        deadline.cancel()
    return False


def _check_sizes(model: Model) -> None:
    """Raise ValueError if a tensor or a window has an impossible size."""
    # LCE's kernels read past the end of a tensor that is too small, without always crashing.
    if any(t.size >= LARGEST_TENSOR for subgraph in model.subgraphs for t in subgraph.tensors()):
        raise ValueError("a tensor is too large")
    for op in model.operators():
        if op.code in (lce.CONV, lce.POOL):
            options = lce.options(op)
            sizes = (
                n for k, n in options.items() if k.startswith(("stride", "dilation", "filter"))
            )
            if not all(0 < n < 1 << 16 for n in sizes):
                raise ValueError("a window is impossible")
            if op.code == lce.CONV and (
                op.input(0).shape[-1] != words(options["channels_in"]) or not op.input(1).array.size
            ):
                raise ValueError("the channels differ")


def _call_once(content: bytes, switches: Switches) -> None:
    runner = Runner(flatbuffer.read(content), switches, content)
    for key, signature in runner.signatures.items():
        runner.run(key, {name: made_up(tensor, 1) for name, tensor in signature.inputs.items()})
