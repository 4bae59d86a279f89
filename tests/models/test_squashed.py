"""Exports that end in probabilities have the loss and the gradient of their logits. record_squashed.py makes them."""

import numpy as np
import pytest

import intaglio as ig

CLASSES = [
    "softmax",
    "log_softmax",
    "log_of_softmax",
    "pixels",
    "pooled",
    "last_token",
    "two_sigmoids",
    "three_sigmoids",
]
PAIRS = ["binary_sigmoid", "binary_cat", "binary_stack", "binary_softmax"]
CASES = [("CrossEntropy", name) for name in CLASSES + PAIRS]
CASES += [("NegativeLogLikelihood", name) for name in ["softmax", "log_softmax", "log_of_softmax", "pixels", *PAIRS]]
CASES += [("BinaryCrossEntropy", name) for name in ["binary_squeezed", "binary_indexed", *PAIRS]]
CASES += [("CrossEntropy", name) for name in ["binary_squeezed", "binary_indexed"]]


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript", "opset11"])
@pytest.mark.parametrize(("kind", "name"), CASES)
def test_the_loss_is_that_of_the_logits(folder, kind, name, exporter):
    recorded = np.load(folder / "squashed" / f"{name}.npz")
    trainer = ig.TrainingSession(
        folder / "squashed" / f"{name}-{exporter}.onnx",
        loss=getattr(ig.losses, kind)("y", "labels", **({"axis": 1} if name == "pixels" else {})),
        optimizer=ig.optim.SGD(),
        anchors=["head.bias.grad"],
        threads=1,
    )
    assert sorted(trainer.trainable) == ["head.bias", "head.weight"]
    out = trainer.step({"x": recorded["x"], "labels": recorded["labels"]})
    np.testing.assert_allclose(out["loss"], recorded["loss"], rtol=1e-5)
    np.testing.assert_allclose(out["head.bias.grad"], recorded["gradient"], rtol=1e-4, atol=1e-6)
