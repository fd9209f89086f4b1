"""Train a binary network in PyTorch, and export it as the float .tflite that lce-convert takes.

pip install litert-torch scikit-learn
python examples/pytorch_digits.py FOLDER
lce-convert FOLDER/digits.tflite --data FOLDER/test.npz
"""

import sys
from pathlib import Path

import litert_torch
import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import Tensor, nn


def sign(x: Tensor) -> Tensor:
    """+1 from zero upwards. `torch.sign` gives 0 there, which takes a second bit to store."""
    soft = x.clamp(-1, 1)
    return soft + (torch.where(x >= 0, 1.0, -1.0) - soft).detach()


class BinaryConv(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.conv2d(sign(x), sign(self.weight), padding=self.padding)


class BinaryLinear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(sign(x), sign(self.weight))


def network() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 32, 3, padding=1), nn.BatchNorm2d(32)),
        *(BinaryConv(32, 64, 3, padding=1), nn.MaxPool2d(2), nn.BatchNorm2d(64)),
        *(BinaryConv(64, 128, 3), nn.BatchNorm2d(128), nn.Flatten()),
        *(BinaryLinear(512, 10), nn.BatchNorm1d(10)),
    )


def main(folder: Path) -> None:
    torch.manual_seed(0)
    digits = load_digits()
    images = (digits.images[:, None] / 8 - 1).astype(np.float32)
    parts = train_test_split(images, digits.target, test_size=0.3, random_state=0)
    x, x_test, y, y_test = map(torch.from_numpy, parts)
    model = network()
    optimizer = torch.optim.Adam(model.parameters(), 0.003)
    for _ in range(20):
        for batch in torch.randperm(len(x)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
            optimizer.step()

    folder.mkdir(parents=True, exist_ok=True)
    litert_torch.convert(model.eval(), (x_test[:1],)).export(str(folder / "digits.tflite"))
    np.savez(folder / "test.npz", x_test=x_test.numpy(), y_test=y_test.numpy())
    print(f"Accuracy in PyTorch: {(model(x_test).argmax(1) == y_test).float().mean():.1%}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
