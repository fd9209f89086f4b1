"""Build generated C into WebAssembly, beside a page on which you draw a digit.

python examples/digits.py FOLDER
lce-convert FOLDER/model.h5 --format c -o FOLDER/network
python examples/browser/build.py FOLDER/network FOLDER/site
python -m http.server --bind 127.0.0.1 --directory FOLDER/site

It needs Debian's clang, lld, wasi-libc and libclang-rt-dev-wasm32.
"""

import argparse
import shutil
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
COMPILE = (
    *("clang", "--target=wasm32-wasi", "-O2", "-msimd128", "-mbulk-memory", "-Wall", "-Werror"),
    *("-nostartfiles", "-Wl,--no-entry,--strip-all"),
)
PACKAGES = "Install Debian's clang, lld, wasi-libc and libclang-rt-dev-wasm32."
SIGNATURE = "network_run(const float *input_0, float *output_0)"


class BuildError(Exception):
    """The message names the cause and the cure."""


def build(network: Path, site: Path, *flags: str) -> None:
    """Write network.wasm. A page or a script that the site already has stays as it is."""
    if not (header := network / "network.h").is_file():
        raise BuildError(f"There is no {header}. Convert with --format c -o FOLDER/network.")
    if SIGNATURE not in header.read_text():
        raise BuildError("The network must have one float input and one float output.")
    if not shutil.which("clang"):
        raise BuildError(f"There is no clang. {PACKAGES}")
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "network.wasm")
        sources = network / "network.c", HERE / "exports.c", f"-I{network}", "-o", built
        if subprocess.run([*COMPILE, *flags, *map(str, sources)], check=False).returncode:
            raise BuildError(f"Clang failed. {PACKAGES}")
        site.mkdir(parents=True, exist_ok=True)
        shutil.copy(built, site)
    for name in ("index.html", "network.js"):
        if not (site / name).exists():
            shutil.copy(HERE / name, site)
        elif (site / name).read_bytes() != (HERE / name).read_bytes():
            print(f"Kept your own {site / name}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Build generated C into WebAssembly, with a page.")
    parser.add_argument("network", type=Path, help="the folder that --format c wrote")
    parser.add_argument("site", type=Path, help="the folder for network.wasm and the page")
    given = parser.parse_args()
    try:
        build(given.network, given.site)
    except (BuildError, OSError) as error:
        parser.exit(1, f"{parser.prog}: error: {error}\n")
