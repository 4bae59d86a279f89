"""Gradients, checked by finite differences."""

import numpy as np

import intaglio as ig
from helpers import assert_close, normal, run


def assert_gradient(model, feeds, of="y", step=1e-6):
    """Checks a randomly weighted sum of `of` against each float64 feed."""
    names = [name for name, value in feeds.items() if value.dtype == np.float64]
    session = ig.InferenceSession(model, threads=1)
    weights = normal(*session.run([of], feeds)[0].shape, seed=7, dtype=np.float64)
    derived = ig.grad(model, of, names, grad_output="weighting")
    gradients = run(derived, feeds | {"weighting": weights}, [f"{name}.grad" for name in names])

    def total(name, index, change):
        moved = feeds[name].copy()
        moved[index] += change
        return (session.run([of], feeds | {name: moved})[0] * weights).sum()

    for name, gradient in zip(names, gradients, strict=True):
        slopes = [(total(name, i, step) - total(name, i, -step)) / (2 * step) for i in np.ndindex(gradient.shape)]
        assert_close(gradient.ravel(), slopes, 1e-5, 1e-6)
