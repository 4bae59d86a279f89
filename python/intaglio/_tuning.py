"""Fitting a pretrained model to a new task."""

import os
from collections.abc import Iterable
from dataclasses import dataclass

from intaglio import _core
from intaglio._arguments import ArgumentError, checked, integer, number, string, strings
from intaglio._model import Model, ModelLike, Path, native_model

__all__ = ["LoRA", "add_head", "cut", "replace_head"]


@dataclass(init=False)
class LoRA:
    """Low-rank adapters: each chosen product x·W becomes x·W + (alpha / rank) · x·A·B.

    `targets` are names or globs, as for `trainable`. A and B are trained in the place of the pretrained weights.
    """

    targets: list[str]
    rank: int
    alpha: float

    @checked
    def __init__(self, targets: Iterable[str], rank: int = 8, alpha: float = 16) -> None:
        self.targets = strings("targets", targets)
        self.rank = integer("rank", rank, least=1)
        self.alpha = number("alpha", alpha)


def native_lora(lora: LoRA | None) -> _core.LoRA | None:
    if not isinstance(lora, LoRA | None):
        raise ArgumentError(f"lora must be an intaglio.LoRA, not {lora!r}")
    return None if lora is None else _core.LoRA(lora.targets, lora.rank, lora.alpha)


def native_ties(tie: Iterable[tuple[str, str]] | None) -> list[tuple[str, str]] | None:
    if tie is None:
        return None
    pairs = [strings("tie", pair) for pair in tie] if isinstance(tie, Iterable) else [[]]
    if any(len(pair) != 2 for pair in pairs):
        raise ArgumentError(f"tie must be a list of pairs of names, not {tie!r}")
    return [(first, second) for first, second in pairs]


def _seed(seed: int) -> int:
    return integer("seed", seed, 0, 2**64 - 1)


@checked
def cut(model: ModelLike, outputs: Iterable[str]) -> Model:
    """The part of a model that makes these tensors, which become its outputs."""
    return Model(_core.cut(native_model(model), strings("outputs", outputs)))


@checked
def replace_head(model: ModelLike, num_classes: int, *, output: str | None = None, seed: int = 0) -> Model:
    """Gives the last layer new weights, for another number of classes. `output` chooses among several heads."""
    classes = integer("num_classes", num_classes)
    return Model(_core.replace_head(native_model(model), classes, string("output", output or ""), _seed(seed)))


@checked
def add_head(
    model: ModelLike,
    on: str | None = None,
    *,
    num_classes: int,
    pool: str | None = "mean",
    mask: str | None = None,
    output: str = "logits",
    axis: int | None = None,
    seed: int = 0,
) -> Model:
    """Adds a linear layer on the tensor `on`, or on the first output, and its result as a further output.

    `pool` makes one vector of the positions of a sequence or an image: "mean", "max", "first" (or "cls") or "last",
    over those where `mask` is not 0. With None, each position is classified. `axis` is that of the features.
    """
    return Model(
        _core.add_head(
            native_model(model),
            string("on", on or ""),
            integer("num_classes", num_classes),
            "none" if pool is None else string("pool", pool),
            string("mask", mask or ""),
            string("output", output),
            _seed(seed),
            None if axis is None else integer("axis", axis),
        )
    )


class Tuning:
    _native: _core.TrainingSession

    @checked
    def save_adapter(self, path: Path) -> None:
        """Writes the adapters, and all else that is trained, as safetensors."""
        self._native.save_adapter(os.fspath(path))

    @checked
    def load_adapter(self, path: Path) -> None:
        """Reads what `save_adapter` wrote. A file that does not fit the session is refused, and changes nothing."""
        self._native.load_adapter(os.fspath(path))
