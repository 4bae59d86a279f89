"""A Piper voice, whose shapes depend on the durations that it predicts. Gradients are checked by finite differences."""

import json

import numpy as np
import onnx
import pytest

import intaglio as ig
from checks import assert_runs_compiled, gradient_session, gradients, norm, open_in_onnxruntime, relative_error, train

UTTERANCES = [["hˈaɪ"], ["jˈɛs sˈɜː", "nˈoʊ"]]  # noqa: RUF001
CUTS = 22  # at each of 21 NonZero nodes, and at the length of the speech


@pytest.fixture(scope="module")
def path(folder):
    return folder / "piper.onnx"


@pytest.fixture(scope="module")
def batches(folder):
    """The feeds of each batch, with both noise scales at 0."""
    ids = json.loads((folder / "piper.json").read_bytes())["phoneme_id_map"]

    def feeds(utterances):
        texts = ["_".join(f"^{phonemes}$") for phonemes in utterances]
        return {
            "input": np.array([[ids[symbol][0] for symbol in text.ljust(max(map(len, texts)), "_")] for text in texts]),
            "input_lengths": np.array([len(text) for text in texts]),
            "scales": np.array([0, 1, 0], np.float32),
        }

    return [feeds(utterances) for utterances in UTTERANCES]


def test_inference_agrees_with_onnxruntime(path, batches):
    session, peer = ig.InferenceSession(path), open_in_onnxruntime(path)
    for feeds in batches:
        (found,), (expected,) = session.run(None, feeds), peer.run(None, feeds)
        assert relative_error(found, expected) < 1e-3
        assert_runs_compiled(session, CUTS)


def test_noise_varies_the_speech_and_keeps_its_loudness(path, batches):
    feeds = batches[1] | {"scales": np.array([0.667, 1, 0.8], np.float32)}
    session = ig.InferenceSession(path)
    (first,), (second,), (expected,) = (each.run(None, feeds) for each in (session, session, open_in_onnxruntime(path)))
    assert not np.array_equal(first, second)
    assert 1 / 4 < first.std() / expected.std() < 4


def with_weights_as_inputs(path):
    model = onnx.load(path)
    model.graph.input.extend(
        onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        for tensor in model.graph.initializer
    )
    return model.SerializeToString()


def test_gradients_agree_with_finite_differences_in_onnxruntime(path, batches):
    weights = ig.load(path).weights()
    # The exporter took the names of the phonemes' table ("sid") and of the flow's normalised weights.
    parts = [
        "sid",
        "enc_p.encoder.attn",
        "enc_p.encoder.ffn",
        "enc_p.encoder.norm",
        "enc_p.proj",
        "flow.",
        "onnx::Conv",
    ]
    parts += ["dec.conv", "dec.ups", "dec.resblocks"]
    session, peer = gradient_session(path, "output", list(weights)), open_in_onnxruntime(with_weights_as_inputs(path))
    random = np.random.default_rng(0)
    for feeds in batches:
        (speech,) = peer.run(None, feeds)
        found = gradients(session, list(weights), feeds, speech)
        assert_runs_compiled(session, CUTS)
        for part in parts:
            step = {
                name: np.float32(1e-4 * weight.std()) * random.standard_normal(weight.shape, np.float32)
                for name, weight in weights.items()
                if name.startswith(part)
            }
            (above,), (below,) = (
                peer.run(None, feeds | {name: weights[name] + sign * step[name] for name in step}) for sign in (1, -1)
            )
            measured = np.sum((above - below) * speech, dtype=np.float64) / 2
            terms = np.concatenate([(found[name] * step[name]).ravel() for name in step])
            assert terms.sum(dtype=np.float64) == pytest.approx(measured, abs=0.1 * norm(terms)), part
        # Durations are rounded up, so the rest, which predicts them, has no gradient.
        assert [name for name in weights if not name.startswith(tuple(parts)) and found[name].any()] == []


def test_training_lowers_the_loudness(path, batches):
    builder = ig.Builder(path)
    speech = builder.value("output")
    builder.output("power", builder.op("ReduceMean", speech * speech, keepdims=0))
    model = builder.build()
    for feeds in batches:
        trainer, losses = train(model, "power", feeds, 1e-5)
        assert losses[0] > losses[1] > losses[2]
        assert_runs_compiled(trainer, CUTS)
        (expected,) = open_in_onnxruntime(trainer.model().to_bytes()).run(["power"], feeds)
        assert trainer.step(feeds)["loss"] == pytest.approx(expected, rel=5e-5)
