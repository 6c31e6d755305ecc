"""Evaluation keeps one row for each image, and every figure is worked out from those rows."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from cropmill.augment.random import Array

CALIBRATION_BINS = 15
Z_95 = 1.959964


@dataclass(frozen=True)
class Outcomes:
    """Sorted by index, so that nothing depends on how the images were shared among ranks."""

    indices: Array
    labels: Array
    places: Array  # how many classes were ranked above the right one
    losses: Array
    best: Array  # (n, up to 5): the likeliest classes
    probabilities: Array  # of those

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def right(self) -> Array:
        return self.places == 0

    @property
    def guesses(self) -> Array:
        return self.best[:, 0]

    @property
    def confidences(self) -> Array:
        return self.probabilities[:, 0]

    def by_class(self, classes: int = 0) -> tuple[Array, Array]:
        """Each class's count of images, and of those that were classified rightly."""
        counts = np.bincount(self.labels, minlength=classes)
        return counts, np.bincount(self.labels[self.right], minlength=len(counts))

    def confusion(self, classes: int) -> Array:
        """Rows are the true classes."""
        return np.bincount(self.labels * classes + self.guesses, minlength=classes**2).reshape(classes, classes)

    def summary(self) -> dict[str, Any]:
        counts, hits = self.by_class()
        bins = np.ceil(self.confidences * CALIBRATION_BINS).astype(np.int64)
        return {
            "top1": float(self.right.mean()),
            "top5": float((self.places < 5).mean()),
            "loss": float(self.losses.mean()),
            "count": len(self),
            "mean_per_class": float((hits[counts > 0] / counts[counts > 0]).mean()),
            "calibration_error": float(np.abs(np.bincount(bins, self.confidences - self.right)).sum() / len(self)),
            "top1_interval": _wilson(float(self.right.mean()), len(self)),
        }


def _wilson(share: float, count: int) -> list[float]:
    """A 95% interval that stays sensible for few images, and near 100%."""
    pull = Z_95**2 / count
    centre, reach = share + pull / 2, math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return [max((centre - reach) / (1 + pull), 0), min((centre + reach) / (1 + pull), 1)]


class Scores(Metric):
    full_state_update = False
    whole: list[Tensor]
    real: list[Tensor]

    def __init__(self) -> None:
        super().__init__()
        self.add_state("whole", [], dist_reduce_fx="cat")
        self.add_state("real", [], dist_reduce_fx="cat")

    def update(self, logits: Tensor, labels: Tensor, indices: Tensor) -> None:
        """A rank may have no images in a batch."""
        log_probabilities = logits.float().log_softmax(1)
        ranked, classes = log_probabilities.sort(dim=1, descending=True, stable=True)  # ties go as in argmax
        losses = -log_probabilities.gather(1, labels[:, None])
        places = torch.where(losses.isnan(), 2**30, (classes == labels[:, None]).int().argmax(1, keepdim=True))
        self.whole.append(torch.cat([indices[:, None], labels[:, None], places, classes[:, :5]], 1))
        self.real.append(torch.cat([losses, ranked[:, :5].exp().nan_to_num()], 1))

    def compute(self) -> tuple[Tensor, Tensor]:
        return dim_zero_cat(self.whole), dim_zero_cat(self.real)

    def outcomes(self) -> Outcomes:
        """All ranks call this, and all get every rank's rows. The metric is then empty again."""
        whole, real = (np.atleast_2d(rows.cpu().numpy()) for rows in self.compute())  # torchmetrics squeezes
        self.reset()
        order = whole[:, 0].argsort()
        whole, real = whole[order], real[order].astype(np.float64)
        return Outcomes(whole[:, 0], whole[:, 1], whole[:, 2], real[:, 0], whole[:, 3:], real[:, 1:])
