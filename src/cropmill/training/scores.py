"""Gathering each image's row from all ranks, for its task's outcomes."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from cropmill.training.metrics import Outcomes
from cropmill.training.multi_label_metrics import MultiLabelOutcomes

KEPT = 32  # each image's likeliest classes; the rest are taken together


class Scores(Metric):
    full_state_update = False
    whole: list[Tensor]
    real: list[Tensor]
    classes = 0

    def __init__(self) -> None:
        super().__init__()
        self.add_state("whole", [], dist_reduce_fx="cat")
        self.add_state("real", [], dist_reduce_fx="cat")

    def update(self, logits: Tensor, labels: Tensor, indices: Tensor) -> None:
        """A rank may have no images in a batch."""
        log_probabilities = logits.float().log_softmax(1)
        ranked, classes = log_probabilities.sort(dim=1, descending=True, stable=True)  # ties go as in argmax
        own = log_probabilities.gather(1, labels[:, None])
        places = torch.where(own.isnan(), 2**30, (classes == labels[:, None]).int().argmax(1, keepdim=True))
        self.classes = logits.shape[1]
        rest = ranked[:, min(KEPT, self.classes - 1) :]
        self.whole.append(torch.cat([indices[:, None], labels[:, None], places, classes[:, :5]], 1))
        self.real.append(torch.cat([own, rest.logsumexp(1, True) - math.log(rest.shape[1]), ranked[:, :KEPT]], 1))

    def compute(self) -> tuple[Tensor, Tensor]:
        return dim_zero_cat(self.whole), dim_zero_cat(self.real)

    def outcomes(self) -> Outcomes:
        """All ranks call this, and all get every rank's rows. The metric is then empty again."""
        whole, real = (np.atleast_2d(rows.cpu().numpy()) for rows in self.compute())  # torchmetrics squeezes
        self.reset()
        order = whole[:, 0].argsort()
        whole, real = whole[order], real[order].astype(np.float64)
        return Outcomes(whole[:, 0], whole[:, 1], whole[:, 2], whole[:, 3:], real, self.classes)


class MultiLabelScores(Metric):
    full_state_update = False
    indices: list[Tensor]
    labels: list[Tensor]
    logits: list[Tensor]

    def __init__(self, thresholds: Sequence[float] | None) -> None:
        super().__init__()
        self._thresholds = thresholds
        for name in "indices", "labels", "logits":
            self.add_state(name, [], dist_reduce_fx="cat")

    def update(self, logits: Tensor, labels: Tensor, indices: Tensor) -> None:
        self.indices.append(indices)
        self.labels.append(labels.to(torch.uint8))
        self.logits.append(logits.float())

    def compute(self) -> tuple[Tensor, ...]:
        return tuple(map(dim_zero_cat, (self.indices, self.labels, self.logits)))

    def outcomes(self) -> MultiLabelOutcomes:
        """All ranks call this, and all get every rank's rows. The metric is then empty again."""
        indices, labels, logits = (own.cpu().numpy() for own in self.compute())
        self.reset()
        order = indices.ravel().argsort()
        labels, logits = (own.reshape(len(order), -1)[order] for own in (labels, logits))  # torchmetrics squeezes
        return MultiLabelOutcomes(indices.ravel()[order], labels > 0, logits.astype(np.float64), self._thresholds)
