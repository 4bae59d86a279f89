"""Mixed precision, loss scaling, stochastic rounding and check_finite."""

import ml_dtypes
import numpy as np
import pytest

import intaglio as ig
from helpers import (
    ENGINES,
    assert_close,
    assert_same_arrays,
    classifier,
    examples,
    normal,
    one_node,
    parse,
    run,
    run_in_onnxruntime,
    trainer_for,
)

NARROW = {"bf16": ml_dtypes.bfloat16, "fp16": np.float16}
each_engine = pytest.mark.parametrize("options", ENGINES.values(), ids=ENGINES)
each_precision = pytest.mark.parametrize("precision", NARROW)


def rounded(array, precision):
    return np.asarray(array).astype(NARROW[precision]).astype(np.float32)


def linear(weight):
    kind = {np.float16: "float16", np.float32: "float"}[weight.dtype.type]
    return parse(f"({kind}[n,k] x) => ({kind}[n,m] y) {{ y = MatMul(x, w) }}", w=weight)


@each_engine
@each_precision
@pytest.mark.parametrize(
    ("op", "x", "w"),
    [
        ("MatMul", (5, 7), (7, 3)),
        ("Gemm", (5, 7), (7, 3)),
        ("Conv", (1, 2, 5, 5), (3, 2, 2, 2)),
        ("ConvTranspose", (1, 2, 3, 3), (2, 3, 2, 2)),
    ],
)
def test_products_round_their_operands_and_result(op, x, w, precision, options):
    x, w = normal(*x), normal(*w)
    (exact,) = run_in_onnxruntime(one_node(op, {"x": x}, [rounded(w, precision)]), {"x": rounded(x, precision)})
    (found,) = run(one_node(op, {"x": x}, [w]), {"x": x}, precision=precision, **options)
    np.testing.assert_array_equal(found, rounded(exact, precision), strict=True)


@pytest.mark.parametrize(
    ("op", "x", "constants", "precision"),
    [
        ("MatMul", normal(5, 7), [normal(7, 3)], "tf32"),
        ("MatMul", normal(5, 7, dtype=np.float64), [normal(7, 3, dtype=np.float64)], "bf16"),
        ("MatMul", normal(5, 1), [np.float32([[257, 1001]])], "bf16"),
        ("Softmax", normal(5, 7), [], "bf16"),
        ("DFT", normal(1, 6, 1), [], "bf16"),
        ("ConvInteger", np.full((1, 3, 3, 3), 251, np.uint8), [np.full((2, 3, 3, 3), 253, np.uint8)], "fp16"),
    ],
)
def test_all_else_keeps_its_precision(op, x, constants, precision):
    model = one_node(op, {"x": x}, constants)
    np.testing.assert_array_equal(run(model, {"x": x}, precision=precision), run(model, {"x": x}), strict=True)


@each_engine
@each_precision
def test_the_backward_pass_is_narrow_and_the_weights_are_not(precision, options):
    x, w, target = normal(4, 5), normal(5, 3), normal(4, 3)
    loss = ig.losses.MeanSquaredError("y", "target")
    trainer = trainer_for(linear(w), loss=loss, precision=precision, anchors=["w.grad"], loss_scale=256, **options)
    y = rounded(rounded(x, precision) @ rounded(w, precision), precision)
    gradient = rounded(rounded(x, precision).T @ rounded(256 * 2 * (y - target) / y.size, precision), precision) / 256
    np.testing.assert_array_equal(trainer.step({"x": x, "target": target})["w.grad"], gradient, strict=True)
    assert_close(trainer.weights()["w"], w - 0.1 * gradient, 1e-6, 1e-7)


@each_precision
@pytest.mark.parametrize("more", [{}, {"stochastic_rounding": True}, {"accumulate": 2, "clip_norm": 0.5}])
def test_mixed_precision_follows_float32(precision, more):
    def losses(**options):
        trainer = trainer_for(classifier(), optimizer=ig.optim.AdamW(lr=0.03), **more, **options)
        return [trainer.step(examples(32, seed))["loss"] for seed in range(60)]

    found = losses(precision=precision)
    assert_close(found, losses(), 0, 0.02 if precision == "bf16" else 0.002)
    assert found[-1] < found[0] / 2


def test_mixed_precision_keeps_attention_fused():
    graph = """(float[2,32,16] x) => (float[2,32,16] y) {
        q = MatMul(x, w)  k = Transpose<perm = [0, 2, 1]>(x)  scores = MatMul(q, k)  shares = Softmax(scores)
        y = MatMul(shares, x) }"""
    model, feeds = parse(graph, w=normal(16, 16) / 16), {"x": normal(2, 32, 16)}
    session = ig.InferenceSession(model, precision="bf16", threads=1)
    assert_close(session.run(None, feeds), run_in_onnxruntime(model, feeds), 0, 0.03)
    assert session.report()["patterns"]["RecogniseAttention"] == 1


def test_a_float32_weight_behind_a_cast_like_gets_a_scale():
    graph = "(float16[2] x) => (float16[2] y) { narrow = CastLike(w, half)  sum = Add(narrow, half)  y = Mul(x, sum) }"
    model = parse(graph, w=normal(2), half=normal(2, dtype=np.float16))
    assert trainer_for(model, loss="y", trainable=["w"]).loss_scale == 2**16


def test_the_first_version_of_cast_names_its_type():
    graph = '(float[2] x) => (float16[2] y) { product = Mul(x, w)  y = Cast<to = "FLOAT16">(product) }'
    assert trainer_for(parse(graph, opset=5, w=normal(2)), loss="y").loss_scale == 2**16


def weighted(dtype=np.float32):
    """The gradient of each weight is the feed "factor", which passes through a 16-bit product on its way."""
    kind = "float16" if dtype == np.float16 else "float"
    graph = f"""({kind}[1,2] x, float factor) => (float[1,2] y) {{
        product = MatMul(x, w)  wide = Cast<to = 1>(product)  y = Mul(wide, factor) }}"""
    return parse(graph, w=np.ones((2, 2), dtype))


def feeds_for(factor, dtype=np.float32):
    return {"x": np.ones((1, 2), dtype), "factor": np.array(factor, np.float32)}


@pytest.mark.parametrize(("dtype", "precision"), [(np.float32, "fp16"), (np.float16, "native")])
@pytest.mark.parametrize(("loss_scale", "gradient"), [("auto", 2**-30), (1024, 2**-30), (1, 0)])
def test_loss_scaling_keeps_small_gradients(dtype, precision, loss_scale, gradient):
    trainer = trainer_for(weighted(dtype), loss="y", precision=precision, loss_scale=loss_scale)
    trainer.compute_gradients(feeds_for(2**-30, dtype))
    np.testing.assert_array_equal(trainer.gradients()["w"], np.full((2, 2), gradient, np.float32), strict=True)


@each_engine
@pytest.mark.parametrize("more", [{}, {"accumulate": 2}, {"clip_norm": 3}, {"clip_value": 3}, {"check_finite": True}])
def test_the_scale_falls_and_rises_and_no_batch_is_lost(more, options):
    mixed, plain = (
        trainer_for(weighted(), loss="y", optimizer=ig.optim.AdamW(lr=0.1), **more, **options, **own)
        for own in ({"precision": "fp16", "loss_scale_interval": 3}, {})
    )
    scales = []
    for factor in [0.25, 16, 1, 1, 1, 2**20, -1, 1]:
        mixed.step(feeds_for(factor))
        plain.step(feeds_for(factor))
        scales.append(np.log2(mixed.loss_scale))
    assert scales == [16, 11, 11, 12, 12, -5, -5, -4]
    assert_close(mixed.weights()["w"], plain.weights()["w"], 1e-6, 1e-7)
    assert mixed.report()["compilations"] == more.get("accumulate", 1)


def test_a_repeated_batch_moves_running_statistics_once():
    graph = """(float[4,2] x, float factor) => (float[4,2] y) {
        normal, m, v = BatchNormalization<training_mode = 1>(x, scale, shift, mean, var)
        product = MatMul(normal, w)  y = Mul(product, factor) }"""
    model = parse(
        graph,
        w=normal(2, 2),
        **{name: normal(2, seed=i) ** 2 for i, name in enumerate(["scale", "shift", "mean", "var"])},
    )
    trainer, x = trainer_for(model, loss="y", precision="fp16"), normal(4, 2)
    before = trainer.weights()["mean"]
    trainer.step({"x": x, "factor": np.array(100, np.float32)})
    assert trainer.loss_scale < 1000
    assert_close(trainer.weights()["mean"], 0.9 * before + 0.1 * x.mean(0))


def test_a_fixed_scale_that_overflows_is_an_error():
    trainer = trainer_for(weighted(), loss="y", precision="fp16", loss_scale=1024)
    with pytest.raises(ig.InputError, match=r'gradient of "w".*Lower loss_scale'):
        trainer.step(feeds_for(64))
    assert (trainer.weights()["w"] == 1).all()


@pytest.mark.parametrize("optimizer", [lambda: ig.optim.AdamW(lr=0.03), lambda: ig.optim.SGD(lr=0.1, momentum=0.9)])
def test_a_float16_file_trains_as_its_float32_twin(optimizer, caplog):
    graph = """({0}[batch,4] x) => ({0}[batch,3] scores) {{
        product = MatMul(x, w1)  sum = Add(product, b1)  normal = LayerNormalization(sum, gain)  hidden = Relu(normal)
        logits = Gemm(hidden, w2, b2)  scores = Softmax(logits) }}"""
    weights = ig.load(classifier()).weights() | {"gain": np.ones(8)}

    def losses(kind, dtype):
        model = parse(graph.format(kind), **{name: value.astype(dtype) for name, value in weights.items()})
        trainer = trainer_for(model, loss=ig.losses.CrossEntropy("scores", "labels"), optimizer=optimizer())
        batches = (examples(64, seed) for seed in range(40))
        found = [trainer.step(batch | {"x": (batch["x"] * 300).astype(dtype)})["loss"] for batch in batches]
        assert all(value.dtype == dtype and np.isfinite(value).all() for value in trainer.weights().values())
        return found

    assert_close(losses("float16", np.float16), losses("float", np.float32), 0, 0.02)
    assert caplog.text.count("loss_scale=1 turns that off") == 1


@each_precision
@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_stochastic_rounding_picks_a_neighbour_without_bias(precision, device):
    gap = float(ml_dtypes.finfo(NARROW[precision]).eps)
    tiny = 2**-24 if precision == "fp16" else 2**-100 * gap
    base = 0 if precision == "fp16" else 2**-100
    # Each row has the two neighbours, and the chance of the second.
    cases = np.array(
        [[1, 1 + gap, 0.25], [1 - gap / 2, 1, 0.75], [-2 + gap, -2, 0.125], [3, 3, 0], [base, base + tiny, 0.25]]
    )
    low, high, chance = cases.T[:, :, None]
    w = np.repeat(low + chance * (high - low), 4000, 1).astype(np.float32)

    def draws(seed):
        options = {"precision": precision, "device": device, "seed": seed, "optimizer": ig.optim.SGD(lr=0)}
        trainer = trainer_for(linear(w), loss="y", anchors=["y"], stochastic_rounding=True, loss_scale=1, **options)
        return [trainer.step({"x": np.eye(5, dtype=np.float32)})["y"] for _ in range(2)]

    first, second = draws(0)
    assert ((first == low) | (first == high)).all()
    assert_close((first != low).mean(1, keepdims=True), chance, 0, 0.025)
    assert (first != second).any()
    np.testing.assert_array_equal(first, draws(0)[0])


def chain():
    graph = """(float[n] x) => (float[n] y) {
        [scale] product = Mul(x, w)  [root] root = Sqrt(product)
        [power] power = Exp(root)  [squash] y = Tanh(power) }"""
    return parse(graph, w=np.float32([2]))


@each_engine
@pytest.mark.parametrize(
    ("x", "message"),
    [(-1, '"root".* -?nan '), (1e6, '"power".* inf '), (np.nan, '"scale".* -?nan '), (np.inf, '"scale".* inf ')],
)
def test_check_finite_names_the_first_node(x, message, options):
    feeds = {"x": np.float32([1, x])}
    run(chain(), feeds, **options)
    with pytest.raises(ig.InputError, match=message):
        run(chain(), feeds, check_finite=True, **options)


@each_engine
def test_check_finite_covers_the_backward_pass_and_the_update(options):
    trainer = trainer_for(chain(), loss="y", check_finite=True, **options)
    with pytest.raises(ig.InputError, match=r'"root".* inf in its gradient'):
        trainer.step({"x": np.float32([0])})
    with pytest.raises(ig.InputError, match=r'"root".* inf in its gradient'):
        run(ig.grad(chain(), of="y", wrt=["x"]), {"x": np.float32([0])}, check_finite=True, **options)
    trainer = trainer_for(chain(), loss="product", optimizer=ig.optim.SGD(lr=1e30), check_finite=True, **options)
    with pytest.raises(ig.InputError, match='-inf in the next value of "w"'):
        trainer.step({"x": np.float32([1e10])})
    assert trainer.weights()["w"] == 2


def test_check_finite_looks_into_loops():
    graph = """(float start, float[n] xs) => (float end) {
        end = Scan<num_scan_inputs = 1, body = trip (float total, float x) => (float next) {
            [inverse] part = Div(w, x)  [squash] small = Tanh(part)  next = Add(total, small) }>(start, xs) }"""
    trainer = trainer_for(parse(graph, w=np.float32(2)), loss="end", trainable=["w"], check_finite=True)
    start = np.array(0, np.float32)
    with pytest.raises(ig.InputError, match=r'"inverse".* inf '):
        trainer.step({"start": start, "xs": np.float32([1, 0, 2])})
    xs = np.float32([1, 3, 2])
    trainer.step({"start": start, "xs": xs})
    assert_close(trainer.weights()["w"], 2 - 0.1 * np.sum(1 / np.cosh(2 / xs) ** 2 / xs))


@each_engine
def test_check_finite_lets_masks_pass(options):
    graph = """(float[3,3] x, float[3] fed) => (float[3,3] logits) {
        scores = MatMul(x, w)  causal = Add(scores, mask)  padded = Add(causal, fed)  shares = Softmax(padded)
        logits = MatMul(shares, x) }"""
    model = parse(graph, w=normal(3, 3), mask=np.triu(np.full((3, 3), -np.inf, np.float32), 1))
    feeds = {"x": normal(3, 3, seed=1), "fed": np.float32([0, 0, -np.inf]), "labels": np.arange(3)}
    checked, plain = (trainer_for(model, trainable=["w"], check_finite=on, **options) for on in (True, False))
    assert_close(checked.step(feeds)["loss"], plain.step(feeds)["loss"])
    assert_close(checked.weights()["w"], plain.weights()["w"])


def test_evaluating_in_mixed_precision_changes_nothing():
    trainer = trainer_for(classifier(), precision="fp16", stochastic_rounding=True)
    before, exact = trainer.weights(), trainer_for(classifier()).evaluate(examples(32))["loss"]
    assert 0 < abs(trainer.evaluate(examples(32))["loss"] - exact) < 1e-3
    assert_same_arrays(trainer.weights(), before)
    assert trainer.loss_scale == 2**16
