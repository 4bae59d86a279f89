"""Trains, differentiates and runs ONNX models."""

from intaglio import losses, optim, schedules
from intaglio._builder import Builder, Value
from intaglio._core import version as __version__
from intaglio._data import *  # noqa: F403
from intaglio._derivatives import *  # noqa: F403
from intaglio._export import *  # noqa: F403
from intaglio._fit import *  # noqa: F403
from intaglio._model import Model, ValueInfo, load
from intaglio._session import InferenceSession, Operator, Pattern, operators, patterns
from intaglio._training import TrainingSession
from intaglio._tuning import *  # noqa: F403
from intaglio.errors import Error, FileError, InputError, ModelError, OptionError

__all__ = [
    "Builder",
    "Error",
    "FileError",
    "InferenceSession",
    "InputError",
    "Model",
    "ModelError",
    "Operator",
    "OptionError",
    "Pattern",
    "TrainingSession",
    "Value",
    "ValueInfo",
    "__version__",
    "load",
    "losses",
    "operators",
    "optim",
    "patterns",
    "schedules",
]
