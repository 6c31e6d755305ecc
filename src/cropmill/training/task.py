"""What differs between one label an image and several. Each task's outcomes have the same methods too."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from cropmill.augment.random import Array
from cropmill.data.split import Split
from cropmill.runs.checkpoint import ModelSpec
from cropmill.runs.history import FIGURES
from cropmill.training.metrics import Outcomes
from cropmill.training.multi_label_metrics import MultiLabelOutcomes, sigmoid

if TYPE_CHECKING:  # torchmetrics takes seconds to import, and `predict` scores nothing
    from cropmill.training.scores import MultiLabelScores, Scores

AnyOutcomes = Outcomes | MultiLabelOutcomes


def rounded(probability: float) -> float:
    return float(f"{probability:.6g}")


@dataclass(frozen=True)
class SingleLabel:
    classes: Sequence[str]

    headline = "top1"
    figures = FIGURES  # those that each validation logs

    @property
    def metric_arguments(self) -> dict[str, Any]:
        return {"task": "multiclass", "num_classes": len(self.classes)}

    def prepare(self, head: nn.Module, train: Split) -> None:
        """A new head."""

    def scores(self, is_test: bool) -> "Scores":
        from cropmill.training.scores import Scores

        return Scores()

    def for_metric(self, logits: Tensor, labels: Tensor, is_binary: bool) -> tuple[Tensor, Tensor]:
        return logits.softmax(1)[:, 1] if is_binary else logits.softmax(1), labels

    def training_figures(self, logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Of two mixed labels, the larger counts."""
        return {"train/top1": (logits.argmax(1) == (labels if labels.ndim == 1 else labels.argmax(1))).float().mean()}

    def answers(self, logits: Tensor, top: int) -> Tensor:
        """For each image, its likeliest class and that one's probability, then the next, and so on."""
        chances, best = (ranked[:, :top] for ranked in logits.softmax(1).sort(dim=1, descending=True, stable=True))
        return torch.stack([best.float(), chances], 2).flatten(1)

    def prediction(self, answer: Sequence[float]) -> dict[str, Any]:
        row: dict[str, Any] = {}
        for place, (label, chance) in enumerate(zip(answer[::2], answer[1::2], strict=True), 1):
            suffix = f"_{place}" if place > 1 else ""
            row |= {f"label{suffix}": self.classes[int(label)], f"probability{suffix}": rounded(chance)}
        return row

    def truth(self, label: Array) -> dict[str, Any]:
        return {"true_label": self.classes[int(label)]}


@dataclass(frozen=True)
class MultiLabel:
    classes: Sequence[str]
    thresholds: Sequence[float]

    headline = "map"
    figures = ("loss", "map", "f1_macro", "f1_micro", "exact_match")

    @property
    def metric_arguments(self) -> dict[str, Any]:
        return {"task": "multilabel", "num_labels": len(self.classes)}

    def prepare(self, head: nn.Module, train: Split) -> None:
        """It starts at each class's frequency, or its first steps would go to learning that most are rare."""
        if isinstance(bias := getattr(head, "bias", None), Tensor) and bias.shape == (len(self.classes),):
            bias.data.copy_(torch.from_numpy((train.class_counts + 1) / (len(train) + 2)).logit())

    def scores(self, is_test: bool) -> "MultiLabelScores":
        """Each validation chooses its own thresholds."""
        from cropmill.training.scores import MultiLabelScores

        return MultiLabelScores(self.thresholds if is_test else None)

    def for_metric(self, logits: Tensor, labels: Tensor, is_binary: bool) -> tuple[Tensor, Tensor]:
        return logits.sigmoid(), labels.long()

    def training_figures(self, logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
        return {}

    def answers(self, logits: Tensor, top: int) -> Tensor:
        return logits

    def prediction(self, answer: Sequence[float]) -> dict[str, Any]:
        chances = sigmoid(np.array(answer))
        each = {f"probability_{name}": rounded(chance) for name, chance in zip(self.classes, chances, strict=True)}
        return {"labels": self._names(chances >= self.thresholds), **each}

    def truth(self, label: Array) -> dict[str, Any]:
        return {"true_labels": self._names(label)}

    def _names(self, flags: Array) -> list[str]:
        return [self.classes[number] for number in np.flatnonzero(flags).tolist()]


Task = SingleLabel | MultiLabel


def task_of(spec: ModelSpec, classes: Sequence[str] | None = None) -> Task:
    """A model's, perhaps among only some of its classes."""
    classes = classes or spec.classes
    if spec.thresholds is None:
        return SingleLabel(classes)
    thresholds = dict(zip(spec.classes, spec.thresholds, strict=True))
    return MultiLabel(classes, [thresholds[name] for name in classes])
