"""The builtin ops that LCE gets wrong. It loads any file of those, so every target avoids them."""

from dataclasses import replace

import numpy as np

from lce_convert.flatbuffer import Editor, Operator, Quantization, edit, lce
from lce_convert.flatbuffer.integers import is_hybrid
from lce_convert.targets.target import Workaround


class StridePastKernel(Workaround):
    """LCE's XNNPACK is wrong for a SAME convolution whose stride leaves some input unread."""

    name = "stride_past_kernel"

    @edit("CONV_2D", "DEPTHWISE_CONV_2D")
    def pad_explicitly(self, at: Editor, conv: Operator) -> None:
        x, kernel, options = conv.input(0), conv.input(1), conv.options
        rates = options.dilationHFactor, options.dilationWFactor
        extents = [(n - 1) * rate + 1 for n, rate in zip(kernel.shape[1:3], rates, strict=True)]
        axes = list(zip(x.dims[1:3], extents, (options.strideH, options.strideW), strict=True))
        # The last window starts this far from the end. For an open size, that is up to a stride.
        is_read = all(((size or 0) % stride or stride) <= extent for size, extent, stride in axes)
        if is_read or options.padding != lce.SAME or is_hybrid(conv):  # it leaves those alone
            return
        if any(size is None and extent > 1 for size, extent, _ in axes):
            # No constant padding suits every size, and XNNPACK takes no kernel that is computed.
            conv.inputs[1] = at.reshape(kernel, replace(kernel, data=None))
            return
        pads = np.array([(0, 0), *(lce.same_padding(n or 1, *rest) for n, *rest in axes), (0, 0)])
        options.padding = lce.VALID
        if pads.any():
            conv.inputs[0] = at.pad(x, pads)


class EqualScales(Workaround):
    """A hybrid convolution whose channels all have the same scale reads that scale as zero."""

    name = "equal_scales"

    @edit("CONV_2D")
    def give_one_scale(self, at: Editor, conv: Operator) -> None:
        given = conv.input(1).quantization
        is_grouped = conv.input(0).shape[-1] != conv.input(1).shape[-1]  # and needs all its scales
        if (
            is_hybrid(conv)
            and not is_grouped
            and given
            and len(given.scale) > 1 == len(set(given.scale))
        ):
            conv.input(1).quantization = Quantization(given.scale[:1], given.zero_point[:1])
