"""What test_distributed.py runs in every process of an mpirun. Each check compares with one process's training."""

import json
import os
import re
import sys
import traceback
from pathlib import Path

import numpy as np

import intaglio as ig

RANK, COUNT = ig.process_index(), ig.process_count()
DEVICE = os.environ.get("INTAGLIO_TEST_DEVICE", "cpu")
MODES = ["replicated", "sharded", "pipeline"]
CHECKS = {}


def check(*modes):
    def register(function):
        for mode in modes or MODES:
            CHECKS[f"{function.__name__}-{mode}"] = lambda mode=mode: function(mode)

    return register


def weights_for(builder, seed):
    rng = np.random.default_rng(seed)
    return lambda name, *shape: builder.weight(name, (rng.normal(size=shape) / np.sqrt(shape[0])).astype(np.float32))


def mlp(width=24, seed=0, batch="batch", dropout=False, own_loss=None):
    """Five layers, with a connection that skips three. A Reshape holds a fixed batch size, and any unusual width."""
    b = ig.Builder(opset=21)
    weight = weights_for(b, seed)
    x = b.input("x", "float32", [batch, 7])
    first = h = b.op("Tanh", x @ weight("w0", 7, width) + weight("b0", width))
    for layer in (1, 2, 3):
        h = b.op("Tanh", h @ weight(f"w{layer}", width, width) + weight(f"b{layer}", width))
        b.output(f"h{layer}", h)
    if dropout:
        h = b.op("Dropout", h, b.weight("ratio", np.float32(0.5)), b.weight("on", np.bool_(True)))
        b.output("dropped", h)
    if batch != "batch":
        h = b.op("Reshape", h, b.weight("shape", np.array([batch, -1 if width == 24 else width])))
    logits = (h + first) @ weight("w4", width, 5)
    b.output("logits", logits)
    if own_loss:
        b.output("own", b.op(own_loss, logits * logits, keepdims=0))
    return b.build()


def cnn():
    b = ig.Builder(opset=21)
    weight = weights_for(b, 0)

    def layer(h, name, channels):
        h = b.op("Conv", h, weight(name, 4, channels, 3, 3), pads=[1] * 4)
        mean, variance = (b.weight(f"{name}.{s}", np.linspace(0.5, 1, 4, dtype=np.float32)) for s in ("mean", "var"))
        return b.op("BatchNormalization", h, weight(f"{name}.scale", 4), weight(f"{name}.bias", 4), mean, variance)

    h = b.op("Tanh", layer(b.input("x", "float32", ["batch", 1, 4, 4]), "c0", 1))
    h = b.op("Tanh", layer(h, "c1", 4) + layer(h, "c2", 4))
    b.output("logits", b.op("Flatten", h) @ weight("head", 64, 5))
    return b.build()


def language_model():
    """Its head is tied to its embedding."""
    b = ig.Builder(opset=21)
    weight = weights_for(b, 0)
    table = (np.random.default_rng(1).normal(size=(11, 32)) / 4).astype(np.float32)
    h = b.op("Gather", b.weight("table", table), b.input("x", "int64", ["batch", 6]))
    for layer in range(3):
        h = h + b.op("Tanh", h @ weight(f"w{layer}", 32, 32))
    b.output("logits", h @ b.weight("head", table.T.copy()))
    return b.build()


def recommender(dtype=np.float32, has_norm=False):
    """Two large tables, of which one is read twice, and a small one."""
    b = ig.Builder(opset=21)
    rng = np.random.default_rng(0)
    users, items, places = (
        b.weight(name, rng.normal(size=shape).astype(dtype))
        for name, shape in [("users", (4099, 64)), ("items", (4104, 64)), ("places", (9, 64))]
    )
    x = b.input("x", "int64", ["batch", "length"])
    seen = b.op("Gather", items, x) * b.op("Gather", items, b.op("Neg", x))
    h = seen + b.op("Gather", places, b.op("Mod", x, b.weight("nine", np.int64(9))))
    user = b.op("Gather", users, b.input("user", "int64", ["batch", 1]))
    h = b.op("Cast", h * user, to=1)
    h = b.op("ReduceMean", h, b.weight("axis", np.array([1])), keepdims=0)
    if has_norm:
        mean, variance = (b.weight(name, np.ones(64, np.float32)) for name in ("mean", "var"))
        h = b.op("BatchNormalization", h, weights_for(b, 1)("scale", 64), weights_for(b, 2)("bias", 64), mean, variance)
    b.output("logits", h @ weights_for(b, 0)("head", 64, 5))
    return b.build()


def visits(step, length=5):
    """Indices repeat within a part and across parts, and reach both ends of the tables."""
    rng = np.random.default_rng(step)
    some = [0, 1, 1025, 1026, 1366, 1367, 1368, 2049, 2050, 2052, 3074, 4098, -1, -4099]
    return {"x": rng.choice(some, (12, length)), "user": rng.choice(some, (12, 1)), "labels": rng.integers(0, 5, 12)}


def batch_of(step, rows=12, kind="rows"):
    rng = np.random.default_rng(step)
    if kind == "tokens":
        labels = np.where(
            rng.random((rows, 6)) < np.linspace(0, 1, rows)[:, None], -100, rng.integers(0, 11, (rows, 6))
        )
        return {"x": rng.integers(0, 11, (rows, 6)), "labels": labels}
    x = rng.normal(size=(rows, 7) if kind == "rows" else (rows, 1, 4, 4)).astype(np.float32)
    return {"x": x, "labels": rng.integers(0, 5, rows)}


def part(feeds, mode, cuts=None):
    if mode == "pipeline":
        return feeds
    return {name: np.array_split(array, cuts or COUNT)[RANK] for name, array in feeds.items()}


def session(mode, model=None, optimizer=None, **options):
    if mode == "none":
        options = {k: v for k, v in options.items() if k not in ("stages", "micro_batches", "sync_batch_norm")}
    options.setdefault("device", "cpu" if mode == "none" else DEVICE)
    options.setdefault("loss", ig.losses.CrossEntropy("logits", "labels"))
    optimizer = optimizer() if optimizer else ig.optim.AdamW(lr=3e-3, eps=1e-6)
    return ig.TrainingSession(model or mlp(), optimizer=optimizer, distributed=mode, threads=1, **options)


def assert_close(ours, theirs, tolerance=1e-5):
    assert ours.keys() == theirs.keys()
    for name in ours.keys() - {"seconds"}:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=tolerance, atol=tolerance, err_msg=name)


def follow(mode, steps=20, feeds=batch_of, cuts=None, tolerance=1e-5, **options):
    many, one = session(mode, **options), session("none", **options)
    for step in range(steps):
        assert_close(many.step(part(feeds(step), mode, cuts)), one.step(feeds(step)), tolerance)
    assert_close(many.weights(), one.weights(), tolerance)
    return many, one


def raises(call, *words, kind=ig.Error):
    try:
        call()
    except kind as error:
        message = str(error)
    else:
        raise AssertionError("nothing was raised")
    assert all(word in message for word in words), message


@check()
def follows_one_process(mode):
    many, _ = follow(mode, anchors=["w1.grad", "b3.grad"])
    assert many.report()["compilations"] == 1


@check("sharded", "pipeline")
def state_is_divided(mode):
    many, one = follow(mode, steps=1, model=mlp(width=128))
    ours, whole = many.report(), one.report()
    if mode == "sharded":
        assert abs(ours["state_bytes"] / whole["state_bytes"] - 1 / COUNT) < 0.01
    else:
        assert max(ours["state_bytes"] / whole["state_bytes"], ours["weight_bytes"] / whole["weight_bytes"]) < 0.7


@check()
def many_buckets(mode):
    follow(mode, steps=2, model=mlp(width=1500), optimizer=lambda: ig.optim.SGD(lr=0.01, momentum=0.9))


@check("replicated", "sharded")
def a_bucket_is_sent_before_the_next_layer_is_differentiated(mode):
    """Each layer fills one, in whichever order the file lists the weights, and whatever else has a gradient."""
    for dtype, order, anchors in [(np.float32, 1, ["table.grad"]), (np.float32, -1, []), (np.float16, 1, [])]:
        b = ig.Builder(opset=21)
        layers = {i: b.weight(f"w{i}", np.eye(1500, dtype=dtype)) for i in range(3)[::order]}
        h = b.op("Gather", b.weight("table", np.eye(200, 1500, dtype=dtype)), b.input("labels", "int64", ["batch"]))
        for i in range(3):
            h = b.op("Tanh", h @ layers[i])
        b.output("logits", h)
        many = session(mode, model=b.build(), optimizer=ig.optim.SGD, anchors=anchors, profile=True)
        many.step({"labels": np.arange(8)})
        names = [kernel["name"] for kernel in many.report()["profile"]]
        events = "".join("S" if "start_reduce" in name else "p" * ("matmul" in name) for name in names)
        assert re.fullmatch("ppp" + "pp?Sp?" * 3, events), (dtype, order, events)


@check("sharded", "pipeline")
def every_optimizer(mode):
    o = ig.optim
    for optimizer in [
        lambda: o.SGD(lr=0.05, momentum=0.9, dampening=0.1),
        lambda: o.Adam(amsgrad=True, eps=1e-6),
        lambda: o.Adamax(eps=1e-6),
        lambda: o.Adagrad(eps=1e-4),
        o.Adadelta,
        lambda: o.RMSprop(lr=1e-3, centered=True, eps=1e-4),
        lambda: o.Lamb(lr=1e-2),
        lambda: o.Muon(lr=1e-3, eps=1e-6),
    ]:
        follow(mode, steps=4, optimizer=optimizer)


@check()
def clipping_accumulation_and_scaling(mode):
    def sgd():
        return ig.optim.SGD(lr=0.3)

    follow(mode, steps=6, optimizer=sgd, clip_norm=0.1, accumulate=3, loss_scale=64)
    follow(mode, steps=3, optimizer=sgd, clip_norm=0.1, clip_value=0.01, check_finite=True)


@check()
def an_overflow_in_one_process_lowers_the_scale_in_all(mode):
    def feeds(step):
        target = np.zeros((12, 5), np.float32)
        target[-1] = 3000
        return {"x": batch_of(step)["x"], "y": target}

    options = {"loss": ig.losses.MeanSquaredError("logits", "y"), "optimizer": lambda: ig.optim.SGD(lr=1e-5)}
    many, _ = follow(mode, steps=2, feeds=feeds, tolerance=2e-3, precision="fp16", **options)
    assert many.loss_scale < 2**16


@check()
def gradients_by_hand(mode):
    many, one = session(mode, clip_norm=0.5), session("none", clip_norm=0.5)
    many.compute_gradients(part(batch_of(0), mode))
    one.compute_gradients(batch_of(0))
    assert_close(many.gradients(), one.gradients())
    for each in (many, one):
        each.set_gradients({"w2": np.linspace(-1, 1, 24 * 24, dtype=np.float32).reshape(24, 24)})
        each.apply_gradients()
    assert_close(many.weights(), one.weights())


@check("replicated", "sharded")
def uneven_and_empty_parts(mode):
    follow(mode, steps=3, cuts=[9, 10, 11][: COUNT - 1])
    follow(mode, steps=3, cuts=[0, 5, 5][: COUNT - 1])
    feeds = part(batch_of(0), mode, [0, 5, 5][: COUNT - 1])
    assert session(mode, anchors=["logits"]).step(feeds)["logits"].shape == (len(feeds["x"]), 5)


@check()
def sums_and_means_keep_their_meaning(mode):
    def with_target(step):
        return {**batch_of(step), "y": np.ones((12, 5), np.float32)}

    def sgd():
        return ig.optim.SGD(lr=0.003)

    cuts = [9, 10, 11][: COUNT - 1]
    both = ig.losses.CrossEntropy("logits", "labels", ignore_index=2) + 0.1 * ig.losses.L1(
        "logits", "y", reduction="sum"
    )
    follow(mode, steps=2, feeds=with_target, cuts=cuts, loss=both, optimizer=sgd)
    for reduction in ("ReduceSum", "ReduceMean"):
        options = {"model": mlp(own_loss=reduction), "loss": "own", "optimizer": sgd}
        follow(mode, steps=2, feeds=lambda step: {"x": batch_of(step)["x"]}, cuts=cuts, **options)


@check()
def tied_weights_and_ignored_labels(mode):
    many, _ = follow(mode, feeds=lambda step: batch_of(step, kind="tokens"), model=language_model())
    np.testing.assert_array_equal(many.weights()["table"].T, many.weights()["head"])


@check()
def embeddings(mode):
    """The long batches look up more rows than `items` has."""
    options = {"model": recommender(), "anchors": ["items.grad", "users.grad"]}
    follow(mode, feeds=visits, **options)
    follow(
        mode, steps=4, feeds=lambda step: visits(step, [3, 400, 4, 3][step]), cuts=[9, 10, 11][: COUNT - 1], **options
    )
    follow(mode, steps=4, feeds=visits, cuts=[0, 5, 5][: COUNT - 1], clip_norm=0.1, accumulate=2, **options)


@check("replicated", "sharded")
def embeddings_with_other_options(mode):
    def sgd():
        return ig.optim.SGD(lr=0.1, momentum=0.9)

    same = {"steps": 3, "feeds": visits}
    follow(mode, model=recommender(has_norm=True), training_mode=True, sync_batch_norm=True, optimizer=sgd, **same)
    follow(mode, model=recommender(np.float16), optimizer=sgd, tolerance=2e-3, **same)
    follow(mode, model=recommender(np.float64), optimizer=lambda: ig.optim.Lamb(lr=1e-2), **same)
    follow(mode, model=recommender(), optimizer=lambda: ig.optim.Muon(lr=1e-3, eps=1e-6), **same)
    follow(mode, model=recommender(), patterns=["default", "minimal"][RANK % 2], **same)
    many, one = follow(mode, model=recommender(), device="reference", **same)
    bad = visits(3)
    bad["user"][-1] = 4099
    raises(lambda: many.step(part(bad, mode)), "4099 is out of range", kind=ig.InputError)
    assert_close(many.fit(visits(4), batch_size=5)[0], one.fit(visits(4), batch_size=5)[0])
    assert_close(many.weights(), one.weights())


@check("replicated")
def an_embedding_sends_only_its_rows(mode):
    """So on a CPU its gradient is never stored. One process can plan alone."""
    many = session(mode, model=recommender(), device="cpu")
    planned = many.plan(part(visits(0), mode)) if RANK == 1 else None
    many.step(part(visits(0), mode))
    assert max(report["arena_bytes"] for report in (planned, many.report()) if report) < 4099 * 64


@check()
def loops_cuts_and_a_loss_within_the_model(mode):
    """The model counts its own labels, and one of its shapes follows from the data."""
    b = ig.Builder(opset=21)
    weight = weights_for(b, 0)
    x, labels = b.input("x", "int64", ["batch", 6]), b.input("labels", "int64", ["batch", 6])
    h = b.op("Transpose", b.op("Gather", weight("table", 11, 8), x), perm=[1, 0, 2])
    h = b.op("RNN", h, weight("w", 1, 8, 8) / 3, weight("r", 1, 8, 8) / 3, hidden_size=8)
    h = b.op("Transpose", b.op("Squeeze", h, b.weight("axis", np.array([1]))), perm=[1, 0, 2])
    h = b.op("Reshape", h, b.op("Abs", b.input("shape", "int64", [3])) - b.weight("one", np.array([1, 0, 0])))
    logits = b.op("Transpose", h @ weight("head", 8, 11), perm=[0, 2, 1])
    b.output("own", b.op("SoftmaxCrossEntropyLoss", logits, labels, ignore_index=0))
    many, one = (session(each, model=b.build(), loss="own") for each in (mode, "none"))
    shape = {"shape": np.array([0, 6, 8])}
    for step in range(3):
        feeds = batch_of(step, kind="tokens")
        feeds["labels"] = np.maximum(feeds["labels"], [1, 0, 0, 0, 0, 0])
        assert_close(many.step(part(feeds, mode) | shape), one.step(feeds | shape))
    assert_close(many.evaluate(feeds, fixed=shape), one.evaluate(feeds, fixed=shape))


@check()
def a_model_for_one_example_is_mapped(mode):
    many, one = session(mode, model=mlp(batch=1)), session("none", model=mlp(batch=1))
    assert_close(many.fit(batch_of(0, rows=35))[0], one.fit(batch_of(0, rows=35))[0])
    assert_close(many.weights(), one.weights())


@check("replicated", "sharded")
def a_memory_limit_in_one_process(mode):
    options = {"model": mlp(64), "optimizer": lambda: ig.optim.SGD(lr=0.1)}
    free = session(mode, **options).plan(batch_of(0, rows=4096))["arena_bytes"]
    limit = int(0.75 * free) if RANK == 1 else None
    many, one = session(mode, memory_limit=limit, **options), session("none", **options)
    feeds = batch_of(0, rows=4096 * COUNT)
    assert_close(many.step(part(feeds, mode)), one.step(feeds))
    assert_close(many.weights(), one.weights())
    assert many.report()["arena_bytes"] <= (limit or free)


@check()
def lora(mode):
    options = {"model": mlp(width=64), "lora": ig.LoRA(["w1", "w3"], rank=2)}
    many, one = follow(mode, steps=4, **options)
    assert mode != "pipeline" or many.report()["weight_bytes"] < one.report()["weight_bytes"]
    many.save_adapter(folder / "adapter")
    many.save_checkpoint(folder / "lora.ckpt")
    for load, name in [(ig.TrainingSession.load_adapter, "adapter"), (ig.TrainingSession.load_checkpoint, "lora.ckpt")]:
        many.step(part(batch_of(9), mode))
        load(many, folder / name)
        assert_close(many.weights(), one.weights())


@check()
def batch_norm(mode):
    options = {"model": cnn(), "training_mode": True, "optimizer": lambda: ig.optim.SGD(lr=0.02, momentum=0.9)}
    for cuts in (None, [0, 5, 7][: COUNT - 1]):
        follow(
            mode, 10, lambda step: batch_of(step, kind="images"), cuts, sync_batch_norm=mode != "pipeline", **options
        )


@check("replicated")
def running_statistics_are_the_mean_of_the_processes(mode):
    feeds = batch_of(0, kind="images")
    many = session(mode, model=cnn(), training_mode=True)
    many.step(part(feeds, mode))
    each = []
    for rows in np.array_split(np.arange(12), COUNT):
        one = session("none", model=cnn(), training_mode=True)
        one.step({name: array[rows] for name, array in feeds.items()})
        each.append(one.weights()["c1.var"])
    np.testing.assert_allclose(many.weights()["c1.var"], np.mean(each, axis=0), rtol=1e-5)


@check()
def weights_come_from_the_first_process(mode):
    assert_close(session(mode, model=mlp(seed=RANK)).weights(), mlp(seed=0).weights(), 0)


@check()
def each_part_has_its_own_dropout(mode):
    feeds = {"x": np.ones((1 if mode != "pipeline" else 4, 7), np.float32)}
    feeds["labels"] = np.zeros(len(feeds["x"]), np.int64)
    masks = session(mode, model=mlp(64, dropout=True), anchors=["dropped"]).step(feeds)["dropped"] == 0
    if mode == "pipeline":
        assert len(np.unique(masks, axis=0)) == 4
    else:
        alone = session("none", model=mlp(64, dropout=True), anchors=["dropped"]).step(feeds)["dropped"] == 0
        assert np.array_equal(masks, alone) == (RANK == 0)


@check("pipeline")
def named_stages_and_anchors(mode):
    stages = ["h1", "h2", "h3"][: COUNT - 1]
    many, _ = follow(mode, steps=3, stages=stages, micro_batches=5, anchors=["logits", "h1", "h2.grad", "x.grad", "w0"])
    assert RANK > 0 or many.report()["weight_bytes"] == 4 * (7 * 24 + 24 + 24 * 24 + 24)
    raises(lambda: session(mode, stages=["h1"] * COUNT), "stages names", kind=ig.OptionError)


@check("pipeline")
def memory_does_not_grow_with_the_micro_batches(mode):
    def arena(micro_batches):
        many = session(mode, micro_batches=micro_batches)
        many.step(batch_of(0, rows=256 * micro_batches))
        return many.report()["arena_bytes"]

    assert arena(24) < 1.5 * arena(8)


@check("pipeline")
def gradients_of_micro_batches_are_added_up_as_they_come(mode):
    """The weights far outweigh the activations, and their gradients come from no plain product."""
    b = ig.Builder(opset=21)
    weight = weights_for(b, 0)
    h = b.input("x", "float32", ["batch", 64, 1, 1])
    for layer in range(4):
        h = b.op("Tanh", b.op("Conv", h, weight(f"w{layer}", 64, 64, 3, 3) / 3, pads=[1] * 4))
    b.output("logits", b.op("Flatten", h))
    feeds = {"x": np.linspace(-1, 1, 16 * 64, dtype=np.float32).reshape(16, 64, 1, 1), "labels": np.arange(16)}
    many, _ = follow(mode, 2, lambda _: feeds, model=b.build(), optimizer=ig.optim.SGD, micro_batches=16)
    report = many.report()
    assert report["arena_bytes"] < 4 * report["weight_bytes"], report


@check()
def plans_may_differ(mode):
    def feeds(step):
        return batch_of(step, rows=2048)

    follow(mode, steps=2, feeds=feeds, recompute={"*": RANK % 2 == 0}, patterns=["default", "minimal"][RANK // 2 % 2])
    follow(mode, steps=2, device="reference")


@check()
def a_failed_step_fails_everywhere_and_changes_nothing(mode):
    many, one = follow(mode, steps=1)
    for name, value, words in [("labels", 99, ["99"]), ("x", np.nan, ["the step was not taken"])]:
        feeds = batch_of(1)
        feeds[name][-1] = value
        raises(lambda feeds=feeds: many.step(part(feeds, mode)), *words, kind=ig.InputError)
    feeds = part(batch_of(1), mode)
    raises(lambda: many.step({**feeds, "stray": feeds["x"]} if RANK == 1 else feeds), "stray", kind=ig.InputError)
    assert_close(many.step(feeds), one.step(batch_of(1)))
    assert_close(many.weights(), one.weights())


@check()
def disagreement_is_an_error_everywhere(mode):
    raises(lambda: session(mode, model=mlp(width=24 + RANK)), "disagree", '"b0"', "[24]", "[25]")
    raises(lambda: session(mode, accumulate=1 + RANK), "accumulate=1", "accumulate=2")
    many = session(mode)
    raises(lambda: many.evaluate(batch_of(0)) if RANK else many.step(batch_of(0)), "at step 1", "in evaluate")
    raises(lambda: many.fit(batch_of(RANK)), "the same, whole data")
    if mode == "pipeline":
        raises(lambda: many.step(batch_of(RANK)), "feeds")
    many.optimizer.lr = 0.1 * (RANK + 1)
    raises(lambda: many.step(batch_of(0)), "optimizer settings")


@check()
def fit_and_evaluate(mode):
    """The last batch has one example, so all processes but one are idle."""
    data, held_out = batch_of(0, rows=31), batch_of(1, rows=13)
    options = {"batch_size": 10, "epochs": 3, "validation": held_out, "keep_best": True, "metrics": ["accuracy", "h1"]}
    many, one = session(mode), session("none")
    for ours, theirs in zip(many.fit(data, log=folder / "log", **options), one.fit(data, **options), strict=True):
        assert_close(ours, theirs)
    assert len((folder / "log").read_text().splitlines()) == 4
    assert_close(many.evaluate(held_out, batch_size=4), one.evaluate(held_out, batch_size=4))
    assert_close(many.weights(), one.weights())


@check()
def fit_with_a_baked_batch_size(mode):
    for model in (mlp(batch=8), mlp(width=16, batch=8)):
        many, one = session(mode, model=model), session("none", model=model)
        assert_close(many.fit(batch_of(0, rows=21))[0], one.fit(batch_of(0, rows=21))[0])
        assert_close(many.weights(), one.weights())


@check("replicated", "sharded")
def ready_made_batches_are_common_or_own(mode):
    batches = [batch_of(step, rows=9) for step in range(3)]
    one = session("none")
    record = one.fit(batches)[0]
    for given in (batches, [part(batch, mode) for batch in batches]):
        many = session(mode)
        assert_close(many.fit(given)[0], record)
        assert_close(many.weights(), one.weights())


@check()
def fit_stops_and_diverges_together(mode):
    many = session(mode)
    assert len(many.fit(batch_of(0), epochs=5, callbacks=lambda _: RANK == 1)) == 1
    data = batch_of(0, rows=40)
    data["x"][27] = np.nan
    raises(lambda: many.fit(data, batch_size=8, shuffle=False), "step 4", "last good weights")
    assert all(np.isfinite(weight).all() for weight in many.weights().values())


@check()
def checkpoints_pass_between_modes(mode):
    """It is written between two updates, so it holds gradients too."""
    many, one = follow(mode, steps=3, accumulate=2)
    many.save_checkpoint(folder / f"{mode}.ckpt")
    expected = [one.step(batch_of(step)) for step in (3, 4, 5)]
    for other in [*MODES, "none"]:
        resumed = session(other, accumulate=2)
        resumed.load_checkpoint(folder / f"{mode}.ckpt")
        for step, result in zip((3, 4, 5), expected, strict=True):
            assert_close(resumed.step(batch_of(step) if other == "none" else part(batch_of(step), other)), result)
        assert_close(resumed.weights(), one.weights())
    resumed = session(mode, accumulate=2)
    resumed.load_checkpoint(folder / f"{mode}.ckpt")
    resumed.save(folder / "trained.onnx")
    assert_close(ig.load(folder / "trained.onnx").weights(), many.weights(), 0)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    failures = {}
    for name, run in CHECKS.items():
        if len(sys.argv) > 2 and not re.search(sys.argv[2], name):
            continue
        try:
            run()
            failures[name] = ""
        except Exception:
            failures[name] = traceback.format_exc()
            print(f"process {RANK}, {name}: {failures[name]}", file=sys.stderr)
    (folder / f"{RANK}.json").write_text(json.dumps(failures))
