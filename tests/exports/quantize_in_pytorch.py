"""Quantize a small network in each of PyTorch's two ways, and export it into the current folder."""

import numpy as np
import torch
from torch import nn
from torch.ao import quantization as eager
from torchao.quantization.pt2e import quantize_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.entry, self.exit = eager.QuantStub(), eager.DeQuantStub()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
        self.conv, self.head = nn.Conv2d(16, 16, 3, padding=1), nn.Linear(16 * 6 * 6, 10)
        self.sum = nn.quantized.FloatFunctional()

    def forward(self, x):
        x = self.stem(self.entry(x))
        return self.exit(self.head(self.sum.add(x, self.conv(x)).flatten(1)))


torch.manual_seed(0)
x = torch.randn(16, 3, 12, 12)

model = Network().eval()
model.qconfig = eager.get_default_qconfig("x86")
eager.fuse_modules(model, [["stem.0", "stem.1"]], inplace=True)
eager.prepare(model, inplace=True)(x)
torch.onnx.export(eager.convert(model, inplace=True), (x[:1],), "eager.onnx", dynamo=False)
np.savez("eager.npz", x=x, y=model(x).numpy())

settings = x86.X86InductorQuantizer().set_global(x86.get_default_x86_inductor_quantization_config())
model = quantize_pt2e.prepare_pt2e(
    torch.export.export(Network().eval(), (x[:1],)).module(), settings
)
for row in x:
    model(row[None])
model = quantize_pt2e.convert_pt2e(model)
torch.onnx.export(model, (x[:1],), "pt2e.onnx", verbose=False)
np.savez("pt2e.npz", x=x, y=torch.cat([model(row[None]) for row in x]).detach().numpy())
