"""Factors on the learning rate, as functions of the number of updates done so far.

`fit` takes one as `schedule=`, or any callable of the step that returns a factor. In a loop of your own, set
`optimizer.lr_factor = schedule(step)`.
"""

from collections.abc import Callable

from intaglio import _core
from intaglio._arguments import ArgumentError, checked, integer, number

__all__ = ["Cosine", "Linear", "Schedule", "Step", "Warmup"]


class Schedule:
    """The base of all schedules. They have no state."""

    _native: _core.Schedule

    @checked
    def __call__(self, step: int, total: int | None = None) -> float:
        """`total` is the length of the run, for a schedule that was given no `steps`."""
        return self._native.factor(integer("step", step, 0), 0 if total is None else integer("total", total, 1))

    def __repr__(self) -> str:
        return self._native.description()


class Warmup(Schedule):
    """Rises in equal parts, from 1 / `steps` at the first update to 1, and stays there."""

    @checked
    def __init__(self, steps: int) -> None:
        self._native = _core.named_schedule("warmup", {"warmup": integer("steps", steps, 0)})


class _Decay(Schedule):
    _name: str

    @checked
    def __init__(self, steps: int | None = None, *, warmup: int = 0, end: float = 0) -> None:
        length = 0 if steps is None else integer("steps", steps, 1)
        settings = {"steps": length, "warmup": integer("warmup", warmup), "end": number("end", end)}
        self._native = _core.named_schedule(self._name, settings)


class Cosine(_Decay):
    """After the warm-up, falls along half a cosine, from 1 to `end` at `steps`. That is by default the run's end."""

    _name = "cosine"


class Linear(_Decay):
    """After the warm-up, falls in a straight line, from 1 to `end` at `steps`. That is by default the run's end."""

    _name = "linear"


class Step(Schedule):
    """After the warm-up, is multiplied by `gamma` every `step_size` updates."""

    @checked
    def __init__(self, step_size: int, gamma: float = 0.1, *, warmup: int = 0) -> None:
        counts = {"step_size": integer("step_size", step_size), "warmup": integer("warmup", warmup)}
        self._native = _core.named_schedule("step", {**counts, "gamma": number("gamma", gamma)})


ScheduleLike = Callable[[int], float] | str


def native_schedule(schedule: ScheduleLike | None) -> _core.Schedule:
    """A name stands for that schedule with its defaults."""
    if schedule is None:
        return _core.Schedule()
    if isinstance(schedule, str):
        return _core.named_schedule(schedule, {})
    if type(schedule).__call__ is Schedule.__call__ and isinstance(schedule, Schedule):
        return schedule._native
    if not callable(schedule):
        raise ArgumentError(f"schedule must be one of intaglio.schedules or a function of the step, not {schedule!r}")
    return _core.Schedule(lambda step: number("the schedule's result", schedule(step)))
