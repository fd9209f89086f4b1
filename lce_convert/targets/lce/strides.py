"""LCE's XNNPACK is wrong for a SAME convolution whose stride leaves part of the input unread."""

import numpy as np

from lce_convert.flatbuffer import Emitter, Model, Operator, lce
from lce_convert.graph import Log
from lce_convert.targets.target import Fault


class StridePastKernel(Fault):
    name = "stride_past_kernel"

    def finish(self, model: Model, log: Log) -> None:
        for subgraph in model.subgraphs:
            out = Emitter()
            for op in subgraph.operators:
                if op.code in ("CONV_2D", "DEPTHWISE_CONV_2D") and op.options.padding == lce.SAME:
                    _pad_explicitly(out, op)
                out.operators.append(op)
            subgraph.operators = out.operators


def _pad_explicitly(out: Emitter, conv: Operator) -> None:
    x, options = conv.input(0), conv.options
    rates, strides = (
        (options.dilationHFactor, options.dilationWFactor),
        (options.strideH, options.strideW),
    )
    extents = (np.array(conv.input(1).shape[1:3]) - 1) * rates + 1
    if ((np.array(conv.output.shape[1:3]) - 1) * strides + extents >= x.shape[1:3]).all():
        return
    pads = np.array([(0, 0), *map(lce.same_padding, x.shape[1:3], extents, strides), (0, 0)])
    options.padding, out.layer = lce.VALID, conv.layer
    if pads.any():
        conv.inputs[0] = out.pad(x, pads)
