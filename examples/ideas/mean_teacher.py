"""Mean Teacher (Tarvainen and Valpola, 2017): each view should get the answer that an average model gives the other.

From this folder: cropmill train module._target_=mean_teacher.MeanTeacher aug=pad_crop aug.views=2
"""

from copy import deepcopy

import torch
from torch import Tensor, nn

import cropmill


class MeanTeacher(cropmill.Classifier):
    def __init__(self, network: nn.Module, total_steps: int, decay: float = 0.99, weight: float = 1.0) -> None:
        super().__init__(network)
        self.teacher = deepcopy(network).requires_grad_(False)  # saved and resumed with the module
        self.total_steps, self.decay, self.weight = total_steps, decay, weight

    def loss(self, batch: cropmill.Batch) -> Tensor:
        logits = self(batch.images)
        with torch.no_grad():
            theirs = batch.by_view(self.teacher(batch.images).float().softmax(1))
        ours = batch.by_view(logits.softmax(1))
        gap = ((ours[0] - theirs[1]).square() + (ours[1] - theirs[0]).square()).sum(1).mean() / 2
        self.log("train/consistency", gap)
        ramp = min(1.0, 4 * self.global_step / self.total_steps)
        return self.criterion(logits, batch.labels) + ramp * self.weight * gap

    @torch.no_grad()
    def on_train_batch_end(self, *_: object) -> None:
        for average, own in zip(self.teacher.parameters(), self.network.parameters(), strict=True):
            average.lerp_(own, 1 - self.decay)
