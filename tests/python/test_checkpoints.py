"""Checkpoints: what they hold, what they refuse, and runs that are stopped and resumed."""

import json
import random
import signal
import struct
import subprocess
import sys
import time
import zlib
from pathlib import Path

import numpy as np
import pytest

import intaglio as ig
from helpers import assert_same_arrays, classifier, examples, normal, parse, trainer_for

FORMAT_1 = Path(__file__).with_name("format1.ckpt")
DTYPES = {"F32": "float32", "F64": "float64", "I64": "int64", "U64": "uint64"}


def read_safetensors(path):
    content = Path(path).read_bytes()
    (length,) = struct.unpack_from("<Q", content)
    header, data = json.loads(content[8 : 8 + length]), content[8 + length :]
    metadata = header.pop("__metadata__")
    tensors = {
        name: np.frombuffer(data[slice(*entry["data_offsets"])], DTYPES[entry["dtype"]]).reshape(entry["shape"])
        for name, entry in header.items()
    }
    return tensors, metadata


def checksum(tensors, metadata):
    """As docs/fit.md defines it."""
    parts = [
        name.encode() + array.dtype.name.encode() + np.array(array.shape, "<i8").tobytes() + array.tobytes()
        for name, array in sorted(tensors.items())
    ]
    parts += [(key + value).encode() for key, value in sorted(metadata.items()) if key != "crc32"]
    return f"{zlib.crc32(b''.join(parts)):08x}"


def noisy(width=8):
    """Dropout and running statistics, so that the random stream and the frozen state matter."""
    return parse(
        """(float[n,4] x) => (float[n,3] logits) <float ratio = {0.25}> {
            product = MatMul(x, w1)  normed = BatchNormalization(product, scale, bias, mean, variance)
            dropped = Dropout(normed, ratio)  hidden = Relu(dropped)  logits = MatMul(hidden, w2) }""",
        w1=normal(4, width),
        w2=normal(width, 3) / width,
        **{name: np.full(width, 1 + i / 8, np.float32) for i, name in enumerate(["scale", "bias", "mean", "variance"])},
    )


def noisy_trainer(width=8, **options):
    defaults = {"optimizer": ig.optim.AdamW(lr=0.01), "training_mode": True, "accumulate": 3, "seed": 5}
    return trainer_for(noisy(width), **defaults | options)


def without_seconds(history):
    return [{name: value for name, value in record.items() if name != "seconds"} for record in history]


class StopAt:
    def __init__(self, steps):
        self.steps = steps

    def on_step(self, progress):
        return progress.steps_done == self.steps


@pytest.mark.parametrize(
    "options",
    [{}, {"precision": "fp16", "loss_scale_interval": 2}, {"precision": "bf16", "stochastic_rounding": True}],
    ids=["plain", "loss scale", "rounding"],
)
def test_steps_go_on_with_the_same_bits(options, tmp_path):
    first, second = noisy_trainer(**options), noisy_trainer(**options | {"seed": 9})
    first.optimizer.groups = {"bias": {}, "w2": {"lr": 0.002}}
    for i in range(4):
        first.step(examples(8, seed=i))
    first.optimizer.lr = 0.03
    first.save_checkpoint(tmp_path / "run.ckpt")
    second.load_checkpoint(tmp_path / "run.ckpt")
    assert second.optimizer.lr == 0.03
    for i in range(4, 12):
        assert_same_arrays(second.step(examples(8, seed=i)), first.step(examples(8, seed=i)))
    assert_same_arrays(second.weights(), first.weights())


def test_a_group_that_decides_the_state_is_loaded(tmp_path):
    def new_trainer():
        optimizer = ig.optim.Muon()
        optimizer.groups = {"w2": {"orthogonalize": False}}
        return trainer_for(classifier(), optimizer=optimizer)

    first, second = new_trainer(), new_trainer()
    first.step(examples(8))
    first.save_checkpoint(tmp_path / "run.ckpt")
    second.load_checkpoint(tmp_path / "run.ckpt")
    for trainer in first, second:
        trainer.step(examples(8, seed=1))
    assert_same_arrays(second.weights(), first.weights())


def test_the_file_is_safetensors_as_documented(tmp_path):
    trainer = trainer_for(classifier(), optimizer=ig.optim.AdamW())
    trainer.fit(examples(10), batch_size=4, checkpoint=tmp_path / "run.ckpt")
    tensors, metadata = read_safetensors(tmp_path / "run.ckpt")
    assert_same_arrays({name: tensors[name] for name in trainer.weights()}, trainer.weights())
    assert tensors["ai.intaglio/optimizer/exp_avg/w1"].shape == (4, 8)
    assert tensors["ai.intaglio/session/steps"] == 3
    assert metadata["intaglio.checkpoint"] == "1"
    assert metadata["crc32"] == checksum(tensors, metadata)


RUN = {"batch_size": 8, "epochs": 3, "validation_split": 0.2, "keep_best": True, "metrics": ["accuracy"]}


def test_a_checkpoint_of_format_1_is_resumed():
    """The file is this run, stopped after 7 steps. It must never be made anew."""
    resumed, whole = noisy_trainer(), noisy_trainer()
    resumed.load_checkpoint(FORMAT_1)
    assert_same_arrays({"w1": resumed.weights()["w1"]}, {"w1": read_safetensors(FORMAT_1)[0]["w1"]})
    found, expected = (trainer.fit(examples(50), schedule="cosine", **RUN) for trainer in (resumed, whole))
    for name in "loss", "val_loss", "lr":
        assert found[name] == pytest.approx(expected[name], rel=1e-3)


@pytest.mark.parametrize("steps", [1, 5, 7, 15])
@pytest.mark.parametrize("way", ["resume", "load", "same session"])
def test_a_stopped_run_goes_on_as_if_left_alone(steps, way, tmp_path):
    run = RUN | {"schedule": ig.schedules.Cosine(warmup=2), "log": tmp_path / "log.csv"}
    run["keep_best"] = way != "same session"
    whole, trainer = noisy_trainer(), noisy_trainer()
    expected = whole.fit(examples(50), **run)
    trainer.fit(examples(50), **run, checkpoint=tmp_path / "run.ckpt", callbacks=StopAt(steps))
    if way != "same session":
        trainer = noisy_trainer()
    if way == "load":
        trainer.load_checkpoint(tmp_path / "run.ckpt")
    resume = {"resume": tmp_path / "run.ckpt", "load": None, "same session": True}[way]
    assert without_seconds(trainer.fit(examples(50), **run, resume=resume)) == without_seconds(expected)
    assert_same_arrays(trainer.weights(), whole.weights())
    assert np.genfromtxt(tmp_path / "log.csv", delimiter=",", names=True)["loss"].tolist() == expected["loss"]


@pytest.mark.parametrize("steps_per_epoch", [None, 3])
def test_ready_made_batches_are_resumed_where_they_were(steps_per_epoch, tmp_path):
    run = {"epochs": 3, "steps_per_epoch": steps_per_epoch}

    def batches(epoch):
        return (examples(6, seed=10 * epoch + i) for i in range(4))

    whole, resumed = noisy_trainer(), noisy_trainer()
    whole.fit(batches, **run)
    noisy_trainer().fit(batches, **run, checkpoint=tmp_path / "run.ckpt", callbacks=StopAt(5))
    resumed.fit(batches, **run, checkpoint=tmp_path / "run.ckpt", resume=True)
    assert_same_arrays(resumed.weights(), whole.weights())


def test_a_finished_run_is_kept_or_extended(tmp_path):
    run = {
        "batch_size": 8,
        "checkpoint": tmp_path / "run.ckpt",
        "resume": True,
        "schedule": lambda step: 1 / (1 + step),
    }
    whole, again, longer, further = (noisy_trainer() for _ in range(4))
    whole.fit(examples(40), batch_size=8, epochs=3, schedule=run["schedule"])
    history = noisy_trainer().fit(examples(40), epochs=2, **run)
    assert again.fit(examples(40), epochs=2, **run) == history
    further.load_checkpoint(run["checkpoint"])
    assert further.fit(examples(40), batch_size=8, schedule=run["schedule"])["epoch"] == [1]
    assert longer.fit(examples(40), epochs=3, **run)["epoch"] == [1, 2, 3]
    assert_same_arrays(longer.weights(), whole.weights())
    assert_same_arrays(further.weights(), whole.weights())


def test_a_setting_that_the_caller_changed_outlasts_resuming(tmp_path):
    run = {"batch_size": 8, "checkpoint": tmp_path / "run.ckpt", "resume": True}
    first = noisy_trainer()
    first.fit(examples(16), callbacks=lambda _: setattr(first.optimizer, "weight_decay", 0.5), **run)
    second = noisy_trainer(optimizer=ig.optim.AdamW(lr=0.002))
    second.fit(examples(16), epochs=2, **run)
    assert (second.optimizer.lr, second.optimizer.weight_decay) == (0.002, 0.5)


def test_an_epoch_cannot_be_resumed_with_other_batches(tmp_path):
    noisy_trainer().fit(examples(40), batch_size=8, checkpoint=tmp_path / "run.ckpt", callbacks=StopAt(2))
    with pytest.raises(ig.OptionError, match=r"batches of 8.*batches of 4"):
        noisy_trainer().fit(examples(40), batch_size=4, resume=tmp_path / "run.ckpt")


def test_a_failure_of_the_data_saves_the_steps_before_it(tmp_path):
    def batches():
        yield from (examples(4, seed=i) for i in range(3))
        raise ValueError("mine")

    first, second = noisy_trainer(), noisy_trainer()
    with pytest.raises(ValueError, match="mine"):
        first.fit(batches(), checkpoint=tmp_path / "run.ckpt")
    second.load_checkpoint(tmp_path / "run.ckpt")
    assert_same_arrays(second.weights(), first.weights())
    assert np.any(second.weights()["w1"] != normal(4, 8))


def test_large_frozen_weights_are_only_checked_unless_they_were_set(tmp_path):
    def trainer(**weights):
        session = trainer_for(classifier(), trainable=["b2"])
        session.set_weights(weights)
        return session

    trainer(b1=normal(8, seed=1)).save_checkpoint(path := tmp_path / "run.ckpt")
    assert {"w1", "b1", "b2"} & read_safetensors(path)[0].keys() == {"b1", "b2"}
    (second := trainer(w1=normal(4, 8, seed=1))).load_checkpoint(path)
    assert_same_arrays(second.weights(), ig.load(classifier()).weights() | {"b1": normal(8, seed=1)})
    other = trainer_for(trainer(w1=normal(4, 8, seed=1)).model(), trainable=["b2"])
    assert_refused(other, path, ig.InputError, r'other values.*"w1"')


def assert_refused(trainer, path, kind, words):
    """The checkpoint before equals the one after, so nothing has changed."""
    trainer.step(examples(4))
    trainer.save_checkpoint(before := path.with_suffix(".before"))
    with pytest.raises(kind, match=words):
        trainer.load_checkpoint(path)
    trainer.save_checkpoint(after := path.with_suffix(".after"))
    assert after.read_bytes() == before.read_bytes()


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (lambda: noisy_trainer(width=6), r'"w1" is float32 ?\[4, 8\] in the checkpoint, but float32 ?\[4, 6\]'),
        (lambda: trainer_for(classifier()), r'lacks "b1", "b2"(.|\n)*Only the checkpoint has "bias"'),
        (lambda: noisy_trainer(optimizer=ig.optim.SGD()), "AdamW.*SGD"),
        (lambda: noisy_trainer(optimizer=ig.optim.AdamW(amsgrad=True)), "max_exp_avg_sq"),
        (lambda: noisy_trainer(freeze=["w1"]), "exp_avg/w1"),
    ],
    ids=["shapes", "names", "optimizer", "its state", "frozen"],
)
def test_one_that_does_not_fit_is_refused_with_the_names(other, words, tmp_path):
    noisy_trainer().fit(examples(8), batch_size=4, checkpoint=tmp_path / "run.ckpt")
    assert_refused(other(), tmp_path / "run.ckpt", ig.InputError, words)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda content: b"", "not a checkpoint"),
        (lambda content: noisy().SerializeToString(), "not a checkpoint"),
        (lambda content: content.replace(b"intaglio.checkpoint", b"another_s_own_thing"), "not a checkpoint"),
        (lambda content: content[:100], "truncated"),
        (lambda content: content[:-1], "truncated"),
        (lambda content: content + b"more", "damaged"),
        (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "checksum"),
        (lambda content: content.replace(b'checkpoint":"1"', b'checkpoint":"2"'), "version 2.*newer"),
    ],
)
def test_a_damaged_or_newer_one_is_refused(spoil, words, tmp_path):
    (tmp_path / "run.ckpt").write_bytes(spoil(FORMAT_1.read_bytes()))
    assert_refused(noisy_trainer(), tmp_path / "run.ckpt", ig.FileError, words)


@pytest.mark.parametrize("name", ["accumulated", "loss_scale/value", "loss_scale/streak", "loss_scale/overflows"])
@pytest.mark.parametrize("number", [-1e19, 1e19, np.inf, np.nan])
def test_a_count_or_a_scale_out_of_range_is_refused_despite_its_checksum(name, number, tmp_path):
    trainer, path = noisy_trainer(precision="fp16"), tmp_path / "run.ckpt"
    trainer.step(examples(4))
    trainer.save_checkpoint(path)
    tensors, metadata = read_safetensors(path)
    tensors["ai.intaglio/" + name] = np.array(number)
    content = bytearray(path.read_bytes())
    (length,) = struct.unpack_from("<Q", content)
    start = 8 + length + json.loads(content[8 : 8 + length])["ai.intaglio/" + name]["data_offsets"][0]
    struct.pack_into("<d", content, start, number)
    path.write_bytes(content.replace(metadata["crc32"].encode(), checksum(tensors, metadata).encode()))
    assert_refused(trainer, path, ig.FileError, "damaged.*out of range")


def test_any_changed_byte_is_noticed(tmp_path):
    content, trainer, rng = FORMAT_1.read_bytes(), noisy_trainer(), random.Random(0)
    for at in rng.sample(range(len(content)), 300):
        (tmp_path / "run.ckpt").write_bytes(
            content[:at] + bytes([content[at] ^ 1 << rng.randrange(8)]) + content[at + 1 :]
        )
        with pytest.raises(ig.FileError):
            trainer.load_checkpoint(tmp_path / "run.ckpt")


CHILD = """
import os, signal, sys, numpy as np, intaglio as ig
signal.signal(signal.SIGINT, signal.default_int_handler)
class Tell:
    def on_step(self, progress):
        os.write(1, b".")
trainer = ig.TrainingSession("model.onnx", loss=ig.losses.CrossEntropy("logits", "labels"), threads=1, seed=5,
                             optimizer=ig.optim.AdamW(lr=0.01), training_mode=True, accumulate=3,
                             device=os.environ.get("INTAGLIO_TEST_DEVICE", "cpu"))
trainer.fit(dict(np.load("data.npz")), batch_size=8, epochs=int(sys.argv[1]), validation_split=0.2, keep_best=True,
            schedule="cosine", checkpoint="run.ckpt", checkpoint_every=int(sys.argv[2]), resume=True, callbacks=Tell())
"""


def start_run(folder, width, epochs, every):
    ig.load(noisy(width)).save(folder / "model.onnx")
    np.savez(folder / "data.npz", **examples(50))
    command = [sys.executable, "-c", CHILD, str(epochs), str(every)]
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0)


def assert_ends_as_if_left_alone(folder, width, epochs):
    run = {"batch_size": 8, "epochs": epochs, "validation_split": 0.2, "keep_best": True, "schedule": "cosine"}
    whole, resumed = noisy_trainer(width), noisy_trainer(width)
    expected = whole.fit(examples(50), **run)
    history = resumed.fit(examples(50), **run, checkpoint=folder / "run.ckpt", resume=True)
    assert without_seconds(history) == without_seconds(expected)
    assert_same_arrays(resumed.weights(), whole.weights())
    assert sorted(path.name for path in folder.iterdir()) == ["data.npz", "model.onnx", "run.ckpt"]


def test_a_run_that_is_killed_at_random_ends_with_the_same_bits(tmp_path):
    kills = kills_while_saving = 0
    while kills < 6 or kills_while_saving < 2:
        with start_run(tmp_path, 4096, epochs=60, every=1) as child:
            for _ in range(random.randint(2, 4)):
                assert child.stdout.read(1), child.stderr.read()
            if kills % 2:
                time.sleep(random.random() / 100)
            while kills % 2 == 0 and child.poll() is None and not any(tmp_path.glob(".*.part")):
                pass
            child.kill()
        assert child.returncode == -signal.SIGKILL
        drafts = len(list(tmp_path.glob(".*.part")))
        assert drafts <= 1
        kills, kills_while_saving = kills + 1, kills_while_saving + drafts
    assert 0 < read_safetensors(tmp_path / "run.ckpt")[0]["ai.intaglio/fit/steps"] < 300
    assert_ends_as_if_left_alone(tmp_path, 4096, 60)


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_finishes_the_step_and_saves(sent, tmp_path):
    with start_run(tmp_path, 8, epochs=10**6, every=10**9) as child:
        assert child.stdout.read(1), child.stderr.read()
        child.send_signal(sent)
        out, err = child.communicate()
    steps = 1 + len(out)
    assert child.returncode == -sent
    assert f"interrupted after step {steps}." in err.decode()
    assert (b"KeyboardInterrupt" in err) == (sent == signal.SIGINT)
    assert read_safetensors(tmp_path / "run.ckpt")[0]["ai.intaglio/fit/steps"] == steps


def test_the_usual_handler_runs_after_the_save_and_is_back_in_place(tmp_path):
    found = []
    usual = signal.signal(signal.SIGTERM, lambda *_: found.append((tmp_path / "run.ckpt").exists()))
    try:
        with pytest.raises(ig.Error, match="interrupted after step 2"):
            noisy_trainer().fit(
                examples(8),
                batch_size=4,
                epochs=9,
                checkpoint=tmp_path / "run.ckpt",
                callbacks=lambda _: signal.raise_signal(signal.SIGTERM),
            )
        signal.raise_signal(signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, usual)
    assert found == [True, True]
