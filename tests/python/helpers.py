"""Small models, and the independent references that the tests compare with."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx import helper, numpy_helper

import intaglio as ig

ENGINES = {
    "default": {},
    "minimal": {"patterns": "minimal"},
    "all": {"patterns": "all"},
    "reference": {"device": "reference"},
}


def normal(*shape, seed=0, dtype=np.float32):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), dtype)


def parse(graph, opset=21, ir=10, **weights):
    """A model from a graph in ONNX's text syntax. Further keywords are its initializers."""
    graphcore = ', "ai.graphcore" : 1' if "ai.graphcore" in graph else ""
    model = onnx.parser.parse_model(f'<ir_version: {ir}, opset_import: ["" : {opset}{graphcore}]> test {graph}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items())
    return model


def one_node(op, feeds, constants=(), opset=21, domain="", outputs=("y",), **attributes):
    """A model of one node, whose inputs are the feeds and then the constants. None leaves an input out."""
    names = ["" if value is None else f"c{i}" for i, value in enumerate(constants)]
    graph = helper.make_graph(
        [helper.make_node(op, [*feeds, *names], outputs, domain=domain, **attributes)],
        "test",
        [helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape) for k, v in feeds.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(v), name) for name, v in zip(names, constants, strict=True) if name],
    )
    opsets = {"": opset} | ({domain: 1} if domain else {})
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid(*o) for o in opsets.items()])


def run(model, feeds, names=None, **options):
    return ig.InferenceSession(model, **{"threads": 1} | options).run(names, feeds)


def run_in_onnxruntime(model, feeds, names=None):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if isinstance(model, ig.Model | onnx.ModelProto):
        model = model.to_bytes() if isinstance(model, ig.Model) else model.SerializeToString()
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"]).run(names, feeds)


def assert_close(found, expected, rtol=1e-4, atol=1e-5):
    """Shapes must be equal, with no broadcasting."""
    found, expected = np.asarray(found), np.asarray(expected)
    assert found.shape == expected.shape
    np.testing.assert_allclose(found.astype(np.float64), expected.astype(np.float64), rtol, atol)


def assert_gradients_match_differences(model, feeds, wrt, of="y", **options):
    """Along a random direction for each of `wrt`, which are float64 feeds."""
    forward = ig.InferenceSession(model, threads=1)
    weights = normal(*forward.run([of], feeds)[0].shape, seed=2, dtype=np.float64)
    differentiated = ig.grad(model, of=of, wrt=wrt, grad_output="weights")
    gradients = run(differentiated, feeds | {"weights": weights}, [f"{name}.grad" for name in wrt], **options)
    for name, gradient in zip(wrt, gradients, strict=True):
        direction = normal(*gradient.shape, seed=3, dtype=np.float64)
        ahead, behind = (forward.run([of], feeds | {name: feeds[name] + h * direction})[0] for h in (1e-6, -1e-6))
        assert_close(np.sum(gradient * direction), np.sum((ahead - behind) * weights) / 2e-6, 1e-5, 1e-7)


def assert_same_arrays(found, expected):
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, err_msg=name, strict=True)


def classifier():
    """A perceptron from 4 features to 3 classes."""
    return parse(
        """(float[batch,4] x) => (float[batch,3] logits) {
            product = MatMul(x, w1)  sum = Add(product, b1)  hidden = Tanh(sum)  logits = Gemm(hidden, w2, b2) }""",
        w1=normal(4, 8) / 2,
        b1=normal(8) / 2,
        w2=normal(8, 3) / 2,
        b2=normal(3) / 2,
    )


def examples(count, seed=0):
    """Data that `classifier` can learn."""
    x = normal(count, 4, seed=seed)
    return {"x": x, "labels": x[:, :3].argmax(1)}


def trainer_for(model, **options):
    defaults = {"loss": ig.losses.CrossEntropy("logits", "labels"), "optimizer": ig.optim.SGD(lr=0.1), "threads": 1}
    return ig.TrainingSession(model, **defaults | options)


def cross_entropy(logits, labels):
    """The loss of each row."""
    logits = logits.astype(np.float64)
    return np.logaddexp.reduce(logits, -1) - np.take_along_axis(logits, labels[..., None], -1)[..., 0]
