"""Setting the learning rate by `optim.schedule`."""

from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

from cropmill.training.run import Run
from cropmill.training.schedule import Schedule


class Scheduling(Callback):
    """An optimiser that has a scheduler, or that cropmill didn't make, is left alone."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._schedule = Schedule(run.settings.optim, run.data.total_steps, run.data.steps_per_epoch)
        self._counts: list[object] = []
        self._is_constant = run.settings.optim.schedule == "constant"

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        step = self.run.state.step
        self._counts = [getattr(own.scheduler, "last_epoch", None) for own in trainer.lr_scheduler_configs]
        if trainer.lr_scheduler_configs or (self._is_constant and step > self._schedule.warmup_steps):
            return
        factor = self._schedule.factor(step)
        for group in (group for optimiser in trainer.optimizers for group in optimiser.param_groups):
            if "peak_lr" in group:
                group["lr"] = group["peak_lr"] * factor

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        """Lightning steps no scheduler for a module that optimises by itself. The config's is stepped all the same."""
        if not pl_module.automatic_optimization and self.run.settings.scheduler.get("_target_"):
            for own, count in zip(trainer.lr_scheduler_configs, self._counts, strict=True):
                if not own.reduce_on_plateau and getattr(own.scheduler, "last_epoch", None) == count:
                    pl_module.lr_scheduler_step(own.scheduler, None)
