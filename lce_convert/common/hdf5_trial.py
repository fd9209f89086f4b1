"""Read all that HDF5 keeps in its heaps. On some damaged files it loops forever, deaf to Ctrl-C."""

import contextlib
import faulthandler
import zipfile
from typing import Any

import h5py

PATIENCE = 5  # seconds for the attributes of one object


def read_heaps(path: str, *member: str) -> None:
    """Read a file's attributes in a child process, which exits if one read takes too long."""
    with contextlib.suppress(Exception):  # the caller will meet the same one, and explain it
        source = zipfile.Path(path, *member).open("rb") if member else path
        with h5py.File(source, "r") as file:
            _read("", file)
            file.visititems(_read)
    faulthandler.cancel_dump_traceback_later()


def _read(name: str, item: Any) -> None:
    faulthandler.dump_traceback_later(PATIENCE, exit=True)
    dict(item.attrs)
