"""Fine-tuning with frozen layers: `model.freeze`, `model.tail` and `model.unfreeze`."""

from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import nn

from cropmill.models.parts import stage_numbers
from cropmill.training.run import Run


class Freezing(Callback):
    """A stage that will thaw keeps its gradients, as DDP needs the same ones throughout, and has a rate of 0."""

    def __init__(self, run: Run) -> None:
        self.run, self._model = run, run.settings.model
        self._norms: list[tuple[nn.Module, int]] = []
        self._stages, self._thawed = 0, self._model.tail or 0
        self._rates: list[Any] = []

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        if self._model.has_trunk:
            for parameter, number in stage_numbers(pl_module.network).items():
                parameter.requires_grad_(parameter.requires_grad and number <= self._thawed)

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        """By now the network is on its device, and SyncBatchNorm has replaced its norms."""
        if not (self._model.freeze or self._model.unfreeze):
            return
        stages = stage_numbers(pl_module.network)
        owned = ((module, next(module.parameters(recurse=False), None)) for module in pl_module.network.modules())
        self._norms = [(norm, stages[own]) for norm, own in owned if own is not None and hasattr(norm, "running_mean")]
        self._stages = max(stages.values(), default=0)
        for optimiser in trainer.optimizers if self._model.unfreeze else ():
            optimiser.register_step_pre_hook(self._hold)
            optimiser.register_step_post_hook(self._release)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        if self._model.unfreeze:
            self._thawed = int(self._stages * self.run.state.step / (self._model.unfreeze * self.run.data.total_steps))
        for norm, stage in self._norms:
            norm.training = stage <= self._thawed  # a frozen layer's statistics stay as they are too

    def _hold(self, optimiser: torch.optim.Optimizer, *_: Any) -> None:
        self._rates.append([group["lr"] for group in optimiser.param_groups])  # a step may call its base class's
        for group in optimiser.param_groups:
            group["lr"] *= group.get("stage", 0) <= self._thawed

    def _release(self, optimiser: torch.optim.Optimizer, *_: Any) -> None:
        for group, rate in zip(optimiser.param_groups, self._rates.pop(), strict=True):
            group["lr"] = rate
