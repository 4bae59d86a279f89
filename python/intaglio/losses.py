"""What training minimises. Each loss takes a tensor of the model, and the name of the feed that holds its target."""

from intaglio import _core
from intaglio._arguments import checked, flag, integer, string

__all__ = ["CrossEntropy", "Loss", "MeanSquaredError"]


class Loss:
    """The base of all losses."""

    _native: _core.Loss


class CrossEntropy(Loss):
    """The mean cross-entropy of logits, with the classes along `axis`, against integer labels.

    Labels that equal `ignore_index` do not count. With `shift`, each position predicts the next one's label.
    """

    @checked
    def __init__(
        self, logits: str, labels: str, *, axis: int = -1, ignore_index: int = -100, shift: bool = False
    ) -> None:
        self._native = _core.cross_entropy(
            string("logits", logits),
            string("labels", labels),
            integer("axis", axis),
            integer("ignore_index", ignore_index),
            flag("shift", shift),
        )


class MeanSquaredError(Loss):
    """The mean of the squared differences. The two shapes must agree, up to a trailing 1."""

    @checked
    def __init__(self, prediction: str, target: str) -> None:
        self._native = _core.mean_squared_error(string("prediction", prediction), string("target", target))
