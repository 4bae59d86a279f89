#!/usr/bin/env python3
"""Train workloads in ONNX Runtime from the exported step alone, beside our own loss curve and PyTorch's time.

It uses the files that race.py has exported.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import onnxruntime

import intaglio as ig
from contestants import Job, Step
from race import Lane


def trainer_for(job: Job) -> ig.TrainingSession:
    facts = json.loads(job.file("json").read_text())
    loss = ig.losses.CrossEntropy if facts["classifies"] else ig.losses.MeanSquaredError
    optimizer = ig.optim.SGD(lr=0.01, momentum=0.9) if facts["optimizer"] == "sgd" else ig.optim.AdamW(lr=1e-4)
    return ig.TrainingSession(
        job.file("train.onnx"), loss=loss("y", "target"), optimizer=optimizer, training_mode=True, threads=job.threads
    )


def step_in_onnxruntime(model: ig.Model, batch: dict[str, np.ndarray], threads: int) -> Step:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3  # it warns of every input that has an initializer
    session = onnxruntime.InferenceSession(model.to_bytes(), options, providers=["CPUExecutionProvider"])
    names = [output.name.removesuffix(".next") for output in session.get_outputs()[1:]]
    feeds = dict(batch)

    def step() -> float:
        loss, *state = session.run(None, feeds)
        feeds.update(zip(names, state, strict=True))
        return float(loss)

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["cnn", "minilm"])
    parser.add_argument("--steps", type=int, default=10, help="of the loss curve")
    parser.add_argument("--rounds", type=int, default=3, help="of timing")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--python", default=sys.executable, help="an interpreter that has PyTorch")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "intaglio-yardstick")
    args = parser.parse_args()
    for workload in args.workloads:
        job = Job(workload, "train", "cpu", "fp32", args.threads, None, str(args.folder))
        batch, trainer = dict(np.load(job.file("npz"))), trainer_for(job)
        step = step_in_onnxruntime(trainer.export_step(None, batch), batch, args.threads)
        theirs = np.array([step() for _ in range(args.steps)])
        ours = np.array([trainer.step(batch)["loss"] for _ in range(args.steps)])
        print(
            f"{workload}: the loss goes from {ours[0]:.5f} to {ours[-1]:.5f}, and in ONNX Runtime to {theirs[-1]:.5f}; "
            f"the curves are at most {np.abs(theirs - ours).max():.1e} apart"
        )
        if args.rounds == 0:
            continue
        torch, seconds = Lane(args.python, "torch", job), []
        for _ in range(args.rounds):
            torch.burst()
            time.sleep(0.3)  # lets PyTorch's threads stop spinning
            seconds.append(statistics.median(timeit.repeat(step, number=1, repeat=3)))
        torch.process.communicate()
        if "error" in torch.record:
            sys.exit(f"PyTorch failed: {torch.record['error']}")
        exported, native = min(seconds), min(torch.record["bursts"])
        print(
            f"{workload}: ONNX Runtime {exported * 1e3:.0f} ms, PyTorch {native * 1e3:.0f} ms, {exported / native:.2f}x"
        )


if __name__ == "__main__":
    main()
