#!/usr/bin/env python3
"""Time two processes of one thread against one such process, and against PyTorch's DistributedDataParallel over Gloo.

Each process takes the workload's whole batch. The lanes take turns at single steps, so that all meet the same load, and
each is scored by its mean. "apart" is two processes that keep in step but exchange nothing: all that the machine gives.

A virtual machine's two cores may at times be the two threads of one. So between all steps NumPy multiplies matrices, in
one process and in two, and the figures are given again for the rounds in which two were never a quarter slower.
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

import numpy as np

from contestants import Job, Step
from race import KEEP_PAGES, agree, command

LANES = {"one": 1, "apart": 2, "replicated": 2, "sharded": 2, "torch": 2}
PROBES = {"probe": 1, "probes": 2}
MOST_SLOWDOWN = 1.25
MPIRUN = ["mpirun", "--allow-run-as-root", "--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"]

Round = dict[str, float]


def intaglio(job: Job, lane: str) -> Step:
    import intaglio as ig

    facts = json.loads(job.file("json").read_text())
    batch = dict(np.load(job.file("npz")))
    trainer = ig.TrainingSession(
        job.file("train.onnx"),
        loss=(ig.losses.CrossEntropy if facts["classifies"] else ig.losses.MeanSquaredError)("y", "target"),
        optimizer=ig.optim.SGD(lr=0.01, momentum=0.9) if facts["optimizer"] == "sgd" else ig.optim.AdamW(lr=1e-4),
        training_mode=True,
        threads=1,
        distributed="none" if lane in ("one", "apart") else lane,
    )
    return lambda: trainer.step(batch)["loss"]


def pytorch(job: Job, rank: int, meeting_place: Path) -> Step:
    import torch

    import workloads

    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{meeting_place}", rank=rank, world_size=2)
    work = workloads.build(job.workload, False, job.batch)
    work.module.load_state_dict(torch.load(job.file("pt")))
    module, batch = work.module.train(), np.load(job.file("npz"))
    x, target = (torch.from_numpy(batch[name]) for name in ("x", "target"))
    if x.ndim == 4:
        module, x = module.to(memory_format=torch.channels_last), x.to(memory_format=torch.channels_last)
    module = torch.nn.parallel.DistributedDataParallel(module, gradient_as_bucket_view=True, static_graph=True)
    if work.optimizer == "sgd":
        optimizer = torch.optim.SGD(module.parameters(), lr=0.01, momentum=0.9, fused=True)
    else:
        optimizer = torch.optim.AdamW(module.parameters(), lr=1e-4, fused=True)

    def step() -> float:
        optimizer.zero_grad()
        loss = work.loss(module(x), target)
        loss.backward()
        optimizer.step()
        return float(loss.detach())

    return step


def probe() -> Step:
    """Work that stays in a core's own cache."""
    square = np.ones((192, 192), np.float32)
    return lambda: sum(float((square @ square)[0, 0]) for _ in range(200))


def reply(answer: object) -> None:
    # In one write, or the replies of two processes could run into each other.
    os.write(sys.stdout.fileno(), f"lane {json.dumps(answer)}\n".encode())


def serve(lane: str, job: Job, pipes: Path) -> None:
    """Report the first losses, then time one step for each line that comes."""
    rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
    with (pipes / f"{lane}.{rank}").open() as orders:
        if lane == "torch":
            step = pytorch(job, rank, pipes / "gloo")
        else:
            step = probe() if lane in PROBES else intaglio(job, lane)
        reply([[float(step())] for _ in range(3)])
        for _ in orders:
            started = time.perf_counter()
            step()
            reply(time.perf_counter() - started)


class Lane:
    def __init__(self, name: str, python: str, job: Job, pipes: Path) -> None:
        paths = [pipes / f"{name}.{rank}" for rank in range((LANES | PROBES)[name])]
        for path in paths:
            os.mkfifo(path)
        self.orders = [os.open(path, os.O_RDWR) for path in paths]
        self.process = subprocess.Popen(
            [*MPIRUN, "-n", str(len(paths)), python, "-B", __file__, "--serve", name, json.dumps(asdict(job)), pipes],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", **(KEEP_PAGES if name == "torch" else {})},
        )
        self.first = np.array(self.listen()[0])

    def listen(self) -> list[float]:
        assert self.process.stdout
        replies = []
        for line in self.process.stdout:
            replies += [json.loads(answer) for answer in line.split("lane ")[1:]]
            if len(replies) == len(self.orders):
                return replies
        sys.exit("a lane has failed")

    def step(self) -> float:
        for pipe in self.orders:
            os.write(pipe, b"\n")
        return max(self.listen())

    def close(self) -> None:
        for pipe in self.orders:
            os.close(pipe)
        self.process.communicate()


def race(lanes: dict[str, Lane], probes: list[Lane], rounds: int) -> tuple[list[Round], list[Round]]:
    """All rounds, and those in which the machine had two cores."""

    def has_two_cores() -> bool:
        one, two = (lane.step() for lane in probes)
        return two <= MOST_SLOWDOWN * one

    every, quiet = [], []
    for _ in range(rounds):
        seconds, looks = {}, [has_two_cores()]
        for name, lane in lanes.items():
            seconds[name] = lane.step()
            looks.append(has_two_cores())
        every.append(seconds)
        if all(looks):
            quiet.append(seconds)
    return every, quiet


def figures(lane: str, rounds: list[Round]) -> str:
    if not rounds:
        return ""
    means = {name: statistics.mean(each[name] for each in rounds) for name in rounds[0]}
    is_pair = LANES[lane] == 2
    share = f"{means['one'] / means[lane]:.1%}" if is_pair and "one" in means and lane != "torch" else ""
    lead = f"{means['torch'] / means[lane]:.2f}x" if is_pair and "torch" in means else ""
    return f"{len(rounds):7} {means[lane] * 1e3:8.0f} {share:>13} {lead:>16}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["resnet18", "minilm"])
    parser.add_argument("--rounds", type=int, default=60)
    parser.add_argument("--only", nargs="+", choices=list(LANES), default=list(LANES))
    parser.add_argument("--python", default=sys.executable, help="the interpreter that has intaglio")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "intaglio-yardstick")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)

    heads = f"{'rounds':>7} {'ms/step':>8} {'of twice one':>13} {'lead over torch':>16}"
    print(f"{'':22} {'all rounds':^{len(heads)}} | {'with two cores':^{len(heads)}}")
    print(f"{'workload':10} {'lane':11} {heads} | {heads}")
    for workload in args.workloads:
        job = Job(workload, "train", "cpu", "fp32", 1, None, str(args.folder))
        if not job.file("json").exists():
            subprocess.run(command(sys.executable, "prepare", job), check=True)
        with tempfile.TemporaryDirectory() as pipes:
            lanes = {n: Lane(n, sys.executable if n == "torch" else args.python, job, Path(pipes)) for n in args.only}
            probes = [Lane(name, args.python, job, Path(pipes)) for name in PROBES]
            every, quiet = race(lanes, probes, args.rounds)
            for lane in [*lanes.values(), *probes]:
                lane.close()
        for name, lane in lanes.items():
            if not agree(job, lane.first, lanes[args.only[0]].first):
                sys.exit(f"the first losses of {name} differ from those of {args.only[0]}")
            print(f"{workload:10} {name:11} {figures(name, every)} | {figures(name, quiet)}", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        serve(sys.argv[2], Job(**json.loads(sys.argv[3])), Path(sys.argv[4]))
    else:
        main()
