"""Transforms that add derivatives to a model."""

from collections.abc import Iterable

from intaglio import _core
from intaglio._arguments import checked, string, strings
from intaglio._model import Model, ModelLike, native_model

__all__ = ["grad"]


@checked
def grad(
    model: ModelLike,
    of: str,
    wrt: str | Iterable[str],
    *,
    grad_output: str | None = None,
    names: Iterable[str] | None = None,
) -> Model:
    """The model with a further output NAME.grad for each of `wrt`: the gradient of sum(`of`).

    `grad_output` names a new input that weights the elements of `of`. `names` gives the outputs other names.
    """
    return Model(
        _core.grad(
            native_model(model),
            string("of", of),
            strings("wrt", wrt),
            string("grad_output", grad_output or ""),
            strings("names", names or []),
        )
    )
