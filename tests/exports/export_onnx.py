"""Make the ONNX files of this folder, with PyTorch 2.13's two exporters and with Brevitas.

PyTorch takes gigabytes, so the tests do not run this. Each .npz holds PyTorch's own outputs.
"""

from pathlib import Path

import numpy as np
import torch
from brevitas import nn as qnn
from brevitas.export import export_onnx_qcdq, export_qonnx
from torch import nn
from torch.nn import functional


def by_difference(x):
    soft = functional.hardtanh(x)
    return soft + (torch.where(x >= 0, 1.0, -1.0) - soft).detach()


class Binary(nn.Conv2d):
    def forward(self, x):
        kernel = by_difference(self.weight) * self.weight.abs().mean((1, 2, 3), keepdim=True)
        return functional.conv2d(self.sign(x), kernel, None, self.stride, self.padding)


class Block(nn.Module):
    def __init__(self, sign):
        super().__init__()
        self.conv, self.norm, self.slope = (
            Binary(16, 16, 3, padding=1),
            nn.BatchNorm2d(16),
            nn.PReLU(16),
        )
        self.conv.sign, self.gate = sign, nn.Conv2d(16, 16, 1)

    def forward(self, x):
        gate = torch.sigmoid(self.gate(x.mean((2, 3), keepdim=True)))
        return self.slope(x + self.norm(self.conv(x)) * gate)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.blocks = (
            nn.Conv2d(3, 16, 3),
            nn.Sequential(Block(by_difference), Block(torch.sign)),
        )
        self.norm, self.head = nn.LayerNorm(16), nn.Linear(16, 10)

    def forward(self, x):
        x = functional.max_pool2d(self.blocks(self.stem(x)), 3, 2, 1)
        tokens = x.reshape(x.shape[0], 16, -1).transpose(1, 2)
        tokens = functional.scaled_dot_product_attention(*[tokens[:, None]] * 3)[:, 0]
        return self.head(functional.gelu(self.norm(tokens))[:, 0])


def quantized():
    def relu():
        return qnn.QuantReLU(bit_width=4)

    return nn.Sequential(
        qnn.QuantIdentity(bit_width=8),
        *(qnn.QuantConv2d(3, 16, 3, padding=1, weight_bit_width=4), nn.BatchNorm2d(16), relu()),
        nn.MaxPool2d(2),
        qnn.QuantConv2d(
            16, 24, 3, 2, 1, weight_bit_width=3, weight_scaling_per_output_channel=True
        ),
        *(nn.BatchNorm2d(24), relu(), nn.Flatten()),
        qnn.QuantLinear(216, 10, weight_bit_width=2),
    )


def settled(model, name):
    x = torch.randn(8, 3, 10, 10)
    with torch.no_grad():
        for norm in (each for each in model.modules() if isinstance(each, nn.BatchNorm2d)):
            norm.momentum = 1.0
            norm.weight.normal_(0.5, 1)
        model(x)
        np.savez(Path(__file__).with_name(f"{name}.npz"), x=x.numpy(), y=model.eval()(x).numpy())
    return model, x


def path(name):
    return str(Path(__file__).with_name(f"{name}.onnx"))


torch.manual_seed(0)
model, x = settled(Network(), "torch")
names = {"input_names": ["image"], "output_names": ["scores"]}
torch.onnx.export(
    model, (x,), path("torch.old"), dynamo=False, dynamic_axes={"image": {0: "n"}}, **names
)
exported = torch.onnx.export(model, (x,), dynamic_shapes=[{0: "n"}], verbose=False, **names)
for node in exported.model.graph:
    node.metadata_props.pop("pkg.torch.onnx.stack_trace", None)  # which has this machine's paths
exported.save(path("torch.new"))
model, x = settled(quantized(), "brevitas")
export_qonnx(model, x[:1], path("brevitas.qonnx"), dynamo=False)
export_onnx_qcdq(model, x[:1], path("brevitas.qcdq"), dynamo=False)
