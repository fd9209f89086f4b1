"""Tell how a network is quantized, which decides whether it may compute on integer kernels."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from lce_convert.common.walks import walk
from lce_convert.loading.onnx.network import Network, OnnxNode

QONNX_OPS = ("Quant", "IntQuant", "BipolarQuant", "Trunc", "MultiThreshold", "XnorPopcountMatMul")
INTEGER_PRODUCTS = ("MatMulInteger", "ConvInteger")
_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum")
_STEPS = ("Sign", "Round", "Floor", "Ceil", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_QUANTIZED = ("DequantizeLinear", "MatMulNBits", "GatherBlockQuantized", *INTEGER_PRODUCTS)
_ALLOWS_INT8 = 4  # as MatMulNBits's accuracy_level


@dataclass(frozen=True)
class Quantizers:
    """The quantizers of a network that has no activations of fewer than 8 bits."""

    is_static: bool  # whether it rounds activations to 8 bits on fixed ranges
    dynamic: frozenset[OnnxNode]  # the nodes that do so on each call's own range, for a product

    @property
    def round_activations(self) -> bool:
        return self.is_static or bool(self.dynamic)


def quantizers_of(network: Network) -> Quantizers | None:
    """None for a network that has none, or that must be computed exactly for its few levels."""
    uses = _Uses(network)
    computed = [step for step in network.steps if uses.is_computed(step)]
    if not any(step.op in _QUANTIZED or is_qlinear(step) for step in network.steps):
        return None
    if any(map(uses.makes_few_levels, computed)):
        return None
    is_static = any(is_qlinear(step) or uses.bits_of(step) == 8 for step in computed)
    dynamic = (step for step in computed if uses.only_scales_products(step) or _allows_int8(step))
    return Quantizers(is_static, frozenset(dynamic))


def is_qlinear(step: OnnxNode) -> bool:
    return step.op.startswith("QLinear") or step.op == "QGemm"


def _allows_int8(step: OnnxNode) -> bool:
    return step.op == "MatMulNBits" and step.attrs.get("accuracy_level") == _ALLOWS_INT8


class _Uses:
    def __init__(self, network: Network) -> None:
        self.network, self.readers = network, defaultdict[str, list[OnnxNode]](list)
        self.writers = {name: step for step in network.steps for name in step.outputs}
        for step in network.steps:
            for name in dict.fromkeys(filter(None, step.inputs)):
                self.readers[name].append(step)
        self.computed = self._downstream(network.inputs)
        floats = [name for name, (dtype, _) in network.inputs.items() if dtype == "float32"]
        layers = [step for step in network.steps if step.op in _LAYERS and self.is_computed(step)]
        self.activations = self._downstream([*floats, *(step.outputs[0] for step in layers)])
        self.before_a_layer = set(walk((x for step in layers for x in step.inputs), self._earlier))

    def is_computed(self, step: OnnxNode) -> bool:
        return step.outputs[0] in self.computed

    def bits_of(self, step: OnnxNode) -> int | None:
        """The width of the codes of a QuantizeLinear. None for any other op."""
        if step.op != "QuantizeLinear":
            return None
        return int(self.network.type_of_codes(step).partition("int")[2] or 32)

    def makes_few_levels(self, step: OnnxNode) -> bool:
        """Whether it gives an activation of fewer than 8 bits."""
        if step.op in QONNX_OPS or (self.bits_of(step) or 8) < 8:
            return True
        if step.op in _STEPS:
            return step.outputs[0] in self.activations & self.before_a_layer
        earlier = self.writers.get(step.inputs[0]) if step.op == "Clip" else None
        ends = [self.network.constants.get(name) for name in step.inputs[1:]]
        if not (earlier and self.bits_of(earlier)):
            return False
        known = [float(end.item()) for end in ends if end is not None]
        return len(known) < 2 or bool(np.ptp(known) < 128)

    def only_scales_products(self, step: OnnxNode) -> bool:
        """Whether it is a DynamicQuantizeLinear whose scale only undoes its codes in products."""
        if step.op != "DynamicQuantizeLinear" or set(step.outputs) & set(self.network.outputs):
            return False
        codes, scale, zero = step.outputs
        products, scalings = self.readers[codes], set[OnnxNode]()
        if products != self.readers[zero]:
            return False
        for product in products:
            places = [i for i, name in enumerate(product.inputs) if name == codes]
            is_plain = len(places) == 1 and product.inputs[places[0] + 2 :][:1] == [zero]
            cast = self._only_reader(product, "Cast") if product.op in INTEGER_PRODUCTS else None
            if not (is_plain and cast and (scaling := self._only_reader(cast, "Mul"))):
                return False
            factor = self.writers.get(scaling.inputs[scaling.inputs[0] == cast.outputs[0]])
            if factor is step:
                scalings.add(scaling)
            elif factor and factor.op == "Mul" and factor.inputs.count(scale) == 1:
                scalings.add(factor)
            else:
                return False
        return scalings == set(self.readers[scale])

    def _only_reader(self, step: OnnxNode, op: str) -> OnnxNode | None:
        readers = self.readers[step.outputs[0]]
        is_only = len(readers) == 1 and step.outputs[0] not in self.network.outputs
        return readers[0] if is_only and readers[0].op == op else None

    def _downstream(self, names: Iterable[str]) -> set[str]:
        def later(name: str) -> list[str]:
            steps = (step for step in self.readers[name] if step.op not in ("Shape", "Size"))
            return [y for step in steps for y in step.outputs]

        return set(walk(names, later))

    def _earlier(self, name: str) -> list[str]:
        return self.writers[name].inputs if name in self.writers else []
