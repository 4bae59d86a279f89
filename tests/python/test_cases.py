"""The small models of cases/*.toml.

A case has a `graph` in ONNX's text syntax, a `feed`, and what to `expect` of named tensors. NAME.grad is the gradient
of sum(y), or of sum(seed * y). `then` is a second run on the same session, and `refuse` lists words that the error
must hold. `opset` is 17 and `ir` is 8 unless given.
"""

import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest

import intaglio as ig
from helpers import ENGINES, assert_same_arrays, parse, run

FILES = sorted((Path(__file__).parent / "cases").glob("*.toml"))
CASES = {name: case for file in FILES for name, case in tomllib.loads(file.read_text()).items()}


def model_of(case):
    return parse(case["graph"], case.get("opset", 17), case.get("ir", 8))


def feeds_of(model, values):
    types = {i.name: onnx.helper.tensor_dtype_to_np_dtype(i.type.tensor_type.elem_type) for i in model.graph.input}
    return {name: np.array(value, types[name]) for name, value in values.items()}


def compare(name, found, expected):
    wanted = np.array(expected, found.dtype)
    assert found.shape == wanted.shape, name
    if found.dtype.kind == "f":
        agree = np.isclose(found, wanted, 2e-3 if found.itemsize == 2 else 1e-4, 1e-6 * (wanted == 0), equal_nan=True)
    else:
        agree = found == wanted
    assert agree.all(), f"{name} is {found.tolist()}, not {expected}"


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "refuse" not in case])
def test_results(name, engine):
    case = CASES[name]
    proto = model = model_of(case)
    seed = {"seed": np.array(case["seed"], np.float32)} if "seed" in case else {}
    if wrt := [tensor.removesuffix(".grad") for tensor in case["expect"] if tensor.endswith(".grad")]:
        model = ig.grad(proto, of="y", wrt=wrt, grad_output="seed" if seed else None)
    session = ig.InferenceSession(model, threads=1, **ENGINES[engine])
    calls = [case, case.get("then", case), case]
    feeds = [feeds_of(proto, call["feed"]) for call in calls]
    results = [session.run(list(call["expect"]), feed | seed) for call, feed in zip(calls, feeds, strict=True)]

    # Only after all the calls, so that an overwritten array shows.
    for call, feed, result in zip(calls, feeds, results, strict=True):
        for (tensor, expected), found in zip(call["expect"].items(), result, strict=True):
            compare(tensor, found, expected)
        assert_same_arrays(feed, feeds_of(proto, call["feed"]))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "refuse" in case])
def test_refusals(name, engine):
    case = CASES[name]
    model = model_of(case)
    with pytest.raises(ig.Error) as raised:
        run(model, feeds_of(model, case["feed"]), **ENGINES[engine])
    assert all(word in str(raised.value) for word in case["refuse"]), raised.value
