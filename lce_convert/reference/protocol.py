"""What verification needs of whatever runs a source."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from lce_convert.bridge.traced import Arrays
from lce_convert.common.arrays import Array
from lce_convert.reference.final_activations import FinalActivations
from lce_convert.reference.sites import Site


class Outputs(NamedTuple):
    """The results of one call, by the names of the outputs."""

    values: Arrays
    scores: Arrays  # for the outputs that have final activations, what those were given


@dataclass
class Stop:
    """A run that has paused at a site. It resumes with whatever `value` then holds."""

    site: Site
    operand: Array
    value: Array


Trace = Iterator[Stop | Outputs]  # a stop for each site, and then the outputs


class Reference:
    """The source on its own runtime, untouched by any optimizer."""

    def __init__(self) -> None:
        self.final_activations: dict[str, dict[str, FinalActivations]] = defaultdict(dict)
        # By signature and output: the layers that are computed after the last site.
        self.last_layers: dict[tuple[str, str], list[str]] = {}

    def reset(self) -> None:
        """Return to the state before the first call."""
        raise NotImplementedError

    def trace(self, key: str, inputs: Arrays, perturbation: int = 0) -> Trace:
        """Make one call. `perturbation` picks the noise, if this reference is a perturbed one.

        A model without a state may have several traces under way.
        """
        raise NotImplementedError

    def run(self, key: str, inputs: Arrays) -> Outputs:
        *_, outputs = self.trace(key, inputs)
        assert isinstance(outputs, Outputs)
        return outputs

    def ends_of_the_graph(self, key: str, inputs: Arrays) -> tuple[Arrays, Arrays]:
        """What the source's graph reads in this call, and what it should give."""
        return inputs, self.run(key, inputs).values
