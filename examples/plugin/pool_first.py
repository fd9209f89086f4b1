"""Pool before a costly activation, which then has fewer values to work on.

Before: MaxPool(Tanh(x))
After:  Tanh(MaxPool(x))
"""

from dataclasses import dataclass

from lce_convert.graph import Capture, Graph, Pass, Skip, Value, op, ops, rule

RISING = op("Tanh", "Sigmoid", "Elu", "Softplus")  # so the largest input gives the largest output


@dataclass(frozen=True)
class PoolFirst(Pass):
    """Move max pooling in front of tanh, sigmoid, ELU and softplus."""

    name = "pool_first"

    @rule(op.MaxPool(RISING(Capture("x")).named("activation")))
    def pool_first(self, graph: Graph, root: Value, activation: Value, x: Value) -> Value:
        if activation.is_shared:
            raise Skip("something else reads the activation, so it would be computed twice")
        return ops.build(graph, activation.op, ops.like(graph, root, x))
