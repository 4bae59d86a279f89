#!/usr/bin/env python3
"""Time the training of a model that was exported with a batch of 1 against that of one exported with the real batch.

It uses the files that `race.py WORKLOAD` and `race.py WORKLOAD --batch 1` have exported.
"""

import argparse
import json
import logging
import os
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

import intaglio as ig
from contestants import Job


def trainer_for(job: Job) -> ig.TrainingSession:
    classifies = json.loads(job.file("json").read_text())["classifies"]
    loss = ig.losses.CrossEntropy if classifies else ig.losses.MeanSquaredError
    return ig.TrainingSession(
        job.file("train.onnx"),
        loss=loss("y", "target"),
        optimizer=ig.optim.SGD(lr=1e-4, momentum=0.9),
        training_mode=True,
        threads=job.threads,
        profile=True,
    )


def compare(job: Job, rounds: int) -> str:
    batch = dict(np.load(job.file("npz")))
    trainers = [trainer_for(replace(job, batch=1)), trainer_for(job)]
    seconds = np.empty((1 + rounds, 2))
    for turn, which in np.ndindex(seconds.shape):
        started = time.perf_counter()
        trainers[which].fit(batch, batch_size=len(batch["x"]), progress=False)
        seconds[turn, which] = time.perf_counter() - started
    mapped, direct = 1e3 * np.median(seconds[1:], axis=0)
    reports = [trainer.report() for trainer in trainers]
    ours, theirs = (Counter(kernel["name"] for kernel in report["profile"]) for report in reports)
    return (
        f"{job.workload:13} {mapped:.0f} ms against {direct:.0f} ({mapped / direct - 1:+.1%}); "
        f"{ours.total()} kernels against {theirs.total()}, {(ours & theirs).total()} the same; "
        f"arena {reports[0]['arena_bytes'] / reports[1]['arena_bytes'] - 1:+.1%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["resnet18"])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "intaglio-yardstick")
    args = parser.parse_args()
    logging.disable()
    for workload in args.workloads:
        print(compare(Job(workload, "train", "cpu", "fp32", args.threads, None, str(args.folder)), args.rounds))


if __name__ == "__main__":
    main()
