"""Checks on arguments, so that a wrong one raises an `Error` that names it."""

import functools
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ParamSpec, TypeVar

import numpy as np

from intaglio.errors import InputError, OptionError

P = ParamSpec("P")
R = TypeVar("R")


class ArgumentError(OptionError, TypeError):
    """A call has an unknown keyword, or an argument of the wrong type."""


def checked(function: Callable[P, R]) -> Callable[P, R]:
    """Turns Python's own complaints about a call into an `Error`."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except ArgumentError:
            raise
        except TypeError as error:
            raise ArgumentError(str(error)) from error
        except (ValueError, OverflowError) as error:
            raise OptionError(str(error)) from error

    return call


def integer(option: str, value: object, least: int = -(2**63), most: int = 2**63 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise ArgumentError(f"{option} must be an integer, not {value!r}")
    if not least <= int(value) <= most:
        raise OptionError(
            f"{option} must be {f'at least {least}' if value < least else f'at most {most}'}, not {value}"
        )
    return int(value)


def number(option: str, value: object) -> float:
    if not isinstance(value, numbers.Real):
        raise ArgumentError(f"{option} must be a number, not {value!r}")
    return float(value)


def flag(option: str, value: object) -> bool:
    if not isinstance(value, int | np.bool_):
        raise ArgumentError(f"{option} must be True or False, not {value!r}")
    return bool(value)


def string(option: str, value: object) -> str:
    if not isinstance(value, str):
        raise ArgumentError(f"{option} must be a string, not {value!r}")
    return value


def strings(option: str, values: object) -> list[str]:
    """One string counts as a list of one."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        return [string(option, values)]
    return [string(f"each of {option}", value) for value in values]


def named_arrays(option: str, arrays: object) -> dict[str, Any]:
    if isinstance(arrays, dict):
        return arrays
    if not isinstance(arrays, Mapping):
        raise InputError(f"{option} must map names to arrays, but it is a {type(arrays).__name__}")
    return dict(arrays)
