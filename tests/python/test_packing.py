"""Packed codes and GGUF's blocks, against ONNX's reference implementation."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS

import intaglio as ig
from helpers import one_node, run


@pytest.mark.parametrize("word", [TensorProto.UINT8, TensorProto.UINT32])
@pytest.mark.parametrize(
    "code", [{"bits": 1}, {"bits": 7}, {"bits": 8}, {"radix": 3, "group_size": 39}, {"radix": 200, "group_size": 3}]
)
def test_packing_and_unpacking(code, word):
    x = np.random.default_rng(0).integers(0, code.get("radix") or 2 ** code["bits"], (2, 100, 3)).astype(np.uint8)
    model = one_node("Pack", {"x": x}, opset=29, axis=1, output_type=word, **code)
    packed = {"x": run(model, {"x": x})[0]}
    np.testing.assert_array_equal(packed["x"], ReferenceEvaluator(model).run(None, {"x": x})[0], strict=True)
    unpacked = run(one_node("Unpack", packed, [100], opset=29, axis=-2, **code), packed)[0]
    np.testing.assert_array_equal(unpacked, x, strict=True)


@pytest.mark.parametrize("name", GGUF_FORMATS)
def test_block_formats(name):
    elements, size = GGUF_BLOCK_SIZES[GGUF_FORMATS[name]]
    feeds = {"x": np.random.default_rng(0).integers(0, 256, 200 * size, np.uint8)}
    model = one_node("DequantizePacked", feeds, opset=29, format=name, shape=[100, 2 * elements])
    if name.startswith(("gguf:iq1", "gguf:iq2", "gguf:iq3")):
        with pytest.raises(ig.ModelError, match=f"{name}.*not supported"):
            run(model, feeds)
        return
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(model).run(None, feeds)[0]
    np.testing.assert_allclose(run(model, feeds)[0], expected, 1e-6, strict=True)


@pytest.mark.parametrize(
    ("op", "constants", "attributes", "message"),
    [
        ("Pack", [], {"bits": 2}, "code 9"),
        ("Pack", [], {"bits": 4, "radix": 16}, "either"),
        ("Pack", [], {"radix": 2, "group_size": 63}, "63 bits"),
        ("Unpack", [9], {"bits": 4}, "9 codes take 5 words"),
        ("DequantizePacked", [], {"format": "gguf:q4_0", "shape": [32]}, "takes 18 bytes"),
    ],
)
def test_what_does_not_fit_is_refused(op, constants, attributes, message):
    feeds = {"x": np.full(4, 9, np.uint8)}
    with pytest.raises(ig.Error, match=message):
        run(one_node(op, feeds, constants, opset=29, **attributes), feeds)
