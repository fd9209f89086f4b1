"""Save the model after each step, in forms that Netron opens."""

import itertools
import os
import re
from pathlib import Path

from lce_convert import flatbuffer
from lce_convert.bridge.graphdef import to_serialized
from lce_convert.errors import OutputError
from lce_convert.files import write_file
from lce_convert.graph import Graph


class Dumps:
    def __init__(self, folder: str | os.PathLike[str] | None) -> None:
        self.folder = None if folder is None else Path(folder)
        self.numbers = itertools.count()
        try:
            if self.folder:
                self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise OutputError(
                f"Cannot make {str(folder)!r}: {error.strerror}. Choose another folder."
            ) from error

    def graph(self, step: str, graph: Graph) -> None:
        """Large weights appear as placeholders of their shape."""
        if self.folder:
            self._write(
                self.folder,
                f"{step}.pb",
                to_serialized(graph, whole=False)[0].graph_def.SerializeToString(),
            )

    def model(self, step: str, model: flatbuffer.Model) -> None:
        if self.folder:
            self._write(self.folder, f"{step}.tflite", flatbuffer.write(model))

    def _write(self, folder: Path, name: str, content: bytes) -> None:
        write_file(
            folder / f"{next(self.numbers):02}_{re.sub(r'[^A-Za-z0-9_.]', '_', name)}", content
        )
