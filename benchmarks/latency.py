"""What a call costs apart from its arithmetic: compiling for a new shape, crossing from Python, and long loops."""

import statistics
import sys
import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx.parser
import onnxruntime

import intaglio as ig


def parse(graph: str) -> bytes:
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> bench {graph}')
    for name, shape in {"w": (8, 8), "c": (8,)}.items():
        weight = np.random.default_rng(0).standard_normal(shape, np.float32) / 8
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    return bytes(model.SerializeToString())


def seconds(call: Callable[[], Any]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def small_call() -> None:
    model = parse("""(float[1,8] x) => (float[1,8] y) {
        a = MatMul(x, w)  b = Add(a, c)  d = Relu(b)  e = MatMul(d, w)  f = Add(e, c)  g = Tanh(f)  h = Mul(g, x)
        i = MatMul(h, w)  j = Sigmoid(i)  y = Softmax(j) }""")
    feeds = {"x": np.ones((1, 8), np.float32)}
    sessions = {"intaglio": ig.InferenceSession(model), "onnxruntime": onnxruntime.InferenceSession(model)}
    for name, session in sessions.items():
        best = min(timeit.repeat(partial(session.run, None, feeds), number=2000, repeat=9)) / 2000
        print(f"a call on ten nodes, {name}: {best * 1e6:.1f} us")


def new_shapes() -> None:
    layer = "a{0} = MatMul(t{0}, w)  b{0} = Add(a{0}, c)  r{0} = Tanh(b{0})  t{1} = Add(r{0}, t{0}) "
    nodes = "".join(layer.format(i, i + 1) for i in range(50))
    session = ig.InferenceSession(parse(f"(float[n,8] t0) => (float[n,8] t50) {{ {nodes} }}"))
    calls = [partial(session.run, None, {"t0": np.ones((rows, 8), np.float32)}) for rows in range(1, 300)]
    extra = statistics.median(seconds(call) - seconds(call) for call in calls)
    print(f"a new shape on 200 nodes: {extra * 1e3:.2f} ms more")


def long_loops() -> None:
    model = parse("""(int64 n, float[?,8] x) => (float[8] y) {
        y = Loop<body = b (int64 i, bool go, float[8] h) => (bool on, float[8] next) {
            on = Identity(go)  row = Gather(x, i)  p = MatMul(h, w)  s = Add(p, row)  next = Tanh(s) }>(n, "", c) }""")
    times: dict[int, list[tuple[float, float]]] = {trips: [] for trips in (10, 1000, 10_000, 100_000)}
    for _ in range(9):
        for trips, found in times.items():
            feeds = {"n": np.array(trips), "x": np.ones((trips, 8), np.float32)}
            session = ig.InferenceSession(ig.grad(model, of="y", wrt=["x", "w"]))
            session.run(None, feeds | {"n": np.array(2)})  # so that every compilation finds the caches warm
            session.run(None, feeds)
            found.append((session.report()["compile_seconds"], seconds(partial(session.run, None, feeds)) / trips))
    for trips, found in times.items():
        compiling, trip = np.median(found, 0)
        print(
            f"a Loop of {trips} trips and its gradient: {compiling * 1e3:.2f} ms to compile, {trip * 1e6:.1f} us a trip"
        )


def new_lengths(path: str) -> None:
    session = ig.InferenceSession(path)
    trainer = ig.TrainingSession(path, loss=session.get_outputs()[0].name, optimizer=ig.optim.AdamW(lr=0))
    inference, training = [], []
    for length in range(16, 32):
        feeds = {each.name: np.ones((1, length), np.int64) for each in session.get_inputs()}
        session.run(None, feeds)
        trainer.step(feeds)
        inference.append(session.report()["compile_seconds"])
        training.append(trainer.report()["compile_seconds"])
    print(
        f"a new length: {statistics.median(inference) * 1e3:.0f} ms, {statistics.median(training) * 1e3:.0f} to train"
    )


if __name__ == "__main__":
    small_call()
    new_shapes()
    long_loops()
    for text_model in sys.argv[1:]:
        new_lengths(text_model)
