"""Scores with several labels an image. Evaluation keeps every logit, and all figures are worked out from those."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cropmill.augment.random import Array

OWN_THRESHOLD_FROM = 10  # positives; a class with fewer gets the threshold that is best for all classes together


def sigmoid(logits: Array) -> Array:
    return np.exp(-np.logaddexp(0, -np.nan_to_num(logits.astype(np.float64), nan=-np.inf)))


def _cuts(logits: Array, truth: Array) -> tuple[Array, Array, Array]:
    """Each distinct logit, falling, with the counts of all images and of the positives that reach it."""
    order = (-logits).argsort(kind="stable")
    last = np.flatnonzero(np.append(logits[order][1:] != logits[order][:-1], True))
    return logits[order][last], last + 1, truth[order].cumsum()[last]


def average_precision(logits: Array, truth: Array) -> float:
    _, taken, hits = _cuts(logits, truth)
    return float((np.diff(hits, prepend=0) * hits / taken).sum() / hits[-1])


def best_threshold(logits: Array, truth: Array) -> float:
    """The probability with the highest F1, halfway in logits between the last image taken and the first left."""
    values, taken, hits = _cuts(logits, truth)
    best = int((hits / (taken + hits[-1])).argmax())
    below = values[best + 1] if best + 1 < len(values) else values[best] - 2
    return float(sigmoid((values[best] + below) / 2)) if hits[-1] and np.isfinite(values).all() else 0.5


def f1(hits: Array, taken: Array, positives: Array) -> Array:
    return 2 * hits / np.maximum(taken + positives, 1)


@dataclass(frozen=True)
class MultiLabelOutcomes:
    """Sorted by index, so that nothing depends on how the images were shared among ranks."""

    indices: Array
    labels: Array  # (n, classes), true or false
    logits: Array
    given: Sequence[float] | None = None  # thresholds; without, those that suit these images best

    def __getitem__(self, chosen: Array) -> "MultiLabelOutcomes":
        return replace(self, indices=self.indices[chosen], labels=self.labels[chosen], logits=self.logits[chosen])

    def __len__(self) -> int:
        return len(self.indices)

    @cached_property
    def thresholds(self) -> list[float]:
        if self.given is not None:
            return list(self.given)
        has_own = self.labels.sum(0) >= OWN_THRESHOLD_FROM
        shared = 0.5 if has_own.all() else best_threshold(self.logits.ravel(), self.labels.ravel())
        return [
            best_threshold(self.logits[:, n], self.labels[:, n]) if own else shared for n, own in enumerate(has_own)
        ]

    def calibrated(self) -> "MultiLabelOutcomes":
        return self if self.given is None else replace(self, given=None)

    @property
    def calibration(self) -> dict[str, Any]:
        return {"thresholds": self.thresholds}

    @cached_property
    def guesses(self) -> Array:
        return sigmoid(self.logits) >= self.thresholds

    @property
    def right(self) -> Array:
        return np.asarray((self.guesses == self.labels).all(1))

    @property
    def losses(self) -> Array:
        """Binary cross-entropy, summed over the classes as in training."""
        return np.logaddexp(0, np.where(self.labels, -self.logits, self.logits)).sum(1)

    def answers(self, top: int = 1) -> Tensor:
        return torch.from_numpy(self.logits).float()

    @cached_property
    def by_class(self) -> dict[str, Array]:
        """Of the classes that some image has."""
        present = np.flatnonzero(self.labels.any(0))
        hits, taken, positives = (
            own.sum(0)[present] for own in (self.guesses & self.labels, self.guesses, self.labels)
        )
        precisions = np.array([average_precision(self.logits[:, n], self.labels[:, n]) for n in present])
        return {
            "class": present,
            "images": positives,
            "average precision": precisions,
            "F1": f1(hits, taken, positives),
            "precision": hits / np.maximum(taken, 1),
            "recall": hits / positives,
            "threshold": np.array(self.thresholds)[present],
        }

    def summary(self) -> dict[str, Any]:
        """`map` is over the classes that some image has. `f1_macro` is over all, and 0 where it is undefined."""
        counts = [own.sum(0) for own in (self.guesses & self.labels, self.guesses, self.labels)]
        precisions = self.by_class["average precision"]
        return {
            "map": float(precisions.mean()) if len(precisions) else 0.0,
            "f1_macro": float(f1(*counts).mean()),
            "f1_micro": float(f1(*np.sum(counts, 1))),
            "exact_match": float(self.right.mean()),
            "loss": float(self.losses.mean()),
            "count": len(self),
        }

    def class_table(self, classes: Sequence[str]) -> dict[str, list[Any]]:
        order = self.by_class["average precision"].argsort(kind="stable")
        table = {title: values[order].tolist() for title, values in self.by_class.items()}
        return table | {"class": [classes[number] for number in table["class"]]}

    def confusions(self) -> None:
        """No class is taken for another."""

    def mistake(self, place: int, classes: Sequence[str]) -> str:
        truth, guess, chances = self.labels[place], self.guesses[place], sigmoid(self.logits[place])
        kinds = {"found": truth & guess, "missed": truth & ~guess, "wrongly": guess & ~truth}
        return "; ".join(
            f"{kind} {', '.join(f'{classes[n]} ({chances[n]:.0%})' for n in np.flatnonzero(own).tolist())}"
            for kind, own in kinds.items()
            if own.any()
        )
