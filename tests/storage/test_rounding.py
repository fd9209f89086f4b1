"""Rounding by the samples, every width, and the choice of each layer's arithmetic."""

import numpy as np
import pytest
from networks import K, chain, convert

import lce_convert
from lce_convert import Interpreter, flatbuffer
from lce_convert.flatbuffer import rounding
from lce_convert.flatbuffer.integers import is_hybrid
from lce_convert.flatbuffer.statistics import InputStatistics
from lce_convert.int8.spread import Spread


def correlated(rng, count, width=128):
    """Vectors with a mean, which vary mostly in a few directions, as real activations do."""
    mixing = np.random.default_rng(1).normal(size=(12, width))
    return np.float32(
        1 + rng.normal(size=(count, 12)) @ mixing + rng.normal(size=(count, width)) / 4
    )


def relative_error(model, content, x):
    want = model(x).numpy()
    return np.sqrt(np.mean(np.square(Interpreter(content).predict(x) - want))) / want.std()


@pytest.mark.parametrize("passes", ["quantize:bits=3:weights_only", "cluster:clusters=8"])
def test_samples_halve_the_error_on_other_samples(rng, passes):
    model = chain((128,), K.Dense(128))
    plain, guided = (convert(model, passes, data=x) for x in (None, correlated(rng, 256)))
    unseen = correlated(rng, 64)
    assert relative_error(model, guided, unseen) < relative_error(model, plain, unseen) / 2


def test_plain_rounding_stays_where_it_is_better(rng):
    inputs, rows = InputStatistics(128), rng.standard_normal((32, 128), "f")
    inputs.add(correlated(rng, 512))
    inputs.held_out.add(rng.standard_normal((256, 128), "f"))
    nearest = rounding.to_levels(rows, 3)
    assert np.array_equal(rounding.by_the_samples(nearest, rows, inputs).real(), nearest.real())


def test_statistics_take_no_more_memory_for_more_samples(rng):
    inputs = InputStatistics(128)
    for _ in range(200):
        inputs.held_out.add(correlated(rng, 100))
    assert 128 <= len(inputs.held_out.vectors) <= 512


@pytest.mark.parametrize(("bits", "block"), [(2, 0), (3, 32), (4, 32), (5, 0), (6, 64), (7, 0)])
def test_each_width_takes_its_bits_and_is_right_on_litert_alone(rng, bits, block):
    model = chain((512,), K.Dense(256))
    content = lce_convert.convert(model, f"quantize:bits={bits}:block={block}")
    assert len(content) < 512 * 256 * (bits + (32 / block if block else 0)) / 8 + 16_000
    x = rng.standard_normal((8, 512), "f")
    assert relative_error(model, content, x) < 1.3 / 2**bits + 0.01


def test_a_range_clips_only_rare_outliers(rng):
    spread = Spread()
    spread.add(np.append(rng.standard_normal(1 << 24, "f"), np.float32(60)), ())
    assert 4 < spread.clipped[1] < 60
    even = Spread()
    even.add(rng.uniform(-1, 1, 1 << 18).astype("f"), ())
    assert even.clipped == (even.low, even.high)


@pytest.mark.parametrize(
    ("target", "count"), [(None, 2), ("litert", 2), ("lce", 0), ("builtin", 0)]
)
def test_without_samples_layers_find_their_ranges_in_each_call(target, count):
    model = chain((16, 128), K.LayerNormalization(), K.Dense(256, "gelu"), K.Dense(128))
    file = flatbuffer.read(convert(model, "quantize", target=target))
    assert sum(map(is_hybrid, file.operators())) == count


def test_auto_gives_a_smaller_file_for_a_larger_loss(rng):
    model, x = chain((128,), K.Dense(128, "relu"), K.Dense(10)), correlated(rng, 256)
    strict, loose = (
        lce_convert.convert(model, data=x, max_size="auto", max_loss=n) for n in (1, 30)
    )
    assert len(loose) < len(strict) < len(convert(model)) / 2
    unseen = correlated(rng, 256)
    answers = Interpreter(strict).predict(unseen).argmax(1)
    assert np.mean(answers != model(unseen).numpy().argmax(1)) < 0.05
    with pytest.raises(lce_convert.UsageError, match="Give --data with at least 32"):
        lce_convert.convert(model, data=x[:8], max_size="auto")
