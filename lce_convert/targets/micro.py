"""What TensorFlow Lite for Microcontrollers gets wrong."""

from dataclasses import replace

from lce_convert.common import traits
from lce_convert.common.arrays import Array
from lce_convert.flatbuffer import Editor, Operator, Quantization, Tensor, edit
from lce_convert.flatbuffer.quantization import scale_and_zero
from lce_convert.targets.obstacles import has_a_scale_for_each_channel, is_a_rescaling_relu6
from lce_convert.targets.rescaling import scale_output
from lce_convert.targets.target import Workaround


class FirstScaleOnly(Workaround):
    """TFLite Micro's DEQUANTIZE uses the first scale for every channel, so scales come later."""

    name = "first_scale_only"

    @edit("DEQUANTIZE", *traits.PLAIN_LAYERS)
    def scale_later(self, at: Editor, op: Operator) -> None:
        owed = at.once(_scales_for_layers)
        if op.code in traits.PLAIN_LAYERS and op.input(1) in owed:
            scale_output(at, op, owed[op.input(1)])
        elif _widens_channels(op):
            (scales, zeros), weights = scale_and_zero(op.input(0)), op.output
            op.inputs = [replace(op.input(0), quantization=Quantization((1.0,), (0,)))]
            if weights not in owed:
                op.outputs = [weights.twin()]
                at.keep(op)
                codes = at.arithmetic("ADD", op.output, -zeros) if zeros.any() else op.output
                at.arithmetic("MUL", codes, scales)
                at.finish_in(weights)


class UnscaledRelu6(Workaround):
    """TFLite Micro's RELU6 on integers keeps its input's scale, whatever the output's is."""

    name = "unscaled_relu6"

    @edit("RELU6")
    def rescale_afterwards(self, at: Editor, op: Operator) -> None:
        if is_a_rescaling_relu6(op):
            y, op.outputs = op.output, [replace(op.output, quantization=op.input(0).quantization)]
            at.keep(op)
            at.op("QUANTIZE", [op.output], y)


def _widens_channels(op: Operator) -> bool:
    return has_a_scale_for_each_channel(op) and op.input(0).is_constant


def _scales_for_layers(at: Editor) -> dict[Tensor, Array]:
    """The scales of the kernels for which they go by the output channels of every reader."""
    found = {}
    for op in filter(_widens_channels, at.subgraph.operators):
        (scales, zeros), w = scale_and_zero(op.input(0)), op.output
        fits = all(
            layer.code in traits.PLAIN_LAYERS
            and layer.input(0) is not w is layer.input(1)
            and scales.ndim == (1 if layer.code in traits.UNITS_LAST else len(w.shape))
            for layer in at.readers[w]
        )
        if fits and not zeros.any() and w not in at.subgraph.outputs:
            found[w] = scales.ravel()
    return found
