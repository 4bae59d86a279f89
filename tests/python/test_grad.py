"""`ig.grad`, against derivatives worked out on paper and finite differences."""

import numpy as np
import onnx
import pytest

import intaglio as ig
from helpers import ENGINES, assert_close, normal, one_node, parse, run

W = normal(3, 2)
each_engine = pytest.mark.parametrize("options", ENGINES.values(), ids=ENGINES)


def layer():
    return parse("(float[n,3] x, float[2] idle) => (float[n,2] y) { h = MatMul(x, w)  y = Sin(h) }", w=W)


@each_engine
def test_inputs_initializers_and_intermediates_at_any_shape(options):
    model = ig.grad(layer(), of="y", wrt=["x", "w", "h", "y", "idle"])
    assert [output.name for output in model.outputs] == ["y", "x.grad", "w.grad", "h.grad", "y.grad", "idle.grad"]
    session = ig.InferenceSession(model.to_bytes(), **options)
    for rows in (1, 7, 0):
        x = normal(rows, 3)
        dh = np.cos(x @ W)
        expected = [np.sin(x @ W), dh @ W.T, x.T @ dh, dh, np.ones_like(dh), np.zeros(2)]
        for found, wanted in zip(session.run(None, {"x": x, "idle": normal(2)}), expected, strict=True):
            assert_close(found, wanted)


def test_the_result_is_valid_onnx():
    model = ig.grad(layer(), of="y", wrt=["x", "w", "h"], grad_output="dy")
    onnx.checker.check_model(model.to_bytes())
    assert model.inputs[-1] == ig.ValueInfo("dy", np.dtype("float32"), ["n", 2])


def test_an_intermediate_can_be_differentiated_and_weighted():
    model = ig.grad(layer(), of="h", wrt="x", grad_output="dh")
    onnx.checker.check_model(model.to_bytes())
    assert_close(run(model, {"x": normal(5, 3), "dh": normal(5, 2)}, ["x.grad"])[0], normal(5, 2) @ W.T)


def test_grad_output_weights_the_elements():
    x, dy = normal(5, 3), normal(5, 2)
    model = ig.grad(layer(), of="y", wrt="x", grad_output="dy", names=["dx"])
    assert_close(run(model, {"x": x, "dy": dy}, ["dx"])[0], (dy * np.cos(x @ W)) @ W.T)
    with pytest.raises(ig.Error, match=r"\[4, 2\]"):
        run(model, {"x": x, "dy": dy[:4]}, ["dx"])


@each_engine
def test_higher_derivatives(options):
    x = normal(9)
    model = ig.grad(parse("(float[9] x) => (float[9] y) { c = Cosh(x)  y = Mul(x, c) }"), of="y", wrt="x", names=["d1"])
    model = ig.grad(ig.grad(model, of="d1", wrt="x", names=["d2"]), of="d2", wrt="x", names=["d3"])
    cosh, sinh = np.cosh(x), np.sinh(x)
    expected = [x * cosh, cosh + x * sinh, 2 * sinh + x * cosh, 3 * cosh + x * sinh]
    assert_close(run(model, {"x": x}, **options), expected)


@each_engine
def test_second_derivatives_of_a_convolutional_network(options):
    shapes = {"w": (3, 2, 3, 3), "scale": (3,), "shift": (3,), "head": (12, 4)}
    model = parse(
        """(double[2,2,4,4] x) => (double[2,4] y) {
            a = Conv<pads = [1, 1, 1, 1]>(x, w)  b = InstanceNormalization(a, scale, shift)  c = Gelu(b)
            d = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(c)  e = Flatten(d)  f = MatMul(e, head)
            g = LogSoftmax(f)  y = Div(f, g) }""",
        **{name: normal(*shape, dtype=np.float64) / 2 for name, shape in shapes.items()},
    )
    first = ig.grad(model, of="y", wrt=["x", "w"])
    second = ig.grad(first, of="x.grad", wrt=["x", "w"], grad_output="v", names=["xx", "xw"])
    x, v = (normal(2, 2, 4, 4, seed=seed, dtype=np.float64) for seed in (1, 2))
    ahead, behind = (run(first, {"x": x + h * v}, ["x.grad", "w.grad"], **options) for h in (1e-6, -1e-6))
    for found, a, b in zip(run(second, {"x": x, "v": v}, ["xx", "xw"], **options), ahead, behind, strict=True):
        assert_close(found, (a - b) / 2e-6, 1e-5, 1e-6)


@each_engine
@pytest.mark.parametrize(
    ("op", "x", "constants", "attributes", "expected"),
    [
        ("Relu", [-1, 0, 1], [], {}, [0, 0, 1]),
        ("Abs", [-1, 0, 1], [], {}, [-1, 0, 1]),
        ("Clip", [-1, 0, 1], [np.float32(-1), np.float32(1)], {}, [0, 1, 0]),
        ("Max", [-1, 0, 1], [np.float32(0)], {}, [0, 0.5, 1]),
        ("ReduceMax", [2, 0, 2], [], {}, [0.5, 0, 0.5]),
        ("ReduceL2", [0, 0], [], {}, [0, 0]),
        ("MaxPool", [[[2, 2, 1, 1]]], [], {"kernel_shape": [2], "strides": [2]}, [[[1, 0, 1, 0]]]),
    ],
)
def test_derivatives_at_kinks(op, x, constants, attributes, expected, options):
    feeds = {"x": np.array(x, np.float32)}
    model = ig.grad(one_node(op, feeds, constants, **attributes), of="y", wrt="x")
    assert_close(run(model, feeds, ["x.grad"], **options)[0], expected)


def test_the_gradient_shares_the_random_draws():
    feeds = {"x": np.ones(200, np.float32)}
    y, dx = run(ig.grad(one_node("Dropout", feeds, [np.float32(0.5), True]), of="y", wrt="x"), feeds)
    assert set(y) == {0, 2}
    assert_close(dx, y)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"of": "z", "wrt": "x"}, '"z"'),
        ({"of": "y", "wrt": ["x", "v"]}, '"v"'),
        ({"of": "y", "wrt": []}, "wrt"),
        ({"of": "y", "wrt": "x", "names": ["h"]}, '"h" is taken'),
        ({"of": "y", "wrt": "x", "names": ["a", "b"]}, "names"),
    ],
)
def test_wrong_requests(arguments, words):
    with pytest.raises(ig.OptionError, match=words):
        ig.grad(layer(), **arguments)
