"""Evaluation keeps one row for each image, and every figure is worked out from those rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cropmill.augment.random import Array

CALIBRATION_BINS = 15
MOST_LOG_TEMPERATURE = 4


@dataclass(frozen=True)
class Outcomes:
    """Sorted by index, so that nothing depends on how the images were shared among ranks."""

    indices: Array
    labels: Array
    places: Array  # how many classes were ranked above the right one
    best: Array  # (n, up to 5): the likeliest classes
    logits: Array  # the right class's, the log of the mean exponential of those not kept, and then the kept, falling
    classes: int
    temperature: float = 1.0

    def __getitem__(self, chosen: Array) -> "Outcomes":
        own = {name: getattr(self, name)[chosen] for name in ("indices", "labels", "places", "best", "logits")}
        return replace(self, **own)

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def _counts(self) -> Array:
        """How many classes each column of `logits`, from the second on, stands for."""
        kept = self.logits.shape[1] - 2
        return np.array([self.classes - kept, *[1] * kept])

    @cached_property
    def _log_probabilities(self) -> Array:
        scaled = self.logits / self.temperature
        scaled -= scaled[:, 2:3]
        return scaled - np.log(np.exp(scaled[:, 1:]) @ self._counts)[:, None]

    @property
    def losses(self) -> Array:
        return -self._log_probabilities[:, 0]

    @property
    def probabilities(self) -> Array:
        """Of the `best` classes."""
        return np.nan_to_num(np.exp(self._log_probabilities[:, 2:7]))

    def calibrated(self) -> "Outcomes":
        """At the temperature that minimises the loss (Guo et al., 2017).

        On few images, or with no mistake among them, that would be near zero. So its logarithm has a standard normal
        prior and, as in Platt scaling, the labels are taken to be wrong once in n + 2 times. That doubt only limits
        sharpening: it takes real mistakes to raise the temperature above 1.
        """
        if not np.isfinite(self.logits).all():
            return self
        temperature = self._fitted_temperature(doubt=1 / (len(self) + 2))
        return replace(self, temperature=temperature if temperature <= 1 else max(self._fitted_temperature(0), 1.0))

    @property
    def calibration(self) -> dict[str, Any]:
        """What the model's spec keeps of it."""
        return {"temperature": self.temperature}

    def _fitted_temperature(self, doubt: float) -> float:
        from scipy.optimize import minimize_scalar

        def cost(log_temperature: float) -> float:
            logs = replace(self, temperature=math.exp(log_temperature))._log_probabilities
            of_others = (logs[:, 1:] @ self._counts - logs[:, 0]) / max(self.classes - 1, 1)
            return log_temperature**2 / 2 - float(((1 - doubt) * logs[:, 0] + doubt * of_others).sum())

        found = minimize_scalar(cost, bounds=(-MOST_LOG_TEMPERATURE, MOST_LOG_TEMPERATURE), options={"xatol": 1e-3})
        return float(f"{math.exp(found.x):.3g}")

    @property
    def right(self) -> Array:
        return self.places == 0

    @property
    def guesses(self) -> Array:
        return self.best[:, 0]

    @property
    def confidences(self) -> Array:
        return self.probabilities[:, 0]

    def answers(self, top: int = 1) -> Tensor:
        """As the task's `answers`, in a form that a checkpoint can hold."""
        return torch.from_numpy(np.stack([self.best, self.probabilities], 2)[:, :top]).flatten(1).float()

    def by_class(self, classes: int = 0) -> tuple[Array, Array]:
        """Each class's count of images, and of those that were classified rightly."""
        counts = np.bincount(self.labels, minlength=classes)
        return counts, np.bincount(self.labels[self.right], minlength=len(counts))

    def confusion(self, classes: int) -> Array:
        """Rows are the true classes."""
        return np.bincount(self.labels * classes + self.guesses, minlength=classes**2).reshape(classes, classes)

    def confusions(self) -> tuple[Array, Array]:
        """Each pair of a true class and a guess that occurs, and how often."""
        return np.unique(np.stack([self.labels, self.guesses], 1), axis=0, return_counts=True)

    def class_table(self, classes: Sequence[str]) -> dict[str, list[Any]]:
        """By column, with the worst class first."""
        (counts, hits), (pairs, times) = self.by_class(len(classes)), self.confusions()
        wrong = (n for n in times.argsort(kind="stable") if pairs[n, 0] != pairs[n, 1])
        commonest = {int(pairs[n, 0]): f"{classes[pairs[n, 1]]} ({times[n]})" for n in wrong}
        order = sorted(np.flatnonzero(counts).tolist(), key=lambda n: hits[n] / counts[n])
        return {
            "class": [classes[n] for n in order],
            "images": counts[order].tolist(),
            "accuracy": (hits[order] / counts[order]).tolist(),
            "most often taken for": [commonest.get(n, "") for n in order],
        }

    def mistake(self, place: int, classes: Sequence[str]) -> str:
        return (
            f"{classes[self.labels[place]]}, taken for {classes[self.guesses[place]]} ({self.confidences[place]:.0%})"
        )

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
            "top1_interval": _wilson(int(self.right.sum()), len(self)),
        }


def _wilson(hits: int, count: int) -> list[float]:
    """A 95% interval that stays sensible for few images, and near 100%."""
    from scipy.stats import binomtest

    return list(map(float, binomtest(hits, count).proportion_ci(method="wilson")))
