"""The conversions of arrays that the native module leaves to NumPy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def _as_numpy(value: Any) -> Array:
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
        return np.asarray(value)
    return np.from_dlpack(value)


def _raw(array: Array) -> tuple[Array, str]:
    """The array in a type that the buffer protocol has, and the name of its real type."""
    return array.view(np.uint16) if array.dtype.name == "bfloat16" else array, array.dtype.name


def dense(value: Any) -> tuple[Array, str]:
    array = _as_numpy(value)
    return _raw(np.require(array, array.dtype.newbyteorder("="), ["C", "A"]))


def writable(value: Any) -> tuple[Array, str]:
    array = _as_numpy(value) if hasattr(value, "__dlpack__") else None
    if array is None or not (array.flags.c_contiguous and array.flags.behaved and array.dtype.isnative):
        raise ValueError("a result's buffer must be a writable, contiguous array")
    return _raw(array)


def as_bfloat16(bits: Array) -> Array:
    return bits.view(_extended_dtype("bfloat16"))


def _extended_dtype(name: str) -> np.dtype[Any]:
    import ml_dtypes  # only here, since it is slow to import

    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype


def dtype_named(name: str) -> np.dtype[Any] | None:
    """None for a type that the model leaves open."""
    if name in ("undefined", "string"):
        return np.dtype(object) if name == "string" else None
    return np.dtype(name) if name in np.sctypeDict else _extended_dtype(name)
