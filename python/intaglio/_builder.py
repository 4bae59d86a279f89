"""Writes ONNX models."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeAlias, overload

import numpy as np
from numpy.typing import DTypeLike

from intaglio import _core
from intaglio._arguments import checked, integer, string
from intaglio._arrays import Array, dtype_named
from intaglio._model import Dimension, Model, ModelLike, native_model
from intaglio.errors import OptionError

Operand: TypeAlias = "Value | Array | float | list[Any] | tuple[Any, ...]"

_EXTENDED_TYPES = ("bfloat16", "float8_", "float6_", "float4_", "int4", "uint4", "int2", "uint2")


class Value:
    """A tensor of the model that is being built. Its operators add nodes."""

    __array_ufunc__ = None  # so that `array + value` comes here

    def __init__(self, builder: Builder, native: _core.Value) -> None:
        self._builder = builder
        self._native = native

    @property
    def name(self) -> str:
        return self._native.name

    @property
    def dtype(self) -> np.dtype[Any] | None:
        return dtype_named(self._native.dtype)

    def __add__(self, other: Operand) -> Value:
        return self._builder.op("Add", self, other)

    def __radd__(self, other: Operand) -> Value:
        return self._builder.op("Add", other, self)

    def __sub__(self, other: Operand) -> Value:
        return self._builder.op("Sub", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return self._builder.op("Sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return self._builder.op("Mul", self, other)

    def __rmul__(self, other: Operand) -> Value:
        return self._builder.op("Mul", other, self)

    def __truediv__(self, other: Operand) -> Value:
        return self._builder.op("Div", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self._builder.op("Div", other, self)

    def __matmul__(self, other: Operand) -> Value:
        return self._builder.op("MatMul", self, other)

    def __rmatmul__(self, other: Operand) -> Value:
        return self._builder.op("MatMul", other, self)

    def __pow__(self, other: Operand) -> Value:
        return self._builder.op("Pow", self, other)

    def __neg__(self) -> Value:
        return self._builder.op("Neg", self)

    def __repr__(self) -> str:
        return f"<intaglio.Value {self.name!r}>"


def _plain(attribute: Any) -> Any:
    """An attribute in the Python types that the native module takes."""
    if isinstance(attribute, list | tuple | range):
        items = [_plain(item) for item in attribute]
        return [float(item) for item in items] if any(isinstance(item, float) for item in items) else items
    if isinstance(attribute, np.generic):
        return _plain(attribute.item())
    if isinstance(attribute, bytes):
        return attribute.decode()
    return int(attribute) if isinstance(attribute, int) else attribute


class Builder:
    """Writes a new model at an opset (21 by default), or adds to an existing one."""

    @checked
    def __init__(self, model: ModelLike | None = None, *, opset: int | None = None) -> None:
        if model is None:
            self._native = _core.Builder(21 if opset is None else integer("opset", opset))
        elif opset is None:
            self._native = _core.Builder(native_model(model))
        else:
            raise OptionError("a model that is edited keeps its opset")

    @checked
    def input(self, name: str, dtype: DTypeLike, shape: Iterable[Dimension]) -> Value:
        """`shape` has numbers, names such as "batch", and None for a size that is left open."""
        is_onnx_name = isinstance(dtype, str) and (dtype == "string" or dtype.startswith(_EXTENDED_TYPES))
        type_name = dtype if is_onnx_name else "string" if np.dtype(dtype).kind in "OSUT" else np.dtype(dtype).name
        return Value(self, self._native.input(string("name", name), str(type_name), _plain(list(shape))))

    @checked
    def weight(self, name: str, values: Array) -> Value:
        """An initializer, which can be trained."""
        return Value(self, self._native.weight(string("name", name), values))

    @checked
    def constant(self, values: Array) -> Value:
        """A Constant node, which cannot be trained."""
        return Value(self, self._native.constant(values))

    @checked
    def value(self, name: str) -> Value:
        """A tensor that the model has already."""
        return Value(self, self._native.value(string("name", name)))

    @overload
    def op(self, type: str, /, *inputs: Operand | str | None, outputs: None = None, **attributes: Any) -> Value: ...
    @overload
    def op(self, type: str, /, *inputs: Operand | str | None, outputs: int, **attributes: Any) -> list[Value]: ...
    @checked
    def op(
        self,
        type: str,
        /,
        *inputs: Operand | str | None,
        domain: str = "",
        name: str = "",
        outputs: int | None = None,
        **attributes: Any,
    ) -> Value | list[Value]:
        """Adds a node, and returns its output, or with `outputs` a list of that many.

        An input is a value, a tensor's name, an array or a list, None to leave it out, or a number, which takes the
        type of the last value among the inputs.
        """
        named = [(self.value(given) if given else None) if isinstance(given, str) else given for given in inputs]
        values = [given._native for given in named if isinstance(given, Value)]

        def native(given: Operand | None) -> _core.Value | None:
            if given is None or isinstance(given, Value):
                return None if given is None else given._native
            if isinstance(given, int | float) and not isinstance(given, bool | np.generic) and values:
                if isinstance(given, int) and abs(given) > 2**53 and values[-1].dtype in ("int64", "uint64"):
                    return self._native.constant(np.array(given, values[-1].dtype))  # a float would round it
                return values[-1].scalar(given)
            array = np.asarray(given)
            is_plain_float = array.dtype.kind == "f" and not isinstance(given, np.ndarray | np.generic)
            return self._native.constant(array.astype(np.float32) if is_plain_float else array)

        tensors = {key: value for key, value in attributes.items() if isinstance(value, np.ndarray)}
        plain = {key: _plain(value) for key, value in attributes.items() if key not in tensors}
        count = 1 if outputs is None else integer("outputs", outputs, 1, 1 << 20)
        results = self._native.node(string("type", type), list(map(native, named)), plain, tensors, domain, name, count)
        return Value(self, results[0]) if outputs is None else [Value(self, result) for result in results]

    @checked
    def output(self, name: str, value: Value | str) -> Value:
        """Makes a value an output of the model, under this name."""
        source = value if isinstance(value, Value) else self.value(value)
        return Value(self, self._native.output(string("name", name), source._native))

    def build(self) -> Model:
        """The model so far. The types and shapes of its new outputs are inferred."""
        return Model(self._native.build())
