"""Ending a run that has diverged, before it replaces a good checkpoint."""

import math
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer

from cropmill.errors import UserError
from cropmill.models.weights import own_shard
from cropmill.training.callbacks.position import BetweenSteps
from cropmill.training.run import Run


class DivergenceGuard(BetweenSteps):
    def __init__(self, run: Run, batches: int = 20) -> None:
        """`batches` is how many losses in a row may be NaN or infinite. float16 recovers from fewer than 20."""
        super().__init__(run)
        self._most, self._count, self._since = batches, 0, 0

    def between_steps(self, trainer: Trainer, epoch_has_ended: bool) -> None:
        if not self.run.unchecked_losses:
            return
        for step, loss in self.run.unchecked_losses:
            self._since = self._since if self._count else step
            self._count = 0 if math.isfinite(loss) else self._count + 1
        self.run.unchecked_losses.clear()
        if self._count >= self._most or (self._count and self._weights_are_nan(trainer.lightning_module)):
            raise self._diverged(trainer, f"the loss has been NaN or infinite since step {self._since}")

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        self.between_steps(trainer, False)
        if self._weights_are_nan(pl_module):
            raise self._diverged(trainer, f"the weights have become NaN by step {self.run.state.step}")

    def _weights_are_nan(self, module: LightningModule) -> bool:
        shards = map(own_shard, (*module.parameters(), *module.buffers()))
        tensors = [t for t in shards if t.is_floating_point() and t.numel()]
        with torch.no_grad():
            own = bool(tensors) and bool(
                torch.stack([norm.float() for norm in torch._foreach_norm(tensors, 1)]).isnan().any()
            )
        return bool(self.run.largest(own)[0])

    def _diverged(self, trainer: Trainer, what: str) -> UserError:
        float16 = ", float16 (try trainer.precision=32-true)" if trainer.precision == "16-mixed" else ""
        return UserError(
            f"{what}. Likely causes: too high a learning rate (optim.lr={self.run.settings.lr:g}), too little "
            f"optim.warmup{float16}, or a faulty part of your own. trainer.gradient_clip_val=1 may help."
        )
