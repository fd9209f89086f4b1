"""Train a 4-bit network with Brevitas, and export it as the ONNX file that lce-convert takes.

pip install torch brevitas onnx onnxoptimizer onnxscript scikit-learn
python examples/pytorch_digits.py FOLDER
lce-convert FOLDER/digits.onnx --target delegate --data FOLDER/test.npz --expect FOLDER/scores.npy
"""

import sys
from pathlib import Path

import numpy as np
import torch
from brevitas import nn as qnn
from brevitas.export import export_qonnx
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn


def block(layer: nn.Module, width: int) -> tuple[nn.Module, ...]:
    return layer, nn.BatchNorm2d(width), qnn.QuantReLU(bit_width=4)


def network() -> nn.Module:
    return nn.Sequential(
        qnn.QuantIdentity(bit_width=8),
        *block(qnn.QuantConv2d(1, 32, 3, padding=1, bias=False, weight_bit_width=4), 32),
        *block(qnn.QuantConv2d(32, 64, 3, padding=1, bias=False, weight_bit_width=4), 64),
        nn.MaxPool2d(2),
        nn.Flatten(),
        qnn.QuantLinear(1024, 10, weight_bit_width=4),
    )


def main(folder: Path) -> None:
    torch.manual_seed(0)
    digits = load_digits()
    images = (digits.images[:, None] / 8 - 1).astype(np.float32)
    parts = train_test_split(images, digits.target, test_size=0.3, random_state=0)
    x, x_test, y, y_test = map(torch.from_numpy, parts)
    model = network()
    optimizer = torch.optim.Adam(model.parameters(), 0.003)
    for _ in range(10):
        for batch in torch.randperm(len(x)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
            optimizer.step()

    folder.mkdir(parents=True, exist_ok=True)
    scores = model.eval()(x_test).detach()
    export_qonnx(model, x_test[:1], str(folder / "digits.onnx"), dynamo=False)
    np.savez(folder / "test.npz", x_test=x_test.numpy(), y_test=y_test.numpy())
    np.save(folder / "scores.npy", scores.numpy())
    print(f"Accuracy in PyTorch: {(scores.argmax(1) == y_test).float().mean():.1%}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
