"""What a training job's module and callbacks share."""

import time
from collections.abc import Mapping
from typing import Any, Literal

import torch
import torch.distributed as dist
from pytorch_lightning import Trainer

from cropmill.runs.checkpoint import ModelSpec
from cropmill.runs.folder import RunFolder
from cropmill.runs.state import State
from cropmill.training.datamodule import ImageData
from cropmill.training.figures import Figures, merged
from cropmill.training.task import Task, task_of


class Run:
    """A module has it as `self.run`, and a callback is given it if its constructor names `run`."""

    def __init__(self, data: ImageData, folder: RunFolder, spec: ModelSpec, state: State) -> None:
        self.data, self.settings, self.folder, self.spec, self.state = data, data.settings, folder, spec, state
        self.figures = Figures()
        self.made_optimiser = False  # from the config, and not by the module itself
        self.just_ended: Literal["step", "epoch"] | None = None  # set between steps
        self.batch_size = 1  # of the batch at hand, on this rank
        self.has_stepped = False  # the batch at hand has ended in an optimiser step
        self.is_logged_step = False  # the step at hand ends in a row of metrics.csv
        self.unchecked_losses: list[tuple[int, float]] = []  # with their steps, for the divergence guard
        self.of_epoch: dict[str, float] = {}  # the figures of the epoch at hand
        self.unwritten: dict[str, float] = {}  # those of them that wait for the end of its hooks
        self.weights = "raw"  # or ema: those that the next checkpoint offers for use
        self.held_out: torch.Tensor | None = None  # the best weights' answers for the validation images
        self.is_best = False  # the next checkpoint is the best so far
        self.signal = 0  # the one that all ranks have agreed to stop for
        self.agreed_seconds = 0.0  # since this process began training, as all ranks have it
        self._group: Any = None
        self._clock = time.perf_counter()

    @property
    def task(self) -> Task:
        return task_of(self.spec)

    @property
    def is_done(self) -> bool:
        state, total, patience = self.state, self.data.total_steps, self.settings.trainer.patience
        if self.settings.model.probe and state.penalty is None:
            return False
        return (
            state.step >= total or state.stopped_short_of == total or (patience is not None and state.stale >= patience)
        )

    @property
    def place(self) -> dict[str, float]:
        """The first columns of a row. `epoch` counts those that are done, so it may be a fraction."""
        state = self.state
        return {"epoch": state.epoch + state.batch / self.data.batches_per_epoch, "seconds": state.seconds}

    def start_clock(self) -> None:
        self._clock = time.perf_counter()

    def tick(self) -> None:
        now = time.perf_counter()
        self.state.seconds, self._clock = self.state.seconds + now - self._clock, now
        self.state.seconds_waited += self.data.take_seconds_waited()

    def largest(self, *numbers: int) -> list[int]:
        """Of each, over all ranks. They meet on the CPU, so this never waits for a GPU."""
        if not self._has_group():
            return list(numbers)
        shared = torch.tensor(numbers, dtype=torch.int64)
        dist.all_reduce(shared, dist.ReduceOp.MAX, self._group)
        return shared.tolist()

    def gathered[T](self, value: T) -> list[T]:
        """Each rank's."""
        if not self._has_group():
            return [value]
        values = [value] * dist.get_world_size()
        dist.all_gather_object(values, value, self._group)
        return values

    def publish(self, trainer: Trainer, scope: str, more: Mapping[str, float] | None = None) -> dict[str, float]:
        """End a scope: its figures, over all ranks, become known to the callbacks."""
        tallies = merged(self.gathered(self.figures.take(scope)))
        values = dict(more or {}) | {name: tally.value for name, tally in tallies.items()}
        self.state.latest |= values
        trainer.callback_metrics.update({name: torch.tensor(value) for name, value in values.items()})
        return values

    def write_row(self, trainer: Trainer, figures: Mapping[str, float]) -> None:
        for logger in trainer.loggers if figures else ():
            logger.log_metrics(self.place | dict(figures), self.state.step)

    def _has_group(self) -> bool:
        if self._group is None and dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1:
            self._group = dist.new_group(backend="gloo")
        return self._group is not None
