"""Refuse a file with an output that no longer depends on the inputs."""

import numpy as np

from lce_convert.common.walks import walk
from lce_convert.errors import ConversionError
from lce_convert.flatbuffer import Subgraph, Tensor
from lce_convert.pipeline.stage import Conversion
from lce_convert.verification.source_model import SOURCE_ERRORS, SourceModel

_TRIES = 4


def check_dependence(conversion: Conversion) -> None:
    """Refuse a constant output, unless the source is seen to give a constant too."""
    source, model = conversion.source, conversion.model
    assert model
    for key, signature in model.entry_points().items():
        for name, tensor in signature.outputs.items():
            if signature.inputs and _is_fixed(signature.subgraph, tensor):
                if not (tensor.size and _is_fixed_in(SourceModel(source, model), key, name)):
                    raise ConversionError(
                        f"Output {name!r} would not depend on the inputs, as it does in the model. "
                        "Check --input-shape and --batch-size, and any pass of your own."
                    )


def _is_fixed(subgraph: Subgraph, output: Tensor) -> bool:
    writers = subgraph.writers()
    sources = walk([output], lambda tensor: writers[tensor].operands if tensor in writers else ())
    return not any(t in subgraph.inputs or t.is_variable or t.dtype == "resource" for t in sources)


def _is_fixed_in(source: SourceModel, key: str, name: str) -> bool:
    if source.is_random:
        return True  # it varies by itself, which shows nothing
    rng = np.random.default_rng(0)
    try:
        calls = (source.inputs.draw(key, rng) for _ in range(_TRIES))
        results = [source.plain().run(key, inputs).values[name] for inputs in calls]
    except SOURCE_ERRORS:
        return False
    return all(np.array_equal(result, results[0]) for result in results)
