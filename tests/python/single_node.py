"""One node whose inputs are all fed, any of which may be left out, and the checks that suit every such node."""

import ml_dtypes
import numpy as np
from onnx import helper

import intaglio as ig
from helpers import assert_close, normal, one_node, run, run_in_onnxruntime


class Node:
    def __init__(self, op, *inputs, outputs=1, domain="", opset=24, **attributes):
        self.op, self.inputs = op, inputs
        self.options = {"domain": domain, "opset": opset, "outputs": [f"y{i}" for i in range(outputs)], **attributes}
        self.feeds = {f"x{i}": np.asarray(x) for i, x in enumerate(inputs) if x is not None}

    def model(self, feeds=None):
        model = one_node(self.op, feeds or self.feeds, **self.options)
        model.graph.node[0].input[:] = ["" if x is None else f"x{i}" for i, x in enumerate(self.inputs)]
        return model

    def feeds_as(self, dtype):
        return {name: x.astype(dtype) if x.dtype == np.float32 else x for name, x in self.feeds.items()}

    def run(self, **options):
        return run(self.model(), self.feeds, **options)

    def assert_gives(self, *expected):
        for device in ("cpu", "reference"):
            for found, wanted in zip(self.run(device=device), expected, strict=True):
                assert found.dtype == wanted.dtype
                assert_close(found, wanted, atol=2e-5)

    def assert_agrees_with_onnxruntime(self):
        model = self.model()
        # ONNX Runtime cannot infer the type of every optional output.
        for output, found in zip(model.graph.output, self.run(), strict=True):
            output.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(found.dtype)
        self.assert_gives(*run_in_onnxruntime(model, self.feeds))

    def assert_gradients(self, output=0):
        """Along a random direction for each floating-point input, against a central difference."""
        feeds = self.feeds_as(np.float64)
        names = [name for name, x in feeds.items() if x.dtype == np.float64]
        model = self.model(feeds)
        session = ig.InferenceSession(model, threads=1)
        seed = normal(*session.run(None, feeds)[output].shape, seed=7, dtype=np.float64)
        gradients = run(ig.grad(model, of=f"y{output}", wrt=names, grad_output="dy"), feeds | {"dy": seed})
        for name, gradient in zip(names, gradients[-len(names) :], strict=True):
            step = normal(*gradient.shape, seed=8, dtype=np.float64)
            above, below = (session.run(None, feeds | {name: feeds[name] + h * step})[output] for h in (1e-6, -1e-6))
            assert_close(np.sum(gradient * step), np.sum(seed * (above - below)) / 2e-6, 1e-5, 1e-6)

    def assert_narrow_floats_round_once(self):
        for dtype, precision in ((np.float16, 2**-10), (ml_dtypes.bfloat16, 2**-7)):
            narrow = self.feeds_as(dtype)
            wide = {name: x.astype(self.feeds[name].dtype) for name, x in narrow.items()}
            found, expected = run(self.model(narrow), narrow)[0], run(self.model(), wide)[0]
            assert found.dtype == dtype
            assert_close(found, expected, precision, 1e-5)
