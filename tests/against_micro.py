"""Hold generated C against the real TFLite Micro."""

import importlib
import re

import numpy as np
from c_programs import SANITIZED, built
from tools import need_module

from lce_convert import flatbuffer
from lce_convert.common.child import child


def on_micro(content, calls):
    need_module("tflite_micro")
    count = len(flatbuffer.read(content).subgraphs[0].outputs)
    return child().call(importlib.import_module("on_micro").outputs_of, content, calls, count)


def assert_as_micro(calls, content, folder):
    main = flatbuffer.read(content).subgraphs[0]
    wanted = on_micro(content, calls)
    for got, want in zip(built(content, folder, *SANITIZED)(*calls), wanted, strict=True):
        for a, b, y in zip(got, want, main.outputs, strict=True):
            np.testing.assert_array_equal(a, b, f"{main.writers()[y].code} {y.shape}")
    assert not re.search(r"\bfloat\b", (folder / "net.c").read_text())
    assert len(np.unique(wanted[0][-1])) > 1
