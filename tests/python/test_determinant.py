"""Det and its derivatives, at matrices of every rank."""

import numpy as np
import pytest

import intaglio as ig
from differences import assert_gradient
from helpers import assert_close, normal, one_node, run


@pytest.mark.parametrize("shape", [(1, 1), (2, 3, 5, 5), (40, 40), (0, 3, 3), (2, 0, 0)])
def test_determinants(shape):
    feeds = {"x": normal(*shape)}
    assert_close(run(one_node("Det", feeds), feeds)[0], np.linalg.det(feeds["x"].astype(np.float64)), 1e-6)


def test_extreme_elements():
    feeds = {"x": np.array([np.diag([1e200, 1e200, 1e-300]), np.diag([0, 0, np.nan])])}
    assert_close(run(one_node("Det", feeds), feeds)[0], [1e100, np.nan])


@pytest.mark.parametrize("rank", range(5))
def test_two_derivatives_hold_at_any_rank(rank):
    left, right = np.random.default_rng(rank).integers(-2, 3, (2, 2, 4, rank)).astype(np.float64)
    feeds = {"x": left @ right.transpose(0, 2, 1)}
    model = one_node("Det", feeds)
    # A determinant is linear in each element, so a large step is exact.
    assert_gradient(model, feeds, step=0.5)
    assert_gradient(ig.grad(model, "y", "x", names=["cofactors"]), feeds, of="cofactors", step=0.5)


def test_a_matrix_must_be_square():
    feeds = {"x": normal(2, 3)}
    with pytest.raises(ig.Error, match="square"):
        run(one_node("Det", feeds), feeds)
