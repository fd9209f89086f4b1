"""Refuse a file with an output that has lost its way from the inputs."""

import numpy as np
import tensorflow as tf

from lce_convert.bridge.freezing import freeze
from lce_convert.bridge.source import Source
from lce_convert.common.walks import walk
from lce_convert.errors import ConversionError
from lce_convert.flatbuffer import Subgraph, Tensor
from lce_convert.pipeline.stage import Conversion
from lce_convert.verification.inputs import InputMaker
from lce_convert.verification.reference import Reference

_TRIES = 4


def check_dependence(conversion: Conversion) -> None:
    """A constant output is right only if the source is seen to give that too."""
    source, model = conversion.source, conversion.model
    for key, signature in model.signatures.items() if model else ():
        for name, tensor in signature.outputs.items():
            if signature.inputs and _is_fixed(signature.subgraph, tensor):
                if not (tensor.size and _is_fixed_in_source(source, key, name)):
                    raise ConversionError(
                        f"Output {name!r} would not depend on the inputs, as it does in the model. "
                        "Check --input-shape and --batch-size, and any pass of your own."
                    )


def _is_fixed(subgraph: Subgraph, output: Tensor) -> bool:
    writers = subgraph.writers()
    sources = walk([output], lambda tensor: writers[tensor].operands if tensor in writers else ())
    return not any(t in subgraph.inputs or t.is_variable or t.dtype == "resource" for t in sources)


def _is_fixed_in_source(source: Source, key: str, name: str) -> bool:
    maker, rng = InputMaker(graph := freeze(source)), np.random.default_rng(0)
    if any(node.op.startswith("Random") for node in graph.nodes()):
        return True  # it varies by itself, which shows nothing
    reference = Reference(graph, [])
    try:
        results = [reference.run(key, maker.make(key, rng))[name] for _ in range(_TRIES)]
    except tf.errors.OpError:
        return False
    return all(np.array_equal(result, results[0]) for result in results)
