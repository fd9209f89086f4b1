"""The C under sanitizers and on emulated processors, driven by host.c."""

import io
import re
import struct
import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from binary_ops import assert_same, examples, maps, reference, stem_examples
from coded_ops import coded_examples
from tools import ROOT, instruction_sets, need, output_of

import lce_convert
from lce_convert import _kernels, flatbuffer
from lce_convert.flatbuffer import Subgraph, hints, lce

pytestmark = pytest.mark.xdist_group("hosted")
KERNELS = ROOT / "kernels"
SOURCES = {*KERNELS.glob("*/*.c"), ROOT / "tests/kernels/host.c"} - {KERNELS / "example/main.c"}
FLAGS = (KERNELS / "compile_flags.txt").read_text().split()
CODES = {
    "ADD": 0,
    "CONCATENATION": 2,
    "CONV_2D": 3,
    "DEPTHWISE_CONV_2D": 4,
    "RESHAPE": 22,
    "FULLY_CONNECTED": 9,
    "MAX_POOL_2D": 17,
    "MUL": 18,
    "PRELU": 54,
    "CALL_ONCE": 129,
    "VAR_HANDLE": 142,
    "READ_VARIABLE": 143,
    "ASSIGN_VARIABLE": 144,
    "GATHER": 36,
    "TRANSPOSE": 39,
    "SUB": 41,
    "CAST": 53,
    "SLICE": 65,
    "FLOOR_DIV": 90,
    "FLOOR_MOD": 95,
    "SCATTER_ND": 122,
    "CUMSUM": 128,
}
TYPES = {"float32": 1, "int32": 2, "uint8": 3, "bool": 6, "int8": 9}
SANITIZED = (
    "gcc",
    "-O1",
    "-fsanitize=address,undefined,float-cast-overflow",
    "-fno-sanitize-recover=all",
)
# The lanes of a vector wrap around, where SIMDe computes with plain integers.
EMULATING = ("-w", "-mavx2", "-fwrapv", "-include", ROOT / "tests/kernels/emulated_avx512.h")
EXTREMES = (0, 1, 2, 3, -1, 31, 33, 64, 1000, 1 << 16, 1 << 29, (1 << 31) - 1, 1 << 40)


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    @cache
    def compiled(source, compiler, *flags):
        path = tmp_path_factory.mktemp("object") / "object.o"
        options = [*FLAGS, "-Werror", "-Wno-unused-parameter", *flags, "-I", KERNELS]
        output_of(need(compiler), *options, "-c", source, "-o", path)
        return path

    @cache
    def linked(*command, emulated=()):
        program = tmp_path_factory.mktemp("host") / "host"
        objects = [compiled(path, *command, *EMULATING * (path in emulated)) for path in SOURCES]
        output_of(*command, *objects, "-o", program, "-lm", "-lpthread")
        return program

    return linked


def ints(numbers):
    return np.array([len(numbers), *numbers], "<i4").tobytes()


def sized(data):
    return struct.pack("<i", len(data)) + data


def options_of(op):
    given = op.options
    if op.code == "VAR_HANDLE":
        return given.sharedName + b"\0"
    if op.code == "FULLY_CONNECTED":
        return struct.pack("<iii", given.fusedActivationFunction, 0, given.keepNumDims)
    if op.code == "CONCATENATION":
        return struct.pack("<ii", given.axis, 0)
    if op.code.endswith("_2D"):
        sliding, activation = (
            (given.padding + 1, given.strideW, given.strideH),
            given.fusedActivationFunction,
        )
        if op.code == "DEPTHWISE_CONV_2D":
            return struct.pack("<7i", *sliding, 1, activation, 1, 1)
        if op.code == "CONV_2D":
            return struct.pack("<6i", *sliding, activation, 1, 1)
        return struct.pack("<6i", *sliding, given.filterWidth, given.filterHeight, activation)
    if op.code == "CALL_ONCE":
        return struct.pack("<i", given.initSubgraphIndex)
    if op.code == "GATHER":
        return struct.pack("<ii", given.axis, given.batchDims)
    if op.code == "CUMSUM":
        return struct.pack("<??", given.exclusive, given.reverse)
    if op.code in ("ADD", "MUL", "SUB"):
        return struct.pack("<i", given.fusedActivationFunction)
    return op.custom_options or b""


def encoded(model, inputs, *_):
    main, holder = [*model.subgraphs, Subgraph("", [], [], [])][:2]
    places = {graph: {t: i for i, t in enumerate(graph.tensors())} for graph in model.subgraphs}
    hint = model.metadata.get(hints.NAME) or hints.hint(model, places)
    return encoded_graph(main, inputs) + encoded_graph(holder, []) + sized(hint)


def encoded_graph(graph, inputs):
    index = {None: -1, **{tensor: i for i, tensor in enumerate(graph.tensors())}}
    fed = dict(zip(graph.inputs, inputs, strict=False))
    parts = [struct.pack("<i", len(index) - 1)]
    for t in graph.tensors():
        given = t.quantization or flatbuffer.Quantization((0,), (0,))
        kind = TYPES.get(t.dtype, 4), 1 if t.is_constant else 2
        data = t.data if t.is_constant else fed.get(t, np.zeros(0))
        parts += [
            struct.pack("<ii", *kind),
            ints(np.float32(given.scale).view("<i4")),
            ints(np.int64(given.zero_point or [0]).astype("<i4")),
            ints(t.shape),
            sized(data.tobytes()),
        ]
    parts.append(ints(range(len(graph.operators))))
    for op in graph.operators:
        parts += [struct.pack("<i", CODES.get(op.code, 32)), sized(op.code.encode() + b"\0")]
        parts += [
            *(ints([index[t] for t in ends]) for ends in (op.inputs, op.outputs)),
            sized(options_of(op)),
        ]
    return b"".join([*parts, ints([index[tensor] for tensor in graph.outputs])])


def answers(command, cases, **options):
    """The bytes of each case's outputs, or None where it is refused."""
    request = b"".join(encoded(*case) for case in cases) + bytes(4)
    command = [*command, *options, *map(str, options.values())]
    done = subprocess.run(command, input=request, capture_output=True, timeout=600)
    assert done.returncode == 0, done.stderr.decode()[:4000]
    stream = io.BytesIO(done.stdout)

    def number():
        return struct.unpack("<i", stream.read(4))[0]

    return [
        None if number() else [stream.read(number()) for _ in model.subgraphs[0].outputs]
        for model, *_ in cases
    ]


@cache
def cases_of(count):
    binary = [(*case, reference(*case)) for case in examples(count)]
    return binary + coded_examples(count * 2 // 3)


def assert_right(command, count, cases=None, **options):
    cases = cases or cases_of(count)
    results = answers(command, cases, in_place=1, **options)
    for number, ((_, _, want), outputs) in enumerate(zip(cases, results, strict=True)):
        got = [
            np.frombuffer(b, y.dtype).reshape(y.shape) for b, y in zip(outputs, want, strict=True)
        ]
        assert_same(got, want, number)


@pytest.mark.parametrize("isa", instruction_sets())
def test_each_instruction_set_under_the_address_and_undefined_behaviour_sanitizers(build, isa):
    assert_right([build(*SANITIZED)], 150, isa=isa, threads=2)


def test_threads_under_the_thread_sanitizer(build):
    # Its runtime cannot cope with every random layout of the address space.
    assert_right([need("setarch"), "-R", build("gcc", "-O1", "-fsanitize=thread")], 60, threads=3)


@pytest.mark.parametrize("isa", instruction_sets())
def test_built_with_clang(build, isa):
    assert_right([build("clang")], 60, isa=isa)


@pytest.mark.parametrize(
    ("compiler", "emulator", "isa"),
    [
        ("aarch64-linux-gnu-gcc", "qemu-aarch64", "neon"),
        ("aarch64-linux-gnu-gcc", "qemu-aarch64", "portable"),
        ("arm-linux-gnueabihf-gcc", "qemu-arm", "neon"),
        ("arm-linux-gnueabihf-gcc", "qemu-arm", "portable"),
    ],
)
def test_on_emulated_arm(build, compiler, emulator, isa):
    flags = ["-mfpu=neon"] * (emulator == "qemu-arm")
    assert_right([need(emulator), build(compiler, "-static", *flags)], 90, isa=isa, threads=2)


@pytest.mark.parametrize("isa", [isa for isa in instruction_sets() if "avx" in isa.values[0]])
def test_a_stem_under_the_sanitizers(build, isa):
    claimed = [
        (model, inputs, reference(model, inputs))
        for model, inputs in stem_examples(150)
        if isa == "avx512" or inputs[0].dtype == "float32"
    ]
    assert_right([build(*SANITIZED)], 0, claimed, isa=isa, threads=2)


@pytest.mark.parametrize("isa", instruction_sets())
def test_maps_under_the_sanitizers(build, isa):
    cases = [(*case, reference(*case)) for case in map(maps, range(100, 400))]
    assert_right([build(*SANITIZED)], 0, cases, isa=isa, threads=2)


def test_neon_without_the_dot_product(build):
    command = [
        need("qemu-aarch64"),
        "-cpu",
        "cortex-a53",
        build("aarch64-linux-gnu-gcc", "-static"),
    ]
    assert_right(command, 0, coded_examples(60), isa="neon")


@pytest.mark.skipif("avx2" not in _kernels.instruction_sets(), reason="the emulation needs AVX2")
def test_emulated_avx512_under_the_sanitizers(build):
    if not Path("/usr/include/simde").exists():
        need("libsimde-dev")
    emulated = (*KERNELS.glob("*/*_avx512.c"), KERNELS / "delegate/plugin.c")
    others = *stem_examples(100), *map(maps, range(100, 200))
    cases = cases_of(150) + [(*case, reference(*case)) for case in others]
    assert_right([build(*SANITIZED, emulated=emulated)], 0, cases, isa="avx512", threads=2)


@pytest.mark.parametrize(("processor", "lacks"), [("Nehalem", "avx2"), ("Haswell", "avx512")])
def test_one_binary_is_safe_on_older_processors(build, processor, lacks):
    command = [need("qemu-x86_64"), "-cpu", processor, build("x86_64-linux-gnu-gcc")]
    assert_right(command, 12)
    assert subprocess.run([*command, "isa", lacks], capture_output=True).returncode == 3


@pytest.mark.parametrize(
    ("compiler", "selects", "most"),
    [(["aarch64-linux-gnu-gcc"], 16, 80), (["arm-linux-gnueabihf-gcc", "-mfpu=neon"], 8, 60)],
)
def test_the_neon_loop_is_short_and_does_not_spill(compiler, selects, most):
    source = KERNELS / "binary/bgemm_neon.c"
    assembly = output_of(need(compiler[0]), *compiler[1:], *FLAGS, "-S", source, "-o", "-")
    loops = re.findall(
        r"^(\.L\d+):\n((?:(?:\t.*|[#@].*|//.*)\n)+?\tb\w+\t\1)$", assembly, re.MULTILINE
    )
    # Each BSL stands for 256 multiply-adds, so sixteen are the 4,096 that take LCE 105.
    (body,) = (body for _, body in loops if len(re.findall(r"\tv?b(sl|it|if)\t", body)) == selects)
    instructions = re.findall(r"^\t([a-z][\w.]*)\t(.*)", body, re.MULTILINE)
    assert len(instructions) <= most
    assert not [
        name for name, operands in instructions if name.startswith("st") or "sp" in operands
    ]


def damage(model, rng):
    """Spoil one thing that a file can say."""
    graph = model.subgraphs[0]

    def pick(choices):
        return choices[rng.integers(len(choices))]

    op, tensor = pick([op for op in graph.operators if op.is_custom]), pick(graph.tensors())
    kind = rng.integers(9)
    if kind < 2 and op.custom_options:
        options = {**lce.options(op), pick(list(lce.options(op))): pick(EXTREMES)}
        op.custom_options = lce.operator(lce.POOL, [], tensor, options, "").custom_options
    elif kind == 2 and op.custom_options:
        spoilt = bytearray(op.custom_options)
        spoilt[-1 - rng.integers(min(40, len(spoilt)))] = rng.integers(256)
        op.custom_options = bytes(spoilt[pick((0, 0, 50, -3, -1)) :])
    elif kind == 3:
        tensor.shape = pick((tensor.shape[1:], (*tensor.shape, 1), (), tensor.shape[::-1]))
    elif kind == 4:
        axis = rng.integers(len(tensor.shape) or 1)
        tensor.shape = (*tensor.shape[:axis], pick(EXTREMES[:-1]), *tensor.shape[axis + 1 :])
    elif kind == 5 and not any(o.code == "ADD" for o in graph.operators):
        tensor.dtype = pick([*TYPES, "int64"])
    elif kind == 6:
        ends = pick((op.inputs, op.outputs))
        ends[rng.integers(len(ends))] = (
            pick((tensor, tensor, None)) if ends is op.inputs else tensor
        )
    elif kind == 7:
        op.inputs = pick((op.inputs[:-1], [*op.inputs, tensor], op.inputs[::-1]))
    else:
        tensor.quantization = flatbuffer.Quantization(
            (pick((0, -1, np.nan, 1e-44)),), (pick(EXTREMES),)
        )


def damage_a_palette(model, rng):
    """So that the hint's check still holds."""
    main, holder = model.subgraphs
    (w,) = (tensor for tensor in main.tensors() if tensor.encoding)
    parts = [part for part in w.encoding.parts if part is not None]
    kind, changes = rng.integers(4), {"bits": rng.choice(EXTREMES[:8]), "axis": rng.integers(-1, 5)}
    if kind == 0:
        w.shape = tuple(int(rng.choice([n, n, n + 1, 1, 0, 1000])) for n in w.shape)[
            rng.integers(2) :
        ]
    elif kind == 1:
        w.encoding = replace(
            w.encoding,
            **dict([[*changes.items(), ("strip_height", 16 * rng.integers(6))][rng.integers(3)]]),
        )
    else:
        spoilt = parts[rng.integers(len(parts))]
        (tensor, *_) = (
            t for t in holder.tensors() if t.is_constant and t.data.tobytes() == spoilt.tobytes()
        )
        tensor.set_array(
            rng.integers(256, size=spoilt.nbytes * rng.integers(1, 4) // 2 + 1, dtype="B")
        )
        fields = {name: tensor.array for name, part in vars(w.encoding).items() if part is spoilt}
        w.encoding = replace(
            w.encoding,
            **{n: x[None] if n == "values" else x for n, x in fields.items() if n != "codes"},
        )


def damaged_cases(rng):
    for _ in range(12):
        for model, inputs in examples(120)[:-6]:
            if sum(x.size for x in inputs) < 20_000:
                damage(model, rng)
                yield model, inputs
    for model, inputs, _ in (case for _ in range(6) for case in coded_examples(50)):
        (damage if lce.is_used(model) else damage_a_palette)(model, rng)
        yield model, inputs
    for model, inputs in examples(15)[:-6:3]:
        content = flatbuffer.write(model)
        for position in rng.integers(8, min(len(content), 1200), 100):
            spoilt = bytearray(content)
            spoilt[position] ^= 1 << rng.integers(8)
            try:
                parsed = flatbuffer.read(bytes(spoilt))
            except lce_convert.ModelError:
                continue
            if parsed.subgraphs[0].tensors() and all(op.is_custom for op in parsed.operators()):
                yield parsed, inputs


@pytest.mark.parametrize("isa", instruction_sets())
def test_no_damage_leads_out_of_bounds(build, rng, isa):
    results = answers([build(*SANITIZED)], list(damaged_cases(rng)), isa=isa, in_place=1)
    assert 300 < results.count(None) < len(results) - 300
