"""What a step keeps out of the GPU's memory. Each model also trains as it does on the reference evaluator."""

import ml_dtypes
import numpy as np
import pytest

import intaglio as ig
from helpers import assert_close, normal, parse, trainer_for
from test_runtime import gradients_on_both, on_both


def kernels_of(model, feeds):
    """The bytes that each kernel moves, by its operations."""
    profile = gradients_on_both(model, feeds, precision="bf16", profile=True)["profile"]
    return [(set(kernel["name"].split()[0].split("+")), kernel["bytes"]) for kernel in profile]


def bytes_of(operation, kernels, elements):
    """For each element, in whole bytes, so that biases and other small operands do not count."""
    return [int(moved // elements) for operations, moved in kernels if operation in operations]


@pytest.mark.parametrize(
    ("activation", "function"), [('Gelu<approximate = "none">', "erf"), ('Gelu<approximate = "tanh">', "sigmoid")]
)
def test_an_activation_keeps_only_its_operand_for_its_gradient(activation, function):
    model = parse(
        f"(float[24,8] x) => (y) {{ h = MatMul(x, w1)  a = {activation}(h)  y = MatMul(a, w2) }}",
        opset=20,
        w1=normal(8, 64) / 3,
        w2=normal(64, 4) / 8,
    )
    kernels = kernels_of(model, {"x": normal(24, 8), "target": normal(24, 4)})
    assert bytes_of(function, kernels, 24 * 64) == [2 + 2, 2 + 2 + 2]


def test_the_parts_of_a_gradient_are_joined_in_16_bits():
    model = parse(
        """(float[24,8] x) => (y) {
            h = MatMul(x, w1)  a, b = Split<axis = 1, num_outputs = 2>(h)
            p = MatMul(a, w2)  q = MatMul(b, w3)  y = Mul(p, q) }""",
        opset=20,
        w1=normal(8, 64) / 3,
        w2=normal(32, 4) / 6,
        w3=normal(32, 4, seed=1) / 6,
    )
    kernels = kernels_of(model, {"x": normal(24, 8), "target": normal(24, 4)})
    assert max(bytes_of("concat", kernels, 24 * 64)) == 2 + 2


def test_the_operands_of_a_layer_are_joined_in_16_bits():
    model = parse(
        """(float[24,32] x) => (y) { t = Tanh(x)  j = Concat<axis = 1>(x, t)  y = MatMul(j, w) }""", w=normal(64, 4) / 8
    )
    kernels = kernels_of(model, {"x": normal(24, 32), "target": normal(24, 4)})
    assert max(bytes_of("concat", kernels, 24 * 64)) == 2 + 2


def test_a_type_with_no_zero_is_padded_after_it_is_widened():
    model = parse("(float8e8m0[3] x) => (y) { w = Cast<to = 1>(x)  y = Pad(w, pads) }", opset=24, pads=[1, 1])
    x = np.float32([1, 2, 4]).astype(ml_dtypes.float8_e8m0fnu)
    assert ig.InferenceSession(model, device="cuda").run(None, {"x": x})[0].tolist() == [0, 1, 2, 4, 0]


@pytest.mark.parametrize(("first", "element"), [("Conv", 2), ("Mul", 4)])
def test_max_pooling_takes_16_bits_only_after_a_layer(first, element):
    model = parse(
        f"""(float[2,8,8,8] x) => (y) {{
            h = {first}(x, w1)  a = Add(h, h)  p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(a)
            y = Conv(p, w2) }}""",
        w1=normal(8 if first == "Conv" else 1, 8, 1, 1, seed=1) / 3,
        w2=normal(8, 8, 1, 1) / 3,
    )
    kernels = kernels_of(model, {"x": normal(2, 8, 8, 8), "target": normal(2, 8, 4, 4)})
    for operation in ("max_pool", "max_pool_gradient"):
        assert bytes_of(operation, kernels, 2 * 8 * 4 * 4) == [4 * element + element + 1]


def test_the_gradient_of_a_bias_is_summed_where_its_terms_are_made():
    layers = 30  # so that the first layers' updates lie far from their gradients
    layer = """f{0} = Flatten<axis = 2>(a{0})  h{0} = Gemm(f{0}, w{0}, wb{0})
               r{0} = Reshape(h{0}, shape)  a{1} = Tanh(r{0})"""
    nodes = "  ".join(layer.format(i, i + 1) for i in range(layers))
    weights = {f"w{i}": np.eye(8, dtype=np.float32) + normal(8, 8, seed=i) / 9 for i in range(layers)}
    weights |= {f"wb{i}": normal(8, seed=i) / 9 for i in range(layers)}
    model = parse(f"(float[2,12,8] a0) => (y) {{ {nodes}  y = Neg(a{layers}) }}", shape=[2, 12, 8], **weights)
    kernels = kernels_of(model, {"a0": normal(2, 12, 8), "target": normal(2, 12, 8)})
    assert [operations for operations, _ in kernels if "reduce_sum" in operations and "mul" not in operations] == []


def test_a_cross_entropy_and_its_gradient_are_one_kernel():
    model = parse("(float[2,9,8] x) => (y) { y = MatMul(x, w) }", w=normal(8, 300) / 3)
    loss = ig.losses.CrossEntropy("y", "labels")
    gpu, plain = on_both(lambda device: trainer_for(model, device=device, loss=loss, profile=True))
    feeds = {"x": normal(2, 9, 8), "labels": np.arange(18).reshape(2, 9) * 17}
    feeds["labels"][0, :3] = -100
    for _ in range(3):
        assert_close(gpu.step(feeds)["loss"], plain.step(feeds)["loss"])
    assert_close(gpu.weights()["w"], plain.weights()["w"])
    assert sum("+exp+" in kernel["name"] for kernel in gpu.report()["profile"]) == 1


@pytest.mark.parametrize("precision", ["native", "bf16"])
@pytest.mark.parametrize("half", [32, 7])
def test_the_halves_of_a_gates_gradient_are_written_side_by_side(half, precision):
    model = parse(
        """(float[24,8] x) => (y) {
            h = MatMul(x, w1)  a, b = Split<axis = 1, num_outputs = 2>(h)
            s = Sigmoid(a)  g = Mul(s, b)  y = MatMul(g, w2) }""",
        opset=20,
        w1=normal(8, 2 * half) / 3,
        w2=normal(half, 4) / 6,
    )
    report = gradients_on_both(model, {"x": normal(24, 8), "target": normal(24, 4)}, precision=precision, profile=True)
    assert any("mul+" in kernel["name"] and "+concat" in kernel["name"] for kernel in report["profile"])


JOINS = {
    "a part that is only read": ("n = Neg(b)  y = Concat<axis = 2>(n, a)", 1),
    "along the first axis": ("n = Neg(b)  t = Abs(b)  y = Concat<axis = 0>(n, a, t, n)", 1),
    "a part that is also a result": ("z = Neg(b)  y = Concat<axis = 1>(a, z)", 1),
    "two of them": ("n = Neg(b)  y = Concat<axis = 1>(a, n)  z = Concat<axis = 2>(n, a)", 1),
    "one within the other": ("n = Neg(b)  j = Concat<axis = 1>(a, n)  y = Concat<axis = 2>(j, j)", 2),
    "a part that is turned": ("n = Neg(b)  t = Transpose<perm = [0, 2, 1]>(n)  y = Concat<axis = 1>(n, t)", 2),
    "unequal parts": ("n = Neg(b)  y = Concat<axis = 2>(n, x)", 2),
}


@pytest.mark.parametrize(("nodes", "kernels"), JOINS.values(), ids=JOINS)
def test_a_concat_joins_the_kernel_of_its_parts(nodes, kernels):
    outputs = "y, z" if "z =" in nodes else "y"
    model = parse(
        f"(float[3,8,16] x) => ({outputs}) {{ a, b = Split<axis = 2, num_outputs = 2>(x)  {nodes} }}", opset=20
    )
    gpu, plain = on_both(lambda device: ig.InferenceSession(model, device=device))
    feeds = {"x": normal(3, 8, 16)}
    for found, expected in zip(gpu.run(None, feeds), plain.run(None, feeds), strict=True):
        np.testing.assert_array_equal(found, expected)
    assert gpu.report()["kernels"] == kernels


@pytest.mark.parametrize(("kind", "dtype"), [("float16", np.float16), ("int64", np.int64), ("string", object)])
def test_a_copy_to_a_result_takes_no_launch_of_its_own(kind, dtype):
    model = parse(f"(float[2,4] a, {kind}[2,4] b) => (y, z) {{ y = Neg(a)  z = Identity(b) }}")
    session = ig.InferenceSession(model, device="cuda")
    a, b = normal(2, 4), np.array([list("3141"), list("5926")]).astype(dtype)
    y, z = session.run(None, {"a": a, "b": b})
    assert (y.tolist(), z.tolist(), session.report()["kernels"]) == ((-a).tolist(), b.tolist(), 1)
