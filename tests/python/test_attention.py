"""ONNX's attention and its relatives, in the forms that ONNX's own tests leave out."""

import numpy as np
import onnx.parser
import pytest
from onnx.reference import ReferenceEvaluator

import intaglio as ig
from helpers import assert_close, normal
from single_node import Node

Q, K, V = normal(2, 4, 3, 8), normal(2, 2, 5, 8, seed=1), normal(2, 2, 5, 6)
PAST = normal(2, 2, 2, 8), normal(2, 2, 2, 6)
MERGED = normal(2, 3, 32), normal(2, 5, 16), normal(2, 5, 12)
BLIND_ROW = np.array([[True, False, True, True, False], [False] * 5, [True] * 5])
TABLES = normal(9, 2), normal(9, 2, seed=1)
POSITIONS = np.array([[0, 1, 2], [8, 3, 3]])
TOKENS = normal(2, 3, 8), normal(2, 3, 8, seed=1) / 2, normal(2, 3, 12)


def attention(*inputs, **options):
    return Node("Attention", *inputs, opset=25, **options)


def flex(**bodies):
    graphs = {name: onnx.parser.parse_graph(body) for name, body in bodies.items()}
    return Node("FlexAttention", Q, K, V, domain="ai.onnx.preview", **graphs)


def linear(*inputs, **options):
    return Node(
        "LinearAttention", *inputs, **{"opset": 29, "outputs": 3, "q_num_heads": 2, "kv_num_heads": 2} | options
    )


def convolution(*inputs, **options):
    return Node("CausalConvWithState", *inputs, opset=29, outputs=2, **options)


CASES = {
    "groups": attention(Q, K, V),
    "merged heads": attention(*MERGED, q_num_heads=4, kv_num_heads=2, scale=0.3),
    "cache": attention(Q, K, V, normal(4, 3, 7), *PAST, is_causal=1, softcap=2.0, outputs=3),
    "blind row": attention(Q, K, V, BLIND_ROW, qk_matmul_output_mode=3, outputs=4),
    "short mask": attention(Q, K, V, normal(3, 4)),
    "padded keys": attention(Q, K, V, None, None, None, [2, 5], is_causal=1, left_window_size=1),
    "window": attention(Q, K, V, left_window_size=0, right_window_size=2),
    "rotary": Node("RotaryEmbedding", Q, *TABLES, POSITIONS, rotary_embedding_dim=4),
    "interleaved": Node(
        "RotaryEmbedding", MERGED[0], normal(2, 3, 4), normal(2, 3, 4, seed=1), num_heads=4, interleaved=1
    ),
    "write": Node("TensorScatter", K, normal(2, 2, 2, 8), [3, 0]),
    "write round": Node("TensorScatter", K, normal(2, 2, 5, 3), [-1, 23], mode="circular", axis=-1),
    "linear": linear(normal(2, 3, 16), *TOKENS[1:], q_num_heads=4, update_rule="linear"),
    "gated delta": linear(*TOKENS, normal(2, 4, 4, 3), -abs(normal(2, 3, 16)), normal(2, 3, 1), v_num_heads=4),
    "convolution": convolution(normal(2, 3, 5), normal(3, 1, 3), normal(3), normal(2, 3, 4), dilation=2),
    "short convolution": convolution(normal(2, 3, 1), normal(3, 1, 4), activation="silu"),
    "flex": flex(),
}
each_case = pytest.mark.parametrize("node", CASES.values(), ids=CASES)


@each_case
def test_agrees_with_the_reference_evaluator(node):
    expected = ReferenceEvaluator(node.model()).run(None, node.feeds)
    node.assert_gives(*(np.asarray(y, np.float32) for y in expected))


@each_case
def test_gradients(node):
    node.assert_gradients()
    if len(node.options["outputs"]) > 1:
        node.assert_gradients(len(node.options["outputs"]) - 1)


@each_case
def test_narrow_floats_are_computed_wide(node):
    node.assert_narrow_floats_round_once()


@pytest.mark.parametrize("mode", range(4))
def test_each_stage_of_the_scores_is_that_of_onnxruntime(mode):
    Node(
        "Attention", Q, K, V, normal(3, 7), *PAST, softcap=1.5, qk_matmul_output_mode=mode, outputs=4
    ).assert_agrees_with_onnxruntime()


def test_an_integer_mask_is_added():
    mask = np.arange(15, dtype=np.int32).reshape(3, 5) % 3
    attention(Q, K, V, mask).assert_gives(*attention(Q, K, V, mask.astype(np.float32)).run())


@pytest.mark.parametrize(("batch", "queries", "keys"), [(0, 3, 5), (2, 0, 5), (2, 3, 0)])
@pytest.mark.parametrize("is_causal", [0, 1])
def test_attention_to_or_from_nothing_is_zero(batch, queries, keys, is_causal):
    node = attention(Q[:batch, :, :queries], K[:batch, :, :keys], V[:batch, :, :keys], is_causal=is_causal)
    node.assert_gives(np.zeros((batch, 4, queries, 6), np.float32))


def test_flex_attention_differentiates_through_its_bodies():
    node = flex(
        score_mod="cap (s) => (t) { t = Tanh(s) }",
        prob_mod="square (p) => (q) { q = Mul(p, p) }",
    )
    weights = np.exp(np.tanh(Q @ K.repeat(2, 1).swapaxes(2, 3) / 8**0.5))
    node.assert_gives((weights / weights.sum(-1, keepdims=True)) ** 2 @ V.repeat(2, 1))
    node.assert_gradients()


@pytest.mark.parametrize(
    "chosen",
    [
        np.random.default_rng(0).integers(0, 4, (11, 2)),
        np.full((11, 3), 2),
        np.array([[3]]),
        np.zeros((3, 0), np.int32),
    ],
    ids=["spread", "all in one group", "fewer rows than groups", "none"],
)
@pytest.mark.parametrize("transposed", [0, 1])
def test_grouped_product_however_tokens_are_routed(chosen, transposed):
    x, weights, bias = normal(len(chosen), 5), normal(4, 5, 3), normal(4, 3)
    stored = weights.swapaxes(1, 2).copy() if transposed else weights
    node = Node("GroupedMatMul", x, stored, chosen, bias, opset=29, transB=transposed)
    node.assert_gives(np.einsum("mk,mskn->msn", x, weights[chosen]) + bias[chosen])
    node.assert_gradients()


def test_decoding_through_an_outer_cache_equals_one_causal_pass():
    q = normal(2, 4, 5, 8)
    keys, values = np.zeros_like(K), np.zeros_like(V)
    (whole,) = attention(q, K, V, is_causal=1).run()
    for start, end in ((0, 3), (3, 4), (4, 5)):
        (keys,) = Node("TensorScatter", keys, K[:, :, start:end], [start] * 2).run()
        (values,) = Node("TensorScatter", values, V[:, :, start:end], [start] * 2).run()
        (step,) = attention(q[:, :, start:end], keys, values, None, None, None, [end] * 2, is_causal=1).run()
        assert_close(step, whole[:, :, start:end])


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (attention(*MERGED), "q_num_heads"),
        (attention(*MERGED, q_num_heads=5, kv_num_heads=2), "5 heads"),
        (attention(Q[:, :3], K, V), "3 query heads cannot share 2"),
        (attention(Q, K, V[:, :, :4]), "5 keys do not fit"),
        (attention(Q, K, V, normal(2, 5)), "cannot broadcast"),
        (attention(Q, K, V, None, PAST[0]), "together"),
        (attention(Q, K, V, None, None, None, [2, 6]), "length 6"),
        (attention(Q, K, V, left_window_size=-2), "at least -1"),
        (flex(score_mod="mean (s) => (t) { t = ReduceMean(s) }"), "score_mod must return"),
        (Node("RotaryEmbedding", Q, *TABLES, POSITIONS), "cannot rotate 8"),
        (Node("RotaryEmbedding", Q, *TABLES, POSITIONS + 1, rotary_embedding_dim=4), "index 9"),
        (Node("TensorScatter", K, K[:, :, :2], [0, 4]), "2 entries at 4 in a cache of 5"),
        (Node("TensorScatter", K, V), "cannot write"),
        (linear(*TOKENS), "takes a decay"),
        (linear(*TOKENS, None, normal(2, 3, 3), update_rule="gated"), "2 or 8 elements"),
        (convolution(normal(2, 3, 5), normal(3, 1, 3), None, normal(2, 3, 3)), "past_state"),
        (Node("GroupedMatMul", normal(1, 5), normal(4, 5, 3), [[-1]], opset=29), "no group -1"),
    ],
)
def test_bad_operands_are_named(node, message):
    with pytest.raises(ig.Error, match=message):
        node.run()
