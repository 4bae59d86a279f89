"""Each failure is an `ig.Error` that names its cause, and leaves everything as it was."""

import re
import subprocess
import sys

import numpy as np
import onnx
import pytest

import intaglio as ig
from helpers import ENGINES, assert_same_arrays, classifier, examples, normal, parse, run, trainer_for


def assert_names(raised, *words):
    assert all(word in str(raised.value) for word in words), raised.value


@pytest.mark.parametrize("opener", [ig.load, ig.InferenceSession, trainer_for, ig.load_array])
def test_a_missing_file_or_a_folder(tmp_path, opener):
    for path in (tmp_path / "absent.onnx", tmp_path):
        with pytest.raises(ig.FileError, match=re.escape(str(path))):
            opener(path)


def test_a_file_cut_at_any_length(tmp_path):
    data = classifier().SerializeToString()
    path = tmp_path / "cut.onnx"
    for length in range(len(data)):
        path.write_bytes(data[:length])
        with pytest.raises(ig.Error, match=r"cut\.onnx.*(truncated|empty)"):
            ig.InferenceSession(path, threads=1)


def test_a_damaged_file_runs_or_raises():
    data = classifier().SerializeToString()
    random = np.random.default_rng(0)
    refused = 0
    for place in range(len(data)):
        for byte in (data[place] ^ 1, random.integers(256)):
            try:
                trainer_for(data[:place] + bytes([byte]) + data[place + 1 :]).step(examples(2))
            except ig.Error:
                refused += 1
    assert 0 < refused < 2 * len(data)


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(b"short")])
def test_missing_or_truncated_external_data(tmp_path, damage):
    onnx.save(classifier(), tmp_path / "m.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    damage(tmp_path / "weights.bin")
    with pytest.raises(ig.FileError, match=r"weights\.bin"):
        ig.load(tmp_path / "m.onnx")


def test_external_data_must_lie_in_the_folder_of_the_model(tmp_path):
    model = classifier()
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = "../weights.bin"
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ig.FileError, match="folder"):
        ig.load(tmp_path / "inner" / "m.onnx")


def test_all_unknown_operators_are_listed_at_once():
    model = parse("(float x) => (float y) { a = Foo(x)  b = Relu(a)  c = com.example.Bar(b)  d = Foo(c)  y = Baz(d) }")
    with pytest.raises(ig.ModelError) as raised:
        ig.InferenceSession(model)
    assert_names(raised, "Foo", "com.example.Bar", "Baz")
    assert str(raised.value).count("Foo") == 1
    assert "Relu" not in str(raised.value)


@pytest.mark.parametrize(
    ("graph", "dtype"),
    [
        ("(complex64[2] x) => (complex64[2] y) { y = Identity(x) }", "complex64"),
        ("(float[2] x) => (complex128[2] y) { y = Cast<to = 15>(x) }", "complex128"),
    ],
)
def test_an_unsupported_element_type_is_refused_at_load(graph, dtype):
    with pytest.raises(ig.ModelError, match=f"{dtype} is not supported"):
        ig.InferenceSession(parse(graph))


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("y = Add(x, ghost)", ["Add", "ghost"]),
        ("z = Relu(x)", ['"y"']),
        ("a = Add(x, y)  y = Relu(a)", ["cycle"]),
        ("y = Relu(x)  y = Neg(x)", ['"y"', "twice"]),
        ("y = Add(x)", ["Add", "missing"]),
        ("y = Softmax<axis = 5>(x)", ["Softmax", "5"]),
        ("y = Softmax<axis = 1.5>(x)", ["Softmax", "axis"]),
        ("y = MatMul(x, x)", ["MatMul", "[2, 3]"]),
        ("y = Reshape(x, huge)", ["Reshape"]),
        ("s = ReduceSum<keepdims = 0>(x)  y = Expand(s, huge)", []),
    ],
)
def test_invalid_models(nodes, words):
    with pytest.raises(ig.Error) as raised:
        run(parse(f"(float[2,3] x) => (float[] y) {{ {nodes} }}", huge=[2**40, 2**40]), {"x": normal(2, 3)})
    assert_names(raised, *words)


@pytest.mark.parametrize(
    ("feeds", "words"),
    [
        ({}, ['"x"']),
        ({"X": normal(2, 4)}, ['"X"', '"x"']),
        ({"x": normal(2, 4), "hidden": normal(2, 8)}, ['"hidden"']),
        ({"x": normal(2, 4, dtype=np.float64)}, ['"x"', "float64", "float32"]),
        ({"x": normal(2, 4, dtype=np.complex64)}, ['"x"', "complex64"]),
        ({"x": normal(2, 5)}, ['"x"', "[2, 5]", "[batch, 4]"]),
        ({"x": normal(4)}, ['"x"', "[4]", "[batch, 4]"]),
        ({"x": "text"}, ['"x"']),
        ({"x": None}, ['"x"']),
        ({"x": [[1.0], [1.0, 2.0]]}, ['"x"']),
        ({3: normal(2, 4)}, ["3"]),
        ([normal(2, 4)], ["feeds"]),
    ],
)
def test_wrong_feeds(feeds, words):
    session = ig.InferenceSession(classifier(), threads=1)
    for _ in range(2):  # before any program is cached, and after
        with pytest.raises(ig.InputError) as raised:
            session.run(None, feeds)
        assert_names(raised, *words)
        assert session.run(None, {"x": normal(2, 4)})[0].shape == (2, 3)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda m: ig.InferenceSession(m, thread=2), ["thread"]),
        (lambda m: ig.InferenceSession(m, threads=0), ["threads"]),
        (lambda m: ig.InferenceSession(m, threads="2"), ["threads"]),
        (lambda m: ig.InferenceSession(m, seed=-1), ["seed"]),
        (lambda m: ig.InferenceSession(m, device="abacus"), ["abacus"]),
        (lambda m: ig.InferenceSession(m, in_place_priority={"nowhere": 1}), ["nowhere"]),
        (lambda m: ig.InferenceSession(m, in_place_priority="high"), ["in_place_priority"]),
        (lambda m: ig.InferenceSession(42), ["model", "int"]),
        (lambda m: run(m, {"x": normal(2, 4)}, ["hiden"]), ['"hiden"', '"hidden"']),
        (lambda m: trainer_for(m, anchor=["x"]), ["anchor"]),
        (lambda m: trainer_for(m, anchors=["w3.grad"]), ["w3"]),
        (lambda m: trainer_for(m, loss=ig.losses.CrossEntropy("logit", "labels")), ['"logit"', '"logits"']),
        (lambda m: trainer_for(m, loss=ig.losses.CrossEntropy), ["loss"]),
        (lambda m: trainer_for(m, optimizer="adam"), ["optimizer"]),
        (lambda m: trainer_for(m).fit(examples(4), epoch=1), ["epoch"]),
        (lambda m: ig.optim.SGD(learning_rate=1), ["learning_rate"]),
        (lambda m: ig.optim.SGD(lr=-1), ["lr"]),
        (lambda m: ig.optim.SGD(lr=float("nan")), ["lr"]),
        (lambda m: ig.optim.SGD(nesterov=True), ["momentum"]),
        (lambda m: ig.optim.AdamW(betas=(0.9, 1)), ["beta"]),
        (lambda m: setattr(ig.optim.AdamW(), "momentum", 0.9), ["momentum"]),
        (lambda m: ig.losses.CrossEntropy("logits", "labels", smoothing=0.1), ["smoothing"]),
    ],
)
def test_wrong_options(call, words):
    with pytest.raises(ig.Error) as raised:
        call(classifier())
    assert_names(raised, *words)


def stateful_trainer(**options):
    model = parse(
        """(float[n,4] x) => (float[n,3] logits) {
            a = BatchNormalization(x, scale, shift, mean, var)  b = Dropout(a)  logits = MatMul(b, w) }""",
        **{name: normal(4, seed=seed) ** 2 for seed, name in enumerate(["scale", "shift", "mean", "var"])},
        w=normal(4, 3),
    )
    return trainer_for(model, optimizer=ig.optim.AdamW(lr=0.1), training_mode=True, **options)


def with_last(array, value):
    array.flat[-1] = value
    return array


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"labels": with_last(np.zeros(6, int), 3)}, ["label 3", '"labels"', "3 classes"]),
        ({"labels": with_last(np.zeros(6, int), -1)}, ["label -1"]),
        ({"labels": with_last(np.zeros(6, int), 2**40)}, [str(2**40)]),
        ({"labels": np.zeros(5, int)}, ['"labels"', "[5]"]),
        ({"labels": np.zeros(6, np.float32)}, ['"labels"', "float32"]),
        ({"x": with_last(normal(6, 4), np.nan)}, ["loss is", "nan"]),
        ({"x": with_last(normal(6, 4), np.inf)}, ["loss is"]),
        ({"label": np.zeros(6, int)}, ['"label"', '"labels"']),
        (examples(0), ["[0, 3]"]),
    ],
)
def test_a_failed_step_changes_nothing(wrong, words, engine):
    disturbed, undisturbed = stateful_trainer(**ENGINES[engine]), stateful_trainer(**ENGINES[engine])
    for seed in range(3):
        with pytest.raises(ig.Error) as raised:
            disturbed.step(examples(6) | wrong)
        assert_names(raised, *words)
        # Moments, the step count and the random stream all show in the steps that follow.
        assert disturbed.step(examples(6, seed)) == undisturbed.step(examples(6, seed))
        assert_same_arrays(disturbed.weights(), undisturbed.weights())


def test_a_squared_error_never_broadcasts():
    trainer = trainer_for(classifier(), loss=ig.losses.MeanSquaredError("logits", "t"))
    with pytest.raises(ig.InputError) as raised:
        trainer.step({"x": normal(3, 4), "t": normal(3)})
    assert_names(raised, '"t"', "[3]", "[3, 3]")


SAVING = """
import resource, sys
import intaglio as ig

model = ig.load(sys.argv[1])
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
try:
    model.save(sys.argv[2])
except ig.FileError as error:
    print(error)
"""


@pytest.mark.parametrize("external", [False, True])
def test_a_failed_save_leaves_the_old_files_whole(tmp_path, external):
    source, target = tmp_path / "source.onnx", tmp_path / "target.onnx"
    onnx.save(classifier(), source, save_as_external_data=external, size_threshold=0)
    target.write_bytes(b"the old model")
    (tmp_path / "target.onnx.data").write_bytes(b"the old weights")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = subprocess.run([sys.executable, "-c", SAVING, source, target], capture_output=True, text=True, check=True)
    assert "target.onnx" in done.stdout
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_saving_where_no_file_can_be(tmp_path):
    for path in (tmp_path / "absent" / "model.onnx", tmp_path):
        with pytest.raises(ig.FileError, match=re.escape(str(path))):
            trainer_for(classifier()).save(path)
    assert not list(tmp_path.iterdir())
