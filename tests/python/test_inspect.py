"""`intaglio inspect`. The program must be on PATH."""

import json
import subprocess

import pytest

import intaglio as ig
from helpers import normal

LAYERS, ROWS, WIDTH = 6, 256, 16


@pytest.fixture
def inspect(tmp_path):
    b = ig.Builder(opset=21)
    x = b.input("x", "float32", ["rows", WIDTH])
    for i in range(LAYERS):
        x = b.op("Tanh", x @ b.weight(f"w{i}", normal(WIDTH, WIDTH, seed=i)))
    b.output("y", x)
    b.build().save(tmp_path / "model.onnx")

    def run(flags, succeeds=True):
        command = ["intaglio", "inspect", "model.onnx", *flags.split()]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert (done.returncode == 0) == succeeds, done.stderr
        return done.stdout if succeeds else done.stderr

    return run


def test_it_describes_the_model_and_its_memory(inspect):
    facts = json.loads(inspect(f"--shape x={ROWS},{WIDTH} --freeze w0 --optimizer adamw --json"))
    assert facts["inputs"] == [{"name": "x", "dtype": "float32", "shape": ["rows", WIDTH]}]
    assert (facts["operators"]["MatMul"], facts["operators"]["Tanh"]) == (LAYERS, LAYERS)
    assert facts["trainable"] == [f"w{i}" for i in range(1, LAYERS)]
    assert list(facts["frozen"]) == ["w0"]
    assert facts["inference"]["flops"] == LAYERS * 2 * ROWS * WIDTH * WIDTH

    memory, weight = facts["training"]["memory"], WIDTH * WIDTH * 4
    assert memory["weights"] == LAYERS * weight
    assert 0 <= memory["state"] - 2 * (LAYERS - 1) * weight < weight
    assert memory["activations"] >= (LAYERS - 1) * ROWS * WIDTH * 4
    assert memory.pop("total") == sum(memory.values())


def test_it_needs_no_flags(inspect):
    printed = inspect("")
    for line in ("x: float32", f"{LAYERS} MatMul", f"Trainable ({LAYERS} tensors", "A training step", "activations"):
        assert line in printed


def test_it_plans_under_a_limit(inspect):
    flags = f"--shape x={ROWS},{WIDTH} --json"
    limit = json.loads(inspect(flags))["training"]["arena_bytes"] * 3 // 4
    step = json.loads(inspect(f"{flags} --memory-limit {limit}"))["training"]
    assert step["arena_bytes"] <= limit
    assert step["recomputed"] > 0
    assert "the least that would do" in inspect(f"{flags} --memory-limit 10", succeeds=False)
    assert "lots" in inspect(f"{flags} --memory-limit lots", succeeds=False)
