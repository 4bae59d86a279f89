import logging
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import intaglio as ig
from helpers import assert_close, normal


def residual_network(layers=8, rows=512, width=32):
    """With dropout and batch statistics in every layer."""
    b = ig.Builder(opset=21)
    x = b.input("x", "float32", ["rows", width])
    for i in range(layers):
        statistics = [b.weight(f"{name}{i}", 1 + normal(width, seed=4 * i + k) / 9) for k, name in enumerate("sbmv")]
        h = b.op("BatchNormalization", x @ b.weight(f"w{i}", normal(width, width, seed=i) / 6), *statistics)
        x = x + b.op("Dropout", b.op("Tanh", h))
    b.output("y", x)
    return b.build(), {"x": normal(rows, width), "t": normal(rows, width, seed=1)}


def language_model(words=4000, width=64):
    b = ig.Builder(opset=21)
    table = b.weight("table", normal(words, width) / 9)
    h = b.op("Tanh", b.op("Gather", table, b.input("x", "int64", [8, 64])) @ b.weight("w", normal(width, width)))
    b.output("y", h @ b.op("Transpose", table))
    tokens = np.random.default_rng(0).integers(0, words, (2, 8, 64))
    return b.build(), {"x": tokens[0], "t": tokens[1]}


def convolutional_network():
    b = ig.Builder(opset=21)
    x = b.input("x", "float32", [18, 3, 32, 32])
    for i, (inputs, outputs) in enumerate([(3, 32), (32, 32)]):
        statistics = [b.weight(f"{name}{i}", 1 + normal(outputs, seed=4 * i + k) / 9) for k, name in enumerate("sbmv")]
        x = b.op("Conv", x, b.weight(f"w{i}", normal(outputs, inputs, 3, 3) / 9), pads=[1] * 4)
        x = b.op("Dropout", b.op("Tanh", b.op("BatchNormalization", x, *statistics)))
        x = b.op("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2])
    b.output("y", x)
    return b.build(), {"x": normal(18, 3, 32, 32), "t": normal(18, 32, 8, 8)}


def recurrent_network():
    b = ig.Builder(opset=21)
    weights = [b.weight(name, normal(1, 64, 16, seed=i) / 4) for i, name in enumerate("WR")]
    b.output("y", b.op("LSTM", b.input("x", "float32", [64, 8, 16]), *weights, hidden_size=16))
    return b.build(), {"x": normal(64, 8, 16), "t": normal(64, 1, 8, 16)}


def attention_network():
    b = ig.Builder(opset=23)
    x = b.input("x", "float32", [8, 32, 32])
    for i in range(2):
        q, k, v = (x @ b.weight(f"{name}{i}", normal(32, 32, seed=3 * i + n) / 6) for n, name in enumerate("qkv"))
        x = x + b.op("Gelu", b.op("Attention", q, k, v, q_num_heads=2, kv_num_heads=2, is_causal=1))
        x = b.op("LayerNormalization", x, b.weight(f"s{i}", 1 + normal(32, seed=i) / 9))
    b.output("y", x)
    return b.build(), {"x": normal(8, 32, 32), "t": normal(8, 32, 32, seed=1)}


def trainer_for(model, feeds, **options):
    loss = ig.losses.CrossEntropy if feeds["t"].dtype == np.int64 else ig.losses.MeanSquaredError
    optimizer = ig.optim.SGD(lr=0.1, momentum=0.9)
    return ig.TrainingSession(model, loss=loss("y", "t"), optimizer=optimizer, training_mode=True, threads=1, **options)


def trained(model, feeds, **options):
    trainer = trainer_for(model, feeds, **options)
    losses = [trainer.step(feeds)["loss"] for _ in range(2)]
    return trainer.weights() | {"losses": np.array(losses)}, trainer.report()


@pytest.mark.parametrize("options", [{}, {"clip_norm": 0.1}, {"accumulate": 2}, {"precision": "bf16"}])
def test_recomputing_keeps_every_bit(options):
    model, feeds = residual_network()
    expected, free = trained(model, feeds, **options)
    limit = free["arena_bytes"] // 2
    found, report = trained(model, feeds, memory_limit=limit, **options)
    assert (free["recomputed"], free["memory_limit"]) == (0, None)
    assert report["arena_bytes"] <= report["memory_limit"] == limit
    assert report["recomputed"] > 0
    assert report["pieces"] == 1
    for name, value in expected.items():
        assert found[name].tobytes() == value.tobytes(), name


@pytest.mark.parametrize(
    ("network", "divisor"),
    [(language_model, 3), (convolutional_network, 2), (recurrent_network, 2), (attention_network, 3)],
)
def test_pieces_keep_the_results(network, divisor):
    model, feeds = network()
    expected, free = trained(model, feeds)
    found, report = trained(model, feeds, memory_limit=free["arena_bytes"] // divisor)
    assert report["pieces"] > 1
    assert report["arena_bytes"] <= free["arena_bytes"] // divisor
    for name, value in expected.items():
        assert_close(found[name], value)


def test_inference_is_cut_too():
    b = ig.Builder(opset=21)
    x, first, second = normal(509, 8), normal(8, 600), normal(600, 4)
    b.output("y", b.op("Tanh", b.input("x", "float32", [509, 8]) @ b.weight("a", first)) @ b.weight("b", second))
    session = ig.InferenceSession(b.build(), memory_limit="200 kB")
    assert_close(session.run(None, {"x": x})[0], np.tanh(x @ first) @ second, atol=1e-4)
    assert session.report()["arena_bytes"] <= 200_000


def test_a_refusal_gives_a_limit_that_does():
    model, feeds = residual_network(layers=2, rows=64)
    trainer = trainer_for(model, feeds, memory_limit=100)
    with pytest.raises(ig.Error, match=r"largest tensors are:\n +8.19 kB, float32.*\[(1, )?64, 32\], of ") as refusal:
        trainer.step(feeds)
    assert all(np.array_equal(value, trainer.weights()[name]) for name, value in model.weights().items())
    exact, rounded = re.search(r"least that would do is (\d+) bytes \((.*?)\)", str(refusal.value)).groups()
    for limit in (int(exact), rounded):
        report = trainer_for(model, feeds, memory_limit=limit).plan(feeds)
        assert report["arena_bytes"] <= report["memory_limit"]


@pytest.mark.cpu_only("a GPU repeats work within its kernels instead")
def test_what_is_next_to_free_is_not_stored():
    rows, width, layers = 512, 1536, 8
    b = ig.Builder(opset=21)
    x = b.input("x", "float32", [rows, width])
    for i in range(layers):
        x = b.op("Gelu", x @ b.weight(f"w{i}", normal(width, width, seed=i) / 30))
    b.output("y", x)
    model, feeds = b.build(), {"x": normal(rows, width), "t": normal(rows, width, seed=1)}
    thrifty = trainer_for(model, feeds).plan(feeds)
    plain = trainer_for(model, feeds, recompute={"*": False}).plan(feeds)
    assert plain["recomputed"] == 0 < thrifty["recomputed"] < layers
    assert thrifty["arena_bytes"] <= plain["arena_bytes"] - (layers - 3) * rows * width * 4
    assert thrifty["flops"] == plain["flops"]


@pytest.mark.cpu_only("a GPU repeats work within its kernels instead")
def test_chains_do_not_add_to_the_arena_of_a_transformer():
    rows, width = 1024, 384
    b = ig.Builder(opset=21)
    x = b.input("x", "float32", [rows, width])
    for i in range(5):
        q, k, v, out = (b.weight(f"{name}{i}", normal(width, width) / 20) for name in "qkvo")
        up, down = b.weight(f"up{i}", normal(width, 4 * width)), b.weight(f"down{i}", normal(4 * width, width))
        scales = [b.weight(f"{name}{i}", 1 + normal(width) / 9) for name in "ab"]
        x = b.op("LayerNormalization", x + ((x @ q) * (x @ k) * (x @ v)) @ out, scales[0])
        x = b.op("LayerNormalization", x + b.op("Gelu", x @ up) @ down, scales[1])
    b.output("y", x)
    model, feeds = b.build(), {"x": normal(rows, width), "t": normal(rows, width, seed=1)}
    chained, plain = (trainer_for(model, feeds, patterns={"FuseChains": on}).plan(feeds) for on in (True, False))
    assert chained["recomputed"] > 0
    assert chained["arena_bytes"] <= plain["arena_bytes"]


@pytest.mark.cpu_only("a GPU updates all weights at once")
def test_each_of_many_weights_is_updated_as_soon_as_its_gradient_is_there():
    b = ig.Builder(opset=21)
    x = b.input("x", "float32", [1, 64])
    for i in range(300):
        x = b.op("Tanh", x @ b.weight(f"w{i}", normal(64, 64, seed=i) / 8))
    b.output("y", x)
    feeds = {"x": normal(1, 64), "t": normal(1, 64)}
    report = trainer_for(b.build(), feeds).plan(feeds)
    assert report["arena_bytes"] < report["weight_bytes"] / 10


def test_hints_force_and_forbid(chosen_device):
    model, feeds = residual_network()
    expected, free = trained(model, feeds)
    found, forced = trained(model, feeds, recompute={"Tanh*": True})
    assert forced["recomputed"] >= 7
    if chosen_device == "cpu":  # a GPU does not store these results in the first place
        assert forced["arena_bytes"] < free["arena_bytes"]
    assert all(np.array_equal(found[name], value) for name, value in expected.items())

    options = {"memory_limit": free["arena_bytes"] * 3 // 4, "recompute": {"MatMul*": False}, "profile": True}
    again = [k["name"] for k in trained(model, feeds, **options)[1]["profile"] if k["name"].startswith("again")]
    assert again
    assert not any("matmul" in name for name in again)
    with pytest.raises(ig.OptionError, match=r"recompute: .Tahn\*. matches no node"):
        trainer_for(model, feeds, recompute={"Tahn*": True})


@pytest.mark.parametrize(
    ("given", "limit"),
    [("2GB", 2 * 10**9), ("1.5 GiB", 3 << 29), ("64m", 64 * 10**6), (1e9, 10**9), (np.int64(10**8), 10**8)],
)
def test_sizes(given, limit):
    model, feeds = residual_network(layers=1)
    assert ig.InferenceSession(model, memory_limit=given).plan(None, {"x": feeds["x"]})["memory_limit"] == limit


@pytest.mark.parametrize("given", [0, -1, "", "GB", "2 lots", "-2GB", float("nan"), True, [1]])
def test_bad_sizes(given):
    with pytest.raises(ig.OptionError, match="memory_limit must be"):
        ig.InferenceSession(residual_network(layers=1)[0], memory_limit=given)


def test_a_plan_breaks_memory_down_and_runs_nothing():
    model, feeds = language_model()
    trainer = ig.TrainingSession(model, loss=ig.losses.CrossEntropy("y", "t"), optimizer=ig.optim.AdamW())
    report = trainer.plan(feeds)
    weights = sum(value.nbytes for value in model.weights().values())
    assert report["memory"]["weights"] == weights
    assert 2 * weights <= report["memory"]["state"] < 2 * weights + 4096
    assert report["memory"]["activations"] >= 8 * 64 * 4000 * 4
    assert report["flops"] >= 3 * 2 * 8 * 64 * 64 * 4000
    assert np.array_equal(trainer.weights()["w"], model.weights()["w"])
    trainer.step(feeds)
    assert trainer.report()["compilations"] == report["compilations"]


def step_under_a_cap(**options):
    import resource

    model, feeds = residual_network(layers=10, rows=20000)
    trainer = trainer_for(model, feeds, **options)
    used = int(re.search(r"VmSize:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    resource.setrlimit(resource.RLIMIT_AS, (used + 64 * 10**6,) * 2)
    logging.basicConfig()
    print(trainer.step(feeds)["loss"])


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.cpu_only("it caps the host's memory")
def test_a_step_that_would_not_fit_gets_a_limit():
    def run(options):
        code = f"import test_memory; test_memory.step_under_a_cap({options})"
        return subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent, capture_output=True, text=True)

    done = run("")
    assert "this process has room for" in done.stderr
    model, feeds = residual_network(layers=10, rows=20000)
    assert np.float32(done.stdout) == trainer_for(model, feeds).step(feeds)["loss"]
    assert "out of memory" in run("memory_limit='none'").stderr
