"""Every private Keras API that we use, of tf-keras and of Keras 3."""

import contextlib
import importlib
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import tensorflow as tf


def major_version(model: Any) -> int | None:
    """The version of Keras that a model belongs to, if any, found without importing one."""
    for version, package in ((2, "tf_keras"), (3, "keras")):
        if package in sys.modules and isinstance(model, sys.modules[package].Model):
            return version
    return None


def all_layers(model: Any) -> list[Any]:
    """The model and every layer in it, at any depth."""
    return list(model._flatten_layers())


def input_structure(model: Any) -> Any:
    """The symbolic inputs, nested as the model takes them."""
    functional = getattr(model, "_functional", None) or model
    for name in ("_inputs_struct", "_nested_inputs"):
        if getattr(functional, name, None) is not None:
            return getattr(functional, name)
    return None


@contextlib.contextmanager
def computing_in_float32(model: Any) -> Iterator[None]:
    """A scope in which a model of mixed precision computes in float32."""
    # Its weights are in float32 already, so only the policies have to change.
    keras = sys.modules["tf_keras" if major_version(model) == 2 else "keras"]
    mixed = [x for x in all_layers(model) if x.dtype_policy.name.startswith("mixed_")]
    policies = [layer.dtype_policy for layer in mixed]

    def set_policy(layer: Any, policy: Any) -> None:
        if hasattr(layer, "_set_dtype_policy"):
            layer._set_dtype_policy(policy)
        else:
            layer.dtype_policy = policy

    try:
        for layer in mixed:
            set_policy(layer, keras.mixed_precision.Policy("float32"))
        yield
    finally:
        for layer, policy in zip(mixed, policies, strict=True):
            set_policy(layer, policy)


def unsafe_lambdas(keras: Any, allowed: bool) -> Any:
    """A scope in which Lambda layers may, or may not, load their bytecode."""
    return _module(keras, "saving.serialization_lib").SafeModeScope(not allowed)


def model_from_h5_config(keras: Any, config: dict[str, Any], custom_objects: dict[str, Any]) -> Any:
    legacy = "saving.legacy" if keras.__name__ == "tf_keras" else "legacy.saving"
    folder = f"{legacy}.saved_model" if keras.__name__ == "tf_keras" else legacy
    json_utils = _module(keras, f"{folder}.json_utils")

    def decode(item: Any) -> Any:  # tuples and shapes are saved as tagged dicts
        if isinstance(item, dict):
            return json_utils._decode_helper({key: decode(value) for key, value in item.items()})
        return [decode(value) for value in item] if isinstance(item, list) else item

    if keras.__name__ == "tf_keras":
        # Without this scope, a functional model passes its layers to the newer format's reader.
        scope = _module(keras, f"{legacy}.saved_model.utils").keras_option_scope
        with scope(save_traces=False, in_tf_saved_model_scope=True):
            return keras.layers.deserialize(decode(config), custom_objects, use_legacy_format=True)
    with _module(keras, f"{legacy}.saving_options").keras_option_scope(use_legacy_config=True):
        return _module(keras, f"{legacy}.saving_utils").model_from_config(
            decode(config), custom_objects
        )


def reading_with(keras: Any, read: Callable[[Any], Any], at_least: int) -> Any:
    """A scope in which `read` turns the large float32 datasets of a .keras file into arrays."""
    store = _module(keras, "saving.saving_lib").H5IOStore
    stock = getattr(store, "__getitem__", None)
    if stock is None:  # this Keras hands the datasets to its weights unread
        return contextlib.nullcontext()

    def get(self: Any, key: str) -> Any:
        dataset = self._h5_entry_group[key]
        is_large = dataset.dtype == "float32" and dataset.size >= at_least
        return read(dataset) if is_large else stock(self, key)

    return mock.patch.object(store, "__getitem__", get)


def cluster_wrappers() -> dict[str, Any]:
    """All of tfmot's clustering wrappers, of which its `cluster_scope` leaves some out."""
    module = importlib.import_module(
        "tensorflow_model_optimization.python.core.clustering.keras.cluster_wrapper"
    )
    return {name: item for name, item in vars(module).items() if name.startswith("ClusterWeights")}


def restore_sparsity_masks(model: Any) -> None:
    """Work out which weights tfmot held at zero. It does not save that, and draws them anew."""
    for layer in all_layers(model):
        for name in getattr(layer, "sparsity_masks", ()):
            lookup = layer.clustering_algorithms[name]
            latent = layer.original_clusterable_weights[name]
            trained = lookup.cluster_centroids
            count = trained.shape.num_elements()
            lookup.cluster_centroids = tf.reshape(tf.range(count, dtype=tf.float32), trained.shape)
            members = tf.cast(
                lookup.get_clustered_weight(layer.pulling_indices[name], 0 * latent), tf.int32
            )
            lookup.cluster_centroids = trained
            # The zero centroid drifts in training, but its weights get no gradient.
            smallest = tf.math.unsorted_segment_min(tf.abs(latent), members, count)
            layer.zero_idx[name] = tf.argmin(tf.reshape(smallest, trained.shape), axis=-1)
            is_kept = 1 - tf.one_hot(layer.zero_idx[name], trained.shape[-1])
            layer.sparsity_masks[name] = tf.gather(tf.reshape(is_kept, [-1]), members)


def _module(keras: Any, name: str) -> Any:
    return importlib.import_module(f"{keras.__name__}.src.{name}")
