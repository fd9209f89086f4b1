"""The file under test, called in the source's terms: its keys, its names and real numbers."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from lce_convert.bridge.traced import Arrays
from lce_convert.common import data
from lce_convert.common.arrays import as_signs, unpack_bits
from lce_convert.common.text import plain
from lce_convert.errors import VerificationError
from lce_convert.flatbuffer import Model, Tensor, lce
from lce_convert.flatbuffer.model import SignatureDef
from lce_convert.reference import final_activations
from lce_convert.reference.final_activations import FinalActivations
from lce_convert.runtime.backend import Switches
from lce_convert.runtime.runner import Runner
from lce_convert.targets.expansion import expand_binary_ops
from lce_convert.verification.taps import Coding, Taps, quantized_tensors, round_before_moves


def matching_keys(file: Model, keys: Sequence[str]) -> dict[str, str]:
    """The file's key for each signature of the source that it has."""
    own = list(file.entry_points())
    if set(own) <= set(keys):
        return {key: key for key in own}
    if len(own) > 1:
        raise VerificationError(
            f"The file has the signatures {own}, and the source {keys}. Is it the right file?"
        )
    return {keys[0]: own[0]}


class ConvertedModel:
    """The file as it was written. It runs in another process, since a runtime may crash on it."""

    def __init__(
        self, model: Model, content: bytes | None, switches: Switches, keys: Sequence[str]
    ) -> None:
        self.model, self.switches, self.keys = model, switches, matching_keys(model, keys)
        self.runner = Runner(model, switches, content, isolated=True)
        signatures = self.runner.signatures.items()
        self.packed = {key: lce.packed_channels(each.subgraph) for key, each in signatures}

    def run(self, key: str, inputs: Arrays) -> Arrays:
        return self.real(key, self.runner.run(self.keys[key], self.fed(key, inputs)))

    def fed(self, key: str, inputs: Arrays) -> Arrays:
        """The inputs as the file takes them."""
        tensors = self.runner.signatures[self.keys[key]].inputs
        fed = {name: tensors[name].stored(x) for name, x in paired(inputs, tensors).items()}
        data.check_shapes(fed, self.runner.specs(self.keys[key]))
        return fed

    def real(self, key: str, raw: Arrays) -> Arrays:
        """The real numbers behind the outputs that the file gave."""
        signature, packed = self.runner.signatures[self.keys[key]], self.packed[self.keys[key]]
        return {
            name: as_signs(unpack_bits(raw[name], packed[t])) if t in packed else t.real(raw[name])
            for name, t in signature.outputs.items()
        }


class Observation(NamedTuple):
    """What an instrumented model shows of one call."""

    outputs: Arrays
    scores: Arrays  # by the source's names for their outputs
    taps: Taps


class InstrumentedModel:
    """A copy of the file that also returns its scores, and if asked its quantized tensors."""

    def __init__(
        self,
        converted: ConvertedModel,
        activations: Mapping[str, Mapping[str, FinalActivations]],
        *,
        with_taps: bool,
        with_int8: bool = False,
    ) -> None:
        """`activations` are the source's. Scores are exposed where the file has the same."""
        self.converted, model = converted, converted.model.copy()
        self.codings: dict[str, dict[str, Coding]] = {}
        self.scores: dict[str, dict[str, tuple[str, Tensor]]] = {}
        if with_taps:
            for signature in model.entry_points().values():
                round_before_moves(signature.subgraph)
        if converted.runner.kernel == "builtin":
            expand_binary_ops(model)
        model.signatures = model.entry_points()
        for key, own in converted.keys.items():
            signature = model.signatures[own]
            scores = _scores_of(signature, activations[key])
            found = quantized_tensors(signature.subgraph, with_int8=with_int8) if with_taps else {}
            taps = {t: tap for tap, t in signature.expose({*found, *scores.values()}).items()}
            self.codings[key] = {tap: found[t] for t, tap in taps.items() if t in found}
            self.scores[key] = {name: (taps[t], t) for name, t in scores.items()}
        self.runner = None
        if any((*self.codings.values(), *self.scores.values())):
            self.runner = Runner(model, converted.switches, isolated=True)

    def reset(self) -> None:
        if self.runner:
            self.runner.reset()

    def observe(self, key: str, inputs: Arrays) -> Observation:
        if not self.runner:
            return Observation({}, {}, Taps([]))
        raw = self.runner.run(self.converted.keys[key], self.converted.fed(key, inputs))
        scores = {name: t.real(raw[tap]) for name, (tap, t) in self.scores[key].items()}
        taps = Taps([(coding, raw[tap]) for tap, coding in self.codings[key].items()])
        return Observation(self.converted.real(key, raw), scores, taps)


def _scores_of(
    signature: SignatureDef, wanted: Mapping[str, FinalActivations]
) -> dict[str, Tensor]:
    scores = {}
    for name, output in paired(signature.outputs, wanted).items():
        tensor, activations = final_activations.in_file(signature.subgraph, output)
        if activations and activations == wanted[name]:
            scores[name] = tensor
    return scores


def paired(items: Mapping[str, Any], others: Mapping[str, Any]) -> dict[str, Any]:
    """The items under the other side's names: by name if they are the same, else by position."""
    if len(items) != len(others):
        raise VerificationError(
            "The file and the source have different inputs or outputs: "
            f"{plain(', '.join([*items, '/', *others]))}."
        )
    is_named_alike = items.keys() == others.keys()
    return dict(items if is_named_alike else zip(others, items.values(), strict=True))
