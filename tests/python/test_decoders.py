"""Decoders that were exported for generation."""

import numpy as np
import pytest

import intaglio as ig
from helpers import assert_close, cross_entropy, normal, parse, run, run_in_onnxruntime, trainer_for

MASK = np.array([[1, 1, 1, 1], [0, 0, 1, 1], [1, 1, 1, 0]])
BATCH = {"input_ids": np.arange(12).reshape(3, 4) % 7, "attention_mask": MASK}
FILLED = {
    "position_ids": np.maximum(MASK.cumsum(1) - 1, 0),
    "past_key_values.0.key": np.zeros((3, 1, 0, 4), np.float32),
    "use_cache_branch": np.array([False]),
}
LABELS = {"labels": (BATCH["input_ids"] + 1) % 7}


def merged_decoder():
    """As Optimum merges them: the weights lie outside, and both branches use the same names."""
    layer = """e = Gather(table, input_ids)  p = Gather(places, position_ids)  x = Add(e, p)
        k = MatMul(x, k_proj)  new = Unsqueeze(k, one)
        keys = Concat<axis=2>("past_key_values.0.key", new)  pooled = ReduceMean<keepdims=0>(keys, two)"""
    branch = "() => (float[b,t,7] out) {{ {}  h = {}(x, pooled)  out = MatMul(h, head) }}"
    return parse(
        f"""(int64[b,t] input_ids, int64[b,all] attention_mask, int64[b,t] position_ids,
             float[b,1,past,4] "past_key_values.0.key", bool[1] use_cache_branch) => (float[b,t,7] logits) {{
            logits = If(use_cache_branch) <then_branch = cached {branch.format(layer, "Mul")},
                                           else_branch = whole {branch.format(layer, "Add")}> }}""",
        table=normal(7, 4),
        head=normal(7, 4).T,
        places=normal(8, 4),
        k_proj=normal(4, 4),
        one=[1],
        two=[2],
    )


def test_what_is_missing_is_filled_in_with_a_notice(caplog):
    (expected,) = run_in_onnxruntime(merged_decoder(), BATCH | FILLED)
    session = ig.InferenceSession(merged_decoder(), threads=1)
    assert_close(session.run(None, BATCH)[0], expected)
    assert session.report()["cuts"] == 0
    assert caplog.text.count("fill_decoder_inputs=False") == 1


def test_what_is_fed_is_used_and_positions_count_the_past():
    feeds = {"input_ids": BATCH["input_ids"][:, 3:], "attention_mask": MASK}
    feeds |= {"past_key_values.0.key": normal(3, 1, 3, 4), "use_cache_branch": np.array([True])}
    (expected,) = run_in_onnxruntime(merged_decoder(), feeds | {"position_ids": FILLED["position_ids"][:, 3:]})
    assert_close(run(merged_decoder(), feeds)[0], expected)
    del feeds["use_cache_branch"]
    with pytest.raises(ig.InputError, match="use_cache_branch"):
        run(merged_decoder(), feeds)


def test_an_option_turns_it_off():
    with pytest.raises(ig.InputError, match="was not fed"):
        run(merged_decoder(), BATCH, fill_decoder_inputs=False)
    with pytest.raises(ig.InputError, match="was not fed"):
        trainer_for(merged_decoder(), fill_decoder_inputs=False).step(BATCH | LABELS)


@pytest.mark.parametrize(
    ("options", "trainable"),
    [({}, ["table", "places", "k_proj"]), ({"lora": ig.LoRA("k_proj")}, ["k_proj.lora_A", "k_proj.lora_B"])],
)
def test_a_merged_decoder_trains_and_both_branches_gain(options, trainable):
    trainer = trainer_for(merged_decoder(), **options)
    assert trainer.trainable == trainable
    history = trainer.fit(BATCH | LABELS, batch_size=2, epochs=5)
    assert history[-1]["loss"] < history[0]["loss"]
    saved = trainer.model()
    (logits,) = run_in_onnxruntime(saved, BATCH | FILLED)
    assert_close(trainer.evaluate(BATCH | LABELS)["loss"], cross_entropy(logits, LABELS["labels"]).mean())
    assert saved.weights().keys() == ig.load(merged_decoder()).weights().keys()
    assert_close(saved.weights()["head"], saved.weights()["table"].T, 0, 0)
