"""Downloads and exports the models, and records how PyTorch trains each. Prints the folder that holds the results.

It runs in the environment of the benchmarks' peers, and does not use intaglio. The folder is in the user's cache, and
is used again until this code or a library changes.
"""

import contextlib
import hashlib
import itertools
import logging
import multiprocessing
import os
import pickle
import runpy
import shutil
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import torch
import transformers
from huggingface_hub import hf_hub_download
from torch import nn

import architectures
import traps
from recording import EXPORTS, MOMENTUM, STEPS, TRAPS, Recording, Run, TrapRecording, sketch

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "intaglio" / "models"
EXAMPLE = Path(__file__).parents[2] / "examples" / "export_distilgpt2.py"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium"
PUBLISHED = {
    "minilm.onnx": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm-quantized.onnx": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper.onnx": ("rhasspy/piper-voices", f"{VOICE}.onnx"),
    "piper.json": ("rhasspy/piper-voices", f"{VOICE}.onnx.json"),
}


def export(architecture, path, dynamo):
    axes = architecture.axes
    dynamic = {"dynamic_shapes": (tuple(axes.values()),)} if dynamo else {"dynamic_axes": axes}
    example = tuple(architecture.batches[0].values())
    names = {"input_names": list(axes), "output_names": [architecture.output]}
    torch.onnx.export(architecture.module, example, path, dynamo=dynamo, verbose=False, **names, **dynamic)


def fold_batch_norms(module):
    for parent in list(module.modules()):
        for (first, conv), (second, norm) in itertools.pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, first, nn.utils.fuse_conv_bn_eval(conv, norm).requires_grad_())
                setattr(parent, second, nn.Identity())


def is_same(a, b):
    """Whether the arrays are equal but for rounding and axes of length 1."""
    a, b = a.squeeze(), b.squeeze()
    if a.shape != b.shape:
        return False
    # A sample rules out most pairs quickly.
    return all(np.linalg.norm(x - y) <= 1e-5 * np.linalg.norm(x) for x, y in [(a.flat[:999], b.flat[:999]), (a, b)])


def find(parameter, initializers):
    """The initializers that hold the parameter's value, each with whether it is transposed."""
    value = parameter.detach().numpy()
    forms = [(False, value), (True, value.T)] if value.ndim == 2 else [(False, value)]
    return [(name, flip) for flip, form in forms for name, array in initializers.items() if is_same(form, array)]


def match(module, graph):
    """Changes the module to have the weights that the exporter left, and pairs them by value, since names change."""
    initializers = {
        t.name: onnx.numpy_helper.to_array(t) for t in graph.initializer if t.data_type == t.FLOAT and t.dims
    }
    if all(node.op_type != "BatchNormalization" for node in graph.node):
        fold_batch_norms(module)

    pairs, tied, unmatched = {}, {}, []
    for name, parameter in module.named_parameters():
        if found := find(parameter, initializers):
            initializer, is_transposed = found[0]
            pairs[initializer] = (parameter, is_transposed)
            del initializers[initializer]
            for other, is_transposed_too in found[1:]:
                if is_transposed_too and not is_transposed:
                    tied[initializer] = other
                    del initializers[other]
        else:
            unmatched.append(name)
            parameter.requires_grad_(False)
    return pairs, tied, list(initializers), unmatched


def train(architecture, pairs, batch):
    """Takes the steps, and then restores the weights."""
    parameters = [parameter for parameter, _ in pairs.values()]
    initial = [parameter.detach().clone() for parameter in parameters]

    def sketches(tensors):
        return {
            name: sketch(t.numpy().T if pairs[name][1] else t.numpy()) for name, t in zip(pairs, tensors, strict=True)
        }

    optimizer = torch.optim.SGD(parameters, momentum=MOMENTUM)
    losses = []
    for step in range(STEPS):
        optimizer.zero_grad()
        y = architecture.module(*batch.values())
        y.retain_grad()
        if step == 0:
            target = torch.randint(y.shape[-1], y.shape[:-1]) if architecture.classifies else torch.randn(y.shape)
        if architecture.classifies:
            loss = nn.functional.cross_entropy(y.flatten(0, -2), target.flatten())
        else:
            loss = nn.functional.mse_loss(y, target)
        loss.backward()
        losses.append(loss.item())
        if step == 0:
            output_gradient, gradients = y.grad.numpy(), sketches(p.grad for p in parameters)
            # To first order, this takes 1% off the loss, whatever the model's scale.
            rate = 0.01 * losses[0] / nn.utils.get_total_norm(p.grad for p in parameters).item() ** 2
            optimizer.param_groups[0]["lr"] = rate
        optimizer.step()

    with torch.no_grad():
        changes = sketches(p - before for p, before in zip(parameters, initial, strict=True))
        for parameter, before in zip(parameters, initial, strict=True):
            parameter.copy_(before)
    feeds = {name: tensor.numpy() for name, tensor in batch.items()}
    return Run(feeds, target.numpy(), output_gradient, gradients, rate, losses, changes)


def record(folder, name):
    print(f"Recording {name}", file=sys.stderr)
    torch.manual_seed(0)
    kind, _, exporter = name.partition("-")
    architecture = getattr(architectures, kind)()
    path = folder / f"{name}.onnx"
    if exporter:
        with contextlib.redirect_stdout(sys.stderr):
            export(architecture, path, dynamo=exporter == "dynamo")
    pairs, tied, constants, unmatched = match(architecture.module, onnx.load(path).graph)
    runs = [train(architecture, pairs, batch) for batch in architecture.batches]
    recording = Recording(architecture.output, architecture.classifies, list(pairs), constants, unmatched, runs, tied)
    recording.save(folder / f"{name}.part")
    (folder / f"{name}.part").rename(folder / f"{name}.pickle")


def record_trap(folder, name):
    print(f"Recording {name}", file=sys.stderr)
    torch.manual_seed(0)
    kind, _, exporter = name.partition("-")
    trap = getattr(traps, kind)()
    module, inputs, rate = trap.module.eval(), trap.inputs.values(), 0.1
    example, axes = traps.example_and_axes(trap)
    with contextlib.redirect_stdout(sys.stderr):
        export(architectures.Architecture(module, [example], axes), folder / f"{name}.onnx", exporter == "dynamo")

    target = torch.randn(module(*inputs).shape)
    optimizer = torch.optim.SGD(module.train(trap.is_training).parameters(), rate, MOMENTUM)
    losses = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(module(*inputs), target)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    feeds = {name: tensor.numpy() for name, tensor in trap.inputs.items()}
    size, output = sum(p.numel() for p in module.parameters()), module.eval()(*inputs).detach().numpy()
    recording = TrapRecording(feeds, trap.filled, trap.is_training, target.numpy(), rate, size, losses, output)
    (folder / f"{name}.part").write_bytes(pickle.dumps(recording))
    (folder / f"{name}.part").rename(folder / f"{name}.pickle")


def export_example(folder):
    with contextlib.redirect_stdout(sys.stderr):
        runpy.run_path(str(EXAMPLE))["export"](folder / "example.part")
    (folder / "example.part").rename(folder / "distilgpt2.onnx")


def fingerprint():
    sources = [Path(__file__).with_name(f"{name}.py") for name in ("architectures", "record", "recording", "traps")]
    sources = [path.read_text() for path in [*sources, EXAMPLE]]
    versions = [version(library) for library in ("torch", "transformers", "onnx", "onnxscript", "numpy")]
    return hashlib.sha256(repr([sources, versions]).encode()).hexdigest()[:16]


def prepare_worker():
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()  # it would list the layers that were cut off
    transformers.logging.disable_progress_bar()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")


def main():
    folder = CACHE / fingerprint()
    folder.mkdir(parents=True, exist_ok=True)
    folder.touch()
    for other in CACHE.iterdir():
        if time.time() - other.stat().st_mtime > 24 * 3600:  # each takes 2 GB
            shutil.rmtree(other)

    for name, source in PUBLISHED.items():
        if not (folder / name).exists():
            Path(shutil.copyfile(hf_hub_download(*source), folder / f"{name}.part")).rename(folder / name)

    jobs = dict.fromkeys([*EXPORTS, "minilm"], record) | dict.fromkeys(TRAPS, record_trap)
    workers = min(os.cpu_count(), 4)  # each takes up to 3 GB of memory
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), prepare_worker) as pool:
        running = [
            pool.submit(job, folder, name) for name, job in jobs.items() if not (folder / f"{name}.pickle").exists()
        ]
        if not (folder / "distilgpt2.onnx").exists():
            running.append(pool.submit(export_example, folder))
        for each in running:
            each.result()
    print(folder)


if __name__ == "__main__":
    main()
