"""How far a run has come. Checkpoints store it under `state`."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class State:
    epoch: int = 0  # the next batch to train is number `batch` of this epoch
    batch: int = 0
    step: int = 0  # optimiser steps
    images: int = 0
    seconds: float = 0.0
    seconds_waited: float = 0.0  # for batches
    losses: list[float] = field(default_factory=list)  # of the batches since the last row of metrics.csv
    tallies: list[dict[str, Any]] = field(default_factory=list)  # each rank's logged values that aren't in a row yet
    rows: int = 0  # of metrics.csv
    latest: dict[str, float] = field(default_factory=dict)  # each figure's last value
    best: dict[str, Any] | None = None  # the validation scores of best.ckpt
    best_value: float | None = None  # of the monitored figure
    stale: int = 0  # times that it has been logged since it last improved
    stopped_short_of: int | None = None  # the planned number of steps, if a callback has ended the run sooner
    penalty: float | None = None  # that `model.probe` chose, once its head has been scored
