"""Optimizers, with the arguments, defaults and results of `torch.optim`."""

from typing import Any

from intaglio import _core
from intaglio._arguments import ArgumentError, checked, flag, number

__all__ = ["SGD", "AdamW", "Optimizer"]


class Optimizer:
    """The base of all optimizers. Their arguments are attributes, which can change between steps."""

    _native: _core.Optimizer

    def __getattr__(self, name: str) -> float:
        if name.startswith("_") or name not in self._native.settings():
            raise AttributeError(f"{type(self).__name__} has no setting {name!r}")
        return self._native.get(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_native" or hasattr(type(self), name):
            super().__setattr__(name, value)
        else:
            self._native.set(name, number(name, value))

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value:g}" for name, value in self._native.settings().items())
        return f"{type(self).__name__}({settings})"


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
    ) -> None:
        self._native = _core.sgd(
            number("lr", lr),
            number("momentum", momentum),
            number("dampening", dampening),
            number("weight_decay", weight_decay),
            flag("nesterov", nesterov),
        )


def _two_betas(betas: object) -> tuple[float, float]:
    if not isinstance(betas, tuple | list) or len(betas) != 2:
        raise ArgumentError(f"betas must be two numbers, not {betas!r}")
    return number("betas", betas[0]), number("betas", betas[1])


class AdamW(Optimizer):
    """Adam with decoupled weight decay."""

    @checked
    def __init__(
        self, lr: float = 1e-3, betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-8, weight_decay: float = 1e-2
    ) -> None:
        self._native = _core.adamw(
            number("lr", lr), _two_betas(betas), number("eps", eps), number("weight_decay", weight_decay)
        )

    @property
    def betas(self) -> tuple[float, float]:
        return self.beta1, self.beta2

    @betas.setter
    def betas(self, betas: tuple[float, float]) -> None:
        self.beta1, self.beta2 = AdamW(betas=betas).betas  # both are checked before either changes
