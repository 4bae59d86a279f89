"""`ig.jvp`, `ig.hvp` and `ig.jacobian`, and derivatives in a loss."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import intaglio as ig
from helpers import ENGINES, assert_close, normal, parse, run

W = normal(3, 2, dtype=np.float64)
each_engine = pytest.mark.parametrize("options", ENGINES.values(), ids=ENGINES)


def doubles(*shape, seed=0):
    return normal(*shape, seed=seed, dtype=np.float64)


def layer():
    return parse("(double[n,3] x) => (double[n,2] y) { h = MatMul(x, w)  y = Sin(h) }", w=W)


def reloaded(model):
    onnx.checker.check_model(model.to_bytes())
    return ig.load(model.to_bytes())


def slope(model, feeds, name, direction, of):
    ahead, behind = (run(model, feeds | {name: feeds[name] + h * direction}, [of])[0] for h in (1e-6, -1e-6))
    return (ahead - behind) / 2e-6


@each_engine
def test_jvp_at_any_shape(options):
    model = reloaded(ig.jvp(layer(), "y", ["x", "w"]))
    assert [info.name for info in model.inputs] == ["x", "x.tangent", "w.tangent"]
    session = ig.InferenceSession(model, **options)
    for rows in (1, 4, 0):
        x, dx, dw = doubles(rows, 3), doubles(rows, 3, seed=1), doubles(3, 2, seed=1)
        y, dy = session.run(["y", "y.jvp"], {"x": x, "x.tangent": dx, "w.tangent": dw})
        assert_close(y, np.sin(x @ W))
        assert_close(dy, np.cos(x @ W) * (dx @ W + x @ dw))


def test_a_tangent_may_be_a_tensor_of_the_model():
    x, v = doubles(4, 3), doubles(4, 3, seed=1)
    twice = ig.jvp(ig.jvp(layer(), "y", "x", tangents="v", name="d1"), "d1", "x", tangents="v", name="d2")
    assert_close(run(twice, {"x": x, "v": v}, ["d2"])[0], -np.sin(x @ W) * (v @ W) ** 2)
    radial = ig.jvp(layer(), "y", "x", tangents="x")
    assert_close(run(radial, {"x": x}, ["y.jvp"])[0], np.cos(x @ W) * (x @ W))


def test_a_tangent_must_fit():
    with pytest.raises(ig.Error, match=r"\[4, 3\] cannot have a tangent of .*\[5, 3\]"):
        run(ig.jvp(layer(), "y", "x"), {"x": doubles(4, 3), "x.tangent": doubles(5, 3)})


@each_engine
def test_hvp_has_the_mixed_terms(options):
    x, dx, dw = doubles(4, 3), doubles(4, 3, seed=1), doubles(3, 2, seed=1)
    model = reloaded(ig.hvp(layer(), "y", ["x", "w"]))
    found = run(model, {"x": x, "x.tangent": dx, "w.tangent": dw}, ["x.hvp", "w.hvp"], **options)
    first, change = np.cos(x @ W), -np.sin(x @ W) * (dx @ W + x @ dw)
    assert_close(found[0], change @ W.T + first @ dw.T)
    assert_close(found[1], x.T @ change + dx.T @ first)


@each_engine
@pytest.mark.parametrize("mode", ["auto", "forward", "reverse"])
def test_jacobians_at_any_shape(mode, options):
    model = reloaded(ig.jacobian(layer(), of="y", wrt=["x", "w", "h"], mode=mode))
    assert model.outputs[1] == ig.ValueInfo("x.jacobian", np.dtype("float64"), ["n", 2, "n", 3])
    session = ig.InferenceSession(model, **options)
    for rows in (1, 4, 0):
        x = doubles(rows, 3)
        _, by_x, by_w, by_h = session.run(None, {"x": x})
        outer = np.cos(x @ W)
        assert_close(by_x, np.einsum("ij,ik,lj->ijkl", outer, np.eye(rows), W))
        assert_close(by_w, np.einsum("ij,ik,jl->ijkl", outer, x, np.eye(2)))
        assert_close(by_h, np.einsum("ij,ik,jl->ijkl", outer, np.eye(rows), np.eye(2)))


@pytest.mark.parametrize(("inputs", "outputs"), [(2, 3000), (3000, 2)])
def test_a_jacobian_is_one_pass_in_the_cheaper_mode(inputs, outputs):
    w, x = normal(inputs, outputs) / inputs, normal(inputs)
    model = parse("(float[n] x) => (float[m] y) { s = Sin(x)  h = MatMul(s, w)  y = Tanh(h) }", w=w)
    session = ig.InferenceSession(ig.jacobian(model, "y", "x"), threads=1)
    y, found = session.run(None, {"x": x})
    assert_close(found, (1 - y**2)[:, None] * w.T * np.cos(x))
    assert session.report()["kernels"] < 12
    assert session.report()["arena_bytes"] < 3000 * 3000 / 10


def test_a_hessian_is_the_jacobian_of_a_gradient():
    x = doubles(1, 3)
    expected = -np.einsum("j,aj,bj->ab", np.sin(x @ W)[0], W, W).reshape(1, 3, 1, 3)
    for mode in ("forward", "reverse"):
        model = ig.jacobian(ig.grad(layer(), "y", "x"), "x.grad", "x", mode=mode, names="hessian")
        assert_close(run(model, {"x": x}, ["hessian"])[0], expected)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_a_jacobian_shares_the_random_draws(mode):
    model = parse("(float[40] x) => (float[40] y) { y = Dropout(x, ratio, on) }", ratio=np.float32(0.5), on=True)
    y, found = run(ig.jacobian(model, "y", "x", mode=mode), {"x": np.ones(40, np.float32)})
    assert set(y) == {0, 2}
    assert_close(found, np.diag(y))


HARD = {
    "a loop with a condition": """{
        go = Constant<value = bool {1}>()
        y = Loop("", go, x) <body = b (int64 i, bool c, double[n] s) => (bool more, double[n] t) {
            u = Sin(s)  v = Mul(u, x)  t = Add(v, s)
            two = Constant<value = int64 {2}>()  more = Less(i, two) }> }""",
    "a cut": """{
        zero = Constant<value = double {0}>()  keep = Greater(x, zero)  e = Exp(x)  kept = Compress(e, keep)
        y = Mul(kept, kept) }""",
    "a branch": """{
        zero = Constant<value = double {0}>()  total = ReduceSum<keepdims = 0>(x)  up = Greater(total, zero)
        y = If(up) <then_branch = t () => (double[n] a) { a = Cosh(x) },
                    else_branch = e () => (double[n] b) { b = Sin(x) }> }""",
    "composites": """{
        s = Softmax(x)  g = Gelu(s)  l = LayerNormalization(g, x)  y = LogSoftmax(l) }""",
    "a host kernel": """{
        square = Constant<value = int64[2] {2, 2}>()  m = Reshape(x, square)  d = Det(m)  y = Mul(d, x) }""",
}


@pytest.mark.parametrize("body", HARD.values(), ids=HARD)
def test_any_order_and_both_modes(body):
    model = parse("(double[n] x) => (double[m] y) " + body)
    feeds, v = {"x": np.array([0.3, -0.7, 1.1, 0.5])}, doubles(4)
    of = "y"
    for order in ("d1", "d2", "d3"):
        expected = slope(model, feeds, "x", v, of)
        assert_close(run(ig.jvp(model, of, "x", name="j"), feeds | {"x.tangent": v}, ["j"])[0], expected, 1e-5, 1e-6)
        for mode in ("forward", "reverse"):
            found = run(ig.jacobian(model, of, "x", mode=mode), feeds, ["x.jacobian"])[0]
            assert_close(found @ v, expected, 1e-5, 1e-6)
        model, of = ig.grad(model, of, "x", names=order), order
        assert_close(run(model, feeds, [of])[0] @ v, expected.sum(), 1e-5, 1e-6)


@pytest.mark.parametrize(
    ("transform", "name"),
    [(ig.grad, "x.grad"), (ig.jacobian, "x.jacobian"), (lambda *a: ig.jvp(*a, tangents="x"), "energy.jvp")],
)
def test_a_loss_may_contain_a_derivative(transform, name):
    def energy(w):
        graph = "(double[4,3] x) => (double energy) { h = MatMul(x, w)  t = Tanh(h) energy = ReduceSum<keepdims=0>(t) }"
        return transform(parse(graph, w=w), "energy", "x")

    def force(w):
        found = (1 - np.tanh(x @ w) ** 2) @ w.T
        return np.sum(found * x) if name == "energy.jvp" else found

    x, v = doubles(4, 3), doubles(3, 2, seed=2)
    target = np.asarray(force(W + v))
    loss = ig.losses.MeanSquaredError(name, "target")
    trainer = ig.TrainingSession(energy(W), loss=loss, optimizer=ig.optim.SGD(lr=0.01), anchors=["w.grad"], threads=1)
    first = trainer.step({"x": x, "target": target})
    ahead, behind = (np.mean((force(W + h * v) - target) ** 2) for h in (1e-6, -1e-6))
    assert_close(np.sum(first["w.grad"] * v), (ahead - behind) / 2e-6)
    assert trainer.step({"x": x, "target": target})["loss"] < first["loss"]


TOKENS = """(int64[n] tokens) => (int64[n] label) {
    embedding = Gather(table, tokens)  logits = MatMul(embedding, w)
    label = ArgMax<axis = 1, keepdims = 0>(logits) }"""


@pytest.mark.parametrize("transform", [ig.grad, ig.jvp, ig.hvp, ig.jacobian])
@pytest.mark.parametrize(
    ("of", "wrt", "words"),
    [
        ("label", "w", '"label" is int64.* Did you mean "logits"'),
        ("logits", "tokens", '"tokens" is int64.* Did you mean "embedding"'),
        ("logit", "w", 'no tensor "logit".*"logits"'),
        ("logits", "tabel", 'no tensor "tabel".*"table"'),
        (0, "w", r"of must be a string.*\['label'\]"),
        ("logits", [0], r"wrt must be a string.*\['tokens'\]"),
    ],
)
def test_a_wrong_tensor_is_an_error_that_suggests_the_near_ones(transform, of, wrt, words):
    with pytest.raises(ig.OptionError, match=words):
        transform(parse(TOKENS, table=doubles(5, 3), w=W), of, wrt)


def test_other_wrong_requests():
    with pytest.raises(ig.OptionError, match='no mode "forwards"'):
        ig.jacobian(layer(), "y", "x", mode="forwards")
    with pytest.raises(ig.OptionError, match="1 `tangents` for the 2"):
        ig.jvp(layer(), "y", ["x", "w"], tangents="v")
    with pytest.raises(ig.OptionError, match='"h" is taken'):
        ig.jvp(layer(), "y", "x", name="h")


def test_the_released_nodes_keep_their_meaning():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 21, "ai.intaglio" : 1]>
        test (double[2] x, double[2] v) => (double[2] g, double[2] t, double[2] h, double[2,2] j, double[2] m) {
            y = Sin(x)
            g = ai.intaglio.Gradient(y, v, x)
            t = ai.intaglio.Jvp(y, x, v)
            h = ai.intaglio.Hvp(y, x, v)
            j = ai.intaglio.Jacobian<mode = "forward">(y, x)
            m = ai.intaglio.Vmap<new_axis = 1, body = b (double e) => (double r) {
                p = Mul(e, v)  r = ReduceSum<keepdims = 0>(p) }>(x) }""")
    x, v = doubles(2), doubles(2, seed=1)
    expected = [np.cos(x) * v, np.cos(x) * v, -np.sin(x) * v, np.diag(np.cos(x)), x * v.sum()]
    for found, wanted in zip(run(model, {"x": x, "v": v}), expected, strict=True):
        assert_close(found, wanted)


def test_the_example_solves_its_equation(tmp_path):
    script, picture = Path(__file__).parents[2] / "examples/oscillator.py", tmp_path / "solution.png"
    printed = subprocess.run(
        [sys.executable, script, "--steps", "500", "-o", picture], check=True, capture_output=True, text=True
    ).stdout
    assert float(printed.split()[-1]) < 0.02
    assert Image.open(picture).size == (640, 320)
