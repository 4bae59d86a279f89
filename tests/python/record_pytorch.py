"""Trains the models of the tests in PyTorch, and writes the results to pytorch.json beside this file.

The tests only read that file. To write it again, run this script where torch is installed.
"""

import json

import torch
from torch.nn import functional

from recipes import CNN_WEIGHTS, MLP_WEIGHTS, OPTIMIZERS, RECORD, cnn_batches, mlp_batches


def mlp(w, batch):
    return torch.tanh(batch["x"] @ w["w1"] + w["b1"]) @ w["w2"] + w["b2"]


def cnn(w, batch):
    x = functional.conv2d(batch["x"], w["filter1"], padding=1)
    x = functional.batch_norm(x, None, None, w["scale"], w["shift"], training=True)
    x = functional.max_pool2d(x.relu(), 2)
    x = functional.conv2d(x, w["filter2"], w["bias"], stride=2, padding=1).relu()
    return functional.linear(x.flatten(1), w["head"])


def train(forward, initial, batches, optimizer_name, arguments):
    weights = {name: torch.tensor(value, requires_grad=True) for name, value in initial.items()}
    optimizer = getattr(torch.optim, optimizer_name)(weights.values(), **arguments)
    losses = []
    for arrays in batches:
        batch = {name: torch.tensor(value) for name, value in arrays.items()}
        loss = functional.cross_entropy(forward(weights, batch), batch["labels"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(round(loss.item(), 7))
    first_values = {name: [round(v, 7) for v in value.flatten()[:3].tolist()] for name, value in weights.items()}
    return {"losses": losses, "weights": first_values}


if __name__ == "__main__":
    runs = {name: train(mlp, MLP_WEIGHTS, mlp_batches(), *optimizer) for name, optimizer in OPTIMIZERS.items()}
    runs["cnn"] = train(cnn, CNN_WEIGHTS, cnn_batches(), *OPTIMIZERS["momentum"])
    lines = [f'  "{name}": {json.dumps(value)}' for name, value in {"torch": torch.__version__, **runs}.items()]
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
