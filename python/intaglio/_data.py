"""Reading data. The keywords mean what the command line's flags of the same names do."""

import os
from collections.abc import Iterable, Sequence

import numpy as np

from intaglio import _core
from intaglio._arguments import checked, flag, integer, string, strings
from intaglio._arrays import Array
from intaglio._model import ModelLike, Path, native_model
from intaglio._session import give_notice
from intaglio.errors import OptionError

__all__ = ["Images", "Table", "class_names", "load_array", "load_arrays", "load_images", "load_table"]

Names = str | Iterable[str]


class _Described:
    def __init__(self, native: _core.Examples) -> None:
        self.target = native.target or None
        """The name that the loss needs."""
        self.classes = native.classes
        """The names that the labels 0, 1, ... stand for, if they have any."""
        self.metadata = native.metadata
        """For `Model.with_metadata`: with it, later data is read in the same way."""


class Table(_Described, dict[str, Array]):
    """An array for each input of a model, and one for the target."""

    def __init__(self, native: _core.Examples) -> None:
        super().__init__(native)
        self.update(native.arrays())


class Images(_Described):
    """Image files, which `fit` and `evaluate` take as data."""

    def __init__(self, native: _core.Examples) -> None:
        super().__init__(native)
        self.files = native.files()
        self._dataset = native.dataset()

    def __len__(self) -> int:
        return self._dataset.size()

    @checked
    def batch(self, indices: Iterable[int], *, seed: int | None = None) -> dict[str, Array]:
        """These images and their labels. With a seed they are augmented."""
        key = None if seed is None else integer("seed", seed, 0, 2**64 - 1)
        return self._dataset.batch([integer("an index", index) for index in indices], key)


@checked
def load_array(path: Path) -> Array:
    """Reads a NumPy `.npy` or an IDX file, plain or gzipped."""
    return _core.load_array(os.fspath(path))


@checked
def load_arrays(path: Path) -> dict[str, Array]:
    """Reads the named arrays of a NumPy `.npz` or a safetensors file."""
    return _core.load_arrays(os.fspath(path))


@checked
def class_names(model: ModelLike) -> list[str]:
    """The names of a model's classes, from its metadata or from its classifier's attributes, or none."""
    return _core.class_names(native_model(model))


@checked
def load_table(
    path: Path,
    model: ModelLike,
    *,
    target: Names | None = None,
    columns: Names = (),
    ignore: Names = (),
    classify: bool | None = None,
    classes: Iterable[str] = (),
    prediction: str = "",
    fed: Names = (),
    separator: str = "",
    decimal: str = "",
    encoding: str = "",
    header_row: int | None = None,
) -> Table:
    """Reads a CSV file for a model. An input that is named like a column takes it, and one other input takes the rest.

    `classify` says whether the target holds classes; by default words do. `fed` names inputs that get other data.
    """
    return Table(
        _core.load_table(
            os.fspath(path),
            native_model(model),
            None if target is None else strings("target", target),
            strings("columns", columns),
            strings("ignore", ignore),
            None if classify is None else flag("classify", classify),
            strings("classes", classes),
            string("prediction", prediction),
            strings("fed", fed),
            string("separator", separator),
            string("decimal", decimal),
            string("encoding", encoding),
            None if header_row is None else integer("header_row", header_row, 0),
            give_notice,
        )
    )


def _spelled(normalize: str | tuple[float | Sequence[float], float | Sequence[float]]) -> str:
    if isinstance(normalize, str):
        return normalize
    if len(normalize) != 2:
        raise OptionError(f"normalize must be a name or (mean, std), not {normalize!r}")
    return ",".join(repr(float(number)) for part in np.broadcast_arrays(*normalize) for number in part.flat)


@checked
def load_images(
    path: Path,
    model: ModelLike,
    *,
    normalize: str | tuple[float | Sequence[float], float | Sequence[float]] = "",
    image_size: int | Sequence[int] = (),
    augment: Names = (),
    target: str | None = "labels",
    classes: Iterable[str] = (),
    prediction: str = "",
    fed: Names = (),
    threads: int | None = None,
) -> Images:
    """Opens a folder with a subfolder of JPEG or PNG images for each class; with `target=None`, any folder or image.

    `normalize` is "imagenet", "unit", "none" or (mean, std), and `augment` takes "flip" and "crop".
    """
    return Images(
        _core.load_images(
            os.fspath(path),
            native_model(model),
            [integer("image_size", side, 1) for side in np.ravel(image_size)],
            _spelled(normalize),
            [name for names in strings("augment", augment) for name in names.split(",")],
            "" if target is None else string("target", target),
            strings("classes", classes),
            string("prediction", prediction),
            strings("fed", fed),
            0 if threads is None else integer("threads", threads, 1, 1024),
            give_notice,
        )
    )
