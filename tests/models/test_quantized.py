"""The quantised MiniLM. Its gradients pass straight through the rounding, so they resemble the float model's."""

import numpy as np
import onnx
import pytest

import intaglio as ig
from checks import assert_runs_compiled, gradient_session, gradients, norm, open_in_onnxruntime, relative_error, train
from recording import Recording


@pytest.fixture(scope="module")
def path(folder):
    return folder / "minilm-quantized.onnx"


@pytest.fixture(scope="module")
def float_recording(folder):
    return Recording.load(folder / "minilm.pickle")


@pytest.fixture(scope="module")
def float_weights(path, float_recording):
    """The weights that were not quantised: the biases and the layer norms'."""
    return sorted(ig.load(path).weights().keys() & set(float_recording.weights))


def test_inference_agrees_with_onnxruntime(folder, path, float_recording):
    session = ig.InferenceSession(path)
    peer, float_peer = open_in_onnxruntime(path), open_in_onnxruntime(folder / "minilm.onnx")
    for run in float_recording.runs:
        (found,), (expected,), (exact,) = (each.run(None, run.feeds) for each in (session, peer, float_peer))
        # One value that rounds the other way moves many in later layers, in ONNX Runtime's own modes too.
        assert relative_error(found, expected) < relative_error(exact, expected)
        assert_runs_compiled(session)


def test_the_first_attention_block_agrees_closely(path, float_recording):
    model, name = onnx.load(path), "/encoder/layer.0/attention/output/LayerNorm/Add_1_output_0"
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info(name))
    session, peer = ig.InferenceSession(path), open_in_onnxruntime(model.SerializeToString())
    for run in float_recording.runs:
        assert relative_error(session.run([name], run.feeds)[0], peer.run([name], run.feeds)[0]) < 2e-3


def test_gradients_resemble_those_of_the_float_model(folder, path, float_recording, float_weights):
    # A softmax ignores the keys' bias.
    weights = [name for name in float_weights if not name.endswith("key.bias")]
    assert len(weights) == 2 + 6 * 9
    sessions = [gradient_session(model, float_recording.output, weights) for model in (path, folder / "minilm.onnx")]
    for run in float_recording.runs:
        found, expected = (gradients(session, weights, run.feeds, run.output_gradient) for session in sessions)
        cosines = [found[name] @ expected[name] / (norm(found[name]) * norm(expected[name])) for name in weights]
        assert np.min(cosines) > 0.5
        assert np.median([relative_error(found[name], expected[name]) for name in weights]) < 0.4
        assert_runs_compiled(sessions[0])


def test_training_lowers_the_loss_around_frozen_integers(path, float_recording, float_weights):
    loss = ig.losses.MeanSquaredError(float_recording.output, "target")
    before = ig.load(path).weights()
    for run in float_recording.runs:
        trainer, losses = train(path, loss, run.feeds | {"target": run.target}, learning_rate=0.3)
        assert sorted(trainer.trainable) == float_weights
        assert losses[0] > losses[1] > losses[2]
        after = trainer.weights()
        for name in trainer.frozen:
            np.testing.assert_array_equal(after[name], before[name], err_msg=name, strict=True)
        assert_runs_compiled(trainer)
