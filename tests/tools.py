"""Programs that some tests need."""

import importlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from lce_convert import _kernels

ROOT = Path(__file__).parent.parent


def need(program):
    """Its path. Where it is missing the test is skipped, but in CI it fails."""
    if not (path := shutil.which(program)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    return path


def need_module(name):
    return importlib.import_module(name) if os.environ.get("CI") else pytest.importorskip(name)


def with_pytorch(*arguments, **options):
    """What Python prints in the environment that has PyTorch, which `make test` sets up."""
    return output_of(need(str(ROOT / ".venv-torch/bin/python")), *arguments, **options)


def instruction_sets():
    """All that the kernels have. One that this processor lacks is skipped by name."""
    text = (ROOT / "kernels/common/isa.h").read_text()
    names = dict.fromkeys(re.findall(r"\bX\((\w+),", text))
    lacking = set(names) - set(_kernels.instruction_sets())
    return [
        pytest.param(name, marks=pytest.mark.skipif(name in lacking, reason=f"no {name} here"))
        for name in names
    ]


def output_of(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, (done.stdout + done.stderr)[-3000:]
    return done.stdout


def older_litert(version):
    """The folder that holds this release."""
    if not (folder := ROOT / "build/litert" / version).exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"make test sets up {folder}")
    return folder
