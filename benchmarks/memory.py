#!/usr/bin/env python3
"""Measure the memory of training steps, and what a limit on it costs in time. Run it with the peers' interpreter.

Every measurement has a process of its own. The parts are: arena, resident, limits, planning and gpt2.
"""

import argparse
import json
import math
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import contestants
from contestants import Job, Step
from memory_plot import plot

ALL = [
    "mlp",
    "cnn",
    "resnet18",
    "mobilenet_v2",
    "minilm",
    "distilgpt2",
    "lstm",
    "catenary",
    "vit",
    "llama",
    "unet",
    "conv1d",
    "odd_channels",
]
LIMITED = ["resnet18", "mobilenet_v2", "minilm"]
DIVISORS = [1, 1.5, 2, 3, 4, 5]
BLOCKS = ("ResNetEmbeddings", "ResNetBasicLayer", "MobileNetV2Stem", "MobileNetV2InvertedResidual", "BertLayer")


def status(key: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(key))


def fastest(steps: list[Step], rounds: int) -> list[float]:
    """The steps take turns, so that a noisy machine treats them alike."""
    best = [math.inf] * len(steps)
    for _ in range(rounds + 1):
        for i, step in enumerate(steps):
            started = time.perf_counter()
            step()
            best[i] = min(best[i], time.perf_counter() - started)
    return best


def trainer_for(job: Job, **options: Any) -> Any:
    import intaglio as ig

    facts = json.loads(job.file("json").read_text())
    loss = ig.losses.CrossEntropy if facts["classifies"] else ig.losses.MeanSquaredError
    optimizer = ig.optim.SGD(lr=0.01, momentum=0.9) if facts["optimizer"] == "sgd" else ig.optim.AdamW(lr=1e-4)
    options |= {"loss": loss("y", "target"), "optimizer": optimizer, "training_mode": True, "threads": job.threads}
    return ig.TrainingSession(job.file("train.onnx"), **options)


def arena(job: Job) -> Any:
    return trainer_for(job).plan(dict(np.load(job.file("npz"))))


def resident(job: Job, name: str) -> int:
    """The peak of three steps, above the level after imports."""
    if name == "torch":
        import torch._dynamo  # which its optimizers import
        import transformers

        import workloads  # noqa: F401

        for family in ("ResNet", "MobileNetV2", "Bert", "GPT2"):
            getattr(transformers, f"{family}Model")
        torch.manual_seed(0)
    else:
        import intaglio  # noqa: F401
    level = status("VmRSS")
    step = contestants.CONTESTANTS[name](job)
    for _ in range(3):
        step()
    return status("VmHWM") - level


def limits(job: Job, rounds: int) -> list[dict[str, Any]]:
    import intaglio as ig

    batch = dict(np.load(job.file("npz")))
    whole = arena(job)["arena_bytes"]
    points = []
    steps: list[Step] = []
    for divisor in DIVISORS:
        trainer = trainer_for(job, memory_limit=int(whole / divisor))
        try:
            report = trainer.plan(batch)
        except ig.Error:
            break
        points.append({"divisor": divisor, "bytes": report["arena_bytes"], "pieces": report["pieces"]})
        steps.append(partial(trainer.step, batch))
    return [point | {"seconds": seconds} for point, seconds in zip(points, fastest(steps, rounds), strict=True)]


def checkpoints(job: Job, rounds: int) -> list[dict[str, Any]]:
    """PyTorch with none of its blocks checkpointed, the first half, and all. The bytes are the peak of the tensors that
    a step allocates, less the weights' gradients."""
    import torch
    from torch.utils.checkpoint import checkpoint

    import workloads

    build, built = workloads.build, []

    def remembering_build(name: str, gpu: bool, batch: int | None = None) -> workloads.Workload:
        built.append(build(name, gpu, batch))
        return built[-1]

    workloads.build = remembering_build
    points, steps = [], []
    for share in (0, 0.5, 1):
        step = contestants.pytorch(job)
        module = built[-1].module
        blocks = [each for each in module.modules() if type(each).__name__ in BLOCKS]
        for block in blocks[: round(share * len(blocks))]:
            block.forward = lambda *a, f=block.forward, **k: checkpoint(f, *a, use_reentrant=False, **k)
        step()
        module.zero_grad()
        with torch.profiler.profile(profile_memory=True) as profile:
            step()
        gradients = {weight.grad.data_ptr() for weight in module.parameters() if weight.grad is not None}
        with tempfile.NamedTemporaryFile(suffix=".json") as file:
            profile.export_chrome_trace(file.name)
            events = [e for e in json.loads(Path(file.name).read_text())["traceEvents"] if e["name"] == "[memory]"]
        changes = [event["args"] for event in sorted(events, key=lambda event: event["ts"])]
        for change in reversed(changes):
            if change["Addr"] in gradients:
                gradients.remove(change["Addr"])
                change["Bytes"] = 0
        points.append({"share": share, "bytes": int(np.cumsum([change["Bytes"] for change in changes]).max())})
        steps.append(step)
    return [point | {"seconds": seconds} for point, seconds in zip(points, fastest(steps, rounds), strict=True)]


def planning(job: Job) -> dict[str, float]:
    """The seconds to compile a training step of 10,000 nodes, in residual blocks of four."""
    import intaglio as ig

    b = ig.Builder(opset=21)
    x = b.input("x", "float32", [256, 16])
    weights = np.random.default_rng(0).normal(0, 0.01, (2500, 2, 16, 16)).astype(np.float32)
    for i, (first, second) in enumerate(weights):
        x = x + b.op("Tanh", x @ b.weight(f"a{i}", first)) @ b.weight(f"b{i}", second)
    b.output("y", x)
    options: dict[str, Any] = {"loss": "y", "optimizer": ig.optim.SGD(lr=0.01), "threads": job.threads}
    model, feeds = b.build(), {"x": np.ones((256, 16), np.float32)}
    free = ig.TrainingSession(model, **options).plan(feeds)
    seconds = {"no limit": free["compile_seconds"]}
    for divisor in (3, 10):
        trainer = ig.TrainingSession(model, memory_limit=free["arena_bytes"] // divisor, **options)
        seconds[f"1/{divisor}"] = trainer.plan(feeds)["compile_seconds"]
    return seconds


def export_gpt2(job: Job) -> None:
    import torch
    from transformers import GPT2LMHeadModel

    from workloads import Logits, Workload

    torch.manual_seed(0)
    tokens = torch.randint(50257, (8, 513))
    module = Logits(GPT2LMHeadModel.from_pretrained("openai-community/gpt2", use_cache=False))
    work = Workload(module, tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous(), "adamw")
    work.export(job.file("train.onnx"), optimize=False)
    np.savez(job.file("npz"), x=work.x.numpy(), target=work.target.numpy())
    job.file("json").write_text(json.dumps({"optimizer": "adamw", "classifies": True}))


def gpt2(job: Job) -> dict[str, Any]:
    """No limit is given: the session finds its own."""
    resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9, 4 * 10**9))
    trainer, batch = trainer_for(job), dict(np.load(job.file("npz")))
    started = time.perf_counter()
    losses = [round(float(trainer.step(batch)["loss"]), 4) for _ in range(2)]
    facts = {"losses": losses, "seconds a step": round((time.perf_counter() - started) / 2, 1)}
    facts |= {key: trainer.report()[key] for key in ("memory", "recomputed", "pieces")}
    return facts | {"address space": status("VmPeak"), "resident": status("VmHWM")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["arena", "resident", "limits", "planning"])
    parser.add_argument("--python", default=sys.executable, help="an interpreter that has intaglio")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", default=str(Path(tempfile.gettempdir()) / "intaglio-yardstick"))
    parser.add_argument("--plot", type=Path, help="write the SVG of `limits` here")
    args = parser.parse_args()
    Path(args.folder).mkdir(parents=True, exist_ok=True)

    def apart(function: Callable[..., Any], workload: str, *arguments: Any, python: str = args.python) -> Any:
        job = Job(workload, "train", "cpu", "fp32", args.threads, None, args.folder)
        preparing = export_gpt2 if workload == "gpt2" else contestants.prepare
        if function is not preparing and not job.file("json").exists():
            apart(preparing, workload, python=sys.executable)
        command = [python, "-B", __file__, "--lane", function.__name__, json.dumps([asdict(job), *arguments])]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])

    for name in ALL if "arena" in args.parts else []:
        report = apart(arena, name)
        ratio = report["arena_bytes"] / report["arena_lower_bound"]
        print(f"{name:13} arena {report['arena_bytes'] / 1e6:6.1f} MB, {ratio:.3f} of its lower bound", flush=True)
    for name in [*LIMITED, "distilgpt2"] if "resident" in args.parts else []:
        ours, theirs = apart(resident, name, "intaglio"), apart(resident, name, "torch", python=sys.executable)
        print(f"{name:13} peak {ours / 1e6:.0f} MB, PyTorch {theirs / 1e6:.0f} MB: {ours / theirs:.2f}", flush=True)
    curves = {}
    for name in LIMITED if "limits" in args.parts else []:
        ours, theirs = apart(limits, name, args.rounds), apart(checkpoints, name, args.rounds, python=sys.executable)
        curves[name] = {"intaglio, by memory_limit": ours, "PyTorch, by torch.utils.checkpoint": theirs}
        for points in (ours, theirs):
            for point in points:
                more = point["seconds"] / points[0]["seconds"] - 1
                how = f"1/{point['divisor']}, pieces {point['pieces']}" if points is ours else f"torch {point['share']}"
                print(f"{name:13} {how:18} {point['bytes'] / 1e6:6.1f} MB {point['seconds'] * 1e3:6.0f} ms {more:+.0%}")
    if args.plot:
        args.plot.write_text(plot(curves))
    if "planning" in args.parts:
        print("seconds to compile 10,000 nodes:", apart(planning, "mlp"))
    if "gpt2" in args.parts:
        print("gpt2", apart(gpt2, "gpt2"))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--lane"]:
        fields, *rest = json.loads(sys.argv[3])
        print(json.dumps((globals() | {"prepare": contestants.prepare})[sys.argv[2]](Job(**fields), *rest)))
    else:
        main()
