"""Cutting a model, and replacing or adding its head."""

import numpy as np
import onnx
import pytest

import intaglio as ig
from helpers import assert_close, classifier, examples, normal, parse, run, run_in_onnxruntime, trainer_for


def checked(model, feeds):
    """The results, once the file has proved valid and ONNX Runtime agrees."""
    onnx.checker.check_model(model.to_bytes(), full_check=True)
    results = run(model, feeds)
    for found, expected in zip(results, run_in_onnxruntime(model, feeds), strict=True):
        assert_close(found, expected)
    return results


def test_a_cut_keeps_only_what_its_outputs_need():
    part, x = ig.cut(classifier(), outputs=["hidden", "product"]), normal(5, 4)
    w = part.weights()
    assert w.keys() == {"w1", "b1"}
    assert [(each.name, each.shape) for each in part.outputs] == [("hidden", ["batch", 8]), ("product", ["batch", 8])]
    assert_close(checked(part, {"x": x})[0], np.tanh(x @ w["w1"] + w["b1"]))


def test_a_cut_keeps_what_branches_read_and_drops_other_inputs():
    model = parse(
        """(float[2] x, bool flag, float[2] other) => (float[2] y) {
            a = Neg(x)
            b = If(flag) <then_branch = t () => (float[2] p) { p = Mul(a, w) },
                          else_branch = e () => (float[2] q) { q = Identity(x) }>
            y = Add(b, other) }""",
        w=normal(2),
    )
    declared = onnx.shape_inference.infer_shapes(model)
    assert_close(checked(ig.cut(declared, "b"), {"x": normal(2), "flag": np.array(True)})[0], -(normal(2) ** 2))


@pytest.mark.parametrize(
    ("nodes", "weights"),
    [
        ("y = Gemm<transB=1>(h, w, b)", {"w": normal(3, 8), "b": normal(3)}),
        ("y = Gemm(h, w)", {"w": normal(8, 3)}),
        ("p = MatMul(h, w)  s = Add(b, p)  y = Softmax(s)", {"w": normal(8, 3), "b": normal(1, 3)}),
        ("t = Transpose(w)  y = MatMul(h, t)", {"w": normal(3, 8)}),
        ("p = MatMul(h, w)  y = Reshape(p, shape)", {"w": normal(8, 3), "shape": [-1, 3]}),
        (
            "d = DequantizeLinear(q, s)  y = MatMul(h, d)",
            {"q": normal(8, 3).astype(np.int8), "s": np.float32(0.1)},
        ),
        (
            "i = Reshape(h, shape)  c = Conv(i, w, b)  g = GlobalAveragePool(c)  y = Flatten(g)",
            {"shape": [-1, 2, 2, 2], "w": normal(3, 2, 1, 1), "b": normal(3)},
        ),
    ],
)
def test_a_replaced_head_has_the_new_classes_and_learns(nodes, weights):
    graph = f"(float[batch,4] x) => (float[batch,3] y) {{ a = MatMul(x, body)  h = Tanh(a)  {nodes} }}"
    model = ig.replace_head(parse(graph, body=normal(4, 8), **weights), num_classes=5)
    batch = examples(16)
    assert model.outputs[0].shape == ["batch", 5]
    assert checked(model, {"x": batch["x"]})[0].shape == (16, 5)
    assert_close(model.weights()["body"], normal(4, 8))
    assert not any(3 in array.shape for array in model.weights().values())
    trainer = trainer_for(model, loss=ig.losses.CrossEntropy("y", "labels"), trainable=["head.*"])
    assert trainer.trainable == ["w" if "w" in weights else "head.weight", "b" if "b" in weights else "head.bias"]
    losses = [trainer.step(batch)["loss"] for _ in range(30)]
    assert losses[-1] < 0.9 * losses[0]


def test_a_table_that_served_as_the_head_stays():
    graph = """(int64[n] tokens) => (float[n,7] y) {
        h = Gather(table, tokens)  t = Transpose(table)  y = MatMul(h, t) }"""
    model = ig.replace_head(parse(graph, table=normal(7, 4)), num_classes=2)
    assert {k: v.shape for k, v in model.weights().items()} == {
        "table": (7, 4),
        "head.weight": (4, 2),
        "head.bias": (2,),
    }


def test_one_of_several_heads_must_be_chosen():
    graph = "(float[n,4] x) => (float[n,3] a, float[n,3] b) { a = MatMul(x, u)  b = MatMul(x, v) }"
    model = parse(graph, u=normal(4, 3), v=normal(4, 3))
    with pytest.raises(ig.OptionError, match="several heads"):
        ig.replace_head(model, num_classes=2)
    assert [each.shape[1] for each in ig.replace_head(model, num_classes=2, output="b").outputs] == [3, 2]


def encoder(opset=21):
    graph = "(float[b,t,4] x, int64[b,t] mask) => (float[b,t,d] states) { p = MatMul(x, w)  states = Tanh(p) }"
    return parse(graph, opset, w=normal(4, 6))


POOLS = {"mean": lambda x: x.mean(0), "max": lambda x: x.max(0), "first": lambda x: x[0], "last": lambda x: x[-1]}


@pytest.mark.parametrize("opset", [11, 21])
@pytest.mark.parametrize("mask", ["mask", None])
@pytest.mark.parametrize("pool", POOLS)
def test_an_added_head_pools_what_the_mask_keeps(pool, mask, opset):
    model = ig.add_head(encoder(opset), on="states", num_classes=3, pool=pool, mask=mask)
    feeds = {"x": normal(3, 5, 4), "mask": np.array([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0], [0, 0, 1, 1, 1]])}
    states, logits = checked(model, feeds)
    pooled = [POOLS[pool](row[kept == 1] if mask else row) for row, kept in zip(states, feeds["mask"], strict=True)]
    assert (model.outputs[1].name, model.outputs[1].shape) == ("logits", ["b", 3])
    assert_close(logits, pooled @ model.weights()["head.weight"])
    assert trainer_for(model).trainable == ["w", "head.weight", "head.bias"]


@pytest.mark.parametrize(
    ("shape", "options", "pooled"),
    [
        ((2, 6), {}, lambda x: x),
        ((2, 5, 6), {"pool": None}, lambda x: x),
        ((2, 6, 5), {"axis": 1}, lambda x: x.mean(2)),
        ((2, 6, 3, 3), {}, lambda x: x.mean((2, 3))),
        ((2, 3, 3, 6), {"pool": "max"}, lambda x: x.max((1, 2))),
    ],
)
def test_a_head_finds_the_features_of_any_rank(shape, options, pooled):
    model = ig.add_head(
        parse(f"(float{list(shape)} x) => (float{list(shape)} y) {{ y = Neg(x) }}"), num_classes=4, **options
    )
    assert_close(checked(model, {"x": normal(*shape)})[1], pooled(-normal(*shape)) @ model.weights()["head.weight"])


def test_a_head_repeats_itself_for_a_seed():
    first, again, other = (ig.replace_head(classifier(), num_classes=2, seed=seed).to_bytes() for seed in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda: ig.cut(classifier(), ["hiden"]), "hidden"),
        (lambda: ig.cut(classifier(), []), "at least one"),
        (lambda: ig.replace_head(classifier(), num_classes=0), "num_classes"),
        (lambda: ig.replace_head(classifier(), num_classes=2**40), "num_classes"),
        (lambda: ig.replace_head(encoder(), num_classes=2), "add_head"),
        (lambda: ig.add_head(classifier(), on="hidden", num_classes=2), "output="),
        (lambda: ig.add_head(encoder(), num_classes=2, pool="average"), "pool"),
        (lambda: ig.add_head(encoder(), num_classes=2, mask="masks"), "masks"),
        (lambda: ig.add_head(encoder(), num_classes=2, axis=3), "axis"),
        (lambda: ig.add_head(encoder(), on="mask", num_classes=2), "floats"),
    ],
)
def test_an_edit_that_means_nothing_is_an_error(edit, words):
    with pytest.raises(ig.OptionError, match=words):
        edit()
