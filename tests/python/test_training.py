"""Training steps: losses, optimizers, anchors, normalisation and dropout."""

import json

import numpy as np
import onnx
import pytest

import intaglio as ig
from helpers import (
    ENGINES,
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
from recipes import CNN_WEIGHTS, MLP_WEIGHTS, OPTIMIZERS, RECORD, cnn_batches, mlp_batches

PYTORCH = json.loads(RECORD.read_text())
each_engine = pytest.mark.parametrize("options", ENGINES.values(), ids=ENGINES)


def optimizer_named(name):
    kind, arguments = OPTIMIZERS[name]
    return getattr(ig.optim, kind)(**arguments)


def assert_follows(trainer, batches, recorded):
    assert_close([trainer.step(batch)["loss"] for batch in batches], recorded["losses"], 2e-5, 1e-6)
    for name, values in recorded["weights"].items():
        assert_close(trainer.weights()[name].ravel()[:3], values, 1e-4, 2e-6)


@each_engine
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizers_follow_pytorch(name, options):
    trainer = trainer_for(classifier(), optimizer=optimizer_named(name), **options)
    trainer.set_weights(MLP_WEIGHTS)
    assert_follows(trainer, mlp_batches(), PYTORCH[name])


def cnn(normalize="b = BatchNormalization(a, scale, shift, mean, var)"):
    return parse(
        f"""(float[n,2,8,8] x) => (float[n,3] logits) {{
            a = Conv<pads = [1, 1, 1, 1]>(x, filter1)  {normalize}  c = Relu(b)
            d = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(c)
            e = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(d, filter2, bias)  f = Relu(e)  g = Flatten(f)
            logits = Gemm<transB = 1>(g, head) }}""",
        **CNN_WEIGHTS,
        mean=np.zeros(5, np.float32),
        var=np.ones(5, np.float32),
    )


IN_TRAINING = "b, m, v = BatchNormalization<training_mode = 1>(a, scale, shift, mean, var)"


@each_engine
@pytest.mark.parametrize(("model", "training_mode"), [(cnn(), True), (cnn(IN_TRAINING), None)], ids=["asked", "filed"])
def test_a_cnn_with_batch_normalization_follows_pytorch(model, training_mode, options):
    trainer = trainer_for(model, optimizer=optimizer_named("momentum"), training_mode=training_mode, **options)
    assert_follows(trainer, cnn_batches(), PYTORCH["cnn"])


@each_engine
def test_running_statistics_are_updated_as_onnx_defines(options):
    trainer = trainer_for(cnn(), training_mode=True, anchors=["a"], **options)
    mean, var = np.zeros(5), np.ones(5)
    for batch in cnn_batches()[:3]:
        a = trainer.step(batch)["a"]
        mean, var = 0.9 * mean + 0.1 * a.mean((0, 2, 3)), 0.9 * var + 0.1 * a.var((0, 2, 3))
    assert_close(trainer.weights()["mean"], mean)
    assert_close(trainer.weights()["var"], var)
    assert trainer.frozen.keys() == {"mean", "var"}


@pytest.mark.parametrize(("model", "training_mode"), [(cnn(), None), (cnn(IN_TRAINING), False)], ids=["filed", "asked"])
def test_statistics_stay_in_inference_mode(model, training_mode):
    trainer = trainer_for(model, training_mode=training_mode)
    batch = cnn_batches()[0]
    (logits,) = run_in_onnxruntime(cnn(), {"x": batch["x"]})
    assert_close(trainer.step(batch)["loss"], cross_entropy(logits, batch["labels"]).mean())
    assert_close(trainer.weights()["var"], np.ones(5), 0, 0)


def test_evaluating_and_saving_use_inference_mode():
    trainer = trainer_for(cnn(IN_TRAINING))
    for batch in cnn_batches():
        trainer.step(batch)
    before = trainer.weights()
    onnx.checker.check_model(trainer.model().to_bytes(), full_check=True)
    expected = cnn()
    for tensor in expected.graph.initializer:
        tensor.raw_data = before[tensor.name].tobytes()
    (logits,) = run_in_onnxruntime(expected, {"x": batch["x"]})
    assert_close(run_in_onnxruntime(trainer.model(), {"x": batch["x"]})[0], logits)
    assert_close(trainer.evaluate(batch)["loss"], cross_entropy(logits, batch["labels"]).mean())
    assert_same_arrays(trainer.weights(), before)


def dropping(filed=False, **options):
    graph = "(float[n] x) => (float[n] y, float[n] z) { h = Mul(x, w)  y = Dropout(h, p, on)  z = Dropout(h, p, on) }"
    model = parse(graph, w=np.ones(1, np.float32), p=np.float32(0.25), on=filed)
    return trainer_for(model, loss="y", optimizer=ig.optim.SGD(lr=0), anchors=["y", "z", "h.grad"], **options)


ONES = {"x": np.ones(10000, np.float32)}


def test_dropout_draws_anew_for_each_node_and_step():
    trainer = dropping(training_mode=True)
    first, second = trainer.step(ONES), trainer.step(ONES)
    assert_close(np.unique(first["y"]), [0, 4 / 3])
    assert_close(first["h.grad"], first["y"])
    assert np.mean(first["y"] == 0) == pytest.approx(0.25, abs=0.02)
    for other in (first["z"], second["y"]):
        assert np.mean((first["y"] == 0) & (other == 0)) == pytest.approx(0.25**2, abs=0.015)


def test_dropout_depends_on_the_seed_alone():
    mask = dropping(True, seed=5).step(ONES)["y"] == 0
    for options in [*ENGINES.values(), {"threads": 2}]:
        np.testing.assert_array_equal(dropping(True, seed=5, **options).step(ONES)["y"] == 0, mask)
    assert np.any((dropping(True, seed=6).step(ONES)["y"] == 0) != mask)


def test_dropout_is_off_unless_asked_for_and_in_the_saved_model():
    assert_close(dropping().step(ONES)["y"], ONES["x"])
    assert_close(dropping(True, training_mode=False).step(ONES)["y"], ONES["x"])
    assert_close(run_in_onnxruntime(dropping(True).model(), ONES)[0], ONES["x"])
    assert dropping(True).evaluate(ONES, batch_size=10000)["loss"] == 10000


def test_training_mode_with_nothing_to_switch_gives_a_notice(caplog):
    trainer_for(classifier(), training_mode=True)
    assert "no BatchNormalization or Dropout" in caplog.text


@each_engine
def test_anchors_are_from_before_the_update(options):
    trainer = trainer_for(classifier(), anchors=["logits", "w2", "w2.grad", "x.grad", "loss"], **options)
    batch, w = examples(6), ig.load(classifier()).weights()
    hidden = np.tanh(batch["x"] @ w["w1"] + w["b1"])
    logits = hidden @ w["w2"] + w["b2"]
    error = (np.exp(logits) / np.exp(logits).sum(1, keepdims=True) - np.eye(3)[batch["labels"]]) / 6
    expected = {
        "loss": cross_entropy(logits, batch["labels"]).mean(),
        "logits": logits,
        "w2": w["w2"],
        "w2.grad": hidden.T @ error,
        "x.grad": (error @ w["w2"].T * (1 - hidden**2)) @ w["w1"].T,
    }
    out = trainer.step(batch)
    assert_close(trainer.weights()["w2"], w["w2"] - 0.1 * expected["w2.grad"])
    trainer.step(batch)
    assert out.keys() == expected.keys()
    for name, value in expected.items():
        assert_close(out[name], value)


def shifted(loss, nodes="logits = Add(x, w)", **options):
    """Trains a model whose first prediction is its input."""
    return trainer_for(
        parse(f"(float[] x) => (float[] logits) {{ {nodes} }}", w=np.zeros(1, "f4")), loss=loss, **options
    )


def test_optimizer_settings_change_without_compiling():
    trainer = shifted("logits", optimizer=ig.optim.SGD(lr=1))
    feeds = {"x": np.zeros(1, np.float32)}
    trainer.step(feeds)
    trainer.optimizer.lr = 0.25
    trainer.step(feeds)
    trainer.optimizer.weight_decay = 2
    trainer.step(feeds)
    assert_close(trainer.weights()["w"], [-1.25 - 0.25 * (1 - 2 * 1.25)])
    assert trainer.report()["compilations"] == 1


def test_momentum_can_start_later():
    trainer = shifted("logits", optimizer=ig.optim.SGD(lr=1))
    feeds = {"x": np.zeros(1, np.float32)}
    trainer.step(feeds)
    trainer.optimizer.momentum = 0.5
    trainer.step(feeds)
    trainer.step(feeds)
    assert_close(trainer.weights()["w"], [-1 - 1 - 1.5])


@pytest.mark.parametrize("dtype", [np.int64, np.int32, np.uint8])
def test_cross_entropy_of_large_logits(dtype):
    x, labels = normal(6, 5) * 1000, np.arange(6) % 5
    loss = shifted(ig.losses.CrossEntropy("logits", "t")).step({"x": x, "t": labels.astype(dtype)})["loss"]
    assert_close(loss, cross_entropy(x, labels).mean())


def test_cross_entropy_options():
    x, labels = normal(2, 4, 5), np.array([[1, -100, 2, 3], [0, 4, -100, 1]])
    each = np.where(labels < 0, np.nan, cross_entropy(x, labels % 5))

    def loss(x, labels, **options):
        return shifted(ig.losses.CrossEntropy("logits", "t", **options)).step({"x": x, "t": labels})["loss"]

    assert_close(loss(x, labels), np.nanmean(each))
    assert_close(loss(x, labels[..., None]), np.nanmean(each))
    assert_close(loss(x.transpose(0, 2, 1), labels, axis=1), np.nanmean(each))
    assert_close(loss(x, labels % 5, ignore_index=0), cross_entropy(x, labels % 5)[labels > 0].mean())
    assert_close(loss(x, labels % 5, shift=True), cross_entropy(x[:, :-1], labels[:, 1:] % 5).mean())


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
def test_cross_entropy_does_not_squash_twice(op):
    x, labels = normal(6, 5) * 100, np.arange(6) % 5
    trainer = shifted(ig.losses.CrossEntropy("logits", "t"), f"h = Add(x, w)  p = {op}(h)  logits = Identity(p)")
    assert_close(trainer.step({"x": x, "t": labels})["loss"], cross_entropy(x, labels).mean())


@pytest.mark.parametrize(("predicted", "given"), [((6, 2), (6, 2)), ((6, 1), (6,)), ((6,), (6, 1))])
def test_mean_squared_error(predicted, given):
    x, target = normal(*predicted), normal(*given, seed=1)
    trainer = shifted(ig.losses.MeanSquaredError("logits", "t"))
    error = x.ravel() - target.ravel()
    assert_close(trainer.step({"x": x, "t": target})["loss"], np.mean(error**2))
    assert_close(trainer.weights()["w"], [-0.1 * 2 * error.mean()])


def test_a_float16_model_keeps_updates_too_small_for_its_type():
    model = parse("(float16[1,2] x) => (float16[1] y) { y = MatMul(x, w) }", w=np.ones(2, np.float16))
    trainer = trainer_for(model, loss="y", optimizer=ig.optim.SGD(lr=1e-4))
    for _ in range(100):
        trainer.step({"x": np.ones((1, 2), np.float16)})
    np.testing.assert_array_equal(trainer.weights()["w"], np.full(2, 0.99, np.float16), strict=True)
    onnx.checker.check_model(trainer.model().to_bytes(), full_check=True)


def test_a_frozen_weight_that_was_packed_can_be_replaced():
    model = parse(
        "(float[9,40] x) => (float[9,70] y) { h = Mul(x, s)  y = MatMul(h, w) }", s=normal(40), w=normal(40, 70)
    )
    trainer = trainer_for(model, loss="y", optimizer=ig.optim.SGD(lr=0), freeze=["w"], anchors=["y"])
    for seed in range(3):
        trainer.set_weights({"w": normal(40, 70, seed=seed)})
        assert_close(trainer.step({"x": normal(9, 40)})["y"], normal(9, 40) * normal(40) @ normal(40, 70, seed=seed))
