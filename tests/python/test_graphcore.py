"""PopART's domain, against NumPy code that follows each operator's definition."""

import itertools
import math

import ml_dtypes
import numpy as np
import onnx
import pytest

import intaglio as ig
from helpers import assert_close, normal, parse, run, run_in_onnxruntime, trainer_for
from single_node import Node


def graphcore(op, *inputs, **attributes):
    return Node(op, *inputs, domain="ai.graphcore", opset=11, **attributes)


def assert_means(node, *expected):
    """Floats are expected in float32, and then their gradients are checked too."""
    arrays = [np.asarray(each) for each in expected]
    node.assert_gives(*[each.astype(np.float32) if each.dtype == np.float64 else each for each in arrays])
    if arrays[0].dtype in (np.float32, np.float64) and any(x.dtype == np.float32 for x in node.feeds.values()):
        node.assert_gradients()


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def changed(x, where, value):
    result = x.copy()
    result[where] = value
    return result


X, Y = normal(3, 4), normal(3, 4, seed=1)
CUBE = normal(4, 5, 6)
BITS, MASK = np.int32([12, -7, 0]), np.int32([10, 3, -1])
AT, WINDOW, PATCH = np.uint32([3, 1]), {"axes": [2, 0], "sizes": [2, 3]}, normal(3, 5, 2)
INSIDE = np.s_[1:4, :, 3:5]
P, LABELS = abs(X) + 0.1, np.int32([3, 0, 2])

FORMULAS = [
    (graphcore("Gelu", X), X / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (X + 0.044715 * X**3)))),
    (graphcore("GeluErf", X), X / 2 * (1 + np.vectorize(math.erf)(X / math.sqrt(2)))),
    (graphcore("Swish", X), X * sigmoid(X)),
    (graphcore("Square", X), X * X),
    (graphcore("Scale", X, scale=2.5), X * 2.5),
    (graphcore("ScaledAdd", X, Y, scale0=2.0, scale1=-3.0), 2 * X - 3 * Y),
    (graphcore("ScaledAdd", X, Y, None, np.float32(4), scale1=-3.0), X + 4 * Y),
    (graphcore("Atan2", X, Y), np.arctan2(X, Y)),
    (graphcore("Fmod", X, Y), np.fmod(X, Y)),
    (graphcore("Remainder", X, Y), X % Y),
    (graphcore("Remainder", BITS, MASK), BITS % MASK),
    (graphcore("IncrementMod", BITS, increment=2.0, modulus=4.0), (BITS + 2) % 4),
    (graphcore("BitwiseNot", BITS), ~BITS),
    (graphcore("BitwiseAnd", BITS, MASK), BITS & MASK),
    (graphcore("BitwiseOr", BITS, MASK), BITS | MASK),
    (graphcore("BitwiseXor", BITS, MASK), BITS ^ MASK),
    (graphcore("BitwiseXnor", BITS, MASK), ~(BITS ^ MASK)),
    (graphcore("Nop", X), X),
    (graphcore("TensorRemap", X, remap_type=1), X),
    (graphcore("ReplicatedAllReduce", X, __collectiveOperator=1), X),
    (graphcore("ReplicatedReduceScatter", X, __collectiveOperator=7), X.ravel() ** 2),
    (graphcore("ReplicatedAllGather", X), X.ravel()),
    (graphcore("Reshape", X, shape=[2, -1]), X.reshape(2, 6)),
    (graphcore("Slice", X, starts=[1], ends=[9]), X[1:]),
    (graphcore("Reverse", CUBE, dimensions=[0, 2]), CUBE[::-1, :, ::-1]),
    (graphcore("Subsample", CUBE, strides=[1, 2, 4]), CUBE[:, ::2, ::4]),
    (graphcore("DepthToSpace", X.reshape(1, 12, 1, 1), blocksize=2, mode="CRD"), X.reshape(1, 3, 2, 2)),
    (graphcore("Init", shape=[2, 3], data_type=6, tensor_type=0, init_type=1), np.zeros((2, 3), np.int32)),
    (graphcore("Zeros", shape=[2], dtype=onnx.TensorProto.INT64), np.zeros(2, np.int64)),
    (graphcore("ZerosLike", X), 0 * X),
    (graphcore("DynamicSlice", CUBE, AT, **WINDOW), CUBE[INSIDE]),
    (graphcore("DynamicSlice", X, AT[1:], Y[0], axes=[0], sizes=[1]), X[1]),
    (graphcore("DynamicUpdate", CUBE, AT, PATCH, **WINDOW), changed(CUBE, INSIDE, PATCH)),
    (graphcore("DynamicAdd", CUBE, AT, PATCH, **WINDOW), changed(CUBE, INSIDE, CUBE[INSIDE] + PATCH)),
    (graphcore("DynamicZero", CUBE, AT, **WINDOW), changed(CUBE, INSIDE, 0)),
    (graphcore("SequenceSlice", X, Y, [2, 0], [0, 9], [1, 9], zeroUnused=0), changed(Y, np.s_[1:], X[:2])),
    (graphcore("SequenceSlice", X, Y, [1, 1], [0, 1], [2, 0], zeroUnused=1), np.stack([X[1], 0 * X[0], X[0]])),
    (graphcore("GroupedGather", X, LABELS, axis=1), X[:, LABELS]),
    (
        graphcore("GroupedGather", CUBE[:2], [[5, 0], [1, 1]], axis=2, group_size=2),
        np.stack([CUBE[0][:, [5, 0]], CUBE[1][:, [1, 1]]]),
    ),
    (graphcore("Bucketize", np.float32([0, 1, 2, 3, 9]), np.float32([1, 3])), np.int32([0, 0, 1, 1, 2])),
    (graphcore("Bucketize", np.float32([0, 1, 2, 3, 9]), np.float32([1, 3]), right=1), np.int32([0, 1, 1, 2, 2])),
    (graphcore("Histogram", np.float32([0, -1, 2, 9]), levels=[1.0, 3.0], absoluteOfInput=1), np.uint32([1, 2, 1])),
    (graphcore("IdentityLoss", X, reduction="Mean"), X.mean()),
    (graphcore("IdentityLoss", X, reduction="None"), X),
    (graphcore("L1", X, reduction="Sum", **{"lambda": 0.5}), abs(X).sum() / 2),
    (graphcore("Nll", P, LABELS, reduction="None"), -np.log(P[range(3), LABELS])),
    (graphcore("Nll", P, np.int32([3, -100, 2]), ignoreIndex=-100), -np.log(P[[0, 2], [3, 2]]).mean()),
    (graphcore("Nll", X, LABELS, reduction="Sum", inputIsLogProbability=1), -X[range(3), LABELS].sum()),
    (graphcore("Nll", np.float32([[-0.01, 1]]), [0]), -np.log(1e-7)),
]


@pytest.mark.parametrize(("node", "expected"), FORMULAS, ids=[node.op for node, _ in FORMULAS])
def test_formulas(node, expected):
    assert_means(node, expected)


@pytest.mark.parametrize(("op", "side", "expected"), [("Div", 0, 2 / X), ("Sub", 1, X - 2)])
def test_binary_const_scalar(op, side, expected):
    node = f'ai.graphcore.BinaryConstScalar<op = "{op}", value = 2.0, scalar_in_index = {side}>'
    assert_close(run(parse(f"(float[3,4] x) => (y) {{ y = {node}(x) }}"), {"x": X})[0], expected)


def test_rounding():
    x = np.float32([-2.5, -0.5, 0.49999997, 1.5, 2.5, 2.6, 2**23 + 1])
    graphcore("Round", x).assert_gives(np.float32([-3, -1, 0, 2, 3, 3, 2**23 + 1]))
    graphcore("NearbyInt", x).assert_gives(np.rint(x))


def test_atan2_on_the_axes():
    y, x = np.float32(list(itertools.product([-np.inf, -2, 0, 3, np.inf], repeat=2))).T.copy()
    graphcore("Atan2", y, x).assert_gives(np.arctan2(y, x))
    node = graphcore("Atan2", np.float32([0, 2, 0]), np.float32([-4, 0, 0]))
    _, dy, dx = run(ig.grad(node.model(), "y0", ["x0", "x1"]), node.feeds)
    assert_close(dy, [-0.25, 0, 0])
    assert_close(dx, [0, -0.5, 0])


def test_detach_and_call():
    model = parse(
        """(float[3,4] x) => (float[3,4] y) { y = ai.graphcore.Call<num_outputs = 1, callee = times (a) => (b) {
            still = ai.graphcore.Detach(a)  b = Mul(a, still) }>(x) }"""
    )
    y, dx = run(ig.grad(model, "y", "x"), {"x": X})
    assert_close(y, X * X)
    assert_close(dx, X)


def test_float8_is_scaled_and_saturates():
    (small,) = graphcore("Pow2ScaleThenCast", np.float32([0.3, -1, 1e9]), np.int8(2), to="FLOAT8_143").run()
    assert small.dtype == ml_dtypes.float8_e4m3fnuz
    graphcore("CastThenPow2Scale", small, np.int8(-2)).assert_gives(np.float16([1.25 / 4, -1, 240 / 4]))


def test_normalize_image():
    image, offsets, scales = np.uint8([[0, 128, 255], [4, 8, 16]]), np.float16([1, 2, 3]), np.float16([2, 1, 0.5])
    expected = np.pad((image * 0.25 - offsets) * scales, [(0, 0), (0, 1)])
    graphcore("NormalizeImage", image, offsets, scales, scale=0.25).assert_gives(expected.astype(np.float16))


@pytest.mark.parametrize("initial", [None, normal(2, 4, 3)])
@pytest.mark.parametrize(
    ("index", "groups"),
    [
        (np.int32([3, 0, 3, 1, 3]), 1),
        (np.int32([[3, 0, 3, 1, 3], [2] * 5]), 2),
        (np.arange(30).reshape(2, 5, 3) % 4, 1),
    ],
)
@pytest.mark.parametrize(
    ("reduction", "reduce"), [("sum", sum), ("mul", math.prod), ("max", max), ("min", min), ("none", lambda x: x[-1])]
)
def test_scatter_reduce(reduction, reduce, index, groups, initial):
    source = normal(2, 5, 3)
    each = np.broadcast_to(index if index.ndim == 3 else index[..., None], source.shape)
    expected = np.full((2, 4, 3), float(reduction == "mul"))
    for a, slot, c in np.ndindex(expected.shape):
        terms = [*([] if initial is None else [initial[a, slot, c]]), *source[a, each[a, :, c] == slot, c]]
        if terms:
            expected[a, slot, c] = reduce(terms)
    attributes = {"axis": 1, "axis_size": 4, "reduction": reduction, "group_size": groups}
    assert_means(graphcore("ScatterReduce", source, index, initial, **attributes), expected)


def test_sort_and_median():
    order = np.argsort(-CUBE, 1).astype(np.int32)
    assert_means(graphcore("Sort", CUBE, outputs=2, axis=1, descending=1), np.take_along_axis(CUBE, order, 1), order)
    lines = CUBE.transpose(1, 0, 2).reshape(5, 24)
    node = graphcore("ReduceMedian", CUBE, outputs=2, axes=[0, -1], keepdims=0)
    assert_means(node, np.sort(lines)[:, 11], np.argsort(lines)[:, 11].astype(np.int32))


def test_packed_data_block():
    callback = onnx.parser.parse_graph("g (a) => (b) { s = ReduceSum<axes = [1]>(a)  b = Mul(a, s) }")
    data, offsets, lengths, targets = normal(9, 2), [0, 3, 4, 7], [3, 1, 2, 2], [7, 0, 4, 1]
    expected = np.zeros((10, 2))
    for offset, length, target in zip(offsets, lengths, targets, strict=True):
        sequence = data[offset : offset + length]
        expected[target : target + length] = sequence * sequence.sum(0)
    attributes = {"maxSequenceLengths": [3], "resultSize": 10, "callbackBatchSize": 2, "callback": callback}
    assert_means(graphcore("PackedDataBlock", data, offsets, lengths, targets, lengths, **attributes), expected)


def test_group_normalization():
    x, scale, bias = normal(2, 6, 5), normal(6), normal(6, seed=1)
    groups = x.reshape(6, 10)
    mean, inverse = groups.mean(1), 1 / np.sqrt(groups.var(1) + 1e-5)
    y = ((groups - mean[:, None]) * inverse[:, None]).reshape(x.shape) * scale[:, None] + bias[:, None]
    assert_means(graphcore("GroupNormalization", x, scale, bias, outputs=3, num_groups=3), y, mean, inverse)


def test_batch_normalization_keeps_an_unbiased_variance():
    ones = np.ones(4, np.float32)
    graph = "(float[3,4] x) => (float[3,4] y) { y, m, v, sm, sv = ai.graphcore.BatchNormalization(x, s, b, mean, var) }"
    trainer = trainer_for(parse(graph, s=ones, b=0 * ones, mean=0 * ones, var=ones), loss="y", anchors=["y", "v"])
    results = trainer.step({"x": X})
    assert_close(results["y"], (X - X.mean(0)) / np.sqrt(X.var(0) + 1e-5))
    for variance in (results["v"], trainer.weights()["var"]):
        assert_close(variance, 0.9 + 0.1 * X.var(0, ddof=1))


def test_copy_var_update_overwrites_its_variable_in_training():
    graph = "(float[3,4] x) => (float[3,4] y) { h = Add(v, x)  n = ai.graphcore.CopyVarUpdate(v, h)  y = Mul(n, w) }"
    trainer = trainer_for(parse(graph, v=Y, w=np.float32([1])), loss="y")
    trainer.step({"x": X})
    trainer.step({"x": X})
    assert_close(trainer.weights()["v"], Y + 2 * X)


def test_shaped_dropout_shares_its_mask():
    graph = (
        "(float[3,2000] x) => (y) { h = Mul(x, w)  y = ai.graphcore.ShapedDropout<shape = [1, 2000], ratio = 0.25>(h) }"
    )
    model, feeds = parse(graph, w=np.float32([1])), {"x": np.ones((3, 2000), np.float32)}
    assert_close(run(model, feeds)[0], feeds["x"])
    y = trainer_for(model, loss="y", anchors=["y"], training_mode=True).step(feeds)["y"]
    assert (y == y[0]).all()
    assert_close(np.unique(y), [0, 4 / 3])
    assert np.mean(y == 0) == pytest.approx(0.25, abs=0.04)


def test_print_tensor(capfd):
    node = graphcore("PrintTensor", np.arange(9, dtype=np.float32) / 2, title="h", summariseThreshold=5, edgeItems=2)
    y, dx = run(ig.grad(node.model(), "y0", "x0", grad_output="dy"), node.feeds | {"dy": np.ones(9, np.float32)})
    assert_close(y, node.feeds["x0"])
    assert_close(dx, np.ones(9))
    lines = sorted(capfd.readouterr().err.splitlines())
    assert lines == ["h: float32[9] 0 0.5 ... 3.5 4", "h_gradient: float32[9] 1 1 ... 1 1"]


def test_multi_conv():
    first, second = (normal(1, 4, 5, 5), normal(2, 2, 3, 3)), (normal(2, 3, 7), normal(4, 3, 2), normal(4))
    convs = [
        Node("Conv", *first, group=2, strides=[2, 1], pads=[1, 0, 0, 1]),
        Node("Conv", *second, strides=[3], pads=[2, 1]),
    ]
    node = graphcore(
        "MultiConv", *first, None, *second, outputs=2, numConvs=2, strides=[2, 1, 3], pads=[1, 0, 0, 1, 2, 1]
    )
    assert_means(node, *[run_in_onnxruntime(conv.model(), conv.feeds)[0] for conv in convs])


@pytest.mark.parametrize("full", [0, 1])
@pytest.mark.parametrize("optional", [(), (normal(4, 2), normal(2, 3, 2), np.int32([4, 1, 3]))])
def test_lstm(full, optional):
    x, w = normal(4, 3, 5), normal(4, 7, 2)
    bias, state, lengths = optional or (0, np.zeros((2, 3, 2)), [4] * 3)
    y, (h, c) = np.zeros((4, 3, 2)), state.copy()
    for b, length in enumerate(lengths):
        for t in range(length):
            forget, admit, cell, emit = np.concatenate([x[t, b], h[b]]) @ w + bias
            c[b] = sigmoid(forget) * c[b] + sigmoid(admit) * np.tanh(cell)
            y[t, b] = h[b] = sigmoid(emit) * np.tanh(c[b])
    assert_means(graphcore("LSTM", x, w, *optional, outputs=2, output_full_sequence=full), y if full else h, c)


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_splines(degree):
    def piece(k, v):
        t = v + degree - k
        return sum(
            (-1) ** j * math.comb(degree + 1, j) * max(t - j, 0) ** degree for j in range(degree + 2)
        ) / math.factorial(degree)

    pseudo, sizes, is_open = sigmoid(normal(6, 2)), np.int32([5, 4]), np.uint8([1, 0])
    knots, fractions = np.divmod(pseudo.astype(np.float64) * (sizes - degree * is_open), 1)
    pairs = [(a, b) for b in range(degree + 1) for a in range(degree + 1)]
    basis = np.float32([[piece(a, u) * piece(b, v) for a, b in pairs] for u, v in fractions])
    index = np.int32([[(i + a) % 5 + (j + b) % 4 * 5 for a, b in pairs] for i, j in knots])
    assert_means(graphcore("SplineBasis", pseudo, sizes, is_open, outputs=2, degree=degree), basis, index)
    x, w = normal(6, 3), normal(20, 3, 2)
    assert_means(graphcore("SplineWeighting", x, w, basis, index), np.einsum("es,ei,esio->eo", basis, x, w[index]))


def spellings(frames, blank):
    """The probability of each spelling, summed over every path through the frames."""
    totals = {}
    for path in itertools.product(range(frames.shape[1]), repeat=len(frames)):
        spelling = tuple(label for label, _ in itertools.groupby(path) if label != blank)
        totals[spelling] = totals.get(spelling, 0) + math.exp(frames[range(len(path)), list(path)].sum())
    return totals


LOG_P = np.log(sigmoid(normal(5, 4, 3)))
FRAMES = np.uint32([5, 4, 3, 5])


@pytest.mark.parametrize("reduction", ["None", "Sum", "Mean"])
def test_ctc(reduction):
    targets, lengths = np.uint32([[0, 2, 0], [2, 2, 99], [99, 99, 99], [0, 0, 0]]), np.uint32([3, 2, 0, 3])
    losses = np.array(
        [-math.log(spellings(LOG_P[: FRAMES[b], b], 1)[tuple(targets[b, : lengths[b]])]) for b in range(4)]
    )
    expected = {"None": losses, "Sum": losses.sum(), "Mean": np.mean(losses / np.maximum(lengths, 1))}[reduction]
    assert_means(graphcore("Ctc", LOG_P, targets, FRAMES, lengths, blank=1, reduction=reduction), expected)


@pytest.mark.parametrize("zero_infinity", [0, 1])
def test_ctc_with_impossible_targets_and_frames(zero_infinity):
    with np.errstate(divide="ignore"):
        log_p = np.log(np.float32([[[0, 0.5], [0.5, 0.5]], [[1, 0], [0.5, 0.5]], [[np.nan] * 2] * 2]))
    node = graphcore(
        "Ctc", log_p, [[1, 0], [1, 1]], [2, 2], [1, 2], outputs=2, reduction="None", zeroInfinity=zero_infinity
    )
    gradient = changed(np.zeros((3, 2, 2), np.float32), ([0, 1], 0, [1, 0]), -1)
    node.assert_gives(np.float32([math.log(2), 0 if zero_infinity else np.inf]), gradient)


def test_a_wide_beam_finds_the_likeliest_spellings():
    odds, lengths, labels = graphcore("CtcBeamSearchDecoder", LOG_P, FRAMES, outputs=3, blank=2, top_paths=4).run()
    for b in range(4):
        best = sorted(spellings(LOG_P[: FRAMES[b], b], 2).items(), key=lambda entry: -entry[1])[:4]
        assert [tuple(labels[b, i, : lengths[b, i]]) for i in range(4)] == [spelling for spelling, _ in best]
        assert_close(np.exp(odds[b]), [probability for _, probability in best])


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (graphcore("HostLoad", X), "only makes sense on an IPU"),
        (graphcore("DynamicSlice", X, [2], axes=[0], sizes=[2]), "offset 2 is not between 0 and 1"),
        (graphcore("SequenceSlice", X, Y, [2], [2], [0], zeroUnused=0), "cannot copy 2 rows"),
        (graphcore("ScatterReduce", X, [0, 1, 2, 3], axis_size=3), "index 3"),
        (graphcore("Bucketize", X, np.float32([2, 1])), "ascending"),
        (graphcore("Nll", P, [0, 4, 0]), "label 4"),
        (graphcore("Ctc", LOG_P, [[1]] * 4, [6] * 4, [1] * 4), "input length 6"),
        (graphcore("LSTM", CUBE, normal(4, 7, 2)), "do not fit"),
        (graphcore("Subsample", X, strides=[1, 0]), "strides"),
    ],
)
def test_bad_input_is_refused(node, message):
    with pytest.raises(ig.Error, match=message):
        node.run()


def test_abort_stops_the_run_when_its_condition_holds():
    model = parse("(float x, int32 stop) => (float y) { y = Neg(x) }")
    model.opset_import.append(onnx.helper.make_opsetid("ai.graphcore", 1))
    model.graph.node.append(onnx.helper.make_node("Abort", ["stop"], [], "guard", domain="ai.graphcore"))
    assert run(model, {"x": np.float32(2), "stop": np.int32(0)}) == [-2]
    with pytest.raises(ig.InputError, match=r"guard.*aborted"):
        run(model, {"x": np.float32(2), "stop": np.int32(1)})
