"""Where the time of a call goes, from what our delegate notes of each op."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from lce_convert import flatbuffer
from lce_convert.common.files import scratch_folder
from lce_convert.errors import UsageError
from lce_convert.runtime.backend import Switches
from lce_convert.runtime.on_delegate import is_of_use, nanoseconds, profiling_delegate
from lce_convert.runtime.runner import Runner
from lce_convert.runtime.timing import one_call


@dataclass
class LayerTime:
    """Mean milliseconds a call. `before` is what LiteRT's own ops took since the row above."""

    own: float = 0.0
    before: float = 0.0


def profile(content: bytes, threads: int, runs: int) -> dict[tuple[str, str], LayerTime]:
    """The time of each layer and op. A last row holds the time after the last op of ours."""
    model = flatbuffer.read(content)
    if not is_of_use(model):
        raise UsageError("--profile times low-bit layers, and this file has none. Leave it out.")
    _name_after_layers(model)
    with scratch_folder() as folder:
        log = Path(folder, "log")
        switches = Switches(threads, delegates=[profiling_delegate(threads, str(log))])
        call = one_call(Runner(model, switches))
        start = nanoseconds()
        ends = []
        for _ in range(runs):
            call()
            ends.append(nanoseconds())
        del call, switches  # which closes the log
        lines = [line.split("\t") for line in log.read_text(errors="replace").split("\n")[:-1]]
    events = [(int(began), int(ended), layer, op) for began, ended, op, layer in lines]
    rows: dict[tuple[str, str], LayerTime] = defaultdict(LayerTime)
    for began, ended, layer, op in sorted([*events, *((end, end, "", "") for end in ends)]):
        if began >= start:
            rows[layer, op].before += (began - start) / runs / 1e6
            rows[layer, op].own += (ended - began) / runs / 1e6
            start = ended
    return rows


def _name_after_layers(model: flatbuffer.Model) -> None:
    """Name each tensor after its layer, since the delegate notes an op by one of its tensors."""
    for op in model.operators():
        for tensor in (*op.outputs, *(t for t in op.operands if t.is_constant)):
            tensor.name = op.layer
