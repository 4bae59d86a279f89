"""Reading data."""

import os

from intaglio import _core
from intaglio._arguments import checked
from intaglio._arrays import Array
from intaglio._model import Path

__all__ = ["load_array"]


@checked
def load_array(path: Path) -> Array:
    """Reads a NumPy `.npy` or an IDX file, plain or gzipped."""
    return _core.load_array(os.fspath(path))
