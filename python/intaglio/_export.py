"""Writing models of standard operators only."""

from intaglio import _core

__all__: list[str] = []


class Exporting:
    _native: _core.TrainingSession
