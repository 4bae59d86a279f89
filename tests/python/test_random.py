"""The distributions of the random operators. The bounds are about five standard errors."""

import math

import numpy as np
import pytest
from onnx import TensorProto, helper

import intaglio as ig
from helpers import assert_close, one_node, parse, run

COUNT = 40_000


def assert_distributed(samples, cdf):
    """Kolmogorov and Smirnov's test."""
    quantiles = np.vectorize(cdf)(np.sort(samples.ravel().astype(np.float64)))
    assert np.abs(quantiles - np.linspace(0, 1, samples.size)).max() < 2.5 / math.sqrt(samples.size)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("like", [False, True])
def test_uniform_and_normal_numbers(dtype, like):
    def draw(op, **attributes):
        feeds = {"x": np.zeros((2, COUNT // 2), dtype)} if like else {}
        if not like:
            attributes |= {"shape": [2, COUNT // 2], "dtype": helper.np_dtype_to_tensor_dtype(np.dtype(dtype))}
        y = run(one_node(op + "Like" * like, feeds, **attributes), feeds, seed=1)[0]
        assert (y.dtype, y.shape) == (dtype, (2, COUNT // 2))
        assert abs(np.corrcoef(y)[0, 1]) < 0.035
        return y

    uniform = draw("RandomUniform", low=-1.0, high=3.0)
    assert -1 <= uniform.min() < uniform.max() < 3
    assert_distributed(uniform, lambda x: (x + 1) / 4)
    assert_distributed(draw("RandomNormal", mean=2.0, scale=3.0), lambda x: (1 + math.erf((x - 2) / 3 / 2**0.5)) / 2)


def test_the_seed_repeats_numbers_that_differ_by_node_and_call():
    model = parse("() => (float[9] a, float[9] b) { a = RandomNormal<shape = [9]>()  b = RandomNormal<shape = [9]>() }")
    session = ig.InferenceSession(model, seed=5, threads=1)
    first, second = session.run(None, {}), session.run(None, {})
    assert np.unique([first, second]).size == 36
    assert_close(run(model, {}, seed=5, device="reference"), first)


def test_bernoulli():
    feeds = {"p": np.tile(np.array([0, 0.2, 0.9, 1], np.float32), (COUNT, 1))}
    y = run(one_node("Bernoulli", feeds, dtype=TensorProto.BOOL), feeds, seed=1)[0]
    assert y.dtype == bool
    assert_close(y.mean(0), feeds["p"][0], atol=0.01)
    assert y[:, 3].all()
    assert not y[:, 0].any()


def test_multinomial():
    probabilities = np.array([[0, 0.1, 0.9, 0], [0.5, 0, 0.25, 0.25]], np.float32)
    with np.errstate(divide="ignore"):
        feeds = {"logits": np.log(probabilities) + 1000}
    model = one_node("Multinomial", feeds, sample_size=COUNT)
    y = run(model, feeds, seed=1)[0]
    shares = np.array([np.bincount(row, minlength=4) / COUNT for row in y])
    assert y.dtype == np.int32
    assert_close(shares, probabilities, atol=0.012)
    assert not shares[probabilities == 0].any()
    with pytest.raises(ig.InputError, match="no class"):
        run(model, {"logits": np.full((2, 4), -np.inf, np.float32)})
