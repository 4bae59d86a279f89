"""Quantised operators, against ONNX Runtime and NumPy, and the gradients that pass straight through them."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

import intaglio as ig
from helpers import ENGINES, assert_close, normal, one_node, parse, run, run_in_onnxruntime

each_engine = pytest.mark.parametrize("options", ENGINES.values(), ids=ENGINES)
u8, i8, f32 = np.uint8, np.int8, np.float32


def codes(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return np.asarray(np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape)).astype(dtype)


def scales(*shape):
    return np.asarray(np.random.default_rng(shape).uniform(0.01, 0.02, shape), f32)


@pytest.mark.parametrize("dtype", [u8, i8, np.uint16, np.int16])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((), {}),
        ((1,), {}),
        ((7,), {}),
        ((4,), {"axis": -1}),
        ((3, 3, 4), {"block_size": 3}),
        ((3, 7, 2), {"block_size": 2, "axis": 2}),
        ((1, 7, 4), {"block_size": 1000, "axis": 0}),
    ],
)
def test_each_granularity_agrees_with_onnxruntime(dtype, shape, attributes):
    for op, x in [("QuantizeLinear", normal(3, 7, 4) * 2), ("DequantizeLinear", codes(dtype, 3, 7, 4))]:
        model = one_node(op, {"x": x}, [scales(*shape), codes(dtype, *shape)], **attributes)
        np.testing.assert_array_equal(run(model, {"x": x})[0], run_in_onnxruntime(model, {"x": x})[0], strict=True)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, ml_dtypes.uint2, i8])
def test_quantising_rounds_to_even_and_saturates(dtype):
    x = np.array([-np.inf, -1e20, *np.arange(-9, 17, 0.5), 1e20, np.inf], f32)
    limits = ml_dtypes.iinfo(dtype)
    y = run(one_node("QuantizeLinear", {"x": x}, [f32(1), np.array(1, dtype)], opset=25), {"x": x})[0]
    assert y.dtype == dtype
    assert_close(y, np.clip(np.rint(x) + 1, limits.min, limits.max), 0, 0)


def test_the_precision_decides_the_division():
    feeds = {"x": np.array([2049], f32)}
    for precision, expected in [(TensorProto.FLOAT16, 2048), (TensorProto.FLOAT, 2049)]:
        model = one_node("QuantizeLinear", feeds, [f32(1), np.int16(0)], opset=23, precision=precision)
        assert run(model, feeds)[0] == expected


def test_blocks_of_float4_with_powers_of_two_as_scales():
    feeds = {"x": np.array([[0.5, -6, 3, 1]], ml_dtypes.float4_e2m1fn)}
    scale = np.array([[4, 0.25]], ml_dtypes.float8_e8m0fnu)
    model = one_node("DequantizeLinear", feeds, [scale], opset=24, block_size=2, output_dtype=TensorProto.FLOAT16)
    np.testing.assert_array_equal(run(model, feeds)[0], np.array([[2, -24, 0.75, 0.25]], np.float16), strict=True)


@pytest.mark.parametrize("x", [normal(5, 9), normal(40) ** 2, -(normal(3) ** 2), np.zeros(4, f32), normal()])
def test_dynamic_quantisation_agrees_with_onnxruntime(x):
    model = one_node("DynamicQuantizeLinear", {"x": x}, outputs=["y", "scale", "zero"])
    for found, expected in zip(run(model, {"x": x}), run_in_onnxruntime(model, {"x": x}), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("depth", [0, 257, 258, 700, 5000, 30000, 33000])
def test_integer_products_are_exact_at_any_depth(depth):
    feeds = {"a": codes(u8, 2, depth) | 0xF0, "b": codes(u8, depth, 3) & 0x0F}
    expected = feeds["a"].astype(np.int64) @ (feeds["b"].astype(np.int64) - 255)
    found = run(one_node("MatMulInteger", feeds, [None, u8(255)]), feeds)[0]
    np.testing.assert_array_equal(found, expected.astype(np.int32), strict=True)

    feeds = {"x": feeds["a"][..., None], "w": feeds["b"].T[..., None]}
    found = run(one_node("ConvInteger", feeds, [None, u8(255)]), feeds)[0]
    np.testing.assert_array_equal(found[..., 0], expected)


@pytest.mark.parametrize(
    ("a", "rows", "b", "columns"),
    [((3, 4), (3,), (4, 5), (5,)), ((2, 3, 4), (2, 3, 1), (2, 4, 5), (2, 1, 5)), ((4,), (), (2, 4, 5), (2, 1, 5))],
)
def test_products_take_parameters_for_rows_and_columns(a, rows, b, columns):
    feeds = {"a": codes(u8, *a), "b": codes(i8, *b)}
    zeros = codes(u8, *rows), codes(i8, *columns)
    left = feeds["a"].astype(np.int32) - (zeros[0][:, None] if len(rows) == 1 else zeros[0])
    right = feeds["b"].astype(np.int32) - zeros[1]
    np.testing.assert_array_equal(run(one_node("MatMulInteger", feeds, zeros), feeds)[0], left @ right, strict=True)

    factors = scales(*rows), scales(*columns)
    model = one_node("MatMulIntegerToFloat", feeds, [*factors, *zeros], domain="com.microsoft")
    expected = (left * (factors[0][:, None] if len(rows) == 1 else factors[0])) @ (right * factors[1])
    assert_close(run(model, feeds)[0], expected)


X, Y = [f32(0.02), u8(120)], [f32(0.05), u8(100)]
FILTER = [codes(u8, 6, 2, 3, 3), scales(6) / 4, np.full(6, 130, u8)]
MATRIX = [codes(u8, 5, 6), scales(6), codes(u8, 6)]
BIAS = codes(np.int16, 6).astype(np.int32) // 8
MICROSOFT = {"domain": "com.microsoft"}


@pytest.mark.parametrize(
    ("op", "x", "constants", "attributes"),
    [
        ("ConvInteger", codes(u8, 2, 4, 5, 6), [FILTER[0], u8(9), u8(70)], {"group": 2, "pads": [1, 0, 2, 1]}),
        ("QLinearConv", codes(u8, 2, 4, 5, 6), [*X, *FILTER, *Y, BIAS], {"group": 2, "auto_pad": "SAME_UPPER"}),
        ("QLinearConv", codes(u8, 2, 5, 6, 2), [*X, *FILTER, *Y], {"channels_last": 1, **MICROSOFT}),
        ("QLinearMatMul", codes(u8, 2, 3, 5), [*X, *MATRIX, *Y], {}),
        ("QGemm", codes(u8, 5, 3), [*X, *MATRIX, BIAS, *Y], {"transA": 1, "alpha": 0.5, **MICROSOFT}),
        ("QGemm", codes(u8, 3, 5), [*X, MATRIX[0].T, *MATRIX[1:], BIAS], {"transB": 1, **MICROSOFT}),
        ("DynamicQuantizeMatMul", normal(2, 3, 5), [*MATRIX, normal(6)], MICROSOFT),
        ("QLinearAdd", codes(u8, 3, 5), [*X, codes(u8, 5), f32(0.0313), u8(7), *Y], MICROSOFT),
        ("QLinearMul", codes(u8, 3, 5), [*X, codes(u8, 3, 1), f32(0.0313), u8(90), *Y], MICROSOFT),
        ("QLinearSigmoid", codes(u8, 30), [*X, f32(1 / 256), u8(0)], MICROSOFT),
        ("QLinearLeakyRelu", codes(u8, 30), [*X, *Y], {"alpha": 0.3, **MICROSOFT}),
        ("QLinearGlobalAveragePool", codes(u8, 2, 3, 3, 5), [*X, *Y], {"channels_last": 1, **MICROSOFT}),
        ("QLinearAveragePool", codes(u8, 1, 2, 5, 5), [*X, *Y], {"kernel_shape": [3, 3], **MICROSOFT}),
        ("QLinearConcat", Y[0], [Y[1], codes(u8, 2, 3), *X, codes(u8, 2, 1), *Y], {"axis": 1, **MICROSOFT}),
        ("QuantizeLinear", normal(9), X, MICROSOFT),
    ],
)
def test_quantised_operators_agree_with_onnxruntime(op, x, constants, attributes):
    feeds = {"x": np.asarray(x)}
    model = one_node(op, feeds, constants, **attributes)
    found, expected = run(model, feeds)[0], run_in_onnxruntime(model, feeds)[0]
    assert found.dtype == expected.dtype
    assert_close(found, expected)


@pytest.mark.parametrize("opset", [11, 13])
def test_a_quantised_softmax_keeps_the_meaning_of_its_version(opset):
    feeds = {"x": codes(u8, 2, 3, 4)}
    model = one_node("QLinearSoftmax", feeds, [*X, f32(1 / 256), u8(0)], axis=1, **MICROSOFT)
    model.graph.node[0].attribute.append(helper.make_attribute("opset", opset))
    assert_close(run(model, feeds)[0], run_in_onnxruntime(model, feeds)[0], 0, 1)


@each_engine
@pytest.mark.parametrize("zero", [i8(3), np.array(0, ml_dtypes.float8_e4m3fn), np.array(1, ml_dtypes.int4)])
def test_the_gradient_passes_a_pair_unless_it_saturates(zero, options):
    model = parse(
        """(float[2,3] x) => (float[3,2] y) {
            q = QuantizeLinear(x, s, z)  turned = Transpose(q)  y = DequantizeLinear(turned, s, z) }""",
        s=f32(0.5),
        z=zero,
    )
    x = np.array([[-1000, -1.2, 0], [0.3, 2.9, 1000]], f32)
    assert_close(run(ig.grad(model, "y", "x"), {"x": x}, **options)[1], [[0, 1, 1], [1, 1, 0]])


def test_the_gradient_passes_blocks():
    model = parse(
        """(float[1,5] x) => (float[1,5] y) {
            q = QuantizeLinear<block_size = 2>(x, s)  y = DequantizeLinear<block_size = 2>(q, s) }""",
        s=np.array([[1, 0.001, 2]], f32),
    )
    assert_close(run(ig.grad(model, "y", "x"), {"x": np.array([[3, -3, 3, 0.1, 3]], f32)})[1], [[1, 0, 0, 1, 1]])


def dynamically_quantised():
    return parse(
        """(float[n,5] x) => (float[n,6] y) {
            gained = Mul(x, gain)
            q, scale, zero = DynamicQuantizeLinear(gained)
            sums = MatMulInteger(q, w, zero, w_zero)
            real = Cast<to = 1>(sums)
            both = Mul(scale, w_scale)
            y = Mul(real, both) }""",
        gain=np.ones(5, f32),
        **dict(zip(["w", "w_scale", "w_zero"], MATRIX, strict=True)),
    )


WEIGHTS = (MATRIX[0].astype(f32) - MATRIX[2]) * MATRIX[1]


@each_engine
def test_a_dynamically_quantised_product_has_the_gradient_of_the_real_one(options):
    model, feeds = dynamically_quantised(), {"x": normal(4, 5)}
    y, gradient = run(ig.grad(model, "y", "x"), feeds, **options)
    assert_close(y, run_in_onnxruntime(model, feeds)[0])
    assert_close(gradient, np.ones((4, 6)) @ WEIGHTS.T)


def test_the_gradient_passes_a_chain_of_qlinear_operators():
    w = codes(i8, 5, 1, 1)
    model = parse(
        """(float[1,1,3] x) => (float[1,3,6] y) {
            a = QuantizeLinear(x, s, z)
            b = QLinearConv(a, s, z, w, small, z, s, z)
            c = Transpose<perm = [0, 2, 1]>(b)
            d = QLinearMatMul(c, s, z, m, m_scale, m_zero, large, z)
            y = DequantizeLinear(d, large, z) }""",
        **{"s": f32(0.05), "small": f32(0.005), "large": f32(1), "z": i8(2), "w": w},
        **dict(zip(["m", "m_scale", "m_zero"], MATRIX, strict=True)),
    )
    slope = (w.ravel() - 2.0) * 0.005 @ WEIGHTS.sum(1)
    assert_close(run(ig.grad(model, "y", "x"), {"x": normal(1, 1, 3)})[1], np.full((1, 1, 3), slope))


def test_training_moves_floats_around_frozen_integers():
    model = dynamically_quantised()
    session = ig.TrainingSession(
        model, loss=ig.losses.MeanSquaredError("y", "target"), optimizer=ig.optim.SGD(lr=0.05), threads=1
    )
    x, gain = normal(32, 5), np.linspace(0.5, 1.5, 5, dtype=f32)
    for _ in range(200):
        session.step({"x": x, "target": x * gain @ WEIGHTS})
    assert_close(session.weights()["gain"], gain, atol=0.02)
    assert session.trainable == ["gain"]


@pytest.mark.parametrize(
    ("op", "x", "constants", "attributes", "message"),
    [
        ("QuantizeLinear", normal(2, 3), [scales(2)], {}, "does not fit axis 1"),
        ("QuantizeLinear", normal(2, 6), [scales(2, 2)], {"block_size": 2}, "in blocks of 2"),
        ("QuantizeLinear", normal(2), X, {"output_dtype": TensorProto.INT8}, "zero point"),
        ("MatMulInteger", codes(u8, 2, 5), [MATRIX[0], codes(u8, 5)], {}, "does not fit the rows"),
        ("ConvInteger", codes(u8, 1, 2, 3, 3), [FILTER[0], codes(u8, 2)], {}, "one number"),
    ],
)
def test_parameters_that_do_not_fit_are_refused(op, x, constants, attributes, message):
    with pytest.raises(ig.Error, match=message):
        run(one_node(op, {"x": x}, constants, **attributes), {"x": x})


def test_a_wide_integer_convolution_is_exact():
    feeds = {"x": codes(u8, 2, 32, 12, 12)}
    model = one_node("ConvInteger", feeds, [codes(u8, 24, 32, 3, 3), u8(3)], pads=[1, 1, 1, 1])
    np.testing.assert_array_equal(run(model, feeds)[0], run_in_onnxruntime(model, feeds)[0], strict=True)
