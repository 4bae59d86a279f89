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
from pathlib import Path

import numpy as np

import contestants
from contestants import Job


def first_step_seconds(job: Job) -> float:
    import intaglio  # noqa: F401  # importing and loading the batch are not part of the figure

    batch = dict(np.load(job.file("npz")))
    logging.disable()
    time.sleep(0.3)  # NumPy's threads spin for a while after its import
    started = time.perf_counter()
    contestants.intaglio(job, batch)()
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+")
    parser.add_argument("--runs", type=int, default=9)
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "intaglio-yardstick")
    args = parser.parse_args()
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for workload in args.workloads:
            job = Job(workload, "train", "cpu", "fp32", len(os.sched_getaffinity(0)), None, str(args.folder))
            times = [1e3 * pool.apply(first_step_seconds, (job,)) for _ in range(args.runs)]
            median = statistics.median(times)
            print(f"{workload:13} first step: median {median:.0f} ms, {min(times):.0f} to {max(times):.0f}")


if __name__ == "__main__":
    main()
