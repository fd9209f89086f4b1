import numpy as np
import pytest
import tensorflow as tf
from networks import K, chain, convert, error, lce

import lce_convert
from lce_convert.testing import check_pass, count_ops, rewrite, trace

IDS = tf.TensorSpec((2, 5), tf.int32)


def lookup(table):
    variable = tf.Variable(table, dtype=tf.float32)
    return trace(lambda ids: tf.gather(variable, ids), IDS)


@pytest.mark.oldest
@pytest.mark.parametrize(
    ("dtype", "bits", "tolerance"), [("float16", 16, 1e-3), ("int8", 8, 5e-3), ("int4", 4, 0.08)]
)
@pytest.mark.parametrize("width", [32, 33])
def test_each_type_on_lce_and_litert(rng, dtype, bits, tolerance, width):
    table, ids = rng.normal(size=(3000, width)), rng.integers(0, 3000, IDS.shape, np.int32)
    table[ids[0, 0]] = 0
    content = convert(lookup(table), f"cast_tables:dtype={dtype}")
    assert len(content) < 3000 * ((width + 1) * bits / 8 + 4) + 2048
    assert error(lce_convert.Interpreter(content).predict(ids), table[ids]) < tolerance
    for xnnpack in (False, True) if lce else ():
        assert (
            error(
                lce.testing.Interpreter(content, use_xnnpack=xnnpack).interpreter.predict([ids])[0],
                table[ids],
            )
            < tolerance
        )


def test_only_the_rows_looked_up_are_widened(rng):
    after = check_pass(lookup(rng.normal(size=(100, 16))), "cast_tables").after
    assert (
        after == "%0 = GatherV2(int16[100, 16], ids, 0)\n%1 = Bitcast(%0)\n%2 = Cast(%1)\nreturn %2"
    )


@pytest.mark.parametrize("magnitude", [1e9, 1e-9])
def test_values_beyond_float16_keep_their_precision(rng, magnitude):
    table, ids = rng.normal(size=(100, 16)) * magnitude, rng.integers(0, 100, IDS.shape, np.int32)
    got = lce_convert.Interpreter(convert(lookup(table), "cast_tables")).predict(ids)
    np.testing.assert_allclose(got, table[ids], rtol=1e-3)


def test_a_table_that_is_also_used_whole_is_left(rng):
    table = tf.Variable(rng.normal(size=(500, 16)).astype("f"))
    model = trace(
        lambda ids: tf.matmul(tf.reduce_sum(tf.gather(table, ids), 1), table, transpose_b=True), IDS
    )
    assert "also used whole" in rewrite(model, "cast_tables").reasons[0]
    assert len(lce_convert.convert(model, "cast_tables")) <= len(lce_convert.convert(model))


@pytest.mark.parametrize(
    ("table", "options", "reason"),
    [
        (np.ones((10, 4)), "", "fewer than min_size"),
        (np.ones((10, 4)), ":min_size=1", "too small"),
        (np.full((100, 16), np.inf), "", "infinity"),
        (np.ones((100, 4, 4)), ":dtype=int4", "two dimensions"),
    ],
)
def test_declines_say_why(table, options, reason):
    result = rewrite(lookup(table), "cast_tables" + options)
    assert reason in result.reasons[0]
    assert result.after == result.before


def test_limited_by_name_with_sizes_and_error_in_the_report():
    ids = K.Input((4,), dtype="int32")
    model = tf.keras.Model(
        ids, [K.Embedding(1000, 16, name=name)(ids) for name in ("users", "items")]
    )
    converter = lce_convert.Converter(model)
    converter.passes = "cast_tables:only=it*"
    converter.convert()
    (loss,) = converter.report.losses
    assert (loss.layer, loss.bytes_before, loss.bytes_after) == ("items", 64_000, 32_000)
    assert 1e-4 < loss.error < 1e-3
    assert {layer.name: layer.stored for layer in converter.report.layers} == {
        "users": "float32",
        "items": "float16",
    }


def test_behind_a_folded_sparse_lookup(rng):
    table = tf.Variable(rng.normal(size=(2000, 16)).astype("f"))
    model = trace(
        lambda ids: tf.nn.safe_embedding_lookup_sparse(table, tf.sparse.from_dense(ids)), IDS
    )
    assert len(convert(model, "default,cast_tables", tolerance=2e-3)) < 0.55 * 2000 * 16 * 4


def test_with_a_dynamic_batch():
    model = chain((4,), K.Embedding(1000, 16), dtype="int32")
    assert count_ops(convert(model, "cast_tables:dtype=int4", batch_size="dynamic", tolerance=0.1))[
        "FLOOR"
    ]


@pytest.mark.parametrize("dtype", ["float16", "int8", "int4"])
def test_the_largest_float_stays_finite(dtype, rng):
    table = rng.normal(size=(300, 16)).astype("f")
    table[177] = np.finfo("f").min
    model = trace(lambda ids: tf.gather(table, ids), tf.TensorSpec([1], tf.int32))
    content = convert(model, f"cast_tables:dtype={dtype}")
    row = lce_convert.Interpreter(content).predict(np.int32([177]))
    np.testing.assert_allclose(row, table[177:178], rtol=1e-3)


@pytest.mark.oldest
def test_a_gather_may_follow_a_float16_lookup(rng):
    table = rng.normal(size=(300, 16)).astype("f")
    spec = tf.TensorSpec([1, 5], tf.int32)
    model = trace(lambda ids: tf.gather(tf.gather(table, ids), [0, 2], axis=1), spec)
    assert len(convert(model, "cast_tables", tolerance=1e-3)) < 0.6 * table.nbytes


def test_a_table_keeps_its_type_in_the_report_after_calibration(rng):
    layers = K.Embedding(1000, 16, name="table"), K.Flatten(), K.Dense(64)
    ids = rng.integers(0, 1000, (8, 4), np.int32)
    passes = "cast_tables:dtype=int4,cluster,quantize"
    content = convert(chain((4,), *layers, dtype="int32"), passes, data=ids)
    assert {x.name: x.stored for x in lce_convert.inspect(content).layers}["table"] == "int4"
