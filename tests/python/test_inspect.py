"""`intaglio inspect`. The program must be on PATH."""

import json
import subprocess

import numpy as np
import onnx
import pytest

import intaglio as ig
from awkward import MARKUP, STEERING, awkward_model
from helpers import classifier, examples, normal, parse, trainer_for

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


def describe(model, **options):
    return ig.inspect(model, threads=1, **options).to_dict()


@pytest.mark.cpu_only("an inspection plans for the CPU")
def test_it_agrees_with_a_session():
    feeds = examples(5)
    loss = ig.losses.CrossEntropy("logits", "labels")
    facts = describe(classifier(), feeds=feeds, loss=loss, optimizer=ig.optim.SGD(lr=0.1), freeze=["b*"])
    trainer = trainer_for(classifier(), freeze=["b*"])
    report = trainer.plan(feeds)
    assert (facts["trainable"], facts["frozen"]) == (trainer.trainable, trainer.frozen)
    assert all(facts["training"][key] == report[key] for key in ("flops", "kernels", "arena_bytes", "patterns"))
    assert "summed_output" not in facts["training"]
    assert facts["unsupported"] == []
    with pytest.raises(ig.OptionError, match="nothing_like_it"):
        describe(classifier(), freeze=["nothing_like_it"])
    with pytest.raises(ig.OptionError, match="no input"):
        describe(classifier(), shapes={"z": [1]})


def test_it_lists_all_that_is_unsupported():
    model = parse(
        """(float[2,4] x, bool c, complex64[2] z) => (float[2,4] y) {
            a = MatMul(x, w)  b = Unheard(a, v)  d = Unheard(b)  e = Relu<slope = 2>(d)
            f = If(c) <then_branch = t () => (float[2,4] r) { r = Hidden(e) },
                       else_branch = u () => (float[2,4] s) { s = com.nobody.Op(e) }>
            g = Pad<mode = "sideways">(a, pads)  h = Concat<axis = 7>(a, a)  i = Sqrt(pads)
            y = Sum(f, g, h) }""",
        w=normal(4, 4),
        v=normal(4),
        unused=normal(4),
        pads=np.zeros(4, np.int64),
    )
    facts = describe(model)
    found = {each["what"]: each for each in facts["unsupported"]}
    operators = {"Unheard": ["b", "d"], "Relu": ["e"], "Hidden": ["r"], "Pad": ["g"], "Concat": ["h"], "Sqrt": ["i"]}
    expected = {f"{op}-21": nodes for op, nodes in operators.items()} | {"com.nobody.Op-0": ["s"], 'the input "z"': []}
    assert {what: each["nodes"] for what, each in found.items()} == expected
    assert "slope" in found["Relu-21"]["reason"]
    assert "sideways" in found["Pad-21"]["reason"]
    assert facts["trainable"] == ["v", "w"]
    assert facts["frozen"] == {"pads": "it is not floating-point", "unused": "it cannot reach the loss"}
    assert all(what in str(ig.inspect(model)).partition("Unsupported")[2] for what in expected)


def test_it_goes_on_where_the_file_gives_a_shape():
    model = parse(
        "(float[n,4] x) => (float[n,4] y) <float[n,4] a> { a = Unheard(x)  y = Softmax<axis = 5>(a) }", opset=99
    )
    assert [each["what"].split("-")[0] for each in describe(model)["unsupported"]] == ["opset 99", "Unheard", "Softmax"]


@pytest.mark.parametrize(
    ("graph", "problem"),
    [
        ("(float[2] x) => (float[2] y) { y = Add(x, a)  a = Neg(y) }", "cycle"),
        ("(float[2] x) => (float[2] y) { y = Add(x, nobody) }", "nobody"),
        ("(float[] x) => (float[] y) { y = Neg(x) }", "no shape"),
    ],
)
def test_it_describes_a_model_that_cannot_be_planned(graph, problem):
    inspection = ig.inspect(parse(graph))
    assert problem in inspection.to_dict()["inference"]["problem"]
    assert problem in inspection.to_html()
    assert inspection.to_dot().startswith("digraph")


def test_it_guesses_sizes_that_work():
    graph = "(float[n,1,h,h] x, float[n,1] s) => (float[n,1,?,?] y, float[n,1] t) { y = Conv(x, w)  t = Neg(s) }"
    model = parse(graph, w=normal(1, 1, 5, 5))
    facts = describe(model)
    assert facts["shapes"] == {"s": [1, 1], "x": [1, 1, 32, 32]}
    assert facts["inference"]["flops"] == 2 * 28 * 28 * 25
    assert describe(model, shapes={"x": [3, 1, 8, 8]})["shapes"]["s"] == [3, 1]


def test_flops_include_those_before_a_cut():
    graph = "(float[8,8] x) => (int64[2,?] y) { a = MatMul(x, w)  b = NonZero(a)  y = Neg(b) }"
    facts = describe(parse(graph, w=normal(8, 8)))
    assert (facts["inference"]["cuts"], facts["inference"]["flops"]) == (1, 2 * 8**3)


def test_it_dumps_each_pass(inspect, tmp_path):
    inspect("--dump-passes passes --dot graph.dot")
    names = [path.stem for path in sorted((tmp_path / "passes").glob("*.txt"))]
    assert [name[5:] for name in names] == 2 * ["import", "forward", "autodiff", "lowering", "plan"]
    assert all((tmp_path / "passes" / f"{name}.dot").exists() for name in names)
    before, after = ((tmp_path / "passes" / f"{names[i]}.txt").read_text() for i in (6, 7))
    assert "= gradient" in before
    assert "= gradient" not in after
    assert after.count("= matmul") == 3 * LAYERS - 1
    assert (tmp_path / "graph.dot").read_text().count('label="MatMul') == LAYERS


def test_it_overwrites_no_model(inspect, tmp_path):
    assert "overwritten" in inspect("--html model.onnx", succeeds=False)
    onnx.checker.check_model(tmp_path / "model.onnx")


@pytest.mark.parametrize("op", ["Tanh", f"Op{STEERING}"])
@pytest.mark.parametrize(
    "command",
    [
        "inspect model.onnx --dot graph.dot --dump-passes passes",
        "run model.onnx --data x.npy",
        "run model.onnx --data wrong.npy",
        "run model.onnx --data x.npy --fetch nothing",
        "train model.onnx --data x.npy --data target=x.npy --loss mse -o out.onnx",
        "train model.onnx --data wrong.npy --data target=x.npy --loss mse -o out.onnx",
        "grad model.onnx --of nothing --wrt x -o out.onnx",
    ],
)
def test_names_stay_text_in_every_command(tmp_path, op, command):
    (tmp_path / "model.onnx").write_bytes(awkward_model(op))
    np.save(tmp_path / "x.npy", normal(2, 4))
    np.save(tmp_path / "wrong.npy", normal(2, 5))
    for flags in ([], ["--json"]):
        done = subprocess.run(["intaglio", *command.split(), *flags], cwd=tmp_path, capture_output=True, check=False)
        assert done.returncode in (0, 1, 2)
        written = [path.read_bytes() for pattern in ("*.dot", "passes/*") for path in tmp_path.glob(pattern)]
        for output in (done.stdout, done.stderr, *written):
            assert not set(output.decode()) & set(STEERING.replace("\n", "").replace("[2J", ""))
        if flags and done.returncode == 0:
            json.loads(done.stdout)


def test_json_gives_names_back():
    assert describe(awkward_model())["producer"] == MARKUP + STEERING
