"""Generated C on emulated cores. An instruction count there does not depend on the host.

A self-test holds the results of the plain C on this machine, so it checks each core's own paths.
"""

import functools
import re
import runpy
import subprocess

import numpy as np
import pytest
from c_programs import WARNINGS, write
from firmware_networks import decoder, few_bits, low_bit, mnist, narrow, sixteen_by_eight, spotter
from int8_networks import network, wide_apart
from networks import BINARY, K, Q, chain, convert, error, noise, trained
from tools import ROOT, need, output_of

import lce_convert
from lce_convert import Converter, flatbuffer
from lce_convert.firmware import footprint
from lce_convert.firmware.plan import Plan
from lce_convert.firmware.sources import sources
from lce_convert.runtime.vectors import vector_for

BOARD = runpy.run_path(ROOT / "examples/firmware/emulate.py")
pytestmark = pytest.mark.xdist_group("cores")  # they share the files


def in_int8(passes):
    data = noise(model := spotter(), np.random.default_rng(0), 8)
    return convert(model, passes, target="delegate", data=data, verify=False)


def recurrent():
    return trained(chain((7, 5), K.GRU(6, return_sequences=True), K.SimpleRNN(4), K.Dense(3)))


MODELS = {
    "layers": lambda: wide_apart()[1],
    "streamed": lambda: network(1)[1],
    "palettes": lambda: in_int8("cluster,quantize"),
    "int16": sixteen_by_eight,
    **{
        build.__name__: lambda build=build: convert(build(), target="delegate", verify=False)
        for build in (low_bit, narrow, few_bits, decoder, spotter, recurrent)
    },
}
WITH_TUNED_PATHS = list(MODELS)[:7]


@functools.cache
def model_of(name):
    model = flatbuffer.read(MODELS[name]())
    return model, vector_for(model)


def self_tests(folder, names):
    """The sources, and a C expression with a bit for each self-test that fails."""
    for name in names:
        write(sources(model_of(name)[0], name, model_of(name)[1]), folder)
    includes = "".join(f'#include "{name}.h"\n' for name in names)
    failed = " | ".join(f"{name}_self_test() << {i}" for i, name in enumerate(names))
    return [f"{name}.c" for name in names], includes, failed


@pytest.mark.parametrize(
    ("core", "flags"),
    [
        *((core, "-O2") for core in BOARD["CORES"]),
        ("M4", "-O0"),
        ("M4", "-Og -fno-omit-frame-pointer"),
        ("M55", "-Os -std=gnu11"),
    ],
)
def test_each_core_gives_what_the_plain_c_does(core, flags, tmp_path):
    need("arm-none-eabi-gcc"), need("qemu-system-arm")
    files, includes, failed = self_tests(tmp_path, WITH_TUNED_PATHS)
    main = f'{includes}#include <stdio.h>\nint main(void) {{ printf("%d\\n", {failed}); }}\n'
    write({"main.c": main}, tmp_path)
    printed = BOARD["boot"](core, *WARNINGS, *flags.split(), "main.c", *files, folder=tmp_path)
    assert printed.split() == ["0"]


@pytest.mark.parametrize("core", ["M4", "M55"])
def test_the_tuned_paths_compile_as_cpp(core, tmp_path):
    files, *_ = self_tests(tmp_path, ["layers", "narrow"])
    flags = "-mthumb", *BOARD["CORES"][core].flags.split(), "-xc++", "-std=gnu++11", "-Os", "-c"
    output_of(need("arm-none-eabi-g++"), *flags, *WARNINGS, *files, cwd=tmp_path)


def test_cmake_builds_it_as_the_manual_says(tmp_path):
    (tmp_path / "network").mkdir()
    write(sources(model_of("spotter")[0], "network", model_of("spotter")[1]), tmp_path / "network")
    (line,) = re.findall(r"\| CMake \| `(.*?)`", (ROOT / "docs/microcontroller.md").read_text())
    lists = [
        "project(firmware C)",
        "add_executable(firmware main.c)",
        line,
        "target_link_libraries(firmware m)",
    ]
    main = '#include "network/network.h"\nint main(void) { return network_self_test(); }\n'
    write({"CMakeLists.txt": "\n".join(lists), "main.c": main}, tmp_path)
    output_of(need("cmake"), "-Wno-dev", ".", cwd=tmp_path)
    output_of("cmake", "--build", ".", cwd=tmp_path)
    output_of(tmp_path / "firmware")


def test_the_plain_c_runs_on_32_bit_risc_v(tmp_path):
    files, includes, failed = self_tests(tmp_path, WITH_TUNED_PATHS)
    leave = 'register int a0 __asm__("a0") = failed; __asm__("li a7, 93; ecall" :: "r"(a0));'
    write({"main.c": f"{includes}void _start(void) {{ int failed = {failed}; {leave} }}"}, tmp_path)
    flags = "-march=rv32imac", "-mabi=ilp32", "-O2", "--specs=picolibc.specs", "-nostartfiles"
    room = "-Wl,--no-relax,--defsym=__flash_size=4M,--defsym=__ram_size=4M"
    output_of(need("riscv64-unknown-elf-gcc"), *flags, room, "main.c", *files, "-lm", cwd=tmp_path)
    output_of(need("qemu-riscv32"), tmp_path / "a.out")


def test_clang_builds_the_tuned_paths_with_r9_reserved(tmp_path):
    files, *_ = self_tests(tmp_path, ["layers", "int16"])
    target = "--target=arm-none-eabi", "-isystem", "/usr/include/newlib", "-ffixed-r9"
    output_of(
        need("clang"),
        *target,
        *BOARD["CORES"]["M4"].flags.split(),
        "-O2",
        "-c",
        *files,
        cwd=tmp_path,
    )


AVR_MAIN = """#include <avr/interrupt.h>
#include <avr/sleep.h>
#include "net.h"
static void put(char c) { loop_until_bit_is_set(UCSR0A, UDRE0); UDR0 = c; }
int main(void) {
  UCSR0B = _BV(TXEN0);
  for (const char *c = net_self_test() ? "wrong\\n" : "right\\n"; *c; c++) put(*c);
  cli();
  sleep_mode();
}
"""


def small_in_int8():
    layers = K.Conv2D(4, 3, activation="relu"), K.DepthwiseConv2D(3), K.AvgPool2D(), K.Flatten()
    model = chain((8, 8, 2), *layers, K.Dense(8), K.UnitNormalization(), K.Dense(6, "softmax"))
    data = noise(model, np.random.default_rng(0), 8)
    ends = {"inference_input_type": "int8", "inference_output_type": "int8"}
    return convert(model, "quantize", data=data, format="c", verify=False, **ends)


def small_and_binary():
    layers = K.Conv2D(8, 3), Q.QuantConv2D(8, 3, **BINARY), K.Flatten(), K.Dense(3, "sigmoid")
    return convert(trained(chain((8, 8, 1), *layers)), format="c", verify=False)


def avr_build(model, folder):
    write(sources(model, "net", vector_for(model)) | {"main.c": AVR_MAIN}, folder)
    return (
        need("avr-gcc"),
        "-mmcu=atmega1284p",
        "-std=gnu11",
        "-Os",
        "-Wall",
        "-Werror",
        "net.c",
        "main.c",
        "-lm",
    )


@pytest.mark.parametrize(
    "build", [small_in_int8, small_and_binary, sixteen_by_eight, MODELS["recurrent"]]
)
def test_it_is_right_where_an_int_has_16_bits(build, tmp_path):
    output_of(*avr_build(flatbuffer.read(build()), tmp_path), cwd=tmp_path)
    line = [need("simavr"), "-m", "atmega1284p", "-f", "16000000", "a.out"]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert "right" in done.stdout + done.stderr


def test_what_is_too_large_for_16_bits_does_not_compile_there(tmp_path):
    converter = Converter(chain((200, 200, 1), K.Conv2D(2, 3), K.GlobalAvgPool2D()))
    converter.format = "c"
    line = avr_build(flatbuffer.read(converter.convert(verify=False)), tmp_path)
    assert (
        "too large for the addresses"
        in subprocess.run(line, cwd=tmp_path, capture_output=True, text=True).stderr
    )
    assert "32 bits or more" in converter.report.runtime


def test_no_kernel_overflows_an_int_of_16_bits(tmp_path):
    headers = sorted(ROOT.glob("kernels/firmware/*.h"))
    write({"all.c": "".join(f'#include "{header}"\n' for header in headers)}, tmp_path)
    checks = "-fsyntax-only", "-Werror=overflow", "-Werror=shift-count-overflow"
    output_of(need("avr-gcc"), "-mmcu=atmega1284p", "-std=gnu11", *checks, tmp_path / "all.c")


@pytest.mark.parametrize("name", MODELS)
def test_the_report_is_right_about_flash_and_ram(name, tmp_path):
    need("arm-none-eabi-gcc")
    (model, vector), plan = model_of(name), Plan.of(model_of(name)[0])
    flash, ram = BOARD["footprint"](write(sources(model, "network", vector), tmp_path))
    code = flash - footprint.weight_bytes(plan)
    assert flash <= footprint.flash_bytes(plan) <= flash + 500 + 0.4 * code
    assert 0 <= ram - footprint.ram_bytes(plan) <= footprint.library_ram(plan) + 8


def test_larqs_first_tutorial_fits_a_small_microcontroller(cli, rng, tmp_path):
    need("arm-none-eabi-gcc"), need("qemu-system-arm")
    (model := trained(mnist())).save(tmp_path / "m.h5")
    assert (
        cli(tmp_path / "m.h5", "--format", "c", "--no-verify", "-o", tmp_path / "network")[0] == 0
    )
    (x,) = noise(model, rng, 4)
    run = BOARD["emulate"](tmp_path / "network", x)
    assert sorted(map(error, run.outputs, model(x).numpy()))[-2] < 1e-4
    flash, ram = BOARD["footprint"](tmp_path / "network")
    assert flash <= 22_000
    assert ram <= 4_000
    assert 0 < run.stack <= footprint.STACK
    assert 0 < run.instructions <= 1_800_000


@pytest.mark.parametrize("padding", ["valid", "same"])
def test_a_binary_network_of_few_channels_on_a_long_signal(padding, rng, tmp_path):
    need("arm-none-eabi-gcc"), need("qemu-system-arm")
    layers = [K.Conv1D(8, 5, padding=padding)]
    for units, taps in ((6, 7), (2, 13)):
        binary = Q.QuantConv1D(units, taps, padding=padding, **BINARY)
        layers += [K.MaxPool1D(4), K.BatchNormalization(), binary]
    model = trained(chain((4800, 1), *layers))
    file, (x,) = flatbuffer.read(convert(model, format="c", verify=False)), noise(model, rng)
    run = BOARD["emulate"](write(sources(file, "network", vector_for(file)), tmp_path), x)
    assert np.mean(run.outputs.ravel() != model(x).numpy().ravel()) < 0.02
    assert run.instructions <= 1_150_000


def test_a_budget_holds_for_the_firmware(rng, tmp_path):
    need("arm-none-eabi-gcc"), need("qemu-system-arm")
    convolutions = [K.Conv2D(32, 3, activation="relu", name=f"conv{i}") for i in range(3)]
    model = chain((24, 24, 3), *convolutions, K.MaxPool2D(4), K.Flatten(), K.Dense(4))
    converter = Converter(model)
    vars(converter).update(format="c", max_size="24KB", max_ram="15KB", max_loss=100)
    with pytest.raises(lce_convert.ConversionError, match=r"peak in conv0, .* give --data"):
        converter.convert()
    converter.representative_dataset = x = noise(model, rng, 32)[0]
    converter.convert()
    report = converter.report
    assert "quantize" in report.budget.passes
    assert lce_convert.Report.from_json(report.to_json()) == report
    assert "conv1" in report.firmware.peak
    flash, ram = BOARD["footprint"](write(converter.c_files("network"), tmp_path))
    assert 15_000 < flash <= report.firmware.flash_bytes <= 24_000
    assert (
        ram + max(BOARD["emulate"](tmp_path, x[:1], core).stack for core in BOARD["CORES"])
        <= 15_000
    )
    for limits, message in (
        ({"max_ram": 3000}, "make those layers"),
        ({"max_size": 5000}, "shared code"),
    ):
        vars(converter).update({"max_ram": None, "max_size": None, **limits})
        with pytest.raises(lce_convert.ConversionError, match=f"No C fits .*{message}"):
            converter.convert()


def test_the_command_takes_a_limit_of_ram_for_c_alone(cli, tmp_path):
    chain((8, 8, 3), K.Conv2D(8, 3), K.Conv2D(8, 3)).save(source := tmp_path / "m.h5")
    status, _, errors = cli(source, "--max-ram", "8KB")
    assert (status, "Give --format c" in errors) == (2, True)
    flags = "--format", "c", "-o", tmp_path / "network", "--max-ram"
    status, _, errors = cli(source, *flags, "1KB")
    assert (status, "No C fits in 1,000 bytes of RAM" in errors) == (1, True)
    status, printed, _ = cli(source, *flags, "8KB")
    assert (status, "fits in 8,000 bytes of RAM" in printed) == (0, True)
