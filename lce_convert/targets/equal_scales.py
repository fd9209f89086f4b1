"""In LCE, a hybrid convolution whose channels all have the same scale reads that scale as zero."""

from dataclasses import replace

from lce_convert.flatbuffer import Model, Quantization
from lce_convert.flatbuffer.integers import is_hybrid
from lce_convert.graph import Log
from lce_convert.targets.target import Fault


class EqualScales(Fault):
    name = "equal_scales"

    def finish(self, model: Model, log: Log) -> None:
        for conv in (op for op in model.operators() if op.code == "CONV_2D" and is_hybrid(op)):
            given = conv.input(1).quantization
            if given and len(given.scale) > 1 == len(set(given.scale)):
                one = Quantization(given.scale[:1], given.zero_point[:1])
                conv.inputs[1] = replace(conv.input(1), quantization=one)
