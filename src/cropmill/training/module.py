"""The LightningModule. It computes and logs; callbacks do everything else."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from cropmill.data.loading.loader import Batch
from cropmill.models.build import logits_in
from cropmill.models.cut import Cut
from cropmill.models.parts import subsample_before_narrow_shortcuts
from cropmill.training.optim import optimisation_for

if TYPE_CHECKING:
    from cropmill.training.callbacks.scoring import Scoring
    from cropmill.training.run import Run


class Classifier(LightningModule):
    """Override `loss`, `forward` or any of Lightning's hooks. Further networks and parameters are trained too."""

    run: "Run | None" = None  # these two are set by a job, and are None under a Trainer of your own
    scoring: "Scoring | None" = None
    cut: Cut | None = None  # set while batches hold the frozen stages' output in place of images

    def __init__(self, network: nn.Module, criterion: Callable[..., Tensor] = cross_entropy) -> None:
        super().__init__()
        subsample_before_narrow_shortcuts(network)
        self.network = network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.criterion = criterion

    def forward(self, images: Tensor) -> Tensor:
        """The logits, in float32. Validation, the test, predict and the exports all go through this."""
        if self.cut:
            return self.cut.rest(self.network, images).float()
        return logits_in(self.network(images.float().contiguous(memory_format=torch.channels_last))).float()

    def loss(self, batch: Batch) -> Tensor:
        return self.criterion(self(batch.images), batch.labels)

    def training_step(self, batch: Batch, batch_idx: int) -> Any:
        return self.loss(batch)

    def validation_step(self, batch: Batch, batch_idx: int) -> Any:
        if self.scoring:
            self.scoring.score(self, batch)

    def test_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> Any:
        if self.scoring:
            self.scoring.score(self, batch)

    def configure_optimizers(self) -> Any:
        return optimisation_for(self, self.run) if self.run else torch.optim.AdamW(self.parameters())

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        if hasattr(scheduler, "step_update"):  # timm's, which are told the step
            scheduler.step_update(self.global_step)
        else:
            super().lr_scheduler_step(scheduler, metric)

    def __getstate__(self) -> dict[str, Any]:
        """A copy, such as a weight average, belongs to no job."""
        return super().__getstate__() | {"run": None, "scoring": None}

    def log(  # type: ignore[override]
        self,
        name: str,
        value: Any,
        prog_bar: bool = False,
        logger: bool | None = None,
        on_step: bool | None = None,
        on_epoch: bool | None = None,
        reduce_fx: Any = "mean",
        **options: Any,
    ) -> None:
        """As Lightning's, but reduced over all ranks, and with sums that survive a resume."""
        if self.run is None:
            return super().log(name, value, prog_bar, logger, on_step, on_epoch, reduce_fx, **options)
        hook = self._current_fx_name or ""
        per_batch = "batch" in hook or "step" in hook or hook.startswith(("on_before", "on_after"))
        weight = (options.get("batch_size") or self.run.batch_size) if per_batch else 1
        if not self.trainer.training or not per_batch:
            on_step, on_epoch = False, True
        elif on_step is None:
            on_step = True
        if on_step:
            self.run.figures.add("step", name, value, "last", weight)
        if on_epoch:
            scope = "evaluation" if self.trainer.evaluating else "epoch"
            self.run.figures.add(scope, f"{name}_epoch" if on_step else name, value, reduce_fx, weight)
            if not per_batch:  # where Lightning's own callbacks look, before this epoch's row is written
                self.trainer.callback_metrics[name] = torch.as_tensor(self.run.figures.own_value(scope, name))
