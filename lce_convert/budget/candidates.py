"""Make the file for one list of passes after another, without converting again."""

from collections.abc import Sequence
from dataclasses import replace

from lce_convert.budget.limits import Limits
from lce_convert.common.phases import Phase
from lce_convert.flatbuffer import Model
from lce_convert.graph import Pass
from lce_convert.loading.source import Source
from lce_convert.pipeline import pass_list
from lce_convert.pipeline.stage import Conversion, Phases, between, run
from lce_convert.pipeline.stages import Recipe, stages
from lce_convert.targets.target import Target


class CandidateBuilder:
    """Makes the file for passes that are added to the user's."""

    def __init__(self, recipe: Recipe, source: Source, limits: Limits) -> None:
        self.recipe, self.source, self.limits = recipe, source, limits
        self.converted: dict[tuple[Pass, ...], Conversion] = {}  # by what has changed the graph
        self.plain = self._converted(())

    @property
    def target(self) -> Target:
        assert self.plain.target
        return self.plain.target

    def passes_with(self, added: Sequence[Pass]) -> list[Pass]:
        return pass_list.in_order([*self.recipe.passes, *added])

    def unfinished(self) -> Model:
        """A copy of the model as the passes' `finish` gets it."""
        phases = between(self._stages(()), Phase.CALIBRATE, Phase.EXPAND)
        model = run(phases, self.source, start=self.plain.branch()).model
        assert model
        return model

    def file(self, added: Sequence[Pass] = (), *, compensates: bool = True) -> bytes:
        start = self._converted(tuple(filter(self._changes_the_graph, added))).branch()
        if start.calibration and not compensates:
            start.calibration = start.calibration.without_compensation()
        phases = between(self._stages(added), Phase.CALIBRATE, Phase.FINISH)
        return run(phases, self.source, start=start).content

    def _converted(self, added: tuple[Pass, ...]) -> Conversion:
        if added not in self.converted:
            phases = between(self._stages(added), Phase.READ, Phase.CONVERT)
            self.converted[added] = conversion = run(phases, self.source)
            conversion.calibration = self.recipe.calibration_of(conversion.model)
        return self.converted[added]

    def _changes_the_graph(self, each: Pass) -> bool:
        return each.rewrites and not each.finishes

    def _stages(self, added: Sequence[Pass]) -> Phases:
        return stages(replace(self.recipe, passes=self.passes_with(added)), self.source)
