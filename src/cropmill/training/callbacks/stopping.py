"""Stopping for a signal: all ranks agree on a step, that step is saved, and then they leave together."""

import time

from pytorch_lightning import LightningModule, Trainer

from cropmill.launch.signals import Stopped
from cropmill.training.callbacks.position import BetweenSteps
from cropmill.training.run import Run


class Agreeing(BetweenSteps):
    """Comes before Checkpointing. A signal may reach only one rank, and clocks differ, so both are shared."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._received, self._started = 0, 0.0

    def receive(self, number: int) -> None:
        self._received = number

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._started = time.perf_counter()

    def between_steps(self, trainer: Trainer, epoch_has_ended: bool) -> None:
        self.run.signal, milliseconds = self.run.largest(
            self._received, int(1000 * (time.perf_counter() - self._started))
        )
        self.run.agreed_seconds = milliseconds / 1000


class Leaving(BetweenSteps):
    """Comes after Checkpointing. A signal that comes after the last step lets the run finish."""

    def between_steps(self, trainer: Trainer, epoch_has_ended: bool) -> None:
        if self.run.signal and not self.run.is_done:
            self.run.largest(0)  # no rank leaves before the checkpoint is whole
            raise Stopped(self.run.signal)
