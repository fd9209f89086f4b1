"""A graph as text, for tests and for reading."""

from lce_convert.common.arrays import compact
from lce_convert.graph.ir import Graph, Value


def dump(graph: Graph) -> str:
    """The graph as a line for each node, as in `%1 = Bsign(x)`, with constants inline."""
    inputs = {n: name for s in graph.signatures.values() for name, n in s.inputs.items()}
    labels = dict(inputs)

    def show(value: Value) -> str:
        if value.op in ("Const", "Sealed"):
            array = compact(value.node.attrs["value"])
            if array.size == 1 and array.dtype.kind in "fiu":
                return f"{array.item():g}"
            return f"{value.dtype}{list(value.dims)}"
        return labels.get(value.node, "?") + (f":{value.index}" if value.index else "")

    lines = []
    for node in graph.nodes():
        operands = ", ".join(map(show, node.inputs))
        if node.op == "Output":
            lines.append(f"return {operands}")
        elif node not in inputs and node.op not in ("Const", "Sealed"):
            labels[node] = f"%{len(labels) - len(inputs)}"
            lines.append(f"{labels[node]} = {node.op}({operands})")
    return "\n".join(lines)
