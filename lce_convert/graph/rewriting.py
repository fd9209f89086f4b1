"""Passes, their rules, and the driver that applies rules until none fits."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from lce_convert.common.arrays import Array
from lce_convert.common.diagnostics import Code
from lce_convert.common.walks import walk
from lce_convert.flatbuffer import Model, editing
from lce_convert.flatbuffer.context import Context
from lce_convert.flatbuffer.encoding import Encoding
from lce_convert.flatbuffer.weights import Weight
from lce_convert.graph.ir import Graph, Node, Value
from lce_convert.graph.patterns import Op

REWRITES_PER_NODE = 50
Method = TypeVar("Method", bound=Callable[..., Value | None])


class Skip(Exception):  # noqa: N818 (a verdict, not a fault)
    """Raised by a rule that fits but is not sure. The reason goes into the report."""

    def __init__(self, reason: object = "", cure: str = "", code: Code = Code.DECLINED) -> None:
        super().__init__(reason)
        self.cure, self.code = cure, code


class Pass:
    """A frozen dataclass whose fields are its options and whose marked methods do the work."""

    name: ClassVar[str]
    lossy: ClassVar[bool] = False
    follows: ClassVar[tuple[str, ...]] = ()  # passes that, if listed at all, must come earlier
    calibrates: ClassVar[bool] = False  # whether the layers that it selects compute in integers

    @property
    def rewrites(self) -> bool:
        """Whether `run` has anything to do."""
        return type(self).run is not Pass.run or bool(_rules_by_op(type(self)))

    @property
    def finishes(self) -> bool:
        """Whether `finish` has anything to do."""
        return type(self).finish is not Pass.finish or bool(self._edits())

    def selects(self, layer: str) -> bool:
        """Whether the layer is one that the pass is meant for. Calibration leaves the others."""
        return True

    @classmethod
    def candidates(cls, weight: Weight) -> Iterable[Pass]:
        """The settings that a search for a size may try on this weight. They must have `only`."""
        return ()

    def preview(self, weight: Weight, rows: Array) -> Encoding | None:
        """How it would store these of the weight's rows, by which a search estimates the whole."""
        return None

    @classmethod
    def advice(cls, weight: Weight, exact_saving: int) -> int:
        """The bytes that it would save on a weight, of which an exact encoding saves so many."""
        return 0

    def run(self, graph: Graph, context: Context) -> None:
        """Rewrite the TensorFlow graph."""
        _Driver(self, graph, context).run()

    def finish(self, model: Model, context: Context) -> None:
        """Edit the converted file, for what MLIR would undo or cannot express."""
        editing.apply(model, *self._edits(), log=context)

    def _edits(self) -> list[Any]:
        methods = _methods(type(self)).items()
        return [getattr(self, name) for name, method in methods if hasattr(method, "codes")]


def rule(*patterns: Op) -> Callable[[Method], Method]:
    """Mark a method that returns the replacement for a matched value.

    It takes any of `graph`, `context`, `log`, `root` (the matched value) and its captures, by name.
    It returns None if the match is none of its business, and raises `Skip` to decline.
    """

    def mark(method: Method) -> Method:
        method.patterns = patterns  # type: ignore[attr-defined]
        return method

    return mark


@dataclass(frozen=True)
class _Rule:
    pattern: Op
    method: Callable[..., Value | None]
    parameters: tuple[str, ...]


def _methods(kind: type[Pass]) -> dict[str, Callable[..., Any]]:
    """The methods of a pass, in the order of their definition."""
    members = {name: item for base in reversed(kind.__mro__) for name, item in vars(base).items()}
    return {name: item for name, item in members.items() if inspect.isfunction(item)}


def _rules_by_op(kind: type[Pass]) -> dict[str, list[_Rule]]:
    rules = defaultdict(list)
    for method in _methods(kind).values():
        for pattern in getattr(method, "patterns", ()):
            parameters = tuple(inspect.signature(method).parameters)[1:]
            for name in pattern.names:
                rules[name].append(_Rule(pattern, method, parameters))
    return dict(rules)


class _Driver:
    def __init__(self, rewriter: Pass, graph: Graph, context: Context) -> None:
        self.rewriter = rewriter
        self.rules = _rules_by_op(type(rewriter))
        self.graph = graph
        self.context = context
        self.reasons: dict[Node, Skip] = {}

    def run(self) -> None:
        nodes = self.graph.nodes() if self.rules else []
        budget = REWRITES_PER_NODE * len(nodes)
        while nodes:
            before = budget
            pending = _outside_tf1_loops(nodes)[::-1]
            while pending:
                created = self._rewrite(pending.pop())
                if created is not None:
                    pending.extend(reversed(created))
                    budget -= 1
                if budget < 0:
                    raise RuntimeError("its rules keep rewriting their own results")
            nodes = self.graph.nodes() if budget < before else []
        for node, skip in self.reasons.items():
            if not node.is_removed:
                self.context.note(skip.code, str(skip), skip.cure, layer=node.layer)

    def _rewrite(self, node: Node) -> list[Node] | None:
        """Apply the first rule that fits, and return the nodes that it made."""
        if node.op not in self.rules or node.is_removed or not node.output.users:
            return None
        graph, root = self.graph, node.output
        self.reasons.pop(node, None)
        for candidate in self.rules[node.op]:
            for captures in candidate.pattern.match(graph, root, {}):
                graph.created = []
                readers = list(root.users)  # so that a replacement may be built on the root
                result = self._attempt(candidate, node, captures)
                if result is not None:
                    _check_replacement(root, result)
                    graph.replace(root, result, readers)
                    self.context.changed(candidate.method.__name__.replace("_", " "))
                for leftover in reversed(graph.created):
                    graph.discard(leftover)
                if result is not None:
                    return graph.created
        return None

    def _attempt(self, candidate: _Rule, node: Node, captures: dict[str, Any]) -> Value | None:
        offered = {"graph": self.graph, "root": node.output, **captures}
        offered |= {"context": self.context, "log": self.context}
        try:
            result = candidate.method(self.rewriter, *(offered[p] for p in candidate.parameters))
        except Skip as skip:
            self.reasons.setdefault(node, skip.with_traceback(None))
            return None
        return None if result is node.output else result


def _check_replacement(old: Value, new: Value) -> None:
    if not isinstance(new, Value):
        raise TypeError(f"a rule returned {type(new).__name__}, not a Value")
    same_shape = None in (old.shape, new.shape) or (
        len(old.dims) == len(new.dims)
        and all(None in pair or pair[0] == pair[1] for pair in zip(old.dims, new.dims, strict=True))
    )
    if old.dtype != new.dtype or not same_shape:
        raise TypeError(f"a rule replaced {old} with {new}, which has another type")


def _outside_tf1_loops(nodes: list[Node]) -> list[Node]:
    """A constant that a rule adds would lie outside the loop's frame."""
    entries = (node for node in nodes if node.op == "Enter")
    inside = set(walk(entries, lambda node: (user for y in node.outputs for user in y.users)))
    return [node for node in nodes if node not in inside]
