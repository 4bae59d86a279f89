"""What record.py writes and the tests read. They run in different environments, so this needs only NumPy."""

import pickle
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

ARCHITECTURES = ["detr", "t5", "distilgpt2", "whisper", "resnet50", "vit"]
EXPORTS = [f"{name}-{exporter}" for exporter in ("dynamo", "torchscript") for name in ARCHITECTURES]
TRAPS = [
    f"{name}-{exporter}"
    for name in ("fresh", "clones", "tied", "statistics", "normalised", "masked", "decoder")
    for exporter in ("dynamo", "torchscript")
]
STEPS = 3
MOMENTUM = 0.9

Arrays = dict[str, np.ndarray]


def sketch(array):
    """Two pseudo-random projections. They are small, yet an error anywhere in the array shows at its relative size."""
    matrix = array.reshape(next((n for n in array.shape if n > 1), 1), -1)
    left, right = (np.sin(np.arange(1.0, n + 1) ** 2).astype(array.dtype) for n in matrix.shape)
    return np.concatenate([left @ matrix, matrix @ right])


@dataclass
class Run:
    """What PyTorch computed on one batch. Weights have the ONNX file's names and layout."""

    feeds: Arrays
    target: np.ndarray
    output_gradient: np.ndarray  # of the first loss
    gradients: Arrays  # sketches, of the first loss
    learning_rate: float
    losses: list[float]
    changes: Arrays  # sketches of what all steps added to each weight


@dataclass
class Recording:
    output: str
    classifies: bool
    weights: list[str]  # the initializers that are parameters in PyTorch
    constants: list[str]  # the other floating-point initializers, scalars apart
    unmatched: list[str]  # the parameters that have no initializer
    runs: list[Run]
    tied: dict[str, str] = field(default_factory=dict)  # for a weight, the initializer that holds its transpose

    def save(self, path: Path):
        path.write_bytes(pickle.dumps(self))

    @staticmethod
    def load(path: Path) -> "Recording":
        return pickle.loads(path.read_bytes())


@dataclass
class TrapRecording:
    """How PyTorch trained a small module on one batch."""

    feeds: Arrays
    filled: list[str]  # the feeds that a trainer is not given
    is_training: bool
    target: np.ndarray
    learning_rate: float
    parameters: int  # how many numbers they have in all
    losses: list[float]
    output: np.ndarray  # after the steps, in inference mode
