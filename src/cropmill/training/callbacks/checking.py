"""For remote shards: the check for copies, which waits until the first epoch has read the images."""

from dataclasses import replace
from typing import Any

from pytorch_lightning import Callback, Trainer

from cropmill.runs.signatures import save_signatures
from cropmill.training.run import Run


class CheckingForCopies(Callback):
    def __init__(self, run: Run) -> None:
        self.run = run

    def on_validation_start(self, trainer: Trainer, *_: Any) -> None:
        run = self.run
        run.data.check_scored()
        provenance = run.data.dataset.provenance
        if provenance and provenance.is_read and "unread" in (run.spec.images or ()):
            run.spec = replace(run.spec, images=provenance.to_plain())
            if trainer.is_global_zero:
                save_signatures(run.folder, provenance)

    on_train_epoch_end = on_validation_start  # type: ignore[assignment]
