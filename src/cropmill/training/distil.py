"""Knowledge distillation (Hinton et al., 2015), written with cropmill's public names alone."""

import torch
from torch import Tensor, nn
from torch.nn import functional

import cropmill


class Distil(cropmill.Classifier):
    """The teacher sees each augmented batch at its own size, and with its own mean and std."""

    def __init__(
        self,
        network: nn.Module,
        teacher: str,
        temperature: float,
        weight: float,
        trust: list[str],
        config_dir: str | None,
    ) -> None:
        super().__init__(network)
        self.teacher = cropmill.load_model(teacher, trust=trust, config_dir=config_dir).requires_grad_(False)
        self.temperature, self.weight = temperature, weight

    def setup(self, stage: str) -> None:
        self.data = self.trainer.datamodule  # type: ignore[attr-defined]
        if self.teacher.classes != self.data.classes:
            raise cropmill.UserError("module.teacher has other classes than this dataset. Train it on the same ones.")
        if (self.teacher.thresholds is not None) != self.data.settings.data.multi_label:
            raise cropmill.UserError("module.teacher differs from this run in data.multi_label. Train it alike.")

    def loss(self, batch: cropmill.Batch) -> Tensor:
        logits = self(batch.images)
        with torch.no_grad():
            theirs = self.teacher(self.data.preprocessing.convert(batch.images, self.teacher.preprocessing)).float()
        soft = [own / self.temperature for own in (logits, theirs)]
        if self.teacher.thresholds is not None:  # each class is a choice between yes and no
            soft = [torch.stack([own, torch.zeros_like(own)], 1) for own in soft]
        soft = [own.log_softmax(1) for own in soft]
        gap = functional.kl_div(soft[0], soft[1], reduction="batchmean", log_target=True) * self.temperature**2
        self.log("train/distillation", gap)
        return self.weight * gap + (1 - self.weight) * self.criterion(logits, batch.labels)
