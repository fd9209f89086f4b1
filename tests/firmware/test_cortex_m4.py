"""Generated C on an emulated Cortex-M4. An instruction count there does not depend on the host."""

import runpy

from networks import BINARY, WEIGHTS, K, Q, chain, error, noise, trained
from tools import ROOT, need

BOARD = runpy.run_path(ROOT / "examples/firmware/emulate.py")


def mnist():
    def normed(*layers):
        return *layers, K.BatchNormalization(scale=False)

    return chain(
        (28, 28, 1),
        *normed(Q.QuantConv2D(32, 3, **WEIGHTS), K.MaxPool2D()),
        *normed(Q.QuantConv2D(64, 3, **BINARY), K.MaxPool2D()),
        *normed(Q.QuantConv2D(64, 3, **BINARY)),
        K.Flatten(),
        *normed(Q.QuantDense(64, **BINARY)),
        *normed(Q.QuantDense(10, **BINARY)),
        K.Softmax(),
    )


def test_larqs_first_tutorial_fits_a_small_microcontroller(cli, rng, tmp_path):
    need("arm-none-eabi-gcc"), need("qemu-system-arm")
    (model := trained(mnist())).save(tmp_path / "m.h5")
    (x,), counts = noise(model, rng, 4), {}
    for target in ("builtin", "delegate"):
        flags = "--format", "c", "--target", target, "--no-verify", "-o", tmp_path / "network"
        assert cli(tmp_path / "m.h5", *flags)[0] == 0
        scores, counts[target] = BOARD["emulate"](tmp_path / "network", x)
        assert sorted(map(error, scores, model(x).numpy()))[-2] < 1e-4
    flash, ram = BOARD["footprint"](tmp_path / "network")
    assert flash <= 24_000
    assert ram <= 8_000
    assert 0 < counts["delegate"] <= 0.25 * counts["builtin"]
