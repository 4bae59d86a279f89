"""Transforms that add derivatives to a model, or map it over a batch."""

from collections.abc import Iterable

from intaglio import _core
from intaglio._arguments import ArgumentError, checked, flag, string, strings
from intaglio._model import Model, ModelLike, native_model
from intaglio.errors import OptionError

__all__ = ["grad", "hvp", "jacobian", "jvp", "vmap"]

Names = str | Iterable[str]


def _request(model: ModelLike, of: str, wrt: Names) -> tuple[_core.Model, str, list[str]]:
    native = native_model(model)
    try:
        return native, string("of", of), strings("wrt", wrt)
    except ArgumentError as error:
        named = Model(native)
        outputs, inputs = ([info.name for info in infos[:8]] for infos in (named.outputs, named.inputs))
        raise ArgumentError(f"{error}. Tensors go by name: the outputs are {outputs}, the inputs {inputs}.") from None


def _names(option: str, names: Names | None) -> list[str]:
    return [] if names is None else strings(option, names)


@checked
def grad(
    model: ModelLike,
    of: str,
    wrt: Names,
    *,
    grad_output: str | None = None,
    names: Names | None = None,
    per_example: bool = False,
) -> Model:
    """The model with a further output NAME.grad for each of `wrt`: the gradient of sum(`of`).

    `grad_output` names a new input that weights the elements of `of`. `names` gives the outputs other names. With
    `per_example`, each row of the inputs runs as a batch of 1, and a weight's gradient has a first axis for the rows.
    """
    weights = string("grad_output", grad_output or "")
    return Model(
        _core.grad(*_request(model, of, wrt), weights, _names("names", names), flag("per_example", per_example))
    )


@checked
def jvp(model: ModelLike, of: str, wrt: Names, *, tangents: Names | None = None, name: str | None = None) -> Model:
    """The model with the further output OF.jvp: the derivative of `of` along a direction, in forward mode.

    The direction is a new input NAME.tangent for each of `wrt`. `tangents` gives other names, which may be those of
    tensors that the model has.
    """
    return Model(_core.jvp(*_request(model, of, wrt), _names("tangents", tangents), string("name", name or "")))


@checked
def hvp(model: ModelLike, of: str, wrt: Names, *, tangents: Names | None = None, names: Names | None = None) -> Model:
    """The model with a further output NAME.hvp for each of `wrt`: the Hessian of sum(`of`) times a direction.

    The direction is given as for `jvp`.
    """
    return Model(_core.hvp(*_request(model, of, wrt), _names("tangents", tangents), _names("names", names)))


@checked
def jacobian(model: ModelLike, of: str, wrt: Names, *, mode: str = "auto", names: Names | None = None) -> Model:
    """The model with a further output NAME.jacobian for each of `wrt`, whose axes are those of `of` and then its own.

    `mode` is "forward", "reverse", or "auto", which goes forward if `of` has more elements than all of `wrt`.
    """
    return Model(_core.jacobian(*_request(model, of, wrt), string("mode", mode), _names("names", names)))


@checked
def vmap(
    model: ModelLike, inputs: Names | None = None, *, outputs: Names | None = None, new_axis: bool | None = None
) -> Model:
    """A model that runs this one for each example of a batch, in one pass.

    `inputs` are the inputs or initializers that have a row for each example; by default, all inputs. `outputs` are
    the tensors to return. With `new_axis`, each of them gains a first axis. Without, an example is a batch of 1, and
    that axis grows: this is the default for a model whose inputs all declare a batch of 1.
    """
    mapped, returned = _names("inputs", inputs), _names("outputs", outputs)
    if (inputs is not None and not mapped) or (outputs is not None and not returned):
        raise OptionError("vmap: `inputs` and `outputs` must each name a tensor, if they are given")
    axis = None if new_axis is None else flag("new_axis", new_axis)
    return Model(_core.vmap(native_model(model), mapped, returned, axis))
