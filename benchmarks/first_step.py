#!/usr/bin/env python3
"""Time a workload from opening its file to the end of its first training step, in fresh processes.

It uses the files that race.py has exported.
"""

import argparse
import logging
import multiprocessing
import os
import statistics
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np

import contestants
from contestants import Job


def step_seconds(job: Job) -> tuple[float, float]:
    """The first step with all that comes before it, and a steady one."""
    import intaglio  # noqa: F401  # importing and loading the batch are not part of the figure

    batch = dict(np.load(job.file("npz")))
    logging.disable()
    time.sleep(0.3)  # NumPy's threads spin for a while after its import
    started = time.perf_counter()
    step = contestants.intaglio(job, batch)
    step()
    return time.perf_counter() - started, statistics.median(timeit.repeat(step, number=1, repeat=3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+")
    parser.add_argument("--runs", type=int, default=9)
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "intaglio-yardstick")
    args = parser.parse_args()
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for workload in args.workloads:
            job = Job(workload, "train", "cpu", "fp32", len(os.sched_getaffinity(0)), None, str(args.folder))
            first, steady = 1e3 * np.array([pool.apply(step_seconds, (job,)) for _ in range(args.runs)]).T
            print(
                f"{workload:13} first step {np.median(first):.0f} ms, {np.median(first - steady):.0f} over a steady one"
            )


if __name__ == "__main__":
    main()
