"""Try an unknown file in another process first. The runtimes crash on some damaged files."""

import hashlib
import sys
from dataclasses import replace

from lce_convert import flatbuffer
from lce_convert.common.arrays import words
from lce_convert.common.child import exit_code
from lce_convert.errors import ModelError
from lce_convert.flatbuffer import Model, lce
from lce_convert.runtime.backend import Switches
from lce_convert.runtime.runner import Runner
from lce_convert.runtime.timing import made_up

LARGEST_TENSOR = 1 << 31  # elements
PATIENCE = 120  # seconds; a file that is still running then has not crashed
_DAMAGED = "The .tflite file is damaged: {}. Copy or convert it again."
_survivors: set[tuple[bytes, Switches]] = set()


def refuse_if_unsafe(model: Model, content: bytes, switches: Switches) -> None:
    try:
        _check_sizes(model)
    except (ValueError, KeyError, IndexError, TypeError, ArithmeticError, AssertionError) as error:
        raise ModelError(_DAMAGED.format("its tensors do not fit its ops")) from error
    key = hashlib.blake2b(content).digest(), replace(switches, threads=1, delegates=())
    if key in _survivors:
        return
    arguments = switches.kernel or "", str(int(switches.xnnpack))
    if exit_code(__name__, *arguments, given=content, patience=PATIENCE) not in (0, 1, None):
        raise ModelError(_DAMAGED.format("it crashes the runtime"))
    _survivors.add(key)


def _check_sizes(model: Model) -> None:
    """LCE's kernels read past the end of a tensor that is too small, without always crashing."""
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


def _main() -> None:
    content = sys.stdin.buffer.read()
    runner = Runner(
        flatbuffer.read(content), Switches(1, sys.argv[2] == "1", sys.argv[1] or None), content
    )
    for key, signature in runner.signatures.items():
        blank = {name: made_up(tensor, 1) for name, tensor in signature.inputs.items()}
        runner.run(key, blank)


if __name__ == "__main__":
    _main()  # an exception exits with 1, and the caller will meet the same one
