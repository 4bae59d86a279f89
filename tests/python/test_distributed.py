"""Real jobs, on this host alone. The checks that share a job are in distributed_checks.py.

INTAGLIO_TEST_LAUNCHER may name another command than Open MPI's mpirun, as `make test-slurm` does.
"""

import functools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import intaglio as ig
from distributed_checks import CHECKS, assert_close, batch_of, mlp, session

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--mca", "btl", "self,vader"]
MPIRUN += ["--mca", "oob_tcp_if_include", "lo", "--mca", "mpi_yield_when_idle", "1"]
LAUNCHER = os.environ.get("INTAGLIO_TEST_LAUNCHER", "").split() or MPIRUN
HERE = Path(__file__).parent
TRAIN = ["intaglio", "train", "model.onnx", "--data", "data.npz", "--loss", "cross-entropy", "--prediction", "logits"]
TRAIN += ["--batch-size", "10", "--eps", "1e-6", "--threads", "1", "--json"]
needs_mpi = pytest.mark.skipif(not shutil.which("mpirun") and "CI" not in os.environ, reason="there is no mpirun")


def launch(count, *command, cwd=None, seconds=30):
    """`timeout` passes its signal on to the launcher, which then ends the processes."""
    launcher = [*LAUNCHER, "-n", str(count)] if count else []
    line = ["timeout", str(seconds), *launcher, *map(str, command)]
    done = subprocess.run(line, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    assert done.returncode != 124, f"it hung:\n{done.stderr}"
    return done


def script(count, code):
    return launch(count, sys.executable, "-c", f"from distributed_checks import *\n{code}", cwd=HERE)


@pytest.fixture(scope="module")
def failures_of(tmp_path_factory):
    @functools.cache
    def run(count):
        folder = tmp_path_factory.mktemp("job")
        done = launch(count, sys.executable, HERE / "distributed_checks.py", folder, seconds=300)
        return done, [json.loads(path.read_text()) for path in folder.glob("*.json")]

    return run


@pytest.fixture
def folder(tmp_path):
    mlp().save(tmp_path / "model.onnx")
    np.savez(tmp_path / "data.npz", **batch_of(0, rows=41))
    return tmp_path


@needs_mpi
@pytest.mark.parametrize("name", CHECKS)
@pytest.mark.parametrize("count", [2, 3, 4])
def test_in_a_job(failures_of, count, name):
    done, failures = failures_of(count)
    assert (done.returncode, len(failures)) == (0, count), done.stderr[-3000:]
    assert not "".join(each[name] for each in failures)


@pytest.mark.parametrize("mode", ["replicated", "sharded", "pipeline"])
def test_one_process_just_trains(mode):
    ours, plain = session(mode), session(None)
    assert_close(ours.step(batch_of(0)), plain.step(batch_of(0)), 0)
    assert_close(ours.weights(), plain.weights(), 0)
    assert (ig.process_index(), ig.process_count()) == (0, 1)
    assert "libmpi" not in Path("/proc/self/maps").read_text()


def test_only_a_session_says_that_it_trains_by_itself(monkeypatch, caplog):
    monkeypatch.setenv("OMPI_COMM_WORLD_RANK", "0")
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    assert ig.inspect(mlp()).to_dict()["training"]["kernels"] > 0
    assert "by itself" not in caplog.text
    session(None)
    assert "by itself" in caplog.text


def test_wrong_options_are_refused():
    with pytest.raises(ig.OptionError, match="replicated"):
        session("replicate")
    with pytest.raises(ig.OptionError, match="pipeline"):
        session("sharded", micro_batches=2)
    with pytest.raises(ig.InputError, match=r"stages.*h9"):
        session("pipeline", stages=["h9"])


@needs_mpi
def test_the_command_prints_and_saves_once_and_resumes_on_any_count(folder):
    def train(count, *flags):
        done = launch(count, *TRAIN, *flags, cwd=folder)
        assert done.returncode == 0, done.stderr
        return done

    expected = json.loads(train(0, "--epochs", 4, "-o", "one.onnx").stdout)
    run = ["--checkpoint", "run.ckpt", "--resume", "-o", "many.onnx"]
    first = train(4, "--epochs", 1, *run)
    assert first.stderr.count("epoch 1/1") == first.stderr.count("4 processes train together (replicated)") == 1
    train(3, "--epochs", 2, "--distributed", "sharded", *run)
    train(0, "--epochs", 3, *run)
    last = json.loads(train(2, "--epochs", 4, "--distributed", "pipeline", "--stage", "h2", *run).stdout)
    for ours, theirs in zip(last["history"], expected["history"], strict=True):
        assert_close(ours, theirs)
    assert_close(ig.load(folder / "many.onnx").weights(), ig.load(folder / "one.onnx").weights())


@needs_mpi
def test_a_build_without_mpi_says_so(folder, monkeypatch, chosen_device):
    if chosen_device != "cpu":
        pytest.skip("the program is then a script, and a copy of that finds the module")
    monkeypatch.delenv("INTAGLIO_MODULE_PATH", raising=False)
    alone = shutil.copy(shutil.which("intaglio"), folder)
    done = launch(2, alone, *TRAIN[1:], "-o", "trained.onnx", cwd=folder)
    assert done.returncode != 0
    assert "needs a build of intaglio that has found MPI" in done.stderr


@needs_mpi
@pytest.mark.skipif(LAUNCHER is not MPIRUN, reason="it needs a build for Open MPI")
def test_another_kind_of_mpi_in_the_process_is_named(tmp_path):
    other = tmp_path / "libother.so"
    source = "int PMPI_Initialized(void) { return 0; }"
    subprocess.run(["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", other], input=source, text=True, check=True)
    code = f"import ctypes\nctypes.CDLL('{other}', ctypes.RTLD_GLOBAL)\nsession('sharded')"
    done = script(2, code)
    assert done.returncode != 0
    assert re.search(r"OptionError: this process has loaded .*libother\.so, but intaglio was built for", done.stderr)


@needs_mpi
def test_a_bad_label_ends_the_command_with_one_message(folder):
    data = batch_of(0, rows=41)
    data["labels"][9] = 77
    np.savez(folder / "data.npz", **data)
    done = launch(2, *TRAIN, "--no-shuffle", "-o", "out.onnx", cwd=folder)
    assert done.returncode == 1
    assert len(re.findall(r"intaglio: process 1: .*77", done.stderr)) == 1


@needs_mpi
@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_process_ends_the_job_and_the_checkpoint_resumes(folder, sent):
    flags = ["--checkpoint", "run.ckpt", "--checkpoint-every", "2", "--quiet", "-o", "many.onnx"]
    noting = ["sh", "-c", 'echo $$ > "pid${PMIX_RANK:-$PMI_RANK}"; exec "$@"', "sh"]
    line = [
        "timeout",
        "60",
        *LAUNCHER,
        "-n",
        "3",
        *noting,
        *TRAIN,
        *flags,
        "--distributed",
        "sharded",
        "--epochs",
        "99999",
    ]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(line, cwd=folder, text=True, **streams) as job:
        while not (folder / "run.ckpt").exists():
            assert job.poll() is None
            time.sleep(0.01)
        os.kill(int((folder / "pid1").read_text()), sent)
        message = job.communicate(timeout=30)[0]
    assert job.returncode not in (0, 124)
    assert re.search("has died|Killed" if sent == signal.SIGKILL else "interrupted after step", message)

    trainer = session("none", optimizer=lambda: ig.optim.AdamW(eps=1e-6))
    trainer.load_checkpoint(folder / "run.ckpt")
    epochs = ["--epochs", len(trainer.history) + 2]
    assert launch(2, *TRAIN, *flags, *epochs, "--resume", cwd=folder).returncode == 0
    assert launch(0, *TRAIN, *epochs, "-o", "one.onnx", cwd=folder).returncode == 0
    assert_close(ig.load(folder / "many.onnx").weights(), ig.load(folder / "one.onnx").weights())


@needs_mpi
def test_a_process_that_leaves_early_ends_the_job():
    done = script(3, "many = session('sharded')\nfor step in range(2 if RANK == 1 else 5): many.step(batch_of(step))")
    assert done.returncode != 0
    assert "process 0 is at step 3, but process 1 is at its end" in done.stderr


@needs_mpi
@pytest.mark.parametrize("wrapper", [[], ["sh", "-c", '"$@"; exit $?', "sh"]], ids=["bare", "in a shell"])
def test_a_process_that_never_joins_ends_the_job(wrapper):
    code = "from distributed_checks import *\nimport time\nif RANK == 0: time.sleep(1); session('replicated')"
    done = launch(2, *wrapper, sys.executable, "-c", code, cwd=HERE)
    assert done.returncode != 0
    assert re.search("without joining|exiting improperly", done.stderr)


@pytest.mark.skipif(LAUNCHER[0] != "srun", reason="it needs Slurm")
def test_srun_without_pmix_gets_advice(folder):
    line = ["srun", "--mpi=none", "-n", "2", *TRAIN, "-o", "out.onnx"]
    assert launch(0, *line, cwd=folder).stderr.count("use srun --mpi=pmix") == 1


@needs_mpi
def test_a_slow_process_is_waited_for_without_spinning():
    code = """import time
session(None)
time.sleep(5 * RANK)
many = ig.TrainingSession(mlp(), loss="logits", optimizer=ig.optim.SGD(lr=1e-3), distributed="replicated")
many.step({"x": batch_of(0)["x"]})
started = time.process_time()
time.sleep(2 * RANK)
many.step({"x": batch_of(1)["x"]})
assert time.process_time() - started < 1"""
    done = script(2, code)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("this is one of 2 processes, and each trains by itself") == 1
    assert int(re.search(r"with (\d+) thread", done.stderr)[1]) <= max(len(os.sched_getaffinity(0)) // 2, 1)


@needs_mpi
@pytest.mark.parametrize("mpi4py_is_first", [True, False])
def test_it_shares_mpi_with_mpi4py(mpi4py_is_first):
    pytest.importorskip("mpi4py")
    starts = ["from mpi4py import MPI", "many = session('sharded')"][:: 1 if mpi4py_is_first else -1]
    code = """
for step in range(3):
    losses = MPI.COMM_WORLD.allgather(float(many.step(batch_of(step + RANK))["loss"]))
    assert losses == [losses[0]] * 2"""
    done = script(2, "\n".join(starts) + code)
    assert done.returncode == 0, done.stderr
