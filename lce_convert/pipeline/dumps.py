"""Save the model after each stage, in forms that Netron opens."""

import itertools
import os
import re
from pathlib import Path

from lce_convert import flatbuffer
from lce_convert.bridge.graphdef import to_serialized
from lce_convert.common.files import write_file
from lce_convert.errors import OutputError
from lce_convert.graph import Graph


class Dumps:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder, self.numbers = Path(folder), itertools.count()
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise OutputError(
                f"Cannot make {str(folder)!r}: {error.strerror}. Choose another folder."
            ) from error

    def save(self, stage: str, subject: Graph | flatbuffer.Model) -> None:
        """Write the model after a stage. In a graph, large weights appear as placeholders."""
        stem = f"{next(self.numbers):02}_{re.sub(r'[^A-Za-z0-9_]', '_', stage)}"
        if isinstance(subject, Graph):
            graph_def = to_serialized(subject, whole=False)[0].graph_def
            write_file(self.folder / f"{stem}.pb", graph_def.SerializeToString())
        else:
            write_file(self.folder / f"{stem}.tflite", flatbuffer.write(subject))
