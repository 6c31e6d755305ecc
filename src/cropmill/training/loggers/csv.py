"""metrics.csv as a Lightning logger, which every run has."""

from collections.abc import Mapping
from typing import Any

from pytorch_lightning.loggers import Logger

from cropmill.runs.history import History
from cropmill.training.run import Run


class MetricsFile(Logger):
    """`history` is None except on rank 0."""

    name, version = "csv", ""

    def __init__(self, run: Run, history: History | None) -> None:
        super().__init__()
        self._run, self._history = run, history

    @property
    def save_dir(self) -> str:
        return str(self._run.folder.path)

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        if self._history:
            place = {"step": self._run.state.step if step is None else step} | self._run.place
            self._history.add(place | {name: float(value) for name, value in metrics.items() if name != "step"})

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """config.yaml has them."""
