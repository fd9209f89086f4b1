"""Make the file for one list of passes after another, without converting again."""

from collections.abc import Sequence
from dataclasses import replace

from lce_convert.budget.limits import Limits
from lce_convert.common.phases import Phase
from lce_convert.flatbuffer import Model
from lce_convert.graph import Pass
from lce_convert.loading.source import Source
from lce_convert.passes import CastTables
from lce_convert.pipeline import pass_list
from lce_convert.pipeline.stage import Conversion, Phases, between, run
from lce_convert.pipeline.stages import Options, stages


class CandidateBuilder:
    """Makes the file for passes that are added to the user's. Only cast tables need MLIR again."""

    def __init__(self, options: Options, source: Source, limits: Limits) -> None:
        self.options, self.source, self.limits = options, source, limits
        self.starts: dict[tuple[Pass, ...], Conversion] = {}

    def unfinished(self, added: Sequence[Pass] = ()) -> Model:
        """A copy of the model as the passes' `finish` gets it."""
        model = self._start(added).model
        assert model
        return model.copy()

    def file(self, added: Sequence[Pass] = (), model: Model | None = None) -> bytes:
        start = Conversion(self.source, model or self.unfinished(added))
        start.is_lossy = self._start(added).is_lossy
        return run(
            between(self._stages(added), Phase.ENCODE, Phase.FINISH), self.source, start=start
        ).content

    def _start(self, added: Sequence[Pass]) -> Conversion:
        casts = tuple(each for each in added if isinstance(each, CastTables))
        if casts not in self.starts:
            self.starts[casts] = run(
                between(self._stages(casts), Phase.READ, Phase.EXPAND), self.source
            )
        return self.starts[casts]

    def _stages(self, added: Sequence[Pass]) -> Phases:
        passes = pass_list.in_order([*self.options.passes, *added])
        return stages(replace(self.options, passes=passes), self.source)
