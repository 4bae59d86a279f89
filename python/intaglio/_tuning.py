"""Fitting a pretrained model to a new task."""

from intaglio import _core

__all__: list[str] = []


class Tuning:
    _native: _core.TrainingSession
