"""The kernels as users get them: from CMake, and from pip on a device."""

import shutil
import sys

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, load_delegate
from binary_ops import call
from networks import BINARY, K, Q, chain, error, lce, noise, residual_cnn, small_cnn, trained
from tools import ROOT, need, output_of

import lce_convert

KERNELS = ROOT / "kernels"
ON_A_DEVICE = """
import sys, numpy as np, lce_kernels
from ai_edge_litert.interpreter import Interpreter
delegate = lce_kernels.delegate(threads=2)
for name in sys.argv[1:]:
    model = Interpreter(name + ".tflite", experimental_delegates=[delegate], num_threads=2)
    model.allocate_tensors()
    outputs = []
    for x in np.load(name + ".npy"):
        model.set_tensor(model.get_input_details()[0]["index"], x[None])
        model.invoke()
        outputs.append(model.get_tensor(model.get_output_details()[0]["index"])[0])
    np.save(name + ".out.npy", outputs)
print(delegate.isa, "tensorflow" in sys.modules)
"""


def cmake(source, folder, *options):
    output_of(need("cmake"), "-S", source, "-B", folder, "-DCMAKE_C_FLAGS=-Werror", *options)
    output_of("cmake", "--build", folder)


def assert_runs_real_files(python, folder, isa, **options):
    deep = chain(
        (64, 64, 3),
        K.Conv2D(20, 3),
        K.BatchNormalization(),
        K.Flatten(),
        Q.QuantDense(10, **BINARY),
    )
    recurrent = chain((6, 32), Q.QuantConv1D(8, 3, **BINARY), K.GRU(4))
    models = {
        "small": small_cnn(),
        "residual": residual_cnn(),
        "deep": trained(deep),
        "recurrent": recurrent,
    }
    models["from_lce"], samples = residual_cnn(), {}
    for name, model in models.items():
        converter = lce if name == "from_lce" else lce_convert
        (folder / f"{name}.tflite").write_bytes(converter.convert_keras_model(model))
        (samples[name],) = noise(model, np.random.default_rng(0), 5)
        np.save(folder / f"{name}.npy", samples[name])
    assert output_of(python, "-c", ON_A_DEVICE, *models, cwd=folder, **options) == f"{isa} False\n"
    for name, model in models.items():
        pairs = zip(np.load(folder / f"{name}.out.npy"), model(samples[name]).numpy(), strict=True)
        # Rounding in a float layer may flip a sign in one of the calls.
        assert sorted(error(*pair) for pair in pairs)[-2] < 1e-4, name


def test_the_cpp_example_builds_and_runs(tmp_path):
    cmake(KERNELS / "example", tmp_path, "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror")
    isa = lce_convert.delegate().isa
    assert output_of(tmp_path / "example", 2) == f"Binary layers will run on {isa}.\n"
    symbols = output_of(need("nm"), "-D", "--defined-only", tmp_path / "kernels/liblce_delegate.so")
    assert len(symbols.splitlines()) == 3


def test_the_kernels_build_without_threads(tmp_path, rng):
    cmake(KERNELS, tmp_path, "-DLCE_THREADS=OFF")
    library = str(tmp_path / "liblce_delegate.so")
    assert "pthread" not in output_of(need("nm"), "-D", library)
    content = lce_convert.convert(model := small_cnn(), verify=False)
    interpreter = Interpreter(
        model_content=content, experimental_delegates=[load_delegate(library)]
    )
    inputs = noise(model, rng)
    assert error(*call(interpreter, inputs), lce_convert.Interpreter(content).predict(inputs)) == 0
    with pytest.raises(ValueError, match="threads cannot be started"):
        load_delegate(library, {"threads": 2})


def test_converted_files_on_emulated_aarch64(tmp_path):
    python, compiler = need(ROOT / "build/arm/python"), need("aarch64-linux-gnu-gcc")
    cross = "-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64"
    cmake(KERNELS, tmp_path / "build", *cross, f"-DCMAKE_C_COMPILER={compiler}")
    package = shutil.copytree(KERNELS / "lce_kernels", tmp_path / "lce_kernels")
    shutil.copy(tmp_path / "build/liblce_delegate.so", package)
    assert_runs_real_files(python, tmp_path, "neon")


def test_pip_installs_the_kernels_alone(tmp_path):
    clutter = shutil.ignore_patterns("build", "*.so", "*.egg-info")
    source = shutil.copytree(KERNELS, tmp_path / "kernels", ignore=clutter)
    output_of(sys.executable, "-m", "venv", "--without-pip", tmp_path / "device")
    python = tmp_path / "device/bin/python"
    output_of(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", source)
    assert_runs_real_files(python, tmp_path, lce_convert.delegate().isa)
    assert sum(path.lstat().st_size for path in (tmp_path / "device").rglob("*")) < 150e6
