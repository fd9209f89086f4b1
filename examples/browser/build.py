"""Build generated C into WebAssembly, beside a page on which you draw a digit.

python examples/digits.py FOLDER
lce-convert FOLDER/model.h5 --format c -o FOLDER/network
python examples/browser/build.py FOLDER/network FOLDER/site
python -m http.server --bind 127.0.0.1 --directory FOLDER/site

It needs Debian's clang, lld, wasi-libc and libclang-rt-dev-wasm32.
"""

import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
COMPILE = (
    *("clang", "--target=wasm32-wasi", "-O2", "-msimd128", "-mbulk-memory", "-Wall", "-Werror"),
    *("-nostartfiles", "-Wl,--no-entry,--strip-all"),
)


def build(network: Path, site: Path, *flags: str) -> None:
    site.mkdir(parents=True, exist_ok=True)
    sources = network / "network.c", HERE / "exports.c", f"-I{network}"
    subprocess.run(
        [*COMPILE, *flags, *map(str, sources), "-o", str(site / "network.wasm")], check=True
    )
    for name in ("index.html", "network.js"):
        shutil.copy(HERE / name, site)


if __name__ == "__main__":
    build(Path(sys.argv[1]), Path(sys.argv[2]))
