"""The registry of operators, against ONNX's schemas and against the page that lists it."""

import re
import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, TensorProto, helper

import intaglio as ig
from helpers import normal, one_node, run

OLDEST_OPSET = 6
# Their schemas allow strings, but they add or interpolate.
ONLY_NUMBERS = {"Col2Im", "GridSample"}
OPTION = onnx.defs.OpSchema.FormalParameterOption


def test_the_table_of_operators_is_current():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/operators_doc.py"))
    assert script["TARGET"].read_text() == script["page"](), "run scripts/operators_doc.py"


def versions_of_operators():
    """For each operator of ai.onnx, the opsets from which a schema of it holds."""
    versions = {}
    for schema in onnx.defs.get_all_schemas_with_history():
        if schema.domain == "" and not schema.deprecated:
            versions.setdefault(schema.name, set()).add(max(schema.since_version, OLDEST_OPSET))
    return dict(sorted(versions.items()))


def type_named(name):
    kind, inner = re.fullmatch(r"(\w+)\((.*)\)", name).groups()
    if kind == "tensor":
        return helper.make_tensor_type_proto(TensorProto.DataType.Value(inner.upper()), None)
    return (helper.make_sequence_type_proto if kind == "seq" else helper.make_optional_type_proto)(type_named(inner))


def example_of(attribute):
    if attribute.default_value.name:
        return attribute.default_value
    tensor = helper.make_tensor("", TensorProto.FLOAT, [1], [1])
    indices = helper.make_tensor("", TensorProto.INT64, [1], [0])
    examples = {
        AttributeProto.INT: 1,
        AttributeProto.INTS: [1],
        AttributeProto.FLOAT: 1.0,
        AttributeProto.FLOATS: [1.0],
        AttributeProto.STRING: "a",
        AttributeProto.STRINGS: ["a"],
        AttributeProto.TENSOR: tensor,
        AttributeProto.SPARSE_TENSOR: helper.make_sparse_tensor(tensor, indices, [1]),
        AttributeProto.TYPE_PROTO: type_named("tensor(float)"),
        AttributeProto.GRAPH: helper.make_graph([], "body", [], []),
    }
    return helper.make_attribute(attribute.name, examples[int(attribute.type)])


def typings(schema):
    """Choices of a type for each of the inputs' type variables, among which each allowed type occurs."""
    unsupported = "complex|string" if schema.name in ONLY_NUMBERS else "complex|map"
    allowed = {
        formal.type_str: sorted(each for each in formal.types if not re.search(unsupported, each))
        for formal in schema.inputs
    }
    for i in range(max(map(len, allowed.values()), default=1)):
        yield {variable: types[i % len(types)] for variable, types in allowed.items()}


def model_of(schema, opset, types, is_complete):
    """One node, with all of its inputs, outputs and attributes, or only with those that it must have."""
    inputs, outputs = (
        [formal for formal in formals if is_complete or formal.option != OPTION.Optional]
        for formals in (schema.inputs, schema.outputs)
    )
    names = [formal.name if is_complete or formal.option != OPTION.Optional else "" for formal in schema.inputs]
    results = [f"result {i}" for i in range(max(len(outputs), 1))]
    node = helper.make_node(schema.name, names, results)
    node.attribute.extend(example_of(each) for each in schema.attributes.values() if is_complete or each.required)
    graph = helper.make_graph(
        [node],
        "test",
        [helper.make_value_info(formal.name, type_named(types[formal.type_str])) for formal in inputs],
        list(map(helper.make_empty_tensor_value_info, results)),
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])


VERSIONS = versions_of_operators()


@pytest.mark.parametrize("name", VERSIONS)
def test_every_form_of_a_schema_is_accepted(name):
    refused = set()
    for opset in VERSIONS[name]:
        schema = onnx.defs.get_schema(name, opset)
        for i, types in enumerate(typings(schema)):
            for is_complete in (True, False) if i == 0 else (True,):
                try:
                    ig.InferenceSession(model_of(schema, opset, types, is_complete), threads=1)
                except ig.Error as error:
                    refused.add(str(error))
    assert not refused, "\n".join(sorted(refused))


def test_forms_that_onnx_has_no_case_for():
    def result(op, x, **options):
        return run(one_node(op, {"x": x}, **options), {"x": x})[0]

    image = normal(1, 2, 2, 3)
    upsampled = result("Upsample", image, opset=6, height_scale=2.0, width_scale=3.0)
    np.testing.assert_array_equal(upsampled, image.repeat(2, 2).repeat(3, 3))
    np.testing.assert_array_equal(result("Erf", np.int32([-9, 0, 1, 9]), opset=9), np.int32([-1, 0, 0, 1]), strict=True)
    ones = np.ones(64, helper.tensor_dtype_to_np_dtype(TensorProto.FLOAT8E4M3FN))
    assert set(result("Dropout", ones, opset=22, constants=[np.float32(0.5), True]).tolist()) == {0, 2}
