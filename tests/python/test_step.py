"""Accumulation, clipping, many steps in one call, and the two halves of a step."""

import numpy as np
import pytest

import intaglio as ig
from helpers import ENGINES, assert_close, assert_same_arrays, classifier, examples, normal, parse, trainer_for

each_engine = pytest.mark.parametrize("options", ENGINES.values(), ids=ENGINES)
START = {name: value.astype(np.float64) for name, value in ig.load(classifier()).weights().items()}
BATCHES = [examples(6, seed) for seed in range(6)]
STACKED = {name: np.stack([batch[name] for batch in BATCHES]) for name in BATCHES[0]}


def gradients_at(weights, batch):
    """Those of `classifier` under a cross-entropy, by hand."""
    hidden = np.tanh(batch["x"] @ weights["w1"] + weights["b1"])
    powers = np.exp(hidden @ weights["w2"] + weights["b2"])
    outer = (powers / powers.sum(1, keepdims=True) - np.eye(3)[batch["labels"]]) / len(hidden)
    inner = outer @ weights["w2"].T * (1 - hidden**2)
    return {"w1": batch["x"].T @ inner, "b1": inner.sum(0), "w2": hidden.T @ outer, "b2": outer.sum(0)}


def trained_in_numpy(accumulate=1, accumulate_reduction="mean", clip_value=np.inf, clip_norm=np.inf):
    """SGD with a rate of 0.1 and a momentum of 0.9, clipped as torch.nn.utils does it."""
    weights, velocity = dict(START), dict.fromkeys(START, 0)
    for first in range(0, len(BATCHES), accumulate):
        parts = [gradients_at(weights, batch) for batch in BATCHES[first : first + accumulate]]
        reduce = getattr(np, accumulate_reduction)
        total = {name: reduce([part[name] for part in parts], 0).clip(-clip_value, clip_value) for name in START}
        norm = np.sqrt(sum(np.sum(each**2) for each in total.values()))
        for name in START:
            velocity[name] = 0.9 * velocity[name] + total[name] * min(1, clip_norm / (norm + 1e-6))
            weights[name] = weights[name] - 0.1 * velocity[name]
    return weights


def with_momentum(**options):
    return trainer_for(classifier(), optimizer=ig.optim.SGD(lr=0.1, momentum=0.9), **options)


def assert_all_close(found, expected):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        assert_close(found[name], value, 1e-5, 1e-6)


RECIPES = [
    {"accumulate": 3},
    {"accumulate": 2, "accumulate_reduction": "sum"},
    {"clip_norm": 0.2},
    {"clip_norm": 100},
    {"clip_value": 0.05},
    {"accumulate": 3, "clip_value": 0.05, "clip_norm": 0.1},
]


@each_engine
@pytest.mark.parametrize("loss_scale", ["auto", 1000])
@pytest.mark.parametrize("recipe", RECIPES, ids=str)
def test_accumulation_and_clipping(recipe, loss_scale, options):
    trainer = with_momentum(loss_scale=loss_scale, **recipe, **options)
    for batch in BATCHES:
        trainer.step(batch)
    assert_all_close(trainer.weights(), trained_in_numpy(**recipe))


def test_accumulated_batches_equal_one_large_batch():
    parts, whole = (trainer_for(classifier(), optimizer=ig.optim.AdamW(lr=0.1), accumulate=n) for n in (6, 1))
    for _ in range(3):
        before = parts.weights()
        for batch in BATCHES:
            assert_same_arrays(parts.weights(), before)
            parts.step(batch)
        whole.step({name: np.concatenate(array) for name, array in STACKED.items()})
    assert_all_close(parts.weights(), whole.weights())
    assert parts.report()["compilations"] == 2


def test_a_gradient_anchor_is_that_of_its_batch_alone():
    trainer = with_momentum(anchors=["w1.grad"], accumulate=2, clip_norm=1e-3, loss_scale=64)
    for batch in BATCHES[:2]:
        assert_close(trainer.step(batch)["w1.grad"], gradients_at(START, batch)["w1"])


def root_model():
    """At x = 0 the loss is finite and the gradient is NaN."""
    graph = "(float[2] x) => (float[2] y) { [scale] product = Mul(x, w)  [root] y = Sqrt(product) }"
    return parse(graph, w=np.float32([1, 4]))


@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize(
    "guard", [{"clip_norm": 1}, {"clip_value": 1}, {"loss_scale": 8}, {"check_finite": True}, {"precision": "fp16"}]
)
def test_a_gradient_that_is_not_finite_changes_nothing(guard, accumulate):
    hit, spared = (
        trainer_for(root_model(), loss="y", optimizer=ig.optim.AdamW(), accumulate=accumulate, **guard) for _ in "ab"
    )
    for _ in range(4):
        with pytest.raises(ig.InputError, match="gradient"):
            hit.step({"x": np.float32([0, 1])})
        assert hit.loss_scale == spared.loss_scale
        hit.step({"x": np.float32([1, 2])})
        spared.step({"x": np.float32([1, 2])})
    assert_same_arrays(hit.weights(), spared.weights())


@each_engine
@pytest.mark.parametrize("recipe", RECIPES, ids=str)
def test_the_two_halves_make_a_step(recipe, options):
    trainer = with_momentum(**{name: value for name, value in recipe.items() if name != "accumulate"}, **options)
    for done, batch in enumerate(BATCHES, 1):
        trainer.compute_gradients(batch)
        if done % recipe.get("accumulate", 1) == 0:
            trainer.apply_gradients()
    assert_all_close(trainer.weights(), trained_in_numpy(**recipe))


def test_a_server_applies_the_mean_gradient_of_its_clients():
    server, clients = with_momentum(), [with_momentum(loss_scale=32), with_momentum()]
    for first in range(0, len(BATCHES), 2):
        sent = []
        for client, batch in zip(clients, BATCHES[first:], strict=False):
            client.set_weights(server.weights())
            client.compute_gradients(batch)
            assert_same_arrays(client.weights(), server.weights())
            sent.append(client.gradients())
            assert_all_close(sent[-1], gradients_at(server.weights(), batch))
            client.clear_gradients()
        server.set_gradients({name: (sent[0][name] + sent[1][name]) / 2 for name in START})
        server.apply_gradients()
    assert_all_close(server.weights(), trained_in_numpy(accumulate=2))


def test_gradients_can_be_set_in_part():
    trainer, ones = with_momentum(), {"b2": np.ones(3)}
    trainer.compute_gradients(BATCHES[0])
    trainer.set_gradients(ones)
    assert_all_close(trainer.gradients(), gradients_at(START, BATCHES[0]) | ones)
    trainer.clear_gradients()
    trainer.set_gradients(ones)
    trainer.apply_gradients()
    assert_all_close(trainer.weights(), START | {"b2": START["b2"] - 0.1})


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"w3": np.ones(3)}, "w3.* is no weight that is trained"),
        ({"b2": np.ones(4)}, r"b2.* is float32\[3\], not float64\[4\]"),
        ({"b2": np.float32([0, np.nan, 0])}, "b2.* holds a NaN"),
    ],
)
def test_wrong_gradients_are_refused_whole(wrong, message):
    trainer = with_momentum()
    trainer.compute_gradients(BATCHES[0])
    before = trainer.gradients()
    with pytest.raises(ig.InputError, match=message):
        trainer.set_gradients({"b1": np.ones(8)} | wrong)
    assert_same_arrays(trainer.gradients(), before)


@pytest.mark.parametrize("call", ["gradients", "apply_gradients"])
def test_gradients_are_gone_after_an_update(call):
    trainer = with_momentum()
    trainer.compute_gradients(BATCHES[0])
    trainer.step(BATCHES[1])
    with pytest.raises(ig.InputError, match="no gradients"):
        getattr(trainer, call)()


@pytest.mark.parametrize("accumulate", [1, 4])
def test_steps_keeps_what_single_steps_return(accumulate):
    single = with_momentum(anchors=["logits", "hidden", "w1.grad", "b2.grad", "sum", "x"], accumulate=accumulate)
    results = [single.step(batch) for batch in BATCHES]
    each = {name: np.stack([result[name] for result in results]) for name in results[0]}
    many = with_momentum(anchors=["logits", "hidden"], accumulate=accumulate)
    kept = many.steps(STACKED, keep={"hidden": "last", "w1.grad": "sum", "b2.grad": 2, "sum": 4, "x": 7})
    assert_close(kept.pop("w1.grad"), each["w1.grad"].sum(0))
    expected = {"hidden": each["hidden"][-1], "b2.grad": each["b2.grad"][1::2], "sum": each["sum"][3:4]}
    assert_same_arrays(kept, expected | {"x": each["x"][:0], "loss": each["loss"], "logits": each["logits"]})
    assert_same_arrays(many.weights(), single.weights())


def test_steps_counts_bools_and_keeps_the_last_of_a_changing_shape():
    graph = """(float[3] x) => (float[3] y) {
        y = Mul(x, w)  zero = Constant<value_float = 0.0>()  below = Less(x, zero)  places = NonZero(below) }"""
    trainer = trainer_for(parse(graph, w=normal(3)), loss="y")
    feeds = {"x": np.float32([[-1, 1, 1], [-1, -1, 1]])}
    kept = trainer.steps(feeds, keep={"below": "sum", "places": "last"})
    assert (kept["below"].tolist(), kept["places"].tolist()) == ([2, 1, 0], [[0, 1]])
    with pytest.raises(ig.InputError, match=r"step 2 of 2.*places.*only \"last\""):
        trainer.steps(feeds, keep={"places": "all"})


def test_the_steps_before_a_failure_stand():
    labels = STACKED["labels"].copy()
    labels[2, 0] = 7
    many, single = with_momentum(), with_momentum()
    with pytest.raises(ig.InputError, match=r"step 3 of 6: .*label 7"):
        many.steps(STACKED | {"labels": labels})
    for batch in BATCHES[:2]:
        single.step(batch)
    assert_same_arrays(many.weights(), single.weights())


@pytest.mark.parametrize(
    ("feeds", "keep", "message"),
    [
        (STACKED | {"labels": STACKED["labels"][:5]}, None, "has 6 steps .* has 5"),
        ({name: array[:0] for name, array in STACKED.items()}, None, "no steps"),
        ({}, None, "needs feeds"),
        (STACKED, {"loss": "mean"}, 'cannot be "mean"'),
        (STACKED, {"loss": 0}, "at least 1"),
        (STACKED, {"logit": "all"}, "keep: .*logit.*logits"),
        (STACKED, ["loss"], "keep must map"),
    ],
)
def test_wrong_steps_are_refused_before_the_first(feeds, keep, message):
    trainer = with_momentum()
    with pytest.raises(ig.Error, match=message):
        trainer.steps(feeds, keep=keep)
    assert_all_close(trainer.weights(), START)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("accumulate", 0),
        ("accumulate", 1.5),
        ("accumulate_reduction", "max"),
        ("clip_norm", 0),
        ("clip_norm", np.nan),
        ("clip_value", -1),
        ("loss_scale", "dynamic"),
        ("loss_scale", np.inf),
        ("loss_scale_interval", 0),
        ("precision", "fp8"),
    ],
)
def test_a_wrong_option_is_named(option, value):
    with pytest.raises(ig.OptionError, match=option):
        with_momentum(**{option: value})


def test_freezing_prunes_the_backward_pass():
    layers = "  ".join(f"p{i} = MatMul(h{i}, w{i})  h{i + 1} = Tanh(p{i})" for i in range(4))
    model = parse(
        f"(float[32,64] h0) => (float[32,64] h4) {{ {layers} }}", **{f"w{i}": normal(64, 64, seed=i) for i in range(4)}
    )

    def products(**choice):
        trainer = trainer_for(model, loss="h4", profile=True, **choice)
        trainer.step({"h0": normal(32, 64)})
        return sum(kernel["flops"] >= 2 * 32 * 64 * 64 for kernel in trainer.report()["profile"])

    # Forward, to the weights that are trained, and back through the layers above the lowest of them.
    assert products() == 4 + 4 + 3
    assert products(freeze=["w0", "w1"]) == 4 + 2 + 1
    assert products(trainable=["w3"]) == 4 + 1
    assert products(trainable=["w0"]) == 4 + 1 + 3


def test_planning_compiles_the_step_and_changes_nothing():
    trainer = with_momentum()
    planned = trainer.plan(BATCHES[0])
    assert_all_close(trainer.weights(), START)
    trainer.step(BATCHES[0])
    assert (trainer.report()["kernels"], trainer.report()["compilations"]) == (planned["kernels"], 1)
