"""Telling how training goes: its speed, and a progress bar or, in a log, a line for each tenth."""

import os
import sys
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from rich.progress import TaskProgressColumn, TextColumn

from cropmill.console import bar, percent, say
from cropmill.runs.history import monitored
from cropmill.training.callbacks.position import BetweenSteps
from cropmill.training.run import Run


class Throughput(Callback):
    """Logs `images_per_second`, and `data_wait`, the share of training time spent waiting for batches."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._images, self._seconds, self._waited = 0, 0.0, 0.0  # when the last row was written

    def on_train_epoch_start(self, *_: Any) -> None:
        self.run.tick()
        state = self.run.state
        self._images, self._seconds, self._waited = state.images, state.seconds, state.seconds_waited

    on_train_start = on_train_epoch_start  # type: ignore[assignment]

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        if self.run.is_logged_step:
            images, seconds, waited = self._images, self._seconds, self._waited
            self.on_train_epoch_start()
            pl_module.log("images_per_second", (self._images - images) / (self._seconds - seconds))
            pl_module.log("data_wait", (self._waited - waited) / (self._seconds - seconds))


class Progress(BetweenSteps):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._bar = bar(TaskProgressColumn(), TextColumn("{task.fields[figures]}", markup=False))
        self._task = self._bar.add_task("", figures="")
        self._tenths_told = 0
        self._breakpoint = sys.breakpointhook

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._bar.reset(self._task, total=self.run.data.total_steps, completed=self.run.state.step)
        self._bar.start()
        if self._breakpoint is sys.__breakpointhook__ and not os.environ.get("PYTHONBREAKPOINT"):
            sys.breakpointhook = self._debug

    def between_steps(self, trainer: Trainer, epoch_has_ended: bool) -> None:
        state, total = self.run.state, self.run.data.total_steps
        epoch = f"Epoch {min(state.epoch + 1, self.run.data.epochs)}/{self.run.data.epochs}"
        self._bar.update(self._task, completed=state.step, description=epoch)
        if state.latest and (epoch_has_ended or state.step % self.run.settings.trainer.log_every_n_steps == 0):
            self._bar.update(self._task, figures=latest_figures(self.run))
            if trainer.is_global_zero and not sys.stdout.isatty() and 10 * state.step // total > self._tenths_told:
                self._tenths_told = 10 * state.step // total
                say(f"step {state.step:,}/{total:,}  {latest_figures(self.run)}")

    def on_fit_end(self, *_: Any) -> None:
        sys.breakpointhook = self._breakpoint
        if self._bar.live.is_started:
            self._bar.stop()

    on_exception = on_fit_end  # type: ignore[assignment]

    def _debug(self) -> None:
        """The bar would draw over the debugger's prompt."""
        import pdb

        self.on_fit_end()
        pdb.Pdb().set_trace(sys._getframe(1))


def latest_figures(run: Run) -> str:
    latest, score = run.state.latest, monitored(run.state.latest, f"val/{run.task.headline}", 1)
    parts = (
        f"loss {latest['train/loss']:.3f}" if "train/loss" in latest else "",
        "" if score is None else f"last val {percent(score)}",
        f"{latest['images_per_second']:,.0f} images/s" if "images_per_second" in latest else "",
    )
    return "  ".join(filter(None, parts))
