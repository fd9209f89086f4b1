"""The stand-ins for Larq's classes, against the real ones."""

import larq as lq
import numpy as np
import pytest
import tensorflow as tf
from networks import BINARY, K, Q, chain, error, python, small_cnn

from lce_convert.loading import larq_stand_ins
from lce_convert.runtime import on_lce

pytestmark = pytest.mark.newest

z = lq.quantizers
PADDED = {"padding": "same", "pad_values": 1.0}
BOTH = {"depthwise_quantizer": "ste_sign", "pointwise_quantizer": "ste_tern"}
WITHOUT_LARQ = """
import sys
sys.modules["larq"] = sys.modules["larq_compute_engine"] = None
import numpy as np, lce_convert
for path in sys.argv[1:]:
    content = lce_convert.convert(path, verify=True)
    np.save(path + ".y.npy", lce_convert.Interpreter(content).predict(np.load(path + ".x.npy")))
"""


def every_quantizer():
    quantizers = [
        *("ste_sign", z.ste_sign, "approx_sign", z.SwishSign(3.0), "ste_heaviside", z.NoOp(1)),
        *("magnitude_aware_sign", z.SteTern(0.1), z.SteTern(ternary_weight_networks=True)),
        *(z.DoReFa(2), z.DoReFa(3, "weights"), z.SteSign(metrics=["flip_ratio"])),
    ]
    x = K.Input((16,))
    layers = [Q.QuantDense(4, kernel_quantizer=each) for each in quantizers]
    layers += [Q.QuantDense(4, input_quantizer=each) for each in quantizers[:-1]]
    layers += [K.Activation(a) for a in ("hard_tanh", "leaky_tanh")] + [z.SteSign(), z.DoReFa()]
    return tf.keras.Model(x, K.Concatenate()([layer(x) for layer in layers]))


def every_layer():
    x = K.Input((6, 7, 4))
    line, volume = K.Reshape((42, 4))(x), K.Reshape((2, 3, 7, 4))(x)
    results = [
        Q.QuantConv2D(4, 3, strides=2, **PADDED, **BINARY)(x),
        Q.QuantConv2D(4, 2, dilation_rate=2, padding="same", pad_values=-1.0, **BINARY)(x),
        Q.QuantConv1D(4, 4, **PADDED, **BINARY)(line),
        Q.QuantConv1D(4, 3, padding="causal", **BINARY)(line),
        Q.QuantConv3D(2, 2, **PADDED, **BINARY)(volume),
        Q.QuantDepthwiseConv2D(3, depthwise_quantizer="ste_sign", **PADDED)(x),
        Q.QuantSeparableConv1D(4, 3, **BOTH, **PADDED)(line),
        Q.QuantSeparableConv2D(4, 3, **BOTH, **PADDED)(x),
        Q.QuantConv2DTranspose(4, 3, strides=2, **BINARY)(x),
        Q.QuantConv3DTranspose(2, 2, **BINARY)(volume),
        Q.QuantLocallyConnected1D(2, 21, strides=21, **BINARY)(line),
        Q.QuantLocallyConnected2D(2, 6, **BINARY)(x),
    ]
    return tf.keras.Model(x, K.Concatenate()([K.Flatten()(y) for y in results]))


def nested():
    return chain((3, 12, 12, 3), K.TimeDistributed(small_cnn()))


def test_saved_models_convert_as_larq_computes_them(tmp_path, rng):
    wanted = {}
    for build in (every_quantizer, every_layer, small_cnn, nested):
        model = build()
        x = rng.normal(size=(3, *model.input_shape[1:])).astype("f")
        y = np.concatenate([model(sample[None]) for sample in x])
        for suffix in (".h5", ".keras"):
            model.save(path := tmp_path / (build.__name__ + suffix))
            np.save(f"{path}.x.npy", x)
            wanted[path] = y
    python(WITHOUT_LARQ, *wanted)
    for path, y in wanted.items():
        assert error(np.load(f"{path}.y.npy"), y) < 1e-4, path.name


def test_each_of_larqs_classes_has_a_stand_in():
    layers = [name for name in vars(Q) if name.startswith("Quant") and "Quantizer" not in name]
    assert {*layers, *z.__all__} - {"Quantizer"} <= larq_stand_ins.OBJECTS.keys()


@pytest.mark.parametrize("version", ["2.0.0", "2.5.1"])
def test_lce_is_never_chosen_under_numpy_2(monkeypatch, version):
    monkeypatch.setattr(np, "__version__", version)
    assert on_lce.lce_extension.__wrapped__() is None
