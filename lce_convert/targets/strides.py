"""LCE's XNNPACK is wrong for a SAME convolution whose stride leaves part of the input unread."""

from dataclasses import replace

import numpy as np

from lce_convert.flatbuffer import Emitter, Model, Operator, lce
from lce_convert.flatbuffer.integers import is_hybrid
from lce_convert.graph import Log
from lce_convert.targets.target import Fault


class StridePastKernel(Fault):
    name = "stride_past_kernel"

    def finish(self, model: Model, log: Log) -> None:
        for subgraph in model.subgraphs:
            out = Emitter()
            for op in subgraph.operators:
                is_taken = op.code in ("CONV_2D", "DEPTHWISE_CONV_2D") and not is_hybrid(op)
                if is_taken and op.options.padding == lce.SAME:
                    out.layer = op.layer
                    _avoid(out, op)
                out.operators.append(op)
            subgraph.operators = out.operators


def _avoid(out: Emitter, conv: Operator) -> None:
    x, kernel, options = conv.input(0), conv.input(1), conv.options
    rates = options.dilationHFactor, options.dilationWFactor
    extents = [(taps - 1) * rate + 1 for taps, rate in zip(kernel.shape[1:3], rates, strict=True)]
    axes = list(zip(x.dims[1:3], extents, (options.strideH, options.strideW), strict=True))
    # The last window starts this far from the end. For an open size, that is up to a whole stride.
    if all(((size or 0) % stride or stride) <= extent for size, extent, stride in axes):
        return
    if any(size is None and extent > 1 for size, extent, _ in axes):
        # No constant padding suits every size, and XNNPACK takes no kernel that is computed.
        conv.inputs[1] = out.reshape(kernel, replace(kernel, data=None))
        return
    pads = np.array([(0, 0), *(lce.same_padding(n or 1, *rest) for n, *rest in axes), (0, 0)])
    options.padding = lce.VALID
    if pads.any():
        conv.inputs[0] = out.pad(x, pads)
