"""Operators that scatter elements, or choose them by their values."""

import ml_dtypes
import numpy as np
import pytest

import intaglio as ig
from helpers import assert_close, normal, parse, run
from single_node import Node

REDUCTIONS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def integers(low, high, *shape):
    return np.random.default_rng([high, *shape]).integers(low, high, shape)


def gradients(node, *wrt, **options):
    return run(ig.grad(node.model(), "y0", wrt), node.feeds, [f"{name}.grad" for name in wrt], **options)


@pytest.mark.parametrize("reduction", ["none", *REDUCTIONS])
@pytest.mark.parametrize(("axis", "shape"), [(0, (7, 4, 5)), (1, (2, 6, 3)), (-1, (3, 1, 9)), (0, (5, 1, 1))])
def test_scatter_elements(reduction, axis, shape):
    node = Node(
        "ScatterElements", normal(3, 4, 5), integers(-3, 3, *shape), normal(*shape), axis=axis, reduction=reduction
    )
    node.assert_agrees_with_onnxruntime()
    node.assert_gradients()


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64, np.int8, np.uint16, np.int64, np.bool_])
def test_scatter_nd_reduces_every_type(reduction, dtype):
    x, updates = integers(0, 4, 3, 2, 4).astype(dtype), integers(0, 3, 6, 4).astype(dtype)
    indices = integers(-2, 2, 6, 2)
    expected = x.copy()
    REDUCTIONS[reduction].at(expected, tuple(indices.T), updates)
    Node("ScatterND", x, indices, updates, reduction=reduction).assert_gives(expected)


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint64])
def test_scattered_mean_of_integers_rounds_down_and_never_overflows(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x, updates = np.array([high, low, 5], dtype), np.array([high, high - 1, low + 1, low, 0], dtype)
    (y,) = Node("ScatterElements", x, [0, 0, 1, 1, 1], updates, reduction="mean").run()
    assert y.tolist() == [high - 1, (3 * low + 1) // 4, 5]


def test_scattered_mean_of_floats():
    x, updates = normal(3, 2), normal(3, 2, seed=1)
    node = Node("ScatterND", x, [[0], [2], [0]], updates, reduction="mean")
    node.assert_gives(np.stack([(x[0] + updates[0] + updates[2]) / 3, x[1], (x[2] + updates[1]) / 2]))
    node.assert_gradients()


@pytest.mark.parametrize("reduction", ["max", "min"])
def test_scatter_shares_gradients_among_ties_and_keeps_nan(reduction):
    x, indices = np.float32([2, 5, np.nan, 1]), np.array([0, 0, 2, 3])
    node = Node("ScatterElements", x, indices, np.float32([2, 2, 1, np.nan]), reduction=reduction)
    node.assert_gives(np.float32([2, 5, np.nan, np.nan]))
    dx, dupdates = gradients(node, "x0", "x2")
    assert_close(dx, [1 / 3, 1, 1, 0])
    assert_close(dupdates, [1 / 3, 1 / 3, 0, 1])


def test_scattered_product_has_two_derivatives_at_zeros():
    x, indices = np.float32([2, 3, 0]), np.array([0, 0, 1, 1, 1, 2])
    node = Node("ScatterElements", x, indices, np.float32([0, 5, 0, 0, 7, 4]), reduction="mul")
    dx, dupdates = gradients(node, "x0", "x2")
    assert_close(dx, [0, 0, 4])
    assert_close(dupdates, [10, 0, 0, 0, 0, 0])
    twice = ig.grad(ig.grad(node.model(), "y0", "x2"), "x2.grad", "x2", names=["curvature"])
    assert_close(run(twice, node.feeds, ["curvature"])[0], [2, 2, 21, 21, 0, 0])


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize(("axis", "k"), [(0, 3), (1, 2), (-1, 7), (1, 0)])
def test_top_k(largest, axis, k):
    for x in (normal(3, 40, 7), integers(-3, 3, 3, 40, 7), integers(-3, 3, 3, 40, 7).astype(np.int32)):
        Node("TopK", x, [k], outputs=2, axis=axis, largest=largest).assert_agrees_with_onnxruntime()
    Node("TopK", normal(3, 4, 7), [k], outputs=2, axis=axis, largest=largest).assert_gradients()


def test_top_k_orders_special_values_and_large_integers():
    x = np.float32([-0.0, np.inf, 0, -np.nan, -np.inf, -1e-45])
    assert Node("TopK", x, outputs=2, opset=9, k=6).run()[1].tolist() == [3, 1, 0, 2, 5, 4]
    for x in (np.int64([2**62, -(2**63), 2**62 + 1]), np.uint64([2**64 - 2, 1, 2**64 - 1])):
        assert Node("TopK", x, [3], outputs=2).run()[1].tolist() == [2, 0, 1]


def test_one_session_follows_shapes_that_depend_on_the_data():
    model = parse(
        "(float[5] x) => (float[n] y) { k = Greater(x, zero)  c = Compress(x, k)  y = Mul(c, c) }", zero=np.float32(0)
    )
    session = ig.InferenceSession(ig.grad(model, "y", "x"), threads=1)
    for x in np.float32([[1, -2, 3, 4, -5], [-1, 2, 3, -4, 5], [-1] * 5, [1, -1, -1, -1, -1]]):
        y, dx = session.run(None, {"x": x})
        assert_close(y, x[x > 0] ** 2)
        assert_close(dx, 2 * np.maximum(x, 0))


@pytest.mark.parametrize("x", [np.float32([[0, np.nan], [-0.0, 1e-40]]), integers(0, 2, 2, 1, 4) > 0, np.zeros((2, 0))])
def test_non_zero(x):
    Node("NonZero", x).assert_gives(np.array(np.nonzero(x)))


@pytest.mark.parametrize("axis", [None, 0, -1])
@pytest.mark.parametrize("condition", [[True, False], [False], [False, True, True, True, True]])
def test_compress(axis, condition):
    Node("Compress", normal(3, 4), condition, axis=axis).assert_agrees_with_onnxruntime()


@pytest.mark.parametrize("sort", [0, 1])
@pytest.mark.parametrize("axis", [None, 0, 1, -1])
def test_unique(sort, axis):
    x = integers(-1, 1, 9, 2, 2).astype(np.float32)
    Node("Unique", x, outputs=4, axis=axis, sorted=sort).assert_agrees_with_onnxruntime()


def test_unique_gives_its_gradient_to_first_occurrences():
    assert_close(gradients(Node("Unique", np.float32([3, 1, 3, 2, 1])), "x0")[0], [1, 1, 0, 1, 0])
    assert [each.shape for each in Node("Unique", np.float32([]), outputs=4).run()] == [(0,)] * 4


def test_strings():
    words = np.array(["pear", "", "fig", "pear"], object)
    assert [each.tolist() for each in Node("Unique", words, outputs=2).run()] == [["", "fig", "pear"], [1, 2, 0]]
    assert Node("NonZero", words).run()[0].tolist() == [[0, 2, 3]]
    assert Node("ScatterElements", words, [1], words[2:3]).run()[0].tolist() == ["pear", "fig", "fig", "pear"]
    with pytest.raises(ig.Error, match="strings can only be replaced"):
        Node("ScatterElements", words, [1], words[2:3], reduction="add").run()


@pytest.mark.parametrize("batch_axis", [0, 1])
def test_reverse_sequence(batch_axis):
    node = Node("ReverseSequence", normal(4, 4, 2), [4, 0, 1, 3], batch_axis=batch_axis, time_axis=1 - batch_axis)
    node.assert_agrees_with_onnxruntime()
    node.assert_gradients()


def test_center_crop_pad():
    x = normal(2, 7, 4)
    Node("CenterCropPad", x, [7, 4], axes=[-1, 1]).assert_gives(np.pad(x[:, 1:5], [(0, 0), (0, 0), (1, 2)]))


def test_col2im():
    node = Node("Col2Im", normal(2, 12, 12), [5, 6], [2, 3], strides=[2, 1], dilations=[1, 2], pads=[1, 0, 1, 2])
    node.assert_agrees_with_onnxruntime()
    node.assert_gradients()


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (Node("ScatterElements", normal(3), [3], normal(1)), "index 3 is out of range"),
        (Node("ScatterElements", normal(3, 1), [[0, 0]], normal(1, 2)), "reach past"),
        (Node("ScatterElements", normal(3), [0, 1], normal(1)), "the updates are"),
        (Node("ScatterND", normal(3), [[0]], normal(1), reduction="median"), "median"),
        (Node("TopK", normal(3), [4], outputs=2), "k is 4"),
        (Node("ReverseSequence", normal(3, 1), [4]), "length 4 is not between 0 and 3"),
        (Node("CenterCropPad", normal(3, 1), [4]), "does not fit"),
        (Node("Col2Im", normal(1, 4, 5), [3, 3], [2, 2]), "has 4 blocks"),
    ],
)
def test_bad_input_is_refused(node, message):
    with pytest.raises(ig.Error, match=message):
        node.run()
