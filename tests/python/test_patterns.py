"""Named rewrites: how they are listed and switched, and that each leaves results as they were."""

import numpy as np
import pytest

import intaglio as ig
from helpers import ENGINES, assert_close, normal, parse, run, run_in_onnxruntime

PATTERNS = {pattern.name: pattern for pattern in ig.patterns()}
ALIASES = {"DivArg1GradOp": "LowerDivGradient", "CoshOp": "LowerCosh", "PreUniRepl": "RemoveNoOps"}
X = normal(2, 3, 4, 4)

# For each optional rewrite, nodes that it applies to.
SITES = {
    "MergeDuplicates": "a = Sin(x)  b = Sin(x)  y = Mul(a, b)",
    "RemoveNoOps": "a = Sum(x)  b = Identity(a)  y = Sin(b)",
    "FoldConstants": "a = Sin(w)  y = Mul(x, a)",
    "SimplifyAlgebra": "a = Neg(x)  b = Neg(a)  y = Mul(b, one)",
    "MultiplyByReciprocal": "y = Div(x, three)",
    "RecogniseExpm1": "a = Exp(x)  y = Sub(a, one)",
    "RecogniseLogSoftmax": "a = Exp(x)  b = ReduceSum(a, last)  c = Log(b)  y = Sub(x, c)",
    "PoolBeforeRelu": "a = Conv(x, k)  b = Relu(a)  y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)",
    "MergeViews": "a = Transpose<perm = [1, 2, 0, 3]>(x)  y = Transpose<perm = [0, 3, 1, 2]>(a)",
    "SinkTransposes": "a = Transpose(x)  b = Sin(a)  y = Transpose(b)",
    "SinkBroadcasts": "a = Expand(x, larger)  y = Sin(a)",
    "HoistSlices": "a = MatMul(x, square)  b = Softmax(a)  y = Gather<axis = 2>(b, last)",
    "TransposeInProducts": "a = Transpose<perm = [0, 1, 3, 2]>(x)  y = MatMul(a, x)",
    "RecogniseMaskedSoftmax": "a = Add(x, w)  b = Softmax(a)  c = IsNaN(b)  z = Sub(one, one)  y = Where(c, z, b)",
    "RecogniseGelu": "a = Div(x, root)  b = Erf(a)  c = Add(b, one)  d = Mul(x, c)  y = Mul(d, half)",
    "RecogniseSoftmax": "a = Exp(x)  b = ReduceSum(a, last)  y = Div(a, b)",
    "RecogniseNormalization": """a = ReduceMean(x, last)  b = Sub(x, a)  c = Mul(b, b)  d = ReduceMean(c, last)
        e = Add(d, half)  f = Sqrt(e)  g = Div(b, f)  h = Mul(g, w)  y = Add(h, w)""",
    "RecogniseAttention": """a = Transpose<perm = [0, 1, 3, 2]>(x)  b = MatMul(x, a)  c = Div(b, three)  d = Add(c, w)
        e = Softmax(d)  y = MatMul(e, x)""",
    "ScatterIntoSum": """s = Shape(x)  z = ConstantOfShape(s)  a = ScatterND<reduction = "add">(z, rows, x)
        y = Add(a, x)""",
    "FuseEpilogues": "a = MatMul(x, square)  b = Add(a, w)  y = Relu(b)",
    "Winograd": "a = Tile(x, repeats)  y = Conv<pads = [1, 1, 1, 1]>(a, filter)",
}


def model_with(nodes):
    graph = f"(float[2,3,4,4] x) => (float[] y) {{ {nodes} }}"
    return parse(
        graph,
        w=normal(4),
        k=normal(2, 3, 1, 1),
        one=np.float32(1),
        three=np.float32(3),
        larger=[5, 2, 3, 4, 4],
        last=[-1],
        root=np.float32(2**0.5),
        half=np.float32(0.5),
        rows=[[1], [1]],
        square=normal(4, 4),
        repeats=[1, 6, 3, 2],
        filter=normal(16, 18, 3, 3) / 20,
    )


def fired(model, patterns="default", names=None):
    session = ig.InferenceSession(model, patterns=patterns, threads=1)
    session.run(names, {"x": X})
    return {name for name, hits in session.report()["patterns"].items() if hits}


def test_listing():
    assert len(PATTERNS) == len(ig.patterns())
    assert all(pattern.description for pattern in PATTERNS.values())
    assert all(pattern.enabled for pattern in PATTERNS.values() if pattern.mandatory)
    assert [PATTERNS[name].mandatory for name in ALIASES.values()] == [True, True, False]
    assert all(alias in PATTERNS[name].aliases for alias, name in ALIASES.items())


def test_every_optional_rewrite_has_a_site():
    tested_below = {"FuseChains", "FuseElementwise", "FuseUpdates", "InPlace"}
    assert {name for name, p in PATTERNS.items() if not p.mandatory} == {*SITES, *tested_below}


@pytest.mark.parametrize("name", SITES)
def test_a_rewrite_fires_when_on_and_keeps_results_and_gradients(name, chosen_device):
    if name == "Winograd" and chosen_device != "cpu":
        pytest.skip("on a GPU, cuDNN chooses the algorithm")
    model = model_with(SITES[name])
    assert name in fired(model, {name: True})
    assert name not in fired(model, {name: False})
    (expected,) = run_in_onnxruntime(model, {"x": X})
    differentiated = ig.grad(model, of="y", wrt="x", grad_output="dy")
    feeds = {"x": X, "dy": normal(*expected.shape, seed=1)}
    on, off = (run(differentiated, feeds, patterns={name: switch}) for switch in (True, False))
    assert_close(on[0], expected)
    assert_close(off[0], expected)
    assert_close(on[1], off[1])


def test_levels():
    model = model_with("a = Identity(x)  b = Div(a, three)  y = Cosh(b)")
    watched = {"LowerCosh", "RemoveNoOps", "MultiplyByReciprocal"}
    assert fired(model, "minimal") & watched == {"LowerCosh"}
    assert fired(model, "default") & watched == {"LowerCosh", "RemoveNoOps"}
    assert fired(model, "all") & watched == watched
    assert all(PATTERNS[name].mandatory for name in fired(model, "minimal"))


def test_the_divisor_gradient_is_lowered_at_every_level():
    assert "LowerDivGradient" in fired(ig.grad(model_with("y = Div(w, x)"), of="y", wrt="x"), "minimal")


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.cpu_only("a GPU updates all weights at once")
def test_an_update_that_makes_its_gradient_keeps_every_bit(tied):
    head = "t = Transpose(table)  y = MatMul(e, t)" if tied else "y = MatMul(e, head)"
    weights = {"table": normal(2100, 130) / 9} | ({} if tied else {"head": normal(130, 2100, seed=1) / 9})
    model = parse(f"(int64[5] x) => (float[5,2100] y) {{ e = Gather(table, x)  {head} }}", **weights)
    found = []
    for fuses in (True, False):
        loss, optimizer = ig.losses.CrossEntropy("y", "labels"), ig.optim.AdamW(lr=0.1)
        trainer = ig.TrainingSession(model, loss=loss, optimizer=optimizer, patterns={"FuseUpdates": fuses})
        for step in range(3):
            trainer.step({"x": np.array([0, 7, 7, 2099, step]), "labels": np.arange(5)})
        assert trainer.report()["patterns"].get("FuseUpdates", 0) == fuses * len(weights)
        found.append(trainer.weights())
    for name, initial in weights.items():
        assert found[0][name].tobytes() == found[1][name].tobytes() != initial.tobytes()


@pytest.mark.cpu_only("a GPU has no chains")
def test_a_chain_never_stores_what_passes_along_it():
    nodes = """t = Transpose<perm = [0, 3, 1, 2]>(x)  a = Conv<pads = [1, 1, 1, 1]>(t, wide)  b = Relu(a)
        c = Conv<group = 64, pads = [1, 1, 1, 1]>(b, deep)  y = Conv(c, narrow)"""
    weights = {"wide": normal(64, 4, 3, 3) / 6, "deep": normal(64, 1, 3, 3) / 3, "narrow": normal(4, 64, 1, 1) / 8}
    model, feeds = parse(f"(float[2,99,99,4] x) => (float[] y) {{ {nodes} }}", **weights), {"x": normal(2, 99, 99, 4)}
    for chains in (True, False):
        session = ig.InferenceSession(model, patterns={"FuseChains": chains}, threads=2, device="cpu")
        assert_close(session.run(None, feeds)[0], run_in_onnxruntime(model, feeds)[0])
        assert (session.report()["memory"]["activations"] < 16 * feeds["x"].nbytes) == chains


@pytest.mark.parametrize("given", ["0", "-5", "1kB", "99999999999"])
@pytest.mark.cpu_only("a GPU has no chains")
def test_the_size_of_a_strip_must_be_a_number(given, monkeypatch):
    monkeypatch.setenv("INTAGLIO_STRIP_BYTES", given)
    with pytest.raises(ig.OptionError, match=f"INTAGLIO_STRIP_BYTES.*{given}"):
        ig.InferenceSession(model_with("y = Sin(x)"), device="cpu")


def test_fusion_makes_one_kernel_of_a_formula():
    model = model_with("a = Sin(x)  b = Mul(a, x)  c = Tanh(b)  y = Add(c, w)")
    for fuses, kernels in ((True, 1), (False, 4)):
        session = ig.InferenceSession(model, patterns={"FuseElementwise": fuses})
        assert_close(session.run(None, {"x": X})[0], np.tanh(np.sin(X) * X) + normal(4))
        assert session.report()["kernels"] == kernels


def test_an_alias_switches_its_pattern():
    model = model_with(SITES["RemoveNoOps"])
    assert "RemoveNoOps" not in fired(model, {"PreUniRepl": False})
    assert "RemoveNoOps" in fired(model, dict.fromkeys(ALIASES, True))


@pytest.mark.parametrize("name", [*(name for name, p in PATTERNS.items() if p.mandatory), "CoshOp", "DivArg1GradOp"])
def test_a_mandatory_pattern_cannot_be_switched_off(name):
    with pytest.raises(ig.OptionError, match=f"{name}.*mandatory"):
        ig.InferenceSession(model_with("y = Sin(x)"), patterns={name: False})


@pytest.mark.parametrize(
    ("patterns", "words"), [({"RemoveNoops": True}, "RemoveNoops.*RemoveNoOps"), ("most", "most"), (3, "patterns")]
)
def test_unknown_patterns_and_levels(patterns, words):
    with pytest.raises(ig.OptionError, match=words):
        ig.InferenceSession(model_with("y = Sin(x)"), patterns=patterns)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", SITES)
def test_what_a_rewrite_removes_stays_fetchable(name, engine):
    model = model_with(SITES[name])
    tensors = [node.output[0] for node in model.graph.node]
    results = run(model, {"x": X}, tensors, **ENGINES[engine])
    for tensor in tensors[:-1]:
        model.graph.output.add(name=tensor)
    for found, expected in zip(results, run_in_onnxruntime(model, {"x": X}, tensors), strict=True):
        assert_close(found, expected)


@pytest.mark.parametrize("engine", ENGINES)
def test_removed_tensors_and_their_gradients_can_be_anchored(engine):
    model = model_with("a = Mul(x, w)  b = Identity(a)  c = Exp(b)  d = Sub(c, one)  y = Mul(d, three)")
    anchors = ["b", "c", "b.grad", "c.grad"]
    trainer = ig.TrainingSession(model, loss="y", optimizer=ig.optim.SGD(), anchors=anchors, **ENGINES[engine])
    out = trainer.step({"x": X})
    b = X * normal(4)
    for name, expected in zip(anchors, [b, np.exp(b), 3 * np.exp(b), np.full_like(b, 3)], strict=True):
        assert_close(out[name], expected)
