"""What training minimises. Each loss takes a tensor of the model, and the name of the feed that holds its target.

The results are those of `torch.nn.functional`, and `reduction` is "mean" or "sum". With `unsquash`, a loss that is
given the result of a Softmax or Sigmoid takes the logits before it. Losses can be weighted and added: `0.5 * a + b`.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from intaglio import _core
from intaglio._arguments import ArgumentError, checked, flag, integer, number, string
from intaglio._model import ModelLike, native_model

__all__ = [
    "CTC",
    "L1",
    "BinaryCrossEntropy",
    "Cosine",
    "CrossEntropy",
    "Custom",
    "Huber",
    "KLDivergence",
    "Loss",
    "MeanSquaredError",
    "NegativeLogLikelihood",
    "Tensor",
]


def _numbers(option: str, values: ArrayLike) -> list[float]:
    array = np.asarray(values)
    if array.dtype.kind not in "iuf" or array.ndim > 1 or array.size == 0:
        raise ArgumentError(f"{option} must be a list of numbers, not {values!r}")
    return [float(value) for value in array.ravel()]


_READERS: dict[str, Callable[[str, Any], float | str | list[float]]] = {
    **dict.fromkeys(("axis", "ignore_index", "blank"), integer),
    **dict.fromkeys(("label_smoothing", "delta", "margin"), number),
    **dict.fromkeys(("reduction", "labels", "input_lengths", "target_lengths"), string),
    **dict.fromkeys(("weight", "pos_weight"), _numbers),
}
_OPTIONAL = ("weight", "pos_weight", "labels", "input_lengths", "target_lengths")


def _setting(option: str, value: object) -> float | str | list[float]:
    return _READERS[option](option, value) if option in _READERS else int(flag(option, value))


class Loss:
    """The base of all losses."""

    _native: _core.Loss
    __array_ufunc__ = None  # so that NumPy's numbers leave the product to us

    def _make(self, name: str, prediction: str, target: str, **settings: object) -> None:
        given = {
            key: _setting(key, value) for key, value in settings.items() if value is not None or key not in _OPTIONAL
        }
        self._native = _core.named_loss(name, string("the prediction", prediction), string("the target", target), given)

    @staticmethod
    def _of(native: _core.Loss) -> "Loss":
        loss = Loss()
        loss._native = native
        return loss

    def __add__(self, other: "Loss | str") -> "Loss":
        if not isinstance(other, Loss | str):
            raise ArgumentError(f"only a loss or the name of a tensor can be added to a loss, not {other!r}")
        return self._of(self._native.plus((Tensor(other) if isinstance(other, str) else other)._native))

    def __radd__(self, other: str | int) -> "Loss":
        """`sum` starts from 0."""
        return self if isinstance(other, int) and other == 0 else Tensor(string("a term of a loss", other)) + self

    def __sub__(self, other: "Loss | str") -> "Loss":
        return -(-self + other)

    def __mul__(self, factor: float) -> "Loss":
        return self._of(self._native.times(number("the factor on a loss", factor)))

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "Loss":
        return self * (1 / divisor if number("the divisor of a loss", divisor) else np.inf)

    def __neg__(self) -> "Loss":
        return self * -1


class Tensor(Loss):
    """The sum of a tensor of the model. Its name alone does as well, except under a factor."""

    @checked
    def __init__(self, name: str) -> None:
        self._native = _core.Loss(string("name", name))


class CrossEntropy(Loss):
    """Of logits, with the classes along `axis`, against integer labels or probabilities of the logits' shape.

    Labels that equal `ignore_index` do not count. With `shift`, each position predicts the next one's label. `weight`
    has a number for each class.
    """

    @checked
    def __init__(
        self,
        logits: str,
        labels: str,
        *,
        axis: int = -1,
        ignore_index: int = -100,
        shift: bool = False,
        weight: ArrayLike | None = None,
        label_smoothing: float = 0,
        reduction: str = "mean",
        unsquash: bool = True,
    ) -> None:
        self._make(
            "cross-entropy",
            logits,
            labels,
            axis=axis,
            ignore_index=ignore_index,
            shift=shift,
            weight=weight,
            label_smoothing=label_smoothing,
            reduction=reduction,
            unsquash=unsquash,
        )


class NegativeLogLikelihood(Loss):
    """Of log-probabilities, against integer labels. The options are those of `CrossEntropy`."""

    @checked
    def __init__(
        self,
        log_probabilities: str,
        labels: str,
        *,
        axis: int = -1,
        ignore_index: int = -100,
        shift: bool = False,
        weight: ArrayLike | None = None,
        reduction: str = "mean",
        unsquash: bool = True,
    ) -> None:
        self._make(
            "nll",
            log_probabilities,
            labels,
            axis=axis,
            ignore_index=ignore_index,
            shift=shift,
            weight=weight,
            reduction=reduction,
            unsquash=unsquash,
        )


class BinaryCrossEntropy(Loss):
    """Of each element, against a target from 0 to 1.

    A prediction that is no Sigmoid's or Softmax's result is taken as logits, or without `from_logits` as
    probabilities. `weight` and `pos_weight` have one number, or one for each place along the last axis.
    """

    @checked
    def __init__(
        self,
        prediction: str,
        target: str,
        *,
        weight: ArrayLike | None = None,
        pos_weight: ArrayLike | None = None,
        from_logits: bool = True,
        reduction: str = "mean",
        unsquash: bool = True,
    ) -> None:
        self._make(
            "binary-cross-entropy",
            prediction,
            target,
            weight=weight,
            pos_weight=pos_weight,
            from_logits=from_logits,
            reduction=reduction,
            unsquash=unsquash,
        )


class MeanSquaredError(Loss):
    """The squared differences. The two shapes must agree, up to a trailing 1."""

    @checked
    def __init__(self, prediction: str, target: str, *, reduction: str = "mean") -> None:
        self._make("mse", prediction, target, reduction=reduction)


class L1(Loss):
    """The absolute differences."""

    @checked
    def __init__(self, prediction: str, target: str, *, reduction: str = "mean") -> None:
        self._make("l1", prediction, target, reduction=reduction)


class Huber(Loss):
    """Half the squared differences up to `delta`, and a straight line from there."""

    @checked
    def __init__(self, prediction: str, target: str, *, delta: float = 1, reduction: str = "mean") -> None:
        self._make("huber", prediction, target, delta=delta, reduction=reduction)


class KLDivergence(Loss):
    """Of the softmax of logits or log-probabilities, from the target's probabilities.

    "batchmean" divides by the size of the first axis, and "mean" by the number of elements.
    """

    @checked
    def __init__(
        self,
        prediction: str,
        target: str,
        *,
        axis: int = -1,
        log_target: bool = False,
        reduction: str = "batchmean",
        unsquash: bool = True,
    ) -> None:
        self._make("kl", prediction, target, axis=axis, log_target=log_target, reduction=reduction, unsquash=unsquash)


class Cosine(Loss):
    """1 - cos along `axis`. If the target is a tensor of the model, it gets a gradient too.

    `labels` names a feed of 1 and -1. A pair with -1 should be unlike, and costs what its cosine exceeds `margin` by.
    """

    @checked
    def __init__(
        self,
        prediction: str,
        target: str,
        *,
        axis: int = -1,
        labels: str | None = None,
        margin: float = 0,
        reduction: str = "mean",
    ) -> None:
        self._make("cosine", prediction, target, axis=axis, labels=labels, margin=margin, reduction=reduction)


class CTC(Loss):
    """Connectionist temporal classification, of logits or log-probabilities against labels [batch, longest].

    The logits are [batch, time, classes], or without `batch_first` [time, batch, classes]. The lengths name feeds or
    tensors. By default all frames count, and a target ends at its first negative label or blank.
    """

    @checked
    def __init__(
        self,
        logits: str,
        labels: str,
        *,
        input_lengths: str | None = None,
        target_lengths: str | None = None,
        blank: int = 0,
        zero_infinity: bool = False,
        batch_first: bool = True,
        reduction: str = "mean",
        unsquash: bool = True,
    ) -> None:
        self._make(
            "ctc",
            logits,
            labels,
            input_lengths=input_lengths,
            target_lengths=target_lengths,
            blank=blank,
            zero_infinity=zero_infinity,
            batch_first=batch_first,
            reduction=reduction,
            unsquash=unsquash,
        )


class Custom(Loss):
    """A loss that is a model of its own, such as a Builder makes. It is never part of the model that is saved.

    Each input of the formula reads the trained model's tensor of that name, or else a feed; `inputs` maps those that
    should read another name. The tensor `output`, by default the only output, is summed.
    """

    @checked
    def __init__(
        self, formula: ModelLike, *, output: str | None = None, inputs: Mapping[str, str] | None = None
    ) -> None:
        names = {
            string("each of inputs", key): string("each of inputs", name) for key, name in dict(inputs or {}).items()
        }
        self._native = _core.custom_loss(
            native_model(formula), "" if output is None else string("output", output), names
        )
