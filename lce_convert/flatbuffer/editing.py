"""Rules that edit a file op by op, and the driver that applies them."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, TypeVar

from lce_convert.common.diagnostics import Log
from lce_convert.flatbuffer.emitter import Emitter
from lce_convert.flatbuffer.model import Model, Operator, Subgraph, Tensor

Rule = TypeVar("Rule", bound=Callable[..., None])
Found = TypeVar("Found")


class Editor(Emitter):
    """A rule's place in a subgraph.

    What the rule emits comes before its op, unless it calls `keep` first. An op whose result
    something else now writes, or that is forwarded, is dropped.
    """

    def __init__(self, model: Model, subgraph: Subgraph, log: Log | None = None) -> None:
        super().__init__()
        self.model, self.subgraph, self.log = model, subgraph, log or Log("")
        self.successors: dict[Tensor, Tensor] = {}
        self._found: dict[object, Any] = {}

    @cached_property
    def readers(self) -> dict[Tensor, list[Operator]]:
        return self.subgraph.readers()

    @cached_property
    def writers(self) -> dict[Tensor, Operator]:
        return self.subgraph.writers()

    def once(self, analysis: Callable[["Editor"], Found]) -> Found:
        """The result of an analysis of this subgraph, from the first time that a rule asked."""
        if analysis not in self._found:
            self._found[analysis] = analysis(self)
        found: Found = self._found[analysis]
        return found

    def keep(self, op: Operator) -> None:
        self.operators.append(op)

    def forward(self, result: Tensor, successor: Tensor) -> None:
        """Whatever reads or exposes the result gets the successor."""
        self.successors[result] = successor

    def run(self, rule: Callable[[Operator], None]) -> None:
        for op in self.subgraph.operators:
            self.layer, start, results = op.layer, len(self.operators), set(op.outputs)
            rule(op)
            emitted = self.operators[start:]
            is_replaced = any(each is op or results & {*each.outputs} for each in emitted)
            if not (is_replaced or results & self.successors.keys()):
                self.keep(op)
        self.subgraph.operators = self.operators
        if self.successors:
            self.model.substitute(self.subgraph, self.successors)


def edit(*codes: str) -> Callable[[Rule], Rule]:
    """Mark a function that takes an `Editor` and each op of these kinds, or of any kind."""

    def mark(rule: Rule) -> Rule:
        rule.codes = codes  # type: ignore[attr-defined]
        return rule

    return mark


def apply(model: Model, *rules: Any, log: Log | None = None) -> None:
    """Have each rule make one pass over every subgraph."""
    for rule in rules:
        for subgraph in model.subgraphs:
            at = Editor(model, subgraph, log)
            at.run(partial(_if_it_applies, rule, at))


def _if_it_applies(rule: Any, at: Editor, op: Operator) -> None:
    if op.code in rule.codes or not rule.codes:
        rule(at, op)
