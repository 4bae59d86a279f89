"""Processes on the stand-in's GPUs, against one on the CPU. On real GPUs, test_distributed.py runs all the checks."""

import json
import os
import re
import sys
from pathlib import Path

import pytest

from test_distributed import HERE, launch, needs_mpi
from test_runtime import on_stand_in

pytestmark = [
    needs_mpi,
    on_stand_in,
    pytest.mark.skipif("INTAGLIO_STAND_IN_IDLE" in os.environ, reason="the processes need each other's results"),
]


def messages_of_passing(count, checks, folder):
    done = launch(count, sys.executable, HERE / "distributed_checks.py", folder, checks, seconds=900)
    failures = [json.loads(path.read_text()) for path in folder.glob("*.json")]
    assert (done.returncode, len(failures)) == (0, count), done.stderr[-3000:]
    assert all(len(each) >= 3 for each in failures)
    assert not "".join("".join(each.values()) for each in failures)
    return done.stderr


@pytest.mark.parametrize(
    ("count", "gpus", "checks"),
    [(2, 2, "follows_one|failed_step|checkpoints|^embeddings-|micro_batches|^batch_norm"), (3, 1, "follows_one")],
    ids=["by NCCL", "through the host"],
)
def test_processes_follow_one(tmp_path, monkeypatch, count, gpus, checks):
    monkeypatch.setenv("INTAGLIO_STAND_IN_DEVICES", str(gpus))
    messages = messages_of_passing(count, checks, tmp_path)
    has_nccl = (Path(os.environ["INTAGLIO_CUDA_LIBRARIES"]).parent / "libintaglio_nccl.so").exists()
    assert messages.count("through the host") == (gpus < count or not has_nccl)


def test_a_missing_nccl_is_named_and_done_without(tmp_path, monkeypatch):
    (libraries := tmp_path / "libraries").mkdir()
    for library in Path(os.environ["INTAGLIO_CUDA_LIBRARIES"]).glob("lib*"):
        if "nccl" not in library.name:
            (libraries / library.name).symlink_to(library)
    monkeypatch.setenv("INTAGLIO_CUDA_LIBRARIES", str(libraries))
    monkeypatch.setenv("INTAGLIO_STAND_IN_DEVICES", "2")
    assert re.search("through the host.*NCCL", messages_of_passing(2, "follows_one", tmp_path))
