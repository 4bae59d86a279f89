"""Models that PyTorch also has: inference against ONNX Runtime, and gradients and training against PyTorch."""

import numpy as np
import pytest

import intaglio as ig
from checks import assert_runs_compiled, gradient_session, gradients, norm, open_in_onnxruntime, relative_error, train
from recording import EXPORTS, Recording, sketch

# Rounding can put a Relu's input on the other side of 0, which switches a whole path of the gradient on or off.
WITH_RELU = ("detr", "resnet50", "t5")


@pytest.fixture(scope="module", params=["minilm", *EXPORTS])
def path(request, folder):
    return folder / f"{request.param}.onnx"


@pytest.fixture(scope="module")
def model(path):
    return ig.load(path)


@pytest.fixture(scope="module")
def recording(path):
    return Recording.load(path.with_suffix(".pickle"))


@pytest.fixture(scope="module")
def tolerance(path):
    return 2e-2 if path.name.startswith(WITH_RELU) else 1e-3


def disagreements(found, expected, tolerance, rounding=None):
    """The relative error of each sketch that is off."""
    assert found.keys() == expected.keys()
    # Some gradients, such as that of the keys' bias, are nothing but rounding.
    noise = 1e-5 * np.median([norm(array) for array in expected.values()])
    errors = {name: norm(found[name] - array) for name, array in expected.items()}
    allowed = {
        name: tolerance * norm(array) + noise + (rounding or {}).get(name, 0) for name, array in expected.items()
    }
    return {name: error / norm(expected[name]) for name, error in errors.items() if not error <= allowed[name]}


def test_every_parameter_is_compared_at_two_shapes(recording):
    assert recording.unmatched == []
    first, second = ([feed.shape for feed in run.feeds.values()] for run in recording.runs)
    assert first != second


def test_inference_agrees_with_onnxruntime(path, model, recording):
    session, peer = ig.InferenceSession(model), open_in_onnxruntime(path)
    for run in recording.runs:
        (found,), (expected,) = session.run(None, run.feeds), peer.run(None, run.feeds)
        assert relative_error(found, expected) < 1e-4
        np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())
        assert_runs_compiled(session)


def test_gradients_agree_with_pytorch(model, recording, tolerance):
    weights = [*recording.weights, *recording.tied.values()]
    session = gradient_session(model, recording.output, weights)
    for run in recording.runs:
        found = gradients(session, weights, run.feeds, run.output_gradient)
        for table, projection in recording.tied.items():
            found[table] += found.pop(projection).T
        assert disagreements({name: sketch(array) for name, array in found.items()}, run.gradients, tolerance) == {}
        assert_runs_compiled(session)


def test_training_agrees_with_pytorch(model, recording, tolerance):
    loss = (ig.losses.CrossEntropy if recording.classifies else ig.losses.MeanSquaredError)(recording.output, "target")
    before = model.weights()
    # A small step on a large weight is mostly rounded away.
    rounding = {name: 2e-7 * norm(sketch(before[name])) for name in recording.weights}
    for run in recording.runs:
        feeds = run.feeds | {"target": run.target}
        trainer, losses = train(model, loss, feeds, run.learning_rate)
        assert sorted(trainer.trainable) == sorted(recording.weights)
        np.testing.assert_allclose(losses, run.losses, rtol=1e-4)
        assert losses[-1] < 0.995 * losses[0]
        after = trainer.weights()
        changes = {name: sketch(after[name] - before[name]) for name in recording.weights}
        assert disagreements(changes, run.changes, tolerance, rounding) == {}
        assert_runs_compiled(trainer)
