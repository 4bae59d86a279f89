"""The CUDA back end's own machinery, against the reference evaluator: graphs, state, arrays, caches and errors."""

import ctypes
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import intaglio as ig
from helpers import assert_close, classifier, examples, normal, parse, trainer_for

on_stand_in = pytest.mark.skipif(
    "stand-in" not in os.environ.get("INTAGLIO_CUDA_LIBRARIES", ""), reason="it needs the stand-in's switches"
)
DOUBLE = "(float[rows, columns] x) => (y) { y = Add(x, x) }"


def on_both(make):
    return make(device="cuda"), make(device="reference")


def assert_same_weights(gpu, plain):
    for name, expected in plain.weights().items():
        assert_close(gpu.weights()[name], expected)


def in_process(**settings):
    """What a fresh process prints as it doubles an array on the GPU, or the error that it ends with."""
    session = f"ig.InferenceSession({parse(DOUBLE).SerializeToString()!r}, device='cuda')"
    code = f"import numpy as np, intaglio as ig; print({session}.run(None, dict(x=np.ones((1, 2), 'f'))))"
    settings = os.environ | {name: str(value) for name, value in settings.items()}
    done = subprocess.run([sys.executable, "-c", code], env=settings, capture_output=True, text=True, check=False)
    return done.stdout + done.stderr


class Foreign:
    """Another library's array: a DeviceArray, known only by DLPack, and maybe transposed."""

    def __init__(self, array, transposed=False):
        model = parse("(float[rows, columns] x) => (y) { y = Identity(x) }")
        (self.array,) = ig.InferenceSession(model, device="cuda").run(None, {"x": array}, on_device=True)
        self.transposed, self.streams = transposed, []

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, stream=None):
        self.streams.append(stream)
        capsule = self.array.__dlpack__(stream=stream)
        pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        for field in (24, 32) if self.transposed else ():  # the shape and the strides
            pair = (ctypes.c_int64 * 2).from_address(ctypes.c_void_p.from_address(tensor + field).value)
            pair[:] = pair[::-1]
        return capsule


@pytest.mark.parametrize("options", [{}, {"accumulate": 2, "clip_norm": 0.5}])
def test_replayed_steps_follow_the_reference(options):
    gpu, plain = on_both(
        lambda device: trainer_for(classifier(), device=device, optimizer=ig.optim.AdamW(lr=0.01), **options)
    )
    for step in range(8):
        batch = examples(16 if step != 5 else 40, seed=step)  # a larger batch moves the arena
        gpu.optimizer.lr = plain.optimizer.lr = 0.01 / (1 + step)
        assert_close(gpu.step(batch)["loss"], plain.step(batch)["loss"])
    assert_same_weights(gpu, plain)


def test_all_weights_are_updated_by_one_kernel():
    trainer = trainer_for(classifier(), device="cuda", optimizer=ig.optim.AdamW(), profile=True)
    for _ in range(3):
        trainer.step(examples(16))
    profile = trainer.report()["profile"]
    updates = [kernel["name"].partition(" [")[0] for kernel in profile if "update" in kernel["name"]]
    assert updates == ["cuda_bundle adam_update"]
    assert sum(kernel["seconds"] for kernel in profile) > 0


def test_a_failed_replay_changes_nothing():
    gpu, plain = on_both(lambda device: trainer_for(classifier(), device=device, optimizer=ig.optim.AdamW(lr=0.01)))
    good = examples(16)
    for _ in range(3):
        gpu.step(good), plain.step(good)
    for bad, message in [({"labels": good["labels"] + 7}, "label"), ({"x": good["x"] * np.nan}, "the loss is nan")]:
        with pytest.raises(ig.InputError, match=message) as found:
            gpu.step(good | bad)
        with pytest.raises(ig.InputError) as expected:
            plain.step(good | bad)
        assert str(found.value) == str(expected.value)
    assert_close(gpu.step(good)["loss"], plain.step(good)["loss"])
    assert_same_weights(gpu, plain)


def test_the_host_reads_and_writes_resident_state(tmp_path):
    def make(device):
        return trainer_for(classifier(), device=device, optimizer=ig.optim.AdamW(lr=0.01))

    gpu, plain = on_both(make)
    batch = examples(16)
    for trainer in (gpu, plain):
        trainer.step(batch)
        trainer.set_weights({"b2": normal(3, seed=4)})
        trainer.step(batch)
    gpu.save_checkpoint(tmp_path / "run.ckpt")
    gpu.step(batch)
    gpu.load_checkpoint(tmp_path / "run.ckpt")
    for trainer in (gpu, plain):
        trainer.compute_gradients(batch)
    assert_close(gpu.gradients()["w1"], plain.gradients()["w1"])
    for trainer in (gpu, plain):
        trainer.apply_gradients()
    assert_same_weights(gpu, plain)


def test_arrays_stay_on_the_gpu():
    session = ig.InferenceSession(parse(DOUBLE), device="cuda")
    x = normal(3, 5)
    fed, out = Foreign(x), Foreign(np.zeros_like(x))
    (y,) = session.run(None, {"x": fed}, on_device=True)
    assert (y.shape, y.dtype, y.device, y.__dlpack_device__(), fed.streams) == (
        (3, 5),
        np.float32,
        "cuda:0",
        (2, 0),
        [1],
    )
    session.run_into({"y": out}, {"x": y})
    assert_close(out.array.numpy(), 4 * x)
    session.run_into({"y": y}, {"x": y})
    assert_close(y.numpy(), 4 * x)
    assert_close(session.run(None, {"x": Foreign(x, transposed=True)})[0], 2 * x.T)
    with pytest.raises(ig.InputError, match="contiguous"):
        session.run_into({"y": Foreign(x.T.copy(), transposed=True)}, {"x": x})
    with pytest.raises(ig.InputError, match="cuda:0"):
        ig.InferenceSession(parse(DOUBLE), device="reference").run(None, {"x": fed})


def test_large_feeds_are_read_wherever_they_lie():
    session = ig.InferenceSession(parse(DOUBLE), device="cuda")
    feeds = [Foreign(np.full((512, 512), i, np.float32)) for i in range(11)]  # more places than there are graphs
    for i in [0, 0, 0, *range(11), 3]:
        assert (session.run(None, {"x": feeds[i]})[0] == 2 * i).all()


def test_threads_share_a_session():
    session = ig.InferenceSession(parse(DOUBLE), device="cuda")
    feeds = [normal(1 + i % 3, 5, seed=i) for i in range(24)]
    with ThreadPoolExecutor(2) as pool:
        for x, (y,) in zip(feeds, pool.map(lambda x: session.run(None, {"x": x}), feeds), strict=True):
            assert_close(y, 2 * x)


def gradients_on_both(model, feeds, **options):
    """The loss and the gradients of the third step, which is replayed."""
    anchors = [f"{weight.name}.grad" for weight in model.graph.initializer if weight.name.startswith("w")]
    trainable = [anchor.removesuffix(".grad") for anchor in anchors]
    loss = ig.losses.MeanSquaredError("y", "target")
    gpu, plain = on_both(
        lambda device: trainer_for(
            model,
            device=device,
            loss=loss,
            anchors=anchors,
            trainable=trainable,
            optimizer=ig.optim.SGD(lr=0.01, momentum=0.9),
            **options,
        )
    )
    for _ in range(3):
        found, expected = gpu.step(feeds), plain.step(feeds)
    tolerance = 0.04 if options.get("precision") == "bf16" else 1e-4
    for name, value in expected.items():
        assert np.linalg.norm(found[name] - value) <= tolerance * np.linalg.norm(value), name
    return gpu.report()


@pytest.mark.parametrize(
    ("precision", "x", "w", "settings", "y"),
    [
        ("native", (2, 4, 6, 6), (4, 4, 3, 3), "pads = [1, 1, 1, 1]", (2, 4, 6, 6)),
        ("bf16", (2, 4, 6, 6), (4, 2, 3, 3), "pads = [0, 1, 2, 1], group = 2", (2, 4, 6, 6)),
        ("native", (2, 4, 17), (4, 1, 3), "strides = [2], dilations = [2], group = 4", (2, 4, 2)),
    ],
)
def test_convolutions(precision, x, w, settings, y):
    model = parse(
        f"(float{list(x)} x) => (y) {{ h = Conv<{settings}>(x, w1)  t = Tanh(h)  y = Conv<{settings}>(t, w2) }}",
        w1=normal(*w) / 4,
        w2=normal(*w, seed=1) / 4,
    )
    gradients_on_both(model, {"x": normal(*x), "target": normal(*y)}, precision=precision)


@on_stand_in
@pytest.mark.parametrize(("channels", "reason"), [(5, "NOT_SUPPORTED"), (7, "EXECUTION_FAILED")])
def test_a_refused_convolution_runs_anyway_and_says_why(caplog, channels, reason):
    shape = (2, channels, 6, 6)
    test_convolutions("native", shape, (channels, channels, 3, 3), "pads = [1, 1, 1, 1]", shape)
    assert re.search(f"because cuDNN [0-9 ]+ refuses it: .*CUDNN_STATUS_{reason}", caplog.text)


@pytest.mark.parametrize("mask", ["none", "causal", "fed"])
def test_attention_goes_to_cudnn(mask):
    causal, operands = int(mask == "causal"), "q, k, v, mask" if mask == "fed" else "q, k, v"
    model = parse(
        f"""(float[2,8,16] x, bool[2,1,8,8] mask) => (y) {{
            q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)
            y = Attention<is_causal = {causal}, q_num_heads = 4, kv_num_heads = 2>({operands}) }}""",
        opset=23,
        wq=normal(16, 32) / 4,
        wk=normal(16, 16) / 4,
        wv=normal(16, 16, seed=1) / 4,
    )
    seen = normal(2, 1, 8, 8) > -0.5
    seen[0, 0, 3] = False
    feeds = {"x": normal(2, 8, 16), "mask": seen, "target": normal(2, 8, 32)}
    profile = gradients_on_both(model, feeds, precision="bf16", profile=True)["profile"]
    kernels = [kernel["name"].split()[0] for kernel in profile]
    assert [name for name in kernels if "attention" in name] == ["cuda_attention", "cuda_attention_gradient"]
    assert any("sub+max" in name for name in kernels) == (mask == "fed")  # only that one is made into a bias


@pytest.mark.parametrize("precision", ["native", "bf16"])
def test_a_product_is_summed_piece_by_piece_under_a_limit(precision):
    model = parse(
        "(float[96,8] x) => (y) { h = MatMul(x, w1)  t = Tanh(h)  y = MatMul(t, w2) }",
        w1=normal(8, 64) / 3,
        w2=normal(64, 4) / 8,
    )
    feeds = {"x": normal(96, 8), "target": normal(96, 4)}
    assert gradients_on_both(model, feeds, precision=precision, memory_limit=20_000)["pieces"] > 1


@pytest.mark.parametrize("order", ["Add(p, wb)  y = Add(s, r)", "Add(r, p)  y = Add(s, wb)"])
@pytest.mark.parametrize("rows", [5, 21])
def test_a_product_adds_a_bias_and_a_stored_term(order, rows):
    model = parse(
        f"(float[{rows},16] x) => (y) {{ r = MatMul(x, w1)  t = Tanh(r)  p = MatMul(t, w2)  s = {order} }}",
        w1=normal(16, 16) / 4,
        w2=normal(16, 16, seed=1) / 4,
        wb=normal(16),
    )
    feeds = {"x": normal(rows, 16), "target": normal(rows, 16)}
    gradients_on_both(model, feeds)
    assert ig.InferenceSession(model, device="cuda").plan(None, {"x": feeds["x"]})["kernels"] == 3


def test_terms_are_added_to_a_product_that_cublas_refuses():
    many = 65536
    model = parse(f"(float[{many},2,2] x) => (y) {{ r = MatMul(x, x)  p = MatMul(r, x)  y = Add(p, x) }}")
    x = normal(many, 2, 2)
    assert_close(ig.InferenceSession(model, device="cuda").run(None, {"x": x})[0], x @ x @ x + x, 1e-4, 1e-4)


def test_a_recurrent_layer_is_replayed():
    model = parse(
        '(float[5,3,3] x) => (y) { "", y = GRU<hidden_size = 5>(x, w, wr) }',
        w=normal(1, 15, 3),
        wr=normal(1, 15, 5) / 2,
    )
    gradients_on_both(model, {"x": normal(5, 3, 3), "target": normal(1, 3, 5)})


def test_kernels_are_kept_on_disk(tmp_path):
    expected = "[array([[2., 2.]], dtype=float32)]\n"
    assert in_process(INTAGLIO_CUDA_CACHE=tmp_path) == expected
    entries = {path: (path.read_bytes(), path.stat().st_ino) for path in tmp_path.iterdir()}
    assert len(entries) == 2  # the kernel's, and its unit's
    assert in_process(INTAGLIO_CUDA_CACHE=tmp_path) == expected
    assert {path: (path.read_bytes(), path.stat().st_ino) for path in tmp_path.iterdir()} == entries

    unit = max(entries, key=lambda path: path.stat().st_size)
    unit.write_bytes(entries[unit][0][:-9] + b"?" * 9)
    assert in_process(INTAGLIO_CUDA_CACHE=tmp_path) == expected
    assert unit.read_bytes() == entries[unit][0]
    assert in_process(INTAGLIO_CUDA_CACHE=unit / "no folder") == expected


@on_stand_in
@pytest.mark.parametrize(
    ("present", "missing"), [(0, "NVIDIA's driver is missing"), (1, "NVRTC is missing"), (2, "cuBLASLt is missing")]
)
def test_a_missing_library_is_named(tmp_path, present, missing):
    for pattern in ["libcuda.so.*", "libnvrtc.so.*"][:present]:
        library = next(Path(os.environ["INTAGLIO_CUDA_LIBRARIES"]).glob(pattern))
        (tmp_path / library.name).symlink_to(library)
    said = in_process(INTAGLIO_CUDA_LIBRARIES=tmp_path)
    assert f'OptionError: device "cuda": {missing}' in said


def test_a_missing_gpu_is_named():
    with pytest.raises(ig.OptionError, match="there is no GPU 99"):
        ig.InferenceSession(parse(DOUBLE), device="cuda:99")
    with pytest.raises(ig.OptionError, match="there is no device"):
        ig.InferenceSession(parse(DOUBLE), device="cuda:-1")


@on_stand_in
def test_a_step_that_would_not_fit_gets_a_limit(monkeypatch, caplog):
    def plan():
        return trainer_for(classifier(), device="cuda").plan(examples(1 << 20))

    free = plan()
    monkeypatch.setenv("INTAGLIO_STAND_IN_MEMORY", str(free["arena_bytes"]))
    report = plan()
    assert report["arena_bytes"] <= report["memory_limit"] < free["arena_bytes"]
    assert (free["memory_limit"], "and the GPU has room for" in caplog.text) == (None, True)


def test_out_of_memory_says_how_much_was_needed():
    model = parse("(float[n,2] x) => (y) { t = Transpose(x)  h = MatMul(x, t)  y = MatMul(h, x) }")
    session = ig.InferenceSession(model, device="cuda", memory_limit="none")
    with pytest.raises(ig.Error, match=r"out of memory on cuda:0: 1(\.\d+)? TB are needed .* Set memory_limit"):
        session.run(None, {"x": np.ones((500_000, 2), np.float32)})
    assert_close(session.run(None, {"x": np.ones((3, 2), np.float32)})[0], np.full((3, 2), 6, np.float32))
