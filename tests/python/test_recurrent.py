"""RNN, GRU and LSTM."""

import numpy as np
import pytest

from helpers import assert_close, assert_gradients_match_differences, normal, one_node, run, run_in_onnxruntime

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
CASES = [
    ("RNN", {}),
    ("RNN", {"activations": ["Relu", "Softsign"], "direction": "bidirectional"}),
    ("GRU", {"direction": "reverse"}),
    ("GRU", {"linear_before_reset": 1, "direction": "bidirectional"}),
    ("GRU", {"activations": ["HardSigmoid", "LeakyRelu"], "activation_alpha": [0.3, 0.1], "activation_beta": [0.4]}),
    ("LSTM", {}),
    ("LSTM", {"direction": "bidirectional", "clip": 0.7}),
    ("LSTM", {"input_forget": 1, "direction": "reverse"}),
]


def layer(op, attributes, lengths, dtype):
    sides, width = 2 if attributes.get("direction") == "bidirectional" else 1, GATES[op] * 4
    shapes = {"X": (5, 3, 2), "W": (sides, width, 2), "R": (sides, width, 4), "B": (sides, 2 * width)}
    feeds = {name: normal(*shape, dtype=dtype) / 2 for name, shape in shapes.items()}
    feeds |= {"lengths": np.array(lengths, np.int32), "h": normal(sides, 3, 4, dtype=dtype)}
    if op == "LSTM":
        feeds |= {"c": normal(sides, 3, 4, seed=1, dtype=dtype), "P": normal(sides, 12, dtype=dtype)}
    outputs = ["y", "y_h", "y_c"][: 3 if op == "LSTM" else 2]
    return one_node(op, feeds, outputs=outputs, hidden_size=4, **attributes), feeds


@pytest.mark.parametrize("lengths", [[5, 5, 5], [2, 5, 1], [0, 3, 4]])
@pytest.mark.parametrize(("op", "attributes"), CASES)
def test_results_match_onnxruntime(op, attributes, lengths):
    model, feeds = layer(op, attributes, lengths, np.float32)
    for found, expected in zip(run(model, feeds), run_in_onnxruntime(model, feeds), strict=True):
        assert_close(found, expected)


@pytest.mark.parametrize("of", ["y", "y_h"])
@pytest.mark.parametrize(("op", "attributes"), CASES)
def test_gradients(op, attributes, of):
    model, feeds = layer(op, attributes, [2, 5, 1], np.float64)
    assert_gradients_match_differences(model, feeds, [name for name in feeds if name != "lengths"], of=of)
