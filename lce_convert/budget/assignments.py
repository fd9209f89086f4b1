"""The best ways to give each layer one of its choices. Their distortions are taken to add up."""

from collections.abc import Iterable
from typing import NamedTuple

from lce_convert.budget.choices import LayerChoice

_MOST_ASSIGNMENTS = 2000


class Assignment(NamedTuple):
    saving: int
    distortion: float
    chosen: tuple[LayerChoice, ...]

    def plus(self, choice: LayerChoice) -> "Assignment":
        saving, distortion = self.saving + choice.saving, self.distortion + choice.distortion
        return Assignment(saving, distortion, (*self.chosen, choice))


def best_assignments(layers: Iterable[list[LayerChoice]]) -> list[Assignment]:
    """The assignments that no other beats in both saving and distortion, the gentlest first."""
    best = [Assignment(0, 0.0, ())]
    for own in layers:
        best = _pareto_front([*best, *(each.plus(choice) for each in best for choice in own)])
    return best


def _pareto_front(assignments: list[Assignment]) -> list[Assignment]:
    ordered = sorted(assignments, key=lambda each: (each.distortion, -each.saving))
    smallest = max(ordered, key=lambda each: each.saving)
    front, step = ordered[:1], smallest.saving // _MOST_ASSIGNMENTS
    for each in ordered[1:]:
        if each.saving > front[-1].saving + step:
            front.append(each)
    return [*front, smallest] if smallest.saving > front[-1].saving else front
