"""Runs side by side, ranked by validation accuracy, with those that differ only by seed taken together."""

import csv
import io
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from cropmill.output import cell, write_text
from cropmill.runs.folder import RunFolder
from cropmill.terminal import percent, table


def differences(overrides: Sequence[Sequence[str]]) -> list[list[str]]:
    """Each run's words that not all share."""
    shared = set.intersection(*map(set, overrides))
    return [[word for word in words if word not in shared] for words in overrides]


@dataclass(frozen=True)
class Group:
    name: str
    folders: list[RunFolder]
    results: list[dict[str, Any]]

    def values(self, split: str) -> list[float]:
        return [result[split]["top1"] for result in self.results if result.get(split)]

    def top1(self, split: str) -> tuple[float | None, float | None]:
        """The mean, and the sample standard deviation."""
        values = self.values(split)
        return mean(values) if values else None, stdev(values) if len(values) > 1 else None

    def shown_top1(self, split: str) -> str:
        average, spread = self.top1(split)
        tta = (
            " (TTA)" if split == "test" and average is not None and self.results[0].get("tta", "none") != "none" else ""
        )
        return percent(average) + ("" if spread is None else f" ± {100 * spread:.2f}") + tta

    @property
    def seconds(self) -> float | None:
        times = [result["train_seconds"] for result in self.results if result.get("train_seconds")]
        return mean(times) if times else None

    @property
    def status(self) -> str:
        statuses = [result.get("status", "pending") for result in self.results]
        return ", ".join(f"{statuses.count(s)} {s}" if len(statuses) > 1 else s for s in dict.fromkeys(statuses))


def compare(folders: Sequence[RunFolder]) -> list[Group]:
    """Test figures never decide the order."""
    members = defaultdict(list)
    for folder, words in zip(folders, differences([folder.config()["overrides"] for folder in folders]), strict=True):
        members[" ".join(word for word in words if not word.startswith("seed="))].append(folder)
    groups = [
        Group(name or "(the rest as shared)" if len(members) > 1 else name or "all", own, [f.result for f in own])
        for name, own in members.items()
    ]
    return sorted(groups, key=lambda group: -(group.top1("val")[0] or 0))


def rows_of(groups: Sequence[Group]) -> tuple[list[str], list[list[str]]]:
    """A header and rows, without the columns that would be empty."""
    columns = {
        "settings": [group.name for group in groups],
        "folders": [" ".join(folder.path.name for folder in group.folders) for group in groups],
        "status": [group.status for group in groups],
        "val top-1": [group.shown_top1("val") for group in groups],
        "test top-1": [group.shown_top1("test") for group in groups],
        "seconds": ["" if group.seconds is None else f"{group.seconds:.1f}" for group in groups],
    }
    kept = {name: cells for name, cells in columns.items() if any(cells)}
    return list(kept), [list(row) for row in zip(*kept.values(), strict=True)]


def show(groups: Sequence[Group]) -> None:
    table(*rows_of(groups), left=3)


def save(groups: Sequence[Group], path: Path) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(
        [
            "rank",
            "settings",
            "folders",
            "status",
            "val_top1",
            "val_top1_std",
            "test_top1",
            "test_top1_std",
            "train_seconds",
        ]
    )
    for rank, group in enumerate(groups, 1):
        folders = " ".join(folder.path.name for folder in group.folders)
        writer.writerow(
            map(cell, [rank, group.name, folders, group.status, *group.top1("val"), *group.top1("test"), group.seconds])
        )
    write_text(path, text.getvalue())
