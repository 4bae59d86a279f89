"""Models as tools really write them."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import intaglio as ig
from helpers import assert_close, normal, parse, run, run_in_onnxruntime

SMALL_TYPES = [name for name, number in TensorProto.DataType.items() if number > TensorProto.BFLOAT16]


def with_functions(graph, functions, **weights):
    header = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'
    model = parse(graph + "".join(header + function for function in functions), **weights)
    model.opset_import.append(helper.make_opsetid("local", 1))
    return model


def test_local_functions_with_attributes_defaults_and_subgraphs():
    model = with_functions(
        """(float[3] x, bool c) => (float[3] y) {
            t = local.Outer<slope = 0.25>(x, w, c)  u, same = local.Inner(t)  y = Add(u, same) }""",
        [
            "Inner <alpha: float = 0.5> (t) => (x, y) { x = LeakyRelu<alpha: float = @alpha>(t)  y = Neg(t) }",
            """Outer <slope> (a, b, c) => (y) { t = Mul(a, b)
                y = If<then_branch = p () => (float[3] x) { x, z = local.Inner<alpha: float = @slope>(t) },
                       else_branch = q () => (float[3] x) { x = Identity(a) }>(c) }""",
        ],
        w=np.float32([1, -2, 3]),
    )
    x = np.float32([-1, 2, 3])
    assert_close(run(model, {"x": x, "c": np.array(True)})[0], [0.125, 0.5, 0])
    assert_close(run(model, {"x": x, "c": np.array(False)})[0], [0.5, 0, 0])
    trainer = ig.TrainingSession(model, loss="y", optimizer=ig.optim.SGD(lr=1))
    trainer.step({"x": x, "c": np.array(True)})
    assert_close(trainer.weights()["w"], [0.875, -1.75, 3])
    assert len(onnx.load_from_string(trainer.model().to_bytes()).functions) == 2


@pytest.mark.parametrize(
    ("functions", "words"),
    [
        (["F0 (a) => (b) { b = local.F0(a) }"], "calls itself"),
        (
            [f"F{i} (a) => (b) {{ t = local.F{i + 1}(a)  b = local.F{i + 1}(t) }}" for i in range(40)]
            + ["F40 (a) => (b) { b = Neg(a) }"],
            "more than the limit",
        ),
    ],
)
def test_functions_without_end_are_refused(functions, words):
    with pytest.raises(ig.ModelError, match=words):
        ig.InferenceSession(with_functions("(float x) => (float y) { y = local.F0(x) }", functions))


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializers(indices):
    model = parse("(float[2,3] x) => (float[2,3] y) { y = Add(x, w) }")
    values, places = numpy_helper.from_array(np.float32([7, 9]), "w"), numpy_helper.from_array(np.array(indices))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2, 3]))
    feeds = {"x": normal(2, 3)}
    assert_close(run(model, feeds)[0], run_in_onnxruntime(model, feeds)[0])


def test_stale_declarations_unsorted_nodes_and_inputs_that_are_outputs():
    model = parse(
        """(float[N,N] x, float[3] w) => (float[7] y, float[N,N] x, float[3] w) <int64[9] t> {
            y = Add(t, w)  t = Relu(x) }""",
        w=normal(3),
    )
    x = normal(2, 3)
    for found, expected in zip(run(model, {"x": x}), [np.maximum(x, 0) + normal(3), x, normal(3)], strict=True):
        assert_close(found, expected)


@pytest.mark.parametrize(("inputs", "expected"), [("a, b", [3, 2]), ("b, a", [2, 3]), ("a, a", [2, 2])])
def test_onnxs_own_gradient_is_taken_at_its_inputs(inputs, expected):
    model = parse(f"""(float a, float b) => (float da, float db) {{
        c = Mul(a, b)  da, db = ai.onnx.preview.training.Gradient<xs = ["a", "b"], y = "c">({inputs}) }}""")
    model.opset_import.append(helper.make_opsetid("ai.onnx.preview.training", 1))
    assert_close(run(model, {"a": np.float32(2), "b": np.float32(3)}), expected)


@pytest.mark.parametrize("name", SMALL_TYPES)
def test_every_value_of_a_small_type_is_read_converted_and_written(name):
    number = getattr(TensorProto, name)
    dtype = helper.tensor_dtype_to_np_dtype(number)
    bits = (ml_dtypes.iinfo if "INT" in name else ml_dtypes.finfo)(dtype).bits
    values = np.arange(2**bits + 1).astype(np.uint8).__and__(2**bits - 1).view(dtype)
    model = parse("() => (float[?] y) { y = Cast<to = 1>(w) }", opset=28, w=values)
    np.testing.assert_array_equal(run(model, {})[0], values.astype(np.float32))
    builder = ig.Builder(opset=28)
    builder.output("y", builder.weight("w", ig.load(model).weights()["w"]))
    written = onnx.load_from_string(builder.build().to_bytes()).graph.initializer[0]
    assert numpy_helper.to_array(written).tobytes() == values.tobytes()


def test_strings_move_like_numbers_and_outlive_their_session():
    model = parse("""(string[?] x, int64[?] i) => (string[?] y, bool[?] same) <string[2] w = {"", "é"}> {
        all = Concat<axis = 0>(x, w)  y = Gather(all, i)  e = Constant<value_string = "é">()  same = Equal(y, e) }""")
    for device in ("cpu", "reference"):
        y, same = run(model, {"x": np.array(["a" * 99, "b\0c"]), "i": np.array([3, 0, 2, 1])}, device=device)
        assert y.tolist() == ["é", "a" * 99, "", "b\0c"]
        assert same.tolist() == [True, False, False, False]
