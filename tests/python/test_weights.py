"""Which initializers are trained, and reading and writing them."""

import numpy as np
import onnx
import pytest

import intaglio as ig
from helpers import (
    assert_close,
    assert_same_arrays,
    classifier,
    cross_entropy,
    examples,
    normal,
    parse,
    run_in_onnxruntime,
    trainer_for,
)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["w1", "b1", "w2", "b2"]),
        ({"trainable": ["w*"]}, ["w1", "w2"]),
        ({"trainable": "b2"}, ["b2"]),
        ({"freeze": ["?1"]}, ["w2", "b2"]),
        ({"trainable": ["w*"], "freeze": ["w1"]}, ["w2"]),
    ],
)
def test_only_the_chosen_weights_change(options, expected):
    trainer = trainer_for(classifier(), optimizer=ig.optim.AdamW(), **options)
    before = trainer.weights()
    trainer.step(examples(8))
    assert trainer.trainable == expected
    assert trainer.frozen.keys() == before.keys() - set(expected)
    assert {name for name, value in trainer.weights().items() if np.any(value != before[name])} == set(expected)


@pytest.mark.parametrize(
    ("options", "words"),
    [({"trainable": ["w3"]}, "w3"), ({"freeze": ["conv*"]}, "conv"), ({"freeze": ["*"]}, "nothing to train")],
)
def test_a_choice_that_means_nothing_is_an_error(options, words):
    with pytest.raises(ig.OptionError, match=words):
        trainer_for(classifier(), **options)


def test_plain_constants_are_frozen_with_a_reason():
    model = parse(
        """(float[2] x) => (float[4] y) {
            a = Mul(x, w)  b = Mul(a, half)  c = Add(b, mask)  d = Softmax(c)  e = Resize(d, , scales)
            y = Reshape(e, shape) }""",
        w=normal(2),
        half=np.float32(0.5),
        mask=np.array([0, -np.inf], np.float32),
        scales=np.array([2], np.float32),
        shape=[4],
        unused=normal(3),
    )
    trainer = trainer_for(model, loss="y")
    reasons = {"half": "scalar", "mask": "mask", "scales": "configures", "shape": "floating", "unused": "reach"}
    assert trainer.trainable == ["w"]
    assert all(word in trainer.frozen[name] for name, word in reasons.items()), trainer.frozen
    assert trainer_for(model, loss="y", trainable=["half"]).trainable == ["half"]


def test_what_the_exporter_recorded_decides():
    model = classifier()
    for name, kind in {"w1": "PARAMETER", "b1": "BUFFER"}.items():
        info = model.graph.value_info.add(name=name)
        info.metadata_props.add(key="pkg.torch.export.graph_signature.InputSpec.kind", value=kind)
    assert trainer_for(model).frozen.keys() == {"b1"}


@pytest.mark.parametrize("second_use", ["y = Add(b, zeros)", "bias = Identity(zeros)  y = Add(b, bias)"])
def test_merged_initializers_are_untied(second_use, caplog):
    graph = f"(float[2] x) => (float[2] y) {{ a = Add(x, zeros)  b = Mul(a, three)  {second_use} }}"
    model = parse(graph, zeros=np.zeros(2, np.float32), three=np.float32(3))
    feeds = {"x": np.zeros(2, np.float32)}

    tied = trainer_for(model, loss="y", untie=False)
    tied.step(feeds)
    assert not caplog.text
    assert tied.trainable == ["zeros"]
    assert_close(tied.weights()["zeros"], [-0.4, -0.4])

    untied = trainer_for(model, loss="y")
    untied.step(feeds)
    assert "untie=False" in caplog.text
    assert_close([untied.weights()[name] for name in untied.trainable], [[-0.3, -0.3], [-0.1, -0.1]])
    onnx.checker.check_model(untied.model().to_bytes(), full_check=True)
    assert_close(run_in_onnxruntime(untied.model(), feeds)[0], [-1, -1])


def test_a_shared_weight_with_several_values_stays_one():
    trainer = trainer_for(parse("(float[2] x) => (float[2] y) { a = Add(x, w)  y = Add(a, w) }", w=normal(2)), loss="y")
    trainer.step({"x": normal(2)})
    assert trainer.trainable == ["w"]
    assert_close(trainer.weights()["w"], normal(2) - 0.2)


def test_set_weights_reaches_trained_and_frozen_ones():
    model, batch = ig.load(classifier()), examples(5)
    original = model.weights()
    trainer = trainer_for(model, freeze=["w1"])
    trainer.step(batch)
    w = {name: normal(*value.shape, seed=3) for name, value in original.items()}
    trainer.set_weights(w)
    assert_same_arrays(trainer.weights(), w)
    assert_same_arrays(trainer.model().weights(), w)
    logits = np.tanh(batch["x"] @ w["w1"] + w["b1"]) @ w["w2"] + w["b2"]
    assert_close(trainer.step(batch)["loss"], cross_entropy(logits, batch["labels"]).mean())
    assert_same_arrays(model.weights(), original)


def test_weights_and_models_are_snapshots():
    trainer = trainer_for(classifier(), freeze=["w1"])
    weights, model = trainer.weights(), trainer.model()
    trainer.step(examples(5))
    trainer.set_weights({"w1": normal(4, 8)})
    assert_same_arrays(weights, ig.load(classifier()).weights())
    assert_same_arrays(model.weights(), weights)


@pytest.mark.parametrize("wrong", [{"w3": normal(3)}, {"w2": normal(3, 8)}, {"w2": normal(8, 3, dtype=np.int32)}])
def test_set_weights_sets_all_or_none(wrong):
    trainer = trainer_for(classifier())
    before = trainer.weights()
    with pytest.raises(ig.InputError, match=next(iter(wrong))):
        trainer.set_weights({"b1": normal(8)} | wrong)
    assert_same_arrays(trainer.weights(), before)


def test_saving_keeps_all_but_the_weights(tmp_path):
    proto = classifier()
    proto.doc_string = "Kept."
    onnx.save(proto, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=64)
    trainer = trainer_for(tmp_path / "model.onnx")
    trainer.step(examples(5))
    trainer.save(tmp_path / "trained.onnx")

    stored = onnx.load(tmp_path / "trained.onnx", load_external_data=False)
    assert [t.name for t in stored.graph.initializer if t.external_data] == ["w1", "w2"]
    saved = onnx.load(tmp_path / "trained.onnx")
    assert_same_arrays({t.name: onnx.numpy_helper.to_array(t) for t in saved.graph.initializer}, trainer.weights())
    for model in (proto, saved):
        model.graph.ClearField("initializer")
    assert saved == proto
