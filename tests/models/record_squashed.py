"""Exports small models that end in a Softmax, LogSoftmax or Sigmoid, by both of PyTorch's exporters.

Beside each it records the loss of the logits before that ending, and its gradient. The files go to the subfolder
"squashed" of the folder that is given. It runs in the environment of the benchmarks' peers.
"""

import hashlib
import logging
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

EXPORTERS = {
    "dynamo": {"dynamo": True},
    "torchscript": {"dynamo": False},
    "opset11": {"dynamo": False, "opset_version": 11},
}


def classes(z, labels):
    return functional.cross_entropy(z, labels)


def yes_or_no(z, labels):
    return functional.binary_cross_entropy_with_logits(z[:, 0], labels.to(z.dtype))


# The shape of the logits, the ending, and the loss of the logits.
ENDINGS = {
    "softmax": ((3,), lambda z: z.softmax(1), classes),
    "log_softmax": ((3,), lambda z: z.log_softmax(1).clone(), classes),
    "log_of_softmax": ((3,), lambda z: z.softmax(1).log(), classes),
    "pixels": ((3, 2, 4), lambda z: z.softmax(1), classes),
    "pooled": ((3, 1, 1), lambda z: z.softmax(1).flatten(1), lambda z, t: classes(z.flatten(1), t)),
    "last_token": ((4, 3), lambda z: z.softmax(2)[:, -1], lambda z, t: classes(z[:, -1], t)),
    "two_sigmoids": ((2,), torch.sigmoid, classes),
    "three_sigmoids": ((3,), torch.sigmoid, classes),
    "binary_sigmoid": ((1,), torch.sigmoid, yes_or_no),
    "binary_squeezed": ((1,), lambda z: z.sigmoid().squeeze(1), yes_or_no),
    "binary_indexed": ((1,), lambda z: z.sigmoid()[:, 0], yes_or_no),
    "binary_cat": ((1,), lambda z: torch.cat([1 - z.sigmoid(), z.sigmoid()], 1), yes_or_no),
    "binary_stack": ((1,), lambda z: torch.stack([1 - z.sigmoid()[:, 0], z.sigmoid()[:, 0]], 1), yes_or_no),
    "binary_softmax": ((2,), lambda z: z.softmax(1), classes),
}


class Model(nn.Module):
    def __init__(self, shape, ending):
        super().__init__()
        self.shape, self.ending, self.head = shape, ending, nn.Linear(5, int(np.prod(shape)))

    def logits(self, x):
        return self.head(x).reshape(-1, *self.shape) if len(self.shape) > 1 else self.head(x)

    def forward(self, x):
        return self.ending(self.logits(x))


def record(folder, name, shape, ending, loss_of):
    torch.manual_seed(0)
    model = Model(shape, ending).eval()
    # Some of the logits are so large that their probabilities are exactly 0 and 1.
    x = torch.randn(8, 5) * torch.tensor([[1.0], [1000]]).repeat(4, 1)
    labels = torch.randint(2, [8, *model(x).shape[2:]])
    loss = loss_of(model.logits(x), labels)
    loss.backward()
    np.savez(folder / name, x=x, labels=labels, loss=loss.detach(), gradient=model.head.bias.grad)
    for exporter, options in EXPORTERS.items():
        path = folder / f"{name}-{exporter}.onnx"
        torch.onnx.export(
            model, (x,), path, input_names=["x"], output_names=["y"], verbose=False, external_data=False, **options
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    folder = Path(sys.argv[1]) / "squashed"
    done = folder / hashlib.sha256(Path(__file__).read_bytes() + torch.__version__.encode()).hexdigest()[:16]
    if not done.exists():
        folder.mkdir(parents=True, exist_ok=True)
        for name, ending in ENDINGS.items():
            record(folder, name, *ending)
        done.touch()
