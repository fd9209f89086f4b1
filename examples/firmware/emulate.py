"""Build generated C into firmware for a Cortex-M4, and run that on QEMU. No real board has run it.

python examples/digits.py FOLDER
lce-convert FOLDER/model.h5 --format c -o FOLDER/network
python examples/firmware/emulate.py FOLDER/network FOLDER/test.npz

It needs Debian's gcc-arm-none-eabi, libnewlib-arm-none-eabi and qemu-system-arm.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
COMPILE = (
    *("arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"),
    *("-std=c99", "-O2", "-Wall", "-Wextra", "-Werror", "-Wl,--gc-sections"),
)
BOARD = ("qemu-system-arm", "-M", "mps2-an386", "-nographic", "-semihosting", "-icount", "shift=0")


def output_of(*command: object, folder: str) -> str:
    line = list(map(str, command))
    return subprocess.check_output(line, cwd=folder, stdin=subprocess.DEVNULL, text=True)


def footprint(network: Path) -> tuple[int, int]:
    """The flash and the static RAM of the network, with what it takes from the C library."""
    with tempfile.TemporaryDirectory() as folder:
        alone = "--specs=nano.specs", "-nostartfiles", "-Wl,--entry=network_run"
        output_of(*COMPILE, *alone, network.resolve() / "network.c", "-lm", folder=folder)
        sizes = output_of("arm-none-eabi-size", "a.out", folder=folder).splitlines()[1]
    code, variables, zeroed = map(int, sizes.split()[:3])
    return code + variables, variables + zeroed


def emulate(network: Path, samples: Floats) -> tuple[Floats, int]:
    """The outputs for each sample, and the instructions of one call."""
    sources = network.resolve() / "network.c", Path(__file__).resolve().with_name("main.c")
    board = "--specs=rdimon.specs", "-Wl,--section-start=.vectors=0,--undefined=vectors"
    with tempfile.TemporaryDirectory() as folder:
        output_of(*COMPILE, *board, "-I", network.resolve(), *sources, "-lm", folder=folder)
        samples.astype(np.float32).tofile(Path(folder, "inputs.bin"))
        printed = output_of(*BOARD, "-kernel", "a.out", folder=folder)
        outputs = np.fromfile(Path(folder, "outputs.bin"), np.float32)
    return outputs.reshape(len(samples), -1), int(re.findall(r"\d+", printed)[-1])


def main(network: Path, archive: Path) -> None:
    with np.load(archive) as test:
        scores, instructions = emulate(network, test["x_test"])
        accuracy = np.mean(scores.argmax(axis=1) == test["y_test"])
    flash, ram = footprint(network)
    print(f"On an emulated Cortex-M4, the accuracy is {accuracy:.1%}.")
    print(f"The network takes {flash:,} bytes of flash and {ram:,} bytes of static RAM.")
    print(f"One call takes {instructions:,} instructions.")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
