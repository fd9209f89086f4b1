"""NonMaxSuppression, with TensorFlow's op for each image and class."""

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
    overlap = b.reshape(overlap, ()) if overlap else b.constant(0, "float32")
    lowest = b.reshape(threshold, ()) if threshold else b.constant(-np.inf, "float32")
    found = []
    for image, label in itertools.product(*map(range, fixed(scores.dims[:2]))):
        own = picked(b, picked(b, scores, 0, image), 0, label)
        operands = picked(b, boxes, 0, image), own, b.number(limit), overlap, lowest
        kept = b.op("NonMaxSuppressionV3", *operands, shape=[None])
        column = b.reshape(kept, (None, 1))
        rows = b.op("Mul", column, np.array([0, 0, 1], np.int32))
        found.append(b.op("AddV2", rows, np.array([image, label, 0], np.int32)))
    return b.cast(b.concat(found, 0), "int64")
