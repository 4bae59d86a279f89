"""Casts to and from strings and small types."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import intaglio as ig
from helpers import assert_close, one_node, parse, run


def cast(x, dtype, op="Cast", **attributes):
    to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return run(one_node(op, {"x": x}, opset=26, to=to, **attributes), {"x": x})[0]


def test_numbers_become_strings():
    floats = np.array([0.1, 314.15926, 100000, -np.inf, np.inf, np.nan], np.float32)
    assert cast(floats, object).tolist() == ["0.1", "314.15927", "100000", "-INF", "INF", "NaN"]
    assert cast(np.array([2**64 - 1], np.uint64), object).tolist() == [str(2**64 - 1)]
    assert cast(np.array([[-5]], np.int8), object).tolist() == [["-5"]]


def test_strings_become_numbers():
    words = np.array(["3.14", "1E8", " +1e-5 ", "+INF", "-inf", "nAn"], object)
    np.testing.assert_array_equal(cast(words, np.float32), words.astype(np.float32), strict=True)
    assert cast(np.array([str(2**63 - 1), "100.5", "-2e3"], object), np.int64).tolist() == [2**63 - 1, 100, -2000]
    assert cast(np.array(["0", "0.5"], object), bool).tolist() == [False, True]
    with pytest.raises(ig.InputError, match=r"1x.*number"):
        cast(np.array(["1x"], object), np.float32)


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float8_e5m2fnuz])
def test_small_floats_saturate_on_request(dtype):
    x = np.array([0.3, -17, 460, 1e6, -np.inf, np.nan], np.float32)
    assert_close(cast(x, dtype), numpy_helper.saturate_cast(x, dtype), 0, 0)
    assert_close(cast(x, dtype, saturate=0), x.astype(dtype), 0, 0)


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_powers_of_two_round_as_asked(mode):
    x = np.array([0, 1e-45, 0.124, 1, 1.49, 1.5, 3.9, 3e38, np.nan], np.float32)
    dtype = ml_dtypes.float8_e8m0fnu
    assert_close(cast(x, dtype, round_mode=mode), numpy_helper.to_float8e8m0(x, True, mode), 0, 0)
    beyond = np.array([0, 3e38, np.inf], np.float32)
    assert np.isnan(cast(beyond, dtype, round_mode=mode, saturate=0).astype(np.float32)).all()


def test_small_integers_keep_the_low_bits():
    assert cast(np.array([2**40 + 3, 9, -1]), ml_dtypes.int4).astype(int).tolist() == [3, -7, -1]


def test_floats_that_small_integers_cannot_hold_become_zero():
    x = np.array([-9, -8.5, -0.5, 7.9, 8, np.inf, np.nan], np.float32)
    assert cast(x, ml_dtypes.int4).astype(int).tolist() == [0, -8, 0, 7, 0, 0, 0]


def test_the_gradient_passes_a_small_float():
    model = parse("(float[3] x) => (float[3] y) { small = Cast<to = 17>(x)  y = CastLike(small, x) }")
    y, gradient = run(ig.grad(model, "y", "x"), {"x": np.array([1.01, -2, 1000], np.float32)})
    assert (y.tolist(), gradient.tolist()) == ([1, -2, 448], [1, 1, 0])


def test_the_first_cast_spells_its_type():
    feeds = {"x": np.array([1.5], np.float32)}
    for name in ["DOUBLE", "UINT8", "FLOAT16", "UINT64", "BOOL"]:
        y = run(one_node("Cast", feeds, opset=5, to=name), feeds)[0]
        assert y.dtype == helper.tensor_dtype_to_np_dtype(getattr(TensorProto, name))


def test_bit_cast_keeps_the_bits():
    bits = np.array([0, 0x3C00, 0xC100], np.uint16)
    np.testing.assert_array_equal(cast(bits, np.float16, "BitCast"), bits.view(np.float16), strict=True)
    assert cast(np.array([-1, 3], ml_dtypes.int4), ml_dtypes.uint4, "BitCast").astype(int).tolist() == [15, 3]
    with pytest.raises(ig.ModelError, match="bits of uint16"):
        cast(bits, np.float32, "BitCast")
