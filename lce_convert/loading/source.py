"""What a front end hands over: a graph, a way to run the source itself, and what to restore."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from lce_convert.bridge import freezing
from lce_convert.bridge.traced import Arrays, Traced
from lce_convert.common.arrays import Array
from lce_convert.flatbuffer import Model
from lce_convert.graph import Graph, Log, Pass
from lce_convert.reference.on_tensorflow import OnTensorFlow
from lce_convert.reference.perturbation import Noise
from lce_convert.reference.protocol import Reference
from lce_convert.reference.sites import Site
from lce_convert.targets.lstm_workarounds import ClippedLstmCell, OverwrittenLstmState
from lce_convert.targets.target import Target, Workaround

Doubt = tuple[str, str]  # a guess that verification cannot check, and its cure


class Substitute(NamedTuple):
    """A file that serves better than the converted one."""

    model: Model
    content: bytes | None  # None if the model still has to be finished
    why: str


@dataclass(kw_only=True)
class Source(Traced):
    """A model of TensorFlow's that is to be converted. Another kind overrides what differs."""

    call: Callable[[str, Arrays], Arrays]  # runs a signature on its own runtime, untouched by us
    doubts: list[Doubt] = field(default_factory=list)

    tidying: ClassVar[Sequence[Pass]] = ()  # of its graph, before any pass sees that
    described: ClassVar[str] = ""  # if it is a file that was exported from the true model
    varies_with_xnnpack: ClassVar[bool] = False  # whether its reference does

    @property
    def rounds_to_int8(self) -> bool:
        """Whether it leaves it to a runtime's integer kernels how its activations round."""
        return False

    def without_dynamic_rounding(self) -> "Source | None":
        """The same with floats for the codes that it finds in each call, if it has only such."""
        return None

    def has_open_sizes(self) -> bool:
        """Whether an input has an open size after its first, which a conversion may need fixed."""
        names = {name for inputs in self.serialized.inputs.values() for name in inputs.values()}
        shapes = (n.attr["shape"].shape for n in self.serialized.graph_def.node if n.name in names)
        return any(size.size < 0 for shape in shapes for size in shape.dim[1:])

    def equal_sizes(self) -> dict[tuple[str, int], tuple[str, int]]:
        """For an open axis of an input, an earlier one that is declared to have its size."""
        return {}

    def for_conversion(self) -> Traced:
        """The model to convert. It may state its quantizers as such, which no reference can run."""
        return self

    def workarounds(self) -> list[Workaround]:
        """What its way through the converter leaves to be mended in the file."""
        return [ClippedLstmCell(), OverwrittenLstmState()]

    def needed_passes(self) -> list[Pass]:
        """The passes that must run even if the user's list lacks them."""
        return []

    def input_names(self) -> dict[str, list[str]]:
        """The inputs of each signature. The graph may have more."""
        return {key: list(names) for key, names in self.serialized.inputs.items()}

    def encode(self, key: str, name: str, x: Array) -> Array:
        """Real numbers as this input takes them."""
        return x

    def op_names(self, graph: Graph) -> Iterator[str]:
        return (node.op for node in graph.nodes())

    def keeps_state(self, graph: Graph) -> bool:
        return freezing.keeps_state(graph)

    def reference(
        self, graph: Graph, sites: list[Site], *, xnnpack: bool, noise: Noise
    ) -> Reference:
        return OnTensorFlow(graph, sites, perturbed=noise is not Noise.NONE)

    def has_a_second_opinion(self) -> bool:
        """Whether `call` can be trusted, and tells more than the reference does."""
        return freezing.is_repeatable(self)

    def rejoin(self, converted: Model | None, log: Log) -> Model:
        """The converted model, if there is one, with whatever the graph left out."""
        assert converted
        return converted

    def restore(self, model: Model) -> None:
        """What its users rely on, and finishing has changed."""

    def substitute(self, model: Model, content: bytes, target: Target) -> Substitute | None:
        """A better file, for a conversion that was asked for nothing and has gained nothing."""
        return None
