#!/usr/bin/env python3
"""Race intaglio against its peers on the same work, and check that all compute the same thing.

Every contestant lives in a process of its own. They take turns at short bursts, so that a noisy
machine treats them alike, and each is scored by its best burst's median step.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from contestants import Job

# The other workloads are raced by name only. Fusion wins catenary by so much that it would flatter the mean.
NETWORKS = ["mlp", "cnn", "resnet18", "mobilenet_v2", "minilm", "distilgpt2", "lstm"]
FIELDS = {
    ("train", "cpu"): ["torch", "torch+malloc", "torch.compile", "intaglio"],
    ("infer", "cpu"): ["torch+malloc", "torch.compile", "onnxruntime", "openvino", "intaglio"],
    ("train", "cuda"): ["torch", "torch.compile+graph", "intaglio"],
    ("infer", "cuda"): ["torch", "torch.compile+graph", "intaglio"],
}
# PyTorch's tuning guide advises a caching allocator. These make glibc's behave like one.
KEEP_PAGES = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 36)}


def command(python: str, role: str, job: Job) -> list[str]:
    return [python, "-B", str(Path(__file__).with_name("contestants.py")), role, json.dumps(asdict(job))]


class Lane:
    """One contestant's process. `record` holds what it has reported, or why it dropped out."""

    def __init__(self, python: str, name: str, job: Job) -> None:
        self.log = job.file(f"{name}.log")
        tuned = name in ("torch+malloc", "torch.compile")
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                command(python, name, job),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=os.environ | (KEEP_PAGES if tuned else {}),
            )
        self.record: dict[str, Any] = {"bursts": []}
        self.listen()

    def listen(self) -> None:
        assert self.process.stdout
        for line in self.process.stdout:
            if line.startswith("lane "):
                self.record.update(json.loads(line.removeprefix("lane ")))
                return
        self.record["error"] = (self.log.read_text().strip().splitlines() or ["no output"])[-1][:160]

    def burst(self) -> None:
        if "error" not in self.record:
            time.sleep(0.3)  # lets the previous contestant's threads stop spinning
            print(file=self.process.stdin, flush=True)
            self.listen()
            self.record["bursts"].append(self.record.pop("seconds", float("inf")))


def agree(job: Job, found: np.ndarray, expected: np.ndarray) -> bool:
    """Whether three results match: the same outputs, or losses that start alike and fall alike."""
    rounding = 1e-4 if (job.device, job.precision) == ("cpu", "fp32") else 3e-2
    if job.mode == "infer":
        return bool(np.linalg.norm(found - expected) < 3 * rounding * np.linalg.norm(expected))
    start, fall = expected[0, 0], expected[0, 0] - expected[2, 0]
    starts_alike = abs(found[0, 0] - start) < rounding * start
    return bool(starts_alike and abs(found[0, 0] - found[2, 0] - fall) < 0.1 * abs(fall) + rounding * start / 10)


def race(job: Job, names: list[str], pythons: dict[str, str], rounds: int) -> dict[str, dict[str, Any]]:
    if not job.file("json").exists():
        done = subprocess.run(command(sys.executable, "prepare", job), capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(f"cannot export {job.workload}:\n{done.stderr}")
    lanes = {name: Lane(pythons.get(name, sys.executable), name, job) for name in names}
    for _ in range(rounds):
        for lane in lanes.values():
            lane.burst()
    for lane in lanes.values():
        lane.process.communicate()

    records = {name: lane.record for name, lane in lanes.items()}
    finished = [record for record in records.values() if "error" not in record]
    for record in finished:
        record["seconds"] = min(record["bursts"])
        if not agree(job, np.array(record["first"]), np.array(finished[0]["first"])):
            record["error"] = "its first three results differ from the first contestant's"
    return records


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=NETWORKS)
    parser.add_argument("--mode", choices=["train", "infer"], default="train")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--batch", type=int, help="another batch size than each workload's own")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", metavar="CONTESTANT")
    parser.add_argument("--python", action="append", default=[], metavar="CONTESTANT=INTERPRETER")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "intaglio-yardstick")
    parser.add_argument("--json", type=Path, help="also write every figure to this file")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    pythons = dict(pair.split("=", 1) for pair in args.python)

    results, leads = {}, []
    print(f"{'workload':13} {'contestant':20} {'ms/step':>9} {'GFLOP/s':>8} {'set-up s':>8} {'peak MB':>8}")
    for workload in args.workloads:
        job = Job(workload, args.mode, args.device, args.precision, args.threads, args.batch, str(args.folder))
        records = results[workload] = race(job, args.only or FIELDS[args.mode, args.device], pythons, args.rounds)
        flops = json.loads(job.file("json").read_text())[args.mode]
        for name, r in records.items():
            figures = r.get("error") or (
                f"{r['seconds'] * 1e3:9.3f} {flops / r['seconds'] / 1e9:8.0f} {r['setup']:8.1f} {r['peak'] / 1e6:8.0f}"
            )
            print(f"{workload:13} {name:20} {figures}", flush=True)
        times = {name: r["seconds"] for name, r in records.items() if "error" not in r}
        if "intaglio" in times and len(times) == len(records) > 1:  # a peer that fails voids the lead
            leads.append(min(t for name, t in times.items() if name != "intaglio") / times["intaglio"])
            print(f"{workload:13} lead over the fastest peer: {leads[-1]:.2f}x")
    if args.json:
        args.json.write_text(json.dumps(results, indent=1))
    if leads:
        mean = statistics.geometric_mean(leads)
        print(f"lead on {len(leads)} of {len(args.workloads)}: geometric mean {mean:.2f}x, least {min(leads):.2f}x")


if __name__ == "__main__":
    main()
