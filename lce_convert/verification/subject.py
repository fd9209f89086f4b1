"""The file under test, called in the source's terms: its keys, its names and real numbers."""

from collections.abc import Mapping, Sequence
from typing import Any

from lce_convert.bridge.traced import Arrays
from lce_convert.common import data
from lce_convert.common.arrays import as_signs, unpack_bits
from lce_convert.common.text import plain
from lce_convert.errors import VerificationError
from lce_convert.flatbuffer import Model, Tensor, lce
from lce_convert.reference import squashing
from lce_convert.runtime.backend import Switches
from lce_convert.runtime.runner import Runner
from lce_convert.targets.expansion import expand_binary_ops
from lce_convert.verification.taps import Stair, Taps, round_before_moves, stair_tensors


class Subject:
    """It runs in another process, since a runtime may crash on it."""

    def __init__(
        self, model: Model, content: bytes, switches: Switches, keys: Sequence[str]
    ) -> None:
        self.model, self.switches = model, switches
        self.written = Runner(model, switches, content, isolated=True)
        self.runtime, own = self.written.runtime, list(self.written.signatures)
        if not set(own) <= set(keys) and len(own) > 1:
            raise VerificationError(
                f"The file has the signatures {own}, and the source {keys}. Is it the right file?"
            )
        self.keys = {key: key for key in own} if set(own) <= set(keys) else {keys[0]: own[0]}
        signatures = self.written.signatures.items()
        self.packed = {key: lce.packed_channels(each.subgraph) for key, each in signatures}

    def run(self, key: str, inputs: Arrays) -> Arrays:
        """The outputs of the file as written, with nothing exposed."""
        signature, packed = self.written.signatures[self.keys[key]], self.packed[self.keys[key]]
        raw = self.written.run(self.keys[key], self.fed(key, inputs))
        return {
            name: as_signs(unpack_bits(raw[name], packed[t])) if t in packed else t.real(raw[name])
            for name, t in signature.outputs.items()
        }

    def fed(self, key: str, inputs: Arrays) -> Arrays:
        tensors = self.written.signatures[self.keys[key]].inputs
        fed = {name: tensors[name].stored(x) for name, x in paired(inputs, tensors).items()}
        data.check_shapes(fed, self.written.specs(self.keys[key]))
        return fed


class Insides:
    """A second copy of the file, with the scores exposed, and if asked the binarized tensors."""

    def __init__(
        self,
        subject: Subject,
        squashes: Mapping[str, Mapping[str, squashing.Squashes]],
        *,
        stairs: bool,
    ) -> None:
        self.subject, model = subject, subject.model.copy()
        self.stairs: dict[str, dict[str, Stair]] = {}
        self.scores: dict[str, dict[str, tuple[str, Tensor]]] = {}
        for signature in model.entry_points().values() if stairs else ():
            round_before_moves(signature.subgraph)
        if subject.written.kernel == "builtin":
            expand_binary_ops(model)
        model.signatures = model.entry_points()
        for key, own in subject.keys.items():
            signature, scores = model.signatures[own], {}
            for name, output in paired(signature.outputs, squashes[key]).items():
                tensor, squash = squashing.in_file(signature.subgraph, output)
                if squash and squash == squashes[key][name]:
                    scores[name] = tensor
            found = stair_tensors(signature.subgraph) if stairs else {}
            taps = {t: tap for tap, t in signature.expose({*found, *scores.values()}).items()}
            self.stairs[key] = {tap: found[t] for t, tap in taps.items() if t in found}
            self.scores[key] = {name: (taps[t], t) for name, t in scores.items()}
        is_needed = any((*self.stairs.values(), *self.scores.values()))
        self.runner = Runner(model, subject.switches, isolated=True) if is_needed else None

    def look(self, key: str, inputs: Arrays) -> tuple[Taps, Arrays]:
        """The binarized tensors, and the scores by their output's name."""
        own, fed = self.subject.keys[key], self.subject.fed(key, inputs)
        inside = self.runner.run(own, fed) if self.runner else {}
        tensors = [(stair, inside[tap]) for tap, stair in self.stairs[key].items()]
        scores = {name: t.real(inside[tap]) for name, (tap, t) in self.scores[key].items()}
        return Taps(tensors), scores


def paired(items: Mapping[str, Any], others: Mapping[str, Any]) -> dict[str, Any]:
    """The items under the other side's names: by name if they are the same, else by position."""
    if len(items) != len(others):
        raise VerificationError(
            "The file and the source have different inputs or outputs: "
            f"{plain(', '.join([*items, '/', *others]))}."
        )
    is_named_alike = items.keys() == others.keys()
    return dict(items if is_named_alike else zip(others, items.values(), strict=True))
