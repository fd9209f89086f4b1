"""Read all that HDF5 keeps in its heaps. On some damaged files it loops forever, deaf to Ctrl-C.

This runs as a child process, which exits with 1 if one read takes too long.
"""

import contextlib
import faulthandler
import sys
import zipfile
from typing import Any

import h5py

PATIENCE = 5  # seconds for the attributes of one object


def _read(name: str, item: Any) -> None:
    faulthandler.dump_traceback_later(PATIENCE, exit=True)
    dict(item.attrs)


if __name__ == "__main__":
    path, *members = sys.argv[1:]
    with contextlib.suppress(Exception):  # the caller will meet the same one, and explain it
        file = h5py.File(zipfile.Path(path, members[0]).open("rb") if members else path, "r")
        _read("", file)
        file.visititems(_read)
