"""The LightningModule."""

from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.nn import functional

from cropmill.data.loading.loader import Batch
from cropmill.models.parts import stage_numbers
from cropmill.config.settings import OptimSettings, Settings
from cropmill.training.ema import MovingAverage
from cropmill.training.optim import build_optimiser, parameter_groups
from cropmill.training.schedule import Schedule
from cropmill.training.metrics import Outcomes, Scores
from cropmill.training.views import logits_of


def training_loss(logits: Tensor, labels: Tensor, optim: OptimSettings) -> Tensor:
    """`labels` are class numbers or probabilities."""
    logits = logits.float()
    if optim.loss == "cross_entropy":
        return functional.cross_entropy(logits, labels, label_smoothing=optim.label_smoothing)
    classes = logits.shape[1]
    targets = labels if labels.ndim == 2 else functional.one_hot(labels, classes).float()
    targets = targets * (1 - optim.label_smoothing) + optim.label_smoothing / classes
    # Summed over classes, so that the same learning rates suit both losses.
    return functional.binary_cross_entropy_with_logits(logits, targets) * classes


class Classifier(LightningModule):
    """Trains if it is given a schedule. After a validation or test, `outcomes` holds each set of weights' results."""

    def __init__(self, network: nn.Module, settings: Settings, schedule: Schedule | None = None) -> None:
        super().__init__()
        self.network = network.to(memory_format=torch.channels_last)
        self.settings, self.schedule = settings, schedule
        optim = settings.optim
        self.ema = MovingAverage(network, optim.ema, optim.ema_every) if schedule and optim.ema else None
        self.scores = nn.ModuleDict({"raw": Scores()} | ({"ema": Scores()} if self.ema else {}))
        self.outcomes: dict[str, Outcomes] = {}
        self.losses: list[Tensor] = []  # of the batches since they were last collected
        self.first_batch = (0, 0)  # the epoch and batch that Lightning's count of batches starts from
        self.lr = settings.lr
        self.temperature = 1.0  # divides the logits that are scored
        self._stage_of = stages = stage_numbers(network)
        self._stages = max(stages.values(), default=0)
        self._norms: list[tuple[nn.Module, int]] = []
        if settings.model.freeze and not settings.model.unfreeze:
            for parameter, stage in stages.items():
                parameter.requires_grad_(parameter.requires_grad and stage == 0)
        # Grouped now, because FSDP flattens the weights, which then look like biases.
        self._groups = parameter_groups(
            network, optim, settings.lr, optim.layer_decay < 1 or settings.model.unfreeze > 0
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images.float().contiguous(memory_format=torch.channels_last))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        groups, clipped = [dict(group) for group in self._groups], bool(self.settings.trainer.gradient_clip_val)
        return build_optimiser(groups, self.settings.optim, str(self.trainer.precision), clipped)

    def on_train_start(self) -> None:
        """By now the network is on its device, and SyncBatchNorm has replaced its norms."""
        owned = ((module, next(module.parameters(recurse=False), None)) for module in self.network.modules())
        self._norms = [(m, self._stage_of[p]) for m, p in owned if p is not None and hasattr(m, "running_mean")]
        if self.ema:
            self.ema.follow(self.network)

    def batch_number(self, batch_idx: int) -> int:
        """A batch's number in its epoch. After a resume, Lightning counts only the remaining ones."""
        return batch_idx + (self.first_batch[1] if self.current_epoch == self.first_batch[0] else 0)

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        self._seed(self.batch_number(batch_idx))
        if self.schedule is None:
            return
        factor, thawed = self.schedule.factor(self.global_step), self._thawed_stages(self.schedule)
        self.lr = self.settings.lr * factor
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = group["peak_lr"] * factor * (group["stage"] <= thawed)
        if self.settings.model.freeze or self.settings.model.unfreeze:
            for norm, stage in self._norms:
                norm.training = stage <= thawed  # a frozen layer's statistics stay as they are too

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        loss = training_loss(self(batch.images), batch.labels, self.settings.optim)
        self.losses.append(loss.detach())
        return loss

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        steps_done = self.global_step + 1
        super().optimizer_step(*args, **kwargs)
        if self.ema:
            self.ema.update(steps_done)

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self._score("raw", self.network, batch, str(self.trainer.precision), "none")
        if self.ema:
            self._score("ema", self.ema.network, batch, str(self.trainer.precision), "none")

    def test_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._score("raw", self.network, batch, self.settings.test.precision, self.settings.test.tta)

    def on_validation_epoch_end(self) -> None:
        self.outcomes = {name: scores.outcomes() for name, scores in self.scores.items() if isinstance(scores, Scores)}

    def on_test_epoch_end(self) -> None:
        self.on_validation_epoch_end()

    def _score(self, name: str, network: nn.Module, batch: Batch, precision: str, tta: str) -> None:
        # A rank with no image still runs the network, because sharded weights are gathered by all ranks together.
        images = batch.images if len(batch.images) else batch.images.new_zeros(1, *batch.images.shape[1:])
        logits = logits_of(network, images, precision, tta)[: len(batch.images)] / self.temperature
        self.scores[name].update(logits, batch.labels, batch.indices)  # type: ignore[operator]

    def _thawed_stages(self, schedule: Schedule) -> int:
        model = self.settings.model
        if model.unfreeze:
            return int(self._stages * self.global_step / (model.unfreeze * schedule.steps))
        return 0 if model.freeze else self._stages

    def _seed(self, batch: int) -> None:
        """Dropout then depends on the batch's place alone, and a resumed run needs no generator's state."""
        seed = hash((self.settings.seed, self.current_epoch, batch, self.global_rank)) % 2**63
        if self.device.type == "cuda":
            torch.cuda.default_generators[self.device.index].manual_seed(seed)
        elif self.device.type == "mps":
            torch.mps.manual_seed(seed)
        torch.default_generator.manual_seed(seed)
