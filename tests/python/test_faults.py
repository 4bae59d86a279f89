"""Full disks, read-only folders, files that change, forks and threads. Faults are made in children of this process."""

import contextlib
import os
import resource
import signal
import tempfile
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import intaglio as ig
from helpers import assert_same_arrays, classifier, examples, normal, parse, run, trainer_for

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
NOBODY = 65534


def in_child(work):
    """What `work` returns in a forked process, which a hang or a crash ends with a negative number."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    status = 1
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(60)
        status = work() or 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


@contextlib.contextmanager
def repeating(*works):
    is_over = threading.Event()

    def repeat(work):
        while not is_over.is_set():
            work()

    with ThreadPoolExecutor(len(works)) as pool:
        running = [pool.submit(repeat, work) for work in works]
        try:
            yield
        finally:
            is_over.set()
        for each in running:
            each.result()


WRITERS = {
    "model": lambda trainer, path: trainer.save(path),
    "checkpoint": lambda trainer, path: trainer.save_checkpoint(path),
    "adapter": lambda trainer, path: trainer.save_adapter(path),
    "step": lambda trainer, path: trainer.export_step(path, examples(4)),
    "fit": lambda trainer, path: trainer.fit(examples(8), checkpoint=path, resume=False),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("fault", ["File too large", "Permission denied"])
@pytest.mark.cpu_only("CUDA does not survive a fork")
def test_a_full_disk_or_a_read_only_folder_loses_nothing(writer, fault):
    trainer = trainer_for(classifier(), lora=ig.LoRA(["w1"], rank=2))
    trainer.fit(examples(8))

    def write():
        if fault == "File too large":
            resource.setrlimit(resource.RLIMIT_FSIZE, (100, resource.RLIM_INFINITY))
        elif os.getuid() == 0:
            os.setuid(NOBODY)
        with pytest.raises(ig.FileError, match=f"{path}.*{fault}"):
            WRITERS[writer](trainer, path)
        assert np.isfinite(trainer.step(examples(4))["loss"])

    with tempfile.TemporaryDirectory() as folder:  # pytest's own folders are closed to other users
        path = Path(folder, "file")
        path.write_bytes(b"old")
        path.chmod(0o666)
        Path(folder).chmod(0o700 if fault == "File too large" else 0o555)
        assert in_child(write) == 0
        assert {each: each.read_bytes() for each in Path(folder).iterdir()} == {path: b"old"}


def saved_large_model(path, value, external):
    """Large enough to be mapped."""
    model = parse("(float[1] x) => (float[?] y) { y = Mul(x, w) }", w=np.full(1 << 22, value, np.float32))
    onnx.save(model, path, save_as_external_data=external, location=f"{path.name}.data")
    return path


@pytest.mark.parametrize("external", [False, True])
def test_saving_over_a_mapped_file(tmp_path, external):
    path = saved_large_model(tmp_path / "model.onnx", 1, external)
    model = ig.load(path)
    model.save(path)
    ig.load(saved_large_model(tmp_path / "other.onnx", 2, external)).save(path)
    assert (model.weights()["w"] == 1).all()
    assert (ig.load(path).weights()["w"] == 2).all()


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.cpu_only("CUDA does not survive a fork")
def test_another_program_writes_into_a_mapped_file(tmp_path, external):
    model = ig.load(saved_large_model(tmp_path / "model.onnx", 3, external))
    session, trainer = ig.InferenceSession(model, threads=1), trainer_for(model, loss="y")
    for file in tmp_path.iterdir():
        file.write_bytes(b"")

    def use():
        assert (session.run(None, {"x": np.float32([2])})[0] == 6).all()
        assert (trainer.model().weights()["w"] == 3).all()
        for call in (model.weights, model.to_bytes, lambda: run(model, {}), lambda: trainer_for(model, loss="y")):
            with pytest.raises(ig.FileError, match="has been written to since it was loaded"):
                call()

    assert in_child(use) == 0


@pytest.mark.cpu_only("CUDA does not survive a fork")
def test_a_fork_while_other_threads_run_and_compile():
    model = parse("(float[n,64] x) => (float[n,64] y) { y = MatMul(x, w) }", w=normal(64, 64))
    session, x = ig.InferenceSession(model, threads=2), normal(700, 64)
    sizes, expected = iter(range(1 << 30)), x @ normal(64, 64)

    def run_another_size():
        rows = 300 + next(sizes) % 400
        # NumPy imports its `testing` at the first use, and a child would wait for the lock of that import.
        assert abs(session.run(None, {"x": x[:rows]})[0] - expected[:rows]).max() < 1e-4

    with repeating(run_another_size, session.report):
        assert [in_child(run_another_size) for _ in range(10)] == [0] * 10


def test_a_fork_while_another_thread_trains_is_refused_in_the_child_only():
    is_inside, may_go_on = threading.Event(), threading.Event()

    def wait_inside():
        is_inside.set()
        may_go_on.wait()
        yield examples(4)

    def fit_in_child():
        with pytest.raises(ig.Error, match="forked while another thread"):
            trainer.fit(examples(4))

    trainer = trainer_for(classifier())
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(trainer.fit, wait_inside())
        is_inside.wait()
        status = in_child(fit_in_child)
        may_go_on.set()
        assert status == 0
        assert len(running.result()) == 1


@pytest.mark.cpu_only("CUDA does not survive a fork")
def test_a_child_of_an_idle_session_trains_as_its_parent_does():
    trainer, twin = trainer_for(classifier(), threads=2), trainer_for(classifier(), threads=2)
    for each in (trainer, twin, twin):
        each.step(examples(20000))

    def step():
        trainer.step(examples(20000))
        assert_same_arrays(trainer.weights(), twin.weights())

    assert in_child(step) == 0
    step()


def test_threads_take_turns_at_a_training_session():
    shared, alone = (trainer_for(classifier(), accumulate=2) for _ in range(2))
    batch = examples(16)
    stacked = {name: np.stack([array] * 10) for name, array in batch.items()}

    def meddle():
        shared.optimizer.lr = 0.1
        shared.report()
        shared.weights()
        shared.evaluate(batch)

    with repeating(meddle), ThreadPoolExecutor(2) as pool:
        list(pool.map(shared.steps, [stacked] * 4))
    for _ in range(4):
        alone.steps(stacked)
    assert_same_arrays(shared.weights(), alone.weights())
