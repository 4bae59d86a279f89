"""Low-rank adapters."""

import numpy as np
import onnx
import pytest

import intaglio as ig
from helpers import (
    assert_close,
    assert_same_arrays,
    classifier,
    examples,
    normal,
    parse,
    run_in_onnxruntime,
    trainer_for,
)

X, W = normal(5, 32), normal(32, 6) / 4
Q, SCALE, ZERO = np.round(W * 50).astype(np.int8), np.float32(0.02), np.int8(0)
DYNAMIC = "n, s, z = DynamicQuantizeLinear(x)"
STATIC = {"w": Q, "scale": SCALE, "zero": ZERO, "s": np.float32(0.03), "z": np.uint8(128)}
LAYERS = {
    "MatMul": ("y = MatMul(x, w)", {"w": W}),
    "Gemm": ("t = Transpose(x)  y = Gemm<transA=1, transB=1, alpha=0.5>(t, w, c)", {"w": W.T, "c": normal(6)}),
    "Transpose": ("i = Identity(w)  t = Transpose(i)  y = MatMul(x, t)", {"w": W.T}),
    "FusedMatMul": ("y = com.microsoft.FusedMatMul<transB=1>(x, w)", {"w": W.T}),
    "shared": ("a = MatMul(x, w)  m = ReduceMean(w)  y = Add(a, m)", {"w": W}),
    "DequantizeLinear": ("d = DequantizeLinear(w, scale)  y = MatMul(x, d)", {"w": Q, "scale": SCALE}),
    "MatMulInteger": (
        f"{DYNAMIC}  i = MatMulInteger(n, w, z)  r = Cast<to=1>(i)  both = Mul(s, scale)  y = Mul(r, both)",
        {"w": Q, "scale": SCALE},
    ),
    "MatMulIntegerToFloat": (
        f"{DYNAMIC}  y = com.microsoft.MatMulIntegerToFloat(n, w, s, scale, z)",
        {"w": Q, "scale": SCALE},
    ),
    "DynamicQuantizeMatMul": ("y = com.microsoft.DynamicQuantizeMatMul(x, w, scale)", {"w": Q, "scale": SCALE}),
    "MatMulNBits": (
        "y = com.microsoft.MatMulNBits<K=32, N=6, bits=4, block_size=16>(x, w, scales)",
        {"w": (normal(6, 2, 8) * 40 + 128).astype(np.uint8), "scales": np.full(12, 0.05, np.float32)},
    ),
    "QLinearMatMul": (
        "n = QuantizeLinear(x, s, z)  o = QLinearMatMul(n, s, z, w, scale, zero, wide, z) "
        "y = DequantizeLinear(o, wide, z)",
        STATIC | {"wide": np.float32(0.06)},
    ),
    "QGemm": (
        "n = QuantizeLinear(x, s, z)  o = com.microsoft.QGemm(n, s, z, w, scale, zero, , wide, z)"
        "  y = DequantizeLinear(o, wide, z)",
        STATIC | {"wide": np.float32(0.06)},
    ),
}
MERGED = ("MatMul", "Gemm", "Transpose", "FusedMatMul")


@pytest.mark.parametrize("kind", LAYERS)
def test_an_adapter_adds_x_a_b_and_is_saved_exactly(kind, caplog):
    nodes, weights = LAYERS[kind]
    model = parse(f"(float[n,32] x) => (float[n,6] y) {{ {nodes} }}", **weights)
    model.opset_import.add(domain="com.microsoft", version=1)
    (base,) = run_in_onnxruntime(model, {"x": X})
    step = 0.13 if kind.startswith("Q") else 1e-5  # of a quantised result
    trainer = trainer_for(model, loss="y", lora=ig.LoRA(["w"], rank=2, alpha=3), anchors=["y", "w.lora_A.grad"])
    assert trainer.trainable == ["w.lora_A", "w.lora_B"]
    assert_close(trainer.step({"x": X})["y"], base, atol=step)

    a, b = normal(32, 2) / 8, normal(2, 6) / 2
    trainer.set_weights({"w.lora_A": a, "w.lora_B": b})
    saved, out = trainer.model(), trainer.step({"x": X})
    factor = 0.75 if kind == "Gemm" else 1.5
    assert_close(out["y"], base + factor * X @ a @ b, atol=step)
    assert_close(out["w.lora_A.grad"], factor * X.T @ np.ones((5, 6)) @ b.T, atol=20 * step)
    assert_close(run_in_onnxruntime(saved, {"x": X})[0], out["y"], atol=step)
    assert_close(trainer.weights()["w"], weights["w"], 0, 0)
    onnx.checker.check_model(saved.to_bytes(), full_check=True)
    assert (onnx.load_from_string(saved.to_bytes()).graph.node == model.graph.node) == (kind in MERGED)
    assert (saved.weights().keys() == weights.keys()) == (kind in MERGED)
    assert ("cannot be merged" in caplog.text) == (kind not in MERGED)


def test_the_full_weight_is_never_formed():
    model = parse("(float[2,512] x) => (float[2,512] y) { y = MatMul(x, w) }", w=normal(512, 512))
    trainer = trainer_for(model, loss="y", lora=ig.LoRA("w"))
    trainer.step({"x": normal(2, 512)})
    assert trainer.report()["arena_bytes"] < normal(512, 512).nbytes / 10


def test_new_heads_and_what_trainable_names_are_trained_too():
    model = ig.load(ig.replace_head(classifier(), num_classes=4).to_bytes())
    adapters = ["w1.lora_A", "w1.lora_B"]
    trainer = trainer_for(model, lora=ig.LoRA(["*"]))
    assert trainer.trainable == ["w2", "b2", *adapters]
    assert "LoRA" in trainer.frozen["b1"]
    assert trainer_for(model, lora=ig.LoRA("w1"), trainable=["b1"], freeze=["w2"]).trainable == ["b1", "b2", *adapters]
    assert trainer_for(trainer.model(), lora=ig.LoRA("w1")).trainable == adapters


def test_an_adapter_is_saved_apart_and_loaded(tmp_path):
    model, path = ig.replace_head(classifier(), num_classes=3), tmp_path / "adapter.safetensors"
    trainer = trainer_for(model, lora=ig.LoRA("w1", rank=2))
    losses = [trainer.step(examples(32))["loss"] for _ in range(20)]
    assert losses[-1] < losses[0] / 2
    trainer.save_adapter(path)
    assert b'"w1"' not in path.read_bytes()
    other = trainer_for(model, lora=ig.LoRA("w1", rank=2), seed=1)
    other.load_adapter(path)
    assert_same_arrays(other.weights(), trainer.weights())

    for options, words in [
        ({"lora": ig.LoRA("w1", rank=2, alpha=1)}, "alpha"),
        ({"lora": ig.LoRA("w1", rank=2), "trainable": ["b1"]}, "lacks.*b1"),
        ({}, "lora="),
    ]:
        misfit = trainer_for(model, **options)
        before = misfit.weights()
        with pytest.raises(ig.Error, match=words):
            misfit.load_adapter(path)
        assert_same_arrays(misfit.weights(), before)


@pytest.mark.parametrize(
    ("lora", "words"),
    [
        (lambda: ig.LoRA(["b1"]), "b1"),
        (lambda: ig.LoRA([]), "names"),
        (lambda: ig.LoRA("*", rank=0), "rank"),
        (lambda: ig.LoRA("*", rank=2**40), "rank"),
        (lambda: ig.LoRA("*", alpha=float("nan")), "alpha"),
        (lambda: ig.LoRA("*", dropout=0.1), "dropout"),
        (lambda: ["w1"], "LoRA"),
    ],
)
def test_an_adapter_that_means_nothing_is_an_error(lora, words):
    with pytest.raises(ig.OptionError, match=words):
        trainer_for(classifier(), lora=lora())
