"""Which lossless encoding a weight gets, and that each runtime and the C read it right."""

import numpy as np
import pytest

import lce_convert
from lce_convert import flatbuffer
from lce_convert.common.fields import pack_rows, unpack_rows
from lce_convert.flatbuffer import Emitter, Model, Subgraph, Tensor, table
from lce_convert.flatbuffer.context import Capabilities
from lce_convert.flatbuffer.finder import Scheme, find_encodings
from lce_convert.flatbuffer.model import SignatureDef
from lce_convert.graph import Context
from lce_convert.passes import Cluster, Palettize, Quantize
from lce_convert.runtime.backend import Switches
from lce_convert.runtime.on_c import IN_C
from lce_convert.runtime.runner import Runner

pytestmark = pytest.mark.oldest
SHAPE, SPARINGLY = (250, 608), Palettize(sparingly=True)


def codes(rng, low, high):
    return rng.integers(low, high + 1, SHAPE).astype("f")


def by_row(rng, low=0.5, high=2):
    return rng.uniform(low, high, (SHAPE[0], 1)).astype("f")


def by_block(rng, low=0.5, high=2):
    return rng.uniform(low, high, (SHAPE[0], SHAPE[1] // 32)).astype("f").repeat(32, axis=1)


def kept(rng, share):
    return rng.random(SHAPE) < share


def clusters(rng, count):
    return rng.choice(rng.standard_normal(count, "f"), SHAPE)


# How each is made, what it is stored as, and its bits for each weight.
WEIGHTS = {
    "signs": (lambda r: (2 * codes(r, 0, 1) - 1) * by_row(r), "1-bit palette", 1),
    "two values each": (lambda r: codes(r, 0, 1) * by_row(r) + by_row(r), "1-bit palette", 1),
    "ternary": (lambda r: codes(r, -1, 1) * by_row(r), "2-bit palette", 2),
    "three bits": (lambda r: codes(r, -3, 3) * by_row(r), "3-bit grid", 3),
    "behind a norm": (lambda r: codes(r, -8, 7) * by_row(r) * by_row(r, -2, 2), "4-bit grid", 4),
    "odd levels": (lambda r: (2 * (codes(r, 0, 15) / 15) - 1) * by_row(r), "4-bit grid", 4),
    "zero points": (
        lambda r: (codes(r, 0, 15) - by_row(r, 0, 15) // 1) * by_row(r),
        "4-bit grid",
        4,
    ),
    "five bits behind a norm": (lambda r: codes(r, -16, 15) * by_row(r, -2, 2), "5-bit grid", 5),
    "six bits": (lambda r: codes(r, -31, 31) * by_row(r), "6-bit grid", 6),
    "seven bits": (lambda r: codes(r, -64, 63) * by_row(r), "7-bit grid", 7),
    "blocks": (lambda r: codes(r, -8, 7) * by_block(r, -2, 2), "4-bit blocks", 5),
    "blocks of three bits": (lambda r: codes(r, -4, 3) * by_block(r), "3-bit blocks", 4),
    "blocks of bytes": (lambda r: codes(r, -127, 127) * by_block(r), "8-bit blocks", 9),
    "blocks with zero points": (
        lambda r: (codes(r, 0, 15) - by_block(r, 0, 16) // 1) * by_block(r),
        "4-bit blocks",
        5.25,
    ),
    "eight clusters": (lambda r: clusters(r, 8), "3-bit palette", 3),
    "eight bits": (lambda r: codes(r, -128, 127) * by_row(r), "int8", 8),
    "eight odd bits": (lambda r: (2 * codes(r, 0, 255) - 255) * by_row(r), "8-bit grid", 8),
    "clusters": (lambda r: clusters(r, 16), "4-bit palette", 4),
    "clusters behind a norm": (lambda r: clusters(r, 16) * by_row(r, -2, 2), "4-bit palette", 4),
    "many clusters behind a norm": (lambda r: clusters(r, 200) * by_row(r), "8-bit palette", 8),
    "powers of two": (
        lambda r: 2 ** codes(r, 0, 7) * (2 * codes(r, 0, 1) - 1) * by_row(r),
        "4-bit palette",
        4,
    ),
    "pruned": (lambda r: r.standard_normal(SHAPE, "f") * kept(r, 0.1), "pruned float32", 4),
    "pruned and ternary": (
        lambda r: codes(r, -1, 1) * by_row(r) * kept(r, 0.15),
        "pruned 2-bit palette",
        1,
    ),
}


def file_of(*weights, reader="FULLY_CONNECTED"):
    """Each weight gives an output, which is its rows."""
    out, (rows, depth) = Emitter(), weights[0].shape
    x = (
        Tensor("float32", (depth, depth))
        if reader == "FULLY_CONNECTED"
        else Tensor("int32", (2, rows // 2))
    )
    for number, w in enumerate(weights):
        out.layer = f"layer{number}"
        if reader == "FULLY_CONNECTED":
            y, options = (
                Tensor("float32", (depth, len(w)), out.layer),
                table("FullyConnectedOptions"),
            )
            out.op(reader, [x, w, None], y, options, 6)
        else:
            out.op(
                reader,
                [w, x],
                Tensor("float32", (*x.shape, depth), out.layer),
                table("GatherOptions"),
            )
    outputs = {op.layer: op.output for op in out.operators}
    graph = Subgraph("main", [x], [*outputs.values()], out.operators)
    return Model([graph], {"main": SignatureDef(graph, {"x": x}, outputs)})


def finished(model, *passes, free_bits=1):
    for each in passes:
        each.finish(model, Context("", target=Capabilities(free_bits=free_bits)))
    return flatbuffer.write(model)


def stored_as(model):
    weights = (t for op in model.operators() for t in op.operands if t.is_matrix)
    return [w.encoding.name if w.encoding else w.dtype for w in weights]


def weights_by(content, switches):
    model = flatbuffer.read(content)
    (x,) = model.subgraphs[0].inputs
    is_dense = x.dtype == "float32"
    given = (
        np.eye(len(x.shape) and x.shape[0], dtype="f")
        if is_dense
        else np.arange(x.size, dtype="i").reshape(x.shape)
    )
    (y,) = Runner(model, switches, content).call("main", [given])
    return y.T if is_dense else y.reshape(x.size, -1)


@pytest.mark.parametrize("reader", ["FULLY_CONNECTED", "GATHER"])
@pytest.mark.parametrize("name", WEIGHTS)
def test_few_values_are_stored_at_their_width(rng, name, reader):
    make, stored, bits = WEIGHTS[name]
    content = finished(model := file_of(weights := make(rng), reader=reader), SPARINGLY)
    assert stored_as(model) == [stored]
    assert len(content) < 1.1 * weights.size * bits / 8 + 9000
    has_c = name.endswith(("zero points", "pruned", "and ternary", "eight bits", "three bits"))
    for switches in (Switches(), Switches(kernel="builtin"), *[IN_C] * has_c):
        np.testing.assert_allclose(weights_by(content, switches), weights, rtol=3e-6)


@pytest.mark.parametrize(
    "name", ["signs", "ternary", "three bits", "six bits", "blocks", "clusters", "pruned"]
)
def test_codes_times_a_scale_come_back_bit_for_bit(rng, name):
    weights = WEIGHTS[name][0](rng)
    got = weights_by(finished(file_of(weights), SPARINGLY), Switches(kernel="builtin"))
    np.testing.assert_array_equal(got, weights)


def test_small_weights_beside_a_huge_one_are_not_taken_for_zeros(rng):
    weights = rng.standard_normal(SHAPE, "f")
    weights[:, 0] = 1e8
    finished(model := file_of(weights), Palettize())
    assert stored_as(model) == ["float32"]


def test_one_weight_off_the_grid_keeps_its_value(rng):
    weights = WEIGHTS["three bits"][0](rng)
    weights[-1, -1] = 0.123456
    np.testing.assert_allclose(
        weights_by(finished(file_of(weights), Palettize()), Switches()), weights, rtol=3e-6
    )


def test_a_negligible_saving_slows_no_layer_unless_it_is_asked_for(rng):
    weights = rng.standard_normal(SHAPE, "f"), WEIGHTS["signs"][0](rng)[:8]
    for each, stored in ((SPARINGLY, "float32"), (Palettize(), "1-bit palette")):
        content = finished(model := file_of(*weights), each)
        assert stored_as(model) == ["float32", stored]
        assert not any(layer.stayed_float for layer in lce_convert.inspect(content).layers)


@pytest.mark.parametrize(
    ("name", "free_bits", "stored"),
    [
        ("ternary", 8, "int8"),
        ("odd levels", 8, "int8"),
        ("clusters", 8, "float32"),
        ("ternary", 32, "float32"),
    ],
)
def test_a_target_without_our_kernels_gets_only_what_keeps_its_speed(rng, name, free_bits, stored):
    content = finished(model := file_of(WEIGHTS[name][0](rng)), SPARINGLY, free_bits=free_bits)
    report = lce_convert.inspect(content)
    assert stored_as(model) == [stored]
    assert "slower" not in report.runtime
    assert any(layer.stayed_float for layer in report.layers) == (stored == "float32")


@pytest.mark.parametrize(
    ("name", "later", "stored"),
    [
        ("ternary", Quantize(), "2-bit palette"),
        ("pruned", Quantize(), "pruned 8-bit grid"),
        ("six bits", Cluster(4), "2-bit palette"),
        ("pruned and ternary", Cluster(16), "pruned 2-bit palette"),
    ],
)
def test_a_lossy_pass_replaces_an_encoding_only_with_a_smaller_one(rng, name, later, stored):
    finished(model := file_of(WEIGHTS[name][0](rng)), SPARINGLY, later)
    assert stored_as(model) == [stored]


@pytest.mark.parametrize("name", ["three bits", "eight clusters"])
def test_tflite_micro_gets_codes_that_it_can_decode(rng, name):
    content = finished(model := file_of(WEIGHTS[name][0](rng)), Palettize(), free_bits=32)
    assert stored_as(model)[0].startswith("4-bit")
    assert "or TFLite Micro" in lce_convert.inspect(content).runtime


@pytest.mark.parametrize(
    ("each", "free_bits", "stored"), [(SPARINGLY, 8, "int8"), (Palettize(), 32, "4-bit grid")]
)
def test_the_report_gives_the_true_width_of_weights_that_are_stored_wider(
    rng, each, free_bits, stored
):
    weights = WEIGHTS["three bits"][0](rng)
    (layer,) = lce_convert.inspect(finished(file_of(weights), each, free_bits=free_bits)).layers
    assert layer.stored == stored
    assert layer.ideal_bytes == pytest.approx(weights.size * 3 / 8, rel=0.03)


@pytest.mark.parametrize("bits", range(1, 9))
@pytest.mark.parametrize("width", [1, 7, 8, 9, 31])
def test_codes_are_packed_without_gaps(rng, bits, width):
    rows = rng.integers(1 << bits, size=(3, width), dtype=np.uint8)
    single_bits = np.unpackbits(rows[..., None], axis=-1, count=bits, bitorder="little")
    wanted = np.packbits(single_bits.reshape(3, -1), axis=-1, bitorder="little")
    np.testing.assert_array_equal(pack_rows(rows, bits).view(np.uint8), wanted)
    np.testing.assert_array_equal(unpack_rows(np.asfortranarray(wanted), bits, width), rows)


@pytest.mark.parametrize("steps", [2, 7, 15, 16, 100, 254, 255])
def test_a_grid_is_found_whatever_its_steps(rng, steps):
    rows = (codes(rng, 0, steps) - 3) * by_row(rng)
    (found,) = find_encodings(rows, Scheme.UNIFORM)
    assert found.level_bits == steps.bit_length()
    np.testing.assert_allclose(found.signed().real(), rows, rtol=1e-6)
    assert not find_encodings(rows + rng.normal(0, 1e-2, rows.shape).astype("f"), Scheme.UNIFORM)
