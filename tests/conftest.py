import gc
import os
import sys

# Before TensorFlow loads: Larq needs Keras 2.
os.environ["TF_USE_LEGACY_KERAS"] = "1"
os.environ["LCE_CONVERT_NO_FALLBACK"] = "1"  # a stage that is wrong fails its test
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
if "PYTEST_XDIST_WORKER" in os.environ:  # the other workers have the other cores
    os.environ.update(TF_NUM_INTRAOP_THREADS="1", OPENBLAS_NUM_THREADS="1")

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.explicit, Phase.generate],  # shrinking a network takes minutes
    suppress_health_check=list(HealthCheck),
    max_examples=int(os.environ.get("EXAMPLES", "36")),
)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # Keras collects garbage before each test, and would look through all of TensorFlow


@pytest.fixture(autouse=True)
def seeded(request):
    if isinstance(shared := getattr(request.module, "rng", None), np.random.Generator):
        shared.bit_generator.state = np.random.default_rng(0).bit_generator.state
    if tf := sys.modules.get("tensorflow"):
        tf.keras.backend.clear_session()
        tf.keras.utils.set_random_seed(0)


@pytest.fixture(autouse=True)
def fewer_calls(request, monkeypatch):
    """Every edge case is still tried. Only a fault that is rare on noise needs more calls."""
    if "tensorflow" in sys.modules and not request.node.get_closest_marker("all_calls"):
        from lce_convert.verification import edge_cases, input_generator

        monkeypatch.setattr(input_generator, "MOST_CALLS", len(edge_cases.PATTERNS))
        monkeypatch.setattr(input_generator, "MOST_CALLS_WITH_JUMPS", len(edge_cases.PATTERNS))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def cli(capfd):
    """Run the command in this process, and return its exit code, stdout and stderr."""
    from lce_convert.cli import main

    def run(*arguments):
        capfd.readouterr()
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
        return code, *capfd.readouterr()

    return run
