"""Scoring and saving a probe before the first step, so that training has to beat it."""

from pytorch_lightning import Callback, LightningModule, Trainer

from cropmill.training.callbacks.checkpointing import Checkpointing
from cropmill.training.callbacks.monitor import Monitor
from cropmill.training.run import Run


class KeepingProbe(Callback):
    """Lightning's sanity check is the validation."""

    def __init__(self, run: Run, penalty: float) -> None:
        self.run, self._penalty = run, penalty

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.run.data.dataset.val is None:
            self.on_sanity_check_end(trainer, pl_module)

    def on_sanity_check_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.run.state.penalty = self._penalty
        callbacks: list[Callback] = trainer.callbacks  # type: ignore[attr-defined]
        next(own for own in callbacks if isinstance(own, Monitor)).judge(trainer)
        for own in callbacks:
            if isinstance(own, Checkpointing):
                own.save(trainer)
