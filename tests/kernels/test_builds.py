"""The kernels as users get them: from CMake, and from pip on a device."""

import re
import shutil
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import ai_edge_litert
import numpy as np
import pytest
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.interpreter import Interpreter, load_delegate
from binary_ops import call
from networks import BINARY, K, Q, chain, error, lce, noise, residual_cnn, small_cnn, trained
from tools import ROOT, need, older_litert, output_of

import lce_convert
from lce_convert import _kernels

pytestmark = pytest.mark.xdist_group("builds")  # they share the files
KERNELS = ROOT / "kernels"
ON_A_DEVICE = """
import sys, numpy as np, lce_kernels
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.interpreter import Interpreter
delegate = lce_kernels.delegate(threads=2)
for name in sys.argv[1:]:
    model = Interpreter(name + ".tflite", experimental_delegates=[delegate], num_threads=2)
    (given,), (made,) = model.get_input_details(), model.get_output_details()
    samples, outputs = np.load(name + ".npy"), []
    for x in np.split(samples, [2] if given["shape_signature"][0] < 0 else len(samples)):
        model.resize_tensor_input(given["index"], x.shape)
        model.allocate_tensors()
        model.set_tensor(given["index"], x)
        model.invoke()
        outputs.extend(model.get_tensor(made["index"]))
    np.save(name + ".out.npy", outputs)
    if name == "recurrent":  # whose variable tensor, which is there for LCE, CompiledModel refuses
        continue
    compiled = CompiledModel.from_file(name + ".tflite", environment=lce_kernels.environment(2))
    (x,), (y,) = compiled.create_input_buffers(0), compiled.create_output_buffers(0)
    x.write(samples[:1])
    compiled.run_by_index(0, [x], [y])
    np.testing.assert_allclose(y.read(outputs[0].size, np.float32), outputs[0].ravel(), atol=1e-4)
print(delegate.isa, "tensorflow" in sys.modules)
"""
ON_AN_OLDER_LITERT = """
import sys
sys.path.insert(0, sys.argv[1])
import numpy as np, lce_kernels
from ai_edge_litert.interpreter import Interpreter
model = Interpreter("widths.tflite", experimental_delegates=[lce_kernels.delegate()])
model.allocate_tensors()
model.set_tensor(model.get_input_details()[0]["index"], np.load("widths.npy")[:1])
model.invoke()
np.save("out.npy", model.get_tensor(model.get_output_details()[0]["index"]))
"""
# LiteRT's own is in a package for Android.
JAVA_DELEGATE = """package org.tensorflow.lite;
public interface Delegate extends java.io.Closeable { long getNativeHandle(); void close(); }
"""
JAVA_MAIN = """public class Main { public static void main(String[] words) {
  lce.LceDelegate delegate = new lce.LceDelegate(2);
  System.out.println(delegate.getNativeHandle() != 0);
  delegate.close();
  delegate.close();
  try { new lce.LceDelegate(0); } catch (IllegalArgumentException e) { System.out.println(e); }
} }
"""


def cmake(source, folder, *options):
    strict = "-GNinja", "-DCMAKE_C_FLAGS=-Werror"
    output_of(need("cmake"), "-S", source, "-B", folder, *strict, *options)
    output_of("cmake", "--build", folder)


def wheel_for(platform):
    found = [*ROOT.glob(f"build/wheels/*-{platform}.whl")]
    return found[0] if found else need("what `make wheels` builds")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A folder of files and their samples, and the right outputs by their names."""
    folder, wanted = tmp_path_factory.mktemp("files"), {}
    deep = K.Conv2D(20, 3), K.BatchNormalization(), K.Flatten(), Q.QuantDense(10, **BINARY)
    models = {
        "small": small_cnn(),
        "resized": residual_cnn(),
        "deep": trained(chain((64, 64, 3), *deep)),
        "recurrent": chain((6, 32), Q.QuantConv1D(8, 3, **BINARY), K.GRU(4)),
        "from_lce": residual_cnn(),
    }
    for name, model in models.items():
        options = {"verify": False, "batch_size": "dynamic" if name == "resized" else 1}
        is_ours = name != "from_lce"
        content = (
            lce_convert.convert(model, **options) if is_ours else lce.convert_keras_model(model)
        )
        (folder / f"{name}.tflite").write_bytes(content)
        (samples,) = noise(model, np.random.default_rng(0), 5)
        np.save(folder / f"{name}.npy", samples)
        wanted[name] = model(samples).numpy()
    shutil.copy(ROOT / "tests/stored/v5.tflite", folder / "widths.tflite")
    with np.load(ROOT / "tests/stored/v5.npz") as stored:
        np.save(folder / "widths.npy", stored["inputs"])
        return folder, wanted | {"widths": stored["outputs"]}


def assert_runs_real_files(python, folder, files, isa=None):
    shutil.copytree(files[0], folder, dirs_exist_ok=True)
    printed = output_of(python, "-c", ON_A_DEVICE, *files[1], cwd=folder)
    assert printed == f"{isa or lce_convert.delegate().isa} False\n"
    for name, wanted in files[1].items():
        pairs = zip(np.load(folder / f"{name}.out.npy"), wanted, strict=True)
        # Rounding in a float layer may flip a sign in one of the calls.
        assert sorted(error(*pair) for pair in pairs)[-2] < 1e-4, name


def example_on(version, folder, files):
    libraries = {"LD_LIBRARY_PATH": str(older_litert(version) / "ai_edge_litert")}
    line = folder / "example", files[0] / "widths.tflite", "in", "out"
    return subprocess.run(line, cwd=folder, env=libraries, capture_output=True, text=True)


def test_the_example_runs_a_compiled_model_on_a_static_library(tmp_path, files):
    litert = Path(ai_edge_litert.__file__).parent
    cmake(
        KERNELS / "example",
        tmp_path,
        f"-DCMAKE_LIBRARY_PATH={litert}",
        "-DLCE_STATIC=ON",
        "-DLCE_JNI=ON",
    )
    for name in ("small", "widths"):
        np.load(files[0] / f"{name}.npy")[0].tofile(tmp_path / "in")
        output_of(tmp_path / "example", files[0] / f"{name}.tflite", "in", "out", cwd=tmp_path)
        assert error(np.fromfile(tmp_path / "out", "f"), files[1][name][0]) < 1e-4
    oldest, too_old = (example_on(version, tmp_path, files) for version in ("2.3.0", "2.2.0"))
    assert oldest.returncode == 0, oldest.stderr
    assert error(np.fromfile(tmp_path / "out", "f"), files[1]["widths"][0]) < 1e-4
    assert too_old.returncode == 1
    assert "needs LiteRT 2.3 or later" in too_old.stderr
    (tmp_path / "Delegate.java").write_text(JAVA_DELEGATE)
    (tmp_path / "Main.java").write_text(JAVA_MAIN)
    sources = *tmp_path.glob("*.java"), KERNELS / "java/lce/LceDelegate.java"
    output_of(need("javac"), "-d", tmp_path, *sources)
    printed = output_of("java", "-Djava.library.path=kernels", "Main", cwd=tmp_path)
    assert re.fullmatch(r"true\n.*Cannot start 0 threads.*\n", printed)


def test_the_converter_offers_the_same_environment(files):
    compiled = CompiledModel.from_file(
        str(files[0] / "widths.tflite"), environment=lce_convert.environment(2)
    )
    (x,), (y,) = compiled.create_input_buffers(0), compiled.create_output_buffers(0)
    x.write(np.load(files[0] / "widths.npy")[:1])
    compiled.run_by_index(0, [x], [y])
    assert error(y.read(4, np.float32), files[1]["widths"][0]) < 1e-4
    with pytest.raises(lce_convert.UsageError, match="from 1 to 1024"):
        lce_convert.environment(0)


def test_the_library_exports_its_header_and_suits_pages_of_16_kb():
    library = _kernels.LIBRARY
    symbols = output_of(need("nm"), "-D", "--defined-only", "--format=just-symbols", library)
    declared = re.findall(
        r"LCE_EXPORT [\w *]*?(\w+)\(", (KERNELS / "include/lce_delegate.h").read_text()
    )
    assert set(symbols.split()) == {*declared, "LiteRtAcceleratorImpl"} - {
        "__declspec",
        "__attribute__",
    }
    assert set(re.findall(r"LOAD .* (\w+)", output_of("readelf", "-lW", library))) == {"0x4000"}


def test_nothing_of_gnu_c_or_posix_is_left_for_microsofts_compiler(tmp_path):
    sources = sorted({*KERNELS.glob("*/*.c")} - {KERNELS / "example/main.c"})
    flags = "-std=c11", "-Wpedantic", "-Wvla", "-Werror", "-fsyntax-only"
    output_of(need("x86_64-w64-mingw32-gcc"), *flags, *sources)
    headers = "fenv malloc math stdatomic stdbool stddef stdint stdio stdlib string windows"
    for name in headers.split():
        (tmp_path / f"{name}.h").touch()
    code = output_of("gcc", "-E", "-undef", "-D_WIN32", "-nostdinc", "-I", tmp_path, *sources)
    assert "CreateThread" in code
    assert not re.findall(r"__attribute__|__builtin|__asm__|pragma GCC|pthread|posix_", code)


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


def test_the_wheel_for_arm_on_an_emulated_processor(tmp_path, files):
    zipfile.ZipFile(wheel_for("manylinux_2_17_aarch64")).extractall(tmp_path)
    assert_runs_real_files(need(ROOT / "build/arm/python"), tmp_path, files, "neon")


@pytest.mark.parametrize("compiler", ["the wheel's Clang", "MinGW"])
def test_on_windows_under_wine(compiler, tmp_path, files):
    zipfile.ZipFile(wheel_for("win_amd64")).extractall(tmp_path)
    if compiler == "MinGW":
        cross = (
            "-DCMAKE_SYSTEM_NAME=Windows",
            f"-DCMAKE_C_COMPILER={need('x86_64-w64-mingw32-gcc')}",
        )
        cmake(KERNELS, tmp_path / "build", *cross)
        shutil.copy(tmp_path / "build/liblce_delegate.dll", tmp_path / "lce_kernels")
    assert_runs_real_files(need(ROOT / "build/windows/python"), tmp_path, files)


def test_the_oldest_litert_on_windows(tmp_path, files):
    def on(version):
        folder = ROOT / "build/windows/litert" / version
        line = need(ROOT / "build/windows/python"), "-c", ON_AN_OLDER_LITERT, folder
        return subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)

    zipfile.ZipFile(wheel_for("win_amd64")).extractall(tmp_path)
    shutil.copytree(files[0], tmp_path, dirs_exist_ok=True)
    assert (oldest := on("2.1.6")).returncode == 0, oldest.stderr
    assert error(np.load(tmp_path / "out.npy")[0], files[1]["widths"][0]) < 1e-4
    assert "needs LiteRT 2.1.6 or later, and this is 2.1.5" in on("2.1.5").stderr


def test_the_wheel_for_macos_holds_a_library_for_its_processor():
    library = zipfile.ZipFile(wheel_for("macosx_12_0_arm64")).read("lce_kernels/liblce_delegate.so")
    mach_o, arm64, dylib = 0xFEEDFACF, 0x0100000C, 6
    assert struct.unpack_from("<IIxxxxI", library) == (mach_o, arm64, dylib)


def test_pip_installs_the_kernels_alone_from_their_source_and_as_a_wheel(tmp_path, files):
    clutter = shutil.ignore_patterns("build", "*.so", "*.egg-info")
    source = shutil.copytree(KERNELS, tmp_path / "kernels", ignore=clutter)
    output_of(sys.executable, "-m", "venv", "--without-pip", tmp_path / "device")
    python = tmp_path / "device/bin/python"
    install = sys.executable, "-m", "pip", "--python", python, "install", "--no-compile"
    output_of(*install, source)
    assert_runs_real_files(python, tmp_path, files)
    assert sum(path.lstat().st_size for path in (tmp_path / "device").rglob("*")) < 150e6
    output_of(*install, "--force-reinstall", "--no-deps", wheel_for("manylinux_2_17_x86_64"))
    assert_runs_real_files(python, tmp_path, files)
