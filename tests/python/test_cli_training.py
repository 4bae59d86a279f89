"""The flags of `intaglio train`: each must do what the Python API does with the option of its name."""

import json
import resource
import shlex
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import intaglio as ig
from helpers import assert_close, assert_same_arrays, classifier, examples, normal, parse, run_in_onnxruntime
from intaglio import losses, optim, schedules
from test_cli import idx_bytes, intaglio, npy_bytes

DATA = examples(64)
SOFT = np.abs(normal(64, 3)) / np.abs(normal(64, 3)).sum(1, keepdims=True)
COMMON = "model.onnx --threads 1 -o out.onnx"
TRAIN = f"train {COMMON} --data data.npz --loss cross-entropy"
CROSS_ENTROPY = losses.CrossEntropy("logits", "labels")


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(classifier(), "model.onnx")
    np.savez("data.npz", **DATA)
    np.save("soft.npy", SOFT)


def assert_trains_as(command, model="model.onnx", data=DATA, fit=None, **options):
    intaglio(command)
    defaults = {"loss": CROSS_ENTROPY, "optimizer": optim.AdamW(), "threads": 1, "seed": 0}
    trainer = ig.TrainingSession(model, **defaults | options)
    trainer.fit(data, **fit or {})
    trainer.save("expected.onnx")
    assert_same_arrays(ig.load("out.onnx").weights(), ig.load("expected.onnx").weights())


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--optimizer SGD --lr 0.1 --momentum 0.9 --nesterov", {"optimizer": optim.SGD(0.1, 0.9, nesterov=True)}),
        ("--optimizer sgd --momentum 0.5 --dampening 0.2", {"optimizer": optim.SGD(momentum=0.5, dampening=0.2)}),
        (
            "--optimizer adam --betas 0.5,0.6 --eps 1e-3 --amsgrad",
            {"optimizer": optim.Adam(betas=(0.5, 0.6), eps=1e-3, amsgrad=True)},
        ),
        ("--optimizer adamax:betas=0.5,0.6,lr=0.1", {"optimizer": optim.Adamax(0.1, (0.5, 0.6))}),
        ("--optimizer adagrad:lr-decay=0.5", {"optimizer": optim.Adagrad(lr_decay=0.5)}),
        ("--optimizer adadelta:rho=0.5", {"optimizer": optim.Adadelta(rho=0.5)}),
        ("--optimizer rmsprop:alpha=0.9:centered=true", {"optimizer": optim.RMSprop(alpha=0.9, centered=True)}),
        ("--optimizer lamb --weight-decay 0.1", {"optimizer": optim.Lamb(weight_decay=0.1)}),
        ("--optimizer muon", {"optimizer": optim.Muon()}),
        ("--group 'b*:lr=0' --group w1:lr=0", {"trainable": ["w2"]}),
        ("--schedule cosine --warmup 2 --epochs 3", {"fit": {"schedule": schedules.Cosine(warmup=2), "epochs": 3}}),
        ("--schedule step:step_size=1:gamma=0.5", {"fit": {"schedule": schedules.Step(step_size=1, gamma=0.5)}}),
        ("--accumulate 2 --accumulate-reduction sum", {"accumulate": 2, "accumulate_reduction": "sum"}),
        ("--clip-norm 0.01", {"clip_norm": 0.01}),
        ("--clip-value 0.01", {"clip_value": 0.01}),
        ("--precision bf16 --stochastic-rounding", {"precision": "bf16", "stochastic_rounding": True}),
        ("--precision fp16 --loss-scale 8 --memory-limit 1MB", {"precision": "fp16", "loss_scale": 8}),
        ("--batch-size 10 --drop-last --no-shuffle", {"fit": {"batch_size": 10, "drop_last": True, "shuffle": False}}),
        ("--validation-split 0.25 --seed 3", {"fit": {"validation_split": 0.25}, "seed": 3}),
        ("--lora w1 --lora-rank 2 --lora-alpha 3", {"lora": ig.LoRA(["w1"], rank=2, alpha=3)}),
        (
            "--label-smoothing 0.1 --class-weights 1,2,3 --ignore-index 1",
            {"loss": losses.CrossEntropy("logits", "labels", label_smoothing=0.1, weight=[1, 2, 3], ignore_index=1)},
        ),
    ],
)
def test_options(flags, options):
    assert_trains_as(f"{TRAIN} {flags}", **options)


@pytest.mark.parametrize(
    ("flags", "loss"),
    [
        ("--loss nll --target labels", losses.NegativeLogLikelihood("logits", "labels")),
        ("--loss binary-cross-entropy --target soft", losses.BinaryCrossEntropy("logits", "soft")),
        ("--loss l1:reduction=sum --target soft", losses.L1("logits", "soft", reduction="sum")),
        ("--loss huber:delta=0.1:target=soft", losses.Huber("logits", "soft", delta=0.1)),
        ("--loss kl --target soft", losses.KLDivergence("logits", "soft")),
        ("--loss cosine --target soft", losses.Cosine("logits", "soft")),
        ("--loss cross-entropy --loss l1:target=soft:factor=0.5", CROSS_ENTROPY + 0.5 * losses.L1("logits", "soft")),
        ("--loss formula.onnx", losses.L1("logits", "soft", reduction="sum")),
    ],
)
def test_losses(flags, loss):
    onnx.save(
        parse("(float[n,3] logits, float[n,3] soft) => (float[n,3] a) { d = Sub(logits, soft) a = Abs(d) }"),
        "formula.onnx",
    )
    data = {"x": DATA["x"]} | ({"soft": SOFT} if "nll" not in flags else {})
    data |= DATA if "nll" in flags or "--loss cross" in flags else {}
    assert_trains_as(f"train {COMMON} --data data.npz --data soft=soft.npy {flags}", data=data, loss=loss)


def test_a_target_may_be_named_like_an_output():
    command = f"train {COMMON} --data data.npz --data logits=soft.npy --target logits --loss mse"
    assert_trains_as(command, data={"x": DATA["x"], "t": SOFT}, loss=losses.MeanSquaredError("logits", "t"))


def test_heads_and_adapters():
    assert_trains_as(
        f"{TRAIN} --num-classes 5 --trainable 'head*'",
        ig.replace_head("model.onnx", num_classes=5),
        trainable=["head*"],
    )
    assert_trains_as(
        f"{TRAIN} --cut hidden --num-classes 4",
        ig.add_head(ig.cut("model.onnx", outputs=["hidden"]), on="hidden", num_classes=4),
    )
    intaglio(f"{TRAIN} --lora w1 --lr 0.1 --save-adapter adapter.safetensors")
    merged = ig.load("out.onnx").weights()
    intaglio(f"{TRAIN} --lora w1 --lr 0 --load-adapter adapter.safetensors")
    assert_same_arrays(ig.load("out.onnx").weights(), merged)
    assert not np.array_equal(merged["w1"], ig.load("model.onnx").weights()["w1"])


def test_early_stopping_keeps_the_best_and_reports():
    np.savez("wrong.npz", x=DATA["x"], labels=(DATA["labels"] + 1) % 3)
    flags = "--validation wrong.npz --lr 0.1 --epochs 50 --patience 2 --keep-best --log log.csv --plot loss.svg --json"
    history = json.loads(intaglio(f"{TRAIN} {flags}").stdout)["history"]
    best = min(history, key=lambda epoch: epoch["val_loss"])
    assert len(history) == best["epoch"] + 2 == len(Path("log.csv").read_text().splitlines()) - 1
    assert isinstance(best["epoch"], int)
    trainer = ig.TrainingSession("out.onnx", loss=CROSS_ENTROPY, optimizer=optim.SGD())
    assert_close(trainer.evaluate(dict(np.load("wrong.npz")))["loss"], best["val_loss"])
    assert "<svg" in Path("loss.svg").read_text()


def test_a_nan_keeps_the_old_output_and_the_last_good_weights():
    np.savez("data.npz", x=np.where(np.arange(64)[:, None] == 40, np.nan, DATA["x"]), labels=DATA["labels"])
    Path("out.onnx").write_bytes(b"old")
    assert "out.last-good.onnx" in intaglio(f"{TRAIN} --no-shuffle", 1).stderr
    assert Path("out.onnx").read_bytes() == b"old"
    assert all(np.isfinite(weight).all() for weight in ig.load("out.last-good.onnx").weights().values())
    assert "MatMul" in intaglio(f"{TRAIN} --check-finite", 1).stderr


@pytest.mark.parametrize(
    ("flags", "status", "word"),
    [
        ("--optimizer newton", 2, "newton"),
        ("--optimizer sgd:speed=1", 2, "speed"),
        ("--lr fast", 2, "fast"),
        ("--group 'w*'", 2, "GLOB:"),
        ("--group 'q*:lr=1'", 2, "q*"),
        ("--schedule wavy", 2, "wavy"),
        ("--loss mse:delta=1", 2, "delta"),
        ("--lora-rank 4", 2, "--lora"),
        ("--pool max", 2, "--num-classes"),
        ("--memory-limit much", 2, "much"),
        ("--log data.npz", 2, "overwritten"),
        ("--checkpoint model.onnx", 2, "overwritten"),
        ("--plot out.onnx", 2, "overwritten"),
        ("--augment flip", 2, "images"),
        ("--ignore a", 2, "table"),
        ("--target lables", 1, "labels"),
        ("--log absent/log.csv", 1, "absent/log.csv"),
        ("--resume absent.ckpt", 1, "absent.ckpt"),
        ("--validation x=soft.npy --validation labels=soft.npy", 1, "validation"),
    ],
)
def test_refusals_come_before_training(flags, status, word):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    done = intaglio(f"{TRAIN} {flags}", status)
    assert word in done.stderr
    assert "epoch 1" not in done.stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def write_table(name, header, *columns, separator=","):
    lines = [header, *(map(str, row) for row in zip(*columns, strict=True))]
    Path(name).write_text("".join(separator.join(line) + "\n" for line in lines))


def test_a_table_from_training_to_running():
    words, features = np.array(["ash", "birch", "oak"])[DATA["labels"]], np.float64(DATA["x"].T)
    write_table("train.csv", ["id", *"abcd", "Logits"], range(64), *features, words)
    write_table("other.txt", ["logits", *"DCBA"], words, *features[::-1], separator="\t")
    command = (
        f"train {COMMON} --data train.csv --ignore id --validation other.txt --loss cross-entropy --lr 0.1 --epochs 9"
    )
    assert_trains_as(command, optimizer=optim.AdamW(0.1), fit={"epochs": 9})
    result = json.loads(intaglio("run out.onnx --data other.txt --batch-size 10 --json").stdout)
    (logits,) = run_in_onnxruntime("out.onnx", {"x": DATA["x"]})
    assert_close(np.reshape(result["outputs"]["logits"]["values"], (64, 3)), logits)
    assert result["predictions"] == [["ash", "birch", "oak"][label] for label in logits.argmax(1)]


@pytest.mark.parametrize(
    "flags",
    [
        "--data all.csv --target p,q,r",
        "--data x.csv --data t=soft.npy",
        "--data x=x.csv --data t=all.csv --target p,q,r",
        "--data x.csv --data t=t.csv",
    ],
)
def test_tables_beside_other_data(flags):
    write_table("x.csv", "abcd", *np.float64(DATA["x"].T))
    write_table("t.csv", "pqr", *np.float64(SOFT.T))
    write_table("all.csv", "pabcdqr", *np.float64([SOFT[:, 0], *DATA["x"].T, *SOFT.T[1:]]))
    loss = losses.MeanSquaredError("logits", "t")
    assert_trains_as(f"train {COMMON} {flags} --loss mse", data={"x": DATA["x"], "t": SOFT}, loss=loss)


@pytest.fixture
def photos():
    """A model that declares, and has written into it, a batch of 4; and a command that trains it."""
    graph = "(float[4,3,h,w] x) => (float[4,2] y) { m = GlobalAveragePool(x)  f = Reshape(m, s)  y = Gemm(f, w, b) }"
    onnx.save(parse(graph, s=[4, 3], w=normal(3, 2), b=normal(2)), "model.onnx")
    random = np.random.default_rng(0)
    for name, colour in {"red": (150, 0, 0), "blue": (0, 0, 150)}.items():
        Path("photos", name).mkdir(parents=True)
        for i in range(5):
            Image.fromarray(np.uint8(random.uniform(0, 100, (9, 12, 3)) + colour)).save(f"photos/{name}/{i}.png")
    return f"train {COMMON} --data photos --loss cross-entropy --normalize unit --image-size 6x8 --augment flip,crop"


def test_images_from_training_to_running(photos):
    result = json.loads(intaglio(f"{photos} --validation photos --lr 0.3 --epochs 5 --json").stdout)
    assert (result["classes"], result["val_accuracy"]) == (["blue", "red"], 1)
    lines = intaglio("run out.onnx --data photos -o y.safetensors").stdout.splitlines()
    assert lines[1:] == [f"photos/{name}/{i}.png\t{name}" for name in ("blue", "red") for i in range(5)]
    assert ig.load_arrays("y.safetensors")["y"].shape == (10, 2)
    assert intaglio("run out.onnx --data photos/red/0.png").stdout.endswith("\tred\n")

    # Later training needs no flags, and keeps the order of the classes even if one is absent.
    Path("photos/blue").rename("blue")
    again = "train out.onnx --data photos --validation photos --loss cross-entropy --lr 0 -o again.onnx --json"
    assert json.loads(intaglio(again).stdout)["val_accuracy"] == 1
    assert ig.load("again.onnx").metadata == ig.load("out.onnx").metadata
    images = ig.load_images("photos", "out.onnx")
    trainer = ig.TrainingSession("out.onnx", loss=losses.CrossEntropy("y", images.target), optimizer=optim.SGD())
    assert trainer.evaluate(images)["accuracy"] == 1


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_goes_on_to_the_same_bits(photos, stop):
    command = f"{photos} --epochs 300 --schedule cosine --accumulate 2 --resume"
    intaglio(command)
    expected = Path("out.onnx").read_bytes()
    Path("out.onnx").unlink()
    # Nobody reads its progress after the first epoch, so it cannot end before the signal: the pipe fills up.
    with subprocess.Popen(["intaglio", *shlex.split(command)], stderr=subprocess.PIPE, text=True, pipesize=4096) as run:
        while not run.stderr.readline().startswith("epoch"):
            assert run.poll() is None
        run.send_signal(stop)
        assert "--resume out.onnx.ckpt" in run.stderr.read()
    assert (run.returncode, Path("out.onnx").exists()) == (1, False)
    assert "epoch 1/" not in intaglio(command).stderr
    assert Path("out.onnx").read_bytes() == expected
    assert not Path("out.onnx.ckpt").exists()


@pytest.mark.parametrize("form", ["npz", "idx", "fortran", "safetensors"])
def test_rows_come_from_any_layout(form):
    x = np.float64(DATA["x"]).reshape(64, 2, 2)
    if form == "npz":
        np.savez("a.npz", x=x.reshape(64, 4), labels=np.int32(DATA["labels"]))
    elif form == "safetensors":
        onnx.save(
            parse(
                "(float[n,4] a, int64[n] b) => (float[n,4] x, int64[n] labels) { x = Identity(a) labels = Identity(b) }"
            ),
            "copy.onnx",
        )
        np.savez("ab.npz", a=DATA["x"], b=DATA["labels"])
        intaglio("run copy.onnx --data ab.npz -o a.safetensors")
    else:
        Path("x").write_bytes(idx_bytes(x) if form == "idx" else npy_bytes(np.asfortranarray(x)))
        np.save("labels.npy", DATA["labels"])
    data = f"a.{form}" if form in {"npz", "safetensors"} else "x=x --data labels=labels.npy"
    assert_trains_as(f"train {COMMON} --data {data} --loss cross-entropy")


def test_an_array_larger_than_memory():
    """The file has holes, so it takes no room. Its bytes are in the other order, so it cannot be used as it lies."""
    onnx.save(parse("(float[n,65536] x) => (float[n,1] y) { y = MatMul(x, w) }", w=normal(65536, 1)), "model.onnx")
    np.lib.format.open_memmap("x.npy", "w+", ">f8", (2**19, 2**16))  # 256 GB
    np.save("t.npy", np.ones(2**19))
    limit = lambda: resource.setrlimit(resource.RLIMIT_CPU, (20, 20))  # noqa: E731
    command = (
        f"intaglio train {COMMON} --data x.npy --data t=t.npy --loss mse --batch-size 2 --steps-per-epoch 3 --json"
    )
    done = subprocess.run(shlex.split(command), capture_output=True, check=True, preexec_fn=limit)
    Path("x.npy").unlink()
    assert json.loads(done.stdout)["loss"] == 1
