"""The conversions of arrays that the native module leaves to NumPy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Container:
    """A feed that is a sequence of arrays, or with None the empty optional."""

    items: list[Any] | None


def _as_numpy(value: Any) -> Array:
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
        return np.asarray(value)
    return np.from_dlpack(value)


def _raw(array: Array) -> tuple[Array, str]:
    """The array in a type that the buffer protocol has, and the name of its real type."""
    is_extended = array.dtype.type.__module__ == "ml_dtypes"
    return array.view(f"u{array.itemsize}") if is_extended else array, array.dtype.name


def _encoded(item: object) -> bytes:
    if isinstance(item, str):
        return item.encode(errors="surrogateescape")
    if not isinstance(item, bytes):
        raise TypeError(f"an array of objects must hold strings, not {type(item).__name__}")
    return bytes(item)


def _objects(items: list[Any], shape: Sequence[int]) -> Array:
    return np.array(items, object).reshape(shape)


def dense(value: Any) -> tuple[Array, str]:
    array = _as_numpy(value)
    if array.dtype.kind in "OSUT":
        return _objects([_encoded(item) for item in array.flat], array.shape), "string"
    return _raw(np.require(array, array.dtype.newbyteorder("="), ["C", "A"]))


def writable(value: Any) -> tuple[Array, str]:
    array = _as_numpy(value) if hasattr(value, "__dlpack__") else None
    if array is None or not (array.flags.c_contiguous and array.flags.behaved and array.dtype.isnative):
        raise ValueError("a result's buffer must be a writable, contiguous array")
    if array.dtype.kind in "OSUT":
        raise ValueError("strings cannot be written to a buffer; use run")
    return _raw(array)


def as_extended(bits: Array, name: str) -> Array:
    return bits.view(_extended_dtype(name))


def as_strings(items: list[bytes], shape: list[int]) -> Array:
    return _objects([item.decode(errors="surrogateescape") for item in items], shape)


def as_maps(keys: Array, rows: Array) -> list[dict[Any, Any]]:
    return [dict(zip(keys.tolist(), row, strict=True)) for row in rows.tolist()]


def _extended_dtype(name: str) -> np.dtype[Any]:
    import ml_dtypes  # only here, since it is slow to import

    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype


def dtype_named(name: str) -> np.dtype[Any] | None:
    """None for a type that the model leaves open, and for a container."""
    if name in ("undefined", "string", "sequence", "maps", "none"):
        return np.dtype(object) if name == "string" else None
    return np.dtype(name) if name in np.sctypeDict else _extended_dtype(name)
