"""What the tests of all models share."""

import numpy as np
import onnxruntime

import intaglio as ig
from recording import MOMENTUM, STEPS


def open_in_onnxruntime(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def norm(array):
    return np.linalg.norm(array.astype(np.float64))


def relative_error(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    return norm(found - expected) / norm(expected)


def assert_runs_compiled(session, cuts=0):
    """The last program has no kernel that is a plain host function, and came after no more than this many cuts."""
    report = session.report()
    assert report["host_kernels"] == 0
    assert report["cuts"] <= cuts


def gradient_session(model, output, weights):
    """A session for `gradients`."""
    return ig.InferenceSession(ig.grad(model, of=output, wrt=weights, grad_output="output_gradient"))


def gradients(session, weights, feeds, output_gradient):
    found = session.run([f"{name}.grad" for name in weights], feeds | {"output_gradient": output_gradient})
    return dict(zip(weights, found, strict=True))


def train(model, loss, feeds, learning_rate, **options):
    """The trainer after its steps, and the loss before each."""
    optimizer = ig.optim.SGD(lr=learning_rate, momentum=MOMENTUM)
    trainer = ig.TrainingSession(model, loss=loss, optimizer=optimizer, **options)
    return trainer, [float(trainer.step(feeds)["loss"]) for _ in range(STEPS)]
