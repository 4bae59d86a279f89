"""ONNX's own node tests: all those that a session does not refuse as unsupported, and their gradients."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_node_model_tests

import intaglio as ig
from helpers import assert_close, normal, run

# Cases that are expected to fail, by a regular expression for their names.
EXCEPTIONS = {
    r"test_training_dropout(_default)?(_mask)?": "the mask is from NumPy's generator, which ONNX does not prescribe",
    r"test_logsoftmax_small_log_probability_.*_expanded(_ver18)?": "the graph itself rounds 1 + tiny before its Log",
    r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "it counts the overhang of ceil_mode as padding; ONNX Runtime does not"
    ),
}
# A 16-bit result may be off by two units in the last place.
LEAST_RTOL = {"float16": 2**-9, "bfloat16": 2**-6}


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def feeds_of(case):
    return {i.name: as_array(value) for i, value in zip(case.model.graph.input, case.data_sets[0][0], strict=True)}


def is_supported(case):
    try:
        ig.InferenceSession(case.model, threads=1).run(None, feeds_of(case))
    except ig.Error as error:
        return "not supported" not in str(error)
    return True


with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # some cases overflow or divide by zero on purpose
    CASES = {case.name: case for case in load_node_model_tests() if is_supported(case)}


def test_enough_cases_are_selected():
    assert len(CASES) >= 1400
    assert len(DIFFERENTIABLE) >= 500


def marks_of(name):
    return [pytest.mark.xfail(reason=why) for pattern, why in EXCEPTIONS.items() if re.fullmatch(pattern, name)]


@pytest.mark.parametrize("name", [pytest.param(name, marks=marks_of(name)) for name in CASES])
def test_results(name):
    case = CASES[name]
    for device in ("reference", "cpu"):
        results = run(case.model, feeds_of(case), device=device)
        for found, expected in zip(results, map(as_array, case.data_sets[0][1]), strict=True):
            assert found.dtype == expected.dtype
            if expected.dtype.kind in "biu":
                np.testing.assert_array_equal(found, expected, strict=True)
            else:
                assert_close(found, expected, max(case.rtol, LEAST_RTOL.get(expected.dtype.name, 0)), case.atol)


def differentiable_inputs(case):
    """The float32 inputs of a single node, if ONNX does not mark them as non-differentiable."""
    graph = case.model.graph
    if len(graph.node) != 1 or graph.output[0].type.tensor_type.elem_type != TensorProto.FLOAT:
        return []
    node = graph.node[0]
    formals = onnx.defs.get_schema(node.op_type, case.model.opset_import[0].version, node.domain).inputs
    feeds = feeds_of(case)

    def can_vary(place, name):
        formal = formals[min(place, len(formals) - 1)]
        return (
            formal.differentiation_category != onnx.defs.OpSchema.DifferentiationCategory.NonDifferentiable
            and "tensor(double)" in formal.types
            and feeds[name].dtype == np.float32
            and feeds[name].size > 0
            and np.isfinite(feeds[name]).all()
        )

    return [name for place, name in enumerate(node.input) if name and can_vary(place, name)]


# These take their result's type from elsewhere, step where their inputs do, or draw random numbers.
NO_DIFFERENCES = {"Cast", "CastLike", "Range", "OneHot", "Dropout"}
DIFFERENTIABLE = [
    name
    for name, case in CASES.items()
    if case.model.graph.node[0].op_type not in NO_DIFFERENCES and differentiable_inputs(case)
]


def in_float64(case):
    """The model and its feeds in float64. Only Resize's scales have to stay float32."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    feeds = feeds_of(case)
    for info in [*model.graph.input, *model.graph.output]:
        if info.type.tensor_type.elem_type == TensorProto.FLOAT and info.name != "scales":
            info.type.tensor_type.elem_type = TensorProto.DOUBLE
            if info.name in feeds:
                feeds[info.name] = feeds[info.name].astype(np.float64)
    return model, feeds


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients_match_finite_differences(name):
    case = CASES[name]
    wrt = differentiable_inputs(case)
    model, feeds = in_float64(case)
    for seed, each in enumerate(wrt):  # off the kinks and ties, but within the operator's domain
        jitter = np.random.default_rng(seed).uniform(1e-3, 1e-2, feeds[each].shape)
        feeds[each] = np.asarray(feeds[each] + jitter)
    of = model.graph.output[0].name
    forward = ig.InferenceSession(model, device="reference")
    (y,) = forward.run([of], feeds)
    weights = normal(*y.shape, dtype=y.dtype)
    assert np.isfinite(y).all()

    differentiated = ig.grad(model, of=of, wrt=wrt, grad_output="weights of y")
    gradients = run(differentiated, feeds | {"weights of y": weights}, [f"{each}.grad" for each in wrt])
    step = 1e-7
    for each, gradient in zip(wrt, gradients, strict=True):
        assert gradient.shape == feeds[each].shape
        direction = normal(*gradient.shape, seed=1, dtype=np.float64)
        ahead, behind = (forward.run([of], feeds | {each: feeds[each] + h * direction})[0] for h in (step, -step))
        difference = np.sum((ahead - behind) * weights) / (2 * step)
        assert_close(np.sum(gradient * direction), difference, 1e-4, 1e-5 * (1 + np.abs(y).max(initial=0)))
