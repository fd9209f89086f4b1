"""The passes that come with lce-convert. They use only what is open to any other pass."""

from lce_convert.graph import Pass
from lce_convert.passes.cast_tables import CastTables
from lce_convert.passes.cluster import Cluster
from lce_convert.passes.fold_sparse import FoldSparse
from lce_convert.passes.fuse_bsign import FuseBsign
from lce_convert.passes.palettize import Palettize
from lce_convert.passes.quantize import Quantize

__all__ = ["CastTables", "Cluster", "FoldSparse", "FuseBsign", "Palettize", "Quantize"]

DEFAULT: tuple[Pass, ...] = (FuseBsign(), FoldSparse(), Palettize(sparingly=True))
# What a search for a size tries before any loss, the gentlest first.
LOSSLESS: tuple[Pass, ...] = (Palettize(sparingly=True), Palettize())
IN_INTEGERS: Pass = Quantize()  # as the stock converter's `Optimize.DEFAULT` asks
BUILT_IN: tuple[type[Pass], ...] = (FuseBsign, FoldSparse, CastTables, Cluster, Palettize, Quantize)
