#!/usr/bin/env python3
"""Time a workload from opening its file to the end of its first training step, in fresh processes.

It uses the files that race.py has exported. On a GPU it times both a cold cache of kernels and a warm one.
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
from race import NETWORKS


def step_seconds(job: Job, cache: str) -> tuple[float, float]:
    """The first step with all that comes before it, and a steady one."""
    import intaglio  # noqa: F401  # importing and loading the batch are not part of the figure

    os.environ["INTAGLIO_CUDA_CACHE"] = cache
    os.environ["CUDA_CACHE_PATH"] = f"{cache}/driver"  # NVRTC keeps there what cuDNN compiles
    batch = dict(np.load(job.file("npz")))
    logging.disable()
    time.sleep(0.3)  # NumPy's threads spin for a while after its import
    started = time.perf_counter()
    step = contestants.intaglio(job, batch)
    step()
    return time.perf_counter() - started, statistics.median(timeit.repeat(step, number=1, repeat=3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=NETWORKS)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--runs", type=int, default=9)
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "intaglio-yardstick")
    args = parser.parse_args()
    threads = len(os.sched_getaffinity(0))
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for workload in args.workloads:
            job = Job(workload, "train", args.device, args.precision, threads, None, str(args.folder))
            with tempfile.TemporaryDirectory() as caches:
                # Each run has a cache of its own, which the first pass fills.
                for state in [", cold cache", ", warm cache"] if args.device == "cuda" else [""]:
                    runs = [pool.apply(step_seconds, (job, f"{caches}/{run}")) for run in range(args.runs)]
                    first, steady = 1e3 * np.array(runs).T
                    over = np.median(first - steady)
                    print(f"{workload:13} first step {np.median(first):.0f} ms, {over:.0f} over a steady one{state}")


if __name__ == "__main__":
    main()
