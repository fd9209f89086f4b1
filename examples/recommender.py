"""A small recommender's size and test loss, before and after `cast_tables`.

The ratings are synthetic. The tables are TFRA's dynamic embeddings if that is installed.
"""

import importlib.util
import os
import tempfile

os.environ["TF_USE_LEGACY_KERAS"] = "1"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import tensorflow as tf

import lce_convert

USERS, ITEMS, WIDTH, RATINGS, HELD_OUT = 1000, 500, 32, 100_000, 2000
HAS_TFRA = importlib.util.find_spec("tensorflow_recommenders_addons") is not None
if HAS_TFRA:
    from tensorflow_recommenders_addons import dynamic_embedding


def table(rows: int, name: str) -> tf.keras.layers.Layer:
    start = tf.keras.initializers.RandomNormal(stddev=0.05, seed=rows)
    if HAS_TFRA:
        return dynamic_embedding.keras.layers.Embedding(WIDTH, initializer=start, name=name)
    return tf.keras.layers.Embedding(rows, WIDTH, embeddings_initializer=start, name=name)


def recommender() -> tf.keras.Model:
    user, item = (tf.keras.Input((1,), dtype="int64", name=name) for name in ("user", "item"))
    match = table(USERS, "users")(user) * table(ITEMS, "items")(item)
    model = tf.keras.Model({"user": user, "item": item}, tf.reduce_sum(match, axis=2))
    adam = tf.keras.optimizers.legacy.Adam(0.01)
    model.compile(dynamic_embedding.DynamicEmbeddingOptimizer(adam) if HAS_TFRA else adam, "mse")
    return model


def main() -> None:
    tf.keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    users, items = (rng.integers(count, size=(RATINGS, 1)) for count in (USERS, ITEMS))
    tastes, traits = (rng.normal(0, 0.7, (count, 4)) for count in (USERS, ITEMS))
    ratings = (tastes[users] * traits[items]).sum(axis=2) + rng.normal(0, 0.1, users.shape)
    train, test = slice(HELD_OUT, None), slice(HELD_OUT)
    model = recommender()
    seen = {"user": users[train], "item": items[train]}
    model.fit(seen, ratings[train], batch_size=1000, epochs=5, verbose=0)

    unseen = {"user": users[test], "item": items[test]}
    print(f"{'TFRA' if HAS_TFRA else 'Keras'} tables{'bytes':>30}   test loss")
    print(f"{'source':<42}   {np.mean((model(unseen) - ratings[test]) ** 2):.5f}")
    with tempfile.TemporaryDirectory() as folder:
        model.save(folder, options=tf.saved_model.SaveOptions(namespace_whitelist=["TFRA"]))
        for passes in ("default", *(f"cast_tables:dtype={t}" for t in ("float16", "int8", "int4"))):
            content = lce_convert.convert(folder, passes, batch_size=100)
            predicted = np.asarray(lce_convert.Interpreter(content).predict(unseen))
            loss = np.mean((predicted - ratings[test]) ** 2)
            print(f"{passes:<30} {len(content):>11,}   {loss:.5f}")


if __name__ == "__main__":
    main()
