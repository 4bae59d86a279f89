"""Writing models of standard operators only."""

from collections.abc import Iterable, Mapping
from typing import Any

from intaglio import _core
from intaglio._arguments import ArgumentError, checked, flag, integer, string
from intaglio._model import FeedReader, Model, ModelLike, Path, native_model
from intaglio._session import Feeds

__all__ = ["export_model"]


def _entries(option: str, given: object) -> list[tuple[str, Any]]:
    if not isinstance(given, Mapping | None):
        raise ArgumentError(f"{option} must map names to sizes, not {given!r}")
    return [(string(f"each name in {option}", name), value) for name, value in (given or {}).items()]


def _sizes(name: str, shape: object) -> list[int]:
    return [integer(f"each size of {name!r}", size, 0) for size in (shape if isinstance(shape, Iterable) else [shape])]


def _saved(native: _core.Model, path: Path | None) -> Model:
    model = Model(native)
    if path is not None:
        model.save(path)
    return model


@checked
def export_model(
    model: ModelLike,
    path: Path | None = None,
    *,
    shapes: Mapping[str, Iterable[int] | int] | None = None,
    sequences: Mapping[str, Iterable[Iterable[int]]] | None = None,
    constants: Feeds | None = None,
    opset: int | None = None,
) -> Model:
    """The model with its derivatives spelled out in standard operators, for any ONNX runtime. `path` saves it too.

    `shapes` gives the sizes that the model leaves open, by the name of an input or of a dimension, and `sequences`
    the shapes of the items of sequences. `constants` gives inputs fixed values; one that decides a shape needs that.
    `opset` is 17 or later.
    """
    native = native_model(model)
    exported = _core.export_model(
        native,
        {name: _sizes(name, shape) for name, shape in _entries("shapes", shapes)},
        {name: [_sizes(name, shape) for shape in items] for name, items in _entries("sequences", sequences)},
        FeedReader(native.inputs())(constants or {}),
        None if opset is None else integer("opset", opset),
    )
    return _saved(exported, path)


class Exporting:
    _native: _core.TrainingSession
    _feeds: FeedReader

    @checked
    def export_step(
        self,
        path: Path | None,
        feeds: Feeds,
        *,
        anchors: bool = False,
        constants: Feeds | None = None,
        opset: int | None = None,
    ) -> Model:
        """One step in standard operators, for feeds of these shapes. It is saved unless `path` is None.

        Each piece of state is an input whose initializer holds its present value. The outputs are "loss", with
        `anchors` the session's anchors, and NAME.next for each piece of state. The rest is as in `export_model`.
        """
        exported = self._native.export_step(
            self._feeds(feeds),
            flag("anchors", anchors),
            self._feeds(constants or {}),
            None if opset is None else integer("opset", opset),
        )
        return _saved(exported, path)
