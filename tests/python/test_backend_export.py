"""Each of ONNX's backend tests that has a derivative: ONNX Runtime computes from the exported gradient what we do."""

import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import intaglio as ig
from helpers import run, run_in_onnxruntime
from onnx_cases import CASES, tensors_in
from test_backend_gradients import DIFFERENTIABLE, each, floats_of

EXCEPTIONS = {
    r"bernoulli|training_dropout(?!_zero_ratio)": "each runtime draws its own random numbers",
    r"(?i)float4e2m1": "ONNX Runtime cannot read float4 on the CPU",
    r"test_(unique|onehot|range)_": "the shape of the result depends on an input that is being differentiated by",
}
TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}


def reason_to_except(name):
    return next((reason for pattern, reason in EXCEPTIONS.items() if re.search(pattern, name)), None)


def with_gradients(case):
    """The model with the gradient of each floating-point result, and its feeds."""
    wrt, results = floats_of(case)
    graph, (inputs, outputs), rng = case.model.graph, case.data_sets[0], np.random.default_rng(0)
    model = ig.load(case.model)
    feeds = {info.name: value for info, value in zip(graph.input, inputs, strict=False)}
    for info, y in zip(graph.output, outputs, strict=True):
        if info.name in results:
            weights = f"weights of {info.name}"
            feeds[weights] = each(lambda y: rng.standard_normal(y.shape).astype(y.dtype), y)
            model = ig.grad(model, info.name, wrt, grad_output=weights, names=[f"d {info.name} / d {x}" for x in wrt])
    return model, feeds


def exported(model, feeds, wrt, opset):
    """The cases feed settings such as axes, which exporters write as constants. Only those that must be are fixed."""
    constants = {name: value for name, value in feeds.items() if value is None}
    while True:
        fed = {name: value for name, value in feeds.items() if name not in constants}
        shapes = {name: value.shape for name, value in fed.items() if not isinstance(value, list)}
        sequences = {name: [item.shape for item in value] for name, value in fed.items() if name not in shapes}
        try:
            return ig.export_model(model, shapes=shapes, sequences=sequences, constants=constants, opset=opset), fed
        except ig.ModelError as error:
            settings = {name: value for name, value in fed.items() if f'"{name}"' in str(error).split("depends on")[-1]}
            if not settings or settings.keys() & wrt:
                raise
            constants |= settings


def in_numpy_types(model, feeds):
    """ONNX Runtime's Python API takes and gives only NumPy's own types, so the others go by way of float32."""
    graph, feeds = model.graph, dict(feeds)
    for infos in (graph.input, graph.output):
        for info in infos:
            tensor, outer = info.type.tensor_type, f"{info.name} in float32"
            if tensor.elem_type < TensorProto.BFLOAT16 or (infos is graph.input and info.name not in feeds):
                continue
            if infos is graph.input:
                graph.node.insert(0, helper.make_node("Cast", [outer], [info.name], to=tensor.elem_type))
                feeds[outer] = feeds.pop(info.name).astype(np.float32)
            else:
                graph.node.append(helper.make_node("Cast", [info.name], [outer], to=TensorProto.FLOAT))
            info.name, tensor.elem_type = outer, TensorProto.FLOAT
    return model, feeds


def assert_exports(case, opset=None):
    model, feeds = with_gradients(case)
    standard, fed = exported(model, feeds, floats_of(case)[0], opset)
    standard = onnx.load_from_string(standard.to_bytes())
    onnx.checker.check_model(standard, full_check=True)
    assert {entry.domain for entry in standard.opset_import} <= {"", "ai.onnx.ml"}
    expected = run(model, feeds)
    found = run_in_onnxruntime(*in_numpy_types(standard, fed))
    types = {tensor.dtype.name for tensor in tensors_in([expected, list(feeds.values())])}
    tolerance = max(TOLERANCES.get(name, 0) for name in types)
    for info, ours, theirs in zip(model.outputs, expected, found, strict=True):
        for a, b in zip(tensors_in(ours), tensors_in(theirs), strict=True):
            assert a.shape == b.shape, info.name
            if a.dtype.name in TOLERANCES:
                a, b = a.astype(float), b.astype(float)
                scale = np.max(np.abs(a), where=np.isfinite(a), initial=1)
                np.testing.assert_allclose(b, a, tolerance, tolerance * scale, err_msg=info.name)
            else:
                np.testing.assert_array_equal(b, a.astype(b.dtype), info.name)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_onnxruntime_computes_the_exported_gradient(name):
    if reason := reason_to_except(name):
        pytest.skip(reason)
    assert_exports(CASES[name])


def test_the_exceptions_are_few():
    names = [param.values[0] for param in DIFFERENTIABLE if not param.marks]
    assert sum(reason_to_except(name) is not None for name in names) < 0.03 * len(names)
