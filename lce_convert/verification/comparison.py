"""Run a file beside its source."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from lce_convert import flatbuffer
from lce_convert.bridge.freezing import freeze, is_repeatable
from lce_convert.bridge.source import Arrays, Source
from lce_convert.common import data
from lce_convert.common.arrays import Array
from lce_convert.common.diagnostics import Log
from lce_convert.common.text import gist, plain
from lce_convert.errors import InterpreterError, UsageError, VerificationError
from lce_convert.flatbuffer import Model, Tensor
from lce_convert.report.data import Verification
from lce_convert.runtime.runner import MissingKernelError, Runner
from lce_convert.targets.expansion import expand_binary_ops
from lce_convert.tfra.freezing import settle_default_rows
from lce_convert.verification.gaps import Gap, gap, largest_error
from lce_convert.verification.inputs import InputMaker, keep_trailing_rows
from lce_convert.verification.matching import Matcher, stair_tensors
from lce_convert.verification.reference import Reference
from lce_convert.verification.sites import find_sites

TOLERANCE = 1e-3  # of the largest output, for a lossless file
CALLS, MOST_CALLS = 4, 256
CALLS_WITHOUT_SITES = 32
_DRAWS = ("Random", "Multinomial", "TruncatedNormal")
WORK = 4_000_000  # activations to compare in all, where a hundred bytes of weights count as one


class UnverifiableError(VerificationError):
    """Nothing is known to be wrong, but the comparison cannot be made here."""


def compare(
    source: Source,
    content: bytes,
    samples: Any,
    tolerance: float | None,
    *,
    lossy: bool = False,
) -> Verification:
    try:
        return _Comparison(source, content, tolerance, lossy).run(samples)
    except MissingKernelError as error:
        raise UnverifiableError(str(error)) from error
    except InterpreterError as error:
        raise VerificationError(f"The converted file does not run. {error}") from error


@dataclass
class _Tally:
    calls: int = 0
    flips: int = 0
    rows: int = 0
    same_top: int = 0


class _Comparison:
    def __init__(
        self, source: Source, content: bytes, tolerance: float | None, lossy: bool
    ) -> None:
        self.source, self.lossy, self.tally = source, lossy, _Tally()
        self.gaps: dict[tuple[str, str], list[Gap]] = defaultdict(list)
        self.gaps_to_model: dict[str, list[Gap]] = defaultdict(list)
        self.tolerance = TOLERANCE if tolerance is None and not lossy else tolerance
        model = flatbuffer.read(content)
        self.written = Runner(model, content=content)
        graph = freeze(source)
        settle_default_rows(graph, Log(""))
        if any(node.op.startswith(_DRAWS) for node in graph.nodes()):
            raise UnverifiableError("The model draws random numbers, so no two runs agree.")
        self.specs = {
            k: {n: (x.output.dtype, x.output.dims) for n, x in s.inputs.items()}
            for k, s in graph.signatures.items()
        }
        self.maker = InputMaker(graph)
        is_folded = not any(op.code in ("WHERE", "FlexWhere") for op in model.operators())
        is_padded = is_folded and keep_trailing_rows(graph)
        self.can_call_source = not is_padded and is_repeatable(source)
        sites = [] if lossy else find_sites(graph)
        self.reference = Reference(graph, sites)
        self.taps: dict[str, dict[str, int | None]] = {}
        self.tapped = self._tap(model) if sites else None
        activations = sum(t.size for op in model.operators() for t in op.outputs)
        # A threshold that is off by one shows only when a sum hits it, which a Dense seldom does.
        most = MOST_CALLS if sites else CALLS_WITHOUT_SITES
        self.calls = max(CALLS, min(most, WORK // (1 + activations + len(content) // 100)))

    def run(self, samples: Any) -> Verification:
        for key, own_key in self._signatures().items():
            for inputs in self._inputs(key, samples):
                self._call(key, own_key, inputs)
        tally = self.tally
        if not tally.calls:
            raise UsageError("There are no samples to verify with. Give at least one.")
        agreement = tally.same_top / tally.rows if tally.rows else None
        error = self._largest_error()
        if self.tolerance is not None and error > self.tolerance:
            top = "" if agreement is None else f", and top-1 agreement is {agreement:.1%}"
            raise VerificationError(
                f"The error is {error:.3g} of the largest output, over the tolerance of "
                f"{self.tolerance:g}{top}. Use a gentler pass, or raise --tolerance."
            )
        inputs_from = "seeded" if samples is None else "given"
        result = self.written.runtime, self.lossy, error, self.tolerance, agreement, tally.flips
        return Verification(tally.calls, inputs_from, *result)

    def _largest_error(self) -> float:
        errors = {output: largest_error(gaps) for output, gaps in self.gaps.items()}
        for (key, name), error in errors.items():
            if error == np.inf or (not self.lossy and error > (self.tolerance or 0)):
                how = f"output {name!r} is off by {error:.3g} of its largest value"
                raise _mismatch(self.reference.last_layers[key, name], how)
        for name, gaps in self.gaps_to_model.items():
            if largest_error(gaps) > (self.tolerance or 0):
                raise _mismatch([], f"output {name!r} matches the frozen graph, but not the model")
        return max(errors.values(), default=0.0)

    def _signatures(self) -> dict[str, str]:
        """The source's key for each signature of the file."""
        keys, own = list(self.specs), list(self.written.signatures)
        if set(own) <= set(keys):
            return {key: key for key in own}
        if len(own) == 1:
            return {keys[0]: own[0]}
        raise VerificationError(
            f"The file has the signatures {own}, and the source {keys}. Is it the right file?"
        )

    def _tap(self, model: Model) -> Runner:
        model = model.copy()
        if self.written.kernel == "builtin":
            expand_binary_ops(model)
        model.signatures = model.entry_points()
        for key, signature in model.signatures.items():
            channels = stair_tensors(signature.subgraph)
            self.taps[key] = {name: channels[t] for name, t in signature.expose(channels).items()}
        return Runner(model)

    def _inputs(self, key: str, samples: Any) -> Iterator[Arrays]:
        specs = self.specs[key]
        if samples is not None and (len(self.specs) == 1 or data.suits(samples, specs)):
            given = itertools.islice(data.samples(samples, specs), MOST_CALLS)
            return (self.maker.paired(key, _without_nan(inputs)) for inputs in given)
        rng = np.random.default_rng(0)
        gentle = self.can_call_source and not self._accepts(
            key, self.maker.make(key, specs, rng, gentle=False)
        )
        return (self.maker.make(key, specs, rng, gentle=gentle) for _ in range(self.calls))

    def _accepts(self, key: str, inputs: Arrays) -> bool:
        """Only a model without sites is tried: those are quick, and take logarithms or ids."""
        if self.reference.sites[key]:
            return True
        try:
            outputs = self.reference.run(key, inputs, lambda site, x, own: own)
        except tf.errors.OpError:
            return False
        return not any(
            np.isnan(y).any() for y in map(np.asarray, outputs.values()) if y.dtype.kind == "f"
        )

    def _call(self, key: str, own_key: str, inputs: Arrays) -> None:
        signature = self.written.signatures[own_key]
        paired = _pair(inputs, signature.inputs)
        fed = {name: _stored(x, signature.inputs[name]) for name, x in paired.items()}
        data.check_shapes(fed, self.written.specs(own_key))
        raw = self.written.run(own_key, fed)
        got = {name: _real(y, signature.outputs[name]) for name, y in raw.items()}
        matcher = Matcher()
        if self.tapped:
            inside = self.tapped.run(own_key, fed)
            for name, channels in self.taps[own_key].items():
                matcher.add(inside[name], channels)
        try:
            want = self.reference.run(key, inputs, matcher.decide)
        except tf.errors.OpError as error:
            raise UnverifiableError(
                f"The source model fails on these inputs ({gist(error, 160)}). "
                "Pass --data with real ones."
            ) from error
        got = _pair(got, want)
        gaps = (gap(got[name], np.asarray(y)) for name, y in want.items())
        is_off = any(largest_error([each]) > (self.tolerance or 0) for each in gaps)
        if matcher.faults and (is_off or any(fault.is_certain for fault in matcher.faults)):
            first = matcher.faults[0]
            reader = first.site.value.node.layer
            how = f"{first.wrong:,} of the {first.total:,} signs that {reader!r} reads are wrong"
            raise _mismatch(first.site.layers, how)
        self._measure(key, got, want)
        # The reference is the source as we froze it. Away from edges, the model must agree too.
        is_clear = not (self.lossy or matcher.was_close)
        if self.can_call_source and is_clear and self.tally.calls < CALLS:
            self._measure_model(key, inputs, got)
        self.tally.calls += 1
        self.tally.flips += matcher.flipped

    def _measure_model(self, key: str, inputs: Arrays, got: Arrays) -> None:
        try:
            original = self.source.call(key, inputs)
        except tf.errors.OpError:
            return  # channels-first kernels, say, which only the reference can run on a CPU
        for name, y in original.items():
            self.gaps_to_model[name].append(gap(got[name], np.asarray(y)))

    def _measure(self, key: str, got: Arrays, want: Arrays) -> None:
        for name, y in got.items():
            wanted = np.asarray(want[name])
            if y.shape != wanted.shape:
                how = f"output {name!r} has the shape {y.shape}, not {wanted.shape}"
                raise _mismatch(self.reference.last_layers[key, name], how)
            self.gaps[key, name].append(gap(y, wanted))
            if y.dtype.kind == "f" and y.size and y.shape[-1:] > (1,):
                self.tally.rows += y.size // y.shape[-1]
                chosen = np.take_along_axis(wanted, y.argmax(axis=-1)[..., None], axis=-1)[..., 0]
                self.tally.same_top += int(np.count_nonzero(chosen == wanted.max(axis=-1)))


def _without_nan(inputs: Arrays) -> Arrays:
    for name, x in inputs.items():
        if x.dtype.kind == "f" and np.isnan(x).any():
            raise UsageError(f"A sample for {name!r} holds NaN, which has no sign. Leave it out.")
    return inputs


def _pair(arrays: Arrays, others: dict[str, Any]) -> Arrays:
    """The arrays under the other side's names: by name if they are the same, else by position."""
    if len(arrays) != len(others):
        raise VerificationError(
            "The file and the source have different inputs or outputs: "
            f"{plain(', '.join([*arrays, '/', *others]))}."
        )
    is_named_alike = arrays.keys() == others.keys()
    return arrays if is_named_alike else dict(zip(others, arrays.values(), strict=True))


def _stored(x: Array, tensor: Tensor) -> Array:
    if not tensor.quantization or x.dtype.kind != "f":
        return x
    info = np.iinfo(tensor.dtype)
    stored = np.rint(x / tensor.quantization.scale[0]) + tensor.quantization.zero_point[0]
    return np.asarray(np.clip(stored, info.min, info.max), tensor.dtype)


def _real(y: Array, tensor: Tensor) -> Array:
    if not tensor.quantization:
        return np.asarray(y)
    return np.asarray(
        (y.astype(np.float32) - tensor.quantization.zero_point[0]) * tensor.quantization.scale[0]
    )


def _mismatch(layers: list[str], detail: str) -> VerificationError:
    where = f", first at layer {' or '.join(map(repr, layers[:3]))}" if layers else ""
    return VerificationError(f"The file differs from the source{where}: {detail}.")
