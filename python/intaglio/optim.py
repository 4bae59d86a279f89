"""Optimizers, with the arguments, defaults and results of `torch.optim`.

All of them also take `groups`, a map from the names or globs of weights to settings of their own, and `bf16_state`,
which stores the moments as bfloat16.
"""

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np

from intaglio import _core
from intaglio._arguments import ArgumentError, checked, flag, number, string

__all__ = ["SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "Lamb", "Muon", "Optimizer", "RMSprop"]

Groups = Mapping[str, Mapping[str, Any]]

# The arguments that stand for several settings.
_TUPLES = {"betas": ("beta1", "beta2"), "ns_coefficients": ("ns_a", "ns_b", "ns_c")}
_ADJUSTMENTS = ("original", "match_rms_adamw")


def _settings(arguments: object) -> dict[str, float]:
    if not isinstance(arguments, Mapping):
        raise ArgumentError(f"a group must map settings to their values, not {arguments!r}")
    settings: dict[str, float] = {}
    for name, value in arguments.items():
        if parts := _TUPLES.get(name):
            if not isinstance(value, tuple | list) or len(value) != len(parts):
                raise ArgumentError(f"{name} must be {'two' if len(parts) == 2 else 'three'} numbers, not {value!r}")
            settings |= {part: number(name, each) for part, each in zip(parts, value, strict=True)}
        elif name == "adjust_lr_fn":
            if value is not None and value not in _ADJUSTMENTS:
                raise ArgumentError(f"adjust_lr_fn must be one of {_ADJUSTMENTS}, not {value!r}")
            settings["match_rms_adamw"] = value == "match_rms_adamw"
        else:
            settings[string("a setting", name)] = (
                flag(name, value) if isinstance(value, np.bool_) else number(name, value)
            )
    return settings


def _argument(settings: dict[str, float], name: str) -> Any:
    """The inverse of `_settings`. It raises a KeyError for what they do not hold."""
    if name == "adjust_lr_fn":
        return _ADJUSTMENTS[int(settings["match_rms_adamw"])]
    return tuple(settings[part] for part in _TUPLES[name]) if name in _TUPLES else settings[name]


class _Group(MutableMapping[str, Any]):
    """The settings of one group, which can be changed in place."""

    def __init__(self, native: _core.Optimizer, weights: str) -> None:
        self._native, self._weights = native, weights

    def _own(self) -> dict[str, float]:
        return dict(self._native.groups())[self._weights]

    def __getitem__(self, name: str) -> Any:
        return _argument(self._own(), name)

    def __setitem__(self, name: str, value: Any) -> None:
        self._native.group(self._weights, _settings({name: value}))

    def __delitem__(self, name: str) -> None:
        gone = _settings({name: self[name]})
        _Groups(self._native)[self._weights] = {key: value for key, value in self._own().items() if key not in gone}

    def __iter__(self) -> Iterator[str]:
        return iter(self._own())

    def __len__(self) -> int:
        return len(self._own())

    def __repr__(self) -> str:
        return repr(self._own())


class _Groups(MutableMapping[str, Any]):
    def __init__(self, native: _core.Optimizer) -> None:
        self._native = native

    def replace(self, groups: object) -> None:
        if not isinstance(groups, Mapping):
            raise ArgumentError(f"groups must map names or globs to settings, not {groups!r}")
        self._native.set_groups(
            [(string("a group's name", weights), _settings(own)) for weights, own in groups.items()]
        )

    def __getitem__(self, weights: str) -> _Group:
        if weights not in dict(self._native.groups()):
            raise KeyError(weights)
        return _Group(self._native, weights)

    def __setitem__(self, weights: str, settings: Mapping[str, Any]) -> None:
        self.replace({**dict(self._native.groups()), weights: settings})

    def __delitem__(self, weights: str) -> None:
        groups = dict(self._native.groups())
        del groups[weights]
        self.replace(groups)

    def __iter__(self) -> Iterator[str]:
        return iter(dict(self._native.groups()))

    def __len__(self) -> int:
        return len(self._native.groups())

    def __repr__(self) -> str:
        return repr(dict(self._native.groups()))


class Optimizer:
    """The base of all optimizers. Their arguments are attributes, which can change between steps."""

    _native: _core.Optimizer

    def _make(self, name: str, arguments: dict[str, Any]) -> None:
        """`arguments` are the constructor's `locals()`."""
        own = {key: value for key, value in arguments.items() if key not in ("self", "groups")}
        self._native = _core.Optimizer(name, _settings(own))
        self.groups = {} if arguments["groups"] is None else arguments["groups"]

    @property
    def groups(self) -> MutableMapping[str, Any]:
        """Settings for the weights that a name or glob matches, as a dict of dicts that can be changed in place.

        Where groups overlap, the later one wins.
        """
        return _Groups(self._native)

    @groups.setter
    def groups(self, groups: Groups) -> None:
        _Groups(self._native).replace(groups)

    @property
    def lr_factor(self) -> float:
        """Multiplies every learning rate, those of groups too. It is what a schedule sets."""
        return self._native.lr_factor()

    @lr_factor.setter
    def lr_factor(self, factor: float) -> None:
        self._native.set_lr_factor(number("lr_factor", factor))

    def __getattr__(self, name: str) -> Any:
        try:
            return _argument({} if name.startswith("_") else self._native.settings(), name)
        except KeyError:
            raise AttributeError(f"{type(self).__name__} has no setting {name!r}") from None

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_native" or hasattr(type(self), name):
            super().__setattr__(name, value)
        else:
            self._native.set(_settings({name: value}))

    def __repr__(self) -> str:
        settings = [f"{name}={value:g}" for name, value in self._native.settings().items()]
        return f"{type(self).__name__}({', '.join(settings + [f'groups={self.groups}'] * bool(self.groups))})"


class SGD(Optimizer):
    """Stochastic gradient descent, with optional momentum."""

    @checked
    def __init__(
        self,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        bf16_state: bool = False,
        groups: Groups | None = None,
    ) -> None:
        self._make("SGD", locals())


class Adam(Optimizer):
    """Adam, and with `amsgrad` AMSGrad. The decay is an L2 term in the gradient, unless it is decoupled."""

    @checked
    def __init__(
        self,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        decoupled_weight_decay: bool = False,
        maximize: bool = False,
        bf16_state: bool = False,
        groups: Groups | None = None,
    ) -> None:
        self._make("Adam", locals())


class AdamW(Optimizer):
    """Adam with decoupled weight decay."""

    @checked
    def __init__(
        self,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        bf16_state: bool = False,
        groups: Groups | None = None,
    ) -> None:
        self._make("AdamW", locals())


class Adamax(Optimizer):
    """Adam with the infinity norm in place of the root mean square."""

    @checked
    def __init__(
        self,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        bf16_state: bool = False,
        groups: Groups | None = None,
    ) -> None:
        self._make("Adamax", locals())


class Adagrad(Optimizer):
    """Divides by the root of the sum of all squared gradients so far."""

    @checked
    def __init__(
        self,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
        bf16_state: bool = False,
        groups: Groups | None = None,
    ) -> None:
        self._make("Adagrad", locals())


class Adadelta(Optimizer):
    """Scales by the ratio of two root mean squares, those of the steps and of the gradients."""

    @checked
    def __init__(
        self,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        bf16_state: bool = False,
        groups: Groups | None = None,
    ) -> None:
        self._make("Adadelta", locals())


class RMSprop(Optimizer):
    """Divides by the gradient's root mean square, or with `centered` by its standard deviation."""

    @checked
    def __init__(
        self,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
        bf16_state: bool = False,
        groups: Groups | None = None,
    ) -> None:
        self._make("RMSprop", locals())


class Lamb(Optimizer):
    """Adam's step and the decay, scaled for each weight by the ratio of its norm to theirs (You et al., 2020).

    A positive `max_weight_norm` is the most that a weight's norm counts for.
    """

    @checked
    def __init__(
        self,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0,
        *,
        bias_correction: bool = True,
        max_weight_norm: float = 0,
        maximize: bool = False,
        bf16_state: bool = False,
        groups: Groups | None = None,
    ) -> None:
        self._make("Lamb", locals())


class Muon(Optimizer):
    """Momentum, orthogonalised by the Newton-Schulz iteration.

    A weight is read as a matrix whose rows are its first axis that is longer than 1. Vectors, and weights in a group
    with `orthogonalize` false, take AdamW's update, with `betas`.
    """

    @checked
    def __init__(
        self,
        lr: float = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.7750, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        maximize: bool = False,
        bf16_state: bool = False,
        groups: Groups | None = None,
    ) -> None:
        self._make("Muon", locals())
