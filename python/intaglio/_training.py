"""Training models."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

from intaglio import _core
from intaglio._arguments import ArgumentError, checked, flag, integer, named_arrays, strings
from intaglio._arrays import Array
from intaglio._model import FeedReader, Model, ModelLike, Path, native_model
from intaglio._session import Feeds, Patterns, session_options
from intaglio.losses import Loss
from intaglio.optim import Optimizer


class History(list[dict[str, float]]):
    """The metrics of each epoch. Indexed by a name, it gives that metric of all epochs."""

    def __getitem__(self, key: Any) -> Any:
        return [epoch[key] for epoch in self] if isinstance(key, str) else super().__getitem__(key)


def _give_notice(message: str) -> None:
    logging.getLogger("intaglio").warning("intaglio: %s", message)


def _batch_size(size: int | None) -> int:
    return 0 if size is None else integer("batch_size", size, 1)


class TrainingSession:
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

    @checked
    def fit(
        self,
        data: Feeds,
        *,
        batch_size: int | None = None,
        epochs: int = 1,
        shuffle: bool = True,
        validation: Feeds | None = None,
        progress: bool | None = None,
    ) -> History:
        """Trains on arrays, which are cut into batches along their first axis.

        `batch_size` is by default the one that the model declares, or 32. A progress bar shows on a terminal, unless
        `progress` says otherwise. Each epoch's record has "epoch", "loss", "seconds" and the validation's metrics
        with the prefix "val_".
        """
        from tqdm import tqdm  # only here, since it is slow to import

        with tqdm(unit="step", disable=None if progress is None else not progress) as bar:

            def on_step(epoch: int, _step: int, steps_in_epoch: int, loss: float) -> None:
                if not bar.disable:
                    bar.total = epochs * steps_in_epoch
                    bar.set_postfix_str(f"epoch {epoch}/{epochs}, loss {loss:.4g}", refresh=False)
                    bar.update()

            records = self._native.fit(
                named_arrays("data", data),
                _batch_size(batch_size),
                integer("epochs", epochs, 0),
                flag("shuffle", shuffle),
                {} if validation is None else named_arrays("validation", validation),
                on_step,
            )
        return History(record | {"epoch": int(record["epoch"])} for record in records)

    @checked
    def evaluate(self, data: Feeds, *, batch_size: int | None = None) -> dict[str, float]:
        """Returns "loss", and "accuracy" for a cross-entropy, in inference mode. It changes nothing."""
        return self._native.evaluate(named_arrays("data", data), _batch_size(batch_size))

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
