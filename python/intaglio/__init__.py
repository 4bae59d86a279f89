"""Trains, differentiates and runs ONNX models."""

from intaglio import losses, optim
from intaglio._builder import Builder, Value
from intaglio._core import version as __version__
from intaglio._model import Model, ValueInfo, grad, load, load_array
from intaglio._session import InferenceSession, Operator, Pattern, operators, patterns
from intaglio._training import History, TrainingSession
from intaglio.errors import Error, FileError, InputError, ModelError, OptionError

__all__ = [
    "Builder",
    "Error",
    "FileError",
    "History",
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
    "grad",
    "load",
    "load_array",
    "losses",
    "operators",
    "optim",
    "patterns",
]
