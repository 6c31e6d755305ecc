"""Scoring each validation and test image once, on any number of ranks."""

import re
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torchmetrics import Metric

from cropmill.arguments import build
from cropmill.config.settings import Settings
from cropmill.data.loading.loader import Batch
from cropmill.errors import UserError
from cropmill.training.task import AnyOutcomes, Task
from cropmill.training.views import logits_of

SPLIT_OF = {"raw": "val", "ema": "val_ema"}  # how each set of weights' figures are named


class Scoring(Callback):
    """After a validation or a test, `outcomes` and `metric_values` hold the results of each set of weights."""

    def __init__(self, settings: Settings, task: Task) -> None:
        self._settings, self.task = settings, task
        self.temperature = 1.0  # divides the logits
        self.outcomes: dict[str, AnyOutcomes] = {}
        self.metric_values: dict[str, dict[str, Any]] = {}
        self._running: dict[str, tuple[Any, dict[str, Metric]]] = {}
        self._is_scored = False
        self._metrics()  # so that a faulty one is refused before training

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        pl_module.scoring = self  # type: ignore[assignment]

    def score(self, module: LightningModule, batch: Batch, weights: str = "raw") -> None:
        if weights not in self._running:
            metrics = {name: metric.to(module.device) for name, metric in self._metrics().items()}
            self._running[weights] = self.task.scores(module.trainer.testing).to(module.device), metrics
        test = self._settings.test
        self._is_scored |= weights == "raw"
        precision, tta = (
            (test.precision, test.tta) if module.trainer.testing else (str(module.trainer.precision), "none")
        )
        # A rank with no image still runs the network, because sharded weights are gathered by all ranks together.
        images = batch.images if len(batch.images) else batch.images.new_zeros(1, *batch.images.shape[1:])
        logits = logits_of(module, images, precision, tta)[: len(batch.images)] / self.temperature
        scores, metrics = self._running[weights]
        scores.update(logits, batch.labels, batch.indices)
        with torch.autocast(logits.device.type, enabled=False):
            for metric in metrics.values() if len(logits) else ():
                metric.update(*self.task.for_metric(logits, batch.labels, type(metric).__name__.startswith("Binary")))

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Batch, *_: Any, **__: Any
    ) -> None:
        if not self._is_scored:  # the module has a step of its own
            self.score(pl_module, batch)
        self._is_scored = False

    on_test_batch_end = on_validation_batch_end

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.outcomes = {weights: scores.outcomes() for weights, (scores, _) in self._running.items()}
        self.metric_values = {
            weights: {name: _plain(metric.compute()) for name, metric in metrics.items()}
            for weights, (_, metrics) in self._running.items()
        }
        self._running, self._is_scored = {}, False

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.on_test_epoch_end(trainer, pl_module)
        for weights in self.outcomes:
            pl_module.log_dict(self.figures(weights, SPLIT_OF[weights]))

    def figures(self, weights: str, split: str) -> dict[str, float]:
        """The scores that are single numbers, named for a row of metrics.csv."""
        summary, own = self.outcomes[weights].summary(), self.metric_values[weights]
        wanted = [
            name
            for name in summary
            if name in self.task.figures or self._settings.checkpoint.monitor.endswith(f"/{name}")
        ]
        values = {name: summary[name] for name in wanted} | own
        return {f"{split}/{name}": value for name, value in values.items() if isinstance(value, int | float)}

    def _metrics(self) -> dict[str, Metric]:
        offered, count = self.task.metric_arguments, len(self.task.classes)
        kind = offered["task"].capitalize()
        for name, part in self._settings.metrics.items():
            if re.search(rf"\.(?!{kind})Multi(class|label)\w+$", str((part or {}).get("_target_"))):
                raise UserError(f"metrics.{name} is for another task than this dataset's. Use its {kind} form.")
        metrics = {
            name: build(part, offered, f"metrics.{name}") for name, part in self._settings.metrics.items() if part
        }
        for name, metric in metrics.items():
            if not isinstance(metric, Metric):
                raise UserError(f"metrics.{name} should be a torchmetrics.Metric, and is a {type(metric).__name__}.")
            if name in (*self.task.figures, "count", "calibration_error", "top1_interval", "epoch", "step", "weights"):
                raise UserError(f"metrics.{name} has the name of one of cropmill's own scores. Give it another.")
            if type(metric).__name__.startswith("Binary") and count != 2 and kind == "Multiclass":
                raise UserError(f"metrics.{name} is for two classes, and there are {count}. Use its Multiclass form.")
        return metrics


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(own) for key, own in value.items()}
    return list(map(_plain, value)) if isinstance(value, tuple | list) else torch.as_tensor(value).tolist()
