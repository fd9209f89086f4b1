"""The oldest releases of LiteRT that the manual names work, and those before them say so."""

import os
import subprocess
import sys

import numpy as np
import pytest
from networks import BINARY, Q, chain, convert
from tools import older_litert

RUN = """import numpy as np, lce_convert
print(lce_convert.Interpreter("m.tflite").predict(np.ones((1, 64), "f")).sum())"""
COMPILED = """import numpy as np, lce_convert
environment = lce_convert.environment()
from ai_edge_litert.compiled_model import CompiledModel
model = CompiledModel.from_file("m.tflite", environment=environment)
inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
inputs[0].write(np.ones((1, 64), "f"))
model.run_by_index(0, inputs, outputs)
print(outputs[0].read(32, np.float32).sum())"""


@pytest.mark.parametrize(
    ("target", "program", "oldest", "too_old"),
    [("litert", RUN, "2.1.2", "2.1.1"), ("delegate", COMPILED, "2.2.0", "2.1.2")],
    ids=["a file for litert", "CompiledModel"],
)
def test_the_oldest_release(target, program, oldest, too_old, tmp_path):
    def on(version):
        settings = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(older_litert(version))}}
        return subprocess.run(
            [sys.executable, "-c", program], capture_output=True, text=True, **settings
        )

    model = chain((64,), Q.QuantDense(32, **BINARY))
    (tmp_path / "m.tflite").write_bytes(convert(model, target=target))
    done = on(oldest)
    assert done.returncode == 0, done.stderr[-2000:]
    assert float(done.stdout) == pytest.approx(np.sum(model(np.ones((1, 64)))), abs=1e-3)
    assert f"LiteRT {oldest} or later" in on(too_old).stderr
