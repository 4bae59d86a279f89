"""`fit` and `evaluate`: batches, epochs and metrics."""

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


def test_a_batch_larger_than_the_model_allows_is_explained():
    with pytest.raises(ig.Error, match=r"Reshape(.|\n)*declares \[4, 2, 2\]"):
        trainer_for(linear(4, 4)).fit({"x": normal(16, 2, 2), "labels": np.zeros(16, int)}, batch_size=8)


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
