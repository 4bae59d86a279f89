"""One random case: a model with its feeds, a task to do with it, and the options to do it under."""

import math
import os

import numpy as np
import onnx

import intaglio as ig

from . import recipes
from .net import FLOATS, NORMALS, Net, UnsuitableError
from .tasks import TASKS, forward, gradient, training

DEVICE = os.environ.get("INTAGLIO_TEST_DEVICE", "cpu")
MOST_STEPS = 8
KEPT_GROUPS = 3  # the settings, the options and the outputs; each further group is a step
OPSETS = [21, 11, 12, 13, 14, 17, 18, 18, 19, 20, 22, 23, 23, 23, 24]
# The lengths of axes, and the most elements in a tensor.
SMALL = ([2, 1, 3, 4, 5, 2, 3, 8], 3000)
ODD = ([2, 1, 3, 1, 0, 7], 3000)
ROWS = ([2, 1, 3, 16, 17, 33, 7, 64], 8000)
LARGE = ([2, 1, 3, 48, 65, 130, 257, 400, 1031], 80_000)
SCALES = [SMALL] * 22 + [ROWS] * 20 + [ODD] * 6 + [LARGE] * 2
OPTIONAL_PATTERNS = [pattern for pattern in ig.patterns() if not pattern.mandatory]


def draw_patterns(choose, flavour):
    """A level, or switches at random."""
    level = choose.pick(["default"] * 5 + ["all", "minimal", None, None, None])
    # Always as many draws, so that a seed keeps its graph when a pattern is added.
    drawn = [choose.pick([None, *OPTIONAL_PATTERNS]) for _ in range(0 if level else 6)]
    switches = {pattern.name: not pattern.enabled for pattern in drawn if pattern}
    if flavour == "extreme" and level != "minimal":
        return switches | {"Winograd": False}  # it turns all of a tile with an infinity into NaN
    return level or switches


class Case:
    def __init__(self, choices, targets):
        choices.begin_group()
        self.task = choices.pick(TASKS)
        dtype = choices.pick(["float32"] * 12 + ["float64", "float16"])
        # Only the plain task is defined where numbers are not finite.
        flavour = choices.pick(["plain"] * 5 + ["ties", "extreme" if self.task is forward else "plain"])
        sizes, most_elements = choices.pick(SCALES)
        special = choices.pick([None] * 490 + [recipes.layers.winograd] * 9 + [recipes.layers.large_weight])
        net = self.net = Net(
            choices, choices.pick(OPSETS), dtype, sizes, 300_000 if special else most_elements, flavour
        )
        if special is recipes.layers.large_weight and flavour != "extreme":
            self.task = training
        results = [self._attempt(special)] if special else []
        net.most_elements = max(most_elements, 30_000 if special else 0)

        choices.begin_group()
        self.target = choices.pick(targets)
        self.options = {"threads": choices.pick([1, 1, 1, 2, 2, 3]), "patterns": draw_patterns(choices, flavour)}
        if choices.one_in(12):
            self.options["recompute"] = {"*": True}
        if choices.one_in(40) and flavour == "plain":
            self.options["precision"] = "bf16"
        self.share_of_arena = choices.pick([None, None, None, 0.8, 0.5, 0.01])
        self.variant = [choices.below(60) for _ in range(3)]
        self.strip_bytes = ["", "", "", "1", "16", "256"][sum(self.variant) % 6]  # so that small tensors form chains
        if DEVICE != "cpu":
            self.options["device"] = DEVICE
            if flavour == "plain" and sum(self.variant) % 3 == 0:  # much of a GPU's back end serves only 16 bits
                self.options["precision"] = "bf16"

        choices.begin_group()
        ends = [[choices.below(64) for _ in range(choices.below(3))] for _ in range(2)]
        results += [recipes.step(net) for _ in choices.further_groups(3 if special else MOST_STEPS)]
        self._finish([y for y in results if y] or [net.op("Neg", net.fed(np.ones(2, dtype)))], *ends)

    def _attempt(self, recipe):
        try:
            return recipe(self.net, self.net.choices)
        except UnsuitableError:
            return None

    def _finish(self, results, fetched, differentiated):
        """The outputs are the results that nothing reads, and a few others. Their weighted sum is the score."""
        net = self.net
        read = {name for node in net.nodes for name in node.input}
        made = {name for node in net.nodes for name in node.output}
        inner = [x for x in net.tensors if x.name in made]
        outputs = [y for y in results if y.name not in read or y is results[-1]] + [
            inner[-1 - i % len(inner)] for i in fetched
        ]
        outputs = list(dict.fromkeys(y for y in outputs if y.name in made)) or inner[-1:]
        self.score = self._score(outputs) if self.task is not forward else None
        self.model, needed = net.model(outputs + [self.score] * bool(self.score))
        self.outputs = [y.name for y in self.model.graph.output]
        self.feeds = {name: array for name, array in net.feeds.items() if name in needed}
        self.weights = {name: w for name, w in net.weights.items() if name in needed and w.dtype.name in FLOATS}
        self.reals = {name: x for name, x in self.feeds.items() if x.dtype.name in FLOATS and not name.startswith("dy")}
        inner = [x.name for x in inner if x.name in needed and x.dtype in FLOATS and x.is_tame]
        self.inner = list(dict.fromkeys(inner[-1 - i % len(inner)] for i in differentiated[1:] if inner))
        self.dtypes = {net.all[name].dtype for name in needed}
        if not self.score or not (self.reals or self.weights):
            self.task = forward
        elif self.task is training and not self.weights:
            self.task = gradient
        if net.flavour == "extreme":
            for x in self.reals.values():
                x.flat[:: max(x.size // 2, 7)] = [np.inf, -np.inf, np.nan, 3e4][(self.variant[0] + x.size) % 4]

    def _score(self, outputs):
        net, terms = self.net, []
        net.most_elements = math.inf
        for y in outputs:
            if y.dtype in FLOATS and y.is_tame:
                dy = net.tensor("dy", y.dtype, y.shape)
                net.feeds[dy.name] = NORMALS[-y.size - 1 : -1].reshape(y.shape).astype(y.dtype)
                total = net.op("ReduceSum", y * dy, keepdims=0)
                terms.append(total if y.dtype == net.dtype else total.cast(net.dtype))
        return net.op("Sum", *terms) if terms else None

    def __str__(self):
        options = self.options | {
            "target": self.target,
            "strip": self.strip_bytes,
            "share of arena": self.share_of_arena,
        }
        title = f"{self.task.__name__} {self.variant}, {self.net.flavour} data, {options}"
        return f"{title}\n{onnx.printer.to_text(self.model)}"
