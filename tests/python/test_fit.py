"""`fit` and `evaluate`: batches, epochs and metrics."""

import csv
import itertools
import math
import threading
import time
from xml.etree import ElementTree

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


def metrics_in_onnxruntime(model, data):
    (logits,) = run_in_onnxruntime(model, {"x": data["x"]})
    return {
        "loss": cross_entropy(logits, data["labels"]).mean(),
        "accuracy": np.mean(logits.argmax(1) == data["labels"]),
    }


def test_a_fitted_model_is_as_accurate_in_onnxruntime(tmp_path):
    trainer = trainer_for(classifier(), optimizer=ig.optim.AdamW(lr=0.02))
    held_out = examples(203, seed=1)
    history = trainer.fit(examples(500), batch_size=32, epochs=8, validation=held_out)
    trainer.save(path := tmp_path / "trained.onnx")

    onnx.checker.check_model(path, full_check=True)
    expected = metrics_in_onnxruntime(path, held_out)
    assert expected["accuracy"] > 0.9
    assert trainer.evaluate(held_out) == pytest.approx(expected, rel=1e-5)
    assert {name: history[-1][f"val_{name}"] for name in expected} == pytest.approx(expected, rel=1e-5)
    assert history["epoch"] == list(range(1, 9))
    assert history["loss"][-1] < history["loss"][0] / 3


def test_fit_takes_a_step_for_each_batch_and_the_short_last_one():
    data = examples(10)
    fitted, stepped = trainer_for(classifier()), trainer_for(classifier())
    history = fitted.fit(data, batch_size=4, shuffle=False)
    losses = [stepped.step({name: array[i : i + 4] for name, array in data.items()})["loss"] for i in (0, 4, 8)]
    assert_same_arrays(fitted.weights(), stepped.weights())
    assert_close(history["loss"], [np.average(losses, weights=[4, 4, 2])])


def test_shuffling_takes_each_example_once():
    data = examples(37)
    history = trainer_for(classifier(), optimizer=ig.optim.SGD(lr=0)).fit(data, batch_size=5, epochs=2)
    assert_close(history["loss"], [metrics_in_onnxruntime(classifier(), data)["loss"]] * 2)


def test_the_order_follows_the_seed():
    def fitted(seed, *calls):
        trainer = trainer_for(classifier(), seed=seed)
        for epochs in calls:
            trainer.fit(examples(20), batch_size=4, epochs=epochs)
        return trainer.weights()

    assert_same_arrays(fitted(1, 2), fitted(1, 1, 0, 1))
    assert np.any(fitted(1, 2)["w1"] != fitted(2, 2)["w1"])


@pytest.mark.parametrize("batch_size", [None, 1, 7, 1000])
def test_evaluate_does_not_depend_on_the_batch_size(batch_size):
    trainer, data = trainer_for(classifier()), examples(50)
    assert trainer.evaluate(data, batch_size=batch_size) == pytest.approx(metrics_in_onnxruntime(classifier(), data))
    assert_same_arrays(trainer.weights(), ig.load(classifier()).weights())


def test_ignored_labels_do_not_count_in_the_metrics():
    data = examples(20)
    expected = metrics_in_onnxruntime(classifier(), {name: array[7:] for name, array in data.items()})
    data["labels"][:7] = -100
    assert trainer_for(classifier()).evaluate(data, batch_size=4) == pytest.approx(expected)


def linear(batch, rows):
    graph = f"(float[{batch},2,2] x) => (float[{batch},3] logits) {{ f = Reshape(x, shape)  logits = MatMul(f, w) }}"
    return parse(graph, shape=[rows, 4], w=normal(4, 3))


@pytest.mark.parametrize(
    ("model", "batch_size"),
    [(linear(4, 4), None), (linear(4, 4), 4), (linear(1, -1), 4)],
    ids=["baked in", "baked in and given", "only declared"],
)
def test_a_model_with_a_fixed_batch_size_trains_like_an_open_one(model, batch_size):
    data = examples(10)
    data["x"] = data["x"].reshape(10, 2, 2)
    fixed, free = trainer_for(model), trainer_for(linear("n", -1))
    assert fixed.evaluate(data) == pytest.approx(metrics_in_onnxruntime(linear("n", -1), data))
    losses = fixed.fit(data, batch_size=batch_size, epochs=2)["loss"]
    assert_close(losses, free.fit(data, batch_size=4, epochs=2)["loss"])
    assert_close(fixed.weights()["w"], free.weights()["w"])
    assert fixed.model().inputs == ig.load(model).inputs


@pytest.mark.parametrize("count", [5, 6])
@pytest.mark.parametrize(
    "nodes",
    [
        "r = Reshape(x, rows)  p = Softmax(r)  h = Reshape(p, columns)",
        "s = Constant<value=int64[2] {4, -1}>()  r = Reshape(x, s)  p = Softmax(r)  h = Reshape(p, columns)",
        "s = Constant<value_ints=[4, 8, -1]>()  r = Reshape(x, s)  h = ReduceMean<keepdims=0>(r, last)",
        """b = Constant<value_int=4>()  zero = Constant<value_ints=[0]>()  first = Unsqueeze(b, zero)
        rest = Constant<value_ints=[-1]>()  s = Concat<axis=0>(first, rest)
        r = Reshape(x, s)  p = Softmax(r)  h = Reshape(p, columns)""",
        "z = ConstantOfShape(whole)  h = Add(x, z)",
    ],
)
def test_a_short_batch_is_not_cut_up_by_a_size_that_is_baked_in(nodes, count):
    constants = {"rows": [4, -1], "columns": [-1, 8], "last": [2], "whole": [4, 8], "w": normal(8, 3) * 5}
    model = parse(f"(float[4,8] x) => (float[4,3] logits) {{ {nodes}  logits = MatMul(h, w) }}", **constants)
    x, labels = normal(8, 8), np.arange(count) % 3
    logits = np.concatenate([run_in_onnxruntime(model, {"x": half})[0] for half in np.split(x, 2)])
    history = trainer_for(model, optimizer=ig.optim.SGD(lr=0)).fit({"x": x[:count], "labels": labels})
    assert_close(history["loss"], [cross_entropy(logits[:count], labels).mean()])


@pytest.mark.parametrize(("batches", "words"), [(3, "No weight has been trained"), (4, None), (5, "1 of the 4")])
def test_a_run_that_ends_between_updates_says_so(batches, words, caplog):
    trainer_for(classifier(), accumulate=4).fit(examples(batches), batch_size=1)
    assert words in caplog.text if words else not caplog.text


def test_a_batch_larger_than_the_model_allows_is_explained():
    with pytest.raises(ig.Error, match=r"Reshape(.|\n)*declares \[4, 2, 2\]"):
        trainer_for(linear(4, 4)).fit({"x": normal(16, 2, 2), "labels": np.zeros(16, int)}, batch_size=8)
    nodes = "y = Mul(x, w)  r = Reshape(y, rows)  p = Softmax(r)  logits = Reshape(p, columns)"
    model = parse(f"(float[2,4] x) => (float[2,4] logits) {{ {nodes} }}", w=normal(4), rows=[2, -1], columns=[-1, 4])
    with pytest.raises(ig.Error, match="batches of at most 2"):
        trainer_for(model).evaluate(examples(8), batch_size=4)


def test_data_is_converted_and_reshaped_with_a_notice(caplog):
    pixels, labels = np.arange(24, dtype=np.uint8).reshape(6, 4), np.arange(6) % 3
    expected = metrics_in_onnxruntime(linear("n", -1), {"x": pixels.reshape(6, 2, 2).astype("f4"), "labels": labels})
    assert trainer_for(linear("n", -1)).evaluate({"x": pixels, "labels": labels}) == pytest.approx(expected)
    assert "converted to float32" in caplog.text
    assert "reshaped" in caplog.text


def test_regression_finds_the_least_squares_solution():
    x, target = normal(64, 3), normal(64)
    model = parse("(float[n,3] x) => (float[n,1] y) { y = MatMul(x, w) }", w=normal(3, 1))
    trainer = trainer_for(model, loss=ig.losses.MeanSquaredError("y", "t"), optimizer=ig.optim.SGD(lr=0.3))
    trainer.fit({"x": x, "t": target}, batch_size=64, epochs=60)
    solution, residual, *_ = np.linalg.lstsq(x, target)
    assert_close(trainer.weights()["w"].ravel(), solution)
    assert trainer.evaluate({"x": x, "t": target}) == pytest.approx({"loss": residual[0] / 64}, rel=1e-5)


@pytest.mark.parametrize("progress", [True, False, None])
def test_progress_goes_to_standard_error_on_request(progress, capsys):
    trainer_for(classifier()).fit(examples(10), batch_size=4, epochs=2, progress=progress)
    out, err = capsys.readouterr()
    assert not out
    assert "6/6" in err if progress else not err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"data": examples(10) | {"labels": np.zeros(9, int)}}, "labels"),
        ({"data": examples(0)}, "no examples"),
        ({"data": {"x": normal(10, 4)}}, "labels"),
        ({"data": normal(10, 4)}, "data"),
        ({"batch_size": 0}, "batch_size"),
        ({"epochs": -1}, "epochs"),
        ({"validation": {"x": normal(5, 3), "labels": np.zeros(5, int)}}, "validation"),
        ({"data": []}, "no batches"),
        ({"data": [1, 2]}, "dict or a tuple"),
        ({"data": iter([examples(4)]), "epochs": 2}, "only once"),
        ({"data": iter([examples(4)]), "schedule": "cosine"}, "length of the run"),
        ({"data": [examples(4)], "validation_split": 0.5}, "validation_split"),
        ({"validation_split": 1}, "validation_split"),
        ({"batch_size": 11, "drop_last": True}, "leaves nothing"),
        ({"fixed": {"x": normal(10, 4)}}, "both in the data and fixed"),
        ({"pad": {"label": 0}}, '"labels"'),
        ({"metrics": ["acuracy"]}, '"accuracy"'),
        ({"monitor": "val_loss", "patience": 1}, "records only"),
        ({"callbacks": [3]}, "callback"),
        ({"checkpoint_every": 5}, "needs checkpoint"),
        ({"checkpoint": "/no/such/folder/run.ckpt"}, "cannot write"),
        ({"log": "/no/such/folder/log.csv"}, "cannot write"),
        ({"resume": "/no/such/folder/run.ckpt"}, "cannot read"),
    ],
)
def test_wrong_arguments_are_refused_before_any_step(arguments, words):
    trainer = trainer_for(classifier())
    with pytest.raises(ig.Error, match=words):
        trainer.fit(**{"data": examples(10)} | arguments)
    assert_same_arrays(trainer.weights(), ig.load(classifier()).weights())


def test_a_loss_over_flattened_examples_counts_every_row():
    model = parse(
        """(float[n,3] x) => (float[m,1] y, float[m,1] flat) <int64[2] shape = {-1, 1}> {
            flat = Reshape(x, shape) y = Mul(flat, w) }""",
        w=np.full(1, 3, np.float32),
    )
    x = normal(4, 3)
    trainer = ig.TrainingSession(model, loss=ig.losses.MeanSquaredError("y", "flat"), optimizer=ig.optim.SGD())
    assert trainer.evaluate({"x": x})["loss"] == pytest.approx(np.mean((2 * x) ** 2), rel=1e-5)


BATCHES = [examples(size, seed=size) for size in (4, 5, 3)]


def stepped_through(batches, model=None, **options):
    trainer = trainer_for(model or classifier(), **options)
    for batch in batches:
        trainer.step(batch)
    return trainer.weights()


class Loader:
    """As PyTorch's DataLoader: it has a length, and gives lists."""

    def __len__(self):
        return len(BATCHES)

    def __iter__(self):
        return ([batch["x"].astype(np.float64), batch["labels"].astype(np.int32)] for batch in BATCHES)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (BATCHES, {"epochs": 2}),
        (Loader(), {"epochs": 2}),
        (lambda: iter(BATCHES), {"epochs": 2}),
        (iter(BATCHES * 2), {}),
        (itertools.cycle(BATCHES), {"epochs": 3, "steps_per_epoch": 2}),
        (BATCHES, {"epochs": 3, "steps_per_epoch": 2}),
    ],
    ids=["list", "loader", "function", "one-shot", "endless", "restarted"],
)
def test_any_iterable_of_batches_is_a_step_for_each(data, options):
    trainer = trainer_for(classifier())
    history = trainer.fit(data, validation=iter(BATCHES), **options)
    assert_same_arrays(trainer.weights(), stepped_through(BATCHES * 2))
    joined = {name: np.concatenate([batch[name] for batch in BATCHES]) for name in ("x", "labels")}
    expected = metrics_in_onnxruntime(trainer.model(), joined)
    assert history["val_loss"][-1] == pytest.approx(expected["loss"])
    assert trainer.evaluate(Loader()) == pytest.approx(expected)
    assert trainer.evaluate((joined["x"], joined["labels"])) == pytest.approx(expected)


@pytest.mark.parametrize("prefetch", [True, False])
def test_slow_batches_are_loaded_during_the_step_on_the_callers_thread(prefetch):
    trainer, events, buffer = trainer_for(classifier()), [], examples(4)

    def batches():
        for i in range(4):
            events.append(f"load {i}" if threading.current_thread() is threading.main_thread() else "elsewhere")
            for name, array in examples(4, seed=i).items():
                buffer[name][...] = array
            time.sleep(0.002)
            trainer.weights()
            yield buffer

    class Note:
        def on_step(self, progress):
            events.append(f"stepped {progress.step - 1}")

    trainer.fit(batches(), callbacks=Note(), prefetch=prefetch)
    assert "elsewhere" not in events
    assert (events.index("load 2") < events.index("stepped 1")) == prefetch
    assert_same_arrays(trainer.weights(), stepped_through(examples(4, seed=i) for i in range(4)))


def test_drop_last_and_steps_per_epoch_leave_batches_out():
    data = examples(10)
    for options in {"drop_last": True}, {"steps_per_epoch": 2}:
        (trainer := trainer_for(classifier())).fit(data, batch_size=4, shuffle=False, **options)
        expected = stepped_through({name: array[i : i + 4] for name, array in data.items()} for i in (0, 4))
        assert_same_arrays(trainer.weights(), expected)


def tagger(length="t"):
    """Each token's logits also depend on the sum over its sentence's mask."""
    return parse(
        f"""(int32[n,{length}] ids, int64[n,{length}] attention_mask) => (float[n,{length},3] logits)
            <int64[1] one = {{1}}, int64[1] two = {{2}}> {{
            rows = Gather(table, ids)  mask = Cast<to = 1>(attention_mask)  column = Unsqueeze(mask, two)
            kept = Mul(rows, column)  total = ReduceSum(kept, one)  logits = Add(rows, total) }}""",
        table=normal(9, 3),
    )


SENTENCES = [[1, 2, 3], [4], [5, 6], [7, 8, 1, 2, 3], [2, 2]]
RAGGED = {"ids": SENTENCES, "labels": [np.array(ids, np.uint8) % 3 for ids in SENTENCES]}


def padded_by_hand(sentences, length):
    ids = np.array([ids + [0] * (length - len(ids)) for ids in sentences], np.int32)
    return {"ids": ids, "attention_mask": np.int64(ids > 0), "labels": np.where(ids > 0, ids % 3, -100)}


@pytest.mark.parametrize(
    ("length", "options", "lengths"),
    [
        ("t", {"pad": {"ids": 0, "attention_mask": 0, "labels": -100}}, [3, 5, 2]),
        ("t", {"pad": 8}, [3, 5, 2]),
        ("t", {"pad": True, "pad_multiple": 4}, [4, 8, 4]),
        (6, {"pad": 0}, [6, 6, 6]),
    ],
)
@pytest.mark.parametrize("with_mask", [True, False])
def test_ragged_sequences_are_padded_batch_by_batch(length, options, lengths, with_mask):
    data = RAGGED | ({"attention_mask": [[1] * len(ids) for ids in SENTENCES]} if with_mask else {})
    trainer, seen = trainer_for(tagger(length)), []
    note = {"length": lambda batch: seen.append(batch["ids"].shape[1]) or 0}
    trainer.fit(data, batch_size=2, shuffle=False, metrics=note, **options)
    assert seen == lengths
    batches = [padded_by_hand(SENTENCES[i : i + 2], size) for i, size in zip((0, 2, 4), lengths, strict=True)]
    assert_close(trainer.weights()["table"], stepped_through(batches, tagger(length))["table"])
    expected = trainer.evaluate(padded_by_hand(SENTENCES, 6))
    assert trainer.evaluate(data, batch_size=3, **options) == pytest.approx(expected)


def test_examples_are_padded_along_every_axis():
    images = [normal(2, 3), normal(3, 1), normal(1, 2)]
    model = parse("(float[n,h,w] x) => (float[n,h,w] y) { y = Mul(x, a) }", a=np.ones(1, np.float32))
    seen = []
    trainer_for(model, loss="y").evaluate(
        {"x": images}, pad=7, metrics={"m": lambda batch: seen.append(batch["x"]) or 0}
    )
    assert_close(seen[0], [np.pad(x, [(0, 3 - x.shape[0]), (0, 3 - x.shape[1])], constant_values=7) for x in images])


@pytest.mark.parametrize(
    ("length", "data", "pad", "words"),
    [
        ("t", RAGGED, None, r'differ in shape.*pad=\{"ids": 0\}'),
        (4, RAGGED, 0, "size 5, but the model takes 4"),
        ("t", RAGGED, 0.5, "cannot hold"),
        ("t", RAGGED | {"ids": [[2**40], *SENTENCES[1:]]}, 0, "cannot hold"),
        ("t", RAGGED | {"ids": [[[1]], *SENTENCES[1:]]}, 0, "cannot share a batch"),
    ],
)
def test_ragged_data_that_cannot_be_padded_is_explained(length, data, pad, words):
    with pytest.raises(ig.InputError, match=words):
        trainer_for(tagger(length)).fit(data, pad=pad)


@pytest.mark.parametrize("batch", ["n", 4])
def test_fixed_feeds_are_in_every_batch(batch):
    model = parse(
        f"""(float a, float[4] offset, float[{batch},4] x) => (float[{batch},3] logits) {{
            flat = Reshape(x, shape)  moved = Add(flat, offset)  scaled = Mul(moved, a)
            logits = MatMul(scaled, w) }}""",
        shape=[-1 if batch == "n" else 4, 4],
        w=normal(4, 3),
    )
    data, fixed = examples(10), {"a": 0.5, "offset": normal(4)}
    trainer = trainer_for(model)
    trainer.fit(data, batch_size=4, fixed=fixed)
    (plain := trainer_for(linear("n", -1))).fit(data | {"x": (data["x"] + normal(4)) / 2}, batch_size=4)
    assert_close(trainer.weights()["w"], plain.weights()["w"])


def test_metrics_match_numpy():
    data, trainer = examples(21), trainer_for(classifier(), optimizer=ig.optim.SGD(lr=0), anchors=["hidden"])
    logits = run_in_onnxruntime(classifier(), {"x": data["x"]})[0]

    def top2(batch):
        assert batch["hidden"].shape[1] == 8
        return (np.argsort(batch["logits"])[:, 1:] == batch["labels"][:, None]).any(1)

    expected = metrics_in_onnxruntime(classifier(), data)
    expected |= {"perplexity": math.exp(expected["loss"]), "logits": logits.mean()}
    expected["top2"] = np.mean(logits.argmin(1) != data["labels"])
    (record,) = trainer.fit(data, batch_size=4, validation=data, metrics=["accuracy", "perplexity", "logits", top2])
    for prefix in "", "val_":
        assert {name: record[prefix + name] for name in expected} == pytest.approx(expected, rel=1e-5)

    errors = logits - (target := normal(21, 3, dtype=np.float64))
    regression = trainer_for(classifier(), loss=ig.losses.MeanSquaredError("logits", "t"))
    found = regression.evaluate({"x": data["x"], "t": target}, batch_size=4, metrics=["mae", "rmse"])
    assert [found["mae"], found["rmse"]] == pytest.approx([np.abs(errors).mean(), np.sqrt(np.mean(errors**2))])


def test_the_validation_split_is_held_out():
    seen, data = [], examples(20)
    note = {"rows": lambda batch: seen.append(set(batch["x"][:, 0].tolist())) or 0}
    trainer_for(classifier()).fit(data, epochs=2, validation_split=0.25, metrics=note)
    _, trained, held_out, trained_again, _ = seen
    assert (len(trained), len(held_out), len(trained | held_out)) == (15, 5, 20)
    assert trained_again == trained


@pytest.mark.parametrize(
    ("options", "epochs", "best"),
    [({}, 6, 4), ({"min_delta": 0.5}, 4, 4), ({"maximize": True}, 3, 1)],
)
def test_early_stopping_keeps_the_best_weights(options, epochs, best):
    trainer, scores, weights = trainer_for(classifier()), iter([5, 4, 4.5, 3.9, 3.9, math.nan, 1, 1]), []
    history = trainer.fit(
        examples(8),
        epochs=8,
        metrics={"score": lambda _: next(scores)},
        monitor="score",
        patience=2,
        keep_best=True,
        callbacks=[lambda _: weights.append(trainer.weights())],
        **options,
    )
    assert len(history) == epochs
    assert_same_arrays(trainer.weights(), weights[best - 1])


def test_callbacks_see_the_run_and_can_stop_it():
    trainer, steps = trainer_for(classifier()), []

    class Watch:
        def on_step(self, progress):
            steps.append((progress.epoch, progress.step, progress.steps_in_epoch, progress.steps_done))
            with pytest.raises(ig.Error, match="while fit is running"):
                trainer.fit(examples(4))

        def on_epoch(self, record):
            return record["epoch"] == 2

    assert trainer.fit(examples(8), batch_size=4, epochs=5, callbacks=[Watch()])["epoch"] == [1, 2]
    assert steps == [(1, 1, 2, 1), (1, 2, 2, 2), (2, 1, 2, 3), (2, 2, 2, 4)]
    with pytest.raises(TypeError, match="unsupported operand") as raised:
        trainer.fit(examples(8), epochs=5, callbacks=lambda record: record + 1)
    assert not isinstance(raised.value, ig.Error)
    assert trainer.history["epoch"] == [1]


@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_schedule_spans_the_updates_of_the_run(accumulate):
    fitted, stepped = (trainer_for(classifier(), accumulate=accumulate) for _ in range(2))
    history = fitted.fit(BATCHES, epochs=2, schedule=ig.schedules.Cosine())
    for i, batch in enumerate(BATCHES * 2):
        stepped.optimizer.lr = 0.1 * (1 + math.cos(math.pi * (i // accumulate) / (6 // accumulate))) / 2
        stepped.step(batch)
    assert_close(fitted.weights()["w1"], stepped.weights()["w1"], 1e-6, 1e-7)
    assert history["lr"][-1] == pytest.approx(stepped.optimizer.lr)
    assert_close(fitted.step(BATCHES[0])["loss"], stepped.step(BATCHES[0])["loss"])
    assert fitted.optimizer.lr == 0.1


def test_the_log_and_the_curve_follow_the_history(tmp_path):
    log, plot = tmp_path / "log.csv", tmp_path / "loss.svg"
    history = trainer_for(classifier()).fit(
        examples(400), batch_size=1, epochs=3, validation=examples(9), metrics={'a,"b': len}, log=log, plot=plot
    )
    rows = csv.DictReader(log.read_text().splitlines())
    assert [{name: float(cell) for name, cell in row.items()} for row in rows] == history
    lines = ElementTree.parse(plot).findall("{*}polyline")
    steps, means, _ = ([[float(x) for x in point.split(",")] for point in line.get("points").split()] for line in lines)
    assert len(steps) == 300
    assert np.argsort([-y for _, y in means]).tolist() == np.argsort(history["loss"]).tolist()


def test_a_nan_in_the_data_stops_the_run_before_its_batch():
    data, trainer = examples(20), trainer_for(classifier())
    data["x"][13, 2] = np.nan
    with pytest.raises(ig.InputError, match=r'epoch 1, step 4: the loss is -?nan(.|\n)*Example 13 of "x"'):
        trainer.fit(data, batch_size=4, shuffle=False)
    expected = stepped_through({name: array[i : i + 4] for name, array in data.items()} for i in (0, 4, 8))
    assert_same_arrays(trainer.weights(), expected)


@pytest.mark.parametrize(("rate", "epochs"), [(50, 100), (1e300, 71)], ids=["slowly", "in the last step"])
def test_a_run_that_diverges_goes_back_to_good_weights(rate, epochs, tmp_path):
    def regression(lr):
        model = parse("(float[n,3] x) => (float[n,1] y) { y = MatMul(x, w) }", w=normal(3, 1))
        return trainer_for(model, loss=ig.losses.MeanSquaredError("y", "t"), optimizer=ig.optim.SGD(lr, momentum=0.5))

    data, trainer, calm, again = {"x": normal(16, 3), "t": normal(16)}, *(regression(0.01) for _ in range(3))
    calm.fit(data, epochs=64)
    with pytest.raises(ig.InputError, match=r"last good weights(.|\n)*Lower the learning rate"):
        trainer.fit(data, epochs=epochs, schedule=lambda i: 1 if i < 70 else 100 * rate, checkpoint=tmp_path / "c")
    assert_same_arrays(trainer.weights(), calm.weights())
    assert again.fit(data, epochs=100, resume=tmp_path / "c")["loss"][-1] <= calm.history["loss"][-1]
