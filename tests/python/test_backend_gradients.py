"""Finite differences for each of ONNX's backend tests that takes floats to floats, with all of them made float64."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import intaglio as ig
from helpers import run
from onnx_cases import CASES, tensors_in

NO_DERIVATIVE = {
    "DynamicQuantizeLinear": "it takes only float32, and its gradient is straight-through, which has its own tests",
    "MelWeightMatrix": "its frequencies only choose bins",
    "TreeEnsemble": "it is refused",
}
# Inputs that decide a shape, a place or a mask, by operator and position.
SETTINGS = {"Resize": (1, 2), "Upsample": (1,), "Dropout": (1,)}
# A session draws new numbers in each call.
RANDOM = {"Bernoulli", "Dropout", "RandomUniformLike"}

NARROW = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT)
TYPE_ATTRIBUTES = ("to", "dtype", "output_datatype", "softmax_precision", "stash_type")


def holds_floats(value):
    tensors = tensors_in(value)
    return bool(tensors) and tensors[0].dtype.name in ("float16", "bfloat16", "float32", "float64")


def each(function, *values):
    """Applies a function to arrays, or to the items of sequences."""
    if isinstance(values[0], list):
        return [each(function, *items) for items in zip(*values, strict=True)]
    return np.asarray(function(*values))


def dot(a, b):
    return sum(np.sum(x * y) for x, y in zip(tensors_in(a), tensors_in(b), strict=True))


def messages_in(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type and not isinstance(message, TensorProto | onnx.TypeProto.Tensor):
            for child in value if field.is_repeated else [value]:
                yield from messages_in(child)


def nodes_in(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_in(attribute.g) if attribute.HasField("g") else ()


def settings_of(model):
    nodes = nodes_in(model.graph)
    return {name for node in nodes for i, name in enumerate(node.input) if i in SETTINGS.get(node.op_type, ())}


def floats_of(case):
    """The names of the inputs and weights to vary, and those of the results to watch."""
    graph, (inputs, outputs) = case.model.graph, case.data_sets[0]
    given = {info.name for info, value in zip(graph.input, inputs, strict=False) if holds_floats(value)}
    given |= {tensor.name for tensor in graph.initializer if tensor.data_type in (*NARROW, TensorProto.DOUBLE)}
    results = [info.name for info, value in zip(graph.output, outputs, strict=True) if holds_floats(value)]
    return sorted(given - settings_of(case.model)), results


def in_float64(model):
    """Its initializers become inputs as well."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    graph, settings = model.graph, settings_of(model)
    declared = {info.name for info in graph.input}
    graph.input.extend(
        helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        for tensor in graph.initializer
        if tensor.name not in declared
    )
    for info in graph.output:  # some shapes depend on the data, which will move
        if info.type.HasField("tensor_type"):
            info.type.tensor_type.ClearField("shape")
    parts = [part for part in (*graph.input, *graph.initializer) if part.name not in settings]
    for message in [m for part in (*parts, *graph.output, *graph.value_info, *graph.node) for m in messages_in(part)]:
        match message:
            case onnx.TypeProto.Tensor() if message.elem_type in NARROW:
                message.elem_type = TensorProto.DOUBLE
            case TensorProto() if message.data_type in NARROW:
                message.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(message).astype(float), message.name))
            case onnx.AttributeProto() if message.name in TYPE_ATTRIBUTES and message.i in NARROW:
                message.i = TensorProto.DOUBLE
            case onnx.AttributeProto(name="value_float" | "value_floats"):
                value = numpy_helper.from_array(np.array(helper.get_attribute_value(message), float))
                message.CopyFrom(helper.make_attribute("value", value))
            case onnx.NodeProto(op_type="ConstantOfShape") if not message.attribute:
                message.attribute.append(helper.make_attribute("value", numpy_helper.from_array(np.zeros(1))))
            case onnx.NodeProto(op_type="LayerNormalization") if "stash_type" not in [
                a.name for a in message.attribute
            ]:
                message.attribute.append(helper.make_attribute("stash_type", TensorProto.DOUBLE))
    return model


def ordinary_point(case, wrt, rng):
    """The case's own data, moved off its kinks and ties, and with no extreme values but the -inf of masks."""

    def moved(array):
        x = array.astype(float)
        x = np.where((np.abs(x) < 1e3) | (x == -np.inf), x, rng.uniform(0.1, 0.9, x.shape))
        return x + rng.uniform(1e-3, 1e-2, x.shape)

    graph = case.model.graph
    feeds = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    feeds |= {info.name: value for info, value in zip(graph.input, case.data_sets[0][0], strict=False)}
    return feeds | {name: each(moved, feeds[name]) for name in wrt}


def marks_of(case):
    kinds = {node.op_type for node in nodes_in(case.model.graph)} & NO_DERIVATIVE.keys()
    return [pytest.mark.skip(f"{kind}: {NO_DERIVATIVE[kind]}") for kind in kinds]


DIFFERENTIABLE = [pytest.param(name, marks=marks_of(case)) for name, case in CASES.items() if all(floats_of(case))]


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients_match_finite_differences(name):
    case, rng, step = CASES[name], np.random.default_rng(0), 1e-7
    wrt, results = floats_of(case)
    model, feeds = ig.load(in_float64(case.model)), ordinary_point(case, wrt, rng)
    is_random = any(node.op_type in RANDOM for node in nodes_in(case.model.graph))
    session = ig.InferenceSession(model, threads=1)

    def forward(changes):
        return run(model, feeds | changes, results) if is_random else session.run(results, feeds | changes)

    def slopes(x, direction):
        ahead, behind = (forward({x: each(lambda a, d, h=h: a + h * d, feeds[x], direction)}) for h in (step, -step))
        return each(lambda a, b: np.subtract(a, b, np.zeros(a.shape), where=np.isfinite(a)) / (2 * step), ahead, behind)

    if any(np.isnan(y).any() for y in tensors_in(forward({}))):  # the case leaves the operator's domain on purpose
        feeds |= {x: each(lambda x: rng.uniform(0.1, 0.9, x.shape), feeds[x]) for x in wrt}
    directions = [each(lambda x: rng.standard_normal(x.shape), feeds[x]) for x in wrt]
    all_slopes = [slopes(x, direction) for x, direction in zip(wrt, directions, strict=True)]
    for i, (of, y) in enumerate(zip(results, forward({}), strict=True)):
        assert not any(tensor.size and np.isnan(tensor).all() for tensor in tensors_in(y))
        weights = each(lambda y: rng.standard_normal(y.shape) * np.isfinite(y), y)
        names = [f"d {of} / d {x}" for x in wrt]
        differentiated = ig.grad(model, of, wrt, grad_output="weights of y", names=names)
        gradients = run(differentiated, feeds | {"weights of y": weights}, names)
        rounding = 5e-14 / step * np.sqrt(1 + sum(np.sum(t**2, where=np.isfinite(t)) for t in tensors_in(y)))
        for x, gradient, direction, slope in zip(wrt, gradients, directions, all_slopes, strict=True):
            assert [t.shape for t in tensors_in(gradient)] == [t.shape for t in tensors_in(direction)]
            assert dot(gradient, direction) == pytest.approx(dot(slope[i], weights), 1e-5, rounding), f"d {of} / d {x}"
