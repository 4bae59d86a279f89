"""Losses, against PyTorch; their sums; and those that are written with the Builder."""

import json

import numpy as np
import pytest

import intaglio as ig
from helpers import ENGINES, assert_close, cross_entropy, normal, parse, trainer_for
from recipes import LOSS_OPTIMIZER, LOSSES, MLP_WEIGHTS, RECORD, sequence_batches

PYTORCH = json.loads(RECORD.read_text())
BATCHES = list(sequence_batches())
each_engine = pytest.mark.parametrize("options", ENGINES.values(), ids=ENGINES)


def perceptron(batch="n"):
    return parse(
        f"""(float[{batch},6,4] x) => (float[{batch},6,3] logits) {{
            a = MatMul(x, w1)  b = Add(a, b1)  c = Tanh(b)  d = MatMul(c, w2)  logits = Add(d, b2)
            softmax = Softmax(logits)  log_softmax = LogSoftmax(logits)  sigmoid = Sigmoid(logits)
            squared = Mul(sigmoid, sigmoid)  time_first = Transpose<perm = [1, 0, 2]>(logits) }}""",
        **MLP_WEIGHTS,
    )


def focal():
    b = ig.Builder()
    scores = b.op("Transpose", b.input("scores", "float32", ["n", 6, 3]), perm=[0, 2, 1])
    each = b.op("SoftmaxCrossEntropyLoss", scores, b.input("labels", "int64", ["n", 6]), reduction="none")
    doubt = 1 - b.op("Exp", 0 - each)
    penalty = b.op("ReduceSumSquare", b.input("w1", "float32", [4, 8]), keepdims=0)
    b.output("focal", b.op("ReduceMean", doubt * doubt * each, keepdims=0) + 0.01 * penalty)
    return ig.losses.Custom(b.build(), inputs={"scores": "logits"}), ["labels"]


def loss_named(name):
    """The loss, and the names that it reads."""
    if name == "focal":
        return focal()
    if name == "weighted sum":
        parts = ig.losses.CrossEntropy("logits", "labels"), 2 * ig.losses.MeanSquaredError("sigmoid", "bits")
        return np.float32(0.5) * sum(parts) - ig.losses.Tensor("logits") / 100, ["labels", "bits"]
    kind, prediction, target, settings = LOSSES[name]
    return getattr(ig.losses, kind)(prediction, target, **settings), [target, *map(str, settings.values())]


def feeds_of(batch, names, rows=None):
    return {name: batch[name][:rows] for name in ["x", *names] if name in batch}


@each_engine
@pytest.mark.parametrize("name", [*LOSSES, "weighted sum", "focal"])
def test_losses_follow_pytorch(name, options):
    loss, names = loss_named(name)
    trainer = trainer_for(perceptron(), loss=loss, optimizer=ig.optim.SGD(**LOSS_OPTIMIZER[1]), **options)
    assert_close(
        [trainer.step(feeds_of(batch, names))["loss"] for batch in BATCHES], PYTORCH[name]["losses"], 2e-5, 1e-6
    )
    for key, values in PYTORCH[name]["weights"].items():
        assert_close(trainer.weights()[key].ravel()[:3], values, 1e-4, 2e-6)


@pytest.mark.parametrize("name", ["class weights", "soft", "BCE of a sigmoid", "KL", "cosine of pairs", "CTC", "focal"])
def test_evaluating_in_batches_gives_the_loss_of_the_whole(name):
    """The last batch is short, and where the model has a fixed size it is filled up."""
    loss, names = loss_named(name)
    for batch in ("n", 3):
        found = trainer_for(perceptron(batch), loss=loss).evaluate(feeds_of(BATCHES[0], names), batch_size=3)
        assert_close(found["loss"], PYTORCH[name]["losses"][0], 1e-5)


def test_accuracy_counts_each_prediction_once():
    batch = BATCHES[0]
    logits = np.tanh(batch["x"] @ MLP_WEIGHTS["w1"] + MLP_WEIGHTS["b1"]) @ MLP_WEIGHTS["w2"] + MLP_WEIGHTS["b2"]
    for name, are_right in {
        "class weights": (logits.argmax(2) == batch["some_labels"])[batch["some_labels"] >= 0],
        "soft": logits.argmax(2) == batch["shares"].argmax(2),
        "BCE": (logits > 0) == batch["bits"],
        "weighted sum": logits.argmax(2) == batch["labels"],
    }.items():
        loss, names = loss_named(name)
        found = trainer_for(perceptron(), loss=loss).evaluate(feeds_of(batch, names), batch_size=3)
        assert_close(found["accuracy"], are_right.mean())


def test_settings_may_be_text_as_the_command_line_gives_them():
    def loss(**settings):
        return ig.losses.Loss._of(ig._core.named_loss("cross-entropy", "logits", "some_labels", settings))

    trainer = trainer_for(perceptron(), loss=loss(weight="0.5,2,1.25", label_smoothing="0.2", shift="false", axis="2"))
    assert_close(trainer.step(feeds_of(BATCHES[0], ["some_labels"]))["loss"], PYTORCH["both"]["losses"][0])
    for settings in ({"weight": "1,"}, {"axis": "1.5"}, {"axis": 1.5}, {"label_smoothing": ""}, {"delta": "1"}):
        with pytest.raises(ig.OptionError, match=next(iter(settings))):
            loss(**settings)


def test_a_formula_is_not_saved():
    loss, names = focal()
    trainer = trainer_for(perceptron(), loss=loss, optimizer=ig.optim.SGD(lr=0))
    trainer.step(feeds_of(BATCHES[0], names))
    assert trainer.model().to_bytes() == trainer_for(perceptron()).model().to_bytes()


def test_a_formula_may_have_shapes_that_depend_on_values():
    formula = parse("""(float[n] y, bool[n] keep) => (float[m] kept) { s = Mul(y, y)  kept = Compress(s, keep) }""")
    trainer = plain(ig.losses.Custom(formula), anchors=["w.grad"])
    for keep in (normal(6) > 0, normal(6) > -1):
        x = normal(6, seed=1)
        out = trainer.step({"x": x, "keep": keep})
        assert_close([out["loss"], out["w.grad"][0]], [np.sum(x[keep] ** 2), 2 * x[keep].sum()])


def plain(loss, nodes="y = Add(x, w)", dtype="float", **options):
    """Its first prediction is its input, and it stays so."""
    w = np.zeros(1, {"float": "f4", "double": "f8", "float16": "f2"}[dtype])
    model = parse(f"({dtype}[] x) => ({dtype}[] y) {{ {nodes} }}", w=w)
    return trainer_for(model, loss=loss, optimizer=ig.optim.SGD(lr=0), **options)


@pytest.mark.parametrize("nodes", ["y = Add(x, w)", "z = Add(x, w)  p = Sigmoid(z)  y = Flatten<axis = 0>(p)"])
def test_binary_cross_entropy_of_large_logits(nodes):
    z, t = np.float32([[-300, 300, 0, 40]]), np.array([[True, False, True, True]])
    out = plain(ig.losses.BinaryCrossEntropy("y", "t"), nodes, anchors=["x.grad"]).step({"x": z, "t": t})
    assert_close(out["loss"], (600 + np.log(2)) / 4)
    assert_close(out["x.grad"], np.array([[-1, 1, -0.5, 0]]) / 4)


@pytest.mark.parametrize(("dtype", "numpy_dtype", "tolerance"), [("double", "f8", 1e-12), ("float16", "f2", 1e-6)])
def test_other_float_types(dtype, numpy_dtype, tolerance):
    x, labels, weight = normal(6, 3).astype(numpy_dtype), np.arange(6) % 3, np.array([0.1, 0.2, 0.3])
    loss = ig.losses.CrossEntropy("y", "t", weight=weight) + ig.losses.Huber("y", "u", delta=100)
    expected = np.average(cross_entropy(x, labels), weights=weight[labels]) + np.mean(x.astype("f8") ** 2) / 2
    assert_close(plain(loss, dtype=dtype).step({"x": x, "t": labels, "u": 0 * x})["loss"], expected, tolerance, 0)


def test_a_class_that_is_masked_out_costs_nothing():
    x, t = np.float32([[0, 0, -np.inf]]), np.float32([[0.5, 0.5, 0]])
    for loss, expected in ((ig.losses.CrossEntropy("y", "t"), np.log(2)), (ig.losses.KLDivergence("y", "t"), 0)):
        out = plain(loss, anchors=["x.grad"]).step({"x": x, "t": t})
        assert_close(out["loss"], expected)
        assert_close(out["x.grad"], [[0, 0, 0]])


def test_unsquashing_is_announced(caplog):
    feeds = {"x": normal(2, 3), "t": np.arange(2)}
    plain(ig.losses.CrossEntropy("y", "t"), "z = Add(x, w)  y = LogSoftmax(z)").step(feeds)
    assert not caplog.messages
    plain(ig.losses.CrossEntropy("y", "t"), "z = Add(x, w)  y = Softmax(z)").step(feeds)
    assert "unsquash=False" in caplog.text


@pytest.mark.parametrize(
    ("loss", "feeds", "message"),
    [
        (ig.losses.CrossEntropy("y", "t", weight=[1, 2]), {"t": np.zeros((2, 2), int)}, '2 numbers, but "y" has 3'),
        (ig.losses.CrossEntropy("y", "t"), {"t": np.full((2, 2, 3), -1.0)}, "needs probabilities"),
        (ig.losses.CrossEntropy("y", "t"), {"t": np.zeros((2, 2))}, "must be integers"),
        (ig.losses.BinaryCrossEntropy("y", "t"), {"t": np.full((2, 2, 3), 2)}, '"t" holds 2'),
        (ig.losses.BinaryCrossEntropy("y", "t", from_logits=False), {"t": np.ones((2, 2, 3))}, '"y" holds'),
        (ig.losses.L1("y", "t"), {"t": np.zeros((2, 1, 3))}, "has the shape"),
        (ig.losses.Huber("y", "t"), {"t": np.full((2, 2, 3), "a")}, '"t"'),
        (ig.losses.Cosine("y", "x", labels="t"), {"t": np.zeros((2, 2))}, "must be 1 or -1"),
        (ig.losses.CTC("y", "t"), {"t": np.ones((2, 2), int)}, "too long for its frames"),
        (ig.losses.CTC("y", "t"), {"t": np.ones((3, 1), int)}, "batch_first=True"),
        (ig.losses.CTC("y", "t"), {"t": np.full((2, 1), 3)}, "label"),
        (ig.losses.CTC("y", "t", input_lengths="n"), {"t": np.ones((2, 1), int)}, '"n" was not fed'),
        (ig.losses.L1("y", "t") + "missing", {}, '"missing"'),
        (ig.losses.Custom(parse("(float[2] a) => (float[2] b) { b = Neg(a) }")), {}, "reads no tensor"),
        (ig.losses.Custom(parse("(float[2] y) => (float[2] b) { b = Neg(y) }")), {}, "formula does not take"),
    ],
)
def test_faulty_operands_are_refused(loss, feeds, message):
    with pytest.raises(ig.Error, match=message):
        plain(loss).step({"x": normal(2, 2, 3), **feeds})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ig.losses.L1("y", "t", reduction="none"), "mean or sum"),
        (lambda: ig.losses.Huber("y", "t", delta=0), "positive"),
        (lambda: ig.losses.CrossEntropy("y", "t", label_smoothing=2), "from 0 to 1"),
        (lambda: ig.losses.CrossEntropy("y", "t", weight=[1, -1]), "at least 0"),
        (lambda: ig.losses.CrossEntropy("y", "t", weights=[1]), "weights"),
        (lambda: np.nan * ig.losses.L1("y", "t"), "finite"),
        (lambda: ig.losses.L1("y", "t") + 1, "can be added"),
    ],
)
def test_faulty_settings_are_refused(make, message):
    with pytest.raises(ig.OptionError, match=message):
        make()
