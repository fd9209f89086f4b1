"""What verification needs of whatever runs a source."""

from collections import defaultdict
from collections.abc import Callable

from lce_convert.bridge.traced import Arrays
from lce_convert.common.arrays import Array
from lce_convert.graph import Value
from lce_convert.reference.sites import Site
from lce_convert.reference.squashing import Squashes

Decide = Callable[[Site, dict[Value, Array]], Array]  # from what the source has computed for it


def as_the_source_does(site: Site, fresh: dict[Value, Array]) -> Array:
    return fresh[site.value]


class Reference:
    """It stops at each site, so that it can go on with the value that the file has there."""

    def __init__(self) -> None:
        self.sites: dict[str, list[Site]] = {}  # of each signature, in order
        self.squashes: dict[str, dict[str, Squashes]] = defaultdict(dict)
        # By signature and output: the layers since the last site, and the output with its scores.
        self.last_layers: dict[tuple[str, str], list[str]] = {}
        self.results: dict[tuple[str, str], tuple[Value | None, Value | None]] = {}

    def reset(self) -> None:
        """To the state before the first call."""
        raise NotImplementedError

    def run_with_scores(self, key: str, inputs: Arrays, decide: Decide) -> tuple[Arrays, Arrays]:
        """The outputs, and the scores behind those that are squashed."""
        raise NotImplementedError

    def run(self, key: str, inputs: Arrays) -> Arrays:
        return self.run_with_scores(key, inputs, as_the_source_does)[0]

    def ends_of_the_graph(self, key: str, inputs: Arrays) -> tuple[Arrays, Arrays]:
        """What the source's graph reads in this call, and what it should give."""
        return inputs, self.run(key, inputs)
