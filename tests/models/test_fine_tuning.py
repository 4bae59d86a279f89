"""New heads and adapters on real models, and the examples that show them."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import intaglio as ig
from checks import open_in_onnxruntime, relative_error

EXAMPLES = Path(__file__).parents[2] / "examples"
LOSS = ig.losses.CrossEntropy("logits", "labels")


def figures_of(example, *arguments):
    """Runs an example, and reads its lines of the form `name: number`."""
    result = subprocess.run(
        [sys.executable, EXAMPLES / example, *arguments], capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    pairs = (line.split(": ") for line in result.stdout.splitlines() if not line.startswith(" "))
    return {name: float(number) for name, number in pairs}


def test_minilm_learns_to_classify_text(tmp_path):
    figures = figures_of("classify_text.py", tmp_path)
    assert figures["loss after"] < figures["loss before"] / 2
    assert figures["accuracy"] > 0.9
    assert figures["loss in ONNX Runtime"] == pytest.approx(figures["loss after"], abs=2e-4)


def test_distilgpt2_learns_with_lora(folder, tmp_path):
    figures = figures_of("lora_distilgpt2.py", folder / "distilgpt2.onnx", tmp_path)
    assert figures["loss after"] < figures["loss before"] / 5
    assert figures["share recited"] == 1
    assert figures["loss in ONNX Runtime"] == pytest.approx(figures["loss after"], abs=2e-4)
    assert (tmp_path / "adapter.safetensors").stat().st_size < 2e6


def test_the_quantised_minilm_learns_with_lora(folder):
    model = ig.add_head(folder / "minilm-quantized.onnx", num_classes=2, mask="attention_mask")
    ids = np.random.default_rng(0).integers(1000, 20000, (4, 8))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    options = {"lora": ig.LoRA(["*query*", "*value*"], rank=4), "freeze": ["head.*"], "anchors": ["logits"]}
    trainer = ig.TrainingSession(model, loss=LOSS, optimizer=ig.optim.Adam(lr=3e-3), **options)
    assert len(trainer.trainable) == 24
    batch = feeds | {"labels": np.array([0, 1, 0, 1])}
    losses = [trainer.step(batch)["loss"] for _ in range(8)]
    assert losses[-1] < losses[0] / 2
    (logits,) = open_in_onnxruntime(trainer.model().to_bytes()).run(["logits"], feeds)
    assert relative_error(logits, trainer.step(batch)["logits"]) < 0.05  # activations may round the other way


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_a_resnet_takes_a_new_head(folder, exporter):
    model = ig.replace_head(folder / f"resnet50-{exporter}.onnx", num_classes=5)
    feeds = {"pixel_values": np.random.default_rng(0).standard_normal((2, 3, 32, 32), np.float32)}
    trainer = ig.TrainingSession(model, loss=LOSS, optimizer=ig.optim.Adam(), trainable=["head.*"], anchors=["logits"])
    assert trainer.trainable == ["model.classifier.1.weight", "model.classifier.1.bias"]
    (expected,) = open_in_onnxruntime(model.to_bytes()).run(None, feeds)
    assert expected.shape == (2, 5)
    assert relative_error(trainer.step(feeds | {"labels": np.array([0, 4])})["logits"], expected) < 1e-4
