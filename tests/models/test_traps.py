"""Small exports by both of PyTorch's exporters train as PyTorch does, with no option to help them."""

import pickle

import numpy as np
import pytest

import intaglio as ig
from checks import open_in_onnxruntime, relative_error, train
from recording import TRAPS

EXPORTERS = ["dynamo", "torchscript"]
LOSS = ig.losses.MeanSquaredError("logits", "target")


def session(path, **options):
    return ig.TrainingSession(path, loss=LOSS, optimizer=ig.optim.SGD(lr=0.1), **options)


def sizes(trainer):
    weights = trainer.weights()
    return sorted(weights[name].size for name in trainer.trainable)


@pytest.mark.parametrize("name", TRAPS)
def test_an_export_trains_as_in_pytorch(folder, name):
    recording = pickle.loads((folder / f"{name}.pickle").read_bytes())
    feeds = {k: v for k, v in recording.feeds.items() if k not in recording.filled} | {"target": recording.target}
    mode = {"training_mode": True} if recording.is_training else {}
    trainer, losses = train(folder / f"{name}.onnx", LOSS, feeds, recording.learning_rate, **mode)
    assert sum(sizes(trainer)) == recording.parameters
    np.testing.assert_allclose(losses, recording.losses, rtol=1e-4)
    (output,) = open_in_onnxruntime(trainer.model().to_bytes()).run(None, recording.feeds)
    assert relative_error(output, recording.output) < 2e-4


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize(
    ("name", "glob", "expected"),
    [
        ("fresh", "bert.encoder.layer.1.attention.self.query.*", [16, 256]),
        ("fresh", "*/layer.0/intermediate/*", [24, 384]),
        ("fresh", "bert.embeddings.LayerNorm.*", [16, 16]),
        ("clones", "second.0.weight", [64]),
        ("tied", "table.*", [400]),
        ("tied", "head.weight", [400]),
        ("decoder", "*self_attn*", [128, 128, 256, 256]),
    ],
)
def test_a_glob_means_what_it_does_in_pytorch(folder, exporter, name, glob, expected):
    assert sizes(session(folder / f"{name}-{exporter}.onnx", trainable=[glob])) == expected


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_adapters_have_the_names_of_their_modules(folder, exporter):
    trainer = session(folder / f"decoder-{exporter}.onnx", lora=ig.LoRA(["*q_proj*"]))
    assert trainer.trainable == [f"llama.model.layers.0.self_attn.q_proj.lora_{part}" for part in "AB"]
