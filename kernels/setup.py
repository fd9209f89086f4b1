"""Have CMake build the delegate as a plain shared library, which suits every Python.

The setup.py of lce-convert builds its own copy with `building`.
"""

import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError


class BuildWithCMake(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return os.path.join(*fullname.split(".")) + ".so"

    def build_extension(self, ext: Extension) -> None:
        source, library = Path(ext.sources[0]).parent, Path(self.get_ext_fullpath(ext.name))
        place = f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={library.parent.resolve()}"
        try:
            with TemporaryDirectory() as folder:  # a cache would name the tools of an earlier pip
                subprocess.run(["cmake", "-GNinja", "-S", source, "-B", folder, place], check=True)
                subprocess.run(["cmake", "--build", folder], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise CompileError(f"CMake could not build the kernels: {error}") from error


class WheelForAnyPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


def building(folder: Path, package: str, *, optional: bool) -> dict[str, Any]:
    """The arguments of `setup` that put the library into the package."""
    description = (folder / "CMakeLists.txt").as_posix()
    library = Extension(f"{package}.liblce_delegate", [description], optional=optional)
    commands = {"build_ext": BuildWithCMake, "bdist_wheel": WheelForAnyPython}
    return {"ext_modules": [library], "cmdclass": commands}


if __name__ == "__main__":
    setup(**building(Path(), "lce_kernels", optional=False))
