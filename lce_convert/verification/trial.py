"""Run a file beside its source, on one runtime setting."""

import contextlib
import itertools
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from lce_convert.bridge.source import Arrays, Source
from lce_convert.common import data
from lce_convert.common.text import gist
from lce_convert.errors import InterpreterError, UsageError, VerificationError
from lce_convert.flatbuffer import Model
from lce_convert.report.data import Verification
from lce_convert.runtime.backend import Switches
from lce_convert.runtime.runner import MissingKernelError
from lce_convert.verification.gaps import Gap, gap, largest_error, same_tops, varies
from lce_convert.verification.inputs import GENTLE, OTHER_RANGES
from lce_convert.verification.matching import Matcher
from lce_convert.verification.original import SOURCE_ERRORS, Original
from lce_convert.verification.subject import Subject, paired

CALLS, MOST_CALLS = 4, 256
CALLS_WITHOUT_SITES = 32
WORK = 4_000_000  # activations to compare in all, where a hundred bytes of weights count as one


class UnverifiableError(VerificationError):
    """Nothing is known to be wrong, but the comparison cannot be made here."""


@dataclass
class _Call:
    key: str
    inputs: Arrays
    want: Arrays
    got: Arrays
    scores: Arrays  # those of the source, behind its squashed outputs


class Trial:
    def __init__(
        self,
        source: Source,
        model: Model,
        content: bytes,
        switches: Switches,
        tolerance: float | None,
        lossy: bool,
    ) -> None:
        self.source, self.tolerance, self.lossy = source, tolerance, lossy
        self.original = original = Original(source, model)
        self.maker, self.can_call_source = original.maker, original.is_callable
        self.subject = Subject(model, content, switches, list(self.maker.specs))
        if original.draws:
            raise UnverifiableError("The model draws random numbers, so no two runs agree.")
        self.reference = original.reference(by_sites=not lossy, xnnpack=switches.xnnpack)
        sites = any(self.reference.sites.values())
        self.subject.tap(self.reference.squashes, stairs=sites)
        activations = sum(t.size for op in model.operators() for t in op.outputs)
        # A threshold that is off by one shows only when a sum hits it, which a Dense seldom does.
        most = MOST_CALLS if sites else CALLS_WITHOUT_SITES
        self.count = max(CALLS, min(most, WORK // (1 + activations + len(content) // 100)))
        self.calls: list[_Call] = []
        self.gaps: dict[tuple[str, str, str], list[Gap]] = defaultdict(list)
        self.flips, self.is_seeded = 0, True

    def run(self, samples: Any) -> float:
        """Returns the largest error."""
        self.is_seeded = samples is None
        for key in self.subject.keys:
            specs = self.maker.specs[key]
            if samples is not None and data.suits(samples, specs, sure=len(self.maker.specs) == 1):
                calls = data.samples(samples, specs, self.original.encoder(key))
                for inputs in itertools.islice(calls, MOST_CALLS):
                    self._call(key, self.maker.paired(key, _without_nan(inputs)))
            else:
                self._call_on_seeded_inputs(key)
        if not self.calls:
            raise UsageError("There are no samples to verify with. Give at least one.")
        errors = {output: largest_error(gaps) for output, gaps in self.gaps.items()}
        for (key, name, how), error in errors.items():
            if error == np.inf or (not self.lossy and error > (self.tolerance or 0)):
                layers = self.reference.last_layers[key, name]
                raise _mismatch(layers, f"output {name!r} {how.format(error)}")
        return max(errors.values(), default=0.0)

    def replay(self, switches: Switches, most: float) -> float:
        """The largest error of the same calls on another setting."""
        other, gaps = self.subject.on(switches), defaultdict(list)
        for call in self.calls[: max(2, int(min(most, len(self.calls))))]:
            for name, y in paired(other.run(call.key, call.inputs), call.want).items():
                gaps[call.key, name].append(gap(y, call.want[name]))
        return max(map(largest_error, gaps.values()), default=0.0)

    def result(self, error: float, settings: list[str]) -> Verification:
        agreement = same_tops((c.got[name], y) for c in self.calls for name, y in c.want.items())
        if self.tolerance is not None and error > self.tolerance:
            top = "" if agreement is None else f", and top-1 agreement is {agreement:.1%}"
            raise VerificationError(
                f"The error is {error:.3g} of the largest output, over the tolerance of "
                f"{self.tolerance:g}{top}. Use a gentler pass, or raise --tolerance."
            )
        is_telling = all(map(self._is_telling, self.subject.keys))
        inputs = "seeded" if self.is_seeded else "given"
        figures = error, self.tolerance, agreement if is_telling else None, self.flips
        how = len(self.calls), inputs, self.subject.runtime, self.lossy
        return Verification(*how, *figures, settings, is_telling)

    def _call_on_seeded_inputs(self, key: str) -> None:
        rng = np.random.default_rng(0)
        is_fussy = self.can_call_source and not self._accepts(key, self.maker.make(key, rng))
        for _ in range(self.count):
            self._call(key, self.maker.make(key, rng, GENTLE if is_fussy else None))
        for spread in () if is_fussy else OTHER_RANGES:
            if self._is_telling(key):
                break
            with contextlib.suppress(UnverifiableError):
                for _ in range(min(self.count, 2 * CALLS)):
                    self._call(key, self.maker.make(key, rng, spread))

    def _is_telling(self, key: str) -> bool:
        """Whether the outputs moved enough for a wrong file to show.

        After a lossy step the outputs themselves must move, since top-1 agreement is about those.
        """
        calls = [call for call in self.calls if call.key == key]
        if len(calls) < 2 or not calls[0].inputs:
            return True
        seen = [call.want if self.lossy else call.want | call.scores for call in calls]
        return any(varies([outputs[name] for outputs in seen]) for name in seen[0])

    def _accepts(self, key: str, inputs: Arrays) -> bool:
        """Only a model without sites is tried: those are quick, and take logarithms or ids."""
        if self.reference.sites[key]:
            return True
        try:
            outputs = self.reference.run(key, inputs).values()
        except SOURCE_ERRORS:
            return False
        return not any(np.isnan(y).any() for y in outputs if y.dtype.kind == "f")

    def _wanted(self, key: str, inputs: Arrays, matcher: Matcher) -> tuple[Arrays, Arrays]:
        try:
            return self.reference.run_with_scores(key, inputs, matcher.decide)
        except SOURCE_ERRORS as error:
            raise UnverifiableError(
                f"The source model fails on these inputs ({gist(error, 160)}). "
                "Pass --data with real ones."
            ) from error

    def _call(self, key: str, inputs: Arrays) -> None:
        try:
            got = self.subject.run(key, inputs)
        except InterpreterError as error:
            if not isinstance(error, MissingKernelError):
                self._wanted(key, inputs, Matcher())  # the inputs may be at fault
            raise
        matcher, own_scores = self.subject.look_inside(key, inputs)
        want, scores = self._wanted(key, inputs, matcher)
        got = paired(got, want)
        gaps = {
            (name, "is off by {:.3g} of its largest value"): gap(got[name], y)
            for name, y in want.items()
        }
        if self.is_seeded or not self.lossy:
            for name, y in own_scores.items():
                how = "is off by {:.3g} of its largest value before its last op squashes it"
                if name in scores and y.size == scores[name].size:
                    gaps[name, how] = gap(y.reshape(scores[name].shape), scores[name])
        is_off = any(largest_error([each]) > (self.tolerance or 0) for each in gaps.values())
        faults = matcher.faults()
        for fault in faults[:1] if is_off or any(f.is_certain for f in faults) else ():
            reader = fault.site.value.node.layer
            how = f"{fault.wrong:,} of the {fault.total:,} signs that {reader!r} reads are wrong"
            raise _mismatch(fault.site.layers, how)
        for name, y in want.items():
            if got[name].shape != y.shape:
                how = f"output {name!r} has the shape {got[name].shape}, not {y.shape}"
                raise _mismatch(self.reference.last_layers[key, name], how)
        # The reference is the source as we froze it. Away from edges, the model must agree too.
        if self.can_call_source and not (self.lossy or matcher.was_close or self.calls[CALLS:]):
            # Channels-first kernels, say, fail, since only the reference can run them on a CPU.
            with contextlib.suppress(*SOURCE_ERRORS):
                for name, y in self.source.call(key, inputs).items():
                    how = "matches our copy of the source, but not the source itself"
                    gaps[name, how] = gap(got[name], np.asarray(y))
        for (name, how), each in gaps.items():
            self.gaps[key, name, how].append(each)
        self.calls.append(_Call(key, inputs, want, got, scores))
        self.flips += matcher.flipped


def _without_nan(inputs: Arrays) -> Arrays:
    for name, x in inputs.items():
        if x.dtype.kind == "f" and np.isnan(x).any():
            raise UsageError(f"A sample for {name!r} holds NaN, which has no sign. Leave it out.")
    return inputs


def _mismatch(layers: list[str], detail: str) -> VerificationError:
    where = f", first at layer {' or '.join(map(repr, layers[:3]))}" if layers else ""
    return VerificationError(f"The file differs from the source{where}: {detail}.")
