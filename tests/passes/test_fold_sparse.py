import numpy as np
import pytest
import tensorflow as tf

import lce_convert
from lce_convert.testing import check_pass, count_ops, rewrite, trace

SPARSE_OPS = {"WHERE", "GATHER_ND", "SPARSE_TO_DENSE", "UNIQUE", "SEGMENT_SUM"}
sparse = tf.sparse.from_dense
IDS = tf.TensorSpec((200, 6), tf.int32)
TABLE = np.random.default_rng(0).normal(size=(20, 8)).astype("f")


def entries(rng, shape=(200, 6), low=1):
    used = rng.random(shape) < 0.5
    used[[0, 7]], used[-1] = False, True
    ids = rng.integers(low, 20, shape, np.int32)
    return np.where(ids == 0, 1, ids) * used, ((rng.random(shape) + 0.1) * used).astype("f")


def folds(model, *inputs, limit=4096, **options):
    """Against TensorFlow itself, with empty rows, in builtin ops and without a large constant."""
    content = lce_convert.convert(model, verify=True, **options)
    assert not count_ops(content).keys() & SPARSE_OPS
    assert len(content) < limit
    (got,) = lce_convert.Interpreter(content).run(list(inputs)).values()
    np.testing.assert_allclose(got, model(*map(tf.constant, inputs)), atol=2e-5)


def test_a_round_trip_is_the_identity():
    model = trace(lambda x: tf.sparse.to_dense(sparse(x)) * 2, (512, 30))
    assert check_pass(model, "fold_sparse").after == "%0 = Mul(x, 2)\nreturn %0"


def test_a_round_trip_with_a_default_and_mapped_values(rng):
    model = trace(
        lambda x: tf.sparse.to_dense(tf.sparse.map_values(tf.exp, sparse(x)), -1), (200, 6)
    )
    folds(model, entries(rng)[1])


@pytest.mark.oldest
@pytest.mark.parametrize("combiner", ["sum", "mean", "sqrtn"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("lookup", "options"),
    [
        (tf.nn.embedding_lookup_sparse, {}),
        (tf.nn.embedding_lookup_sparse, {"max_norm": 2.0}),
        (tf.nn.safe_embedding_lookup_sparse, {}),
        (tf.nn.safe_embedding_lookup_sparse, {"default_id": 3, "max_norm": 2.0}),
    ],
)
def test_lookups(rng, lookup, options, weighted, combiner):
    table = tf.Variable(TABLE)
    is_safe = lookup is tf.nn.safe_embedding_lookup_sparse

    def model(ids, weights):
        return lookup(
            table, sparse(ids), sparse(weights) if weighted else None, combiner=combiner, **options
        )

    ids, weights = entries(rng, low=-3 if is_safe else 1)
    weights[::5] *= -1 if is_safe else 1  # which the safe lookup drops
    folds(trace(model, IDS, IDS.shape), ids, weights, limit=7000)


def test_a_table_that_is_an_input(rng):
    model = trace(lambda t, i: tf.nn.embedding_lookup_sparse(t, sparse(i), None), TABLE.shape, IDS)
    folds(model, TABLE, entries(rng)[0])
    check_pass(model, "fold_sparse")


def test_a_safe_lookup_of_rank_three(rng):
    model = trace(
        lambda i: tf.nn.safe_embedding_lookup_sparse(TABLE, sparse(i)),
        tf.TensorSpec((20, 10, 6), tf.int32),
    )
    folds(model, entries(rng)[0].reshape(20, 10, 6), limit=6000)


@pytest.mark.parametrize(
    "lookup", [tf.nn.embedding_lookup_sparse, tf.nn.safe_embedding_lookup_sparse]
)
def test_a_dynamic_batch(rng, lookup):
    model = trace(
        lambda i, w: lookup(TABLE, sparse(i), sparse(w)),
        tf.TensorSpec((None, 6), tf.int32),
        (None, 6),
    )
    folds(model, *entries(rng), limit=8000, batch_size="dynamic")


def test_a_nan_in_an_unused_row_does_not_leak(rng):
    table = TABLE.copy()
    table[0] = np.nan
    model = trace(lambda t, i: tf.nn.embedding_lookup_sparse(t, sparse(i), None), table.shape, IDS)
    folds(model, table, entries(rng)[0])


@pytest.mark.parametrize("adjoint_a", [False, True])
@pytest.mark.parametrize("adjoint_b", [False, True])
def test_products(rng, adjoint_a, adjoint_b):
    a, b = entries(rng)[1], rng.normal(size=(6, 4)).astype("f")
    a, b = a.T if adjoint_a else a, b.T if adjoint_b else b
    folds(
        trace(
            lambda a, b: tf.sparse.sparse_dense_matmul(sparse(a), b, adjoint_a, adjoint_b),
            a.shape,
            b.shape,
        ),
        a,
        b,
    )


@pytest.mark.parametrize(("axis", "keepdims"), [(None, False), (0, False), (-1, True)])
def test_sums(rng, axis, keepdims):
    model = trace(lambda x: tf.sparse.reduce_sum(sparse(x), axis, keepdims) / 100, (200, 6))
    folds(model, entries(rng)[1])


@pytest.mark.parametrize(
    "product",
    [
        lambda a, x: tf.sparse.sparse_dense_matmul(sparse(a), x),
        lambda a, x: tf.sparse.sparse_dense_matmul(sparse(a), x, adjoint_a=True),
        lambda a, x: tf.sparse.to_dense(sparse(a)) @ x,
    ],
)
@pytest.mark.parametrize("density", [0.002, 0.02, 0.9])
def test_a_constant_matrix_costs_what_its_entries_do(rng, product, density):
    matrix = (rng.normal(size=(300, 300)) * (rng.random((300, 300)) < density) / 10).astype("f")
    matrix[-5:] = 0
    limit = min(12 * np.count_nonzero(matrix), matrix.nbytes) + 2500
    folds(
        trace(lambda x: product(matrix, x), (300, 4)),
        rng.normal(size=(300, 4)).astype("f"),
        limit=limit,
    )


@pytest.mark.parametrize(
    "lookup", [tf.nn.embedding_lookup_sparse, tf.nn.safe_embedding_lookup_sparse]
)
def test_constant_ids(rng, lookup):
    ids = entries(rng)[0]
    folds(trace(lambda t: lookup(t, sparse(ids), None), TABLE.shape), TABLE, limit=10_000)


def test_verification_allows_for_the_documented_differences(rng):
    model = trace(
        lambda i, w: tf.nn.embedding_lookup_sparse(TABLE, sparse(i), sparse(w)), IDS, IDS.shape
    )
    ids, weights = entries(rng)
    ids[-3:], weights[-3:], weights[1], ids[2] = 0, 0, 0, 0
    content = lce_convert.convert(model, verify=True, data=[ids, weights])
    y = lce_convert.Interpreter(content).predict([ids, weights])
    assert y.shape == (200, 8)
    assert not y[[1, 2, -1]].any()


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (
            lambda x: tf.sparse.to_dense(tf.sparse.slice(sparse(x), [1, 1], [2, 2])),
            "not from tf.sparse.from_dense",
        ),
        (lambda x: tf.sparse.to_dense(tf.sparse.reset_shape(sparse(x), [9, 9])), "shape"),
        (
            lambda x: tf.sparse.to_dense(tf.sparse.map_values(tf.cumsum, sparse(x))),
            "no dense form for its Cumsum",
        ),
        (
            lambda x: tf.sparse.to_dense(tf.sparse.map_values(lambda v: v * [1, 2, 3], sparse(x))),
            "pairs a sparse list",
        ),
        (
            lambda x: tf.raw_ops.SparseSegmentSum(
                data=x, indices=[0, 1], segment_ids=tf.cast(x[0, :2], tf.int32)
            ),
            "not a|no dense form",
        ),
    ],
)
def test_declines_say_why(function, reason):
    result = rewrite(trace(function, (4, 3)), "fold_sparse")
    assert any(part in result.reasons[0] for part in reason.split("|"))


product, lookup = tf.sparse.sparse_dense_matmul, tf.nn.embedding_lookup_sparse


def masked(x):
    return tf.SparseTensor(tf.where(x > 0.5), tf.boolean_mask(x, x > 0.5), x.shape)


def ids_of(x):
    return tf.cast(sparse(tf.minimum(tf.math.ceil(tf.abs(x) * 15), 19)), tf.int32)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: product(sparse(x) * 2.0, TABLE[:6]),
        lambda x: product(sparse(x) / tf.reduce_sum(x, 1, keepdims=True), TABLE[:6]),
        lambda x: product(tf.sparse.reshape(sparse(x), [-1, 12]), TABLE[:12]),
        lambda x: product(tf.sparse.transpose(sparse(x)), x),
        lambda x: product(masked(x), TABLE[:6]),
        lambda x: lookup(TABLE, tf.sparse.map_values(lambda v: v % 7, ids_of(x)), None, "sum"),
        lambda x: lookup(TABLE, (s := sparse(x)).with_values(s.indices[:, 1]), s, "sum"),
        lambda x: lookup(TABLE, s := ids_of(x), s.with_values(tf.ones_like(s.values, tf.float32))),
    ],
)
def test_other_ways_to_make_and_edit_a_sparse_tensor(function, rng):
    folds(trace(function, (200, 6)), entries(rng)[1], limit=5000)


def test_a_dynamic_batch_that_is_merged_with_another_axis(rng):
    spec = tf.TensorSpec((None, 4, 6), tf.int32)
    model = trace(lambda x: tf.nn.safe_embedding_lookup_sparse(TABLE, sparse(x)), spec)
    folds(model, entries(rng)[0].reshape(50, 4, 6), limit=8000, batch_size="dynamic")


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("flips", [(False, False), (False, True), (True, False), (True, True)])
@pytest.mark.parametrize("side", [0, 1])
def test_a_constant_matrix_that_was_made_dense_stays_sparse(side, flips, rank, rng):
    shapes = [(70, 90), (90, 80)]
    shapes = [shape[::-1] if flip else shape for shape, flip in zip(shapes, flips, strict=True)]
    matrix = sparse(np.float32(rng.normal(size=shapes[side]) * (rng.random(shapes[side]) < 0.02)))
    x = rng.normal(size=(3,) * (rank - 2) + shapes[1 - side]).astype("f")

    def function(x):
        return tf.matmul(*(tf.sparse.to_dense(matrix), x)[:: -1 if side else 1], *flips)

    folds(trace(function, x.shape), x, limit=5000)


def test_a_lookup_that_is_not_folded_warns_of_empty_rows():
    def function(x):
        weights = sparse(x)
        ids = weights.with_values(tf.argsort(weights.values) % 20)
        return lookup(TABLE, ids, weights, "sum")

    with pytest.warns(lce_convert.ConversionWarning, match="fails on an empty row"):
        lce_convert.convert(trace(function, (4, 6)), select_tf_ops=True, verify=False)


@pytest.mark.parametrize("strategy", ["mod", "div"])
def test_a_table_in_shards(rng, strategy):
    shards = [tf.constant(part) for part in np.array_split(TABLE, 3)]
    lookup = tf.compat.v1.nn.embedding_lookup_sparse
    model = trace(lambda ids: lookup(shards, sparse(ids), None, strategy, combiner="mean"), IDS)
    folds(model, entries(rng)[0])
