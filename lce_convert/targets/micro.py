"""What TensorFlow Lite for Microcontrollers gets wrong."""

from dataclasses import replace

from lce_convert.common import traits
from lce_convert.common.arrays import Array
from lce_convert.flatbuffer import Emitter, Model, Operator, Quantization
from lce_convert.flatbuffer.quantization import scale_and_zero
from lce_convert.graph import Log
from lce_convert.targets.obstacles import has_a_scale_for_each_channel, is_a_rescaling_relu6
from lce_convert.targets.rescaling import scale_output
from lce_convert.targets.target import Fault


class FirstScaleOnly(Fault):
    """Its DEQUANTIZE uses the first scale for every channel. So the scales are applied later."""

    name = "first_scale_only"

    def finish(self, model: Model, log: Log) -> None:
        for subgraph in model.subgraphs:
            out, readers, later = Emitter(), subgraph.readers(), dict[Operator, Array]()
            for op in subgraph.operators:
                out.layer = op.layer
                out.operators.append(op)
                if op in later:
                    scale_output(out, op, later[op])
                elif has_a_scale_for_each_channel(op) and op.input(0).is_constant:
                    (scales, zeros), own = scale_and_zero(op.input(0)), readers[op.output]
                    op.inputs = [replace(op.input(0), quantization=Quantization((1.0,), (0,)))]
                    is_result = op.output in subgraph.outputs
                    if not (zeros.any() or is_result) and all(
                        _can_scale(r, op, scales) for r in own
                    ):
                        later.update(dict.fromkeys(own, scales.ravel()))
                    else:
                        weights, op.outputs = op.output, [op.output.twin()]
                        codes = (
                            out.arithmetic("ADD", op.output, -zeros) if zeros.any() else op.output
                        )
                        out.arithmetic("MUL", codes, scales)
                        out.finish_in(weights)
            subgraph.operators = out.operators


class UnscaledRelu6(Fault):
    """Its RELU6 on integers keeps the scale of its input, whatever the output's is said to be."""

    name = "unscaled_relu6"

    def finish(self, model: Model, log: Log) -> None:
        for subgraph in model.subgraphs:
            out = Emitter()
            for op in subgraph.operators:
                out.layer = op.layer
                out.operators.append(op)
                if is_a_rescaling_relu6(op):
                    y = op.output
                    op.outputs = [replace(y, quantization=op.input(0).quantization)]
                    out.op("QUANTIZE", [op.output], y)
            subgraph.operators = out.operators


def _can_scale(layer: Operator, widening: Operator, scales: Array) -> bool:
    """Whether the layer's output channels are what the scales go by."""
    weights = widening.output
    is_kernel = layer.code in traits.PLAIN_LAYERS and layer.input(0) is not weights is layer.input(
        1
    )
    return is_kernel and scales.ndim == (
        1 if layer.code == "DEPTHWISE_CONV_2D" else len(weights.shape)
    )
