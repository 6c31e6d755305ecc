"""Saving last.ckpt and best.ckpt."""

import shutil
from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.plugins.io import TorchCheckpointIO

from cropmill.files import atomically
from cropmill.runs import checkpoint
from cropmill.training.callbacks.position import BetweenSteps
from cropmill.training.run import Run


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's default goes through the system's temporary folder, and ignores a refused write."""

    def save_checkpoint(self, stored: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        checkpoint.save(stored, Path(path))

    def load_checkpoint(self, *args: Any, **options: Any) -> dict[str, Any]:
        """Format 1 has no `callbacks`, and without that key Lightning tells no callback of the checkpoint."""
        return {"callbacks": {}} | super().load_checkpoint(*args, **options)


class Checkpointing(BetweenSteps):
    """Saves after each epoch, as `checkpoint.every_n_steps` and `every_minutes` say, and on a stop signal."""

    def __init__(self, run: Run, each_epoch: bool = True) -> None:
        super().__init__(run)
        self._each_epoch, self._saved_at = each_epoch, 0.0

    def between_steps(self, trainer: Trainer, epoch_has_ended: bool) -> None:
        run, every = self.run, self.run.settings.checkpoint
        if (
            run.signal
            or run.is_best
            or run.is_done
            or (epoch_has_ended and self._each_epoch)
            or (every.every_n_steps and run.state.step % every.every_n_steps == 0)
            or (every.every_minutes and run.agreed_seconds - self._saved_at >= 60 * every.every_minutes)
        ):
            self.save(trainer)

    def save(self, trainer: Trainer) -> None:
        """The best is replaced first, so that the last never tells of a best that isn't there."""
        run, folder = self.run, self.run.folder
        trainer.save_checkpoint(folder.best if run.is_best else folder.last, weights_only=False)
        if run.is_best and trainer.is_global_zero:
            with atomically(folder.last) as copy:
                shutil.copyfile(folder.best, copy)
        run.is_best, self._saved_at = False, run.agreed_seconds
