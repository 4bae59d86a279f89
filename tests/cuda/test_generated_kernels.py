"""Each way in which a kernel can be laid out, against the reference evaluator. Run them with --device=cuda."""

import itertools
import os

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import intaglio as ig
from helpers import assert_close, normal, one_node, parse, run

# Kernels take vectors and share out sums only where the work fills the device. The stand-in can be a small one.
MANY = 1 if os.environ.get("INTAGLIO_STAND_IN_MULTIPROCESSORS") else 67


def model_of(nodes, feeds, results="y", **weights):
    def declared(name, value):
        kind = helper.tensor_dtype_to_string(helper.np_dtype_to_tensor_dtype(value.dtype)).split(".")[1].lower()
        return f"{kind}[{','.join(map(str, value.shape))}] {name}"

    model = parse(f"({', '.join(itertools.starmap(declared, feeds.items()))}) => () {{ {nodes} }}", opset=23, **weights)
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, results.split()))
    return model


def assert_agrees(model, feeds, wrt=(), tolerance=2e-5, **options):
    """With the gradients of y by `wrt`. Errors count against the largest result, since long sums cancel."""
    if wrt:
        feeds = feeds | {"seed": normal(*run(model, feeds, ["y"], device="reference")[0].shape, seed=9)}
        model = ig.grad(model, of="y", wrt=list(wrt), grad_output="seed")
    expected = run(model, feeds, device="reference", **options)
    for found, wanted in zip(run(model, feeds, **options), expected, strict=True):
        if tolerance == 0 or wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(found.astype(np.float64), wanted.astype(np.float64), strict=True)
        else:
            assert_close(found, wanted, tolerance, tolerance * np.abs(wanted.astype(np.float64)).max(initial=1))


def kernels_in(model, feeds, **options):
    session = ig.InferenceSession(model, threads=1, **options)
    session.run(None, feeds)
    return session.report()["kernels"]


@pytest.mark.parametrize("width", [64, 36, 34, 37])
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.float16, np.float64, np.int8])
def test_vectors_of_every_width(dtype, width):
    shapes = {"x": (70 * MANY, width), "row": (width,), "column": (70 * MANY, 1), "turned": (width, 70 * MANY)}
    feeds = {name: (9 * normal(*shape)).astype(dtype) for name, shape in shapes.items()}
    nodes = """a = Mul(x, row)  b = Sub(a, column)  t = Transpose(turned)  y = Max(b, t)
               shifted = Slice(x, one, end, one)  z = Abs(shifted)"""
    assert_agrees(model_of(nodes, feeds, "y z", one=[1], end=[width - 1]), feeds, tolerance=0)


@pytest.mark.parametrize("axes", [axes for n in (1, 2, 3, 4) for axes in itertools.combinations(range(4), n)], ids=str)
@pytest.mark.parametrize("shape", [(3, 170, 5, 8), (130, 3, 3, 7)], ids=str)
def test_reductions_along_every_set_of_axes(shape, axes):
    feeds = {"x": normal(shape[0] * MANY, *shape[1:])}
    nodes = "z = Tanh(x)  total = ReduceSum(z, axes)  top = ReduceMax(z, axes)  y = Div(total, top)"
    assert_agrees(model_of(nodes, feeds, "y z top", axes=list(axes)), feeds)


@pytest.mark.parametrize("dtype", [np.int32, np.uint8, np.int64, np.float64, ml_dtypes.bfloat16])
def test_long_reductions_of_other_types(dtype):
    feeds = {
        "x": np.abs(50 * normal(2, 9000 * MANY)).astype(dtype),
        "t": np.abs(50 * normal(3000 * MANY, 8)).astype(dtype),
    }
    nodes = "a = ReduceMin(x, one)  b = ReduceMax(t, zero)"
    nodes += "  y = Identity(a)" if dtype == np.uint8 else "  y = ReduceSum(x, one)"
    assert_agrees(model_of(nodes, feeds, "y a b", zero=[0], one=[1]), feeds, tolerance=2**-7)


def test_one_tensor_reduced_along_several_sets_of_axes():
    feeds = {"x": normal(20 * MANY, 12, 16)}
    nodes = "y = Exp(x)  a = ReduceSum(y, first)  b = ReduceSum(y, second)  c = ReduceSum(y, last)"
    assert_agrees(model_of(nodes, feeds, "y a b c", first=[0], second=[1], last=[2]), feeds)


@pytest.mark.parametrize("inner", [[0], [2], [0, 1]], ids=str)
def test_a_reduction_that_goes_on_from_another(inner):
    feeds = {"x": normal(20 * MANY, 12, 16)}
    nodes = "y = Exp(x)  part = ReduceSum(y, inner)  most = ReduceMax(y, outer)  z = Neg(y)  all = ReduceSum(z)"
    assert_agrees(model_of(nodes, feeds, "y part most all", inner=inner, outer=sorted({1, *inner})), feeds)


@pytest.mark.parametrize("length", [2, 10, 37, 192, 768, 1001, 4096, 4100, 20001])
@pytest.mark.parametrize("op", ["Softmax(r)", "LogSoftmax(r)", "LayerNormalization(r, s, b)", "RMSNormalization(r, s)"])
def test_rows_with_the_work_around_them(op, length):
    rows = max(3, 6000 // length)
    feeds = {
        "x": normal(1, rows, length),
        "residual": normal(rows, length),
        "s": normal(length),
        "b": normal(length, seed=1),
    }
    model = model_of(f"a = Add(x, b)  r = Add(a, residual)  n = {op}  y = Tanh(n)", feeds)
    assert_agrees(
        model, feeds, wrt=["x", "s", "b"] if "Norm" in op else ["x", "b"], tolerance=2e-3 if length == 2 else 1e-4
    )
    assert kernels_in(model, feeds) == 1


def test_a_softmax_of_huge_products_has_no_rounding_error_at_its_peak():
    feeds = {"x": normal(5, 40) * np.float32(1e30)}
    assert_agrees(model_of("a = Mul(x, third)  y = Softmax(a)", feeds, third=np.float32(1 / 3)), feeds)


@pytest.mark.parametrize("op", ["BatchNormalization<training_mode=1>", "GroupNormalization<num_groups=4>"])
@pytest.mark.parametrize("channels", [16, 12])
def test_normalizations_of_channels_last(op, channels):
    feeds = {"x": normal(3 * MANY, 15, 16, channels), "s": normal(channels), "b": normal(channels, seed=1)}
    call = f"n, m, v = {op}(t, s, b, b, s)" if "Batch" in op else f"n = {op}(t, s, b)"
    nodes = f"t = Transpose<perm=[0,3,1,2]>(x)  {call}  r = Tanh(n)  y = Transpose<perm=[0,2,3,1]>(r)"
    assert_agrees(model_of(nodes, feeds), feeds, wrt=feeds, tolerance=1e-4)


@pytest.mark.parametrize("classes", [3, 1000, 5001])
def test_cross_entropy_of_narrow_logits(classes):
    feeds = {"x": normal(9, classes), "labels": np.arange(9) * (classes - 1) // 8}
    nodes = "h = Cast<to=16>(x)  w = Cast<to=1>(h)  y = SoftmaxCrossEntropyLoss(w, labels)"
    assert_agrees(model_of(nodes, feeds), feeds, wrt=["x"], tolerance=2**-8)


SMALL_TYPES = [name for name in dir(ml_dtypes) if name.startswith(("float4", "float6", "int", "uint"))]
SMALL_TYPES += ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"]


@pytest.mark.parametrize("name", [name for name in SMALL_TYPES if name not in ("int1", "uint1")])
def test_every_small_value_and_every_tie_between_two(name):
    dtype = np.dtype(getattr(ml_dtypes, name))
    bits = (ml_dtypes.finfo if "float" in name else ml_dtypes.iinfo)(dtype).bits
    codes = np.arange(2**bits, dtype=np.uint8).view(dtype)
    assert_agrees(one_node("Cast", {"x": codes}, opset=28, to=1), {"x": codes}, tolerance=0)
    with np.errstate(all="ignore"):
        values = np.sort(codes.astype(np.float32))
        ties = values[1:] / 2 + values[:-1] / 2
        x = np.concatenate([values, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), values * 1.3])
    x = np.append(x, np.float32([np.inf, -np.inf, np.nan, -0.0, 1e-45, 3e38]))
    cast = one_node("Cast", {"x": x}, opset=28, to=helper.np_dtype_to_tensor_dtype(dtype), saturate=0)
    assert_agrees(cast, {"x": x}, tolerance=0)


@pytest.mark.parametrize(("picks", "rows"), [(5, 3), (33, 2000), (1100, 3), (1100, 400)])
@pytest.mark.parametrize("reduction", ["add", "max", "none"])
def test_scatter_with_many_picks_of_one_row(reduction, picks, rows):
    indices = np.random.default_rng(0).integers(rows, size=(picks, 1))
    feeds = {"x": normal(rows, 8), "indices": indices, "updates": normal(picks, 8)}
    assert_agrees(one_node("ScatterND", feeds, reduction=reduction), feeds)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_gather_and_its_gradient(axis):
    feeds = {"x": normal(9 * MANY, 7, 40), "indices": np.random.default_rng(0).integers(-7, 7, size=(5, 8))}
    assert_agrees(one_node("Gather", feeds, axis=axis), feeds, wrt=["x"])


@pytest.mark.parametrize("count", [10, 3000, 40000])
def test_the_first_bad_index_is_reported(count):
    indices = np.zeros(count, np.int64)
    indices[[count // 2, -1]] = 77, -88
    feeds = {"x": normal(3, 2), "indices": indices}
    with pytest.raises(ig.InputError, match="index 77 is out of range"):
        run(one_node("Gather", feeds), feeds)


@pytest.mark.parametrize(
    "window",
    [
        {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]},
        {"kernel_shape": [2, 3], "dilations": [3, 1], "strides": [1, 4]},
        {"kernel_shape": [7, 6], "strides": [2, 3], "dilations": [1, 2], "ceil_mode": 1},
    ],
    ids=str,
)
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_pooling_with_ties(op, window):
    feeds = {"x": np.round(normal(3 * MANY, 16, 13, 14))}
    assert_agrees(one_node(op, feeds, **window), feeds, wrt=["x"])


def test_pad_and_concat():
    feeds = {"a": normal(30 * MANY, 9, 8), "b": normal(30 * MANY, 9, 12), "c": normal(30 * MANY, 9, 1)}
    nodes = "j = Concat<axis=2>(a, b, a, c, b, c, c, c)  y = Pad(j, pads, fill)"
    assert_agrees(model_of(nodes, feeds, pads=[0, 2, 4, 1, 0, 4], fill=np.float32(7)), feeds, wrt=feeds)


@pytest.mark.parametrize("sizes", [(70, 33, 65), (16, 1100, 17), (3, 900, 5), (40, 1, 40), (4, 0, 3)], ids=str)
@pytest.mark.parametrize("equation", ["bmk,bkn->bmn", "kbm,nk->nbm"])
def test_products_that_no_library_takes(equation, sizes):
    lengths = dict(zip("mkn", sizes, strict=True)) | {"b": 2}
    terms = equation.partition("-")[0].split(",")
    feeds = {
        name: (9 * normal(*map(lengths.get, term))).astype(np.int32) for name, term in zip("ab", terms, strict=True)
    }
    assert_agrees(one_node("Einsum", feeds, equation=equation), feeds)


def test_dropout_has_the_mask_of_the_reference():
    feeds = {"x": normal(50 * MANY, 64)}
    model = model_of("s = Softmax(x)  y = Dropout(s, ratio, on)", feeds, ratio=np.float32(0.3), on=True)
    assert_agrees(model, feeds, wrt=["x"], seed=3)


def test_rows_between_a_slice_and_a_pad_are_one_kernel():
    feeds = {"x": normal(30 * MANY, 104)}
    feeds["x"][:, 101:] = np.nan
    nodes = "rows = Slice(x, zero, end, one)  s = Softmax(rows)  y = Pad(s, pads, fill)  top = ReduceMax(rows, one)"
    model = model_of(nodes, feeds, "y top", zero=[0], one=[1], end=[101], pads=[0, 0, 0, 3], fill=np.float32(7))
    assert_agrees(model, feeds)
    assert kernels_in(model, feeds) == 1


def test_work_moves_through_a_transposition():
    feeds = {"x": normal(6 * MANY, 64, 10), "row": normal(10), "other": normal(10, 6 * MANY, 64)}
    nodes = "a = Add(x, row)  e = Exp(a)  t = Transpose<perm=[2,0,1]>(e)  y = Mul(t, other)"
    assert_agrees(model_of(nodes, feeds), feeds, wrt=feeds)
