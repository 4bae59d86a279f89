"""Training on whole sets of data."""

from typing import Any

from intaglio import _core
from intaglio._arguments import checked, flag, integer, named_arrays
from intaglio._session import Feeds

__all__ = ["History"]


class History(list[dict[str, float]]):
    """The metrics of each epoch. Indexed by a name, it gives that metric of all epochs."""

    def __getitem__(self, key: Any) -> Any:
        return [epoch[key] for epoch in self] if isinstance(key, str) else super().__getitem__(key)


def _batch_size(size: int | None) -> int:
    return 0 if size is None else integer("batch_size", size, 1)


class Fitting:
    _native: _core.TrainingSession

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
