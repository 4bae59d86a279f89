"""The forms that data for `fit` and `evaluate` may take, reduced to two: named arrays, and a `Stream` of them."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any, TypeAlias

import numpy as np

from intaglio._arrays import Container
from intaglio.errors import InputError

Batch: TypeAlias = Mapping[str, Any] | tuple[Any, ...] | list[Any]
Data: TypeAlias = Mapping[str, Any] | tuple[Any, ...] | Iterable[Batch] | Callable[..., Iterable[Batch]]


def _is_array(value: object) -> bool:
    return hasattr(value, "__dlpack__") or hasattr(value, "__array__")


def _column(value: Any, pads: bool) -> Any:
    """An array, or the examples one by one if they are to be padded or differ in shape."""
    is_objects = isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1
    if hasattr(value, "to_numpy") and getattr(value, "dtype", None) == np.dtype(object):
        return _column(value.to_numpy(), pads)
    if not (is_objects or isinstance(value, list | tuple)) or len(value) == 0:
        return value
    if isinstance(value[0], str | bytes) or not isinstance(value[0], Sized) or getattr(value[0], "ndim", 1) == 0:
        return value
    if not pads:
        try:
            return np.array(list(value))
        except ValueError:
            pass
    return Container(list(value))


def _named(batch: Any, pads: bool) -> dict[str, Any]:
    if type(batch) is dict:  # the usual batch, which is spared the tests below
        for value in batch.values():
            if type(value) is not np.ndarray or value.dtype.hasobject:
                break
        else:
            return batch
    if _is_array(batch) and not hasattr(batch, "keys"):
        batch = [batch]
    if isinstance(batch, tuple | list) and any(hasattr(part, "keys") and not _is_array(part) for part in batch):
        if not all(isinstance(part, Mapping) for part in batch):
            raise InputError("a batch has arrays both with and without names")
        batch = {name: value for part in batch for name, value in part.items()}
    if isinstance(batch, tuple | list):
        return {f"#{position}": _column(value, pads) for position, value in enumerate(batch)}
    if not hasattr(batch, "keys"):
        raise InputError(f"a batch must be a dict or a tuple of arrays, but one is a {type(batch).__name__}")
    return {name: _column(batch[name], pads) for name in batch.keys()}  # noqa: SIM118


def _takes_epoch(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return True
    except ValueError:
        pass
    return False


class Stream:
    """Ready-made batches: an iterable, or a function that returns one and may take the epoch."""

    def __init__(self, source: Any, pads: bool) -> None:
        self._source = source
        self._pads = pads
        self.one_shot = isinstance(source, Iterator)
        try:
            self.count = len(source)
        except (TypeError, NotImplementedError):
            self.count = 0

    def start(self, epoch: int) -> Iterator[dict[str, Any]]:
        source = self._source
        if callable(source) and not isinstance(source, Iterable):
            source = source(epoch) if _takes_epoch(source) else source()
        if not _is_iterable(source) or isinstance(source, Mapping):
            raise InputError(f"a function that gives data must return batches, not a {type(source).__name__}")
        # PyTorch's samplers and Hugging Face's datasets count epochs from 0.
        for part in source, getattr(source, "sampler", None):
            if part is not None and hasattr(part, "set_epoch"):
                part.set_epoch(epoch - 1)
        return (_named(batch, self._pads) for batch in source)


def _is_iterable(value: object) -> bool:
    return isinstance(value, Iterable) or (hasattr(value, "__getitem__") and isinstance(value, Sized))


def native_data(option: str, data: Any, pads: bool) -> object:
    if hasattr(data, "_dataset") and type(data).__module__.startswith("intaglio."):
        return data._dataset
    is_tuple_of_arrays = isinstance(data, tuple) and any(_is_array(item) for item in data)
    if hasattr(data, "keys") or is_tuple_of_arrays:
        return _named(data, pads)
    if _is_array(data) or isinstance(data, str | bytes) or not (_is_iterable(data) or callable(data)):
        raise InputError(f"{option} must map names to arrays or give batches, but it is a {type(data).__name__}")
    return Stream(data, pads)
