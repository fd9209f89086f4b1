"""Compute in int8 whatever lies between roundings to int8.

Before: RoundToInt8(CONV_2D(RoundToInt8(x)))
After:  DEQUANTIZE(CONV_2D(QUANTIZE(x))), whose conversions cancel with those of its neighbours
"""

from dataclasses import replace

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.flatbuffer import (
    Editor,
    Model,
    Operator,
    Quantization,
    Subgraph,
    Tensor,
    lce,
    table,
)
from lce_convert.flatbuffer.context import Capabilities
from lce_convert.flatbuffer.encoding import Encoding
from lce_convert.flatbuffer.finder import Scheme, find_encodings
from lce_convert.flatbuffer.model import Arithmetic
from lce_convert.flatbuffer.pseudo_ops import ROUND_TO_INT8, codes_like
from lce_convert.int8 import forms
from lce_convert.int8.layers import emit_layer

_COARSEST = 2  # times the wanted scale: a result that is rounded twice is then a step off at most


def fuse(model: Model, target: Capabilities, *, may_round: bool) -> None:
    """Fuse the roundings. Unless it `may_round`, an op with inexact constants stays float."""
    for subgraph in model.subgraphs:
        if any(op.code == ROUND_TO_INT8 for op in subgraph.operators):
            fuser = _Fuser(model, subgraph, target, may_round)
            fuser.run(fuser.emit)
            subgraph.drop_unread("QUANTIZE", "DEQUANTIZE", "MUL")


class _Fuser(Editor):
    def __init__(
        self, model: Model, subgraph: Subgraph, target: Capabilities, may_round: bool
    ) -> None:
        super().__init__(model, subgraph)
        self.target, self.may_round = target, may_round
        self.codes: dict[Tensor, Tensor] = {}  # of the floats that are known to be rounded
        self.converted: dict[tuple[Tensor, Quantization], Tensor] = {}
        self.wanted = self._wanted_grids()

    def emit(self, op: Operator) -> None:
        if op.code == ROUND_TO_INT8:
            self._define(op.output, self._on_grid(op.input(0), op.options))
        elif _may_be_fused(op):
            if op.code in forms.KEEP_THE_SCALE:
                self._on_one_grid(op)
            elif all(x in self.codes for x in op.operands if forms.is_activation(x)):
                self._rescaling(op)
            elif op.code == "ADD":
                self._norm_by_convolution(op)

    def _wanted_grids(self) -> dict[Tensor, Quantization]:
        """The floats that count only as they round, each with the grid that they round to."""
        wanted: dict[Tensor, Quantization] = {}

        def asked_by(reader: Operator) -> Quantization | None:
            if reader.code == ROUND_TO_INT8:
                grid: Quantization = reader.options
                return grid
            # Rounding commutes with an op that only picks and clamps.
            commutes = reader.code in forms.COPY_CODES | forms.CLAMP and _may_be_fused(reader)
            grids = {wanted.get(y) for y in reader.outputs} if commutes else {None}
            return grids.pop() if len(grids) == 1 else None

        for op in reversed(self.subgraph.operators):
            for y in (y for y in op.outputs if y not in self.subgraph.outputs):
                grids = set(map(asked_by, self.readers[y]))
                if len(grids) == 1 and (grid := grids.pop()):
                    wanted[y] = grid
        return wanted

    def _on_one_grid(self, op: Operator) -> None:
        """Emit an op whose operands and results share their scale."""
        floats = [x for x in op.operands if x.dtype == "float32"]
        given = {self.codes[x].quantization for x in floats if x in self.codes}
        wanted = self.wanted.get(op.output) if len(op.outputs) == 1 else None
        are_rounded = all(x in self.codes or x.is_constant for x in floats)
        own = given.pop() if len(given) == 1 and are_rounded else None
        if op.code in forms.INTERPOLATE:
            if own and wanted and not _is_fine_enough(own, wanted):
                self._average_by_convolution(op, wanted)
                return
            grid = own if wanted else None
        elif op.code in forms.JOIN or op.code in forms.CLAMP - {"RELU"}:
            is_exact = not any(x.is_constant for x in floats) and op.code not in forms.CLAMP
            grid = wanted or (own if is_exact else None)
        else:
            grid = own or wanted
        if grid:
            inputs = [x and (self._on_grid(x, grid) if x in floats else x) for x in op.inputs]
            if op.code == "PADV2" and _holds_only_zeros(inputs[2]):  # XNNPACK takes only a PAD
                op, inputs = replace(op, code="PAD", options=None), inputs[:2]
            self._emit_on(op, inputs, grid)

    def _rescaling(self, op: Operator) -> None:
        """Emit an op whose result has a scale of its own."""
        wanted = self.wanted.get(op.output) or self._scaled_grid(op)
        if op.code in forms.LAYERS:
            x, y = self.codes[forms.data_of(op)], wanted and codes_like(op.output, wanted)
            if y and emit_layer(self, op, x, y, self.target, may_round=self.may_round):
                self._define(op.output, y)
            return
        grid = forms.FIXED_SCALES.get(op.code, wanted)
        if op.code not in forms.ONLY_READ and not (
            wanted and grid and _is_fine_enough(grid, wanted)
        ):
            return
        inputs = [x and self._on_its_own_grid(x) for x in op.inputs]
        if all(x is None or x.dtype != "float32" for x in inputs):
            self._emit_on(op, inputs, grid)

    def _scaled_grid(self, op: Operator) -> Quantization | None:
        """The grid of a product with one positive number, which has the codes of its operand."""
        factors = [x.array for x in op.operands if x.is_constant]
        is_scaling = op.code == "MUL" and not op.options.fusedActivationFunction
        if not (is_scaling and factors and factors[0].size == 1 and factors[0].item() > 0):
            return None
        (grid,) = (self.codes[x].quantization for x in op.operands if not x.is_constant)
        return grid and replace(grid, scale=(float(np.float32(grid.scale[0] * factors[0].item())),))

    def _average_by_convolution(self, op: Operator, grid: Quantization) -> None:
        """Emit an average pool whose result has finer steps, which the pool itself cannot give."""
        if op.code != "AVERAGE_POOL_2D" or op.options.padding != lce.VALID:
            return
        given, x = op.options, self.codes[op.input(0)]
        kernel = np.ones((1, given.filterHeight, given.filterWidth, x.shape[-1]), np.float32)
        constants = kernel / kernel[..., 0].size, np.zeros(x.shape[-1], np.float32)
        inputs = [op.input(0), *map(Tensor.of, constants)]
        self._depthwise(op, inputs, (given.strideH, given.strideW), grid)

    def _norm_by_convolution(self, add: Operator) -> None:
        """Emit a batch norm that stands alone, whose product the source does not round."""
        product, grid = self.writers.get(add.input(0)), self.wanted.get(add.output)
        if not (product and grid) or product.code != "MUL" or not _may_be_fused(product):
            return
        x, vectors = product.input(0), (product.input(1), add.input(1))
        is_an_image = x in self.codes and len(x.shape) == 4 and len(x.shape) - 1 not in x.resizable
        are_by_channel = all(
            v.is_constant and (v.size,) == v.shape[-1:] == x.shape[-1:] for v in vectors
        )
        if is_an_image and are_by_channel and not product.options.fusedActivationFunction:
            factors, shifts = (v.array.ravel() for v in vectors)
            # The largest codes give the bias the finest steps.
            codes, scales = 127 * np.sign(factors[:, None]), np.abs(factors[:, None]) / 127
            rows = Encoding(codes.shape, codes.astype(np.int8), scales)
            kernel = Tensor.of(factors.reshape(1, 1, 1, -1))
            kernel.set_encoding(rows.laid_out(kernel.shape, 3))
            self._depthwise(add, [x, kernel, Tensor.of(shifts)], (1, 1), grid)

    def _depthwise(
        self, op: Operator, inputs: list[Tensor], strides: tuple[int, int], grid: Quantization
    ) -> None:
        """Emit a depthwise convolution of these operands in place of an op."""
        options = table("DepthwiseConv2DOptions", padding=lce.VALID, depthMultiplier=1)
        options.strideH, options.strideW = strides
        options.fusedActivationFunction = op.options.fusedActivationFunction
        layer = Operator("DEPTHWISE_CONV_2D", [*inputs], op.outputs, options, layer=op.layer)
        y = codes_like(op.output, grid)
        if emit_layer(self, layer, self.codes[inputs[0]], y, self.target, may_round=False):
            self._define(op.output, y)

    def _emit_on(
        self, op: Operator, inputs: list[Tensor | None], grid: Quantization | None
    ) -> None:
        outputs = [codes_like(y, grid) if grid and y.dtype == "float32" else y for y in op.outputs]
        self.keep(replace(op, inputs=inputs, outputs=outputs, version=forms.int8_version(op)))
        for y, codes in zip(op.outputs, outputs, strict=True):
            if codes is not y:
                self._define(y, codes)

    def _define(self, y: Tensor, codes: Tensor) -> None:
        self.codes[y] = codes
        self.op("DEQUANTIZE", [codes], y, version=2)

    def _on_grid(self, x: Tensor, grid: Quantization) -> Tensor:
        """The codes of any floats, on this grid."""
        source = self.codes.get(x, x)
        if source.quantization == grid:
            return source
        if x.is_constant:
            return Tensor.of(codes_like(x, grid).stored(x.array), grid)
        if (source, grid) not in self.converted:
            self.converted[source, grid] = self.op("QUANTIZE", [source], codes_like(x, grid))
        return self.converted[source, grid]

    def _on_its_own_grid(self, x: Tensor) -> Tensor:
        """The codes of an operand, or else the operand itself."""
        if not (x.is_constant and x.dtype == "float32" and x.size):
            return self.codes.get(x, x)
        grid = _grid_of(x.array)
        if grid is None and self.may_round and np.isfinite(x.array).all():
            grid = Quantization.covering(float(x.array.min()), float(x.array.max()))
        return self._on_grid(x, grid) if grid else x


def _may_be_fused(op: Operator) -> bool:
    return op.arithmetic is Arithmetic.AS_ROUNDED and forms.has_int8_form(op)


def _holds_only_zeros(codes: Tensor | None) -> bool:
    return bool(codes and codes.is_constant and not codes.real(codes.array).any())


def _is_fine_enough(grid: Quantization, wanted: Quantization) -> bool:
    return grid.scale[0] <= _COARSEST * wanted.scale[0]


def _grid_of(constant: Array) -> Quantization | None:
    """The int8 grid that holds a constant exactly, if there is one."""
    row = np.concatenate([constant.ravel(), np.zeros(2, np.float32)])[None]
    for levels in find_encodings(row, Scheme.UNIFORM):
        signed = levels.signed()
        zero = signed.zero_points.item()
        if zero % 1 == 0 and -128 <= zero < 128:
            return Quantization((float(np.float32(signed.scales.item())),), (int(zero),))
    return None
