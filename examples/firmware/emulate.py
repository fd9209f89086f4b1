"""Build generated C into firmware for a Cortex-M, and run that on QEMU. No real board has run it.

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
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Core(NamedTuple):
    flags: str
    board: str
    instructions_a_tick: float  # with -icount shift=0, at the board's clock


class Run(NamedTuple):
    outputs: NDArray[Any]
    instructions: int
    stack: int


# The M0+'s code runs on the M4's board, since QEMU has none for it with enough memory.
CORES = {
    "M0+": Core("-mcpu=cortex-m0plus", "mps2-an386", 40),
    "M4": Core("-mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16", "mps2-an386", 40),
    "M55": Core("-mcpu=cortex-m55 -mfloat-abi=hard", "mps3-an547", 31.25),
}
COMPILE = (
    *("arm-none-eabi-gcc", "-mthumb", "-std=c99", "-O2", "-Wall", "-Wextra", "-Werror"),
    *("-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"),
)
HERE = Path(__file__).resolve().parent


def output_of(*command: object, folder: str) -> str:
    line = list(map(str, command))
    return subprocess.check_output(line, cwd=folder, stdin=subprocess.DEVNULL, text=True)


def footprint(network: Path, core: str = "M4") -> tuple[int, int]:
    """The flash and the static RAM of the network, with what it takes from the C library."""
    alone = "--specs=nosys.specs", "-nostartfiles", "-Wl,--entry=network_run"
    with tempfile.TemporaryDirectory() as folder:
        source = network.resolve() / "network.c"
        output_of(*COMPILE, *CORES[core].flags.split(), *alone, source, "-lm", folder=folder)
        sizes = output_of("arm-none-eabi-size", "a.out", folder=folder).splitlines()[1]
    code, variables, zeroed = map(int, sizes.split()[:3])
    return code + variables, variables + zeroed


def boot(core: str, *arguments: object, folder: str) -> str:
    """Builds these sources into firmware, and returns what that prints."""
    start = "--specs=rdimon.specs", "-Wl,--section-start=.vectors=0,--undefined=vectors"
    sources = HERE / "board.c", *arguments, "-lm"
    output_of(*COMPILE, *CORES[core].flags.split(), *start, *sources, folder=folder)
    board = "-M", CORES[core].board, "-nographic", "-nic", "none", "-semihosting"
    counted = "-icount", "shift=0", "-kernel", "a.out"
    return output_of("qemu-system-arm", *board, *counted, folder=folder)


def emulate(network: Path, samples: NDArray[Any], core: str = "M4", *flags: str) -> Run:
    header = (network / "network.h").read_text()
    given, made = re.findall(r"network_run\(const (\w+) \*input_0, (\w+) ", header)[0]
    dtypes = [name.replace("float", "float32").removesuffix("_t") for name in (given, made)]
    sources = network.resolve() / "network.c", HERE / "main.c", f"-I{network.resolve()}"
    with tempfile.TemporaryDirectory() as folder:
        samples.astype(dtypes[0]).tofile(Path(folder, "inputs.bin"))
        printed = boot(
            core, *sources, *flags, f"-DINPUT={given}", f"-DOUTPUT={made}", folder=folder
        )
        outputs = np.fromfile(Path(folder, "outputs.bin"), dtypes[1]).reshape(len(samples), -1)
    ticks, stack = map(int, re.findall(r"\d+", printed)[-2:])
    return Run(outputs, round(ticks * CORES[core].instructions_a_tick), stack)


def main(network: Path, archive: Path) -> None:
    with np.load(archive) as test:
        run = emulate(network, test["x_test"], "M4", "-DBY_ROWS")
        accuracy = np.mean(run.outputs.argmax(axis=1) == test["y_test"])
    flash, ram = footprint(network)
    print(f"On an emulated Cortex-M4, the accuracy is {accuracy:.1%}.")
    print(f"The network takes {flash:,} bytes of flash and {ram:,} bytes of static RAM.")
    print(f"One call takes {run.instructions:,} instructions and {run.stack:,} bytes of stack.")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
