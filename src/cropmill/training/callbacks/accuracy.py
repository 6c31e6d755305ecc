"""`train/top1`: the epoch's accuracy on its training batches, as they were augmented."""

from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn

from cropmill.data.loading.loader import Batch
from cropmill.training.task import Task


class TrainingAccuracy(Callback):
    """It watches for the module's first pass over the batch's own images, so it serves any `loss`."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._logits: Tensor | None = None

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Batch, *_: Any) -> None:
        def watch(module: nn.Module, inputs: tuple[Any, ...], logits: Any) -> None:
            if self._logits is None and inputs and inputs[0] is batch.images and isinstance(logits, Tensor):
                self._logits = logits.detach()

        self._logits, self._hook = None, pl_module.register_forward_hook(watch)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Batch, *_: Any
    ) -> None:
        self._hook.remove()
        if self._logits is not None:
            pl_module.log_dict(self._task.training_figures(self._logits, batch.labels), on_step=False, on_epoch=True)
