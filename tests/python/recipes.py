"""The weights, data and optimizers of the runs that are recorded from PyTorch. No random generator is involved."""

from pathlib import Path

import numpy as np

RECORD = Path(__file__).with_name("pytorch.json")
STEPS = 8


def scattered(*shape, start=0):
    index = np.arange(np.prod(shape)) + start + sum(shape)
    return np.sin(index * index * 0.37).reshape(shape).astype(np.float32)


OPTIMIZERS = {
    "default SGD": ("SGD", {}),
    "plain": ("SGD", {"lr": 0.2}),
    "decay": ("SGD", {"lr": 0.2, "weight_decay": 0.1}),
    "momentum": ("SGD", {"lr": 0.05, "momentum": 0.9}),
    "dampening": ("SGD", {"lr": 0.1, "momentum": 0.8, "dampening": 0.3}),
    "dampening without momentum": ("SGD", {"lr": 0.1, "dampening": 0.5}),
    "nesterov": ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True, "weight_decay": 0.05}),
    "default AdamW": ("AdamW", {}),
    "AdamW": ("AdamW", {"lr": 0.05, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.2}),
}
MLP_WEIGHTS = {"w1": scattered(4, 8), "b1": scattered(8), "w2": scattered(8, 3), "b2": scattered(3)}
CNN_WEIGHTS = {
    "filter1": scattered(5, 2, 3, 3) / 3,
    "scale": 1 + scattered(5) / 4,
    "shift": scattered(5, start=9) / 4,
    "filter2": scattered(6, 5, 3, 3) / 5,
    "bias": scattered(6) / 4,
    "head": scattered(3, 24) / 4,
}


def batches(*shape):
    return [{"x": scattered(*shape, start=1000 * i), "labels": (np.arange(shape[0]) + i) % 3} for i in range(STEPS)]


def mlp_batches():
    return batches(7, 4)


def cnn_batches():
    return batches(5, 2, 8, 8)
