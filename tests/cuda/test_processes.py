"""Processes on the stand-in's GPUs, against one on the CPU. On real GPUs, test_distributed.py runs all the checks."""

import json
import os
import sys
from pathlib import Path

import pytest

from test_distributed import HERE, launch, needs_mpi
from test_runtime import on_stand_in


@needs_mpi
@on_stand_in
@pytest.mark.skipif("INTAGLIO_STAND_IN_IDLE" in os.environ, reason="the processes need each other's results")
@pytest.mark.parametrize(
    ("count", "gpus", "checks"),
    [(2, 2, "follows_one|failed_step|checkpoints|^embeddings-|micro_batches|^batch_norm"), (3, 1, "follows_one")],
    ids=["by NCCL", "through the host"],
)
def test_processes_follow_one(tmp_path, monkeypatch, count, gpus, checks):
    monkeypatch.setenv("INTAGLIO_STAND_IN_DEVICES", str(gpus))
    done = launch(count, sys.executable, HERE / "distributed_checks.py", tmp_path, checks, seconds=900)
    failures = [json.loads(path.read_text()) for path in tmp_path.glob("*.json")]
    assert (done.returncode, len(failures)) == (0, count), done.stderr[-3000:]
    assert all(len(each) >= 3 for each in failures)
    assert not "".join("".join(each.values()) for each in failures)
    has_nccl = (Path(os.environ["INTAGLIO_CUDA_LIBRARIES"]).parent / "libintaglio_nccl.so").exists()
    assert done.stderr.count("through the host") == (gpus < count or not has_nccl)
