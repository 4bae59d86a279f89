"""The losses and optimizers that a model can hold as nodes, and LogCumSumExp."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import intaglio as ig
from differences import assert_gradient
from helpers import assert_close, normal, one_node, run

each_loss = pytest.mark.parametrize("op", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])


@each_loss
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_weighted_losses_and_their_gradients(op, reduction):
    feeds = {
        "x": normal(2, 4, 3, dtype=np.float64),
        "labels": np.array([[0, -100, 3], [2, 2, 1]], np.int32),
        "weights": np.array([0.5, 1, 2, 3]),
    }
    model = one_node(op, feeds, reduction=reduction, ignore_index=-100)
    assert_close(run(model, feeds)[0], ReferenceEvaluator(model).run(None, feeds)[0])
    assert_gradient(model, feeds)


@each_loss
def test_an_ignored_row_may_have_an_infinite_loss(op):
    feeds = {"x": np.array([[-np.inf, 0], [-1, -1]], np.float32), "labels": np.array([7, 1])}
    loss, gradient = run(ig.grad(one_node(op, feeds, ignore_index=7), "y", "x"), feeds)
    assert_close(loss, np.log(2) if op.startswith("Softmax") else 1)
    assert gradient[0].tolist() == [0, 0]


@each_loss
@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_out_of_range_is_refused(op, label):
    feeds = {"x": normal(2, 3), "labels": np.array([0, label])}
    with pytest.raises(ig.InputError, match=f"label {label} is out of range"):
        run(one_node(op, feeds), feeds)


def test_log_cum_sum_exp_and_two_derivatives():
    feeds = {"x": np.array([[-np.inf, 0, 0, 1, -2, 800, 799], [-900, -901, 3, 3, -np.inf, 2, 5]])}
    model = one_node("LogCumSumExp", feeds, opset=29, axis=1)
    assert_close(run(model, feeds)[0], np.logaddexp.accumulate(feeds["x"], 1), 1e-12)
    assert np.isfinite(run(ig.grad(model, "y", "x"), feeds)[1]).all()
    feeds["x"][0, 0] = 0
    assert_gradient(model, feeds, step=1e-4)
    assert_gradient(ig.grad(model, "y", "x", names=["slope"]), feeds, of="slope", step=1e-4)


@pytest.mark.parametrize("count", [0, 3])
@pytest.mark.parametrize(
    ("op", "states", "attributes"),
    [
        ("Adagrad", 1, {"decay_factor": 0.2}),
        ("Adam", 2, {"norm_coefficient_post": 0.1}),
        ("Momentum", 1, {"alpha": 0.9, "beta": 0.3, "mode": "standard"}),
        ("Momentum", 1, {"alpha": 0.9, "beta": 0.3, "mode": "nesterov"}),
    ],
)
def test_optimizers_step_several_tensors(op, states, attributes, count):
    feeds = {"rate": np.array(0.1), "count": np.array(count)}
    feeds |= {f"x{i}": np.exp(normal(2 + i % 2, seed=i, dtype=np.float64)) for i in range(2 * (states + 2))}
    outputs = ["y", *(f"y{i}" for i in range(2 * states + 1))]
    model = one_node(op, feeds, domain="ai.onnx.preview.training", outputs=outputs, norm_coefficient=0.1, **attributes)
    for found, expected in zip(run(model, feeds), ReferenceEvaluator(model).run(None, feeds), strict=True):
        assert_close(found, expected)
    assert_gradient(model, feeds)
