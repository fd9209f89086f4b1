"""Give a result that is a sign the form that LCE's converter gives it, which tools can strip.

Before: Output(Bsign(x))
After:  Output(LceDequantize(LceQuantize(Bsign(x))))
"""

from dataclasses import dataclass

from lce_convert.flatbuffer import lce
from lce_convert.graph import Graph, Log, Pass
from lce_convert.graph.levels import levels
from lce_convert.targets.lowering.nodes import channels_of, is_on_signs, quantize


@dataclass(frozen=True)
class PackResults(Pass):
    name = "pack_results"
    always: bool = False  # even without binary layers, or at an open size, which LCE cannot resize

    def run(self, graph: Graph, log: Log) -> None:
        if not self.always and not any(is_on_signs(y) for n in graph.nodes() for y in n.outputs):
            return
        signatures = graph.entry_points().values()
        for output in (node for signature in signatures for node in signature.outputs.values()):
            y = output.inputs[0]
            is_sized = channels_of(y) and (self.always or None not in y.dims)
            if is_sized and levels(graph, y) == (-1, 1) and not y.is_constant:
                signs = graph.node(lce.DEQUANTIZE, [quantize(graph, y)], {}, [(y.dtype, y.shape)])
                graph.replace(y, signs.output, [output])
