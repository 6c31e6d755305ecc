"""Scoring and saving a probe before the first step, so that training has to beat it."""

from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

from cropmill.models.parts import head_of
from cropmill.training.callbacks.checkpointing import Checkpointing
from cropmill.training.callbacks.monitor import Monitor
from cropmill.training.run import Run

# A probe is as sure as the training images allow. Under label smoothing, the first steps would spoil the features to
# make it less so. Scaling it changes no label.
SOFTENING = 0.3


class KeepingProbe(Callback):
    """Lightning's sanity check is the validation. `penalty` is None if an earlier attempt has kept the probe."""

    def __init__(self, run: Run, penalty: float | None) -> None:
        self.run, self._penalty = run, penalty

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._penalty and self.run.data.dataset.val is None:
            self.on_sanity_check_end(trainer, pl_module)

    def on_sanity_check_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.run.state.penalty = self._penalty
        callbacks: list[Callback] = trainer.callbacks  # type: ignore[attr-defined]
        next(own for own in callbacks if isinstance(own, Monitor)).judge(trainer)
        for own in callbacks:
            if isinstance(own, Checkpointing):
                own.save(trainer)

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        model = self.run.settings.model
        if not self.run.state.step and (model.tail or not model.has_trunk):
            for parameter in head_of(pl_module.network).parameters():
                parameter.data.mul_(SOFTENING)
