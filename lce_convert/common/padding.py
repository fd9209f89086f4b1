"""Tell a sequence's tokens from its padding."""

from collections.abc import Mapping

import numpy as np

from lce_convert.common.arrays import Array


def is_token(inputs: Mapping[str, Array], shape: tuple[int, ...]) -> Array:
    """The places of a sequence that are no padding, by its mask or else by its ids."""
    alike = {name: x for name, x in inputs.items() if x.shape == shape and x.dtype.kind in "biuf"}
    masks = [x for name, x in alike.items() if "mask" in name.lower()]
    ids = [x for x in alike.values() if x.dtype.kind in "iu"]
    found = np.logical_or.reduce([x != 0 for x in masks or ids] or [np.zeros(shape, bool)])
    return np.asarray(found if found.any() else np.ones(shape, bool))
