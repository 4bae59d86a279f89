"""The operators of ONNX Runtime's domain, against its CPU kernels and against finite differences."""

import ml_dtypes
import numpy as np
import pytest

import intaglio as ig
from helpers import assert_close, normal, one_node, run, run_in_onnxruntime
from single_node import Node


def fused(op, *inputs, **options):
    return Node(op, *inputs, domain="com.microsoft", **options)


def ints(values):
    return np.array(values, np.int32)


def random_bytes(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


X, SKIP = normal(2, 3, 8), normal(2, 3, 8, seed=1)
GAMMA, BETA, BIAS = (normal(8, seed=seed) for seed in range(3))
IDS = ints([[1, 0, 4], [2, 2, 3]])
PADDING = ints([[1, 1, 0], [0, 1, 1]])
PAST = normal(2, 2, 4, 4), normal(2, 2, 4, 4, seed=1)
CROSS = X, normal(2, 5, 8), normal(2, 5, 6)
STEP = X[:, :1], SKIP[:, :1], X[:, 1:2]
TABLES = normal(12, 8), normal(12, 8, seed=1)
IMAGE = normal(1, 2, 4, 4), normal(3, 2, 3, 3), normal(3)


def projecting(*more, columns=24, **options):
    return fused("Attention", X, normal(8, columns) / 2, normal(columns), *more, num_heads=2, **options)


def multi_head(*inputs, **options):
    return fused("MultiHeadAttention", *inputs, num_heads=2, **options)


def group_query(lengths, new, past=None, more=(), *, longest=None, keys=None, packed=False, size=16, **options):
    """Each example has its one of `lengths` once the `new` tokens are in a cache that had room for `past`."""
    batch, keys = len(lengths), new if keys is None else keys
    qkv = [normal(batch, new, 4 * size), normal(batch, keys, 2 * size), normal(batch, keys, 2 * size, seed=1)]
    if packed:
        qkv = [np.concatenate(qkv, 2), None, None]
    cache = [None if past is None else normal(batch, 2, past, size, seed=seed) for seed in (2, 3)]
    counts = ints(lengths) - 1, ints(longest or max(lengths))
    options = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3} | options
    return fused("GroupQueryAttention", *qkv, *cache, *counts, *more, **options)


def quantized(bits, depth=40, zero_points=None, groups=None, bias=None):
    blocks = -(-depth // 16)
    inputs = normal(2, 3, depth), random_bytes(5, blocks, 2 * bits), normal(5, blocks) / 2**bits
    return fused("MatMulNBits", *inputs, zero_points, groups, bias, K=depth, N=5, bits=bits, block_size=16)


CASES = {
    "Gelu": fused("Gelu", X),
    "BiasGelu": fused("BiasGelu", X, BIAS),
    "FastGelu": fused("FastGelu", X),
    "FastGelu with bias": fused("FastGelu", X, BIAS),
    "QuickGelu": fused("QuickGelu", X),
    "FusedMatMul": fused("FusedMatMul", X, SKIP, transB=1, alpha=0.5),
    "FusedMatMul of a vector": fused("FusedMatMul", BIAS, normal(8, 2), transA=1),
    "FusedMatMul of batches": fused(
        "FusedMatMul", normal(4, 2, 3, 5), normal(4, 2, 3, 6), transA=1, transBatchA=1, transBatchB=1
    ),
    "FusedGemm": fused(
        "FusedGemm", X[0], SKIP[0], normal(3), transB=1, alpha=2.0, activation="LeakyRelu", activation_alpha=0.3
    ),
    "FusedConv": fused("FusedConv", *IMAGE, normal(1, 3, 4, 4), pads=[1] * 4, activation="Relu"),
    "FusedConv clipped": fused("FusedConv", *IMAGE, activation="Clip", activation_params=[-1.0, 2.0]),
    "early LayerNormalization": Node("LayerNormalization", X, GAMMA, BETA, opset=12, outputs=3),
    "SimplifiedLayerNormalization": Node("SimplifiedLayerNormalization", X, normal(3, 8), opset=14, axis=1),
    "Skip": fused("SkipLayerNormalization", X, SKIP, GAMMA, BETA, BIAS, outputs=4),
    "Skip for all examples": fused("SkipLayerNormalization", X, SKIP[0], GAMMA, epsilon=0.1),
    "SkipSimplified": fused("SkipSimplifiedLayerNormalization", X, SKIP, GAMMA, BIAS, outputs=4),
    "Embed": fused(
        "EmbedLayerNormalization",
        IDS,
        IDS % 2,
        normal(5, 8),
        normal(4, 8),
        normal(2, 8),
        GAMMA,
        BETA,
        PADDING,
        outputs=3,
    ),
    "Embed at positions": fused(
        "EmbedLayerNormalization", IDS, None, normal(5, 8), normal(6, 8), None, GAMMA, BETA, None, IDS[:1], outputs=2
    ),
    "Rotary from a start": fused("RotaryEmbedding", normal(2, 3, 32), [4], *TABLES),
    "Rotary in part": fused(
        "RotaryEmbedding",
        normal(2, 2, 3, 20),
        IDS.astype(np.int64),
        *TABLES,
        num_heads=2,
        rotary_embedding_dim=16,
        interleaved=1,
    ),
    "Attention": projecting(),
    "Attention to ends": projecting(ints([2, 3]), scale=0.7),
    "Attention from starts": projecting(ints([3, 2, 1, 0])),
    "Attention by pairs": projecting(ints(normal(2, 3, 3) > -0.5), None, normal(1, 2, 3, 3), mask_filter_value=-2.0),
    "Attention of two sizes": projecting(PADDING, columns=20, qkv_hidden_sizes=[8, 8, 4]),
    "Attention with a past": projecting(None, np.stack(PAST), unidirectional=1, outputs=2),
    "MultiHead across": multi_head(*CROSS, normal(22), ints([4, 2])),
    "MultiHead causal across": multi_head(*CROSS, unidirectional=1),
    "MultiHead on a cache": multi_head(X, *PAST, normal(24)),
    "MultiHead with a past": multi_head(
        X, SKIP, X, None, ints(normal(2, 7) > -1), normal(2, 1, 3, 7), *PAST, unidirectional=1, outputs=3
    ),
    "MultiHead scores": multi_head(X, SKIP, X, None, None, normal(2, 1, 3, 7), *PAST, outputs=4),
    "MultiHead in a buffer": multi_head(*STEP, None, None, None, *PAST, ints([2]), outputs=3),
    "MultiHead with beams": multi_head(
        *STEP, None, None, None, *PAST, ints([2]), ints([[[1, 0, 0, 0], [1, 1, 0, 0]]]), outputs=3
    ),
    "GroupQuery prompt": group_query([3, 3], 3),
    "GroupQuery padded prompt": group_query([2, 4], 4, 0, TABLES, do_rotary=1, packed=True),
    "GroupQuery step": group_query([5, 3], 1, 4, TABLES, do_rotary=1, rotary_interleaved=1, size=32),
    "GroupQuery in a buffer": group_query([2, 6], 1, 8, local_window_size=3, softcap=1.5, scale=0.4),
    "GroupQuery later prompt": group_query([7], 3, 4, [*TABLES, [[9, 2, 5]]], do_rotary=1, local_window_size=2),
    "GroupQuery prompt at positions": group_query([3, 3], 3, 0, [*TABLES, [[2, 5, 7], [1, 1, 1]]], do_rotary=1),
    "GroupQuery both ways": group_query([3, 2], 3, causal=0),
    "GroupQuery sinks": group_query([5], 2, 7, [None] * 3 + [normal(1, 4, 2, 5), normal(4)], qk_output=2, outputs=4),
    "GroupQuery smooth": group_query([5], 2, 3, smooth_softmax=1, qk_output=1, outputs=4),
    "GroupQuery on a shared cache": group_query([4, 3], 1, 6, keys=0),
    "2 bits": quantized(2),
    "4 bits": quantized(4, depth=32, bias=normal(5)),
    "8 bits": quantized(8, zero_points=random_bytes(5, 3)),
    "packed zero points": quantized(4, zero_points=random_bytes(5, 2)),
    "real zero points": quantized(4, zero_points=normal(5, 3) + 8),
    "reordered groups": quantized(4, 32, normal(5, 2) + 8, ints(normal(32) > 0)),
    "quantised rows": fused("GatherBlockQuantized", random_bytes(5, 24), IDS - 1, normal(5, 3), block_size=16),
    "quantised rows with zero points": fused(
        "GatherBlockQuantized", random_bytes(5, 24), IDS, normal(5, 3), random_bytes(5, 2), block_size=16
    ),
}
each_case = pytest.mark.parametrize("node", CASES.values(), ids=CASES)


@each_case
def test_agrees_with_onnxruntime(node):
    node.assert_agrees_with_onnxruntime()


@each_case
def test_gradients(node):
    node.assert_gradients()


@pytest.mark.parametrize("name", ["BiasGelu", "QuickGelu", "Skip", "Embed", "GroupQuery in a buffer", "4 bits"])
def test_narrow_floats_are_computed_wide(name):
    CASES[name].assert_narrow_floats_round_once()


def test_rotary_embedding_of_no_heads():
    empty = normal(2, 0, 3, 20)
    fused("RotaryEmbedding", empty, [0], *TABLES, rotary_embedding_dim=16, interleaved=1).assert_gives(empty)


def test_packed_heads_equal_separate_ones():
    parts = [x.reshape(2, 3, 2, 4) for x in (X, SKIP, -X)]
    expected = run_in_onnxruntime((plain := multi_head(X, SKIP, -X, normal(24))).model(), plain.feeds)
    multi_head(np.stack(parts, 3), None, None, normal(24)).assert_gives(*expected)
    multi_head(X, np.stack(parts[1:], 3), None, normal(24)).assert_gives(*expected)


def test_a_shared_buffer_equals_the_past_that_it_holds():
    y, present = projecting(None, np.stack(PAST)[..., :1, :], unidirectional=1, outputs=2).run()
    node = projecting(None, np.stack(PAST), None, ints([1]), unidirectional=1, past_present_share_buffer=1, outputs=2)
    node.assert_gives(y, present)


def test_group_query_ignores_what_a_cache_has_not_filled():
    node = group_query([2, 4], 1, 6)
    expected = node.run()
    for cache in (node.feeds["x3"], node.feeds["x4"]):
        cache[0, :, 1:] = cache[1, :, 3:] = np.nan
    node.assert_gives(*expected)


def test_group_query_takes_padded_chunks():
    node = group_query([5, 3], 3, 8, [*TABLES, *[None] * 7, ints([3, 1])], longest=8, do_rotary=1)
    found, expected = node.run()[0], run_in_onnxruntime(node.model(), node.feeds)[0]
    assert_close(found[0], expected[0])
    assert_close(found[1, :1], expected[1, :1])


def test_group_query_normalises_each_head():
    scales = normal(16), normal(16, seed=1)
    plain = group_query([3], 3)
    for name, scale in zip(("x0", "x1"), scales, strict=True):
        x = plain.feeds[name].reshape(1, 3, -1, 16)
        plain.feeds[name] = (x / np.sqrt(np.mean(x**2, -1, keepdims=True) + 1e-6) * scale).reshape(1, 3, -1)
    group_query([3], 3, None, [*[None] * 7, *scales]).assert_gives(*run_in_onnxruntime(plain.model(), plain.feeds))


@pytest.mark.parametrize(("is_inner", "shape"), [(1, (2, 1, 8)), (0, (1, 3, 8))])
def test_bias_softmax(is_inner, shape):
    weights = np.exp(X + normal(*shape))
    node = fused("BiasSoftmax", X, normal(*shape), axis=2, is_inner_broadcast=is_inner)
    node.assert_gives(weights / weights.sum(-1, keepdims=True))


def test_bias_add():
    fused("BiasAdd", X, BIAS, SKIP).assert_gives(X + BIAS + SKIP)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize(("gather_axis", "quantize_axis"), [(0, 1), (1, 1), (1, 0)])
def test_gather_of_4_bit_blocks(dtype, gather_axis, quantize_axis):
    blocks = (20, 2) if quantize_axis else (2, 20)
    data, zero_points = ((random_bytes(*shape) % 8).astype(dtype) for shape in ((20, 20), blocks))
    options = {"gather_axis": gather_axis, "quantize_axis": quantize_axis, "block_size": 16}
    feeds = {"indices": np.array([[17, -1], [3, 20]])}
    model = one_node(
        "GatherBlockQuantized", feeds, [data, normal(*blocks), zero_points], domain="com.microsoft", **options
    )
    model.graph.node[0].input[:2] = ["c0", "indices"]
    assert_close(run(model, feeds)[0], run_in_onnxruntime(model, feeds)[0])


def test_training_leaves_quantised_weights_alone():
    node = quantized(4, zero_points=normal(5, 3), bias=normal(5))
    model = one_node(node.op, {"x": node.inputs[0]}, node.inputs[1:], **node.options)
    trainer = ig.TrainingSession(model, loss=ig.losses.MeanSquaredError("y0", "target"), optimizer=ig.optim.SGD(lr=0.1))
    assert trainer.trainable == ["c4"]


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (fused("BiasGelu", X, normal(3)), "bias of shape"),
        (fused("FusedGemm", X[0], SKIP[0], transB=1, activation="Cube"), "activation"),
        (fused("EmbedLayerNormalization", IDS, None, normal(4, 8), normal(4, 8), None, GAMMA, BETA), "index 4"),
        (fused("RotaryEmbedding", normal(2, 3, 32), [10], *TABLES), "index 12"),
        (projecting(ints([1, 2, 3])), "mask of shape"),
        (projecting(columns=25), "25 columns"),
        (multi_head(X, SKIP), "a key and a value"),
        (multi_head(*STEP, None, None, None, *PAST, ints([4])), "at 4 in a cache of 4"),
        (group_query([6, 3], 1, 4, longest=5), "length 6"),
        (group_query([9], 1, 4), "more than 4 past and 1 new"),
        (group_query([3], 3, do_rotary=1), "cos_cache"),
        (quantized(3), "2, 4 or 8"),
        (quantized(4, zero_points=random_bytes(5, 3)), "zero_points"),
    ],
)
def test_bad_operands_are_named(node, message):
    with pytest.raises(ig.Error, match=message):
        node.run()
