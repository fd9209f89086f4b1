"""NonMaxSuppression, with LiteRT's op for each image and class."""

import itertools

import numpy as np

from lce_convert.graph import Value
from lce_convert.loading.onnx import sizes
from lce_convert.loading.onnx.builder import Builder, fixed, translates
from lce_convert.loading.onnx.slices import END, picked, sliced


@translates("NonMaxSuppression")
def _suppress(
    b: Builder,
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    overlap: Value | None = None,
    threshold: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    if center_point_box:
        centres, spans = (sliced(b, boxes, {2: slice(k, k + 2)}) for k in (0, 2))
        half = b.op("Mul", spans, 0.5)
        boxes = b.concat([b.op("Sub", centres, half), b.op("AddV2", centres, half)], 2)
    limit = b.shape_in(most, "a count")[0] if most else 0
    limit = sizes.smaller(min(limit, END) if sizes.is_fixed(limit) else limit, b.shape(boxes)[1])
    # LiteRT suppresses a box from this overlap on, and ONNX only above it.
    least = b.op("Mul", b.reshape(overlap, ()) if overlap else b.constant(0, "float32"), 1 + 2**-23)
    least = b.op("Minimum", b.op("Maximum", least, float(np.finfo(np.float32).tiny)), 1.0)
    lowest = b.reshape(threshold, ()) if threshold else b.constant(-np.inf, "float32")
    found = []
    for image, label in itertools.product(*map(range, fixed(scores.dims[:2]))):
        own = picked(b, picked(b, scores, 0, image), 0, label)
        kept = _kept(b, picked(b, boxes, 0, image), own, b.number(limit), least, lowest)
        column = b.reshape(kept, (None, 1))
        rows = b.op("Mul", column, np.array([0, 0, 1], np.int32))
        found.append(b.op("AddV2", rows, np.array([image, label, 0], np.int32)))
    return b.cast(b.concat(found, 0), "int64")


def _kept(
    b: Builder, boxes: Value, scores: Value, limit: Value, overlap: Value, lowest: Value
) -> Value:
    """The indices of the boxes that are kept. Of equal scores the first wins, as in ONNX."""
    ids = b.reshape(b.cast(b.op("Where", b.op("Greater", scores, lowest)), "int32"), [None])
    (count,) = b.shape(ids)
    ranked = b.op("TopKV2", b.op("GatherV2", scores, ids, 0), b.number(count), shape=[count])
    ids = b.op("GatherV2", ids, b.sizes.declare(ranked.node.outputs[1], [count]), 0)
    # LiteRT breaks ties in no fixed order, so it gets scores that have none.
    ranks = b.cast(b.op("Sub", b.number(count), b.places(count)), "float32")
    operands = b.op("GatherV2", boxes, ids, 0), ranks, limit, overlap, 0.0
    order, length = b.op("NonMaxSuppressionV4", *operands, pad_to_max_output_size=True).node.outputs
    valid = b.op("Slice", order, [0], b.reshape(length, [1]))
    return b.op("GatherV2", ids, valid, 0)
