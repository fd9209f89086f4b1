"""Make the files of this folder: small binary networks, as litert-torch 0.10 exports them.

PyTorch takes gigabytes, so the tests do not run this. Each .npz holds PyTorch's own outputs.
"""

from pathlib import Path

import litert_torch
import numpy as np
import torch
from torch import nn
from torch.nn import functional


def by_select(x):
    return torch.where(x >= 0, 1.0, -1.0)


def by_difference(x):
    soft = functional.hardtanh(x)
    return soft + (by_select(x) - soft).detach()


class Binary(nn.Module):
    def __init__(self, sign, shape, **window):
        super().__init__()
        self.sign, self.window, self.weight = sign, window, nn.Parameter(torch.randn(shape) / 2)

    def forward(self, x):
        signs, kernel = self.sign(x), self.sign(self.weight) * self.weight.abs().mean()
        if kernel.ndim == 2:
            return functional.linear(signs, kernel)
        return functional.conv2d(signs, kernel, **self.window)


class Network(nn.Module):
    def __init__(self, sign):
        super().__init__()
        self.sign, self.stem, self.slope = sign, nn.Conv2d(3, 16, 3), nn.PReLU(16)
        self.block = Binary(sign, (16, 16, 3, 3), padding=1)
        self.down = Binary(sign, (16, 32, 3, 3), stride=2, padding=1)
        self.norms = nn.ModuleList([nn.BatchNorm2d(16), nn.BatchNorm2d(16)])
        self.head = Binary(sign, (10, 64))

    def forward(self, x):
        x = self.stem(x)
        x = torch.cat([x, self.slope(x + self.norms[0](self.block(x)))], dim=1)
        x = self.norms[1](functional.max_pool2d(self.down(x), 2))
        return self.head(x.flatten(1))


for name, sign in {"select": by_select, "difference": by_difference, "sign": torch.sign}.items():
    torch.manual_seed(0)
    model, x, path = Network(sign), torch.randn(8, 3, 10, 10), Path(__file__).with_name(name)
    with torch.no_grad():
        for norm in model.norms:
            norm.momentum = 1.0
            norm.weight.normal_(0.5, 1)
        model(x)
        np.savez(path.with_suffix(".npz"), x=x.numpy(), y=model.eval()(x).numpy())
    litert_torch.convert(model, (x[:1],)).export(str(path.with_suffix(".tflite")))
