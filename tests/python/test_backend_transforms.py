"""`vmap`, forward mode and second derivatives on ONNX's backend tests: the first and the last of each operator."""

import os

import numpy as np
import pytest

import intaglio as ig
from helpers import assert_close, run
from onnx_cases import CASES
from test_backend_gradients import RANDOM, floats_of, in_float64, marks_of, nodes_in, ordinary_point


def is_plain(case):
    inputs, outputs = case.data_sets[0]
    kinds = {node.op_type for node in nodes_in(case.model.graph)}
    is_tensor = [info.type.HasField("tensor_type") for info in (*case.model.graph.input, *case.model.graph.output)]
    return bool(inputs) and all(is_tensor) and not kinds & RANDOM and sum(x.size for x in (*inputs, *outputs)) < 20_000


def sample(names):
    """INTAGLIO_ALL_CASES=1 takes them all."""
    by_operators = {}
    for name in names:
        by_operators.setdefault(frozenset(node.op_type for node in CASES[name].model.graph.node), []).append(name)
    return names if os.getenv("INTAGLIO_ALL_CASES") else sorted({n[i] for n in by_operators.values() for i in (0, -1)})


PLAIN = [name for name, case in CASES.items() if is_plain(case)]


@pytest.mark.parametrize("name", sample(PLAIN))
def test_vmap_matches_a_loop(name):
    case = CASES[name]
    feeds = {info.name: value for info, value in zip(case.model.graph.input, case.data_sets[0][0], strict=False)}
    try:
        session = ig.InferenceSession(case.model, threads=1)
        first = session.run(None, feeds)
    except ig.Error as error:  # test_backend.py lists those that do not run
        pytest.skip(str(error))
    # The second example has the first input's elements in reverse, unless that changes a shape or is refused.
    other = feeds | {key: value.ravel()[::-1].reshape(value.shape) for key, value in list(feeds.items())[:1]}
    try:
        second = session.run(None, other)
    except ig.Error:
        second = []
    if [y.shape for y in second] != [y.shape for y in first]:
        other, second = feeds, first
    for mapped in {tuple(feeds), tuple(feeds)[:1]}:
        stacks = {key: np.stack([feeds[key], other[key]]) for key in mapped}
        results = run(ig.vmap(case.model, mapped, new_axis=True), feeds | stacks)
        for found, *rows in zip(results, first, second, strict=True):
            assert found.dtype == rows[0].dtype
            if found.dtype == object:
                np.testing.assert_array_equal(found, np.stack(rows))
            else:
                assert_close(found, np.stack(rows), *(2 * [2e-2 if found.itemsize == 2 else 1e-4]))


DIFFERENTIABLE = [name for name in PLAIN if all(floats_of(CASES[name])) and not marks_of(CASES[name])]


@pytest.mark.parametrize("name", sample(DIFFERENTIABLE))
def test_forward_mode_and_second_derivatives(name):
    case, rng, step = CASES[name], np.random.default_rng(0), 1e-7
    wrt, (of, *_) = floats_of(case)
    model, feeds = ig.load(in_float64(case.model)), ordinary_point(case, wrt, rng)
    (y,) = run(model, feeds, [of])
    if not np.isfinite(y).all():  # the case leaves the operator's domain on purpose
        feeds |= {x: rng.uniform(0.1, 0.9, feeds[x].shape) for x in wrt}
        (y,) = run(model, feeds, [of])
    u, v = rng.standard_normal(y.shape), {x: rng.standard_normal(feeds[x].shape) for x in wrt}
    tangents, gradients = {f"v {x}": v[x] for x in wrt}, [f"d {x}" for x in wrt]

    backward = ig.grad(model, of, wrt, grad_output="u of y", names=gradients)
    session, feeds = ig.InferenceSession(backward, threads=1), feeds | {"u of y": u}
    pulled = session.run(gradients, feeds)
    both = ig.jvp(
        ig.jvp(backward, of, wrt, tangents=tangents, name="Jv"), gradients[0], wrt, tangents=tangents, name="Hv"
    )
    pushed, curvature = run(both, feeds | tangents, ["Jv", "Hv"])
    assert np.sum(u * pushed) == pytest.approx(
        sum(np.sum(g * v[x]) for g, x in zip(pulled, wrt, strict=True)), 1e-8, 1e-9
    )

    ahead, behind = (
        session.run(gradients[:1], feeds | {x: np.asarray(feeds[x] + h * v[x]) for x in wrt})[0] for h in (step, -step)
    )
    assert_close(curvature, (ahead - behind) / (2 * step), 1e-4, 1e-5 * (1 + np.abs(ahead).max(initial=0)))
