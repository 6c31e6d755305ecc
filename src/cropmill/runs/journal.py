"""What a run tells as it goes: to metrics.csv, to its tracker and to the terminal. Only the first rank writes."""

import sys
from collections.abc import Mapping
from typing import Any

from rich.progress import TaskProgressColumn, TextColumn

from cropmill.console import bar
from cropmill.runs.folder import RunFolder
from cropmill.runs.history import FIGURES, History, best_top1
from cropmill.runs.trackers import Tracker
from cropmill.console import percent, say


class Journal:
    def __init__(self, folder: RunFolder, history: History | None, tracker: Tracker) -> None:
        self.folder, self.tracker, self._history = folder, tracker, history
        self._bar = bar(TaskProgressColumn(), TextColumn("{task.fields[figures]}", markup=False))
        self._task = self._bar.add_task("", figures="")
        self._latest: dict[str, float] = {}
        self._total = self._tenths_told = 0

    def begin(self, step: int, total: int) -> None:
        self._total = total
        self._bar.reset(self._task, total=total, completed=step)
        self._bar.start()

    def advance(self, step: int, epoch: int, epochs: int) -> None:
        self._bar.update(self._task, completed=step, description=f"Epoch {epoch + 1}/{epochs}")

    def end(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def add(self, row: Mapping[str, float]) -> None:
        if self._history is None:
            return
        self._history.add(row)
        self.tracker.log(row)
        self._latest |= row
        self._bar.update(self._task, figures=self._figures())
        tenths = int(10 * row["step"] // max(self._total, 1))
        if not sys.stdout.isatty() and tenths > self._tenths_told and "train/loss" in row:  # a log has no bar
            self._tenths_told = tenths
            say(f"step {row['step']:,}/{self._total:,}  {self._figures()}")

    def scored(self, place: Mapping[str, float], summaries: Mapping[str, Mapping[str, Any]]) -> None:
        self.add(
            {**place, **{f"{split}/{name}": summary[name] for split, summary in summaries.items() for name in FIGURES}}
        )

    def sync(self) -> int:
        """Put the rows on the disk, and say how many there are."""
        return self._history.sync() if self._history else 0

    def _figures(self) -> str:
        latest = self._latest
        val = f"  last val {percent(top1)}" if (top1 := best_top1(latest)) is not None else ""
        return f"loss {latest.get('train/loss', 0):.3f}{val}  {latest.get('images_per_second', 0):,.0f} images/s"
