"""Stopping for a signal: all ranks agree on a step, that step is saved, and then they leave together."""

import time

from pytorch_lightning import LightningModule, Trainer

from cropmill.launch.signals import Stopped
from cropmill.training.callbacks.position import BetweenSteps
from cropmill.training.run import Run

AGREE_EVERY = 0.25  # seconds


class Agreeing(BetweenSteps):
    """Comes before Checkpointing. A signal may reach only one rank, and clocks differ, so both are shared.

    Ranks that meet wait for the slowest, so they meet after each epoch, and otherwise a few times a second.
    """

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._received, self._started = 0, 0.0
        self._steps = self._due = 0  # since they last met, and until they meet

    def receive(self, number: int) -> None:
        self._received = number

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._started = time.perf_counter()

    def between_steps(self, trainer: Trainer, epoch_has_ended: bool) -> None:
        run, self._steps = self.run, self._steps + 1
        if self._steps < self._due and trainer.world_size > 1 and not epoch_has_ended:
            return
        run.signal, milliseconds = run.largest(self._received, int(1000 * (time.perf_counter() - self._started)))
        each = (milliseconds / 1000 - run.agreed_seconds + 1e-3) / self._steps
        run.agreed_seconds, self._steps, self._due = milliseconds / 1000, 0, int(AGREE_EVERY / each)


class Leaving(BetweenSteps):
    """Comes after Checkpointing. A signal that comes after the last step lets the run finish."""

    def between_steps(self, trainer: Trainer, epoch_has_ended: bool) -> None:
        if self.run.signal and not self.run.is_done:
            self.run.largest(0)  # no rank leaves before the checkpoint is whole
            raise Stopped(self.run.signal)
