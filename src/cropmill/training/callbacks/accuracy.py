"""`train/top1`: the epoch's accuracy on its training batches, as they were augmented."""

from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn

from cropmill.data.loading.loader import Batch


class TrainingAccuracy(Callback):
    """It watches for the module's first pass over the batch's own images, so it serves any `loss`."""

    _logits: Tensor | None = None

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Batch, *_: Any) -> None:
        def watch(module: nn.Module, inputs: tuple[Any, ...], logits: Any) -> None:
            if self._logits is None and inputs and inputs[0] is batch.images and isinstance(logits, Tensor):
                self._logits = logits.detach()

        self._logits, self._hook = None, pl_module.register_forward_hook(watch)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Batch, *_: Any
    ) -> None:
        """Of two mixed labels, the larger counts."""
        self._hook.remove()
        if self._logits is not None:
            right = self._logits.argmax(1) == (batch.labels if batch.labels.ndim == 1 else batch.labels.argmax(1))
            pl_module.log("train/top1", right.float().mean(), on_step=False, on_epoch=True)
