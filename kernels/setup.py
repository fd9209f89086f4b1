"""Have CMake build the delegate as a plain shared library, which suits every Python.

The setup.py of lce-convert builds its own copy with `building`. With LCE_PLATFORM set to one of
`PLATFORMS`, Zig's Clang builds it for that platform. On Windows that is the default.
"""

import os
import subprocess
import sysconfig
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

# By the tag of a wheel: CMake's name for the system, and Zig's for the target.
PLATFORMS = {
    "manylinux_2_17_x86_64": ("Linux", "x86_64-linux-gnu.2.17"),
    "manylinux_2_17_aarch64": ("Linux", "aarch64-linux-gnu.2.17"),
    "win_amd64": ("Windows", "x86_64-windows-gnu"),
    "macosx_12_0_arm64": ("Darwin", "aarch64-macos.12.0"),
}
PLATFORM = os.environ.get("LCE_PLATFORM") or {"win-amd64": "win_amd64"}.get(
    sysconfig.get_platform()
)
FILE = "liblce_delegate" + (".dll" if PLATFORM == "win_amd64" else ".so")


def toolchain() -> list[str]:
    if not PLATFORM:
        return []
    (system, target), zig = PLATFORMS[PLATFORM], find_spec("ziglang")
    if not (zig and zig.origin):
        raise CompileError(f"A build for {PLATFORM} needs Zig. Run `pip install ziglang`.")
    program = Path(zig.origin).with_name("zig.exe" if os.name == "nt" else "zig").as_posix()
    settings = {"SYSTEM_NAME": system, "C_COMPILER": f"{program};cc;-target;{target};-s"}
    settings["C_COMPILER"] += ";-mcpu=baseline+evex512" * ("x86" in target)  # or no AVX-512
    settings |= {"INSTALL_NAME_TOOL": "true", "LINK_DEPENDS_USE_LINKER": "OFF"}
    return [f"-DCMAKE_{name}={value}" for name, value in settings.items()]


class BuildWithCMake(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return os.path.join(*fullname.split(".")[:-1], FILE)

    def build_extension(self, ext: Extension) -> None:
        source, library = Path(ext.sources[0]).parent, Path(self.get_ext_fullpath(ext.name))
        try:
            with TemporaryDirectory() as folder:  # a cache would name the tools of an earlier pip
                configure = "cmake", "-GNinja", "-S", str(source), "-B", folder, *toolchain()
                subprocess.run(configure, check=True)
                subprocess.run(["cmake", "--build", folder], check=True)
                (built,) = (
                    x for x in Path(folder).iterdir() if x.suffix in (".so", ".dll", ".dylib")
                )
                library.parent.mkdir(parents=True, exist_ok=True)
                self.copy_file(str(built), str(library))
        except (OSError, subprocess.CalledProcessError) as error:
            raise CompileError(f"CMake could not build the kernels: {error}") from error


class WheelForAnyPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", PLATFORM or super().get_tag()[2]


def building(folder: Path, package: str, *, optional: bool) -> dict[str, Any]:
    """The arguments of `setup` that put the library into the package."""
    description = (folder / "CMakeLists.txt").as_posix()
    library = Extension(f"{package}.liblce_delegate", [description], optional=optional)
    commands = {"build_ext": BuildWithCMake, "bdist_wheel": WheelForAnyPython}
    apart = {"build": {"build_base": f"build/{PLATFORM}"}} if PLATFORM else {}
    return {"ext_modules": [library], "cmdclass": commands, "options": apart}


if __name__ == "__main__":
    setup(**building(Path(), "lce_kernels", optional=False))
