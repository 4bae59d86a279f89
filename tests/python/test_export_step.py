"""ONNX Runtime, given only an exported step, trains along our own loss curve."""

import numpy as np
import pytest

import intaglio as ig
from helpers import assert_close, assert_same_arrays, classifier, examples, normal, parse, trainer_for
from test_export import checked, network, optimized_session


class ExportedTrainer:
    def __init__(self, model):
        checked(model)
        self.session, self.state = optimized_session(model), {}
        self.outputs = [output.name for output in self.session.get_outputs()]

    def step(self, feeds):
        results = dict(zip(self.outputs, self.session.run(None, feeds | self.state), strict=True))
        self.state = {name.removesuffix(".next"): x for name, x in results.items() if name.endswith(".next")}
        return results


def assert_trains_alike(trainer, batches, tolerance=1e-4, **options):
    """The step is exported after the first batch, so that all state has left its start."""
    trainer.step(batches[0])
    exported = ExportedTrainer(trainer.export_step(None, batches[0], **options))
    ours = [trainer.step(batch)["loss"] for batch in batches[1:]]
    assert_close([exported.step(batch)["loss"] for batch in batches[1:]], ours, tolerance)
    return exported


def encoder():
    return parse(
        """(int64[batch,6] tokens) => (float[batch,3] logits) {
            embedded = Gather(table, tokens)  x = Dropout(embedded, ratio, on)
            q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)
            mixed = Attention<q_num_heads=2, kv_num_heads=2, is_causal=1>(q, k, v)
            sum = Add(x, mixed)  normed = LayerNormalization(sum, gain, offset)  hidden = Gelu(normed)
            pooled = ReduceMean<keepdims=0>(hidden, axes)  logits = MatMul(pooled, head) }""",
        opset=23,
        **{name: normal(8, 8, seed=seed) / 3 for seed, name in enumerate(["wq", "wk", "wv"])},
        **{"table": normal(11, 8), "gain": normal(8), "offset": normal(8, seed=1), "head": normal(8, 3)},
        **{"ratio": np.float32(0.2), "on": True, "axes": [1]},
    )


def sentences(seed):
    tokens = np.random.default_rng(seed).integers(11, size=(4, 6))
    return {"tokens": tokens, "labels": tokens[:, 0] % 3}


def test_a_convolutional_network_with_running_statistics():
    optimizer = ig.optim.SGD(lr=0.01, momentum=0.9)
    trainer = trainer_for(network(), loss=ig.losses.CrossEntropy("y", "labels"), optimizer=optimizer)
    batches = [{"x": normal(4, 3, 8, 8, seed=seed), "labels": np.arange(4)} for seed in range(8)]
    exported = assert_trains_alike(trainer, batches, opset=17)
    for name, weight in trainer.weights().items():
        assert_close(exported.state[name], weight)


def test_a_transformer_draws_our_own_dropout_masks():
    trainer = trainer_for(encoder(), optimizer=ig.optim.AdamW(lr=1e-2), seed=7)
    assert assert_trains_alike(trainer, [sentences(seed) for seed in range(8)]).state["steps"] == 8


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"accumulate": 3, "clip_norm": 0.1}, 1e-4),
        ({"freeze": ["w1"]}, 1e-4),
        ({"precision": "bf16"}, 2e-2),
        ({"precision": "fp16"}, 5e-3),
    ],
)
def test_the_options_of_a_step_are_exported_with_it(options, tolerance):
    trainer = trainer_for(classifier(), optimizer=ig.optim.AdamW(lr=0.05), **options)
    assert_trains_alike(trainer, [examples(16, seed) for seed in range(10)], tolerance)


def test_the_inputs_are_the_feeds_and_the_state_as_it_was(tmp_path):
    trainer = trainer_for(classifier(), optimizer=ig.optim.AdamW(), freeze=["w1"], anchors=["logits"])
    feeds, before = examples(5), trainer.weights()
    step = trainer.export_step(tmp_path / "step.onnx", feeds)
    assert_same_arrays(trainer.weights(), before)
    trainer.step(feeds)
    assert step.to_bytes() == (tmp_path / "step.onnx").read_bytes()
    assert {info.name: info.shape for info in step.inputs} == {"x": [5, 4], "labels": [5]}
    assert_same_arrays({name: step.weights()[name] for name in before}, before)
    state = [info.name for info in checked(step).graph.input if info.name not in feeds]
    assert [info.name for info in step.outputs] == ["loss", *(f"{name}.next" for name in state)]
    assert set(state) & set(before) == {"b1", "w2", "b2"}
    assert [info.name for info in trainer.export_step(None, feeds, anchors=True).outputs[:2]] == ["loss", "logits"]


def test_the_learning_rate_can_be_fed():
    trainer, feeds = trainer_for(classifier()), examples(5)
    exported = ExportedTrainer(trainer.export_step(None, feeds))
    exported.step(feeds | {"setting/lr_factor": np.array(7.0)})
    trainer.optimizer.lr = 0.7
    trainer.step(feeds)
    assert_close(exported.state["w1"], trainer.weights()["w1"])


def test_a_step_is_never_specialised_on_the_values_of_its_feeds_unless_it_is_asked_to():
    model = parse(
        "(float[4,3] x, bool[4] kept) => (float[n,3] y) { z = Mul(x, w)  y = Compress<axis=0>(z, kept) }", w=normal(3)
    )
    trainer, feeds, kept = trainer_for(model, loss="y"), {"x": normal(4, 3)}, {"kept": np.array([1, 0, 1, 1], bool)}
    with pytest.raises(ig.ModelError, match=r'Compress.*depends on the value of "kept"'):
        trainer.export_step(None, feeds | kept)
    exported = ExportedTrainer(trainer.export_step(None, feeds, constants=kept))
    assert_close(exported.step(feeds)["loss"], trainer.step(feeds | kept)["loss"])


def test_a_missing_feed_is_named():
    with pytest.raises(ig.InputError, match='"labels"'):
        trainer_for(classifier()).export_step(None, {"x": normal(2, 4)})
