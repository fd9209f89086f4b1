"""The sdist, and the wheel that is built from it, away from the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from functools import cache
from pathlib import Path

import pytest
from networks import assert_matches, needs_lce, python, small_cnn
from tools import ROOT

import lce_convert

pytestmark = pytest.mark.xdist_group("packaging")
BUILD = "import sys, setuptools.build_meta as backend; backend.build_{}(sys.argv[1])"


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packaging")
    clutter = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__", "*.so")
    checkout = shutil.copytree(ROOT, folder / "checkout", symlinks=True, ignore=clutter)
    python(BUILD.format("sdist"), folder, cwd=checkout)
    return next(folder.glob("*.tar.gz"))


def wheel_of(sdist, folder, **environment):
    shutil.unpack_archive(sdist, folder / "sdist")
    source = next((folder / "sdist").iterdir())
    python(BUILD.format("wheel"), folder, cwd=source, env={**os.environ, **environment})
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def wheels(sdist, tmp_path_factory):
    """By whether the machine that builds it has a compiler."""

    @cache
    def wheel(has_compiler):
        environment = {} if has_compiler else {"CC": "no-such-compiler"}
        return wheel_of(sdist, tmp_path_factory.mktemp("wheel"), **environment)

    return wheel


def test_the_wheel_holds_every_module_and_nothing_else(wheels):
    wheel = wheels(has_compiler=True)
    names = set(zipfile.ZipFile(wheel).namelist())
    info = f"lce_convert-{lce_convert.__version__}.dist-info"
    tree = os.walk(ROOT / "lce_convert", followlinks=True)
    files = (Path(folder, name).relative_to(ROOT) for folder, _, own in tree for name in own)
    modules = {path.as_posix() for path in files if path.suffix in (".py", ".c", ".h")}
    others = {
        f"lce_convert/{n}" for n in ("py.typed", "_kernels/py.typed", "_kernels/liblce_delegate.so")
    }
    assert {name for name in names if not name.startswith(info)} == modules | others
    assert "-py3-none-" in wheel.name
    assert f"{info}/licenses/LICENSE" in names


@pytest.mark.parametrize(
    ("has_compiler", "has_lce"),
    [
        pytest.param(True, False, marks=pytest.mark.newest),
        pytest.param(False, True, marks=needs_lce),
        (False, False),
    ],
)
def test_the_wheel_installs_converts_and_verifies(wheels, tmp_path, has_compiler, has_lce):
    """The dependencies are lent by this environment, which saves downloading TensorFlow."""
    wheel = wheels(has_compiler=has_compiler)
    lent, environment = tmp_path / "lent", tmp_path / "environment"
    withheld = ("lce_convert", "__editable__", *["larq_compute_engine"] * (not has_lce))
    lent.mkdir()
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if not package.name.startswith(withheld):
            (lent / package.name).symlink_to(package)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    pip = sys.executable, "-m", "pip", "--python", environment / "bin/python"
    subprocess.run([*pip, "install", "-q", "--no-deps", wheel], check=True)
    (next(environment.glob("lib/*/site-packages")) / "lent.pth").write_text(str(lent))

    def command(*arguments):
        clean = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
        line = [environment / "bin/lce-convert", *arguments]
        return subprocess.check_output(
            line, cwd=tmp_path, env=clean, text=True, stderr=subprocess.STDOUT
        )

    model = small_cnn()
    model.save(tmp_path / "model.h5")
    assert command("--version") == f"lce-convert {lce_convert.__version__}\n"
    assert "Verified" in command("model.h5", "--json", "report.json")
    report = lce_convert.Report.from_json((tmp_path / "report.json").read_text())
    assert report.verification.runtime == ("lce" if has_lce else "litert")
    assert "Verified" in command("model.h5", "--format", "c")
    timings = command("benchmark", "model.tflite", "--runs", "1")
    assert (lce_convert.delegate().isa in timings) == has_compiler
    assert ("no C compiler" in timings) != has_compiler
    assert_matches(model, (tmp_path / "model.tflite").read_bytes())
