"""Exports made by real TFRA, and a way to serve them with it. Runs on TensorFlow 2.16.

python tfra_exports.py make FOLDER
python tfra_exports.py serve SAVED_MODEL...    writes SAVED_MODEL.npy
"""

import os
import sys
from pathlib import Path

os.environ["TF_USE_LEGACY_KERAS"] = "1"

import numpy as np
import tensorflow as tf
from tensorflow_recommenders_addons import dynamic_embedding as de

DIM = 16
KEYS = np.random.default_rng(0).choice(2**40, 300, replace=False) - 2**39
QUERY = np.concatenate([KEYS[:10], [5, 2**62]]).reshape(4, 3)  # the last two are unknown
ZEROS = tf.keras.initializers.Zeros()


def rows(count=None):
    return np.random.default_rng(1).normal(size=(count or len(KEYS), DIM)).astype(np.float32)


def keras_model(path, *, inference=False, key_dtype=tf.int64, initializer=ZEROS, **options):
    ids = tf.keras.Input((3,), dtype=key_dtype, name="ids")
    layer = de.keras.layers.Embedding(
        DIM, key_dtype=key_dtype, initializer=initializer, name=path.name, **options
    )
    model = tf.keras.Model(ids, tf.keras.layers.Dense(2)(tf.keras.layers.Flatten()(layer(ids))))
    keys = KEYS.astype(key_dtype.as_numpy_dtype)
    layer.params.upsert(keys, rows())
    model.compile(de.DynamicEmbeddingOptimizer(tf.keras.optimizers.legacy.Adam()), "mse")
    model.fit(keys.reshape(-1, 3), np.zeros((100, 2)), verbose=0)
    if inference:
        de.enable_inference_mode()
    model.save(path, options=tf.saved_model.SaveOptions(namespace_whitelist=["TFRA"]))
    de.enable_train_mode()


def field_wise(path, combiner="sum"):
    ids = tf.keras.Input((3,), dtype=tf.int64, name="ids")
    layer = de.keras.layers.FieldWiseEmbedding(
        DIM, 4, lambda keys: keys % 4, combiner=combiner, initializer=ZEROS, name=path.name
    )
    model = tf.keras.Model(ids, layer(ids))
    layer.params.upsert(KEYS, rows())
    model.save(path, options=tf.saved_model.SaveOptions(namespace_whitelist=["TFRA"]))


def module(path, key_dtype=tf.int64, initializer=0.25, scale=1, **options):
    root = tf.Module()
    root.table = de.get_variable(path.name, key_dtype, dim=DIM, initializer=initializer, **options)
    keys = tf.as_string(KEYS) if key_dtype == tf.string else KEYS
    root.table.upsert(keys, scale * rows())

    @tf.function(input_signature=[tf.TensorSpec((None, 3), key_dtype, "ids")])
    def serve(ids):
        if path.name == "exists":
            found, exists = root.table.lookup(ids, return_exists=True)
            return found + tf.cast(tf.reshape(exists, (-1, 3, 1)), tf.float32)
        return tf.reshape(root.table.lookup(tf.reshape(ids, [-1])), (-1, 3, DIM))

    options = tf.saved_model.SaveOptions(namespace_whitelist=["TFRA"])
    tf.saved_model.save(root, path, serve, options)


def tf1(path):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        ids = tf.compat.v1.placeholder(tf.int64, (None, 3))
        table = de.get_variable("tf1", dim=DIM, initializer=0.0)
        out = tf.reduce_sum(de.embedding_lookup(table, ids, name="lookup"), axis=1)
        session.run(tf.compat.v1.global_variables_initializer())
        session.run(table.upsert(KEYS, rows()))
        tf.compat.v1.saved_model.simple_save(session, str(path), {"ids": ids}, {"out": out})


def to_files():
    return de.CuckooHashTableCreator(saver=de.FileSystemSaver())


SHARDS = ["/CPU:0"] * 3
EXPORTS = {
    "training": keras_model,
    "inference": lambda path: keras_model(path, inference=True),
    "random_default": lambda path: keras_model(path, initializer=None),
    "keras_shards": lambda path: keras_model(path, devices=SHARDS),
    "bp_v2": lambda path: keras_model(path, bp_v2=True),
    "files": lambda path: keras_model(path, kv_creator=to_files()),
    "file_shards": lambda path: keras_model(path, kv_creator=to_files(), devices=SHARDS),
    "not_unique": lambda path: keras_model(path, with_unique=False),
    "huge_default": lambda path: module(path, initializer=-1e9),
    "tiny_rows": lambda path: module(path, scale=1e-8),
    "int32_keys": lambda path: keras_model(path, key_dtype=tf.int32),
    "variable": module,
    "shards": lambda path: module(path, devices=SHARDS),
    "exists": module,
    "string_keys": lambda path: module(path, tf.string),
    "tf1": tf1,
    "field_wise": field_wise,
    "field_wise_mean": lambda path: field_wise(path, "mean"),
}


def serve(path):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        loaded = tf.compat.v1.saved_model.load(session, ["serve"], str(path))
        signature = loaded.signature_def["serving_default"]
        (ids,), (out,) = signature.inputs.values(), signature.outputs.values()
        query = QUERY.astype(bytes if ids.dtype == tf.string else tf.as_dtype(ids.dtype).name)
        np.savez(f"{path}.npz", ids=query, out=session.run(out.name, {ids.name: query}))
    if path.name.startswith("tf1"):
        return
    loaded = tf.saved_model.load(str(path))  # which restores through the object graph instead
    (out,) = loaded.signatures["serving_default"](ids=tf.constant(query)).values()
    np.save(f"{path}.npy", out)


if __name__ == "__main__":
    de.get_variable("registers_the_ops").size()
    if sys.argv[1] == "make":
        for name, make in EXPORTS.items():
            tf.keras.utils.set_random_seed(0)
            make(Path(sys.argv[2], name))
            serve(Path(sys.argv[2], name))
    else:
        for folder in sys.argv[2:]:
            serve(Path(folder))
