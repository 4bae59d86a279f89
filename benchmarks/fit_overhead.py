#!/usr/bin/env python3
"""What `fit` and `intaglio train` cost beside the bare steps, and whether their memory stays flat."""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import intaglio as ig

Arrays = dict[str, Any]
RNG = np.random.default_rng(0)


def network(shape: list[int], channels: list[int], widths: list[int]) -> ig.Model:
    """Strided convolutions, if there are any, and then a perceptron."""
    b = ig.Builder(opset=21)

    def weight(name: str, *sizes: int) -> ig.Value:
        return b.weight(name, (RNG.standard_normal(sizes) / np.sqrt(np.prod(sizes[1:]))).astype(np.float32))

    x = b.input("x", "float32", ["batch", *shape])
    for i, out in enumerate(channels):
        x = b.op("Relu", b.op("Conv", x, weight(f"conv{i}", out, shape[0], 3, 3), pads=[1] * 4, strides=[2, 2]))
        shape = [out, shape[1] // 2, shape[2] // 2]
    x, width = b.op("Flatten", x), int(np.prod(shape))
    for i, out in enumerate([*widths, 10]):
        x, width = b.op("Gemm", b.op("Relu", x) if i else x, weight(f"dense{i}", out, width), transB=1), out
    b.output("logits", x)
    return b.build()


# The shape of an example, the channels, the widths, the batch size and the steps of an epoch.
WORKLOADS: dict[str, tuple[list[int], list[int], list[int], int, int]] = {
    "tiny": ([16], [], [32], 32, 4000),
    "mlp": ([784], [], [512, 256], 128, 200),
    "cnn": ([3, 32, 32], [32, 64], [128], 64, 60),
}


def prepared(name: str, folder: Path) -> tuple[Arrays, int]:
    shape, channels, widths, batch_size, steps = WORKLOADS[name]
    count = batch_size * steps
    data: dict[str, Any] = {"x": RNG.standard_normal([count, *shape], np.float32), "labels": RNG.integers(0, 10, count)}
    network(shape, channels, widths).save(folder / "model.onnx")
    np.savez(folder / "data.npz", **data)
    return data, batch_size


def session(folder: Path, threads: int) -> ig.TrainingSession:
    loss = ig.losses.CrossEntropy("logits", "labels")
    return ig.TrainingSession(folder / "model.onnx", loss=loss, optimizer=ig.optim.AdamW(), threads=threads)


def train(folder: Path, threads: int, batch_size: int, epochs: int) -> tuple[list[float], int]:
    """The seconds of each epoch of `intaglio train`, and its peak of memory in bytes."""
    command = [shutil.which("intaglio") or "intaglio", "train", "model.onnx", "--data", "data.npz", "-o", "out.onnx"]
    command += ["--loss", "cross-entropy", "--json", "--quiet", f"--threads={threads}"]
    command += [f"--batch-size={batch_size}", f"--epochs={epochs}"]
    peak = 0
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as child:
        while child.poll() is None:
            peak = max(peak, memory(child.pid, "VmHWM"))
            time.sleep(0.05)
        history = json.loads(child.communicate()[0])["history"]
    return [epoch["seconds"] for epoch in history], peak


def memory(process: int, field: str) -> int:
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next((1024 * int(line.split()[1]) for line in lines if line.startswith(field)), 0)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def compare_times(name: str, folder: Path, threads: int, rounds: int) -> None:
    """The bare steps get batches that are cut beforehand, in order, while the others shuffle."""
    data, size = prepared(name, folder)
    batches = [{key: array[i : i + size] for key, array in data.items()} for i in range(0, len(data["x"]), size)]
    trainer = session(folder, threads)
    trainer.step(batches[0])

    def bare() -> None:
        for batch in batches:
            trainer.step(batch)

    ways: dict[str, Callable[[], float]] = {
        "steps": lambda: seconds(bare),
        "fit": lambda: seconds(lambda: trainer.fit(data, batch_size=size, progress=False)),
        "fit on batches": lambda: seconds(lambda: trainer.fit(batches, progress=False)),
        "intaglio train": lambda: train(folder, threads, size, epochs=2)[0][-1],
    }
    times = [{way: time_it() for way, time_it in ways.items()} for _ in range(rounds)]
    for label, summary in ("best", min), ("median", median):
        usual = {way: summary([each[way] for each in times]) for way in ways}
        shares = ", ".join(f"{way} {usual[way] / usual['steps'] - 1:+.1%}" for way in list(ways)[1:])
        print(f"{name}, {label} round: {1e6 * usual['steps'] / len(batches):.0f} us a step; {shares}", flush=True)


def compare_memory(folder: Path, threads: int) -> None:
    data, size = prepared("tiny", folder)
    resident: list[int] = []
    session(folder, threads).fit(
        data,
        batch_size=size,
        epochs=25,
        schedule="cosine",
        callbacks=lambda _: resident.append(memory(os.getpid(), "VmRSS")),
        progress=False,
        checkpoint=folder / "run.ckpt",
        log=folder / "log.csv",
        plot=folder / "loss.svg",
    )
    peaks = [train(folder, threads, size, epochs)[1] for epochs in (5, 25)]
    for way, (early, late) in ("fit", (resident[4], resident[-1])), ("intaglio train", peaks):
        print(f"{way}: {early / 2**20:.2f} MiB after 20,000 steps, {late / 2**20:.2f} MiB after 100,000")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*WORKLOADS, "memory"], help=", ".join([*WORKLOADS, "memory"]))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for part in arguments.parts:
            if part == "memory":
                compare_memory(Path(folder), arguments.threads)
            else:
                compare_times(part, Path(folder), arguments.threads, arguments.rounds)


if __name__ == "__main__":
    main()
