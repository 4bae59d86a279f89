"""Training models."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

from intaglio import _core
from intaglio._arguments import ArgumentError, checked, flag, named_arrays, strings
from intaglio._arrays import Array
from intaglio._export import Exporting
from intaglio._fit import Fitting
from intaglio._model import FeedReader, Model, ModelLike, Path, native_model
from intaglio._session import Feeds, Patterns, session_options
from intaglio._tuning import Tuning
from intaglio.losses import Loss
from intaglio.optim import Optimizer


def _give_notice(message: str) -> None:
    logging.getLogger("intaglio").warning("intaglio: %s", message)


class TrainingSession(Fitting, Tuning, Exporting):
    """Trains a model. A step is one program: forward, loss, backward and update.

    `loss` may also be the name of a tensor, which is summed. `anchors` are more tensors for `step` to return, and
    NAME.grad is a gradient. `trainable` and `freeze` choose weights by name or glob. `training_mode` switches every
    BatchNormalization and Dropout; by default they do what the file says. The other options are those of
    `InferenceSession`. Notices go to the logger "intaglio".
    """

    @checked
    def __init__(
        self,
        model: ModelLike,
        *,
        loss: Loss | str,
        optimizer: Optimizer,
        anchors: Iterable[str] = (),
        trainable: Iterable[str] | None = None,
        freeze: Iterable[str] | None = None,
        training_mode: bool | None = None,
        untie: bool = True,
        device: str = "cpu",
        threads: int | None = None,
        patterns: Patterns = "default",
        seed: int = 0,
        in_place_priority: Mapping[str, float] | None = None,
        profile: bool = False,
    ) -> None:
        if not isinstance(loss, Loss | str):
            raise ArgumentError(f"loss must be one of intaglio.losses or the name of a tensor, not {loss!r}")
        if not isinstance(optimizer, Optimizer):
            raise ArgumentError(f"optimizer must be one of intaglio.optim, not {optimizer!r}")
        self._optimizer = optimizer
        native = native_model(model)
        self._feeds = FeedReader(native.inputs())
        self._native = _core.TrainingSession(
            native,
            session_options(device, threads, patterns, seed, in_place_priority, profile),
            _core.Loss(loss) if isinstance(loss, str) else loss._native,
            optimizer._native,
            strings("anchors", anchors or []),
            None if trainable is None else strings("trainable", trainable),
            strings("freeze", freeze or []),
            None if training_mode is None else flag("training_mode", training_mode),
            flag("untie", untie),
            _give_notice,
        )

    @property
    def optimizer(self) -> Optimizer:
        """Its numbers can change between steps, with nothing compiled again."""
        return self._optimizer

    @property
    def trainable(self) -> list[str]:
        return self._native.trainable()

    @property
    def frozen(self) -> dict[str, str]:
        """The initializers that are not trained, each with the reason."""
        return self._native.frozen()

    @checked
    def step(self, feeds: Feeds) -> dict[str, Array]:
        """Returns "loss" and the anchors, as they were before the update. A step that fails changes nothing."""
        return self._native.step(self._feeds(feeds))

    def weights(self) -> dict[str, Array]:
        """Copies of all initializers, in the file's own names, shapes and types."""
        return self._native.weights()

    @checked
    def set_weights(self, weights: Feeds) -> None:
        """Sets some initializers: all that are given, or on an error none."""
        self._native.set_weights(named_arrays("weights", weights))

    def model(self) -> Model:
        """The original model with the present weights, in inference mode."""
        return Model(self._native.model())

    @checked
    def save(self, path: Path) -> None:
        """Writes `model()`. A failure leaves an existing file as it was."""
        self.model().save(path)

    def report(self) -> dict[str, Any]:
        """Describes the program that ran last."""
        return self._native.report()
