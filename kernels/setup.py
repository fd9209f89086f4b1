"""Build the delegate as a plain shared library, which suits every Python.

The setup.py of lce-convert builds its own copy with `building`.
"""

import os
from pathlib import Path
from typing import Any

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext


class BuildLibrary(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return os.path.join(*fullname.split(".")) + ".so"

    def get_export_symbols(self, ext: Extension) -> list[str]:
        return []


class WheelForAnyPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


def building(folder: Path, package: str, *, optional: bool) -> dict[str, Any]:
    """The arguments of `setup` that put the library into the package."""

    def files(suffix: str) -> list[str]:
        parts = (folder / part for part in ("arithmetic", "delegate", "include"))
        return sorted(path.as_posix() for part in parts for path in part.glob(f"*{suffix}"))

    library = Extension(
        f"{package}.liblce_delegate",
        files(".c"),
        depends=files(".h"),
        libraries=["m", "pthread"],
        extra_compile_args=[*(folder / "compile_flags.txt").read_text().split(), "-g0"],
        optional=optional,
    )
    commands = {"build_ext": BuildLibrary, "bdist_wheel": WheelForAnyPython}
    return {"ext_modules": [library], "cmdclass": commands}


if __name__ == "__main__":
    setup(**building(Path(), "lce_kernels", optional=False))
