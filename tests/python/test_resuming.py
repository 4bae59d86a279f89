"""Runs that use many features at once, and are stopped on the way."""

import random
import signal
import subprocess
import time

import numpy as np
import onnx
import pytest

import intaglio as ig
from helpers import assert_same_arrays, cross_entropy, normal, parse, run_in_onnxruntime, trainer_for

TOKENS = np.random.default_rng(0).integers(0, 12, 50)
DATA = {"x": TOKENS, "labels": (TOKENS + 1) % 12}


def tied_model(dtype=np.float32):
    """It has a tied table, a merged bias, running statistics and dropout."""
    table, real = normal(12, 16), "float" if dtype == np.float32 else "float16"
    weights = {"table": table, "head": table.T, "q_proj": normal(16, 16) / 4, "zeros": np.zeros(16), "ratio": 0.25}
    weights |= {"scale": 1 + normal(16) / 9, "mean": normal(16) / 9, "variance": np.ones(16)}
    nodes = """e = Gather(table, x)  q = MatMul(e, q_proj)  n = BatchNormalization(q, scale, zeros, mean, variance)
        t = Tanh(n)  d = Dropout(t, ratio)  h = Add(d, zeros)  logits = MatMul(h, head)"""
    graph = f"(int64[n] x) => ({real}[n,12] logits) {{ {nodes} }}"
    return parse(graph, **{name: np.asarray(value, dtype) for name, value in weights.items()})


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (np.float32, {"precision": "fp16", "lora": ig.LoRA(["*q_proj*"], rank=2), "trainable": ["table"]}),
        (np.float16, {"lora": ig.LoRA(["*"], rank=2)}),
        (np.float16, {"stochastic_rounding": True}),
    ],
)
def test_all_features_together_go_on_with_the_same_bits(dtype, options, tmp_path):
    def session():
        common = {"accumulate": 3, "clip_norm": 1, "loss_scale_interval": 2, "memory_limit": "64kB"}
        optimizer = ig.optim.AdamW(lr=0.02)
        return trainer_for(tied_model(dtype), optimizer=optimizer, training_mode=True, **common | options)

    class Stop:
        def on_step(self, progress):
            return progress.steps_done == 7

    plan = {"batch_size": 8, "epochs": 3, "validation_split": 0.2, "schedule": ig.schedules.Cosine(warmup=2)}
    alone, stopped, resumed = session(), session(), session()
    history = alone.fit(DATA, **plan)
    stopped.fit(DATA, checkpoint=tmp_path / "run.ckpt", callbacks=Stop(), **plan)
    assert resumed.fit(DATA, resume=tmp_path / "run.ckpt", **plan)["val_loss"] == history["val_loss"]
    assert_same_arrays(resumed.weights(), alone.weights())
    assert resumed.loss_scale == alone.loss_scale

    resumed.save(tmp_path / "trained.onnx")
    (logits,) = run_in_onnxruntime(tmp_path / "trained.onnx", {"x": TOKENS})
    assert resumed.evaluate(DATA)["loss"] == pytest.approx(cross_entropy(logits, DATA["labels"]).mean(), rel=5e-3)


def test_adapters_of_another_alpha_are_refused(tmp_path):
    trainer_for(tied_model(), lora=ig.LoRA(["q_proj"], alpha=16)).save_checkpoint(tmp_path / "run.ckpt")
    with pytest.raises(ig.Error, match="alpha=16, but this session's have alpha=32"):
        trainer_for(tied_model(), lora=ig.LoRA(["q_proj"], alpha=32)).load_checkpoint(tmp_path / "run.ckpt")


def test_a_command_that_is_killed_again_and_again_ends_with_the_same_bits(tmp_path):
    onnx.save(tied_model(), tmp_path / "model.onnx")
    np.savez(tmp_path / "data.npz", **DATA)
    flags = "model.onnx --data data.npz --loss cross-entropy --batch-size 25 --epochs 500 --threads 1 --accumulate 3"
    flags += " --precision fp16 --training-mode --schedule cosine --lora q_proj --trainable table"
    command = ["intaglio", "train", *flags.split()]
    subprocess.run([*command, "-o", "alone.onnx"], cwd=tmp_path, check=True, capture_output=True)

    command += ["-o", "resumed.onnx", "--checkpoint", "run.ckpt", "--resume", "--checkpoint-every"]
    for stop, status in [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGTERM, 1), (signal.SIGKILL, -signal.SIGKILL)]:
        # Its progress is not read to the end, so it cannot finish before the signal: the pipe fills up.
        with subprocess.Popen([*command, "1"], cwd=tmp_path, stderr=subprocess.PIPE, bufsize=0, pipesize=4096) as run:
            while not run.stderr.readline().startswith(b"epoch"):
                assert run.poll() is None
            time.sleep(random.random() / 50)
            run.send_signal(stop)
            run.stderr.read()
        assert run.returncode == status
    last = subprocess.run([*command, "1000"], cwd=tmp_path, check=True, capture_output=True)
    assert b"resuming after step" in last.stderr
    assert (tmp_path / "resumed.onnx").read_bytes() == (tmp_path / "alone.onnx").read_bytes()
